//! The settings of share groups (KIP-932): the broker's, and what they come to for one group.

use jiff::{Span, SpanRelativeTo};

use super::{GroupDefault, GroupSetting, GroupSettings, GroupTiming, TimingDefaults, own_value};
use crate::config::error::{ConfigError, quoted};
use crate::config::explicit::ExplicitSettings;
use crate::config::schema::table::DELIVERY_LIMITS;
use crate::config::schema::value::ValueType::{self, Bool, Number, OneOf, Text};
use crate::protocol::types::TopicName;

pub(super) const TIMING_KEYS: [&str; 2] = ["share.session.timeout.ms", "share.heartbeat.interval.ms"];
const LOCK_DURATION: &str = "share.record.lock.duration.ms";
const DELIVERY_LIMIT: &str = "share.delivery.count.limit";
const OFFSET_RESET: &str = "share.auto.offset.reset";
const ISOLATION: &str = "share.isolation.level";
const BACKOFF: &str = "share.retry.backoff.ms";
const MAX_BACKOFF: &str = "share.retry.backoff.max.ms";
const SCHEDULE: &str = "share.schedule.by.timestamp";
const DEAD_LETTER_TOPIC: &str = "errors.deadletterqueue.topic.name";
const COPY_RECORD: &str = "errors.deadletterqueue.copy.record.enable";
pub(super) const KEYS: [&str; 9] = [
    LOCK_DURATION,
    DELIVERY_LIMIT,
    OFFSET_RESET,
    ISOLATION,
    BACKOFF,
    MAX_BACKOFF,
    SCHEDULE,
    DEAD_LETTER_TOPIC,
    COPY_RECORD,
];

const DEFAULT_MAX_BACKOFF_MS: i64 = 3_600_000;
const PAUSE: ValueType = Number(0, i32::MAX as i64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ShareGroupConfig {
    pub(super) timing: TimingDefaults,
    lock_duration_ms: GroupDefault,
    delivery_limit: u8,
    max_locks: u64,
    pub max_size: usize,
    /// For the whole node.
    pub max_sessions: usize,
}

/// Where a group starts in a partition that it has not read yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AutoOffsetReset {
    Earliest,
    Latest,
    ByDuration { age_ms: i64 },
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeadLetterSettings {
    pub topic: TopicName,
    /// Otherwise a dead letter has only the headers that say where the record is.
    pub copies_records: bool,
}

/// How one group's records are delivered.
#[derive(Clone, Debug, PartialEq)]
pub struct ShareSettings {
    pub lock_duration_ms: i32,
    pub delivery_limit: u8,
    /// For each partition.
    pub max_locks: u64,
    pub offset_reset: AutoOffsetReset,
    pub is_read_committed: bool,
    pub backoff_ms: i64,
    pub max_backoff_ms: i64,
    pub schedules_by_timestamp: bool,
    pub dead_letters: Option<DeadLetterSettings>,
}

impl ShareSettings {
    /// Whether a record may have to wait for something other than a worker.
    pub fn has_waiting_records(&self) -> bool {
        self.schedules_by_timestamp || self.backoff_ms > 0 || self.dead_letters.is_some()
    }
}

impl ShareGroupConfig {
    pub(in crate::config) fn from_settings(explicit: &ExplicitSettings) -> Result<Self, ConfigError> {
        Ok(Self {
            timing: TimingDefaults::from_settings(explicit, TIMING_KEYS)?,
            lock_duration_ms: GroupDefault::from_settings(explicit, LOCK_DURATION),
            delivery_limit: explicit.or_default("group.share.delivery.count.limit").number(),
            max_locks: explicit.or_default("group.share.partition.max.record.locks").number(),
            max_size: explicit.or_default("group.share.max.size").number(),
            max_sessions: explicit.or_default("group.share.max.share.sessions").number(),
        })
    }

    pub fn timing(&self, own: Option<&GroupSettings>) -> GroupTiming {
        self.timing.of_group(own)
    }

    pub fn lock_duration_ms(&self, own: Option<&GroupSettings>) -> i32 {
        self.lock_duration_ms.of_group(own)
    }

    pub fn of_group(&self, own: Option<&GroupSettings>) -> ShareSettings {
        let text = |key: &str| own.and_then(|own| own.get(key)).map_or("", |text| text.trim());
        let is = |key, word| text(key).eq_ignore_ascii_case(word);
        let backoff_ms = own_value(own, BACKOFF).unwrap_or(0);
        ShareSettings {
            lock_duration_ms: self.lock_duration_ms(own),
            delivery_limit: own_value(own, DELIVERY_LIMIT).unwrap_or(self.delivery_limit),
            max_locks: self.max_locks,
            offset_reset: AutoOffsetReset::parse(text(OFFSET_RESET)).unwrap_or(AutoOffsetReset::Latest),
            is_read_committed: is(ISOLATION, "read_committed"),
            backoff_ms,
            max_backoff_ms: own_value(own, MAX_BACKOFF).unwrap_or(DEFAULT_MAX_BACKOFF_MS.max(backoff_ms)),
            schedules_by_timestamp: is(SCHEDULE, "true"),
            dead_letters: TopicName::new(text(DEAD_LETTER_TOPIC))
                .ok()
                .map(|topic| DeadLetterSettings { topic, copies_records: is(COPY_RECORD, "true") }),
        }
    }

    #[rustfmt::skip]
    pub(super) fn settings(&self) -> [GroupSetting; KEYS.len()] {
        let row = |name, kind, default: &dyn ToString, help| GroupSetting { name, kind, default: default.to_string(), help };
        [
            self.lock_duration_ms.setting("How long a worker may hold a record without acknowledging or renewing it."),
            row(DELIVERY_LIMIT, DELIVERY_LIMITS, &self.delivery_limit, "How often a record is delivered at most."),
            row(OFFSET_RESET, Text, &"latest", "Where the group starts in a partition: earliest, latest or by_duration:PT1H."),
            row(ISOLATION, OneOf(&["read_uncommitted", "read_committed"]), &"read_uncommitted",
                "Whether records of open and aborted transactions are delivered."),
            row(BACKOFF, PAUSE, &0, "The pause before a released record comes back. It doubles with each delivery."),
            row(MAX_BACKOFF, PAUSE, &DEFAULT_MAX_BACKOFF_MS, "The longest pause before a released record comes back."),
            row(SCHEDULE, Bool, &false, "Whether a record waits until its timestamp before it is delivered."),
            row(DEAD_LETTER_TOPIC, Text, &"", "The topic for records that are rejected or out of tries. Without one they are skipped."),
            row(COPY_RECORD, Bool, &false, "Whether a dead letter has the record's key, value and headers."),
        ]
    }
}

impl AutoOffsetReset {
    fn parse(text: &str) -> Option<Self> {
        match &*text.to_ascii_lowercase() {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            other => {
                let span: Span = other.strip_prefix("by_duration:")?.parse().ok()?;
                let age = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
                Some(Self::ByDuration { age_ms: i64::try_from(age.as_millis()).ok().filter(|ms| *ms >= 0)? })
            }
        }
    }
}

/// Checks the settings whose type is plain text.
pub(super) fn check_text(key: &str, text: &str) -> Result<(), String> {
    match key {
        OFFSET_RESET if AutoOffsetReset::parse(text).is_none() => Err(format!(
            "expected earliest, latest or a duration such as by_duration:PT1H, found {}",
            quoted(text)
        )),
        DEAD_LETTER_TOPIC if text.starts_with("__") => {
            Err("a name that starts with __ is for internal topics".to_owned())
        }
        DEAD_LETTER_TOPIC if !text.is_empty() => {
            TopicName::new(text).map(drop).map_err(|error| error.to_string())
        }
        _ => Ok(()),
    }
}
