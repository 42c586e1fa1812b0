//! The broker's settings for consumer groups (KIP-848).

use super::{GroupSettings, GroupTiming, TimingDefaults};
use crate::config::error::ConfigError;
use crate::config::explicit::ExplicitSettings;
use crate::config::schema::table::ASSIGNORS;
use crate::config::schema::value::items;

pub(super) const TIMING_KEYS: [&str; 2] = ["consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"];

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

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConsumerGroupConfig {
    pub(super) timing: TimingDefaults,
    pub max_size: usize,
    pub default_assignor: Assignor,
    /// By the assignor's number.
    offered_assignors: [bool; 2],
    pub may_upgrade: bool,
    pub may_downgrade: bool,
}

impl ConsumerGroupConfig {
    pub(in crate::config) fn from_settings(explicit: &ExplicitSettings) -> Result<Self, ConfigError> {
        let listed = explicit.or_default("group.consumer.assignors");
        let positions =
            items(listed.text()).filter_map(|name| ASSIGNORS.iter().position(|known| *known == name));
        let assignors: Vec<_> =
            positions.map(|position| Assignor::ALL[position % Assignor::ALL.len()]).collect();
        let policy = explicit.or_default("group.consumer.migration.policy");
        Ok(Self {
            timing: TimingDefaults::from_settings(explicit, TIMING_KEYS)?,
            max_size: explicit.or_default("group.consumer.max.size").number(),
            default_assignor: assignors[0],
            offered_assignors: Assignor::ALL.map(|assignor| assignors.contains(&assignor)),
            may_upgrade: matches!(policy.text(), "bidirectional" | "upgrade"),
            may_downgrade: matches!(policy.text(), "bidirectional" | "downgrade"),
        })
    }

    pub fn offers(&self, assignor: Assignor) -> bool {
        self.offered_assignors[assignor as usize]
    }

    pub fn timing(&self, own: Option<&GroupSettings>) -> GroupTiming {
        self.timing.of_group(own)
    }
}
