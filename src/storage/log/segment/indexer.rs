//! Builds a segment's summary and its sparse indexes, one batch at a time.

use bytes::BufMut;

use super::index_format::{ABORT_ENTRY_BYTES, AbortedTxn, OFFSET_ENTRY_BYTES, TIME_ENTRY_BYTES};
use super::summary::{PageDigests, SegmentSummary};
use crate::protocol::record::BatchHeader;
use crate::protocol::types::Offset;
use crate::storage::log::file_names::FileKind;

/// Builds a segment's summary and index entries by Kafka's rules, and keeps the entries until they are written.
pub struct SegmentIndexer {
    pub summary: SegmentSummary,
    offsets: Vec<u8>,
    times: Vec<u8>,
    aborts: Vec<u8>,
    /// The page digests of the `.txnindex` file, once the indexes are verified.
    pub abort_pages: PageDigests,
}

impl SegmentIndexer {
    pub fn new(base: Offset) -> Self {
        Self::resume(SegmentSummary::empty(base))
    }

    /// Continues after the batches that `summary` describes, whose index entries are in the files.
    pub fn resume(summary: SegmentSummary) -> Self {
        Self {
            summary,
            offsets: Vec::new(),
            times: Vec::new(),
            aborts: Vec::new(),
            abort_pages: PageDigests::default(),
        }
    }

    /// Adds the next batch, whose offsets must lie within `i32::MAX` of the base.
    pub fn observe(&mut self, batch: &BatchHeader, interval_bytes: u64) {
        let summary = &mut self.summary;
        let position = summary.size_bytes;
        if !summary.may_have_records() {
            summary.first_timestamp = batch.max_timestamp;
        }
        if batch.max_timestamp > summary.max_timestamp {
            (summary.max_timestamp, summary.offset_of_max_timestamp) =
                (batch.max_timestamp, batch.last_offset());
        }
        let mut offset_and_epoch = [0; 12];
        offset_and_epoch[..8].copy_from_slice(&batch.base_offset.0.to_be_bytes());
        offset_and_epoch[8..].copy_from_slice(&batch.leader_epoch.0.to_be_bytes());
        summary.offset_epoch_crc = crc32c::crc32c_append(summary.offset_epoch_crc, &offset_and_epoch);
        summary.size_bytes += batch.size_bytes as u64;
        summary.next = batch.next_offset();
        if position - summary.last_indexed_position > interval_bytes {
            summary.last_indexed_position = position;
            self.offsets.put_u32((batch.last_offset().0 - summary.base.0) as u32);
            self.offsets.put_u32(position as u32);
            summary.offsets.add(&self.offsets[self.offsets.len() - OFFSET_ENTRY_BYTES..]);
            self.index_time();
        }
    }

    /// Adds an aborted transaction whose marker is the last batch.
    pub fn observe_abort(&mut self, aborted: &AbortedTxn) {
        aborted.put(&mut self.aborts);
        self.summary.aborts.add(&self.aborts[self.aborts.len() - ABORT_ENTRY_BYTES..]);
    }

    /// Ends the segment where the next begins, and adds a last time index entry with its greatest timestamp.
    pub fn seal(&mut self, next: Offset, now_ms: i64) {
        (self.summary.next, self.summary.sealed_ms) = (next, Some(now_ms));
        self.index_time();
    }

    fn index_time(&mut self) {
        let summary = &mut self.summary;
        if summary.max_timestamp > summary.last_indexed_timestamp {
            summary.last_indexed_timestamp = summary.max_timestamp;
            self.times.put_i64(summary.max_timestamp);
            self.times.put_u32((summary.offset_of_max_timestamp.0 - summary.base.0) as u32);
            summary.times.add(&self.times[self.times.len() - TIME_ENTRY_BYTES..]);
        }
    }

    pub fn unwritten(&self, index: FileKind) -> &[u8] {
        match index {
            FileKind::Index => &self.offsets,
            FileKind::TimeIndex => &self.times,
            _ => &self.aborts,
        }
    }

    /// How much of the index its file holds.
    pub fn written_bytes(&self, index: FileKind) -> u64 {
        self.summary.digest(index).len - self.unwritten(index).len() as u64
    }

    pub fn mark_written(&mut self, index: FileKind, bytes: usize) {
        let entries = match index {
            FileKind::Index => &mut self.offsets,
            FileKind::TimeIndex => &mut self.times,
            _ => {
                self.abort_pages.add(&self.aborts[..bytes]);
                &mut self.aborts
            }
        };
        *entries = entries.split_off(bytes);
    }
}
