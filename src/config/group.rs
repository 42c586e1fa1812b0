//! The settings of consumer groups (KIP-848): the broker's, and those that one group can override.

use std::collections::BTreeMap;

use super::error::{ConfigError, Origin, nearest};
use super::schema::table::ASSIGNORS;
use super::schema::value::{ValueType, items};
use super::sources::ExplicitSettings;

const SESSION_TIMEOUT: &str = "consumer.session.timeout.ms";
const HEARTBEAT_INTERVAL: &str = "consumer.heartbeat.interval.ms";

/// A group's own settings, as the text that was sent.
pub type GroupSettings = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    const ALL: [Self; 2] = [Self::Uniform, Self::Range];

    pub fn name(self) -> &'static str {
        ASSIGNORS[self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|assignor| assignor.name() == name)
    }
}

/// The broker's value for a group setting, and the limits on a group's own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct GroupDefault {
    pub value: i32,
    min: i32,
    max: i32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConsumerGroupConfig {
    session_timeout_ms: GroupDefault,
    heartbeat_interval_ms: GroupDefault,
    pub max_size: usize,
    pub default_assignor: Assignor,
    /// By the assignor's number.
    offered_assignors: [bool; 2],
    pub may_upgrade: bool,
    pub may_downgrade: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupTiming {
    pub session_timeout_ms: i32,
    pub heartbeat_interval_ms: i32,
}

impl GroupTiming {
    fn conflict(self) -> Option<String> {
        let Self { session_timeout_ms: session_ms, heartbeat_interval_ms: interval_ms } = self;
        (interval_ms >= session_ms).then(|| {
            format!("a heartbeat every {interval_ms} ms cannot keep a session of {session_ms} ms alive")
        })
    }
}

impl ConsumerGroupConfig {
    pub(super) fn from_settings(explicit: &ExplicitSettings) -> Result<Self, ConfigError> {
        let default_of = |name: &str| {
            let [value, min, max] = ["", "min.", "max."]
                .map(|kind| explicit.or_default(&format!("group.consumer.{kind}{name}")).number());
            GroupDefault { value, min, max }
        };
        let listed = explicit.or_default("group.consumer.assignors");
        let positions =
            items(listed.text()).filter_map(|name| ASSIGNORS.iter().position(|known| *known == name));
        let assignors: Vec<_> =
            positions.map(|position| Assignor::ALL[position % Assignor::ALL.len()]).collect();
        let policy = explicit.or_default("group.consumer.migration.policy");
        let config = Self {
            session_timeout_ms: default_of("session.timeout.ms"),
            heartbeat_interval_ms: default_of("heartbeat.interval.ms"),
            max_size: explicit.or_default("group.consumer.max.size").number(),
            default_assignor: assignors[0],
            offered_assignors: Assignor::ALL.map(|assignor| assignors.contains(&assignor)),
            may_upgrade: matches!(policy.text(), "bidirectional" | "upgrade"),
            may_downgrade: matches!(policy.text(), "bidirectional" | "downgrade"),
        };
        let keys = ["group.consumer.heartbeat.interval.ms", "group.consumer.session.timeout.ms"];
        match config.timing(None).conflict().zip(explicit.highest_precedence(&keys)) {
            Some((problem, entry)) => Err(entry.invalid(problem)),
            None => Ok(config),
        }
    }

    pub fn offers(&self, assignor: Assignor) -> bool {
        self.offered_assignors[assignor as usize]
    }

    /// A group's own value counts even if the broker's limits have changed since it was set.
    pub fn timing(&self, own: Option<&GroupSettings>) -> GroupTiming {
        let [session_timeout_ms, heartbeat_interval_ms] = self.group_settings().map(|(key, default, _)| {
            own.and_then(|own| own.get(key)?.trim().parse().ok()).unwrap_or(default.value)
        });
        GroupTiming { session_timeout_ms, heartbeat_interval_ms }
    }

    /// Each key with its default and its meaning.
    pub(super) fn group_settings(&self) -> [(&'static str, GroupDefault, &'static str); 2] {
        [
            (SESSION_TIMEOUT, self.session_timeout_ms, "A member that is silent for this long is removed."),
            (HEARTBEAT_INTERVAL, self.heartbeat_interval_ms, "How often each member sends a heartbeat."),
        ]
    }

    /// Whether `own` may be stored as a group's settings.
    pub fn check_group_settings(&self, own: &GroupSettings) -> Result<(), ConfigError> {
        let (known, origin) = (self.group_settings(), Origin::Group);
        let invalid =
            |key: &str, problem| ConfigError::Invalid { origin: Origin::Group, key: key.to_owned(), problem };
        for (key, text) in own {
            let Some((_, default, _)) = known.iter().find(|(name, ..)| name == key) else {
                let nearest = nearest(key, known.iter().map(|(name, ..)| name.to_string()));
                return Err(ConfigError::Unknown { origin, key: key.clone(), nearest });
            };
            ValueType::Number(default.min.into(), default.max.into())
                .parse(text)
                .map_err(|problem| invalid(key, problem))?;
        }
        self.timing(Some(own)).conflict().map_or(Ok(()), |problem| Err(invalid(HEARTBEAT_INTERVAL, problem)))
    }
}

/// Whether a group can have this setting, for some limits.
pub fn is_group_setting(key: &str) -> bool {
    [SESSION_TIMEOUT, HEARTBEAT_INTERVAL].contains(&key)
}
