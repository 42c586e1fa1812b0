//! Each producer's epoch and last batches, and the rules for its next one.

use std::collections::{BTreeMap, VecDeque};

use crate::record::BatchHeader;
use crate::types::{ErrorCode, Offset, ProducerId};

/// Beyond this a partition forgets the producer that wrote longest ago, as if it had expired.
pub(super) const MAX_PRODUCERS: usize = 10_000;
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
    #[error("producer {producer} sent the negative sequence {found}")]
    Negative { producer: ProducerId, found: i32 },
}

impl SequenceError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::StaleEpoch { .. } => ErrorCode::InvalidProducerEpoch,
            Self::OutOfOrder { .. } => ErrorCode::OutOfOrderSequenceNumber,
            Self::Negative { .. } => ErrorCode::InvalidRecord,
        }
    }
}

/// Allocates nothing while it is empty.
#[derive(Clone, Debug, Default)]
pub struct Producers {
    by_id: BTreeMap<ProducerId, Producer>,
    /// By `Producer::turn`, so the least recently written comes first whatever the clock did.
    by_turn: BTreeMap<u64, ProducerId>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Producer {
    pub epoch: i16,
    /// Of this epoch, oldest first. Empty when a marker began the epoch.
    pub batches: VecDeque<Written>,
    pub last_write_ms: i64,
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
    pub fn check(&self, batch: &BatchHeader) -> Result<Admission, SequenceError> {
        if !batch.has_producer() {
            return Ok(Admission::New);
        }
        let (producer, found) = (batch.producer_id, batch.base_sequence);
        if found < 0 && !batch.is_control() {
            return Err(SequenceError::Negative { producer, found });
        }
        // A stranger may start anywhere: its earlier batches may have been forgotten.
        let Some(known) = self.by_id.get(&producer) else { return Ok(Admission::New) };
        if batch.producer_epoch < known.epoch {
            return Err(SequenceError::StaleEpoch {
                producer,
                found: batch.producer_epoch,
                current: known.epoch,
            });
        }
        if batch.is_control() {
            return Ok(Admission::New);
        }
        let mut expected = 0;
        if batch.producer_epoch == known.epoch {
            if let Some(earlier) = known.batches.iter().find(|earlier| earlier.has_sequences_of(batch)) {
                return Ok(earlier.as_retry());
            }
            expected = known.batches.back().map_or(0, |last| last.last_sequence.checked_add(1).unwrap_or(0));
        }
        if found == expected {
            Ok(Admission::New)
        } else {
            Err(SequenceError::OutOfOrder { producer, found, expected })
        }
    }

    /// Notes a batch that has its place in the log. The log is the truth, so nothing is checked.
    pub fn record(&mut self, batch: &BatchHeader, now_ms: i64) {
        if !batch.has_producer() {
            return;
        }
        let written = (!batch.is_control()).then(|| Written {
            last_sequence: batch.last_sequence(),
            last_offset: batch.last_offset(),
            offset_delta: batch.last_offset_delta,
            timestamp: batch.max_timestamp,
        });
        self.remember(batch.producer_id, batch.producer_epoch, written, now_ms);
    }

    /// Forgets the producers that have not written for `expiration_ms`, by the broker's clock.
    pub fn expire(&mut self, now_ms: i64, expiration_ms: i64) {
        let expired =
            |(_, producer): (_, &Producer)| now_ms.saturating_sub(producer.last_write_ms) >= expiration_ms;
        while self.oldest_first().next().is_some_and(expired) {
            self.forget_oldest();
        }
        if self.is_empty() {
            // An emptied tree keeps its root node.
            *self = Self::default();
        }
    }

    pub fn is_last_batch(&self, batch: &BatchHeader) -> bool {
        let last = self.by_id.get(&batch.producer_id).and_then(|producer| producer.batches.back());
        last.is_some_and(|last| last.last_offset == batch.last_offset())
    }

    /// A copy of just these producers, on which batches can be tried before they are written.
    pub fn subset(&self, ids: impl Iterator<Item = ProducerId>) -> Self {
        let mut subset = Self::default();
        for (&id, producer) in ids.filter_map(|id| self.by_id.get_key_value(&id)) {
            subset.by_id.entry(id).or_insert_with(|| producer.clone());
            subset.by_turn.insert(producer.turn, id);
        }
        subset
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(super) fn oldest_first(&self) -> impl Iterator<Item = (ProducerId, &Producer)> {
        self.by_turn.values().map(|id| (*id, &self.by_id[id]))
    }

    pub(super) fn remember(&mut self, id: ProducerId, epoch: i16, written: Option<Written>, now_ms: i64) {
        // Turns start at 1, so a new producer's default turn of 0 is nobody's.
        let turn = self.by_turn.last_key_value().map_or(1, |(latest, _)| latest + 1);
        let producer = self.by_id.entry(id).or_default();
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
        if self.by_id.len() > MAX_PRODUCERS {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        if let Some((_, id)) = self.by_turn.pop_first() {
            self.by_id.remove(&id);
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
