//! Incremental fetch sessions (KIP-227): a client names its partitions once, and then only what changes.
//!
//! A session lives on the shard that opened it, and its id encodes that shard. A session is only a cache: a
//! client whose session is refused or lost sends full fetches.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;

use super::TopicRef;
use crate::protocol::types::{ErrorCode, LeaderEpoch, Offset, ShardId};
use crate::runtime::io::Instant;

const NO_SESSION: i32 = 0;
const OPEN_EPOCH: i32 = 0;
const CLOSE_EPOCH: i32 = -1;
/// A session that was used more recently than this is not evicted.
const MIN_IDLE_BEFORE_EVICTION: Duration = Duration::from_secs(120);
const ENTRY_BYTES: usize = 192;

#[derive(Clone, Debug)]
pub struct PartitionToFetch {
    pub topic: TopicRef,
    pub index: i32,
    pub offset: Offset,
    pub max_bytes: usize,
    pub leader_epoch: LeaderEpoch,
}

/// The offsets that a fetch response reports for a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchOffsets {
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub last_stable: Offset,
}

pub struct FetchSessionRequest {
    pub id: i32,
    pub epoch: i32,
    pub uses_topic_ids: bool,
    pub partitions: Vec<PartitionToFetch>,
    pub forgotten: Vec<(TopicRef, i32)>,
}

pub struct FetchSessions {
    shard: ShardId,
    shard_count: usize,
    slots: usize,
    capacity_bytes: usize,
    used_bytes: usize,
    sessions: BTreeMap<i32, FetchSession>,
}

#[derive(Default)]
struct FetchSession {
    next_epoch: i32,
    uses_topic_ids: bool,
    last_used: Option<Instant>,
    entries: BTreeMap<(TopicRef, i32), CachedPartition>,
    next_rank: u64,
    size_bytes: usize,
}

struct CachedPartition {
    wanted: PartitionToFetch,
    /// Lower ranks are served first.
    rank: u64,
    /// The offsets in the last response, unless that was an error.
    last_sent: Option<FetchOffsets>,
}

fn entry_bytes(topic: &TopicRef) -> usize {
    ENTRY_BYTES + if let TopicRef::Name(name) = topic { name.len() } else { 0 }
}

impl FetchSession {
    fn update(&mut self, wanted: Vec<PartitionToFetch>, forgotten: &[(TopicRef, i32)]) {
        for mut wanted in wanted {
            // Copy the name, since a slice of the request would keep the whole frame alive.
            if let TopicRef::Name(name) = &mut wanted.topic {
                *name = StrBytes::from_string(name.to_string());
            }
            let key = (wanted.topic.clone(), wanted.index);
            if let Some(entry) = self.entries.get_mut(&key) {
                entry.wanted = PartitionToFetch { topic: entry.wanted.topic.clone(), ..wanted };
                continue;
            }
            self.size_bytes += entry_bytes(&key.0);
            self.entries.insert(key, CachedPartition { wanted, rank: self.next_rank, last_sent: None });
            self.next_rank += 1;
        }
        for key in forgotten {
            self.size_bytes -= self.entries.remove(key).map_or(0, |_| entry_bytes(&key.0));
        }
    }

    fn in_order(&self) -> Vec<PartitionToFetch> {
        let mut entries: Vec<_> = self.entries.values().collect();
        entries.sort_by_key(|entry| entry.rank);
        entries.into_iter().map(|entry| entry.wanted.clone()).collect()
    }
}

impl FetchSessions {
    pub(super) fn new(shard: ShardId, shard_count: usize, slots: usize, capacity_bytes: usize) -> Self {
        Self { shard, shard_count, slots, capacity_bytes, used_bytes: 0, sessions: BTreeMap::new() }
    }

    /// The shard that holds session `id`, or would open one.
    pub fn owner_of(&self, id: i32) -> ShardId {
        if id == NO_SESSION { self.shard } else { ShardId(id.unsigned_abs() as usize % self.shard_count) }
    }

    /// Returns the response's session id, and every partition to read, once each and in order.
    pub fn begin(
        &mut self,
        request: FetchSessionRequest,
        now: Instant,
        random: u32,
    ) -> Result<(i32, Vec<PartitionToFetch>), ErrorCode> {
        let FetchSessionRequest { id, epoch, uses_topic_ids, partitions, forgotten } = request;
        let is_full = matches!(epoch, OPEN_EPOCH | CLOSE_EPOCH);
        match self.sessions.get(&id) {
            _ if is_full => {}
            None => return Err(ErrorCode::FetchSessionIdNotFound),
            Some(session) if session.next_epoch != epoch => return Err(ErrorCode::InvalidFetchSessionEpoch),
            Some(session) if session.uses_topic_ids != uses_topic_ids => {
                return Err(ErrorCode::FetchSessionTopicIdError);
            }
            Some(_) => {}
        }
        let mut session = self.take(id).filter(|_| !is_full).unwrap_or_default();
        session.update(partitions, if is_full { &[] } else { &forgotten });
        let partitions = session.in_order();
        if epoch == CLOSE_EPOCH || partitions.is_empty() {
            return Ok((NO_SESSION, partitions));
        }
        if !self.evict_until_fits(session.size_bytes, now) {
            return if is_full {
                Ok((NO_SESSION, partitions))
            } else {
                Err(ErrorCode::FetchSessionIdNotFound)
            };
        }
        let id = if is_full { self.unused_id(random) } else { id };
        self.used_bytes += session.size_bytes;
        let next_epoch = epoch.checked_add(1).unwrap_or(1);
        self.sessions
            .insert(id, FetchSession { next_epoch, uses_topic_ids, last_used: Some(now), ..session });
        Ok((id, partitions))
    }

    /// Takes each partition's offsets (`None` after an error) and whether it has records. Returns, for each,
    /// whether the response must include it. Partitions with records move to the end of the session's order,
    /// so that none is starved.
    pub fn finish(
        &mut self,
        id: i32,
        results: Vec<(PartitionToFetch, Option<FetchOffsets>, bool)>,
    ) -> Vec<bool> {
        let mut session = self.sessions.get_mut(&id);
        let must_include =
            |(wanted, offsets, has_records): (PartitionToFetch, Option<FetchOffsets>, bool)| {
                let Some(session) = &mut session else { return true };
                let Some(entry) = session.entries.get_mut(&(wanted.topic, wanted.index)) else { return true };
                if has_records {
                    entry.rank = session.next_rank;
                    session.next_rank += 1;
                }
                std::mem::replace(&mut entry.last_sent, offsets) != offsets
                    || offsets.is_none()
                    || has_records
            };
        results.into_iter().map(must_include).collect()
    }

    fn take(&mut self, id: i32) -> Option<FetchSession> {
        self.sessions.remove(&id).inspect(|session| self.used_bytes -= session.size_bytes)
    }

    fn evict_until_fits(&mut self, bytes: usize, now: Instant) -> bool {
        while self.sessions.len() >= self.slots || self.used_bytes + bytes > self.capacity_bytes {
            let is_stale = |session: &FetchSession| {
                session.last_used.is_none_or(|last_used| now - last_used > MIN_IDLE_BEFORE_EVICTION)
            };
            let Some((&id, _)) = self.sessions.iter().find(|(_, session)| is_stale(session)) else {
                return false;
            };
            self.take(id);
        }
        true
    }

    fn unused_id(&self, random: u32) -> i32 {
        let choices = i32::MAX as usize / self.shard_count - 1;
        let ids = (random as usize..)
            .map(|choice| ((choice % choices + 1) * self.shard_count + self.shard.0) as i32);
        ids.into_iter().find(|id| !self.sessions.contains_key(id)).expect("there are more ids than slots")
    }
}
