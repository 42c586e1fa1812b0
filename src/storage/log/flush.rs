//! Bringing the checkpoint and the derived files up to date, beside the writes and never in their way.

use std::time::Duration;

use super::checkpoint::Checkpoint;
use super::index::INDEXES;
use super::names::Kind;
use super::segment::Segment;
use super::snapshots::SMALL_SNAPSHOT_BYTES;
use super::{Backlog, Log, LogError};

/// How long the checkpoint may lag the durable end. It costs one block.
const MARK_AFTER: Duration = Duration::from_secs(3);
/// How far the recovery point may lag, which is what a start after a crash has to read.
const INDEX_AFTER: Duration = Duration::from_secs(30);
const INDEX_AFTER_BYTES: u64 = 8 << 20;

impl Backlog {
    fn merge(self, later: Self) -> Self {
        Self {
            unmarked_since: self.unmarked_since.or(later.unmarked_since),
            unindexed_since: self.unindexed_since.or(later.unindexed_since),
            unindexed_bytes: self.unindexed_bytes + later.unindexed_bytes,
        }
    }
}

impl Log {
    pub(super) fn note_backlog(&self, bytes: u64) {
        let (now, mut state) = (Some(self.store.io.now()), self.state.borrow_mut());
        state.backlog = state.backlog.merge(Backlog {
            unmarked_since: now,
            unindexed_since: now,
            unindexed_bytes: bytes,
        });
    }

    fn is_durable_end_due(&self) -> bool {
        self.state
            .borrow()
            .backlog
            .unmarked_since
            .is_some_and(|since| self.store.io.now() - since >= MARK_AFTER)
    }

    fn is_recovery_point_due(&self) -> bool {
        let state = self.state.borrow();
        // The checkpoint vouches for the offsets and epochs of one segment only.
        let has_rolled = state.active().base != state.checkpoint.recovery_point.base;
        // Each recovery point writes all producers anew, so a large table is written less often.
        let snapshot_bytes = state.producers.snapshot_bytes();
        let max_age = INDEX_AFTER * (1 + snapshot_bytes / SMALL_SNAPSHOT_BYTES) as u32;
        state.backlog.unindexed_since.is_some_and(|since| self.store.io.now() - since >= max_age)
            || state.backlog.unindexed_bytes >= INDEX_AFTER_BYTES.max(snapshot_bytes)
            || has_rolled && self.is_durable_end_due()
    }

    pub fn is_flush_due(&self) -> bool {
        (self.is_durable_end_due() || self.is_recovery_point_due() || self.has_idle_allocation())
            && self.health().is_ok()
    }

    /// Call this about once a second while [`Self::is_flush_due`].
    pub async fn flush(&self) -> Result<(), LogError> {
        let _upkeep = self.upkeep.acquire(1).await;
        self.health()?;
        if self.has_idle_allocation() {
            self.release_allocation().await.map_err(|error| self.judge(error))?;
        }
        let indexed = if self.is_recovery_point_due() { self.move_recovery_point().await } else { Ok(()) };
        let indexed = indexed.map_err(|error| self.judge(error));
        // Also when there was no room for the indexes.
        if self.is_durable_end_due() && self.health().is_ok() {
            self.mark_durable_end().await.map_err(|error| self.judge(error))?;
        }
        indexed
    }

    /// Ends the log's service, leaving files that the next start need not read.
    pub async fn close(&self) -> Result<(), LogError> {
        let _upkeep = self.upkeep.acquire(1).await;
        let _writing = self.writing.acquire(1).await;
        let closed = async {
            self.health()?;
            self.trim_active().await?;
            self.state.borrow_mut().is_closing = true;
            let backlog = self.state.borrow().backlog;
            if backlog.unindexed_since.is_none() {
                let has_changed = backlog.unmarked_since.is_some() || self.state.borrow().is_inherited_synced;
                return if has_changed { self.mark_durable_end().await } else { Ok(()) };
            }
            match self.move_recovery_point().await {
                Err(error) if !error.is_fatal() => self.mark_durable_end().await,
                other => other,
            }
        };
        let result = closed.await;
        self.release();
        result
    }

    /// Ends the log's service without another write, for a folder that is about to be deleted.
    pub async fn abandon(&self) {
        self.state.borrow_mut().failure = Some(LogError::Closed);
        let _upkeep = self.upkeep.acquire(1).await;
        let _writing = self.writing.acquire(1).await;
        let _filing = self.filing.acquire(1).await;
        self.state.borrow_mut().deferred.release_claims(u64::MAX);
        self.release();
    }

    fn release(&self) {
        self.forget_deferred(usize::MAX);
        let mut state = self.state.borrow_mut();
        state.failure = Some(LogError::Closed);
        state.segments.iter().for_each(|segment| self.store.retire(segment));
        self.store.cache.borrow_mut().forget(self.id);
    }

    pub(super) async fn mark_durable_end(&self) -> Result<(), LogError> {
        let (durable_end, active) = (self.end_offset(), self.active().indexer().summary);
        self.sync_active().await?;
        self.update_checkpoint(|checkpoint| {
            let is_one_segment = checkpoint.recovery_point.base == active.base;
            checkpoint.durable_end = durable_end;
            checkpoint.durable_crc = if is_one_segment { active.placement_crc } else { 0 };
        })
        .await?;
        let (now, mut state) = (self.store.io.now(), self.state.borrow_mut());
        state.backlog.unmarked_since = (state.end != durable_end).then_some(now);
        Ok(())
    }

    /// The caller holds `upkeep`.
    pub(super) async fn move_recovery_point(&self) -> Result<(), LogError> {
        let covered = std::mem::take(&mut self.state.borrow_mut().backlog);
        self.write_recovery_point().await.inspect_err(|_| {
            let mut state = self.state.borrow_mut();
            state.backlog = covered.merge(state.backlog);
        })
    }

    async fn write_recovery_point(&self) -> Result<(), LogError> {
        // One moment's state; appends carry on from here.
        let active = self.active();
        let point = active.indexer().summary;
        let producers = self.state.borrow().producers.clone();
        let epochs_crc = self.state.borrow().epochs.crc_before(point.next);
        let stale: Vec<_> =
            self.state.borrow().segments.iter().filter(|each| each.files_stale.get()).cloned().collect();
        self.sync_active().await?;
        for segment in stale.iter().filter(|segment| segment.id != active.id) {
            self.write_sealed_files(segment).await?;
        }
        self.write_indexes(&active).await?;
        self.write_snapshot(point.next, producers).await?;
        self.write_epochs().await?;
        self.store.io.sync_dir(&self.dir).await?;
        self.update_checkpoint(|checkpoint| {
            (checkpoint.durable_end, checkpoint.recovery_point, checkpoint.epochs_crc) =
                (point.next, point, epochs_crc)
        })
        .await?;
        stale
            .iter()
            .filter(|segment| segment.id != active.id)
            .for_each(|segment| segment.files_stale.set(false));
        self.prune_snapshots().await
    }

    async fn write_indexes(&self, segment: &Segment) -> Result<(), LogError> {
        for index in INDEXES {
            self.write_index(segment, index).await?;
        }
        Ok(())
    }

    pub(super) async fn write_sealed_files(&self, segment: &Segment) -> Result<(), LogError> {
        self.write_indexes(segment).await?;
        let summary = segment.indexer().summary.to_file();
        Ok(self.store.io.write_file(&Kind::Summary.path(&self.dir, segment.base), summary.into()).await?)
    }

    /// Makes the active file hold all that was appended, durably.
    pub(super) async fn sync_active(&self) -> Result<(), LogError> {
        self.file_deferred().await?;
        self.sync_filed().await
    }

    /// Like [`Self::sync_active`], but leaves what is deferred where it is.
    pub(super) async fn sync_filed(&self) -> Result<(), LogError> {
        let filed_count = self.state.borrow().deferred.filed_count;
        if self.state.borrow().unsynced_bytes > 0 {
            self.store.file(&self.dir, &self.active(), Kind::Log).await?.sync().await?;
        }
        // A writer's sync may have been the one to hear of a failure.
        self.health()?;
        self.state.borrow_mut().deferred.release_claims(filed_count);
        Ok(())
    }

    /// The change takes effect once it is durable. The caller holds `upkeep`.
    pub(super) async fn update_checkpoint(
        &self,
        change: impl FnOnce(&mut Checkpoint),
    ) -> Result<(), LogError> {
        self.sync_inherited().await?;
        let old = self.state.borrow().checkpoint;
        let mut checkpoint = old;
        change(&mut checkpoint);
        if checkpoint.durable_end != old.durable_end && checkpoint.durable_crc == old.durable_crc {
            checkpoint.durable_crc = 0;
        }
        checkpoint.committed =
            self.state.borrow().committed.unwrap_or(old.committed).min(checkpoint.durable_end);
        checkpoint.hold = self.state.borrow().holds.merged_past(checkpoint.committed);
        checkpoint.aborts_end = self.state.borrow().aborts_end;
        checkpoint.is_closed = self.state.borrow().is_closing;
        checkpoint.sequence += 1;
        if checkpoint.wal_stamp == 0 {
            checkpoint.renew_stamp(&self.store.io);
        }
        checkpoint.store(&self.store.io, &self.dir).await?;
        self.state.borrow_mut().checkpoint = checkpoint;
        Ok(())
    }
}
