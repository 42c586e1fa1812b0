//! Producer state in the format of Kafka's `.snapshot` files: a version, a CRC-32C of the rest, a count, entries.
//!
//! Kafka writes one entry for a producer. Here each remembered batch has one, oldest first, so that any
//! retry is still recognised after a restart. Kafka reads such a file too, and keeps each producer's last entry.

use bytes::{Buf, BufMut};

use super::producers::{Producer, Producers, Written};
use crate::types::{Offset, ProducerId};

const VERSION: i16 = 1;
const CRC_START: usize = 2;
const COUNT_START: usize = 6;
const HEADER_BYTES: usize = 10;
const ENTRY_BYTES: usize = 46;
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

impl Producers {
    /// Producers go from least to most recently written, and `decode` keeps that order.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![0; HEADER_BYTES];
        for (id, producer) in self.oldest_first() {
            if producer.batches.is_empty() {
                let timestamp = producer.last_write_ms;
                let no_batch =
                    Written { last_sequence: -1, last_offset: Offset(-1), offset_delta: 0, timestamp };
                put_entry(&mut bytes, id, producer, &no_batch);
            }
            for written in &producer.batches {
                put_entry(&mut bytes, id, producer, written);
            }
        }
        let count = u32::try_from((bytes.len() - HEADER_BYTES) / ENTRY_BYTES).expect("producers are bounded");
        bytes[COUNT_START..HEADER_BYTES].copy_from_slice(&count.to_be_bytes());
        let crc = crc32c::crc32c(&bytes[COUNT_START..]);
        bytes[CRC_START..COUNT_START].copy_from_slice(&crc.to_be_bytes());
        bytes[..CRC_START].copy_from_slice(&VERSION.to_be_bytes());
        bytes
    }

    /// Every producer counts as having written at `now_ms`: the stored times are the clients' own.
    pub fn decode(bytes: &[u8], now_ms: i64) -> Result<Self, SnapshotError> {
        let wrong_length = SnapshotError::Length(bytes.len());
        let (mut header, entries) = bytes.split_at_checked(HEADER_BYTES).ok_or(wrong_length)?;
        let (version, stored, count) = (header.get_i16(), header.get_u32(), header.get_u32());
        if version != VERSION {
            return Err(SnapshotError::Version(version));
        }
        if entries.len() as u64 != u64::from(count) * ENTRY_BYTES as u64 {
            return Err(wrong_length);
        }
        let computed = crc32c::crc32c(&bytes[COUNT_START..]);
        if stored != computed {
            return Err(SnapshotError::Checksum { stored, computed });
        }
        let mut producers = Self::default();
        for mut entry in entries.chunks_exact(ENTRY_BYTES) {
            let (id, epoch) = (ProducerId(entry.get_i64()), entry.get_i16());
            let written = Written {
                last_sequence: entry.get_i32(),
                last_offset: Offset(entry.get_i64()),
                offset_delta: entry.get_i32(),
                timestamp: entry.get_i64(),
            };
            let written = (written.last_offset.0 >= 0).then_some(written);
            let (coordinator_epoch, first) = (entry.get_i32(), entry.get_i64());
            let open_since = (first >= 0).then_some(Offset(first));
            producers.remember(id, epoch, written, open_since, now_ms).coordinator_epoch = coordinator_epoch;
        }
        Ok(producers)
    }
}

fn put_entry(bytes: &mut Vec<u8>, id: ProducerId, producer: &Producer, written: &Written) {
    bytes.put_i64(id.0);
    bytes.put_i16(producer.epoch);
    bytes.put_i32(written.last_sequence);
    bytes.put_i64(written.last_offset.0);
    bytes.put_i32(written.offset_delta);
    bytes.put_i64(written.timestamp);
    bytes.put_i32(producer.coordinator_epoch);
    bytes.put_i64(producer.open_since.map_or(NO_TRANSACTION, |first| first.0));
}
