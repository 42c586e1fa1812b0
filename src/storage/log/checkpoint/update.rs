//! When the checkpoint is written, and with it the indexes, summaries and producer snapshot.
//!
//! This runs concurrently with appends and does not block them. There are two steps: recording the durable
//! end is cheap and frequent, and advancing the recovery point also writes the derived files.

use std::time::Duration;

use super::Checkpoint;
use crate::storage::log::file_names::FileKind;
use crate::storage::log::segment::Segment;
use crate::storage::log::segment::index_format::INDEXES;
use crate::storage::log::transactions::producer_snapshots::SMALL_SNAPSHOT_BYTES;
use crate::storage::log::{CheckpointBacklog, Log, LogError};

/// How long the checkpoint may lag the durable end. Updating it writes one block.
const MAX_DURABLE_END_LAG: Duration = Duration::from_secs(3);
/// How far the recovery point may lag. A start after a crash has to read everything past it.
const MAX_RECOVERY_POINT_LAG: Duration = Duration::from_secs(30);
const MAX_RECOVERY_POINT_LAG_BYTES: u64 = 8 << 20;

impl CheckpointBacklog {
    fn merge(self, later: Self) -> Self {
        Self {
            past_durable_end_since: self.past_durable_end_since.or(later.past_durable_end_since),
            past_recovery_point_since: self.past_recovery_point_since.or(later.past_recovery_point_since),
            past_recovery_point_bytes: self.past_recovery_point_bytes + later.past_recovery_point_bytes,
        }
    }
}

impl Log {
    pub(in crate::storage) fn add_checkpoint_backlog(&self, bytes: u64) {
        let (now, mut state) = (Some(self.manager.io.recent()), self.state.borrow_mut());
        state.checkpoint_backlog = state.checkpoint_backlog.merge(CheckpointBacklog {
            past_durable_end_since: now,
            past_recovery_point_since: now,
            past_recovery_point_bytes: bytes,
        });
    }

    fn is_durable_end_due(&self) -> bool {
        self.state
            .borrow()
            .checkpoint_backlog
            .past_durable_end_since
            .is_some_and(|since| self.manager.io.now() - since >= MAX_DURABLE_END_LAG)
    }

    fn is_recovery_point_due(&self) -> bool {
        let state = self.state.borrow();
        // The checkpoint has a checksum for the offsets and epochs of one segment only.
        let has_rolled = state.active().base != state.checkpoint.recovery_point.base;
        // Each recovery point writes a full producer snapshot, so a large one is written less often.
        let snapshot_bytes = state.producers.snapshot_bytes();
        let max_age = MAX_RECOVERY_POINT_LAG * (1 + snapshot_bytes / SMALL_SNAPSHOT_BYTES) as u32;
        state
            .checkpoint_backlog
            .past_recovery_point_since
            .is_some_and(|since| self.manager.io.now() - since >= max_age)
            || state.checkpoint_backlog.past_recovery_point_bytes
                >= MAX_RECOVERY_POINT_LAG_BYTES.max(snapshot_bytes)
            || has_rolled && self.is_durable_end_due()
    }

    pub fn is_checkpoint_due(&self) -> bool {
        (self.is_durable_end_due() || self.is_recovery_point_due() || self.has_idle_allocation())
            && self.health().is_ok()
    }

    /// Writes whichever checkpoint is due, and releases idle preallocation. Call this about once a second
    /// while [`Self::is_checkpoint_due`].
    pub async fn checkpoint_if_due(&self) -> Result<(), LogError> {
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        self.health()?;
        if self.has_idle_allocation() {
            self.release_allocation().await.map_err(|error| self.offline_if_fatal(error))?;
        }
        let indexed = if self.is_recovery_point_due() { self.advance_recovery_point().await } else { Ok(()) };
        let indexed = indexed.map_err(|error| self.offline_if_fatal(error));
        // This also runs if there was no disk space for the indexes.
        if self.is_durable_end_due() && self.health().is_ok() {
            self.checkpoint_durable_end().await.map_err(|error| self.offline_if_fatal(error))?;
        }
        indexed
    }

    pub(in crate::storage) async fn checkpoint_durable_end(&self) -> Result<(), LogError> {
        let (durable_end, active) = (self.end_offset(), self.active().indexer().summary);
        self.flush_and_sync_active_segment().await?;
        self.update_checkpoint(|checkpoint| {
            let is_one_segment = checkpoint.recovery_point.base == active.base;
            checkpoint.durable_end = durable_end;
            checkpoint.durable_crc = if is_one_segment { active.offset_epoch_crc } else { 0 };
        })
        .await?;
        let (now, mut state) = (self.manager.io.now(), self.state.borrow_mut());
        state.checkpoint_backlog.past_durable_end_since = (state.end != durable_end).then_some(now);
        Ok(())
    }

    /// The caller holds `maintenance_lock`.
    pub(in crate::storage) async fn advance_recovery_point(&self) -> Result<(), LogError> {
        let covered = std::mem::take(&mut self.state.borrow_mut().checkpoint_backlog);
        self.write_recovery_point().await.inspect_err(|_| {
            let mut state = self.state.borrow_mut();
            state.checkpoint_backlog = covered.merge(state.checkpoint_backlog);
        })
    }

    async fn write_recovery_point(&self) -> Result<(), LogError> {
        // Capture the state at one moment, since appends continue meanwhile.
        let active = self.active();
        let point = active.indexer().summary;
        let producers = self.state.borrow().producers.clone();
        let epochs_crc = self.state.borrow().epochs.crc_before(point.next);
        let stale: Vec<_> =
            self.state.borrow().segments.iter().filter(|each| each.are_files_stale.get()).cloned().collect();
        self.flush_and_sync_active_segment().await?;
        for segment in stale.iter().filter(|segment| segment.id != active.id) {
            self.write_sealed_files(segment).await?;
        }
        self.write_indexes(&active).await?;
        self.write_snapshot(point.next, producers).await?;
        self.write_epochs().await?;
        self.manager.io.sync_dir(&self.dir).await?;
        self.update_checkpoint(|checkpoint| {
            (checkpoint.durable_end, checkpoint.recovery_point, checkpoint.epochs_crc) =
                (point.next, point, epochs_crc)
        })
        .await?;
        stale
            .iter()
            .filter(|segment| segment.id != active.id)
            .for_each(|segment| segment.are_files_stale.set(false));
        self.prune_snapshots().await
    }

    async fn write_indexes(&self, segment: &Segment) -> Result<(), LogError> {
        for index in INDEXES {
            self.write_index(segment, index).await?;
        }
        Ok(())
    }

    pub(in crate::storage) async fn write_sealed_files(&self, segment: &Segment) -> Result<(), LogError> {
        self.write_indexes(segment).await?;
        let summary = segment.indexer().summary.to_file();
        Ok(self
            .manager
            .io
            .write_file(&FileKind::SegmentSummary.path(&self.dir, segment.base), summary.into())
            .await?)
    }

    /// The change takes effect once it is durable. The caller holds `maintenance_lock`.
    pub(in crate::storage) async fn update_checkpoint(
        &self,
        change: impl FnOnce(&mut Checkpoint),
    ) -> Result<(), LogError> {
        self.sync_previous_run().await?;
        let old = self.state.borrow().checkpoint;
        let mut checkpoint = old;
        change(&mut checkpoint);
        if checkpoint.durable_end != old.durable_end && checkpoint.durable_crc == old.durable_crc {
            checkpoint.durable_crc = 0;
        }
        checkpoint.high_watermark =
            self.state.borrow().high_watermark.unwrap_or(old.high_watermark).min(checkpoint.durable_end);
        checkpoint.hold = self.state.borrow().holds.merged_past(checkpoint.high_watermark);
        checkpoint.aborts_end = self.state.borrow().aborts_end;
        checkpoint.is_closed = self.state.borrow().is_closing;
        checkpoint.sequence += 1;
        if checkpoint.wal_nonce == 0 {
            checkpoint.renew_wal_nonce(&self.manager.io);
        }
        checkpoint.store(&self.manager.io, &self.dir).await?;
        self.state.borrow_mut().checkpoint = checkpoint;
        Ok(())
    }
}
