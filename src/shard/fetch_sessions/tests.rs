//! Which of a session's partitions each fetch reads.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::FutureExt;

use super::*;
use crate::protocol::types::{LeaderEpoch, Offset};
use crate::replication::partition::FetchOffsets;
use crate::shard::TopicRef;
use crate::storage::log::IsolationLevel;

const OFFSETS: FetchOffsets =
    FetchOffsets { log_start: Offset(0), high_watermark: Offset(0), last_stable: Offset(0) };

struct Consumer {
    sessions: FetchSessions,
    id: i32,
    epoch: i32,
    now: Instant,
    conditions: FetchConditions,
    watches: BTreeMap<i32, Weak<dyn Fn() + Send + Sync>>,
}

fn indexes(partitions: &[PartitionToFetch]) -> Vec<i32> {
    partitions.iter().map(|it| it.index).collect()
}

impl Consumer {
    /// It has caught up with 100 partitions.
    fn caught_up() -> Self {
        let mut consumer = Self {
            sessions: FetchSessions::new(ShardId(0), 1, 10, 1 << 20),
            id: NO_SESSION,
            epoch: OPEN_EPOCH,
            now: Instant::now(),
            conditions: FetchConditions { metadata_version: 1, isolation: IsolationLevel::ReadCommitted },
            watches: BTreeMap::new(),
        };
        assert_eq!(consumer.fetch(&Vec::from_iter(0..100), &[]).len(), 100);
        consumer
    }

    fn begin(&mut self, named: &[i32]) -> BegunFetch {
        let wanted = |&index| PartitionToFetch {
            topic: TopicRef::Name("t".into()),
            index,
            offset: Offset(0),
            max_bytes: 1,
            leader_epoch: LeaderEpoch(-1),
        };
        let request = FetchSessionRequest {
            id: self.id,
            epoch: self.epoch,
            uses_topic_ids: false,
            partitions: named.iter().map(wanted).collect(),
            forgotten: Vec::new(),
            conditions: self.conditions,
        };
        let begun = self.sessions.begin(request, self.now, 7).unwrap();
        (self.id, self.epoch) = (begun.session_id, self.epoch + 1);
        begun
    }

    /// Returns the partitions that were read. It catches up with all but those that are `behind`.
    fn fetch(&mut self, named: &[i32], behind: &[i32]) -> Vec<i32> {
        let read = indexes(&self.begin(named).partitions);
        let state = |index: &i32| FetchedState {
            key: (TopicRef::Name("t".into()), *index),
            offsets: Some(OFFSETS),
            has_records: behind.contains(index),
            is_caught_up: !behind.contains(index),
        };
        for (&index, verdict) in
            read.iter().zip(self.sessions.finish(self.id, read.iter().map(state).collect()))
        {
            if let Some(watch) = verdict.watch {
                assert!(
                    self.watches.insert(index, Arc::downgrade(&watch)).is_none(),
                    "{index} is watched twice"
                );
            }
        }
        read
    }

    fn change(&mut self, index: i32) {
        self.watches.remove(&index).unwrap().upgrade().unwrap()();
    }
}

#[test]
fn only_partitions_that_were_named_have_changed_or_are_behind_are_read() {
    let mut consumer = Consumer::caught_up();
    assert_eq!(consumer.fetch(&[], &[]), [0; 0]);
    consumer.change(40);
    assert_eq!(consumer.fetch(&[7], &[40]), [7, 40]);
    assert_eq!(consumer.fetch(&[], &[]), [40]);
    assert_eq!(consumer.fetch(&[], &[]), [0; 0]);
    assert_eq!(consumer.watches.len(), 100);
}

#[test]
fn a_watch_that_no_partition_holds_is_offered_again_at_the_next_full_read() {
    let mut consumer = Consumer::caught_up();
    consumer.watches.remove(&40);
    consumer.now += Duration::from_secs(5);
    consumer.fetch(&[], &[]);
    consumer.change(40);
    assert_eq!(consumer.fetch(&[], &[]), [40]);
}

#[test]
fn a_change_wakes_the_fetch_that_waits() {
    let mut consumer = Consumer::caught_up();
    let wakeup = consumer.begin(&[3]).wakeup;
    assert!(wakeup.wait().now_or_never().is_none());
    [3, 9].into_iter().for_each(|index| consumer.change(index));
    assert!(wakeup.wait().now_or_never().is_some());
    assert_eq!(indexes(&consumer.sessions.activate_changed(consumer.id)), [9]);
}

#[test]
fn new_metadata_another_isolation_level_or_time_makes_it_read_everything() {
    let changes: [fn(&mut Consumer); 3] = [
        |it| it.conditions.metadata_version += 1,
        |it| it.conditions.isolation = IsolationLevel::ReadUncommitted,
        |it| it.now += Duration::from_secs(5),
    ];
    let mut consumer = Consumer::caught_up();
    for change in changes {
        change(&mut consumer);
        assert_eq!(consumer.fetch(&[], &[]).len(), 100);
        assert_eq!(consumer.fetch(&[], &[]), [0; 0]);
    }
}
