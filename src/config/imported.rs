//! What decided in Kafka's `server.properties` which records were deleted.

use std::path::Path;

use super::error::{ConfigError, Origin};
use super::keys::parse_for_broker;
use super::live::LiveSettings;
use super::properties::{self, Property};
use super::table::{Setting, by_broker_key};
use super::topic::by_name;

const OF_TOPICS: [&str; 9] = [
    "cleanup.policy",
    "delete.retention.ms",
    "max.compaction.lag.ms",
    "min.cleanable.dirty.ratio",
    "min.compaction.lag.ms",
    "retention.bytes",
    "retention.ms",
    "segment.bytes",
    "segment.ms",
];
/// These bear on what is deleted too, and only the broker's own settings can hold them.
const OF_THE_BROKER: [&str; 3] =
    ["offsets.retention.minutes", "producer.id.expiration.ms", "transactional.id.expiration.ms"];
const COMPACTION_LAGS: [&str; 2] = ["log.cleaner.max.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms"];

pub struct KafkaSettings {
    /// Each of them, with Kafka's default where the file has none.
    pub topic_defaults: LiveSettings,
    /// Each `KEY=VALUE` that keeps things longer than the broker would.
    pub for_the_broker: Vec<String>,
}

impl KafkaSettings {
    /// The file's other keys are passed over, whatever they say. `None` if it has no key at all.
    pub fn read(path: &Path, bytes: &[u8]) -> Result<Option<Self>, ConfigError> {
        let properties = properties::parse(path, bytes)?;
        let given = |setting: &'static Setting| {
            let find = |key: &&str| properties.iter().rfind(|property| property.key == *key);
            let Some(Property { key, value, line }) = setting.broker_keys().iter().find_map(find) else {
                return Ok(setting.default_value().expect("it has a default"));
            };
            let origin = Origin::File { path: path.to_owned(), line: *line };
            let invalid = |problem| ConfigError::Invalid { origin, key: key.clone(), problem };
            parse_for_broker(setting, key, value).map_err(invalid)
        };
        let of_the_broker = |key| by_broker_key(key).expect("the key is in the table");
        let mut topic_defaults = LiveSettings::new();
        for setting in OF_TOPICS.map(|name| by_name(name).expect("the name is in the table")) {
            topic_defaults.insert(setting.broker_keys()[0].to_owned(), given(setting)?.to_string());
        }
        let mut for_the_broker = Vec::new();
        if given(of_the_broker("log.cleaner.enable"))?.to_string() == "false" {
            // A topic's own lag beats this default.
            for_the_broker.push("log.cleaner.enable=false".to_owned());
            topic_defaults.extend(COMPACTION_LAGS.map(|key| (key.to_owned(), i64::MAX.to_string())));
        }
        for setting in OF_THE_BROKER.map(of_the_broker) {
            let time: i64 = given(setting)?.number();
            let is_longer = setting.default_value().is_some_and(|default| time > default.number());
            for_the_broker.extend(is_longer.then(|| format!("{}={time}", setting.name)));
        }
        Ok((!properties.is_empty()).then_some(Self { topic_defaults, for_the_broker }))
    }
}
