//! The settings of consumer groups and transactions, and of the topics in which coordinators keep their state.

use std::ops::RangeInclusive;

use crate::config::error::ConfigError;
use crate::config::explicit::ExplicitSettings;
use crate::config::group::{self, ConsumerGroupConfig, GroupSettings, ShareGroupConfig};

/// The settings of `__consumer_offsets` or `__transaction_state`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StateTopicConfig {
    /// Used only to create the topic. After that, keys are hashed by the topic's actual partition count.
    pub partitions: usize,
    /// An upper limit: a cluster with fewer nodes has fewer replicas.
    pub replicas: usize,
    pub segment_bytes: u64,
    /// `None` means the broker's default.
    pub min_insync_replicas: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupConfig {
    pub state_topic: StateTopicConfig,
    pub consumer: ConsumerGroupConfig,
    pub share: ShareGroupConfig,
    pub initial_delay_ms: u64,
    pub min_session_timeout_ms: i32,
    pub max_session_timeout_ms: i32,
    pub max_size: usize,
    pub max_groups: usize,
    pub max_bytes: usize,
    pub metadata_max_bytes: usize,
    pub commit_timeout_ms: u64,
    pub retention_ms: i64,
    pub retention_check_interval_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TransactionConfig {
    pub state_topic: StateTopicConfig,
    pub commit_timeout_ms: u64,
    pub max_timeout_ms: i32,
    pub timeout_check_ms: u64,
    pub id_expiration_ms: i64,
    pub expiry_check_ms: u64,
    pub max_ids: usize,
}

impl StateTopicConfig {
    fn from_settings(
        explicit: &ExplicitSettings,
        [partitions, replicas, segment_bytes]: [&'static str; 3],
    ) -> Self {
        Self {
            partitions: explicit.or_default(partitions).number(),
            replicas: explicit.or_default(replicas).number(),
            segment_bytes: explicit.or_default(segment_bytes).number(),
            min_insync_replicas: None,
        }
    }
}

impl GroupConfig {
    pub(super) fn from_settings(explicit: &ExplicitSettings) -> Result<Self, ConfigError> {
        let value = |key| explicit.or_default(key);
        let topic_keys = [
            "offsets.topic.num.partitions",
            "offsets.topic.replication.factor",
            "offsets.topic.segment.bytes",
        ];
        Ok(Self {
            state_topic: StateTopicConfig::from_settings(explicit, topic_keys),
            consumer: ConsumerGroupConfig::from_settings(explicit)?,
            share: ShareGroupConfig::from_settings(explicit)?,
            initial_delay_ms: value("group.initial.rebalance.delay.ms").number(),
            min_session_timeout_ms: value("group.min.session.timeout.ms").number(),
            max_session_timeout_ms: value("group.max.session.timeout.ms").number(),
            max_size: value("group.max.size").number(),
            max_groups: value("max.groups").number(),
            max_bytes: value("max.groups.bytes").number(),
            metadata_max_bytes: value("offset.metadata.max.bytes").number(),
            commit_timeout_ms: value("offsets.commit.timeout.ms").number(),
            retention_ms: value("offsets.retention.minutes").number::<i64>() * 60_000,
            retention_check_interval_ms: value("offsets.retention.check.interval.ms").number(),
        })
    }

    /// Whether `own` may be stored as a group's settings.
    pub fn check_group_settings(&self, own: &GroupSettings) -> Result<(), ConfigError> {
        group::check(&self.consumer, &self.share, own)
    }

    pub fn session_timeouts_ms(&self) -> RangeInclusive<i32> {
        self.min_session_timeout_ms..=self.max_session_timeout_ms
    }
}

impl TransactionConfig {
    pub(super) fn from_settings(explicit: &ExplicitSettings) -> Self {
        let value = |key| explicit.or_default(key);
        let topic_keys = [
            "transaction.state.log.num.partitions",
            "transaction.state.log.replication.factor",
            "transaction.state.log.segment.bytes",
        ];
        let min_insync_replicas = Some(value("transaction.state.log.min.isr").number());
        Self {
            state_topic: StateTopicConfig {
                min_insync_replicas,
                ..StateTopicConfig::from_settings(explicit, topic_keys)
            },
            commit_timeout_ms: value("transaction.state.log.commit.timeout.ms").number(),
            max_timeout_ms: value("transaction.max.timeout.ms").number(),
            timeout_check_ms: value("transaction.abort.timed.out.transaction.cleanup.interval.ms").number(),
            id_expiration_ms: value("transactional.id.expiration.ms").number(),
            expiry_check_ms: value("transaction.remove.expired.transaction.cleanup.interval.ms").number(),
            max_ids: value("max.transactional.ids").number(),
        }
    }
}
