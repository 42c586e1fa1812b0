//! The defaults that depend on how much memory the process may use.

use super::broker::BrokerConfig;
use super::layers::Source;
use super::table;

pub const SHARD_BYTES: usize = 256 << 20;
/// With less, a shard could hardly hold its requests, so fewer shards run.
const LEAST_SHARD_BYTES: usize = 32 << 20;
const PRODUCER_BYTES: usize = 200;

impl BrokerConfig {
    /// How many shards may run unless `shards` is given.
    pub fn most_shards(&self, usable_bytes: usize) -> usize {
        if self.memory_limit_bytes.is_some() {
            usize::MAX
        } else {
            (usable_bytes / 2 / LEAST_SHARD_BYTES).max(1)
        }
    }

    /// Lowers the bounds that were not given, until together they leave a sixth of `usable_bytes` to spare.
    pub fn fit_memory(&mut self, usable_bytes: usize, shards: usize) {
        let (layers, mut defaults) = (&self.topic_defaults.0, Vec::new());
        let mut fit = |name, bound: &mut usize, most: usize| {
            let setting = table::by_broker_key(name).expect("the name is in the table");
            if layers.of(setting).all(|(_, source)| source == Source::Default) {
                *bound = most.min(*bound).max(1);
                defaults.push((name, *bound));
            }
        };
        fit(
            "memory.limit.bytes",
            self.memory_limit_bytes.get_or_insert(SHARD_BYTES * shards),
            usable_bytes / 2,
        );
        fit("max.groups.bytes", &mut self.groups.max_bytes, usable_bytes / 8);
        fit(
            "max.producer.ids.per.shard",
            &mut self.max_producer_ids,
            usable_bytes / 8 / shards / PRODUCER_BYTES,
        );
        fit("log.cleaner.dedupe.buffer.size", &mut self.cleaner_buffer_bytes, usable_bytes / 16);
        self.topic_defaults.0 = layers.clone().with_defaults(defaults);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Sources;

    fn fitted(sets: &[&str], usable_mib: usize, shards: usize) -> [usize; 4] {
        let sources = Sources { sets: sets.iter().map(ToString::to_string).collect(), ..Sources::default() };
        let mut config = BrokerConfig::load(&sources).unwrap().0;
        config.fit_memory(usable_mib << 20, shards);
        let producers = config.max_producer_ids * shards * PRODUCER_BYTES;
        [config.memory_limit_bytes.unwrap(), config.groups.max_bytes, producers, config.cleaner_buffer_bytes]
            .map(|bytes| bytes >> 20)
    }

    #[test]
    fn defaults_shrink_to_fit_and_given_values_stay() {
        assert_eq!(fitted(&[], 2048, 32), [1024, 256, 255, 128]);
        assert_eq!(fitted(&[], 64 << 10, 2), [512, 512, 762, 128]);
        assert_eq!(
            fitted(&["memory.limit.bytes=2147483648", "max.groups.bytes=1048576"], 1024, 1),
            [2048, 1, 127, 64]
        );
        let config = BrokerConfig::load(&Sources::default()).unwrap().0;
        assert_eq!([2048, 256, 32].map(|mib: usize| config.most_shards(mib << 20)), [32, 4, 1]);
    }
}
