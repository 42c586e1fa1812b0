//! A connection's idempotent batches that were refused for now, and the gaps that those explain.
//!
//! The next batch is often in flight already, the more so as the refusal waits behind earlier replies. If the
//! partition recovers in between, that batch is out of order. librdkafka answers that error with a new epoch,
//! under which it sends again all that is in doubt in any partition, and so stores it twice.

use std::collections::BTreeSet;

use super::check::Rejection;
use crate::api::refusal::Refusal;
use crate::partition::PartitionError;
use crate::record::BatchHeader;
use crate::types::{ErrorCode, ProducerId};

/// Beyond this, the least is forgotten.
const MAX_SETBACKS: usize = 1024;

/// A place in one producer's sequence for one partition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// Its number only: a mix-up between topics makes one refusal final a try later.
    partition: i32,
    producer: ProducerId,
    epoch: i16,
    sequence: i32,
}

#[derive(Clone, Copy)]
pub struct Span {
    first: Place,
    next_sequence: i32,
}

impl Span {
    pub fn of(partition: i32, batch: &[u8]) -> Option<Self> {
        let header = BatchHeader::parse(batch).ok().filter(BatchHeader::has_producer)?;
        let (producer, epoch) = (header.producer_id, header.producer_epoch);
        Some(Self {
            first: Place { partition, producer, epoch, sequence: header.base_sequence },
            next_sequence: header.last_sequence().checked_add(1).unwrap_or(0),
        })
    }
}

/// Where each such batch ends.
#[derive(Default)]
pub struct Setbacks(BTreeSet<Place>);

impl Setbacks {
    /// Notes a batch's outcome. A gap right behind a batch that will be retried becomes a reason to retry.
    pub fn review<T>(&mut self, span: Span, outcome: &mut Result<T, Rejection>) {
        let follows_one = self.0.remove(&span.first);
        if let Err(Rejection { refusal, .. }) = outcome
            && follows_one
            && refusal.code == ErrorCode::OutOfOrderSequenceNumber
        {
            *refusal = Refusal::new(PartitionError::Overtaking.code(), PartitionError::Overtaking);
        }
        let end = Place { sequence: span.next_sequence, ..span.first };
        if outcome.as_ref().is_err_and(|rejection| rejection.refusal.code.is_retriable()) {
            self.0.insert(end);
        } else {
            self.0.remove(&end);
        }
        if self.0.len() > MAX_SETBACKS {
            self.0.pop_first();
        }
    }
}
