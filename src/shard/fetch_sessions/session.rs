//! One fetch session: its partitions, and which of them the next fetch has to read.
//!
//! A partition is *active* or *quiet*. It becomes quiet once its consumer has caught up and has been told its
//! offsets. Its shard then watches it, and it is not read again until it changes or the client names it. A fetch
//! therefore costs what has changed, however many partitions the session has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;

use super::wakeup::FetchWakeup;
use crate::protocol::types::{LeaderEpoch, Offset};
use crate::replication::partition::{FetchOffsets, OnChange};
use crate::runtime::io::{Instant, mpsc};
use crate::shard::TopicRef;
use crate::storage::log::IsolationLevel;

const ENTRY_BYTES: usize = 384;
/// How often all partitions are read anyway. That reports the changes that wake no watcher: retention moving the
/// log start offset, and a log going offline.
const FULL_READ_INTERVAL: Duration = Duration::from_secs(5);

pub type SessionKey = (TopicRef, i32);

#[derive(Clone, Debug)]
pub struct PartitionToFetch {
    pub topic: TopicRef,
    pub index: i32,
    pub offset: Offset,
    pub max_bytes: usize,
    pub leader_epoch: LeaderEpoch,
}

/// What a fetch's result depends on besides its partitions. When it changes, all partitions are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FetchConditions {
    /// Covers leaders, deleted topics and ACLs.
    pub metadata_version: u64,
    pub isolation: IsolationLevel,
}

/// What a fetch found in one partition.
pub struct FetchedState {
    pub key: SessionKey,
    /// `None` after an error.
    pub offsets: Option<FetchOffsets>,
    pub has_records: bool,
    pub is_caught_up: bool,
}

/// What the session makes of a [`FetchedState`].
pub struct SessionVerdict {
    pub must_report: bool,
    /// Set if the partition has become quiet, and its shard must now watch it.
    pub watch: Option<OnChange>,
}

pub(super) struct FetchSession {
    pub next_epoch: i32,
    pub uses_topic_ids: bool,
    pub last_used: Instant,
    pub size_bytes: usize,
    pub wakeup: Arc<FetchWakeup>,
    entries: BTreeMap<SessionKey, CachedPartition>,
    active: BTreeSet<SessionKey>,
    next_rank: u64,
    last_full_read: Option<(Instant, FetchConditions)>,
    /// The quiet partitions that have changed. Each watch sends once, so no partition is in it twice.
    changed: (mpsc::UnboundedSender<SessionKey>, mpsc::UnboundedReceiver<SessionKey>),
}

struct CachedPartition {
    wanted: PartitionToFetch,
    /// Lower ranks are served first.
    rank: u64,
    /// The offsets in the last response, unless that was an error.
    last_sent: Option<FetchOffsets>,
    /// Set while the partition's shard watches it.
    watch: Option<OnChange>,
}

fn entry_bytes(topic: &TopicRef) -> usize {
    ENTRY_BYTES + if let TopicRef::Name(name) = topic { name.len() } else { 0 }
}

impl FetchSession {
    pub fn new(uses_topic_ids: bool, now: Instant) -> Self {
        Self {
            next_epoch: 0,
            uses_topic_ids,
            last_used: now,
            size_bytes: 0,
            wakeup: Arc::default(),
            entries: BTreeMap::new(),
            active: BTreeSet::new(),
            next_rank: 0,
            last_full_read: None,
            changed: mpsc::unbounded(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn update(&mut self, wanted: Vec<PartitionToFetch>, forgotten: &[SessionKey]) {
        for mut wanted in wanted {
            if let Some(entry) = self.entries.get_mut(&(wanted.topic.clone(), wanted.index)) {
                entry.wanted = PartitionToFetch { topic: entry.wanted.topic.clone(), ..wanted };
                self.active.insert((entry.wanted.topic.clone(), entry.wanted.index));
                continue;
            }
            // Copy the name, since a slice of the request would keep the whole frame alive.
            if let TopicRef::Name(name) = &mut wanted.topic {
                *name = StrBytes::from_string(name.to_string());
            }
            let key = (wanted.topic.clone(), wanted.index);
            self.size_bytes += entry_bytes(&key.0);
            self.active.insert(key.clone());
            self.entries
                .insert(key, CachedPartition { wanted, rank: self.next_rank, last_sent: None, watch: None });
            self.next_rank += 1;
        }
        for key in forgotten {
            self.size_bytes -= self.entries.remove(key).map_or(0, |_| entry_bytes(&key.0));
            self.active.remove(key);
        }
    }

    /// The partitions that a new fetch has to read, in the order in which they are served.
    pub fn partitions_to_read(&mut self, now: Instant, conditions: FetchConditions) -> Vec<PartitionToFetch> {
        self.wakeup.take();
        self.activate_changed();
        if self.last_full_read.is_none_or(|(at, last)| last != conditions || now - at >= FULL_READ_INTERVAL) {
            self.last_full_read = Some((now, conditions));
            self.active = self.entries.keys().cloned().collect();
            // A fetch that was cut short may have failed to register a watch.
            for entry in self.entries.values_mut() {
                entry.watch.take_if(|watch| Arc::weak_count(watch) == 0);
            }
        }
        let mut active: Vec<_> = self.active.iter().map(|key| &self.entries[key]).collect();
        active.sort_by_key(|entry| entry.rank);
        active.into_iter().map(|entry| entry.wanted.clone()).collect()
    }

    /// Returns the partitions that were quiet and have changed.
    pub fn activate_changed(&mut self) -> Vec<PartitionToFetch> {
        let mut activated = Vec::new();
        while let Ok(key) = self.changed.1.try_recv() {
            let Some(entry) = self.entries.get_mut(&key) else { continue };
            entry.watch = None;
            if self.active.insert(key) {
                activated.push(entry.wanted.clone());
            }
        }
        activated
    }

    /// A partition with records moves to the end of the order, so that none is starved.
    pub fn record(&mut self, state: FetchedState) -> SessionVerdict {
        let FetchedState { key, offsets, has_records, is_caught_up } = state;
        let Some(entry) = self.entries.get_mut(&key) else {
            return SessionVerdict { must_report: true, watch: None };
        };
        if has_records {
            entry.rank = self.next_rank;
            self.next_rank += 1;
        }
        let has_changed = std::mem::replace(&mut entry.last_sent, offsets) != offsets;
        let mut verdict =
            SessionVerdict { must_report: has_changed || offsets.is_none() || has_records, watch: None };
        if is_caught_up
            && let Some(key) = self.active.take(&key)
            && entry.watch.is_none()
        {
            let (changed, wakeup) = (self.changed.0.clone(), self.wakeup.clone());
            entry.watch = Some(Arc::new(move || {
                // It fails only if the session has just ended.
                let _ = changed.unbounded_send(key.clone());
                wakeup.wake();
            }));
            verdict.watch.clone_from(&entry.watch);
        }
        verdict
    }
}
