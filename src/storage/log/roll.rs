//! Sealing the active segment and starting the next.

use super::names::Kind;
use super::scan::offset_limit_of;
use super::segment::Segment;
use super::summary::{Indexer, OFFSET_ENTRY_BYTES, Summary, TIME_ENTRY_BYTES};
use super::{Log, LogError};
use crate::protocol::record::BatchHeader;
use crate::protocol::types::Offset;
use crate::runtime::io::{Access, File, FileError};

impl Log {
    /// Whether `batch` may go into the active segment at `base`, after `planned_bytes` of others.
    pub(super) fn fits_active_segment(&self, batch: &BatchHeader, base: Offset, planned_bytes: u64) -> bool {
        let (config, state) = (self.config.get(), self.state.borrow());
        let summary = state.active().indexer().summary;
        let size_bytes = summary.size_bytes + planned_bytes;
        // By the records' own times where they have any, as in Kafka.
        let age_ms = match summary.first_timestamp {
            first if first >= 0 => batch.max_timestamp.saturating_sub(first),
            _ => self.store.io.wall_ms() - state.active_since_ms,
        };
        let has_room_in =
            |index, entry_bytes| summary.digest(index).len + entry_bytes as u64 <= config.segment_index_bytes;
        size_bytes == 0
            || size_bytes + batch.size_bytes as u64 <= config.segment_bytes
                && age_ms <= config.segment_ms
                && has_room_in(Kind::Index, OFFSET_ENTRY_BYTES)
                && has_room_in(Kind::TimeIndex, 2 * TIME_ENTRY_BYTES)
                && base.0.saturating_add(batch.last_offset_delta.into()) < offset_limit_of(summary.base).0
    }

    /// The old file is exact and durable before the new one exists, so recovery can hold every
    /// segment but the last to that. The caller holds `writing`, and the active segment is not empty.
    pub(super) async fn roll(&self) -> Result<(), LogError> {
        let base = self.end_offset();
        self.sync_inherited().await?;
        self.trim_active().await?;
        self.store.io.create(&Kind::Log.path(&self.dir, base), Access::Direct).await?;
        self.start_segment(base, 0).await
    }

    /// Seals the active segment in favour of one whose file was just made, and is `file_bytes` long.
    pub(super) async fn start_segment(&self, base: Offset, file_bytes: u64) -> Result<(), LogError> {
        let (io, sealed) = (&self.store.io, self.active());
        // With the new file in place the old must take no more, so any failure here is final.
        io.sync_dir(&self.dir).await.map_err(|error| self.go_offline(error.into()))?;
        sealed.indexer().seal(base, io.wall_ms());
        sealed.files_stale.set(true);
        self.note_backlog(0);
        let mut state = self.state.borrow_mut();
        state.segments.push(Segment::known(&self.store, Indexer::resume(Summary::empty(base))));
        (state.allocated_bytes, state.synced_allocation_bytes) = (file_bytes, file_bytes);
        state.active_since_ms = io.wall_ms();
        Ok(())
    }

    /// Leaves the active file durable, holding whole batches and nothing else. The caller holds `writing`.
    pub(super) async fn trim_active(&self) -> Result<(), LogError> {
        self.file_deferred().await?;
        let active = self.active();
        let is_exact = {
            let state = self.state.borrow();
            state.allocated_bytes == active.size_bytes() && state.unsynced_bytes == 0
        };
        if !is_exact {
            let file = self.store.file(&self.dir, &active, Kind::Log).await?;
            self.cut_active_file(&file, active.size_bytes()).await?;
        }
        self.sync_filed().await
    }

    pub(super) async fn cut_active_file(&self, file: &File, len: u64) -> Result<(), FileError> {
        file.set_len(len).await?;
        file.sync().await?;
        let mut state = self.state.borrow_mut();
        (state.allocated_bytes, state.synced_allocation_bytes, state.unsynced_bytes) = (len, len, 0);
        Ok(())
    }
}
