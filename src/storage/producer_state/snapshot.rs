//! Producer state in the format of Kafka's `.snapshot` files: a version, a CRC-32C of the rest, a count, entries.
//!
//! Kafka writes one entry for a producer. Here each remembered batch has one, oldest first, so that any
//! retry is still recognised after a restart. Kafka reads such a file too, and keeps each producer's last entry.
//! A table can be large, so its file is written and read in pieces.

use bytes::{Buf, BufMut};

use super::producers::{BatchMetadata, PRODUCERS_AT_ONCE, ProducerStateEntry, ProducerStateTable};
use crate::protocol::types::{Offset, ProducerId};

const VERSION: i16 = 1;
const CRC_START: usize = 2;
const COUNT_START: usize = 6;
pub const SNAPSHOT_HEADER_BYTES: usize = 10;
pub const SNAPSHOT_ENTRY_BYTES: usize = 46;
const NO_TRANSACTION: i64 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SnapshotError {
    #[error("the producer snapshot is cut short or padded: it has {0} bytes")]
    Length(usize),
    #[error("the producer snapshot has version {0}, and only {VERSION} is known")]
    Version(i16),
    #[error(
        "the producer snapshot is damaged: its CRC is {stored:#010x}, but its content gives {computed:#010x}"
    )]
    Checksum { stored: u32, computed: u32 },
}

impl ProducerStateTable {
    pub fn snapshot_bytes(&self) -> u64 {
        (SNAPSHOT_HEADER_BYTES + self.entry_count * SNAPSHOT_ENTRY_BYTES) as u64
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut encoder = SnapshotEncoder::new(self.clone());
        let rest: Vec<_> = std::iter::from_fn(|| encoder.next_piece()).flatten().collect();
        [encoder.first_piece(), rest].concat()
    }

    /// Every producer counts as having written at `now_ms`: the stored times are the clients' own.
    pub fn decode(bytes: &[u8], now_ms: i64) -> Result<Self, SnapshotError> {
        let mut decoder = SnapshotDecoder::new(now_ms);
        decoder.take(bytes)?;
        decoder.finish()
    }
}

/// Encodes a snapshot in pieces. The first piece holds the checksum, so it is ready last.
pub struct SnapshotEncoder {
    producers: ProducerStateTable,
    after: Option<ProducerId>,
    first_piece: Vec<u8>,
    crc: u32,
}

impl SnapshotEncoder {
    pub fn new(producers: ProducerStateTable) -> Self {
        let mut header = Vec::new();
        header.put_i16(VERSION);
        header.put_u32(0);
        header.put_u32(u32::try_from(producers.entry_count).expect("producers are bounded"));
        let crc = crc32c::crc32c(&header[COUNT_START..]);
        let mut encoder = Self { producers, after: None, first_piece: header, crc };
        let entries = encoder.next_piece().unwrap_or_default();
        encoder.first_piece.extend(entries);
        encoder
    }

    /// The file position of the second piece.
    pub fn first_piece_bytes(&self) -> u64 {
        self.first_piece.len() as u64
    }

    pub fn next_piece(&mut self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        for (&id, producer) in self.producers.next_page_after(self.after) {
            producer.entries().for_each(|written| put_entry(&mut bytes, id, producer, written));
            self.after = Some(id);
        }
        self.crc = crc32c::crc32c_append(self.crc, &bytes);
        Some(bytes).filter(|bytes| !bytes.is_empty())
    }

    /// Call this once `next_piece` has returned `None`.
    pub fn first_piece(mut self) -> Vec<u8> {
        self.first_piece[CRC_START..COUNT_START].copy_from_slice(&self.crc.to_be_bytes());
        self.first_piece
    }
}

pub struct SnapshotDecoder {
    producers: ProducerStateTable,
    now_ms: i64,
    /// The header's checksum and count.
    stored: Option<(u32, u32)>,
    crc: u32,
    taken_bytes: usize,
}

impl SnapshotDecoder {
    /// `now_ms` has the same meaning as in [`ProducerStateTable::decode`].
    pub fn new(now_ms: i64) -> Self {
        Self { producers: ProducerStateTable::default(), now_ms, stored: None, crc: 0, taken_bytes: 0 }
    }

    /// The position and length of the next piece. Only the last may be shorter.
    pub fn wanted(&self) -> (u64, usize) {
        let header_bytes = if self.stored.is_none() { SNAPSHOT_HEADER_BYTES } else { 0 };
        (self.taken_bytes as u64, header_bytes + PRODUCERS_AT_ONCE * SNAPSHOT_ENTRY_BYTES)
    }

    pub fn take(&mut self, mut piece: &[u8]) -> Result<(), SnapshotError> {
        self.taken_bytes += piece.len();
        if self.stored.is_none() {
            let mut header =
                piece.split_off(..SNAPSHOT_HEADER_BYTES).ok_or(SnapshotError::Length(self.taken_bytes))?;
            self.crc = crc32c::crc32c(&header[COUNT_START..]);
            match header.get_i16() {
                VERSION => self.stored = Some((header.get_u32(), header.get_u32())),
                version => return Err(SnapshotError::Version(version)),
            }
        }
        self.crc = crc32c::crc32c_append(self.crc, piece);
        for mut entry in piece.chunks_exact(SNAPSHOT_ENTRY_BYTES) {
            let (id, epoch) = (ProducerId(entry.get_i64()), entry.get_i16());
            let written = BatchMetadata {
                last_sequence: entry.get_i32(),
                last_offset: Offset(entry.get_i64()),
                offset_delta: entry.get_i32(),
                timestamp: entry.get_i64(),
            };
            let written =
                if written.is_batch() { written } else { BatchMetadata::placeholder(written.timestamp) };
            let (coordinator_epoch, first) = (entry.get_i32(), entry.get_i64());
            let open_since = (first >= 0).then_some(Offset(first));
            self.producers.remember(id, epoch, written, open_since, self.now_ms).coordinator_epoch =
                coordinator_epoch;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<ProducerStateTable, SnapshotError> {
        let fits = |count| {
            self.taken_bytes as u64
                == SNAPSHOT_HEADER_BYTES as u64 + u64::from(count) * SNAPSHOT_ENTRY_BYTES as u64
        };
        match self.stored.filter(|&(_, count)| fits(count)) {
            None => Err(SnapshotError::Length(self.taken_bytes)),
            Some((stored, _)) if stored != self.crc => {
                Err(SnapshotError::Checksum { stored, computed: self.crc })
            }
            Some(_) => Ok(self.producers),
        }
    }
}

fn put_entry(bytes: &mut Vec<u8>, id: ProducerId, producer: &ProducerStateEntry, written: &BatchMetadata) {
    bytes.put_i64(id.0);
    bytes.put_i16(producer.epoch);
    bytes.put_i32(written.last_sequence);
    bytes.put_i64(written.last_offset.0);
    bytes.put_i32(written.offset_delta);
    bytes.put_i64(written.timestamp);
    bytes.put_i32(producer.coordinator_epoch);
    bytes.put_i64(producer.open_since.map_or(NO_TRANSACTION, |first| first.0));
}
