//! Appends on a follower, which stores the leader's batches unchanged.

use bytes::Bytes;

use super::append::{AppendPlan, MAX_GROUP_BYTES};
use crate::protocol::record::VerifiedBatch;
use crate::protocol::types::Offset;
use crate::storage::log::compaction::possible_purge;
use crate::storage::log::segment::scanner::offset_limit_of;
use crate::storage::log::{Log, LogError};

#[derive(Default)]
pub(super) struct LeaderBatches {
    pub batches: Vec<VerifiedBatch>,
    /// The offset after the last gap, which compaction on the leader may have left.
    gaps_end: Offset,
    purged_before: Offset,
}

impl Log {
    /// Stores the leader's batches as they are. The first must not start before the log's end.
    pub async fn append_as_follower(&self, bytes: Bytes) -> Result<(), LogError> {
        let copies = self.check_leader_batches(bytes)?;
        let appended = async {
            self.checkpoint_gaps(&copies).await?;
            let mut rest = &copies.batches[..];
            while !rest.is_empty() {
                rest = &rest[self.write_leader_batches(rest).await?..];
            }
            Ok(())
        };
        let appended = appended.await.map_err(|error| self.offline_if_fatal(error));
        self.report_disk_space(appended.as_ref().err());
        if appended.is_err() {
            // If this replica becomes leader, its own batches will take the offsets of the recorded gaps.
            let _maintenance_lock = self.maintenance_lock.acquire(1).await;
            self.health()?;
            self.lower_checkpoint_to_end().await.map_err(|error| self.go_offline(error))?;
        }
        appended
    }

    /// Records gaps and purges in the checkpoint before the batches are written, so that recovery accepts them.
    async fn checkpoint_gaps(&self, copies: &LeaderBatches) -> Result<(), LogError> {
        if !self.has_new_gaps(copies) {
            return Ok(());
        }
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        self.health()?;
        self.update_checkpoint(|checkpoint| {
            checkpoint.gaps_end = checkpoint.gaps_end.max(copies.gaps_end);
            checkpoint.purged_before = checkpoint.purged_before.max(copies.purged_before);
        })
        .await
    }

    pub(super) fn has_new_gaps(&self, copies: &LeaderBatches) -> bool {
        let known = &self.state.borrow().checkpoint;
        copies.gaps_end > known.gaps_end || copies.purged_before > known.purged_before
    }

    pub(super) fn check_leader_batches(&self, mut bytes: Bytes) -> Result<LeaderBatches, LogError> {
        let (mut copies, mut end, mut latest) =
            (LeaderBatches::default(), self.end_offset(), self.last_epoch());
        while !bytes.is_empty() {
            let batch = VerifiedBatch::split_replicated(&mut bytes)
                .map_err(|error| LogError::Unreadable(end, error))?;
            let header = batch.header();
            if let Some(latest) =
                latest.filter(|&latest| header.leader_epoch.0 >= 0 && latest > header.leader_epoch)
            {
                return Err(LogError::OldEpoch { found: header.leader_epoch, latest });
            }
            if header.base_offset < end {
                return Err(LogError::OutOfRange {
                    offset: header.base_offset,
                    start: self.local_start_offset(),
                    end,
                });
            }
            if header.base_offset > end {
                copies.gaps_end = header.base_offset;
            }
            copies.purged_before = possible_purge(header, end).unwrap_or(copies.purged_before);
            (end, latest) = (header.next_offset(), latest.max(Some(header.leader_epoch)));
            copies.batches.push(batch);
        }
        Ok(copies)
    }

    /// Writes as many of `batches` as fit one write, and returns that count.
    async fn write_leader_batches(&self, batches: &[VerifiedBatch]) -> Result<usize, LogError> {
        let _append_lock = self.append_lock.acquire(1).await;
        let _permit = self.manager.write_permits.acquire(1).await;
        self.health()?;
        self.sync_previous_run().await?;
        if !self.fits_active_segment(batches[0].header(), batches[0].header().base_offset, 0) {
            self.roll().await?;
        }
        if batches[0].header().next_offset() > offset_limit_of(self.active().base) {
            return Box::pin(self.write_past_gap(&batches[0])).await.map(|()| 1);
        }
        let plan = self.plan_leader_batches(batches);
        self.write(&plan).await.map(|()| plan.batches.len())
    }

    /// The first batch, and as many more as fit one write to the active segment.
    pub(super) fn plan_leader_batches(&self, batches: &[VerifiedBatch]) -> AppendPlan {
        let fits = |batch: &VerifiedBatch, after| {
            self.fits_active_segment(batch.header(), batch.header().base_offset, after)
        };
        let mut plan = AppendPlan::default();
        for batch in batches {
            let size_bytes = plan.size_bytes + batch.size_bytes() as u64;
            if !(plan.batches.is_empty() || size_bytes <= MAX_GROUP_BYTES && fits(batch, plan.size_bytes)) {
                break;
            }
            plan.size_bytes = size_bytes;
            plan.batches.push(batch.clone());
        }
        plan
    }
}
