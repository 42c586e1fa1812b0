//! Each producer's epoch, last batches and open transaction, and the rules for its next one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::record::{BatchHeader, Marker};
use crate::types::{ErrorCode, Offset, ProducerId};

/// Beyond this a partition forgets the producer that wrote longest ago, as if it had expired. Those with
/// an open transaction are never forgotten, and count towards `MAX_OPEN_TRANSACTIONS` instead.
pub(super) const MAX_PRODUCERS: usize = 10_000;
pub(super) const MAX_OPEN_TRANSACTIONS: usize = 10_000;
const NO_COORDINATOR_EPOCH: i32 = -1;
/// As many as a client may have in flight.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    New,
    /// The batch is in the log already, here.
    Retry {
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
    #[error("an earlier batch of this producer was told to retry, and has to come first")]
    BehindRetry,
    #[error("producer {producer} sent the negative sequence {found}")]
    Negative { producer: ProducerId, found: i32 },
    #[error("producer {producer} sent a batch outside its transaction, which is open since offset {first}")]
    OutsideTransaction { producer: ProducerId, first: Offset },
    #[error("the partition has {MAX_OPEN_TRANSACTIONS} open transactions, and takes no more until one ends")]
    TooManyTransactions,
}

impl SequenceError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::StaleEpoch { .. } => ErrorCode::InvalidProducerEpoch,
            Self::OutOfOrder { .. } => ErrorCode::OutOfOrderSequenceNumber,
            // Every client retries this, with the same epoch and without asking for metadata.
            Self::UnprovenStart { .. } | Self::BehindRetry => ErrorCode::NotEnoughReplicas,
            Self::Negative { .. } => ErrorCode::InvalidRecord,
            Self::OutsideTransaction { .. } => ErrorCode::InvalidTxnState,
            Self::TooManyTransactions => ErrorCode::PolicyViolation,
        }
    }
}

/// A transaction that wrote to the partition, and has its marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ended {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
    /// Every transaction that began before this has ended by now.
    pub stable: Offset,
    pub is_commit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Described {
    pub id: ProducerId,
    pub epoch: i16,
    pub last_sequence: i32,
    pub last_timestamp: i64,
    pub coordinator_epoch: i32,
    pub open_since: Option<Offset>,
}

/// Allocates nothing while it is empty.
#[derive(Clone, Debug, Default)]
pub struct Producers {
    /// Boxed, since most partitions have one producer, and a node of the tree has room for eleven.
    by_id: BTreeMap<ProducerId, Box<Producer>>,
    /// By `Producer::turn`, so the least recently written comes first whatever the clock did.
    by_turn: BTreeMap<u64, ProducerId>,
    /// By `Producer::open_since`.
    open: BTreeSet<(Offset, ProducerId)>,
    /// The open transactions that a subset leaves out.
    open_elsewhere: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Producer {
    pub epoch: i16,
    /// Of this epoch, oldest first. Empty while only the broker has written in it.
    pub batches: VecDeque<Written>,
    pub last_write_ms: i64,
    /// Of the last marker.
    pub coordinator_epoch: i32,
    pub open_since: Option<Offset>,
    /// Not in snapshots, so it may be unknown.
    last_marker: Option<Offset>,
    /// Its place in the order of writing: higher for a later write.
    turn: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Written {
    pub last_sequence: i32,
    pub last_offset: Offset,
    pub offset_delta: i32,
    pub timestamp: i64,
}

impl Producers {
    /// `may_start`: whether the batch may be the first of a producer whose sequence is not known.
    pub fn check(&self, batch: &BatchHeader, may_start: bool) -> Result<Admission, SequenceError> {
        if !batch.has_producer() {
            return Ok(Admission::New);
        }
        let (producer, found) = (batch.producer_id, batch.base_sequence);
        if found < 0 && !is_brokers_own(batch) {
            return Err(SequenceError::Negative { producer, found });
        }
        let known = self.by_id.get(&producer);
        let admission = known.map_or(Ok(Admission::New), |known| known.check_order(batch))?;
        if admission != Admission::New || batch.is_control() {
            return Ok(admission);
        }
        if !may_start && !is_brokers_own(batch) && known.is_none_or(|known| known.awaits_first(batch)) {
            return Err(SequenceError::UnprovenStart { producer, found });
        }
        let is_full = self.open.len() + self.open_elsewhere >= MAX_OPEN_TRANSACTIONS;
        match (known.and_then(|known| known.open_since), batch.is_transactional()) {
            (Some(first), false) => Err(SequenceError::OutsideTransaction { producer, first }),
            (None, true) if is_full => Err(SequenceError::TooManyTransactions),
            _ => Ok(admission),
        }
    }

    /// Notes a batch that has its place in the log. The log is the truth, so nothing is checked.
    pub fn record(&mut self, batch: &BatchHeader, marker: Option<Marker>, now_ms: i64) -> Option<Ended> {
        if !batch.has_producer() {
            return None;
        }
        let (id, offset) = (batch.producer_id, batch.base_offset);
        let written = (!is_brokers_own(batch)).then(|| Written {
            last_sequence: batch.last_sequence(),
            last_offset: batch.last_offset(),
            offset_delta: batch.last_offset_delta,
            timestamp: batch.max_timestamp,
        });
        let opens = (batch.is_transactional() && !batch.is_control()).then_some(offset);
        let producer = self.remember(id, batch.producer_epoch, written, opens, now_ms);
        if batch.is_control() {
            producer.last_marker = Some(offset);
        }
        let Marker { is_commit, coordinator_epoch } = marker?;
        producer.coordinator_epoch = coordinator_epoch;
        let first = producer.open_since.take()?;
        self.open.remove(&(first, id));
        self.forget_surplus();
        let stable = self.first_open().unwrap_or(batch.next_offset());
        Some(Ended { producer: id, first, marker: offset, stable, is_commit })
    }

    /// Forgets the producers that have not written for `expiration_ms`, by the broker's clock.
    pub fn expire(&mut self, now_ms: i64, expiration_ms: i64) {
        let has_expired =
            |producer: &Producer| now_ms.saturating_sub(producer.last_write_ms) >= expiration_ms;
        let expired = self.forgettable().take_while(|(_, producer)| has_expired(producer));
        for id in expired.map(|(id, _)| id).collect::<Vec<_>>() {
            self.forget(id);
        }
        if self.is_empty() {
            // An emptied tree keeps its root node.
            *self = Self::default();
        }
    }

    /// Whether the state could not be rebuilt without this batch: it has a producer's sequence or epochs.
    pub fn rests_on(&self, batch: &BatchHeader) -> bool {
        self.by_id.get(&batch.producer_id).is_some_and(|producer| match producer.last_marker {
            Some(last) if batch.is_control() => last == batch.base_offset,
            None if batch.is_control() => producer.epoch == batch.producer_epoch,
            _ => producer.batches.back().is_some_and(|last| last.last_offset == batch.last_offset()),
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

    pub fn describe(&self, id: ProducerId) -> Option<Described> {
        self.by_id.get(&id).map(|producer| producer.describe(id))
    }

    pub fn describe_all(&self) -> Vec<Described> {
        self.by_id.iter().map(|(&id, producer)| producer.describe(id)).collect()
    }

    /// A copy of just these producers, on which batches can be tried before they are written.
    pub fn subset(&self, ids: impl Iterator<Item = ProducerId>) -> Self {
        let mut subset = Self::default();
        for (&id, producer) in ids.filter_map(|id| self.by_id.get_key_value(&id)) {
            subset.by_id.entry(id).or_insert_with(|| producer.clone());
            subset.by_turn.insert(producer.turn, id);
            subset.open.extend(producer.open_since.map(|first| (first, id)));
        }
        subset.open_elsewhere = self.open.len() - subset.open.len();
        subset
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(super) fn oldest_first(&self) -> impl Iterator<Item = (ProducerId, &Producer)> {
        self.by_turn.values().map(|id| (*id, &*self.by_id[id]))
    }

    pub(super) fn remember(
        &mut self,
        id: ProducerId,
        epoch: i16,
        written: Option<Written>,
        opens: Option<Offset>,
        now_ms: i64,
    ) -> &mut Producer {
        // Turns start at 1, so a new producer's turn of 0 is nobody's.
        let turn = self.by_turn.last_key_value().map_or(1, |(latest, _)| latest + 1);
        let producer = self.by_id.entry(id).or_insert_with(|| {
            Box::new(Producer {
                epoch,
                batches: VecDeque::new(),
                last_write_ms: now_ms,
                coordinator_epoch: NO_COORDINATOR_EPOCH,
                open_since: None,
                last_marker: None,
                turn: 0,
            })
        });
        self.by_turn.remove(&producer.turn);
        self.by_turn.insert(turn, id);
        producer.turn = turn;
        producer.last_write_ms = now_ms;
        if producer.epoch != epoch {
            producer.epoch = epoch;
            producer.batches.clear();
        }
        if let Some(written) = written {
            if producer.batches.len() == REMEMBERED_BATCHES {
                producer.batches.pop_front();
            }
            producer.batches.push_back(written);
        }
        if let (None, Some(first)) = (producer.open_since, opens) {
            producer.open_since = opens;
            self.open.insert((first, id));
        }
        self.forget_surplus();
        self.by_id.get_mut(&id).expect("the latest to write is not the one forgotten")
    }

    fn forgettable(&self) -> impl Iterator<Item = (ProducerId, &Producer)> {
        self.oldest_first().filter(|(_, producer)| producer.open_since.is_none())
    }

    fn forget_surplus(&mut self) {
        if self.by_id.len() > MAX_PRODUCERS + self.open.len() {
            let Some((oldest, _)) = self.forgettable().next() else { return };
            self.forget(oldest);
        }
    }

    fn forget(&mut self, id: ProducerId) {
        if let Some(producer) = self.by_id.remove(&id) {
            self.by_turn.remove(&producer.turn);
        }
    }
}

/// A marker, or offsets that are committed in a transaction. Neither has a sequence.
fn is_brokers_own(batch: &BatchHeader) -> bool {
    batch.is_control() || batch.is_transactional() && batch.base_sequence < 0
}

impl Producer {
    /// Whether only the broker has written in the batch's epoch. A later epoch starts at 0 in any case.
    fn awaits_first(&self, batch: &BatchHeader) -> bool {
        self.batches.is_empty() && self.epoch == batch.producer_epoch
    }

    fn check_order(&self, batch: &BatchHeader) -> Result<Admission, SequenceError> {
        let (producer, found) = (batch.producer_id, batch.base_sequence);
        if batch.producer_epoch < self.epoch {
            return Err(SequenceError::StaleEpoch {
                producer,
                found: batch.producer_epoch,
                current: self.epoch,
            });
        }
        if is_brokers_own(batch) {
            return Ok(Admission::New);
        }
        let mut expected = 0;
        if batch.producer_epoch == self.epoch {
            if let Some(earlier) = self.batches.iter().find(|earlier| earlier.has_sequences_of(batch)) {
                return Ok(earlier.as_retry());
            }
            // A replica that began again at its leader's log start may have seen only a marker.
            let Some(last) = self.batches.back() else { return Ok(Admission::New) };
            expected = last.last_sequence.checked_add(1).unwrap_or(0);
        }
        if found == expected {
            Ok(Admission::New)
        } else {
            Err(SequenceError::OutOfOrder { producer, found, expected })
        }
    }

    fn describe(&self, id: ProducerId) -> Described {
        let last = self.batches.back();
        Described {
            id,
            epoch: self.epoch,
            last_sequence: last.map_or(-1, |last| last.last_sequence),
            last_timestamp: last.map_or(self.last_write_ms, |last| last.timestamp),
            coordinator_epoch: self.coordinator_epoch,
            open_since: self.open_since,
        }
    }
}

impl Written {
    fn has_sequences_of(&self, batch: &BatchHeader) -> bool {
        self.last_sequence == batch.last_sequence() && self.offset_delta == batch.last_offset_delta
    }

    fn as_retry(&self) -> Admission {
        let base_offset = Offset(self.last_offset.0.saturating_sub(self.offset_delta.into()));
        Admission::Retry { base_offset, last_offset: self.last_offset, timestamp: self.timestamp }
    }
}
