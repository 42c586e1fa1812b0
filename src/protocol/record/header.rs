//! The fixed header at the start of every batch.

use bytes::{Buf, BufMut};

use super::{BatchError, Codec};
use crate::protocol::types::{LeaderEpoch, NO_TIMESTAMP, Offset, ProducerId, ProducerIdAndEpoch};

pub const HEADER_BYTES: usize = 61;
/// The base offset and the length field, which the length does not count.
const PREFIX_BYTES: usize = 12;
pub(super) const MAX_BATCH_BYTES: usize = i32::MAX as usize;
const MAGIC_POSITION: usize = 16;
const MAGIC: i8 = 2;
/// The checksum covers everything from the attributes on.
pub const CRC_INPUT_START: usize = 21;

const CODEC_MASK: i16 = 0x07;
pub(super) const LOG_APPEND_TIME: i16 = 0x08;
pub(super) const TRANSACTIONAL: i16 = 0x10;
pub(super) const CONTROL: i16 = 0x20;
pub(super) const DELETE_HORIZON: i16 = 0x40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// Of the whole batch, this header included.
    pub size_bytes: usize,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl BatchHeader {
    /// No records, producer or leader epoch. The checksum is not set.
    pub const EMPTY: Self = Self {
        base_offset: Offset(0),
        size_bytes: HEADER_BYTES,
        leader_epoch: LeaderEpoch(-1),
        crc: 0,
        attributes: 0,
        last_offset_delta: 0,
        base_timestamp: NO_TIMESTAMP,
        max_timestamp: NO_TIMESTAMP,
        producer_id: ProducerId(-1),
        producer_epoch: -1,
        base_sequence: -1,
        record_count: 0,
    };

    /// Reads the first [`HEADER_BYTES`]. No accessor of a successfully parsed header can overflow.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        // Older formats keep their magic in the same place, and may be shorter than this header.
        if let Some(magic) = bytes.get(MAGIC_POSITION).map(|&byte| byte as i8)
            && magic != MAGIC
        {
            return Err(BatchError::Magic(magic));
        }
        let Some(mut fields) = bytes.get(..HEADER_BYTES) else {
            return Err(BatchError::Truncated { found_bytes: bytes.len(), needed_bytes: HEADER_BYTES });
        };
        let base_offset = Offset(fields.get_i64());
        let length = fields.get_i32();
        if length < (HEADER_BYTES - PREFIX_BYTES) as i32 {
            return Err(BatchError::Length(length));
        }
        let leader_epoch = LeaderEpoch(fields.get_i32());
        fields.advance(size_of_val(&MAGIC));
        let header = Self {
            base_offset,
            size_bytes: length as usize + PREFIX_BYTES,
            leader_epoch,
            crc: fields.get_u32(),
            attributes: fields.get_i16(),
            last_offset_delta: fields.get_i32(),
            base_timestamp: fields.get_i64(),
            max_timestamp: fields.get_i64(),
            producer_id: ProducerId(fields.get_i64()),
            producer_epoch: fields.get_i16(),
            base_sequence: fields.get_i32(),
            record_count: fields.get_i32(),
        };
        if !header.has_valid_offsets() {
            return Err(BatchError::Invalid("its offsets are negative or overflow"));
        }
        if header.record_count < 0 {
            return Err(BatchError::Invalid("its record count is negative"));
        }
        Ok(header)
    }

    pub fn last_offset(&self) -> Offset {
        Offset(self.base_offset.0 + i64::from(self.last_offset_delta))
    }

    pub fn next_offset(&self) -> Offset {
        Offset(self.last_offset().0 + 1)
    }

    /// Wraps from `i32::MAX` to 0. It is negative for a batch without a sequence number.
    pub fn last_sequence(&self) -> i32 {
        if self.base_sequence < 0 {
            return self.base_sequence;
        }
        self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX
    }

    pub fn codec(&self) -> Result<Codec, BatchError> {
        let id = self.attributes & CODEC_MASK;
        Codec::from_id(id).ok_or(BatchError::UnknownCodec(id))
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    /// The producer, if the batch is part of a transaction.
    pub fn transaction(&self) -> Option<ProducerIdAndEpoch> {
        self.is_transactional()
            .then_some(ProducerIdAndEpoch { id: self.producer_id, epoch: self.producer_epoch })
    }

    pub fn has_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }

    /// When compaction may remove the batch's tombstones, if that time has been set.
    pub fn delete_horizon_ms(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }

    pub fn has_producer(&self) -> bool {
        self.producer_id.0 >= 0
    }

    /// `batch` starts with this header; bytes past the batch's end are ignored.
    pub fn check_crc(&self, batch: &[u8]) -> Result<(), BatchError> {
        let computed = super::checksum(&self.batch_bytes(batch)?[CRC_INPUT_START..]);
        if computed != self.crc {
            return Err(BatchError::Crc { stored: self.crc, computed });
        }
        Ok(())
    }

    /// The batch that this header starts, without what follows it.
    pub(super) fn batch_bytes<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8], BatchError> {
        let cut = || BatchError::Truncated { found_bytes: bytes.len(), needed_bytes: self.size_bytes };
        bytes.get(..self.size_bytes).ok_or_else(cut)
    }

    pub(super) fn has_valid_offsets(&self) -> bool {
        self.base_offset.0 >= 0
            && self.last_offset_delta >= 0
            && self.base_offset.checked_add(i64::from(self.last_offset_delta) + 1).is_some()
    }

    /// Makes the checksum right for these fields followed by `body`.
    pub(super) fn update_crc(&mut self, body: &[u8]) {
        self.crc = crc32c::crc32c_append(crc32c::crc32c(&self.encode()[CRC_INPUT_START..]), body);
    }

    /// `batch` is space for a header, followed by the records. Sets the size and the checksum, and writes the
    /// header into that space.
    pub(super) fn seal(&mut self, batch: &mut [u8]) {
        self.size_bytes = batch.len();
        self.update_crc(&batch[HEADER_BYTES..]);
        batch[..HEADER_BYTES].copy_from_slice(&self.encode());
    }

    pub(super) fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[..];
        out.put_i64(self.base_offset.0);
        out.put_i32((self.size_bytes - PREFIX_BYTES) as i32);
        out.put_i32(self.leader_epoch.0);
        out.put_i8(MAGIC);
        out.put_u32(self.crc);
        out.put_i16(self.attributes);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id.0);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        bytes
    }
}
