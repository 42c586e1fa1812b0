//! Decides which batch a partition may store first for a producer whose sequence it does not know.
//!
//! It has to be the head of the producer's queue. If a later batch were stored first, librdkafka would take
//! its acknowledgement to cover the earlier ones. Sequence 0 is the head. So is a batch that got a retriable
//! error and comes back with no earlier batch in front of it, since clients retry from the head.

use std::time::{Duration, Instant};

use super::{RetryBudget, RetryMap};
use crate::protocol::record::BatchHeader;
use crate::protocol::types::{ErrorCode, ProducerId};

/// How long a rejected batch is expected to be retried. It is longer than clients' backoff, and shorter than
/// their delivery timeout.
pub const RETRY_WINDOW: Duration = Duration::from_secs(60);
/// The same for a batch that never reached the partition, which an earlier leader may have stored since.
const UNSEEN_RETRY_WINDOW: Duration = Duration::from_secs(10);
/// Beyond this many producers, a batch is not noted, and so is not awaited either.
const MAX_RETRIES: usize = 10_000;

/// What a batch's connection knows about the same producer's previous batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreviousBatch {
    /// It reached the partition, or there was none.
    Seen,
    /// It got a retriable error before it reached the partition.
    Refused,
    /// The connection had more rejections than it can remember.
    Forgotten,
    /// With `acks=0` nothing is acknowledged, and nothing is retried.
    Irrelevant,
}

#[derive(Clone, Copy)]
struct Earliest {
    sequence: i32,
    /// Whether this leader has told it to retry, so that it is the head when it comes back.
    is_awaited: bool,
}

pub struct FirstBatchTracker {
    /// The earliest batch of each such producer that has arrived and is not stored, by id and epoch.
    unstored: RetryMap<(ProducerId, i16), Earliest>,
}

impl FirstBatchTracker {
    pub fn new(budget: RetryBudget) -> Self {
        Self { unstored: RetryMap::new(budget, MAX_RETRIES) }
    }

    /// Records a batch's arrival, and says whether it is the head of its producer's queue.
    pub fn arrive(&mut self, batch: &BatchHeader, predecessor: PreviousBatch, now: Instant) -> bool {
        let sequence = batch.base_sequence;
        if predecessor == PreviousBatch::Refused {
            let unseen = Earliest { sequence: sequence.wrapping_sub(1) & i32::MAX, is_awaited: false };
            self.note(batch, unseen, UNSEEN_RETRY_WINDOW, now);
        }
        let earliest = self.earliest(batch, now);
        // Noted now, since it may yet fail in the write queue, whose refusals are not recorded.
        self.note(batch, Earliest { sequence, is_awaited: false }, RETRY_WINDOW, now);
        match predecessor {
            PreviousBatch::Irrelevant => true,
            PreviousBatch::Refused => false,
            _ if earliest.is_some_and(|it| precedes(it.sequence, sequence)) => false,
            PreviousBatch::Forgotten => sequence == 0,
            PreviousBatch::Seen => {
                sequence == 0 || earliest.is_some_and(|it| it.sequence == sequence && it.is_awaited)
            }
        }
    }

    /// Records that the batch got an error, for whatever reason.
    pub fn record_rejection(&mut self, batch: &BatchHeader, code: ErrorCode, now: Instant) {
        let sequence = batch.base_sequence;
        if code.is_retriable() {
            self.note(batch, Earliest { sequence, is_awaited: true }, RETRY_WINDOW, now);
        } else if self.earliest(batch, now).is_some_and(|it| it.sequence == sequence) {
            self.forget(batch);
        }
    }

    /// Call this once the producer has a batch stored.
    pub fn forget(&mut self, batch: &BatchHeader) {
        self.unstored.remove(&key(batch));
    }

    /// Another leader may have stored these batches, or refused earlier ones.
    pub fn begin_leader_epoch(&mut self, now: Instant) {
        self.unstored.expire_by(now + UNSEEN_RETRY_WINDOW).for_each(|it| it.is_awaited = false);
    }

    pub fn remove_expired(&mut self, now: Instant) {
        self.unstored.remove_expired(now);
    }

    fn earliest(&mut self, batch: &BatchHeader, now: Instant) -> Option<Earliest> {
        self.unstored.get(&key(batch), now).copied()
    }

    fn note(&mut self, batch: &BatchHeader, new: Earliest, window: Duration, now: Instant) {
        if !self.earliest(batch, now).is_some_and(|old| precedes(old.sequence, new.sequence)) {
            self.unstored.put(key(batch), new, window, now);
        }
    }
}

fn key(batch: &BatchHeader) -> (ProducerId, i16) {
    (batch.producer_id, batch.producer_epoch)
}

/// Sequences wrap around, so the shorter distance decides.
pub(super) fn precedes(earlier: i32, later: i32) -> bool {
    (1..1 << 30).contains(&(later.wrapping_sub(earlier) & i32::MAX))
}

#[cfg(test)]
mod tests {
    use super::PreviousBatch::{Forgotten, Irrelevant, Refused, Seen};
    use super::*;
    use crate::storage::producer_state::tests::batch;

    struct Rig(FirstBatchTracker, Instant);

    impl Rig {
        fn new() -> Self {
            Self(FirstBatchTracker::new(RetryBudget::default()), Instant::now())
        }

        /// Returns whether each batch was the head. All are then rejected, as on a full disk.
        fn round<const N: usize>(&mut self, producer: i64, sent: [(i32, PreviousBatch); N]) -> [bool; N] {
            let sent = sent.map(|(sequence, predecessor)| (batch(producer, 0, sequence, 1), predecessor));
            let are_heads = sent.map(|(batch, predecessor)| self.0.arrive(&batch, predecessor, self.1));
            sent.iter()
                .rev()
                .for_each(|(batch, _)| self.0.record_rejection(batch, ErrorCode::NotEnoughReplicas, self.1));
            are_heads
        }
    }

    #[test]
    fn only_the_earliest_of_a_round_is_the_head_when_it_comes_back() {
        let mut rig = Rig::new();
        assert_eq!(rig.round(1, [(6, Seen), (7, Seen)]), [false, false]);
        assert_eq!(rig.round(1, [(5, Seen), (6, Seen), (7, Seen)]), [false, false, false]);
        assert_eq!(rig.round(1, [(5, Seen), (6, Seen), (7, Seen)]), [true, false, false]);
        assert_eq!(rig.round(1, [(0, Seen), (5, Seen)]), [true, false]);
    }

    #[test]
    fn a_refusal_that_the_partition_did_not_see_holds_back_what_follows() {
        let mut rig = Rig::new();
        for _ in 0..3 {
            assert_eq!(rig.round(1, [(1, Refused), (2, Seen)]), [false, false]);
        }
        assert_eq!(rig.round(1, [(1, Seen)]), [false]);
        assert_eq!(rig.round(2, [(0, Refused)]), [false]);
        assert_eq!(rig.round(2, [(0, Seen)]), [false], "its predecessor ended at the last sequence");
        assert_eq!(rig.round(3, [(1, Irrelevant)]), [true]);
        rig.1 += UNSEEN_RETRY_WINDOW;
        assert_eq!([(); 2].map(|()| rig.round(1, [(1, Seen)])), [[false], [true]], "it never came back");
    }

    #[test]
    fn a_head_without_an_outcome_holds_back_what_follows_until_it_is_refused_for_good() {
        let (mut rig, head) = (Rig::new(), batch(1, 0, 0, 1));
        assert!(rig.0.arrive(&head, Seen, rig.1));
        assert_eq!([(); 2].map(|()| rig.round(1, [(1, Seen)])), [[false]; 2]);
        rig.0.record_rejection(&head, ErrorCode::InvalidRecord, rig.1);
        assert_eq!([(); 2].map(|()| rig.round(1, [(1, Seen)])), [[false], [true]]);
    }

    #[test]
    fn what_an_earlier_leader_epoch_refused_admits_nothing_and_holds_back_for_a_short_while() {
        let mut rig = Rig::new();
        (1..=2).for_each(|producer| _ = rig.round(producer, [(5, Seen)]));
        rig.0.begin_leader_epoch(rig.1);
        assert_eq!([(); 2].map(|()| rig.round(1, [(5, Seen)])), [[false], [true]]);
        assert_eq!([(); 2].map(|()| rig.round(2, [(6, Seen)])), [[false]; 2]);
        rig.1 += UNSEEN_RETRY_WINDOW;
        assert_eq!([(); 2].map(|()| rig.round(2, [(6, Seen)])), [[false], [true]]);
    }

    #[test]
    fn forgetting_costs_a_retry_and_admits_nothing() {
        let mut rig = Rig::new();
        rig.round(0, [(5, Seen)]);
        assert_eq!(rig.round(0, [(5, Forgotten)]), [false]);
        for producer in 1..MAX_RETRIES as i64 {
            rig.round(producer, [(5, Seen)]);
        }
        for _ in 0..2 {
            assert_eq!(rig.round(i64::MAX, [(5, Seen)]), [false]);
        }
        rig.1 += RETRY_WINDOW;
        for (producer, sequence) in [(i64::MAX, 5), (1, 5), (2, 6)] {
            assert_eq!([(); 2].map(|()| rig.round(producer, [(sequence, Seen)])), [[false], [true]]);
        }
    }
}
