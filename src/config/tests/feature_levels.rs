//! A node stops if the metadata has a topic setting that it does not know, so a new one needs a new feature
//! level.

use std::collections::BTreeSet;

use crate::config::schema::table::{SETTINGS, Scope};
use crate::config::{dynamic_setting_level, topic_setting_level};

/// The settings that every release knows. This list never grows.
const FIRST_LEVEL_SETTINGS: &str = "
    auto.create.topics.enable cleanup.policy compression.gzip.level compression.lz4.level
    compression.type compression.zstd.level default.replication.factor delete.retention.ms
    delete.topic.enable durability fetch.max.bytes file.delete.delay.ms flush.messages flush.ms
    follower.replication.throttled.replicas index.interval.bytes leader.replication.throttled.replicas
    local.retention.bytes local.retention.ms log.storage max.compaction.lag.ms max.connections
    max.connections.per.ip max.connections.per.ip.overrides max.message.bytes
    message.downconversion.enable message.format.version message.timestamp.after.max.ms
    message.timestamp.before.max.ms message.timestamp.difference.max.ms message.timestamp.type
    min.cleanable.dirty.ratio min.compaction.lag.ms min.insync.replicas num.partitions preallocate
    remote.log.copy.disable remote.log.delete.on.disable remote.storage.enable retention.bytes
    retention.ms segment.bytes segment.index.bytes segment.jitter.ms segment.ms
    unclean.leader.election.enable";

#[test]
fn a_stored_setting_has_the_feature_level_of_the_release_that_added_it() {
    let stored = SETTINGS.iter().filter(|it| it.is_dynamic || matches!(it.scope, Scope::Topic(_)));
    let first: BTreeSet<_> =
        stored.map(|it| it.name).filter(|name| topic_setting_level(name, "x").is_first()).collect();
    assert_eq!(first, FIRST_LEVEL_SETTINGS.split_whitespace().collect());
}

#[test]
fn a_value_that_the_first_release_would_refuse_or_ignore_needs_a_later_level() {
    assert!(
        !topic_setting_level("cleanup.policy", " ").is_first()
            && !dynamic_setting_level("log.cleanup.policy", "").is_first()
    );
    assert!(!dynamic_setting_level("min.insync.replicas", "2").is_first());
    assert!(dynamic_setting_level("log.cleanup.policy", "compact").is_first());
}
