//! Encodes records into a batch, copying each key and value once.

use super::header::{CONTROL, MAX_BATCH_BYTES, TRANSACTIONAL};
use super::{BatchError, BatchHeader, Codec, HEADER_BYTES, VerifiedBatch};
use crate::protocol::types::{ProducerId, Record};
use crate::protocol::varint;

#[derive(Debug)]
pub struct BatchBuilder {
    codec: Codec,
    /// Complete except for the size, the last offset and the checksum.
    header: BatchHeader,
    /// Space for the header, followed by the uncompressed records.
    bytes: Vec<u8>,
}

impl BatchBuilder {
    pub fn new(codec: Codec) -> Self {
        Self::with_capacity(codec, 0)
    }

    /// Allocates once, for a batch whose `size_bytes` will reach `capacity_bytes`.
    pub fn with_capacity(codec: Codec, capacity_bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity_bytes.max(HEADER_BYTES));
        bytes.resize(HEADER_BYTES, 0);
        let header = BatchHeader { attributes: codec as i16, ..BatchHeader::EMPTY };
        Self { codec, header, bytes }
    }

    pub fn with_producer(mut self, id: ProducerId, epoch: i16, base_sequence: i32) -> Self {
        self.header.producer_id = id;
        self.header.producer_epoch = epoch;
        self.header.base_sequence = base_sequence;
        self
    }

    pub fn in_transaction(mut self) -> Self {
        self.header.attributes |= TRANSACTIONAL;
        self
    }

    pub(super) fn control(mut self) -> Self {
        self.header.attributes |= CONTROL;
        self
    }

    /// Before compression.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&[u8], Option<&[u8]>)],
    ) {
        const ATTRIBUTES: u8 = 0;
        if self.header.record_count == 0 {
            self.header.base_timestamp = timestamp;
        }
        let timestamp_delta = timestamp.wrapping_sub(self.header.base_timestamp);
        let offset_delta = i64::from(self.header.record_count);
        let header_count = headers.len() as i64;
        let pair_size = |name, value| varint::size_with_bytes(name) + varint::size_with_bytes(value);
        let length = size_of_val(&ATTRIBUTES)
            + varint::size(timestamp_delta)
            + varint::size(offset_delta)
            + pair_size(key, value)
            + varint::size(header_count)
            + headers.iter().map(|&(name, value)| pair_size(Some(name), value)).sum::<usize>();

        let out = &mut self.bytes;
        out.reserve(varint::size(length as i64) + length);
        varint::put(out, length as i64);
        out.push(ATTRIBUTES);
        varint::put(out, timestamp_delta);
        varint::put(out, offset_delta);
        varint::put_bytes(out, key);
        varint::put_bytes(out, value);
        varint::put(out, header_count);
        for &(name, value) in headers {
            varint::put_bytes(out, Some(name));
            varint::put_bytes(out, value);
        }
        // `finish` refuses a batch for its size long before this saturates.
        self.header.record_count = self.header.record_count.saturating_add(1);
        self.header.max_timestamp = self.header.max_timestamp.max(timestamp);
    }

    pub fn push_record(&mut self, record: &Record, now_ms: i64) {
        let headers: Vec<_> =
            record.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref())).collect();
        self.push(
            record.timestamp.unwrap_or(now_ms),
            record.key.as_deref(),
            record.value.as_deref(),
            &headers,
        );
    }

    pub fn finish(self) -> Result<VerifiedBatch, BatchError> {
        let Self { codec, mut header, mut bytes } = self;
        if header.record_count == 0 {
            return Err(BatchError::Invalid("it holds no record"));
        }
        // A batch that the broker itself writes into a transaction has no sequence number.
        if header.has_producer() && header.base_sequence < 0 && !header.is_transactional() {
            return Err(BatchError::Invalid("it has a producer id but no sequence number"));
        }
        check_size(&bytes)?;
        if codec != Codec::None {
            let mut compressed = vec![0; HEADER_BYTES];
            codec
                .compress(&bytes[HEADER_BYTES..], &mut compressed)
                .map_err(|cause| BatchError::compression(codec, cause))?;
            check_size(&compressed)?;
            bytes = compressed;
        }
        header.last_offset_delta = header.record_count - 1;
        header.seal(&mut bytes);
        Ok(VerifiedBatch::new(header, bytes.into()))
    }
}

fn check_size(batch: &[u8]) -> Result<(), BatchError> {
    if batch.len() > MAX_BATCH_BYTES {
        return Err(BatchError::TooLarge { size_bytes: batch.len(), max_bytes: MAX_BATCH_BYTES });
    }
    Ok(())
}
