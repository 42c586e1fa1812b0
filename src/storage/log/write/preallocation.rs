//! Preallocates disk space ahead of the active segment's end.

use crate::runtime::io::{File, FileError, align_up};
use crate::storage::log::file_names::FileKind;
use crate::storage::log::{Log, LogError};

pub const MIN_ALLOCATION_BYTES: u64 = 64 << 10;
const MAX_ALLOCATION_BYTES: u64 = 32 << 20;
/// A log's second preallocation is enlarged by one of this many fractions, chosen by the log's id.
const STAGGERS: u64 = 31;
/// After this long without a write, a partition gives its preallocation back.
const IDLE_MS: i64 = 30_000;

impl Log {
    /// Keeps the file longer than the writes need, in steps that grow with the partition's traffic. A write
    /// that lengthens a file is slower, and cannot run asynchronously.
    pub(in crate::storage) async fn allocate(&self, file: &File, needed_bytes: u64) -> Result<(), FileError> {
        let may_use_reserve = self.state.borrow().has_reserve;
        self.allocate_as(file, needed_bytes, may_use_reserve).await
    }

    async fn allocate_as(
        &self,
        file: &File,
        needed_bytes: u64,
        may_use_reserve: bool,
    ) -> Result<(), FileError> {
        self.raise_stale_limit(needed_bytes).await?;
        let (allocated, step) = {
            let state = self.state.borrow();
            (state.allocated_bytes, state.next_allocation_bytes)
        };
        if needed_bytes <= allocated {
            return Ok(());
        }
        let mut len = align_up((needed_bytes + step).min(self.config.get().segment_bytes)).max(needed_bytes);
        match file.allocate(allocated, len - allocated).await {
            Err(error) if error.is_resource_exhausted() => {
                // The failed attempt may have used up the remaining free space.
                file.set_len(allocated).await?;
                len = needed_bytes;
                file.allocate_with_reserve(allocated, len - allocated, may_use_reserve).await?;
            }
            other => other?,
        }
        let mut state = self.state.borrow_mut();
        state.allocated_bytes = len;
        let doubled = 2 * (len - allocated);
        // Partitions that fill evenly would otherwise all wait for their next step at the same moment.
        let stagger =
            if step == MIN_ALLOCATION_BYTES { doubled * (self.id % STAGGERS) / STAGGERS } else { 0 };
        state.next_allocation_bytes = (doubled + stagger).clamp(MIN_ALLOCATION_BYTES, MAX_ALLOCATION_BYTES);
        Ok(())
    }

    /// Preallocates `bytes` more, so that they can still be written once the disk is full. With
    /// `may_use_reserve`, this may use the space that is held back on a copy-on-write file system.
    pub async fn reserve(&self, bytes: u64, may_use_reserve: bool) -> Result<(), LogError> {
        let _append_lock = self.append_lock.acquire(1).await;
        self.health()?;
        self.state.borrow_mut().has_reserve = true;
        let reserved = async {
            let active = self.active();
            let file = self.manager.segment_file(&self.dir, &active, FileKind::Log).await?;
            let allocated =
                self.allocate_as(&file, align_up(active.size_bytes() + bytes), may_use_reserve).await;
            if allocated.as_ref().is_err_and(FileError::is_resource_exhausted) {
                // The attempt may have lengthened the file, and a roll must know its length.
                let _file_lock = self.file_lock.acquire(1).await;
                let len = self.state.borrow().allocated_bytes;
                self.resize_and_sync_active_file(&file, len)
                    .await
                    .map_err(|error| self.go_offline(error.into()))?;
            }
            Ok(allocated?)
        };
        reserved.await.map_err(|error| self.offline_if_fatal(error))
    }

    pub(in crate::storage) fn has_idle_allocation(&self) -> bool {
        let state = self.state.borrow();
        !state.has_reserve
            && state.allocated_bytes > state.active().size_bytes()
            && self.manager.io.wall_ms() - state.last_write_ms >= IDLE_MS
    }

    pub(in crate::storage) async fn release_allocation(&self) -> Result<(), LogError> {
        let _append_lock = self.append_lock.acquire(1).await;
        self.health()?;
        self.state.borrow_mut().next_allocation_bytes = MIN_ALLOCATION_BYTES;
        self.trim_and_sync_active_segment().await
    }
}
