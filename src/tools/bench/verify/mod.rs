//! Verifies one partition's batches as they are read: checksums, contiguous offsets, each writer's sequence and each
//! value. At the end, it checks that every acknowledged record was read.

use std::collections::BTreeMap;

use super::payload::{RecordStamp, ValuePool, WriterId};
use crate::client::MAX_INFLATED_BYTES;
use crate::protocol::record::{self, BatchError, BatchHeader, Inflater, RecordView};
use crate::protocol::types::Offset;

const MAX_WRITERS: usize = 100_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("the batch at offset {offset} is damaged: {error}")]
    Damaged { offset: Offset, error: BatchError },
    #[error("expected offset {expected}, but read {found}")]
    Offset { expected: Offset, found: Offset },
    #[error(
        "`ringlane bench` did not write the record at offset {0}; `consume --any-records` reads such data"
    )]
    Foreign(Offset),
    #[error("the record at offset {0} is not what was written")]
    Changed(Offset),
    #[error("records are lost or out of order: offset {offset} has sequence {found}, not {expected}")]
    Skipped { offset: Offset, expected: u64, found: u64 },
    #[error("a record is repeated: offset {offset} has sequence {found}, not {expected}")]
    Repeated { offset: Offset, expected: u64, found: u64 },
    #[error("one connection wrote {written} records, but {read} of them were read back")]
    Count { written: u64, read: u64 },
    #[error("a record acknowledged at offset {acknowledged} was read at offset {read}")]
    Moved { acknowledged: Offset, read: Offset },
    #[error("a batch was acknowledged at offset {found}, after an earlier one that reached offset {last}")]
    Overlap { last: Offset, found: Offset },
    #[error("records are missing: nothing arrives at offset {position}, though the log should reach {end}")]
    Missing { position: Offset, end: Offset },
    #[error("it holds records of more than {MAX_WRITERS} connections; use a fresh topic")]
    TooManyWriters,
}

/// What one writer put into one partition.
#[derive(Clone, Copy, Debug, Default)]
pub struct WrittenRecords {
    pub records: u64,
    /// Unknown with `acks=0`.
    pub last_offset: Option<Offset>,
}

/// The new records of one batch.
#[derive(Default)]
pub struct CheckedBatch {
    pub records: u64,
    pub payload_bytes: u64,
    pub stamp: Option<RecordStamp>,
}

struct WriterProgress {
    records: u64,
    next_sequence: u64,
    last_offset: Offset,
}

pub struct PartitionVerifier<'a> {
    pub partition: i32,
    /// `None` leaves keys and values unchecked.
    pool: Option<&'a ValuePool>,
    start: Offset,
    position: Offset,
    streams: BTreeMap<WriterId, WriterProgress>,
}

impl<'a> PartitionVerifier<'a> {
    pub fn new(partition: i32, start: Offset, pool: Option<&'a ValuePool>) -> Self {
        Self { partition, pool, start, position: start, streams: BTreeMap::new() }
    }

    /// The next offset expected.
    pub fn position(&self) -> Offset {
        self.position
    }

    /// Checks the whole batches of a fetch, and hands each to `on_batch`.
    pub fn check(
        &mut self,
        fetched: &[u8],
        inflater: &mut Inflater,
        mut on_batch: impl FnMut(CheckedBatch),
    ) -> Result<(), Violation> {
        for batch in record::batches(fetched) {
            let (header, bytes) =
                batch.map_err(|error| Violation::Damaged { offset: self.position, error })?;
            on_batch(self.check_batch(&header, bytes, inflater)?);
        }
        Ok(())
    }

    fn check_batch(
        &mut self,
        header: &BatchHeader,
        bytes: &[u8],
        inflater: &mut Inflater,
    ) -> Result<CheckedBatch, Violation> {
        let damaged = |error| Violation::Damaged { offset: header.base_offset, error };
        header.check_crc(bytes).map_err(damaged)?;
        // Only the first batch may begin early: a log can start in the middle of one.
        let holds_start =
            self.position == self.start && (header.base_offset..header.next_offset()).contains(&self.start);
        if !holds_start {
            self.expect(header.base_offset)?;
        }
        let mut checked = CheckedBatch::default();
        for record in record::records(bytes, inflater, MAX_INFLATED_BYTES).map_err(damaged)? {
            let record = record.map_err(damaged)?;
            if holds_start && record.offset < self.start {
                continue;
            }
            self.expect(record.offset)?;
            if let Some(pool) = self.pool {
                checked.stamp = Some(self.check_record(&record, pool)?);
            }
            self.position.0 += 1;
            checked.records += 1;
            checked.payload_bytes +=
                (record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len)) as u64;
        }
        self.expect(header.next_offset())?;
        Ok(checked)
    }

    fn expect(&self, found: Offset) -> Result<(), Violation> {
        if found == self.position {
            Ok(())
        } else {
            Err(Violation::Offset { expected: self.position, found })
        }
    }

    fn check_record(&mut self, record: &RecordView<'_>, pool: &ValuePool) -> Result<RecordStamp, Violation> {
        let offset = record.offset;
        let stamp = record.key.and_then(RecordStamp::from_key).ok_or(Violation::Foreign(offset))?;
        let value = record.value.unwrap_or_default();
        if value.is_empty() || pool.value(stamp, self.partition, value.len()) != Some(value) {
            return Err(Violation::Changed(offset));
        }
        if self.streams.len() > MAX_WRITERS {
            return Err(Violation::TooManyWriters);
        }
        // If reading starts after offset 0, a writer's first records may have been skipped.
        let next_sequence = if self.start == Offset(0) { 0 } else { stamp.sequence };
        let stream = self.streams.entry(stamp.writer).or_insert(WriterProgress {
            records: 0,
            next_sequence,
            last_offset: offset,
        });
        let (expected, found) = (stream.next_sequence, stamp.sequence);
        if found > expected {
            return Err(Violation::Skipped { offset, expected, found });
        }
        if found < expected {
            return Err(Violation::Repeated { offset, expected, found });
        }
        *stream = WriterProgress {
            records: stream.records + 1,
            next_sequence: found.wrapping_add(1),
            last_offset: offset,
        };
        Ok(stamp)
    }

    /// Checks that all that `writer` wrote was read, and where the broker said it would be.
    pub fn confirm(&self, writer: WriterId, written: WrittenRecords) -> Result<(), Violation> {
        let stream = self.streams.get(&writer);
        let read = stream.map_or(0, |stream| stream.records);
        if read != written.records {
            return Err(Violation::Count { written: written.records, read });
        }
        match (written.last_offset, stream.map(|stream| stream.last_offset)) {
            (Some(acknowledged), Some(read)) if acknowledged != read => {
                Err(Violation::Moved { acknowledged, read })
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests;
