//! Rebuilds a stored batch with only the records that compaction keeps. Its offsets and its producer's
//! sequence numbers do not change.

use super::header::DELETE_HORIZON;
use super::{BatchError, BatchHeader, Codec, HEADER_BYTES, RecordView};
use crate::protocol::types::NO_TIMESTAMP;
use crate::protocol::varint;

pub struct CompactedBatchBuilder {
    header: BatchHeader,
    /// Uncompressed.
    records: Vec<u8>,
}

impl CompactedBatchBuilder {
    /// A delete horizon takes the place of the base timestamp, as in Kafka.
    pub fn new(mut header: BatchHeader, delete_horizon_ms: Option<i64>) -> Self {
        header.record_count = 0;
        if !header.has_log_append_time() {
            header.max_timestamp = NO_TIMESTAMP;
        }
        if let Some(horizon_ms) = delete_horizon_ms {
            header.attributes |= DELETE_HORIZON;
            header.base_timestamp = horizon_ms;
        }
        Self { header, records: Vec::new() }
    }

    pub fn keep(&mut self, record: &RecordView<'_>) {
        const ATTRIBUTES: u8 = 0;
        let delta = record.timestamp.wrapping_sub(self.header.base_timestamp);
        let length = size_of_val(&ATTRIBUTES) + varint::size(delta) + record.after_timestamp.len();
        varint::put(&mut self.records, length as i64);
        self.records.push(ATTRIBUTES);
        varint::put(&mut self.records, delta);
        self.records.extend_from_slice(record.after_timestamp);
        self.header.record_count += 1;
        self.header.max_timestamp = self.header.max_timestamp.max(record.timestamp);
    }

    /// Appends the batch to `out`, in the codec that it had unless it is empty.
    pub fn finish(mut self, out: &mut Vec<u8>) -> Result<(), BatchError> {
        let mut codec = self.header.codec()?;
        if self.header.record_count == 0 {
            self.header.attributes &= !(codec as i16);
            codec = Codec::None;
        }
        let start = out.len();
        out.resize(start + HEADER_BYTES, 0);
        codec.compress(&self.records, out).map_err(|cause| BatchError::compression(codec, cause))?;
        self.header.seal(&mut out[start..]);
        Ok(())
    }
}
