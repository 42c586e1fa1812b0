//! Skips offsets after records were lost and the old log end offset is unknown, so that none is assigned twice.
//!
//! The log continues with an empty batch after a gap. The log start offset does not change, so a consumer at
//! any old position is in range and reads every new record. A gap too wide for a segment's indexes becomes a
//! sealed, empty segment.

use std::ops::Range;

use crate::protocol::record::{BatchHeader, CompactedBatchBuilder, VerifiedBatch};
use crate::protocol::types::{LeaderEpoch, Offset};
use crate::storage::log::compaction::draft_path;
use crate::storage::log::file_names::FileKind;
use crate::storage::log::write::append::AppendPlan;
use crate::storage::log::{Log, LogError};

impl Log {
    /// Whether a repair has dropped records, and the log has neither led nor been rebuilt since.
    pub fn has_lost_records(&self) -> bool {
        self.state.borrow().checkpoint.has_lost_records
    }

    #[cfg(test)]
    pub async fn mark_repaired(&self) -> Result<(), LogError> {
        self.update_checkpoint(|checkpoint| checkpoint.has_lost_records = true).await
    }

    /// Durably moves the log end offset to the wall clock's time in microseconds, which is past any offset
    /// that the lost log can have reached. This needs no stored state, so it works after a second loss too,
    /// and it stays below 2^53. Only a leader may call it, before it accepts writes.
    pub async fn skip_lost_offsets(&self, epoch: LeaderEpoch) -> Result<(), LogError> {
        let base = self.end_offset().max(Offset(self.manager.io.wall_ms().saturating_mul(1000)));
        let next = base.checked_add(1).ok_or(LogError::OffsetsUsedUp)?;
        self.append_as_follower(empty_batch(base..next, epoch).into()).await?;
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        self.health()?;
        self.checkpoint_durable_end().await.map_err(|error| self.offline_if_fatal(error))?;
        tracing::warn!("{} has lost records, so its next one gets offset {next}", self.dir.display());
        Ok(())
    }

    /// Call this before the replica leads (with `own_epoch`) or follows (with `None`). It does nothing unless
    /// a repair discarded records. The repair cannot skip offsets itself, because the other replicas accept a
    /// skip only in a leader's own epoch. On a full disk, call it again later. Any other failure takes the
    /// log offline.
    pub async fn resume_after_loss(&self, own_epoch: Option<LeaderEpoch>) -> Result<(), LogError> {
        if !self.has_lost_records() {
            return Ok(());
        }
        let resumed = async {
            match own_epoch {
                Some(epoch) => self.skip_lost_offsets(epoch).await?,
                // The leader may have what is missing here.
                None => self.truncate(self.local_start_offset()).await?,
            }
            let _maintenance_lock = self.maintenance_lock.acquire(1).await;
            self.health()?;
            self.update_checkpoint(|checkpoint| checkpoint.has_lost_records = false).await
        };
        Box::pin(resumed).await.map_err(|error| self.go_offline_unless_full(error))
    }

    /// Call this before the replica leads a partition that lost records before the epoch `lost_before`. A log
    /// with a batch from that epoch or later has skipped already. It fails like [`Self::resume_after_loss`].
    pub async fn skip_offsets_lost_before(
        &self,
        lost_before: Option<LeaderEpoch>,
        own_epoch: LeaderEpoch,
    ) -> Result<(), LogError> {
        if self.last_epoch() >= lost_before {
            return Ok(());
        }
        Box::pin(self.skip_lost_offsets(own_epoch)).await.map_err(|error| self.go_offline_unless_full(error))
    }

    fn go_offline_unless_full(&self, error: LogError) -> LogError {
        self.report_disk_space(Some(&error));
        if error.is_out_of_space() { error } else { self.go_offline(error) }
    }

    /// Starts a segment with `batch`. The file is renamed into place whole, or a crash could leave a log
    /// whose last epoch claims the gap. The caller holds `append_lock`, and the active segment is empty.
    pub(in crate::storage) async fn write_past_gap(&self, batch: &VerifiedBatch) -> Result<(), LogError> {
        let (io, base) = (&self.manager.io, batch.header().base_offset);
        let (draft, size_bytes) = (draft_path(&self.dir, base), batch.size_bytes() as u64);
        self.trim_and_sync_active_segment().await?;
        let written = async {
            io.write_file(&draft, batch.clone().into_bytes()).await?;
            io.rename(&draft, &FileKind::Log.path(&self.dir, base)).await
        };
        if let Err(error) = written.await {
            io.remove(&draft).await?;
            return Err(error.into());
        }
        self.start_segment(base, size_bytes).await?;
        let mut plan = AppendPlan::default();
        (plan.batches, plan.size_bytes) = (vec![batch.clone()], size_bytes);
        self.publish(&self.active(), &plan, true);
        Ok(())
    }
}

/// A batch that spans `offsets` and has no records, like those that compaction leaves. A consumer steps over
/// it, which it could not do with a gap at the end of the log. The offsets must fit one segment.
pub(in crate::storage) fn empty_batch(offsets: Range<Offset>, epoch: LeaderEpoch) -> Vec<u8> {
    let header = BatchHeader {
        base_offset: offsets.start,
        leader_epoch: epoch,
        last_offset_delta: i32::try_from(offsets.end.0 - offsets.start.0 - 1)
            .expect("the offsets fit one segment"),
        ..BatchHeader::EMPTY
    };
    let mut batch = Vec::new();
    CompactedBatchBuilder::new(header, None).finish(&mut batch).expect("nothing is compressed");
    batch
}
