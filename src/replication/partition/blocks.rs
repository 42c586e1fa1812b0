//! What a log of blocks needs of its partition: to look at the log's end and write behind it with nothing
//! in between, and to read what is committed in any role.

use std::rc::Rc;

use super::{Partition, PartitionError, Stored};
use crate::protocol::record::VerifiedBatch;
use crate::protocol::types::{LeaderEpoch, Offset};
use crate::runtime::io::{Instant, Permit, oneshot};
use crate::storage::log::{Log, LogError, ReadLimits, Records};

/// Comes when the high watermark has passed a batch, or this leader can no longer tell whether it will.
pub type Commit = oneshot::Receiver<Result<Stored, PartitionError>>;

/// While a leader's turn is held, only its holder changes the log's end.
pub struct Turn {
    partition: Rc<Partition>,
    pub log: Rc<Log>,
    pub epoch: LeaderEpoch,
    _permit: Permit,
}

impl Partition {
    pub async fn take_turn(self: Rc<Self>) -> Result<Turn, PartitionError> {
        let permit = self.turn.acquire(1).await;
        Ok(Turn { log: self.log()?.clone(), epoch: self.leader_epoch()?, partition: self, _permit: permit })
    }

    /// Whether every replica that could lead next has this leader's log up to `end`. The high watermark says
    /// less: a follower that has not reported in this epoch may still hold an earlier leader's batches.
    pub fn is_confirmed_to(&self, end: Offset) -> bool {
        self.leading(|leader| leader.rules.committable(end) == Some(end)).unwrap_or(false)
    }

    /// The batches from `offset` that are below this replica's high watermark, with no read ahead.
    pub async fn read_own_committed(&self, offset: Offset, limits: ReadLimits) -> Result<Records, LogError> {
        // Taken first: a follower may have its tail replaced, and committed, during the read.
        let (log, committed) = (self.log()?, self.high_watermark());
        if offset >= committed {
            return Ok(Records::none_at(offset));
        }
        let mut records = log.read_once(offset, limits).await?;
        records.cut_at(committed);
        #[cfg(test)]
        self.batches_read.update(|count| count + (records.next.0 - offset.0));
        Ok(records)
    }
}

impl Turn {
    /// Why a write would not be committed, if that is known beforehand.
    pub fn check(&self) -> Result<(), PartitionError> {
        let has_enough = self.partition.serving(|leader| leader.rules.has_enough_replicas())?;
        has_enough.then_some(()).ok_or(PartitionError::NotEnoughReplicas)
    }

    /// Makes one write of the first of `batches`, as [`Log::append`] does.
    pub async fn write(self, batches: &[VerifiedBatch], deadline: Instant) -> Vec<Result<Commit, LogError>> {
        let Self { partition, log, epoch, .. } = &self;
        let old_end = log.end_offset();
        let outcomes = log.append(batches, *epoch).await.into_iter().zip(batches).map(|(outcome, batch)| {
            let (appended, (receipt, commit)) = (outcome?, oneshot::channel());
            let stored = Stored { appended, log_start: log.start_offset() };
            partition.await_commit(batch.header(), stored, deadline, receipt);
            Ok(commit)
        });
        let outcomes = outcomes.collect();
        partition.on_append(old_end, log.end_offset());
        outcomes
    }
}
