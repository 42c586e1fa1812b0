//! What is known of a segment without reading it, and Kafka's rules for its sparse indexes.
//!
//! Kafka's indexes have no checksum and its segments no recorded length. A summary supplies both: in
//! a `.summary` file once the segment is sealed, and in the checkpoint until then.

use bytes::{Buf, BufMut, TryGetError};

use super::aborts::{ABORT_ENTRY_BYTES, Aborted};
use super::index::PAGE_ENTRIES;
use super::names::Kind;
use crate::protocol::record::{BatchHeader, HEADER_BYTES};
use crate::protocol::types::{NO_TIMESTAMP, Offset};

const VERSION: u16 = 1;
pub const OFFSET_ENTRY_BYTES: usize = 8;
pub const TIME_ENTRY_BYTES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub base: Offset,
    /// The offset after the last batch; once sealed, where the next segment starts.
    pub next: Offset,
    pub size_bytes: u64,
    /// Over each batch's base offset and leader epoch, which its own checksum leaves out.
    pub placement_crc: u32,
    /// The greatest time in the first batch.
    pub first_timestamp: i64,
    pub max_timestamp: i64,
    /// Retention goes by this if no record has a time.
    pub sealed_ms: Option<i64>,
    offset_of_max_timestamp: Offset,
    last_indexed_position: u64,
    last_indexed_timestamp: i64,
    offsets: Digest,
    times: Digest,
    aborts: Digest,
}

/// The length and checksum of an index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    pub len: u64,
    pub crc: u32,
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self { len: bytes.len() as u64, crc: crc32c::crc32c(bytes) }
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.len += bytes.len() as u64;
        self.crc = crc32c::crc32c_append(self.crc, bytes);
    }
}

/// One for each page of a `.txnindex`. Nothing in the batches would expose a wrong entry, so each page is
/// checked whenever it is read.
#[derive(Default)]
pub struct PageDigests(Vec<Digest>);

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
                None => self.0.push(Digest::default()),
            }
        }
    }

    pub fn get(&self, page: u64) -> Option<Digest> {
        self.0.get(page as usize).copied()
    }
}

impl Summary {
    pub fn empty(base: Offset) -> Self {
        Self {
            base,
            next: base,
            size_bytes: 0,
            placement_crc: 0,
            first_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            sealed_ms: None,
            offset_of_max_timestamp: base,
            last_indexed_position: 0,
            last_indexed_timestamp: NO_TIMESTAMP,
            offsets: Digest::default(),
            times: Digest::default(),
            aborts: Digest::default(),
        }
    }

    pub fn digest(&self, index: Kind) -> Digest {
        match index {
            Kind::Index => self.offsets,
            Kind::TimeIndex => self.times,
            _ => self.aborts,
        }
    }

    /// False for a segment that only stands for lost offsets: it is empty, or holds one empty batch.
    pub fn may_have_records(&self) -> bool {
        self.size_bytes > HEADER_BYTES as u64
    }

    /// Whether both describe the same batches, however they were indexed.
    pub fn has_same_batches(&self, other: &Self) -> bool {
        (self.size_bytes, self.placement_crc) == (other.size_bytes, other.placement_crc)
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
        for crc in [self.offsets.crc, self.times.crc, self.placement_crc] {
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
        summary.placement_crc = bytes.try_get_u32()?;
        summary.aborts = Digest { len: bytes.try_get_u64()?, crc: bytes.try_get_u32()? };
        Ok(summary)
    }

    pub fn to_file(self) -> Vec<u8> {
        let mut body = Vec::new();
        self.put(&mut body);
        wrap(VERSION, &body)
    }

    /// `None` if the file is damaged or of another version; either way it is made anew.
    pub fn from_file(bytes: &[u8]) -> Option<Self> {
        let (_, mut body) = unwrap(bytes).filter(|(version, _)| *version == VERSION)?;
        Self::get(&mut body).ok()
    }
}

/// Frames a small record: checksum, version, length, body.
pub fn wrap(version: u16, body: &[u8]) -> Vec<u8> {
    let len = u16::try_from(body.len()).expect("these records are small");
    let checked = [&version.to_be_bytes(), &len.to_be_bytes(), body].concat();
    [&crc32c::crc32c(&checked).to_be_bytes(), &checked[..]].concat()
}

/// The version and body of the record that `bytes` starts with, if its checksum holds.
pub fn unwrap(mut bytes: &[u8]) -> Option<(u16, &[u8])> {
    let crc = bytes.try_get_u32().ok()?;
    let checked = bytes;
    let (version, len) = (bytes.try_get_u16().ok()?, usize::from(bytes.try_get_u16().ok()?));
    let body = bytes.get(..len)?;
    (crc32c::crc32c(&checked[..4 + len]) == crc).then_some((version, body))
}

/// A summary, with the index entries that it counts and the files do not hold yet.
pub struct Indexer {
    pub summary: Summary,
    offsets: Vec<u8>,
    times: Vec<u8>,
    aborts: Vec<u8>,
    /// Of the `.txnindex` file, once the indexes are trusted.
    pub abort_pages: PageDigests,
}

impl Indexer {
    pub fn resume(summary: Summary) -> Self {
        Self {
            summary,
            offsets: Vec::new(),
            times: Vec::new(),
            aborts: Vec::new(),
            abort_pages: PageDigests::default(),
        }
    }

    /// Takes note of the next batch, whose offsets must lie within `i32::MAX` of the base.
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
        let mut placement = [0; 12];
        placement[..8].copy_from_slice(&batch.base_offset.0.to_be_bytes());
        placement[8..].copy_from_slice(&batch.leader_epoch.0.to_be_bytes());
        summary.placement_crc = crc32c::crc32c_append(summary.placement_crc, &placement);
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

    /// Takes note of a transaction whose marker is the last batch.
    pub fn observe_abort(&mut self, aborted: &Aborted) {
        aborted.put(&mut self.aborts);
        self.summary.aborts.add(&self.aborts[self.aborts.len() - ABORT_ENTRY_BYTES..]);
    }

    /// Ends the segment where the next begins. The last time entry is its greatest time.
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

    pub fn unwritten(&self, index: Kind) -> &[u8] {
        match index {
            Kind::Index => &self.offsets,
            Kind::TimeIndex => &self.times,
            _ => &self.aborts,
        }
    }

    /// How much of the index its file holds.
    pub fn written_bytes(&self, index: Kind) -> u64 {
        self.summary.digest(index).len - self.unwritten(index).len() as u64
    }

    pub fn mark_written(&mut self, index: Kind, bytes: usize) {
        let entries = match index {
            Kind::Index => &mut self.offsets,
            Kind::TimeIndex => &mut self.times,
            _ => {
                self.abort_pages.add(&self.aborts[..bytes]);
                &mut self.aborts
            }
        };
        *entries = entries.split_off(bytes);
    }
}
