//! What a log should hold, as plain data. While an operation is unfinished its bounds are ranges.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::CheckResult;
use crate::protocol::record::{BatchBuilder, Codec, TransactionMarker, VerifiedBatch};
use crate::protocol::types::{LeaderEpoch, ProducerId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRecord {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

/// A batch to be written.
#[derive(Clone, Debug)]
pub struct BatchSpec {
    /// A key, and the length of its value unless it is a tombstone.
    pub records: Vec<(u8, Option<usize>)>,
    pub codec: Codec,
    pub is_idempotent: bool,
    pub part: Option<TxnPart>,
}

/// A part of a transaction. Producers with an even number write as the broker does, without sequences.
#[derive(Clone, Copy, Debug)]
pub enum TxnPart {
    Data { producer: u8 },
    End { producer: u8, is_commit: bool },
}

/// What becomes of a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TxnOutcome {
    /// Also one that is in no transaction.
    Committed,
    Aborted,
    Undecided,
    Marker,
}

const FIRST_TRANSACTIONAL_ID: i64 = 1000;

impl BatchSpec {
    pub fn of(keys: impl IntoIterator<Item = u8>, value_bytes: usize) -> Self {
        let records = keys.into_iter().map(|key| (key, Some(value_bytes))).collect();
        Self { records, codec: Codec::None, is_idempotent: true, part: None }
    }

    pub fn by(self, producer: u8) -> Self {
        Self { part: Some(TxnPart::Data { producer }), ..self }
    }

    pub fn end(producer: u8, is_commit: bool) -> Self {
        Self { part: Some(TxnPart::End { producer, is_commit }), ..Self::of([], 0) }
    }

    pub fn tombstone(key: u8) -> Self {
        Self { records: vec![(key, None)], ..Self::of([], 0) }
    }
}

#[derive(Clone)]
pub struct Entry {
    pub base: i64,
    pub next: i64,
    pub epoch: LeaderEpoch,
    pub batch: VerifiedBatch,
    pub part: Option<TxnPart>,
    /// Without those that compaction is known to have removed.
    pub records: Vec<Rc<StoredRecord>>,
}

#[derive(Clone, Default)]
pub struct Model {
    /// The longest that the log may be.
    pub entries: Vec<Entry>,
    pub min_end: i64,
    /// The least end after a power cut.
    pub durable_end: i64,
    pub min_start: i64,
    pub max_start: i64,
    pub epoch: i32,
    pub producer: i64,
    pub was_compacted: bool,
    /// Makes every value differ from those that were at its offset before.
    written: i64,
}

impl Model {
    pub fn max_end(&self) -> i64 {
        self.entries.last().map_or(0, |entry| entry.next)
    }

    pub fn records(&self) -> impl Iterator<Item = &Rc<StoredRecord>> {
        let all = self.entries.iter().flat_map(|entry| &entry.records);
        all.filter(|record| record.offset >= self.min_start)
    }

    /// In offset order.
    pub fn txn_outcomes(&self) -> Vec<(&Entry, TxnOutcome)> {
        let (mut next_marker, mut txn_outcomes) = (BTreeMap::new(), Vec::new());
        for entry in self.entries.iter().rev() {
            let outcome = match entry.part {
                None => TxnOutcome::Committed,
                Some(TxnPart::Data { producer }) => {
                    next_marker.get(&producer).copied().unwrap_or(TxnOutcome::Undecided)
                }
                Some(TxnPart::End { producer, is_commit }) => {
                    next_marker.insert(
                        producer,
                        if is_commit { TxnOutcome::Committed } else { TxnOutcome::Aborted },
                    );
                    TxnOutcome::Marker
                }
            };
            txn_outcomes.push((entry, outcome));
        }
        txn_outcomes.reverse();
        txn_outcomes
    }

    pub fn records_that_are(&self, wanted: TxnOutcome) -> impl Iterator<Item = &Rc<StoredRecord>> {
        let all = self
            .txn_outcomes()
            .into_iter()
            .filter(move |(_, outcome)| *outcome == wanted)
            .flat_map(|(it, _)| &it.records);
        all.filter(|record| record.offset >= self.min_start)
    }

    /// One offset, unless an open transaction has lost batches, which a log may or may not remember.
    pub fn stable_offsets(&self) -> RangeInclusive<i64> {
        let begun = self.txn_outcomes().into_iter().find(|(_, outcome)| *outcome == TxnOutcome::Undecided);
        let first_left = self.records_that_are(TxnOutcome::Undecided).next();
        begun.map_or(self.max_end(), |(entry, _)| entry.base.max(self.min_start))
            ..=first_left.map_or(self.max_end(), |record| record.offset)
    }

    fn identity_of(&self, producer: u8) -> (ProducerId, i16, i32) {
        let id = ProducerId(FIRST_TRANSACTIONAL_ID + i64::from(producer));
        // A new epoch each time, so that no truncation matters to the sequence.
        if producer.is_multiple_of(2) { (id, 0, -1) } else { (id, self.written as i16, 0) }
    }

    fn push_marker(&mut self, producer: u8, is_commit: bool, timestamp: i64) -> VerifiedBatch {
        let (id, epoch, _) = self.identity_of(producer);
        self.written += 1;
        let batch = TransactionMarker { is_commit, coordinator_epoch: 0 }.to_batch(id, epoch, timestamp);
        let (offset, key) = (self.max_end(), vec![0, 0, 0, is_commit.into()]);
        self.entries.push(Entry {
            base: offset,
            next: offset + 1,
            epoch: LeaderEpoch(self.epoch),
            batch: batch.clone(),
            part: Some(TxnPart::End { producer, is_commit }),
            records: vec![Rc::new(StoredRecord { offset, timestamp, key, value: Some(vec![0; 6]) })],
        });
        batch
    }

    /// Newest first.
    pub fn producers_batches(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().rev().filter(|entry| entry.batch.header().producer_id.0 == self.producer)
    }

    pub fn push(&mut self, spec: &BatchSpec, now_ms: i64) -> VerifiedBatch {
        let (base, mut builder, mut records) = (self.max_end(), BatchBuilder::new(spec.codec), Vec::new());
        if let Some(TxnPart::End { producer, is_commit }) = spec.part {
            return self.push_marker(producer, is_commit, now_ms);
        }
        if let Some(TxnPart::Data { producer }) = spec.part {
            let (id, epoch, sequence) = self.identity_of(producer);
            builder = builder.with_producer(id, epoch, sequence).in_transaction();
        } else if spec.is_idempotent {
            let last = self.producers_batches().next().map(|entry| entry.batch.header().last_sequence());
            builder = builder.with_producer(ProducerId(self.producer), 0, last.map_or(0, |last| last + 1));
        }
        for (offset, &(key, value_bytes)) in (base..).zip(&spec.records) {
            self.written += 1;
            let value = value_bytes.map(|len| format!("{:07},", self.written).repeat(len / 8).into_bytes());
            // Times rise on the whole, but not from each record to the next.
            let timestamp = now_ms + self.written * 7 % 11;
            builder.push(timestamp, Some(&[key]), value.as_deref(), &[]);
            records.push(Rc::new(StoredRecord { offset, timestamp, key: vec![key], value }));
        }
        let (batch, next) = (builder.finish().unwrap(), base + records.len() as i64);
        self.entries.push(Entry {
            base,
            next,
            epoch: LeaderEpoch(self.epoch),
            batch: batch.clone(),
            part: spec.part,
            records,
        });
        batch
    }

    pub fn drop_after(&mut self, end: i64) {
        self.entries.retain(|entry| entry.next <= end);
    }

    pub fn begin_truncation(&mut self, to: i64) {
        // Where compaction has removed whole batches, the end falls back to the last that is left.
        let is_kept = |entry: &&Entry| entry.next <= to && !entry.records.is_empty();
        let end = self.entries.iter().rfind(is_kept).map_or(0, |entry| entry.next);
        (self.min_end, self.durable_end) = (self.min_end.min(end), self.durable_end.min(end));
        // With those batches went the sequences that the producer would return to.
        self.producer += i64::from(self.was_compacted);
    }

    /// Checks a log's start and end offsets, and narrows the model to them.
    pub fn accept_bounds(&mut self, start: i64, end: i64) -> CheckResult {
        ensure!(end >= self.min_end, "records are lost: the end is {end}, not {}", self.min_end);
        ensure!(end <= self.max_end(), "records came back: the end is {end}, not {}", self.max_end());
        self.drop_after(end);
        ensure!(end == self.max_end(), "the end, {end}, is inside a batch");
        ensure!(start >= self.min_start.min(end), "the start fell from {} to {start}", self.min_start);
        ensure!(start <= self.max_start.min(end), "the start, {start}, is past {}", self.max_start.min(end));
        (self.min_start, self.max_start, self.min_end) = (start, start, end);
        Ok(())
    }

    /// Checks all of a log's records. Those that compaction has taken must not come back.
    pub fn accept_records(&mut self, found: &[StoredRecord]) -> CheckResult {
        let latest: BTreeMap<_, _> =
            self.records_that_are(TxnOutcome::Committed).map(|it| (&it.key, it.offset)).collect();
        let (mut rest, stable) = (found.iter().peekable(), *self.stable_offsets().end());
        let (mut present_keys, mut with_data) = (BTreeSet::new(), BTreeSet::new());
        for (entry, outcome) in self.txn_outcomes() {
            let producer = entry.batch.header().producer_id;
            let ends_data = outcome == TxnOutcome::Marker && with_data.remove(&producer);
            for record in entry.records.iter().filter(|record| record.offset >= self.min_start) {
                let offset = record.offset;
                if let Some(stored) = rest.next_if(|stored| stored.offset == offset) {
                    ensure!(*stored == **record, "the record at {offset} has changed");
                    present_keys.extend((outcome == TxnOutcome::Committed).then_some(&record.key));
                    with_data.extend((outcome != TxnOutcome::Marker).then_some(producer));
                    continue;
                }
                ensure!(self.was_compacted && offset < stable, "the record at {offset} is lost");
                ensure!(!ends_data, "the marker at {offset} went before its data");
                if outcome == TxnOutcome::Committed && latest[&record.key] == offset {
                    ensure!(record.value.is_none(), "a key's last record, {offset}, is lost");
                    ensure!(
                        !present_keys.contains(&record.key),
                        "the tombstone at {offset} went before its values"
                    );
                }
            }
        }
        ensure!(rest.peek().is_none(), "the record at {} should not be there", rest.next().unwrap().offset);
        for entry in self.entries.iter_mut().filter(|_| self.was_compacted) {
            entry.records.retain(|record| found.binary_search_by_key(&record.offset, |it| it.offset).is_ok());
        }
        Ok(())
    }
}
