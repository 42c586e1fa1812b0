//! Maps a key to its partition in the same way as other Kafka clients.

/// The hash that maps keys to partitions. All producers of a topic must use the same one, or a key's records
/// end up in different partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Partitioner {
    /// As Java's client, and librdkafka's `murmur2`.
    #[default]
    Murmur2,
    /// As librdkafka's `consistent`. That is also librdkafka's default, except for empty keys.
    Crc32,
    /// As Sarama, and librdkafka's `fnv1a`.
    Fnv1a,
}

impl Partitioner {
    /// Which of `partitions` partitions holds `key`.
    ///
    /// # Panics
    ///
    /// If `partitions` is not positive.
    pub fn partition_for(self, key: &[u8], partitions: i32) -> i32 {
        assert!(partitions > 0, "a topic has at least one partition");
        let hash = match self {
            Self::Murmur2 => murmur2(key) & i32::MAX.cast_unsigned(),
            Self::Crc32 => {
                let mut crc = flate2::Crc::new();
                crc.update(key);
                crc.sum()
            }
            Self::Fnv1a => fnv1a(key).cast_signed().unsigned_abs(),
        };
        (hash % partitions.cast_unsigned()).cast_signed()
    }
}

fn murmur2(key: &[u8]) -> u32 {
    const KAFKA_SEED: u32 = 0x9747_b28c;
    const FACTOR: u32 = 0x5bd1_e995;
    let (words, rest) = key.as_chunks();
    let mut hash = words.iter().fold(KAFKA_SEED ^ key.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(FACTOR);
        hash.wrapping_mul(FACTOR) ^ (word ^ word >> 24).wrapping_mul(FACTOR)
    });
    if !rest.is_empty() {
        let word = rest.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ word).wrapping_mul(FACTOR);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(FACTOR);
    hash ^ hash >> 15
}

fn fnv1a(key: &[u8]) -> u32 {
    const BASIS: u32 = 0x811c_9dc5;
    const PRIME: u32 = 0x0100_0193;
    key.iter().fold(BASIS, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(PRIME))
}
