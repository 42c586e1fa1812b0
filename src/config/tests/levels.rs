//! A node stops at a topic setting that it does not know, so a new one needs a new feature level.

use std::collections::BTreeSet;

use crate::config::table::{SETTINGS, Scope};
use crate::config::{level_of, live_level_of};

/// What every release knows. This list never grows.
const OF_THE_FIRST_LEVEL: &str = "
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
fn a_setting_that_the_metadata_can_hold_has_the_level_of_the_release_that_brought_it() {
    let stored = SETTINGS.iter().filter(|it| it.is_live || matches!(it.scope, Scope::Topic(_)));
    let first: BTreeSet<_> = stored.map(|it| it.name).filter(|name| level_of(name, "x").is_first()).collect();
    assert_eq!(first, OF_THE_FIRST_LEVEL.split_whitespace().collect());
}

#[test]
fn so_has_a_value_that_the_first_release_would_refuse_or_pass_over() {
    assert!(
        !level_of("cleanup.policy", " ").is_first() && !live_level_of("log.cleanup.policy", "").is_first()
    );
    assert!(!live_level_of("min.insync.replicas", "2").is_first());
    assert!(live_level_of("log.cleanup.policy", "compact").is_first());
}
