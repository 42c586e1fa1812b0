//! The retention and compaction settings that go with records into another cluster, since they decide which are
//! deleted. An import reads them from Kafka's `server.properties`, and a restore point takes them from its cluster.

use std::path::Path;

use super::dynamic::DynamicSettings;
use super::error::{ConfigError, Origin};
use super::layers::ConfigSource;
use super::properties::{self, Property};
use super::schema::keys::parse_for_broker;
use super::schema::table::{Setting, by_broker_key};
use super::topic::{TopicDefaults, topic_setting};

const TOPIC_SETTINGS: [&str; 9] = [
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
/// These also affect what is deleted, but are not topic defaults, so the operator is told to set them.
const STATIC_BROKER_SETTINGS: [&str; 3] =
    ["offsets.retention.minutes", "producer.id.expiration.ms", "transactional.id.expiration.ms"];
const COMPACTION_LAGS: [&str; 2] = ["log.cleaner.max.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms"];

pub struct KafkaRetentionSettings {
    /// Every setting in `TOPIC_SETTINGS`, with Kafka's default if the file does not set it.
    pub topic_defaults: DynamicSettings,
    /// A `KEY=VALUE` for each static setting with which Kafka kept data longer than ringlane's default does.
    pub static_settings: Vec<String>,
}

impl TopicDefaults {
    /// Those of `TOPIC_SETTINGS` that the broker was started with.
    pub fn static_retention_settings(&self) -> DynamicSettings {
        let settings = TOPIC_SETTINGS.into_iter().filter_map(topic_setting);
        let given = settings.filter_map(|setting| {
            let (value, _) =
                self.0.values_of(setting).find(|(_, source)| *source == ConfigSource::StaticBroker)?;
            Some((setting.broker_keys()[0].to_owned(), value.to_string()))
        });
        given.collect()
    }
}

impl KafkaRetentionSettings {
    /// The file's other keys are ignored, even if they are invalid. Returns `None` if the file has no keys at
    /// all.
    pub fn read(path: &Path, bytes: &[u8]) -> Result<Option<Self>, ConfigError> {
        let properties = properties::parse(path, bytes)?;
        let value_of = |setting: &'static Setting| {
            let find = |key: &&str| properties.iter().rfind(|property| property.key == *key);
            let Some(Property { key, value, line }) = setting.broker_keys().iter().find_map(find) else {
                return Ok(setting.default_value().expect("it has a default"));
            };
            let origin = Origin::File { path: path.to_owned(), line: *line };
            parse_for_broker(setting, key, value).map_err(|problem| origin.invalid(key, problem))
        };
        let broker_setting = |key| by_broker_key(key).expect("the key is in the table");
        let mut topic_defaults = DynamicSettings::new();
        for setting in TOPIC_SETTINGS.map(|name| topic_setting(name).expect("the name is in the table")) {
            topic_defaults.insert(setting.broker_keys()[0].to_owned(), value_of(setting)?.to_string());
        }
        let mut static_settings = Vec::new();
        if value_of(broker_setting("log.cleaner.enable"))?.to_string() == "false" {
            // The lags alone do not stop compaction, since a topic's own lag overrides these defaults.
            static_settings.push("log.cleaner.enable=false".to_owned());
            topic_defaults.extend(COMPACTION_LAGS.map(|key| (key.to_owned(), i64::MAX.to_string())));
        }
        for setting in STATIC_BROKER_SETTINGS.map(broker_setting) {
            let time: i64 = value_of(setting)?.number();
            let is_longer = setting.default_value().is_some_and(|default| time > default.number());
            static_settings.extend(is_longer.then(|| format!("{}={time}", setting.name)));
        }
        Ok((!properties.is_empty()).then_some(Self { topic_defaults, static_settings }))
    }
}
