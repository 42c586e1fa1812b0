//! Making durable what an earlier process did last.
//!
//! A process that was killed may have left a truncation, a removal or a checkpoint that reads as done,
//! and that a power cut would undo. Nothing may be built on those until they are synced. That waits
//! for the log's first change, so that idle partitions add no syncs to a start. So does taking back
//! the checkpoint's word that the log is closed.

use super::checkpoint::Checkpoint;
use super::names::{CHECKPOINT, Kind};
use super::{Log, LogError};
use crate::runtime::io::Access;

impl Log {
    pub(super) async fn sync_inherited(&self) -> Result<(), LogError> {
        if self.state.borrow().is_inherited_synced {
            return Ok(());
        }
        Box::pin(self.sync_all_files()).await
    }

    async fn sync_all_files(&self) -> Result<(), LogError> {
        // One at a time, or this checkpoint could land on top of a later one.
        let _filing = self.filing.acquire(1).await;
        if self.state.borrow().is_inherited_synced {
            return self.health();
        }
        let (io, known) = (&self.store.io, self.state.borrow().checkpoint);
        if known.is_closed {
            let reopened = Checkpoint { sequence: known.sequence + 1, is_closed: false, ..known };
            reopened.store(io, &self.dir).await?;
            self.state.borrow_mut().checkpoint = reopened;
        } else {
            match io.open(&self.dir.join(CHECKPOINT), Access::Direct).await {
                Err(error) if error.is_not_found() => {}
                checkpoint => checkpoint?.sync().await?,
            }
        }
        io.sync_dir(&self.dir).await?;
        self.store.file(&self.dir, &self.active(), Kind::Log).await?.sync().await?;
        self.state.borrow_mut().is_inherited_synced = true;
        // Another task's sync may have been the one to hear of a failure.
        self.health()
    }
}
