//! Syncs what the previous process left, before the log's first change.
//!
//! A process that was killed may have left a truncation, a removal or a checkpoint that is visible but not
//! durable, so a power cut would undo it. Nothing may depend on those until they are synced. The sync waits
//! for the log's first change, so that idle partitions do not slow a start. The checkpoint's `is_closed` flag
//! is cleared at the same time.

use crate::runtime::io::Access;
use crate::storage::log::checkpoint::Checkpoint;
use crate::storage::log::file_names::{CHECKPOINT, FileKind};
use crate::storage::log::{Log, LogError};

impl Log {
    pub(in crate::storage) async fn sync_previous_run(&self) -> Result<(), LogError> {
        if self.state.borrow().is_previous_run_synced {
            return Ok(());
        }
        Box::pin(self.sync_all_files()).await
    }

    async fn sync_all_files(&self) -> Result<(), LogError> {
        // Only one task may do this, or this checkpoint could overwrite a later one.
        let _file_lock = self.file_lock.acquire(1).await;
        if self.state.borrow().is_previous_run_synced {
            return self.health();
        }
        let (io, known) = (&self.manager.io, self.state.borrow().checkpoint);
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
        self.manager.segment_file(&self.dir, &self.active(), FileKind::Log).await?.sync().await?;
        self.state.borrow_mut().is_previous_run_synced = true;
        // A failure may have been reported to another task's sync instead of this one.
        self.health()
    }
}
