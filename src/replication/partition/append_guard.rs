//! What the log storage API needs from a partition: checking the log end and appending as one atomic step,
//! and reading committed batches in any role.

use std::rc::Rc;

use super::{AppendResponder, Partition, PartitionError, StoredBatch};
use crate::protocol::record::VerifiedBatch;
use crate::protocol::types::{LeaderEpoch, Offset};
use crate::runtime::io::{Instant, Permit, oneshot};
use crate::storage::log::{Log, LogError, ReadLimits, Records};

/// Resolves when the high watermark has passed a batch, or when this leader can no longer tell whether it
/// will.
pub type CommitReceiver = oneshot::Receiver<Result<StoredBatch, PartitionError>>;

/// Holds a leader's write lock, so that only the holder changes the log end.
pub struct AppendGuard {
    partition: Rc<Partition>,
    pub log: Rc<Log>,
    pub epoch: LeaderEpoch,
    _permit: Permit,
}

impl Partition {
    pub async fn lock_for_append(self: Rc<Self>) -> Result<AppendGuard, PartitionError> {
        let permit = self.write_lock.acquire(1).await;
        Ok(AppendGuard {
            log: self.log()?.clone(),
            epoch: self.leader_epoch()?,
            partition: self,
            _permit: permit,
        })
    }

    /// Whether every replica that could lead next has this leader's log up to `end`. The high watermark is a
    /// weaker guarantee: a follower that has not fetched in this epoch may still hold an earlier leader's
    /// batches.
    pub fn is_replicated_to(&self, end: Offset) -> bool {
        self.with_leader(|leader| leader.isr_tracker.max_high_watermark(end) == Some(end)).unwrap_or(false)
    }

    /// The batches from `offset` that are below this replica's high watermark, with no read ahead.
    pub async fn read_own_committed(&self, offset: Offset, limits: ReadLimits) -> Result<Records, LogError> {
        // Read the high watermark first: on a follower, the log's tail may be replaced and committed during
        // the read.
        let (log, committed) = (self.log()?, self.high_watermark());
        if offset >= committed {
            return Ok(Records::empty_at(offset));
        }
        let mut records = log.read_without_read_ahead(offset, limits).await?;
        records.cut_at(committed);
        #[cfg(test)]
        self.batches_read.update(|count| count + (records.next.0 - offset.0));
        Ok(records)
    }
}

impl AppendGuard {
    /// Fails if it is already known that a write would not be committed.
    pub fn check_writable(&self) -> Result<(), PartitionError> {
        let has_enough = self.partition.with_confirmed_leader(|leader| leader.isr_tracker.has_min_isr())?;
        has_enough.then_some(()).ok_or(PartitionError::NotEnoughReplicas)
    }

    /// Appends a prefix of `batches` in one write, as [`Log::append`] does.
    pub async fn write(
        self,
        batches: &[VerifiedBatch],
        deadline: Instant,
    ) -> Vec<Result<CommitReceiver, LogError>> {
        let Self { partition, log, epoch, .. } = &self;
        let old_end = log.end_offset();
        let outcomes = log.append(batches, *epoch).await.into_iter().zip(batches).map(|(outcome, batch)| {
            let (appended, (responder, commit)) = (outcome?, oneshot::channel());
            let stored = StoredBatch { appended, log_start: log.start_offset() };
            partition.await_commit(batch.header(), stored, deadline, AppendResponder::Single(responder));
            Ok(commit)
        });
        let outcomes = outcomes.collect();
        partition.on_append(old_end, log.end_offset());
        outcomes
    }
}
