//! Tracks a connection's idempotent batches that failed with a retriable error. The producer's next batch is
//! often in flight already, which has two consequences:
//!
//! If a batch was rejected before it reached its partition, the partition must be told so with the next
//! batch. Otherwise it could accept that batch as the producer's first.
//!
//! If the next batch fails because of the sequence gap, it must get a retriable error too. librdkafka reacts
//! to OUT_OF_ORDER_SEQUENCE_NUMBER by bumping its epoch, and then writes every unacknowledged batch a second
//! time.

use std::hash::{DefaultHasher, Hasher};

use super::item_error::{ItemError, RejectedBatch};
use crate::protocol::record::BatchHeader;
use crate::protocol::types::{ErrorCode, ProducerId};
use crate::runtime::io::{Instant, oneshot};
use crate::shard::TopicRef;
use crate::storage::producer_state::{PreviousBatch, RETRY_WINDOW, RetryBudget, RetryMap, SequenceError};

/// Beyond this many entries, every batch is treated for `RETRY_WINDOW` as if it might follow a rejected one.
const MAX_RETRIES: usize = 32_768;

/// A point in one producer's sequence for one partition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SequenceKey {
    producer: ProducerId,
    epoch: i16,
    partition: i32,
    sequence: i32,
    topic: TopicKey,
}

/// A hash of the topic's id or name, whichever the request gives. Nothing else identifies a topic that this
/// node does not know.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicKey(u64);

impl TopicKey {
    pub fn of(topic: &TopicRef) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(match topic {
            TopicRef::Name(name) => name.as_bytes(),
            TopicRef::Id(id) => id.0.as_bytes(),
        });
        Self(hasher.finish())
    }
}

/// A batch's first sequence number, and that of the batch after it.
#[derive(Clone, Copy)]
pub struct SequenceRange {
    first: SequenceKey,
    next_sequence: i32,
}

impl SequenceRange {
    pub fn of(topic: TopicKey, partition: i32, batch: &[u8]) -> Option<Self> {
        let header = BatchHeader::parse(batch).ok().filter(BatchHeader::has_producer)?;
        let (producer, epoch) = (header.producer_id, header.producer_epoch);
        Some(Self {
            first: SequenceKey { producer, epoch, partition, sequence: header.base_sequence, topic },
            next_sequence: header.last_sequence().checked_add(1).unwrap_or(0),
        })
    }

    fn end(self) -> SequenceKey {
        SequenceKey { sequence: self.next_sequence, ..self.first }
    }
}

pub struct RetryTracker {
    /// Keyed by the sequence that follows each rejected batch. The value is true if its partition has not
    /// been told yet.
    rejected: RetryMap<SequenceKey, bool>,
    /// When a rejection last could not be recorded for lack of capacity.
    overflowed_at: Option<Instant>,
    /// The same, for a rejection that its partition had not seen.
    unseen_overflowed_at: Option<Instant>,
    last_in_order: Option<oneshot::Receiver<()>>,
    has_sweeper: bool,
}

/// A lock that makes requests review their results in arrival order. Dropping it lets the next request
/// proceed.
pub struct ResponseOrderLock {
    previous: Option<oneshot::Receiver<()>>,
    _done: oneshot::Sender<()>,
}

impl ResponseOrderLock {
    pub async fn acquire(&mut self) {
        if let Some(previous) = self.previous.take() {
            let _ = previous.await;
        }
    }
}

impl RetryTracker {
    pub fn new(pool: RetryBudget) -> Self {
        let rejected = RetryMap::new(pool, MAX_RETRIES);
        Self {
            rejected,
            overflowed_at: None,
            unseen_overflowed_at: None,
            last_in_order: None,
            has_sweeper: false,
        }
    }

    /// Whether a new tracker would treat every batch as this one does.
    pub fn is_empty(&mut self, now: Instant) -> bool {
        self.rejected.remove_expired(now);
        self.rejected.is_empty() && !is_recent(self.overflowed_at, now)
    }

    /// What to tell the partition about the batch before this one.
    pub fn predecessor_of(&mut self, sequences: SequenceRange, now: Instant) -> PreviousBatch {
        if self.rejected.get(&sequences.first, now).is_some_and(std::mem::take) {
            PreviousBatch::Refused
        } else if is_recent(self.unseen_overflowed_at, now) {
            PreviousBatch::Forgotten
        } else {
            PreviousBatch::Seen
        }
    }

    /// Records a batch that was rejected before it reached its partition.
    pub fn record_early_rejection(
        &mut self,
        sequences: SequenceRange,
        rejection: &RejectedBatch,
        now: Instant,
    ) {
        if rejection.error.code.is_retriable() && !self.record_rejection(sequences, true, now) {
            self.unseen_overflowed_at = Some(now);
        }
    }

    /// Requests finish in any order, but a result can be reviewed only after those of earlier requests.
    pub fn next_order_lock(&mut self) -> ResponseOrderLock {
        let (done, next) = oneshot::channel();
        ResponseOrderLock { previous: self.last_in_order.replace(next), _done: done }
    }

    /// Records a batch's result. A sequence gap directly after a batch that will be retried becomes a
    /// retriable error.
    pub fn review<T>(
        &mut self,
        sequences: SequenceRange,
        outcome: &mut Result<T, RejectedBatch>,
        now: Instant,
    ) {
        let Err(RejectedBatch { error, .. }) = outcome else {
            self.rejected.remove(&sequences.first);
            self.rejected.remove(&sequences.end());
            return;
        };
        let is_behind_retry =
            self.rejected.get(&sequences.first, now).is_some() || is_recent(self.overflowed_at, now);
        if error.code == ErrorCode::OutOfOrderSequenceNumber && is_behind_retry {
            *error = ItemError::new(SequenceError::BehindRetry.code(), SequenceError::BehindRetry);
        }
        if error.code.is_retriable() {
            self.record_rejection(sequences, false, now);
        } else {
            self.rejected.remove(&sequences.end());
        }
    }

    /// Returns whether the caller must start a task that calls [`Self::sweep`] until that returns false.
    pub fn claim_sweeper(&mut self) -> bool {
        self.rejected.uses_shared_budget() && !std::mem::replace(&mut self.has_sweeper, true)
    }

    /// Removes expired entries, and returns whether any shared capacity is still in use.
    pub fn sweep(&mut self, now: Instant) -> bool {
        self.rejected.remove_expired(now);
        self.has_sweeper = self.rejected.uses_shared_budget();
        self.has_sweeper
    }

    /// Returns whether there was capacity to record the rejection.
    fn record_rejection(&mut self, sequences: SequenceRange, is_unseen: bool, now: Instant) -> bool {
        let is_unseen = is_unseen || self.rejected.get(&sequences.end(), now).is_some_and(|was| *was);
        let is_recorded = self.rejected.put(sequences.end(), is_unseen, RETRY_WINDOW, now);
        if !is_recorded {
            self.overflowed_at = Some(now);
        }
        is_recorded
    }
}

fn is_recent(time: Option<Instant>, now: Instant) -> bool {
    time.is_some_and(|time| now - time < RETRY_WINDOW)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sequences(partition: i32, sequence: i32) -> SequenceRange {
        let first =
            SequenceKey { producer: ProducerId(1), epoch: 0, partition, sequence, topic: TopicKey(0) };
        SequenceRange { first, next_sequence: sequence + 1 }
    }

    fn error_for_gap(retries: &mut RetryTracker, sequences: SequenceRange, now: Instant) -> ErrorCode {
        let mut outcome = Err::<(), _>(ErrorCode::OutOfOrderSequenceNumber.into());
        retries.review(sequences, &mut outcome, now);
        outcome.unwrap_err().error.code
    }

    #[test]
    fn a_rejection_beyond_capacity_still_holds_back_the_next_batch() {
        let (mut retries, now, last) =
            (RetryTracker::new(RetryBudget::default()), Instant::now(), MAX_RETRIES as i32);
        for partition in 0..=last {
            assert_eq!(retries.predecessor_of(sequences(-1, 1), now), PreviousBatch::Seen);
            retries.record_early_rejection(
                sequences(partition, 0),
                &ErrorCode::NotLeaderOrFollower.into(),
                now,
            );
        }
        assert_eq!(retries.predecessor_of(sequences(0, 1), now), PreviousBatch::Refused);
        assert_eq!(retries.predecessor_of(sequences(last, 1), now), PreviousBatch::Forgotten);
        assert_eq!(error_for_gap(&mut retries, sequences(last, 1), now), ErrorCode::NotEnoughReplicas);

        let later = now + RETRY_WINDOW;
        assert_eq!(retries.predecessor_of(sequences(1, 1), later), PreviousBatch::Seen);
        assert_eq!(error_for_gap(&mut retries, sequences(1, 1), later), ErrorCode::OutOfOrderSequenceNumber);
    }
}
