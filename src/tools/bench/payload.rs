//! Records that can be verified individually, and cost one copy to create.
//!
//! The key is a [`RecordStamp`]. The value is a slice of a fixed pool of random bytes. The slice's position is derived
//! from the stamp, the partition and the size, so a change to any of them is detected.

use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub const KEY_BYTES: usize = 24;
/// Leaves a value long enough that a wrong one cannot match by chance.
pub const MIN_RECORD_BYTES: usize = KEY_BYTES + 8;
/// The values of a batch are adjacent in the pool, so a batch of up to this size contains no repeated data.
const POOL_BYTES: usize = 4 << 20;
pub const MAX_RECORD_BYTES: usize = POOL_BYTES;

/// One producing connection of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriterId {
    pub run: u32,
    pub connection: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordStamp {
    pub writer: WriterId,
    /// Counts this writer's records in this partition, from 0.
    pub sequence: u64,
    /// When the record was scheduled to be sent, relative to the start of its run.
    pub due_ns: u64,
}

impl RecordStamp {
    pub fn to_key(self) -> [u8; KEY_BYTES] {
        let mut key = [0; KEY_BYTES];
        key[..4].copy_from_slice(&self.writer.run.to_be_bytes());
        key[4..8].copy_from_slice(&self.writer.connection.to_be_bytes());
        key[8..16].copy_from_slice(&self.sequence.to_be_bytes());
        key[16..].copy_from_slice(&self.due_ns.to_be_bytes());
        key
    }

    pub fn from_key(key: &[u8]) -> Option<Self> {
        let (run, key) = key.split_first_chunk()?;
        let (connection, key) = key.split_first_chunk()?;
        let (sequence, due_ns) = key.split_first_chunk()?;
        Some(Self {
            writer: WriterId { run: u32::from_be_bytes(*run), connection: u32::from_be_bytes(*connection) },
            sequence: u64::from_be_bytes(*sequence),
            due_ns: u64::from_be_bytes(due_ns.try_into().ok()?),
        })
    }
}

/// Random bytes that are the same in every process. They are stored twice, so that a value can wrap around the end.
pub struct ValuePool(Vec<u8>);

impl ValuePool {
    pub fn new() -> Self {
        let mut bytes = vec![0; POOL_BYTES];
        ChaCha8Rng::from_seed([0; 32]).fill_bytes(&mut bytes);
        bytes.extend_from_within(..);
        Self(bytes)
    }

    /// The value that belongs to `stamp`, or `None` if none is that long.
    pub fn value(&self, stamp: RecordStamp, partition: i32, size_bytes: usize) -> Option<&[u8]> {
        let writer = u64::from(stamp.writer.run) << 32 | u64::from(stamp.writer.connection);
        let shape = (partition as u64) << 32 | size_bytes as u64;
        let batch_start = scramble(scramble(scramble(writer) ^ shape) ^ stamp.due_ns);
        let start = batch_start.wrapping_add(stamp.sequence.wrapping_mul(size_bytes as u64));
        self.0[(start % POOL_BYTES as u64) as usize..].get(..size_bytes)
    }
}

/// Mixes every input bit into the low bits, which select the position in the pool.
fn scramble(value: u64) -> u64 {
    const GOLDEN_RATIO: u128 = 0x9e37_79b9_7f4a_7c15;
    let product = u128::from(value) * GOLDEN_RATIO;
    (product >> 64) as u64 ^ product as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_values_of_a_batch_do_not_compress() {
        let pool = ValuePool::new();
        let stamp =
            |sequence| RecordStamp { writer: WriterId { run: 1, connection: 2 }, sequence, due_ns: 3 };
        let values: Vec<_> =
            (0..1000).map(|sequence| pool.value(stamp(sequence), 0, 1000).unwrap()).collect();
        assert!(zstd::bulk::compress(&values.concat(), 3).unwrap().len() >= 1_000_000);
    }
}
