//! Each producer's epoch, last batches and open transaction, and the sequence check that finds an idempotent
//! producer's duplicates and gaps.

use std::collections::BTreeSet;
use std::ops::Bound;

use rpds::RedBlackTreeMapSync;

use crate::protocol::record::{BatchHeader, TransactionMarker};
use crate::protocol::types::{ErrorCode, Offset, ProducerId};

pub(super) const MAX_OPEN_TRANSACTIONS: usize = 10_000;
const NO_COORDINATOR_EPOCH: i32 = -1;
/// As many as a client may have in flight.
const REMEMBERED_BATCHES: usize = 5;
/// So that long work on a large table can pause in between.
pub(super) const PRODUCERS_AT_ONCE: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SequenceCheck {
    New,
    /// The batch is a duplicate of the one that the log has at these offsets.
    Duplicate {
        base_offset: Offset,
        last_offset: Offset,
        timestamp: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("producer {producer} sent epoch {found}, but has written with epoch {current}")]
    StaleEpoch { producer: ProducerId, found: i16, current: i16 },
    #[error("producer {producer} sent sequence {found}, but the next is {expected}")]
    OutOfOrder { producer: ProducerId, found: i32, expected: i32 },
    #[error(
        "producer {producer} is not known here and starts at sequence {found}; retry from the earliest batch"
    )]
    UnprovenStart { producer: ProducerId, found: i32 },
    #[error("an earlier batch of this producer is still to be retried, and has to come first")]
    BehindRetry,
    #[error("producer {producer} sent the negative sequence {found}")]
    Negative { producer: ProducerId, found: i32 },
    #[error("producer {producer} sent a batch outside its transaction, which is open since offset {first}")]
    OutsideTransaction { producer: ProducerId, first: Offset },
    #[error("the partition has {MAX_OPEN_TRANSACTIONS} open transactions, and takes no more until one ends")]
    TooManyTransactions,
    #[error(
        "the shard remembers max.producer.ids.per.shard producers, and takes no new one until some expire"
    )]
    TooManyProducers,
}

impl SequenceError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::StaleEpoch { .. } => ErrorCode::InvalidProducerEpoch,
            Self::OutOfOrder { .. } => ErrorCode::OutOfOrderSequenceNumber,
            // Every client retries this, with the same epoch and without asking for metadata.
            Self::UnprovenStart { .. } | Self::BehindRetry | Self::TooManyProducers => {
                ErrorCode::NotEnoughReplicas
            }
            Self::Negative { .. } => ErrorCode::InvalidRecord,
            Self::OutsideTransaction { .. } => ErrorCode::InvalidTxnState,
            Self::TooManyTransactions => ErrorCode::PolicyViolation,
        }
    }
}

/// A transaction that wrote to the partition, and has its marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompletedTxn {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
    /// Every transaction that began before this has ended by now.
    pub stable: Offset,
    pub is_commit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerDescription {
    pub id: ProducerId,
    pub epoch: i16,
    pub last_sequence: i32,
    pub last_timestamp: i64,
    pub coordinator_epoch: i32,
    pub open_since: Option<Offset>,
}

/// One partition's producer state. A producer is forgotten only by [`Self::expire`]. Times are in
/// milliseconds, on a clock that never jumps. Allocates nothing while it is empty.
#[derive(Clone, Debug, Default)]
pub struct ProducerStateTable {
    /// A persistent map, so that a snapshot of any size can start from a cheap clone.
    by_id: RedBlackTreeMapSync<ProducerId, ProducerStateEntry>,
    /// How many entries a snapshot has.
    pub(super) entry_count: usize,
    /// The open transactions, ordered by their first offset.
    open: BTreeSet<(Offset, ProducerId)>,
    /// The open transactions that a subset leaves out.
    open_elsewhere: usize,
}

#[derive(Clone, Debug)]
pub(super) struct ProducerStateEntry {
    pub epoch: i16,
    /// The last batch of this epoch. While only the broker has written in the epoch, it is a placeholder with
    /// only a timestamp.
    pub last: BatchMetadata,
    /// Oldest first. Boxed, since a short-lived producer often has one batch.
    earlier: Option<Box<[BatchMetadata; REMEMBERED_BATCHES - 1]>>,
    pub last_write_ms: i64,
    /// The coordinator epoch of the last marker.
    pub coordinator_epoch: i32,
    pub open_since: Option<Offset>,
    /// Not in snapshots, so it may be unknown.
    last_marker: Option<Offset>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct BatchMetadata {
    pub last_sequence: i32,
    pub last_offset: Offset,
    pub offset_delta: i32,
    pub timestamp: i64,
}

impl ProducerStateTable {
    /// `may_start`: whether the batch may be the first of a producer whose sequence is not known.
    pub fn check_sequence(
        &self,
        batch: &BatchHeader,
        may_start: bool,
    ) -> Result<SequenceCheck, SequenceError> {
        if !batch.has_producer() {
            return Ok(SequenceCheck::New);
        }
        let (producer, found) = (batch.producer_id, batch.base_sequence);
        if found < 0 && !is_written_by_broker(batch) {
            return Err(SequenceError::Negative { producer, found });
        }
        let known = self.by_id.get(&producer);
        let checked = known.map_or(Ok(SequenceCheck::New), |known| known.check_order(batch))?;
        if checked != SequenceCheck::New || batch.is_control() {
            return Ok(checked);
        }
        if !may_start && !is_written_by_broker(batch) && known.is_none_or(|known| known.awaits_first(batch)) {
            return Err(SequenceError::UnprovenStart { producer, found });
        }
        let is_full = self.open.len() + self.open_elsewhere >= MAX_OPEN_TRANSACTIONS;
        match (known.and_then(|known| known.open_since), batch.is_transactional()) {
            (Some(first), false) => Err(SequenceError::OutsideTransaction { producer, first }),
            (None, true) if is_full => Err(SequenceError::TooManyTransactions),
            _ => Ok(checked),
        }
    }

    /// Records a batch that is in the log. The log is authoritative, so nothing is checked.
    pub fn record(
        &mut self,
        batch: &BatchHeader,
        marker: Option<TransactionMarker>,
        now_ms: i64,
    ) -> Option<CompletedTxn> {
        if !batch.has_producer() {
            return None;
        }
        let (id, offset) = (batch.producer_id, batch.base_offset);
        let written = match is_written_by_broker(batch) {
            true => BatchMetadata::placeholder(batch.max_timestamp),
            false => BatchMetadata {
                last_sequence: batch.last_sequence(),
                last_offset: batch.last_offset(),
                offset_delta: batch.last_offset_delta,
                timestamp: batch.max_timestamp,
            },
        };
        let opens = (batch.is_transactional() && !batch.is_control()).then_some(offset);
        let producer = self.remember(id, batch.producer_epoch, written, opens, now_ms);
        if batch.is_control() {
            producer.last_marker = Some(offset);
        }
        let TransactionMarker { is_commit, coordinator_epoch } = marker?;
        producer.coordinator_epoch = coordinator_epoch;
        let first = producer.open_since.take()?;
        self.open.remove(&(first, id));
        let stable = self.first_open().unwrap_or(batch.next_offset());
        Some(CompletedTxn { producer: id, first, marker: offset, stable, is_commit })
    }

    /// Forgets the producers that have not written for `expiration_ms` and have no open transaction. Each
    /// call looks at a limited number, those that follow `after`, and returns the `after` for the next call.
    pub fn expire(
        &mut self,
        after: Option<ProducerId>,
        now_ms: i64,
        expiration_ms: i64,
    ) -> Option<ProducerId> {
        let (mut expired, mut last) = (Vec::new(), None);
        for (&id, producer) in self.next_page_after(after) {
            if producer.open_since.is_none() && now_ms.saturating_sub(producer.last_write_ms) >= expiration_ms
            {
                expired.push((id, producer.entries().count()));
            }
            last = Some(id);
        }
        for (id, entry_count) in expired {
            self.by_id.remove_mut(&id);
            self.entry_count -= entry_count;
        }
        last
    }

    /// Whether the state could not be rebuilt without this batch: it has a producer's epochs, or sequences that a
    /// retry is checked against.
    pub fn depends_on(&self, batch: &BatchHeader) -> bool {
        self.by_id.get(&batch.producer_id).is_some_and(|producer| match producer.last_marker {
            Some(last) if batch.is_control() => last == batch.base_offset,
            None if batch.is_control() => producer.epoch == batch.producer_epoch,
            _ => producer.batches().next().is_some_and(|oldest| {
                oldest.last_offset <= batch.last_offset()
                    // A truncation may take every batch in flight, and then the one before gives the next sequence.
                    || producer.epoch == batch.producer_epoch && oldest.follows(batch)
            }),
        })
    }

    /// Where the oldest open transaction began.
    pub fn first_open(&self) -> Option<Offset> {
        self.open.first().map(|(first, _)| *first)
    }

    /// Oldest first.
    pub fn open_transactions(&self) -> impl Iterator<Item = (Offset, ProducerId)> {
        self.open.iter().copied()
    }

    pub fn describe(&self, id: ProducerId) -> Option<ProducerDescription> {
        self.by_id.get(&id).map(|producer| producer.describe(id))
    }

    /// In the order of their ids. Those with an open transaction are chosen first, and then the highest ids.
    pub fn describe_up_to(&self, count: usize) -> Vec<ProducerDescription> {
        let open = self.open.iter().filter_map(|&(_, id)| self.describe(id));
        let others = self.by_id.iter().rev().filter(|(_, producer)| producer.open_since.is_none());
        let mut chosen: Vec<_> =
            open.chain(others.map(|(&id, producer)| producer.describe(id))).take(count).collect();
        chosen.sort_unstable_by_key(|it| it.id);
        chosen
    }

    /// A copy of just these producers, on which batches can be tried before they are written.
    pub fn subset(&self, ids: impl Iterator<Item = ProducerId>) -> Self {
        let mut subset = Self::default();
        for (&id, producer) in ids.filter_map(|id| self.by_id.get_key_value(&id)) {
            if subset.contains(id) {
                continue;
            }
            subset.by_id.insert_mut(id, producer.clone());
            subset.entry_count += producer.entries().count();
            subset.open.extend(producer.open_since.map(|first| (first, id)));
        }
        subset.open_elsewhere = self.open.len() - subset.open.len();
        subset
    }

    pub fn count(&self) -> usize {
        self.by_id.size()
    }

    /// Whether the producer has stored, from `offset` on, as many batches as it may have in flight.
    pub fn has_settled_since(&self, id: ProducerId, offset: Offset) -> bool {
        self.by_id.get(&id).is_some_and(|producer| {
            producer.batches().filter(|it| it.last_offset >= offset).count() == REMEMBERED_BATCHES
        })
    }

    pub fn contains(&self, id: ProducerId) -> bool {
        self.by_id.contains_key(&id)
    }

    pub(super) fn next_page_after(
        &self,
        after: Option<ProducerId>,
    ) -> impl Iterator<Item = (&ProducerId, &ProducerStateEntry)> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.by_id.range((start, Bound::Unbounded)).take(PRODUCERS_AT_ONCE)
    }

    pub(super) fn remember(
        &mut self,
        id: ProducerId,
        epoch: i16,
        written: BatchMetadata,
        opens: Option<Offset>,
        now_ms: i64,
    ) -> &mut ProducerStateEntry {
        if !self.contains(id) {
            let producer = ProducerStateEntry {
                epoch,
                last: BatchMetadata::placeholder(0),
                earlier: None,
                last_write_ms: now_ms,
                coordinator_epoch: NO_COORDINATOR_EPOCH,
                open_since: None,
                last_marker: None,
            };
            self.by_id.insert_mut(id, producer);
            self.entry_count += 1;
        }
        let producer = self.by_id.get_mut(&id).expect("it is there by now");
        self.entry_count -= producer.entries().count();
        producer.push(epoch, written);
        self.entry_count += producer.entries().count();
        producer.last_write_ms = now_ms;
        if let (None, Some(first)) = (producer.open_since, opens) {
            producer.open_since = opens;
            self.open.insert((first, id));
        }
        producer
    }
}

/// A marker, or offsets that are committed in a transaction. Neither has a sequence.
fn is_written_by_broker(batch: &BatchHeader) -> bool {
    batch.is_control() || batch.is_transactional() && batch.base_sequence < 0
}

impl ProducerStateEntry {
    /// Oldest first. There is at least one, which may be a placeholder.
    pub(super) fn entries(&self) -> impl Iterator<Item = &BatchMetadata> {
        self.earlier.iter().flat_map(|all| all.iter()).filter(|it| it.is_batch()).chain([&self.last])
    }

    fn batches(&self) -> impl Iterator<Item = &BatchMetadata> {
        self.entries().filter(|it| it.is_batch())
    }

    fn push(&mut self, epoch: i16, written: BatchMetadata) {
        if self.epoch != epoch || !self.last.is_batch() {
            (self.epoch, self.earlier, self.last) = (epoch, None, written);
        } else if written.is_batch() {
            let earlier = self.earlier.get_or_insert_with(|| Box::new([BatchMetadata::placeholder(0); _]));
            earlier[0] = std::mem::replace(&mut self.last, written);
            earlier.rotate_left(1);
        }
    }

    /// Whether only the broker has written in the batch's epoch. A later epoch starts at 0 in any case.
    fn awaits_first(&self, batch: &BatchHeader) -> bool {
        !self.last.is_batch() && self.epoch == batch.producer_epoch
    }

    fn check_order(&self, batch: &BatchHeader) -> Result<SequenceCheck, SequenceError> {
        let (producer, found) = (batch.producer_id, batch.base_sequence);
        if batch.producer_epoch < self.epoch {
            return Err(SequenceError::StaleEpoch {
                producer,
                found: batch.producer_epoch,
                current: self.epoch,
            });
        }
        if is_written_by_broker(batch) {
            return Ok(SequenceCheck::New);
        }
        let mut expected = 0;
        if batch.producer_epoch == self.epoch {
            if let Some(earlier) = self.batches().find(|earlier| earlier.has_sequences_of(batch)) {
                return Ok(earlier.as_duplicate());
            }
            // A replica that restarted from its leader's log start offset may have seen only a marker.
            if !self.last.is_batch() {
                return Ok(SequenceCheck::New);
            }
            expected = self.last.last_sequence.checked_add(1).unwrap_or(0);
        }
        if found == expected {
            Ok(SequenceCheck::New)
        } else {
            Err(SequenceError::OutOfOrder { producer, found, expected })
        }
    }

    fn describe(&self, id: ProducerId) -> ProducerDescription {
        ProducerDescription {
            id,
            epoch: self.epoch,
            last_sequence: self.last.last_sequence,
            last_timestamp: self.last.timestamp,
            coordinator_epoch: self.coordinator_epoch,
            open_since: self.open_since,
        }
    }
}

impl BatchMetadata {
    pub(super) fn placeholder(timestamp: i64) -> Self {
        Self { last_sequence: -1, last_offset: Offset(-1), offset_delta: 0, timestamp }
    }

    pub(super) fn is_batch(&self) -> bool {
        self.last_offset.0 >= 0
    }

    fn has_sequences_of(&self, batch: &BatchHeader) -> bool {
        self.last_sequence == batch.last_sequence() && self.offset_delta == batch.last_offset_delta
    }

    fn follows(&self, batch: &BatchHeader) -> bool {
        self.last_sequence.wrapping_sub(self.offset_delta).wrapping_sub(1) & i32::MAX == batch.last_sequence()
    }

    fn as_duplicate(&self) -> SequenceCheck {
        let base_offset = Offset(self.last_offset.0.saturating_sub(self.offset_delta.into()));
        SequenceCheck::Duplicate { base_offset, last_offset: self.last_offset, timestamp: self.timestamp }
    }
}
