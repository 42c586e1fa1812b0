//! A topic's settings. Its overrides take precedence over the broker's settings, and those over the table's
//! defaults.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::error::{ConfigError, Origin};
use super::explicit::ExplicitSettings;
use super::layers::{Layers, Values};
use super::schema::table::{self, Setting};
use super::schema::value::{Value, items};
use super::spelling::nearest;

pub const LOG_STORAGE: &str = "log.storage";
pub const MIN_ISR: &str = "min.insync.replicas";
pub const ACCEPTS_DEAD_LETTERS: &str = "errors.deadletterqueue.group.enable";
pub const USES_BUCKET: &str = "remote.storage.enable";
const MIN_LAG: &str = "min.compaction.lag.ms";
const MAX_LAG: &str = "max.compaction.lag.ms";

/// The settings of one topic, as the text that was sent.
pub type TopicOverrides = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// An acknowledged record survives power loss.
    Fsync,
    /// It survives a crash of the process.
    Write,
}

/// What the bucket is to a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemoteStorage {
    Off,
    /// Its records go there, and may then leave the disk.
    Tiered,
    /// It has a copy for restores, and the whole log stays on the disk. Compaction needs that.
    Copied,
}

/// How a serializer names the subject of a key or a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SubjectNameStrategy {
    Topic,
    Record,
    TopicRecord,
}

/// Who writes to a topic. Other modules ask the methods, so that a new kind changes only this place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicKind {
    Ordinary,
    /// `__consumer_offsets` or `__transaction_state`. Its coordinator reads all of it at each change of leader.
    Coordinator,
    /// It holds the blocks of a `LogStorage`, one at each offset.
    LogStorage,
}

impl TopicKind {
    /// Fails with the reason if clients may not write records and transaction markers to the topic.
    pub fn check_client_write(self) -> Result<(), String> {
        match self {
            Self::Ordinary => Ok(()),
            Self::Coordinator => Err("clients may not write to this topic".to_owned()),
            Self::LogStorage => {
                Err(format!("only a LogStorage may write to a topic with {LOG_STORAGE}=true"))
            }
        }
    }

    /// Whether a batch that is larger than `segment.bytes` is refused.
    pub fn limits_batches_to_a_segment(self) -> bool {
        self == Self::Ordinary
    }

    /// Whether DeleteRecords leaves the last record, against which a `LogStorage` checks later positions.
    pub fn keeps_last_record(self) -> bool {
        self == Self::LogStorage
    }

    /// Whether it has `durability=fsync` whatever a node's default is.
    pub fn is_always_synced(self) -> bool {
        self == Self::LogStorage
    }

    /// A topic's kind is fixed when it is created.
    pub fn check_change_to(self, new: Self) -> Result<(), String> {
        let was_set = self == Self::LogStorage;
        match new == self {
            true => Ok(()),
            false => Err(format!("{LOG_STORAGE} is fixed when a topic is created, and must stay {was_set}")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopicConfig {
    pub durability: Durability,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_index_bytes: u64,
    pub index_interval_bytes: u64,
    pub max_message_bytes: usize,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub remote_storage: RemoteStorage,
    pub local_retention_ms: Option<i64>,
    pub local_retention_bytes: Option<u64>,
    pub delete: bool,
    pub compact: bool,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    /// `None` means [`default_min_isr`].
    pub min_insync_replicas: Option<usize>,
    pub unclean_election: bool,
    pub accepts_dead_letters: bool,
    /// For keys and for values. `None` if they are not checked.
    pub schema_validation: [Option<SubjectNameStrategy>; 2],
    pub kind: TopicKind,
}

/// The broker's settings, which supply whatever a topic does not override.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicDefaults(pub(super) Layers);

impl Default for TopicConfig {
    fn default() -> Self {
        TopicDefaults::default().config(&Values::new())
    }
}

impl TopicDefaults {
    pub(super) fn from_settings(explicit: &ExplicitSettings) -> Result<Self, ConfigError> {
        let layers = Layers::from_static(explicit);
        match compaction_lag_conflict(&layers.0[0].1).zip(explicit.get("log.cleaner.min.compaction.lag.ms")) {
            Some((problem, entry)) => Err(entry.invalid(problem)),
            None => Ok(Self(layers)),
        }
    }

    /// Whether this fails depends on `overrides` alone, so no change to the broker's settings can make a
    /// stored topic invalid.
    pub fn resolve(&self, overrides: &TopicOverrides) -> Result<TopicConfig, ConfigError> {
        let overridden = overrides
            .iter()
            .map(|(key, text)| parse(key, text).map(|(setting, value)| (setting.name, value)));
        let overridden = overridden.collect::<Result<Values, _>>()?;
        match compaction_lag_conflict(&overridden) {
            Some(problem) => Err(invalid(MIN_LAG, problem)),
            None => Ok(self.config(&overridden)),
        }
    }

    fn config(&self, overridden: &Values) -> TopicConfig {
        let optional = |name: &str| {
            overridden
                .get(name)
                .cloned()
                .or_else(|| self.0.first(topic_setting(name).expect("the name is in the table")))
        };
        let value = |name: &str| optional(name).expect("the table has a default for it");
        let timestamp_limit = |name| match value(name).number() {
            i64::MAX => value("message.timestamp.difference.max.ms").number(),
            limit => limit,
        };
        let has_policy = |wanted| items(value("cleanup.policy").text()).any(|policy| policy == wanted);
        let validation = |switch, strategy| {
            value(switch).is_true().then(|| match value(strategy).text().rsplit('.').next() {
                Some("RecordNameStrategy") => SubjectNameStrategy::Record,
                Some("TopicRecordNameStrategy") => SubjectNameStrategy::TopicRecord,
                _ => SubjectNameStrategy::Topic,
            })
        };
        let min_compaction_lag_ms: i64 = value(MIN_LAG).number();
        let is_log_storage = value(LOG_STORAGE).is_true();
        let config = TopicConfig {
            durability: if value("durability").text() == "write" {
                Durability::Write
            } else {
                Durability::Fsync
            },
            segment_bytes: value("segment.bytes").number(),
            segment_ms: value("segment.ms").number(),
            segment_index_bytes: value("segment.index.bytes").number(),
            index_interval_bytes: value("index.interval.bytes").number(),
            max_message_bytes: value("max.message.bytes").number(),
            log_append_time: value("message.timestamp.type").text() == "LogAppendTime",
            timestamp_before_max_ms: timestamp_limit("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: timestamp_limit("message.timestamp.after.max.ms"),
            retention_ms: Some(value("retention.ms").number()).filter(|ms| *ms >= 0),
            retention_bytes: u64::try_from(value("retention.bytes").number::<i64>()).ok(),
            remote_storage: match value(USES_BUCKET).is_true() && !value("remote.log.copy.disable").is_true()
            {
                false => RemoteStorage::Off,
                true if has_policy("compact") || is_log_storage => RemoteStorage::Copied,
                true => RemoteStorage::Tiered,
            },
            local_retention_ms: Some(value("local.retention.ms").number()).filter(|ms| *ms >= 0),
            local_retention_bytes: u64::try_from(value("local.retention.bytes").number::<i64>()).ok(),
            delete: has_policy("delete"),
            compact: has_policy("compact"),
            delete_retention_ms: value("delete.retention.ms").number(),
            min_compaction_lag_ms,
            // Where the topic gives one lag and the broker the other, keeping records wins.
            max_compaction_lag_ms: min_compaction_lag_ms.max(value(MAX_LAG).number()),
            min_cleanable_dirty_ratio: value("min.cleanable.dirty.ratio").ratio(),
            min_insync_replicas: optional(MIN_ISR).map(|count| count.number()),
            unclean_election: value("unclean.leader.election.enable").is_true(),
            accepts_dead_letters: value(ACCEPTS_DEAD_LETTERS).is_true(),
            schema_validation: [
                validation("confluent.key.schema.validation", "confluent.key.subject.name.strategy"),
                validation("confluent.value.schema.validation", "confluent.value.subject.name.strategy"),
            ],
            kind: if is_log_storage { TopicKind::LogStorage } else { TopicKind::Ordinary },
        };
        if config.kind == TopicKind::Ordinary {
            return config;
        }
        // No broker default may make a `LogStorage` lose a block.
        TopicConfig {
            durability: Durability::Fsync,
            retention_ms: None,
            retention_bytes: None,
            delete: true,
            compact: false,
            unclean_election: false,
            ..config
        }
    }
}

/// Requires two copies of each acknowledged record, if that still allows one node to fail.
pub fn default_min_isr(replicas: usize) -> usize {
    if replicas >= 3 { 2 } else { 1 }
}

/// A warning for each override that is valid but has no effect.
pub fn ignored_topic_settings(overrides: &TopicOverrides) -> Vec<String> {
    valid_overrides(overrides)
        .filter(|(setting, value)| !setting.honoured && setting.default_value().as_ref() != Some(value))
        .map(|(setting, _)| format!("{} has no effect. {}", setting.name, setting.help))
        .collect()
}

pub(super) fn topic_setting(name: &str) -> Option<&'static Setting> {
    table::topic_settings().find(|setting| setting.name == name)
}

pub(super) fn valid_overrides(overrides: &TopicOverrides) -> impl Iterator<Item = (&'static Setting, Value)> {
    overrides.iter().filter_map(|(key, text)| parse(key, text).ok())
}

fn parse(key: &str, text: &str) -> Result<(&'static Setting, Value), ConfigError> {
    let setting = topic_setting(key).ok_or_else(|| unknown_topic_setting(key))?;
    Ok((setting, setting.kind.parse(text).map_err(|problem| invalid(key, problem))?))
}

pub(super) fn unknown_topic_setting(key: &str) -> ConfigError {
    let nearest = match table::topic_settings().find(|setting| setting.broker_keys().contains(&key)) {
        Some(setting) => Some(setting.name.to_owned()),
        None => nearest(key, table::topic_settings().map(|setting| setting.name)),
    };
    ConfigError::Unknown { origin: Origin::Topic, key: key.to_owned(), nearest }
}

pub(super) fn invalid(key: &str, problem: String) -> ConfigError {
    Origin::Topic.invalid(key, problem)
}

pub(super) fn compaction_lag_conflict(values: &Values) -> Option<String> {
    let (min, max): (i64, i64) = (values.get(MIN_LAG)?.number(), values.get(MAX_LAG)?.number());
    (min > max).then(|| format!("{min} is more than the maximum compaction lag, {max}"))
}
