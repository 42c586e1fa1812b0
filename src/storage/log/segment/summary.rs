//! A segment's summary: what is known about the segment without reading it.
//!
//! Kafka's indexes have no checksum and its segments no recorded length. A summary supplies both: in
//! a `.summary` file once the segment is sealed, and in the checkpoint until then.

use bytes::{Buf, BufMut, TryGetError};

use super::index_format::{ABORT_ENTRY_BYTES, PAGE_ENTRIES};
use crate::protocol::record::HEADER_BYTES;
use crate::protocol::types::{NO_TIMESTAMP, Offset};
use crate::storage::log::envelope::{unwrap_envelope, wrap_envelope};
use crate::storage::log::file_names::FileKind;

const VERSION: u16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentSummary {
    pub base: Offset,
    /// The offset after the last batch; once sealed, where the next segment starts.
    pub next: Offset,
    pub size_bytes: u64,
    /// A checksum over each batch's base offset and leader epoch, which the batch's own checksum leaves out.
    pub offset_epoch_crc: u32,
    /// The greatest timestamp in the first batch.
    pub first_timestamp: i64,
    pub max_timestamp: i64,
    /// When the segment was sealed. Retention uses this if no record has a timestamp.
    pub sealed_ms: Option<i64>,
    pub(super) offset_of_max_timestamp: Offset,
    pub(super) last_indexed_position: u64,
    pub(super) last_indexed_timestamp: i64,
    pub(super) offsets: IndexDigest,
    pub(super) times: IndexDigest,
    pub(super) aborts: IndexDigest,
}

/// The length and checksum of an index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IndexDigest {
    pub len: u64,
    pub crc: u32,
}

impl IndexDigest {
    pub fn of(bytes: &[u8]) -> Self {
        Self { len: bytes.len() as u64, crc: crc32c::crc32c(bytes) }
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.len += bytes.len() as u64;
        self.crc = crc32c::crc32c_append(self.crc, bytes);
    }
}

/// A digest for each page of a `.txnindex`. Nothing in the batches would expose a wrong entry, so each page
/// is checked whenever it is read.
#[derive(Default)]
pub struct PageDigests(Vec<IndexDigest>);

impl PageDigests {
    pub fn add(&mut self, mut bytes: &[u8]) {
        const PAGE_BYTES: u64 = PAGE_ENTRIES * ABORT_ENTRY_BYTES as u64;
        while !bytes.is_empty() {
            match self.0.last_mut().filter(|last| last.len < PAGE_BYTES) {
                Some(last) => {
                    let (fitting, rest) = bytes.split_at(bytes.len().min((PAGE_BYTES - last.len) as usize));
                    last.add(fitting);
                    bytes = rest;
                }
                None => self.0.push(IndexDigest::default()),
            }
        }
    }

    pub fn get(&self, page: u64) -> Option<IndexDigest> {
        self.0.get(page as usize).copied()
    }
}

impl SegmentSummary {
    pub fn empty(base: Offset) -> Self {
        Self {
            base,
            next: base,
            size_bytes: 0,
            offset_epoch_crc: 0,
            first_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            sealed_ms: None,
            offset_of_max_timestamp: base,
            last_indexed_position: 0,
            last_indexed_timestamp: NO_TIMESTAMP,
            offsets: IndexDigest::default(),
            times: IndexDigest::default(),
            aborts: IndexDigest::default(),
        }
    }

    pub fn digest(&self, index: FileKind) -> IndexDigest {
        match index {
            FileKind::Index => self.offsets,
            FileKind::TimeIndex => self.times,
            _ => self.aborts,
        }
    }

    /// False for a segment that only covers lost offsets: it is empty, or holds one empty batch.
    pub fn may_have_records(&self) -> bool {
        self.size_bytes > HEADER_BYTES as u64
    }

    /// Whether both describe the same batches, however they were indexed.
    pub fn has_same_batches(&self, other: &Self) -> bool {
        (self.size_bytes, self.offset_epoch_crc) == (other.size_bytes, other.offset_epoch_crc)
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        for number in [self.base.0, self.next.0, self.first_timestamp, self.max_timestamp] {
            out.put_i64(number);
        }
        out.put_i64(self.sealed_ms.unwrap_or(NO_TIMESTAMP));
        out.put_i64(self.offset_of_max_timestamp.0);
        out.put_i64(self.last_indexed_timestamp);
        for number in [self.size_bytes, self.last_indexed_position, self.offsets.len, self.times.len] {
            out.put_u64(number);
        }
        for crc in [self.offsets.crc, self.times.crc, self.offset_epoch_crc] {
            out.put_u32(crc);
        }
        out.put_u64(self.aborts.len);
        out.put_u32(self.aborts.crc);
    }

    pub fn get(bytes: &mut &[u8]) -> Result<Self, TryGetError> {
        let mut summary = Self::empty(Offset(bytes.try_get_i64()?));
        summary.next = Offset(bytes.try_get_i64()?);
        summary.first_timestamp = bytes.try_get_i64()?;
        summary.max_timestamp = bytes.try_get_i64()?;
        summary.sealed_ms = Some(bytes.try_get_i64()?).filter(|&ms| ms != NO_TIMESTAMP);
        summary.offset_of_max_timestamp = Offset(bytes.try_get_i64()?);
        summary.last_indexed_timestamp = bytes.try_get_i64()?;
        summary.size_bytes = bytes.try_get_u64()?;
        summary.last_indexed_position = bytes.try_get_u64()?;
        summary.offsets.len = bytes.try_get_u64()?;
        summary.times.len = bytes.try_get_u64()?;
        summary.offsets.crc = bytes.try_get_u32()?;
        summary.times.crc = bytes.try_get_u32()?;
        summary.offset_epoch_crc = bytes.try_get_u32()?;
        summary.aborts = IndexDigest { len: bytes.try_get_u64()?, crc: bytes.try_get_u32()? };
        Ok(summary)
    }

    pub fn to_file(self) -> Vec<u8> {
        let mut body = Vec::new();
        self.put(&mut body);
        wrap_envelope(VERSION, &body)
    }

    /// `None` if the file is damaged or of another version. In both cases the summary is rebuilt.
    pub fn from_file(bytes: &[u8]) -> Option<Self> {
        let (_, mut body) = unwrap_envelope(bytes).filter(|(version, _)| *version == VERSION)?;
        Self::get(&mut body).ok()
    }
}
