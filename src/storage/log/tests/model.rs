//! What a log should hold, as plain data. While an operation is unfinished its bounds are ranges.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::Verdict;
use crate::protocol::record::{BatchBuilder, Codec, Marker, VerifiedBatch};
use crate::protocol::types::{LeaderEpoch, ProducerId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

/// A batch to be written.
#[derive(Clone, Debug)]
pub struct Draft {
    /// A key, and the length of its value unless it is a tombstone.
    pub records: Vec<(u8, Option<usize>)>,
    pub codec: Codec,
    pub is_idempotent: bool,
    pub part: Option<Part>,
}

/// A part of a transaction. Producers with an even number write as the broker does, without sequences.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    Data { producer: u8 },
    End { producer: u8, is_commit: bool },
}

/// What becomes of a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// Also one that is in no transaction.
    Committed,
    Aborted,
    Undecided,
    Marker,
}

const FIRST_TRANSACTIONAL_ID: i64 = 1000;

impl Draft {
    pub fn of(keys: impl IntoIterator<Item = u8>, value_bytes: usize) -> Self {
        let records = keys.into_iter().map(|key| (key, Some(value_bytes))).collect();
        Self { records, codec: Codec::None, is_idempotent: true, part: None }
    }

    pub fn by(self, producer: u8) -> Self {
        Self { part: Some(Part::Data { producer }), ..self }
    }

    pub fn end(producer: u8, is_commit: bool) -> Self {
        Self { part: Some(Part::End { producer, is_commit }), ..Self::of([], 0) }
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
    pub part: Option<Part>,
    /// Without those that compaction is known to have removed.
    pub records: Vec<Rc<Stored>>,
}

#[derive(Clone, Default)]
pub struct Model {
    /// The longest that the log may be.
    pub entries: Vec<Entry>,
    pub least_end: i64,
    /// The least end after a power cut.
    pub durable_end: i64,
    pub least_start: i64,
    pub most_start: i64,
    pub epoch: i32,
    pub producer: i64,
    pub was_compacted: bool,
    /// Makes every value differ from those that were at its offset before.
    written: i64,
}

impl Model {
    pub fn most_end(&self) -> i64 {
        self.entries.last().map_or(0, |entry| entry.next)
    }

    pub fn records(&self) -> impl Iterator<Item = &Rc<Stored>> {
        let all = self.entries.iter().flat_map(|entry| &entry.records);
        all.filter(|record| record.offset >= self.least_start)
    }

    /// In offset order.
    pub fn fates(&self) -> Vec<(&Entry, Fate)> {
        let (mut next_marker, mut fates) = (BTreeMap::new(), Vec::new());
        for entry in self.entries.iter().rev() {
            let fate = match entry.part {
                None => Fate::Committed,
                Some(Part::Data { producer }) => {
                    next_marker.get(&producer).copied().unwrap_or(Fate::Undecided)
                }
                Some(Part::End { producer, is_commit }) => {
                    next_marker.insert(producer, if is_commit { Fate::Committed } else { Fate::Aborted });
                    Fate::Marker
                }
            };
            fates.push((entry, fate));
        }
        fates.reverse();
        fates
    }

    pub fn records_that_are(&self, wanted: Fate) -> impl Iterator<Item = &Rc<Stored>> {
        let all =
            self.fates().into_iter().filter(move |(_, fate)| *fate == wanted).flat_map(|(it, _)| &it.records);
        all.filter(|record| record.offset >= self.least_start)
    }

    /// One offset, unless an open transaction has lost batches, which a log may or may not remember.
    pub fn stable_offsets(&self) -> RangeInclusive<i64> {
        let begun = self.fates().into_iter().find(|(_, fate)| *fate == Fate::Undecided);
        let first_left = self.records_that_are(Fate::Undecided).next();
        begun.map_or(self.most_end(), |(entry, _)| entry.base.max(self.least_start))
            ..=first_left.map_or(self.most_end(), |record| record.offset)
    }

    fn identity_of(&self, producer: u8) -> (ProducerId, i16, i32) {
        let id = ProducerId(FIRST_TRANSACTIONAL_ID + i64::from(producer));
        // A new epoch each time, so that no truncation matters to the sequence.
        if producer.is_multiple_of(2) { (id, 0, -1) } else { (id, self.written as i16, 0) }
    }

    fn push_marker(&mut self, producer: u8, is_commit: bool, timestamp: i64) -> VerifiedBatch {
        let (id, epoch, _) = self.identity_of(producer);
        self.written += 1;
        let batch = Marker { is_commit, coordinator_epoch: 0 }.batch(id, epoch, timestamp);
        let (offset, key) = (self.most_end(), vec![0, 0, 0, is_commit.into()]);
        self.entries.push(Entry {
            base: offset,
            next: offset + 1,
            epoch: LeaderEpoch(self.epoch),
            batch: batch.clone(),
            part: Some(Part::End { producer, is_commit }),
            records: vec![Rc::new(Stored { offset, timestamp, key, value: Some(vec![0; 6]) })],
        });
        batch
    }

    /// Newest first.
    pub fn producers_batches(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().rev().filter(|entry| entry.batch.header().producer_id.0 == self.producer)
    }

    pub fn push(&mut self, draft: &Draft, now_ms: i64) -> VerifiedBatch {
        let (base, mut builder, mut records) = (self.most_end(), BatchBuilder::new(draft.codec), Vec::new());
        if let Some(Part::End { producer, is_commit }) = draft.part {
            return self.push_marker(producer, is_commit, now_ms);
        }
        if let Some(Part::Data { producer }) = draft.part {
            let (id, epoch, sequence) = self.identity_of(producer);
            builder = builder.with_producer(id, epoch, sequence).in_transaction();
        } else if draft.is_idempotent {
            let last = self.producers_batches().next().map(|entry| entry.batch.header().last_sequence());
            builder = builder.with_producer(ProducerId(self.producer), 0, last.map_or(0, |last| last + 1));
        }
        for (offset, &(key, value_bytes)) in (base..).zip(&draft.records) {
            self.written += 1;
            let value = value_bytes.map(|len| format!("{:07},", self.written).repeat(len / 8).into_bytes());
            // Times rise on the whole, but not from each record to the next.
            let timestamp = now_ms + self.written * 7 % 11;
            builder.push(timestamp, Some(&[key]), value.as_deref(), &[]);
            records.push(Rc::new(Stored { offset, timestamp, key: vec![key], value }));
        }
        let (batch, next) = (builder.finish().unwrap(), base + records.len() as i64);
        self.entries.push(Entry {
            base,
            next,
            epoch: LeaderEpoch(self.epoch),
            batch: batch.clone(),
            part: draft.part,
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
        (self.least_end, self.durable_end) = (self.least_end.min(end), self.durable_end.min(end));
        // With those batches went the sequences that the producer would return to.
        self.producer += i64::from(self.was_compacted);
    }

    /// Checks a log's bounds, and from then on holds it to them.
    pub fn accept_bounds(&mut self, start: i64, end: i64) -> Verdict {
        ensure!(end >= self.least_end, "records are lost: the end is {end}, not {}", self.least_end);
        ensure!(end <= self.most_end(), "records came back: the end is {end}, not {}", self.most_end());
        self.drop_after(end);
        ensure!(end == self.most_end(), "the end, {end}, is inside a batch");
        ensure!(start >= self.least_start.min(end), "the start fell from {} to {start}", self.least_start);
        ensure!(
            start <= self.most_start.min(end),
            "the start, {start}, is past {}",
            self.most_start.min(end)
        );
        (self.least_start, self.most_start, self.least_end) = (start, start, end);
        Ok(())
    }

    /// Checks all of a log's records. Those that compaction has taken must not come back.
    pub fn accept_records(&mut self, found: &[Stored]) -> Verdict {
        let latest: BTreeMap<_, _> =
            self.records_that_are(Fate::Committed).map(|it| (&it.key, it.offset)).collect();
        let (mut rest, stable) = (found.iter().peekable(), *self.stable_offsets().end());
        let (mut present_keys, mut with_data) = (BTreeSet::new(), BTreeSet::new());
        for (entry, fate) in self.fates() {
            let producer = entry.batch.header().producer_id;
            let ends_data = fate == Fate::Marker && with_data.remove(&producer);
            for record in entry.records.iter().filter(|record| record.offset >= self.least_start) {
                let offset = record.offset;
                if let Some(stored) = rest.next_if(|stored| stored.offset == offset) {
                    ensure!(*stored == **record, "the record at {offset} has changed");
                    present_keys.extend((fate == Fate::Committed).then_some(&record.key));
                    with_data.extend((fate != Fate::Marker).then_some(producer));
                    continue;
                }
                ensure!(self.was_compacted && offset < stable, "the record at {offset} is lost");
                ensure!(!ends_data, "the marker at {offset} went before its data");
                if fate == Fate::Committed && latest[&record.key] == offset {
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
