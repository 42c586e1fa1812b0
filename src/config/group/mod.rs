//! The settings that one group can have, and the broker's defaults and limits for them.

mod consumer;
mod share;

use std::collections::BTreeMap;
use std::str::FromStr;

pub use consumer::{Assignor, ConsumerGroupConfig};
pub use share::{AutoOffsetReset, DeadLetterSettings, ShareGroupConfig, ShareSettings};

use super::error::{ConfigError, Origin};
use super::explicit::ExplicitSettings;
use super::schema::value::ValueType;
use super::spelling::nearest;

/// A group's own settings, as the text that was sent.
pub type GroupSettings = BTreeMap<String, String>;

/// What a group may set one key to, and what counts if it does not.
pub(super) struct GroupSetting {
    pub name: &'static str,
    pub kind: ValueType,
    pub default: String,
    pub help: &'static str,
}

/// The broker's value for a group setting, and the limits on a group's own.
#[derive(Clone, Copy, Debug, PartialEq)]
struct GroupDefault {
    key: &'static str,
    value: i32,
    min: i32,
    max: i32,
}

impl GroupDefault {
    /// For the key `share.x`, the broker has `group.share.x`, `group.share.min.x` and `group.share.max.x`.
    fn from_settings(explicit: &ExplicitSettings, key: &'static str) -> Self {
        let (kind, name) = key.split_once('.').expect("a key starts with the kind of group");
        let [value, min, max] = ["", "min.", "max."]
            .map(|limit| explicit.or_default(&format!("group.{kind}.{limit}{name}")).number());
        Self { key, value, min, max }
    }

    /// A group's own value counts even if the broker's limits have changed since it was set.
    fn of_group(self, own: Option<&GroupSettings>) -> i32 {
        own_value(own, self.key).unwrap_or(self.value)
    }

    fn setting(self, help: &'static str) -> GroupSetting {
        let kind = ValueType::Number(self.min.into(), self.max.into());
        GroupSetting { name: self.key, kind, default: self.value.to_string(), help }
    }
}

fn own_value<T: FromStr>(own: Option<&GroupSettings>, key: &str) -> Option<T> {
    own?.get(key)?.trim().parse().ok()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupTiming {
    pub session_timeout_ms: i32,
    pub heartbeat_interval_ms: i32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct TimingDefaults {
    session: GroupDefault,
    heartbeat: GroupDefault,
}

impl TimingDefaults {
    fn from_settings(explicit: &ExplicitSettings, keys: [&'static str; 2]) -> Result<Self, ConfigError> {
        let [session, heartbeat] = keys.map(|key| GroupDefault::from_settings(explicit, key));
        let [session_key, heartbeat_key] = keys.map(|key| format!("group.{key}"));
        let this = Self { session, heartbeat };
        match this.conflict(None).zip(explicit.highest_precedence(&[&heartbeat_key, &session_key])) {
            Some((problem, entry)) => Err(entry.invalid(problem)),
            None => Ok(this),
        }
    }

    fn of_group(self, own: Option<&GroupSettings>) -> GroupTiming {
        GroupTiming {
            session_timeout_ms: self.session.of_group(own),
            heartbeat_interval_ms: self.heartbeat.of_group(own),
        }
    }

    fn conflict(self, own: Option<&GroupSettings>) -> Option<String> {
        let GroupTiming { session_timeout_ms: session_ms, heartbeat_interval_ms: interval_ms } =
            self.of_group(own);
        (interval_ms >= session_ms).then(|| {
            format!("a heartbeat every {interval_ms} ms cannot keep a session of {session_ms} ms alive")
        })
    }

    fn settings(self) -> [GroupSetting; 2] {
        [
            self.session.setting("A member that is silent for this long is removed."),
            self.heartbeat.setting("How often each member sends a heartbeat."),
        ]
    }
}

pub(super) fn all_settings(consumer: &ConsumerGroupConfig, share: &ShareGroupConfig) -> Vec<GroupSetting> {
    consumer.timing.settings().into_iter().chain(share.timing.settings()).chain(share.settings()).collect()
}

pub(super) fn check(
    consumer: &ConsumerGroupConfig,
    share: &ShareGroupConfig,
    own: &GroupSettings,
) -> Result<(), ConfigError> {
    let known = all_settings(consumer, share);
    for (key, text) in own {
        let Some(setting) = known.iter().find(|it| it.name == key) else {
            let nearest = nearest(key, known.iter().map(|it| it.name));
            return Err(ConfigError::Unknown { origin: Origin::Group, key: key.clone(), nearest });
        };
        let checked = setting.kind.parse(text).and_then(|_| share::check_text(key, text.trim()));
        checked.map_err(|problem| Origin::Group.invalid(key, problem))?;
    }
    [consumer.timing, share.timing].into_iter().try_for_each(|timing| {
        timing
            .conflict(Some(own))
            .map_or(Ok(()), |problem| Err(Origin::Group.invalid(timing.heartbeat.key, problem)))
    })
}

/// Whether a group can have this setting, for some limits.
pub fn is_group_setting(key: &str) -> bool {
    consumer::TIMING_KEYS.iter().chain(&share::TIMING_KEYS).chain(&share::KEYS).any(|known| *known == key)
}
