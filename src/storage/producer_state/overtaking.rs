//! Holds back the verdict on a sequence gap that a producer brings to a new leader.
//!
//! librdkafka counts a failed batch as no longer in flight just before it queues it again, so the next batch can
//! overtake it on the way to the new leader. OUT_OF_ORDER_SEQUENCE_NUMBER would make the producer bump its epoch, and
//! write its unacknowledged batches to every partition a second time.

use std::time::{Duration, Instant};

use super::first_batch::precedes;
use super::{RETRY_WINDOW, RetryBudget, RetryMap, SequenceError};
use crate::protocol::types::ProducerId;

/// How long the missing batch may take. A producer whose records were lost learns of it this much later.
const GRACE: Duration = Duration::from_secs(3);
/// Beyond this many, a producer's grace starts only once there is room.
const MAX_PRODUCERS: usize = 10_000;

pub struct OvertakingTracker {
    /// The sequence that each producer is missing, and since when.
    gaps: RetryMap<ProducerId, (i32, Instant)>,
}

impl OvertakingTracker {
    pub fn new(budget: RetryBudget) -> Self {
        Self { gaps: RetryMap::new(budget, MAX_PRODUCERS) }
    }

    /// What to answer a producer that may still have batches to retry which it had sent to an earlier leader.
    pub fn review(&mut self, error: SequenceError, now: Instant) -> SequenceError {
        let SequenceError::OutOfOrder { producer, found, expected } = error else { return error };
        if !precedes(expected, found) {
            return error;
        }
        let known = self.gaps.get(&producer, now).filter(|(missing, _)| *missing == expected);
        let since = known.map_or(now, |(_, since)| *since);
        self.gaps.put(producer, (expected, since), RETRY_WINDOW, now);
        if now - since < GRACE { SequenceError::BehindRetry } else { error }
    }

    pub fn remove_expired(&mut self, now: Instant) {
        self.gaps.remove_expired(now);
    }
}
