//! The defaults that depend on how much memory the process may use.

use super::BrokerConfig;
use crate::config::layers::ConfigSource;
use crate::config::schema::table;

pub const DEFAULT_SHARD_MEMORY_BYTES: usize = 256 << 20;
/// With less memory than this, a shard could hardly buffer its requests, so fewer shards are started.
const MIN_SHARD_MEMORY_BYTES: usize = 32 << 20;
const BYTES_PER_PRODUCER_ID: usize = 200;

impl BrokerConfig {
    /// The limit on the number of shards if `shards` is not set.
    pub fn max_default_shards(&self, usable_bytes: usize) -> usize {
        if self.memory_limit_bytes.is_some() {
            usize::MAX
        } else {
            (usable_bytes / 2 / MIN_SHARD_MEMORY_BYTES).max(1)
        }
    }

    /// Lowers the memory limits that were not set explicitly, so that together they leave a sixth of
    /// `usable_bytes` free.
    pub fn fit_memory(&mut self, usable_bytes: usize, shards: usize) {
        let mut cleaner_buffer_bytes = self.dynamic(&Default::default()).cleaner_buffer_bytes;
        // The bucket takes a fifth of the memory, and the other uses should not have less for it.
        let bucket_bytes = if self.bucket.is_some() { DEFAULT_SHARD_MEMORY_BYTES / 4 } else { 0 };
        let (layers, mut defaults) = (&self.topic_defaults.0, Vec::new());
        let mut fit = |name, limit: &mut usize, cap: usize| {
            let setting = table::by_broker_key(name).expect("the name is in the table");
            if layers.values_of(setting).all(|(_, source)| source == ConfigSource::Default) {
                *limit = cap.min(*limit).max(1);
                defaults.push((name, *limit));
            }
        };
        fit(
            "memory.limit.bytes",
            self.memory_limit_bytes.get_or_insert((DEFAULT_SHARD_MEMORY_BYTES + bucket_bytes) * shards),
            usable_bytes / 2,
        );
        fit("max.groups.bytes", &mut self.groups.max_bytes, usable_bytes / 8);
        fit(
            "max.producer.ids.per.shard",
            &mut self.max_producer_ids,
            usable_bytes / 8 / shards / BYTES_PER_PRODUCER_ID,
        );
        fit("log.cleaner.dedupe.buffer.size", &mut cleaner_buffer_bytes, usable_bytes / 16);
        self.topic_defaults.0 = layers.clone().with_defaults(defaults);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ConfigSources;

    fn fitted(sets: &[&str], usable_mib: usize, shards: usize) -> [usize; 4] {
        let sources = ConfigSources {
            sets: sets.iter().map(ToString::to_string).collect(),
            ..ConfigSources::default()
        };
        let mut config = BrokerConfig::load(&sources).unwrap().0;
        config.fit_memory(usable_mib << 20, shards);
        let producers = config.max_producer_ids * shards * BYTES_PER_PRODUCER_ID;
        [
            config.memory_limit_bytes.unwrap(),
            config.groups.max_bytes,
            producers,
            config.dynamic(&Default::default()).cleaner_buffer_bytes,
        ]
        .map(|bytes| bytes >> 20)
    }

    #[test]
    fn defaults_shrink_to_fit_and_explicit_values_stay() {
        assert_eq!(fitted(&[], 2048, 32), [1024, 256, 255, 128]);
        assert_eq!(fitted(&[], 64 << 10, 2), [512, 512, 762, 128]);
        assert_eq!(
            fitted(&["memory.limit.bytes=2147483648", "max.groups.bytes=1048576"], 1024, 1),
            [2048, 1, 127, 64]
        );
        let config = BrokerConfig::load(&ConfigSources::default()).unwrap().0;
        assert_eq!([2048, 256, 32].map(|mib: usize| config.max_default_shards(mib << 20)), [32, 4, 1]);
    }
}
