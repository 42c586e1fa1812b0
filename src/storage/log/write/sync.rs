//! Syncs (fsync) the active segment: for a checkpoint, a roll or a close, or to free a write-ahead file.
//!
//! An append needs no separate sync before it is acknowledged, since `write_durably_at` writes with O_DSYNC.
//! `write_blocks` in `segment_write` does that for a large append, and `write_frame` in `wal` for small ones.

use std::rc::Rc;

use crate::runtime::io::{File, FileError};
use crate::storage::log::file_names::FileKind;
use crate::storage::log::wal::flush_queue::with_permit;
use crate::storage::log::{Log, LogError};

impl Log {
    /// Flushes the write buffer and syncs the active segment, so that all appended batches are durable in it.
    pub(in crate::storage) async fn flush_and_sync_active_segment(&self) -> Result<(), LogError> {
        self.flush_write_buffer().await?;
        self.sync_active_segment().await
    }

    /// Syncs the active segment without flushing the write buffer.
    async fn sync_active_segment(&self) -> Result<(), LogError> {
        let flushed_count = self.state.borrow().write_buffer.flushed_count;
        if self.state.borrow().unsynced_bytes > 0 {
            self.manager.segment_file(&self.dir, &self.active(), FileKind::Log).await?.sync().await?;
        }
        // A failure may have been reported to a concurrent append's sync instead of this one.
        self.health()?;
        self.state.borrow_mut().write_buffer.release_pins(flushed_count);
        Ok(())
    }

    /// Starts a task that flushes and syncs this log as far as is needed to release its pin on a write-ahead file.
    pub(in crate::storage) fn start_sync_to_unpin(self: &Rc<Self>, file_id: u64) {
        let (log, Some(wal)) = (self.clone(), self.wal_link.get().map(|link| link.wal.clone())) else {
            return;
        };
        self.manager.io.spawn("segment sync", async move {
            drop(
                with_permit(&wal.flush_queue.sync_permits, || log.sync_to_unpin(file_id))
                    .await
                    .map_err(|error| log.offline_if_fatal(error)),
            );
        });
    }

    async fn sync_to_unpin(&self, file_id: u64) -> Result<(), LogError> {
        self.health()?;
        let is_flushed = {
            let write_buffer = &self.state.borrow().write_buffer;
            let pin = write_buffer.pins.iter().find(|(pin, _)| pin.file_id() == file_id);
            pin.map(|(_, last)| *last <= write_buffer.flushed_count)
        };
        match is_flushed {
            None => Ok(()),
            Some(true) => self.sync_active_segment().await,
            Some(false) => self.flush_and_sync_active_segment().await,
        }
    }

    /// Flushes the write buffer, cuts the preallocation or the stale contents, and syncs the active segment.
    /// The caller holds `append_lock`.
    pub(in crate::storage) async fn trim_and_sync_active_segment(&self) -> Result<(), LogError> {
        self.flush_write_buffer().await?;
        let active = self.active();
        let is_exact = {
            let state = self.state.borrow();
            state.allocated_bytes == active.size_bytes() && state.unsynced_bytes == 0
        };
        if !is_exact || self.has_reused_file() {
            let file = self.manager.segment_file(&self.dir, &active, FileKind::Log).await?;
            self.resize_and_sync_active_file(&file, active.size_bytes()).await?;
            self.forget_stale_contents().await?;
        }
        self.sync_active_segment().await
    }

    pub(in crate::storage) async fn resize_and_sync_active_file(
        &self,
        file: &File,
        len: u64,
    ) -> Result<(), FileError> {
        file.set_len(len).await?;
        file.sync().await?;
        self.note_active_file_cut(len);
        let mut state = self.state.borrow_mut();
        (state.allocated_bytes, state.synced_allocation_bytes, state.unsynced_bytes) = (len, len, 0);
        Ok(())
    }
}
