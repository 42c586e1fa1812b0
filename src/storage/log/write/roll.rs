//! Sealing the active segment and starting the next.

use super::preallocation::MIN_ALLOCATION_BYTES;
use crate::protocol::record::BatchHeader;
use crate::protocol::types::Offset;
use crate::runtime::io::Access;
use crate::storage::log::file_names::FileKind;
use crate::storage::log::segment::Segment;
use crate::storage::log::segment::index_format::{OFFSET_ENTRY_BYTES, TIME_ENTRY_BYTES};
use crate::storage::log::segment::indexer::SegmentIndexer;
use crate::storage::log::segment::scanner::offset_limit_of;
use crate::storage::log::{Log, LogError};

impl Log {
    /// Whether `batch` may go into the active segment at `base`, after `planned_bytes` of others.
    pub(in crate::storage) fn fits_active_segment(
        &self,
        batch: &BatchHeader,
        base: Offset,
        planned_bytes: u64,
    ) -> bool {
        let (config, state) = (self.config.get(), self.state.borrow());
        let summary = state.active().indexer().summary;
        let size_bytes = summary.size_bytes + planned_bytes;
        // By the records' own times where they have any, as in Kafka.
        let age_ms = match summary.first_timestamp {
            first if first >= 0 => batch.max_timestamp.saturating_sub(first),
            _ => self.manager.io.wall_ms() - state.active_since_ms,
        };
        let fits_index =
            |index, entry_bytes| summary.digest(index).len + entry_bytes as u64 <= config.segment_index_bytes;
        size_bytes == 0
            || size_bytes + batch.size_bytes as u64 <= config.segment_bytes
                && age_ms <= config.segment_ms
                && fits_index(FileKind::Index, OFFSET_ENTRY_BYTES)
                && fits_index(FileKind::TimeIndex, 2 * TIME_ENTRY_BYTES)
                && base.0.saturating_add(batch.last_offset_delta.into()) < offset_limit_of(summary.base).0
    }

    /// The old file is trimmed and synced before the new one exists, so recovery can require that of every
    /// segment but the last. The caller holds `append_lock`.
    pub(in crate::storage) async fn roll(&self) -> Result<(), LogError> {
        // Another task may have rolled while the caller waited for the lock. Two segments must never share a file.
        if self.active().size_bytes() == 0 {
            return Ok(());
        }
        let base = self.end_offset();
        self.sync_previous_run().await?;
        self.trim_and_sync_active_segment().await?;
        if self.active().size_bytes() >= self.config.get().segment_bytes / 2 {
            self.state.borrow_mut().reuse.filled_at = Some(self.manager.io.now());
        }
        if self.roll_into_spare(base).await? {
            return Ok(());
        }
        self.manager.io.create(&FileKind::Log.path(&self.dir, base), Access::Direct).await?;
        self.start_segment(base, 0).await
    }

    /// Seals the active segment and makes a new one active, whose file was just created and is `file_bytes` long.
    pub(in crate::storage) async fn start_segment(
        &self,
        base: Offset,
        file_bytes: u64,
    ) -> Result<(), LogError> {
        let (io, sealed) = (&self.manager.io, self.active());
        // Once the new file exists the old one must not grow, so any failure here takes the log offline.
        io.sync_dir(&self.dir).await.map_err(|error| self.go_offline(error.into()))?;
        sealed.indexer().seal(base, io.wall_ms());
        sealed.are_files_stale.set(true);
        self.add_checkpoint_backlog(0);
        let mut state = self.state.borrow_mut();
        state.segments.push(Segment::with_indexer(self.manager.new_id(), SegmentIndexer::new(base)));
        (state.allocated_bytes, state.synced_allocation_bytes) = (file_bytes, file_bytes);
        // The step would otherwise double at every roll, even for segments that hold next to nothing.
        state.next_allocation_bytes =
            state.next_allocation_bytes.min(sealed.size_bytes().max(MIN_ALLOCATION_BYTES));
        state.active_since_ms = io.wall_ms();
        Ok(())
    }
}
