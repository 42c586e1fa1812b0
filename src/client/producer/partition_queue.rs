//! One partition's batches, from the one being filled to those that await an acknowledgement.
//!
//! A batch gets its sequence number when it is opened, is retried unchanged, and is removed only from the
//! front.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::BorrowedRecord;
use crate::client::ProducerIdentity;
use crate::protocol::record::{BatchBuilder, Codec};
use crate::protocol::types::{Error, ErrorCode, Offset};

/// A broker remembers this many of a producer's batches, and so can detect retries of them as duplicates.
pub const MAX_IN_FLIGHT: usize = 5;

/// A batch's base offset, or why it has none.
pub type BatchResult = Arc<OnceLock<Result<Offset, Error>>>;
type Encoded = Result<Bytes, Error>;
/// Compressed by the first thread that sends it, with no lock held.
pub type SealedBatch = Arc<LazyLock<Encoded, Box<dyn FnOnce() -> Encoded + Send>>>;

struct BatchInfo {
    opened: Instant,
    records: i32,
    size_bytes: usize,
    outcome: BatchResult,
}

#[derive(Default)]
pub struct PartitionQueue {
    pub leader: Option<Arc<str>>,
    /// Why the last attempt failed.
    pub last_error: Option<Error>,
    /// Incremented when the batches in flight are abandoned, so that late responses to them can be ignored.
    pub attempt: u64,
    open: Option<(BatchBuilder, BatchInfo)>,
    sealed: VecDeque<(SealedBatch, BatchInfo)>,
    /// When each of the first sealed batches was sent.
    in_flight: VecDeque<Instant>,
    /// Kafka lets an unknown producer start at any sequence, so a second batch could overtake a first that
    /// was rejected. Several batches may therefore be in flight only right after an acknowledgement.
    may_pipeline: bool,
    next_sequence: i32,
}

impl PartitionQueue {
    pub fn open_bytes(&self) -> Option<usize> {
        self.open.as_ref().map(|(builder, _)| builder.size_bytes())
    }

    /// Returns the result of the record's batch, the record's offset within the batch, and the bytes that it
    /// added.
    pub fn push(
        &mut self,
        record: &BorrowedRecord<'_>,
        codec: Codec,
        identity: Option<ProducerIdentity>,
    ) -> (BatchResult, i32, usize) {
        let (builder, info) = self.open.get_or_insert_with(|| {
            let mut builder = BatchBuilder::new(codec);
            if let Some(ProducerIdentity { id, epoch }) = identity {
                builder = builder.with_producer(id, epoch, self.next_sequence);
            }
            (
                builder,
                BatchInfo {
                    opened: Instant::now(),
                    records: 0,
                    size_bytes: 0,
                    outcome: BatchResult::default(),
                },
            )
        });
        builder.push(record.timestamp, record.key, record.value, record.headers);
        self.next_sequence = self.next_sequence.checked_add(1).unwrap_or(0);
        let added_bytes = builder.size_bytes() - info.size_bytes;
        info.size_bytes += added_bytes;
        info.records += 1;
        (info.outcome.clone(), info.records - 1, added_bytes)
    }

    pub fn seal(&mut self) {
        if let Some((builder, info)) = self.open.take() {
            let encode = move || match builder.finish() {
                Ok(batch) => Ok(batch.into_bytes()),
                Err(error) => {
                    Err(Error::new(ErrorCode::InvalidRecord, format!("cannot build a batch: {error}")))
                }
            };
            self.sealed.push_back((Arc::new(LazyLock::new(Box::new(encode))), info));
        }
    }

    /// How long until there is a batch to send. `None` if that depends on a record or a response.
    pub fn due_in(&self, linger: Duration) -> Option<Duration> {
        if self.in_flight.len() >= if self.may_pipeline { MAX_IN_FLIGHT } else { 1 } {
            return None;
        }
        if self.in_flight.len() < self.sealed.len() {
            return Some(Duration::ZERO);
        }
        self.open.as_ref().map(|(_, info)| linger.saturating_sub(info.opened.elapsed()))
    }

    /// The batch that is due, and its size before compression.
    pub fn take_due(&mut self) -> (SealedBatch, usize) {
        if self.in_flight.len() == self.sealed.len() {
            self.seal();
        }
        let (sealed, info) = &self.sealed[self.in_flight.len()];
        self.in_flight.push_back(Instant::now());
        (sealed.clone(), info.size_bytes)
    }

    /// Completes the first batch in flight, which has been stored. Returns its record count and size.
    pub fn acknowledge(&mut self, offset: Offset, is_idempotent: bool) -> (i32, usize) {
        let (_, info) = self.sealed.pop_front().expect("what is in flight is sealed");
        self.in_flight.pop_front();
        self.may_pipeline = is_idempotent && self.oldest_age().is_some();
        self.last_error = None;
        info.outcome.get_or_init(|| Ok(offset));
        (info.records, info.size_bytes)
    }

    /// Switches to `leader`, and resends from the first unacknowledged batch.
    pub fn restart_with_leader(&mut self, leader: Option<Arc<str>>) {
        self.in_flight.clear();
        (self.leader, self.attempt, self.may_pipeline) = (leader, self.attempt + 1, false);
    }

    /// Fails every batch, and returns the number of bytes that this frees.
    pub fn fail(&mut self, error: &Error) -> usize {
        self.seal();
        self.restart_with_leader(None);
        let fail = |(_, info): (SealedBatch, BatchInfo)| {
            info.outcome.get_or_init(|| Err(error.clone()));
            info.size_bytes
        };
        self.sealed.drain(..).map(fail).sum()
    }

    fn batch_infos(&self) -> impl DoubleEndedIterator<Item = &BatchInfo> {
        self.sealed.iter().map(|(_, info)| info).chain(self.open.iter().map(|(_, info)| info))
    }

    pub fn oldest_age(&self) -> Option<Duration> {
        self.batch_infos().next().map(|info| info.opened.elapsed())
    }

    pub fn last_outcome(&self) -> Option<BatchResult> {
        self.batch_infos().next_back().map(|info| info.outcome.clone())
    }

    pub fn oldest_in_flight_age(&self) -> Duration {
        self.in_flight.front().map(Instant::elapsed).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::record::BatchHeader;
    use crate::protocol::types::ProducerId;

    fn with_batches(count: usize, first_sequence: i32) -> PartitionQueue {
        let mut queue = PartitionQueue { next_sequence: first_sequence, ..PartitionQueue::default() };
        let record = BorrowedRecord { timestamp: 0, key: None, value: Some(b"v"), headers: &[] };
        for _ in 0..count {
            queue.push(&record, Codec::None, Some(ProducerIdentity { id: ProducerId(1), epoch: 0 }));
            queue.seal();
        }
        queue
    }

    fn send_all(queue: &mut PartitionQueue) -> Vec<i32> {
        let sequence =
            |sealed: SealedBatch| BatchHeader::parse((**sealed).as_ref().unwrap()).unwrap().base_sequence;
        std::iter::from_fn(|| queue.due_in(Duration::ZERO).map(|_| sequence(queue.take_due().0))).collect()
    }

    #[test]
    fn batches_are_pipelined_only_after_an_acknowledgement_and_resent_from_the_first() {
        let mut queue = with_batches(9, 0);
        assert_eq!(send_all(&mut queue), [0]);
        queue.acknowledge(Offset(0), true);
        assert_eq!(send_all(&mut queue), [1, 2, 3, 4, 5]);
        queue.restart_with_leader(None);
        assert_eq!(send_all(&mut queue), [1]);
        queue.acknowledge(Offset(1), false);
        assert_eq!(send_all(&mut queue), [2]);
    }

    #[test]
    fn sequences_wrap_to_zero() {
        let mut queue = with_batches(3, i32::MAX);
        assert_eq!(send_all(&mut queue), [i32::MAX]);
        queue.acknowledge(Offset(0), true);
        assert_eq!(send_all(&mut queue), [0, 1]);
    }
}
