//! Never giving out an offset twice, after records were lost and nothing says how far the log had come.
//!
//! The log goes on with an empty batch beyond a gap. Its start stays, so a consumer at any old position is
//! in range, and reads every new record. A gap that a segment's indexes cannot span is a sealed, empty segment.

use std::ops::Range;

use super::append::Plan;
use super::compaction::draft_path;
use super::names::Kind;
use super::{Log, LogError};
use crate::protocol::record::{BatchHeader, HEADER_BYTES, Thinned, VerifiedBatch};
use crate::protocol::types::{LeaderEpoch, NO_TIMESTAMP, Offset, ProducerId};

impl Log {
    /// Moves the end, durably, past any offset that a lost log can have reached: to the wall clock's
    /// microseconds. That needs no state, so it survives a second loss, and stays below 2^53. Only a leader
    /// may call it, before it takes writes.
    pub async fn skip_lost_offsets(&self, epoch: LeaderEpoch) -> Result<(), LogError> {
        let base = self.end_offset().max(Offset(self.store.io.wall_ms().saturating_mul(1000)));
        let next = base.checked_add(1).ok_or(LogError::OffsetsUsedUp)?;
        self.append_copies(empty_batch(base..next, epoch).into()).await?;
        let _upkeep = self.upkeep.acquire(1).await;
        self.health()?;
        self.mark_durable_end().await.map_err(|error| self.judge(error))?;
        tracing::warn!("{} has lost records, so its next one gets offset {next}", self.dir.display());
        Ok(())
    }

    /// Call this before the replica leads, in `own_epoch`, or follows. It does nothing unless a repair gave
    /// records up. A repair cannot skip by itself: only in a leader's own epoch do the other replicas agree.
    /// On a full disk, call it again later. Any other failure takes the log offline.
    pub async fn resume_after_loss(&self, own_epoch: Option<LeaderEpoch>) -> Result<(), LogError> {
        if !self.state.borrow().checkpoint.has_lost_records {
            return Ok(());
        }
        let resumed = async {
            match own_epoch {
                Some(epoch) => self.skip_lost_offsets(epoch).await?,
                // The leader may have what is missing here.
                None => self.truncate(self.start_offset()).await?,
            }
            let _upkeep = self.upkeep.acquire(1).await;
            self.health()?;
            self.update_checkpoint(|checkpoint| checkpoint.has_lost_records = false).await
        };
        Box::pin(resumed).await.map_err(|error| self.go_offline_unless_full(error))
    }

    /// Call this before the replica leads a partition that gave records up before the epoch `lost_before`.
    /// A log with a batch from that epoch or later has skipped already. It fails like [`Self::resume_after_loss`].
    pub async fn skip_once_since(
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
        self.report_room(Some(&error));
        if error.is_out_of_room() { error } else { self.go_offline(error) }
    }

    /// Starts a segment with `batch`. The file appears whole, or a crash could leave a log whose last epoch
    /// claims the gap. The caller holds `writing`, and the active segment is empty.
    pub(super) async fn write_past_gap(&self, batch: &VerifiedBatch) -> Result<(), LogError> {
        let (io, base) = (&self.store.io, batch.header().base_offset);
        let (draft, size_bytes) = (draft_path(&self.dir, base), batch.size_bytes() as u64);
        self.trim_active().await?;
        let written = async {
            io.write_file(&draft, batch.clone().into_bytes()).await?;
            io.rename(&draft, &Kind::Log.path(&self.dir, base)).await
        };
        if let Err(error) = written.await {
            io.remove(&draft).await?;
            return Err(error.into());
        }
        self.start_segment(base, size_bytes).await?;
        let mut plan = Plan::default();
        (plan.placed, plan.size_bytes) = (vec![batch.clone()], size_bytes);
        self.publish(&self.active(), &plan, true);
        Ok(())
    }
}

/// What compaction leaves of a batch whose records have all gone. A consumer steps over its offsets,
/// which it could not do with a gap at the end of the log. They must fit one segment.
pub(super) fn empty_batch(offsets: Range<Offset>, epoch: LeaderEpoch) -> Vec<u8> {
    let header = BatchHeader {
        base_offset: offsets.start,
        size_bytes: HEADER_BYTES,
        leader_epoch: epoch,
        crc: 0,
        attributes: 0,
        last_offset_delta: i32::try_from(offsets.end.0 - offsets.start.0 - 1)
            .expect("the offsets fit one segment"),
        base_timestamp: NO_TIMESTAMP,
        max_timestamp: NO_TIMESTAMP,
        producer_id: ProducerId(-1),
        producer_epoch: -1,
        base_sequence: -1,
        record_count: 0,
    };
    let mut batch = Vec::new();
    Thinned::new(header, None).finish(&mut batch).expect("nothing is compressed");
    batch
}
