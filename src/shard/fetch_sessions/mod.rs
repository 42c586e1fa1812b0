//! Incremental fetch sessions (KIP-227): a client names its partitions once, and then only what changes.
//!
//! A session lives on the shard that opened it, and its id encodes that shard. If its connection moves, it goes
//! along, and is then found only from its new shard. A session is only a cache: a client whose session is refused or
//! lost sends full fetches.

mod session;
#[cfg(test)]
mod tests;
mod wakeup;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use session::{FetchConditions, FetchedState, PartitionToFetch, SessionVerdict};
use session::{FetchSession, SessionKey};
pub use wakeup::FetchWakeup;

use crate::protocol::types::{ErrorCode, ShardId};
use crate::runtime::io::Instant;

pub const NO_SESSION: i32 = 0;
const OPEN_EPOCH: i32 = 0;
const CLOSE_EPOCH: i32 = -1;
/// A session that was used more recently than this is not evicted.
const MIN_IDLE_BEFORE_EVICTION: Duration = Duration::from_secs(120);

pub struct FetchSessionRequest {
    pub id: i32,
    pub epoch: i32,
    pub uses_topic_ids: bool,
    pub partitions: Vec<PartitionToFetch>,
    pub forgotten: Vec<SessionKey>,
    pub conditions: FetchConditions,
}

pub struct BegunFetch {
    pub session_id: i32,
    /// Once each, and in order. A session's quiet partitions are left out.
    pub partitions: Vec<PartitionToFetch>,
    /// Woken when one of the quiet partitions changes.
    pub wakeup: Arc<FetchWakeup>,
}

/// A session on its way to another shard.
pub struct DetachedSession(i32, FetchSession);

pub struct FetchSessions {
    shard: ShardId,
    shard_count: usize,
    slots: usize,
    capacity_bytes: usize,
    used_bytes: usize,
    sessions: BTreeMap<i32, FetchSession>,
}

impl FetchSessions {
    pub(super) fn new(shard: ShardId, shard_count: usize, slots: usize, capacity_bytes: usize) -> Self {
        Self { shard, shard_count, slots, capacity_bytes, used_bytes: 0, sessions: BTreeMap::new() }
    }

    /// The shard that holds session `id`, or would open one.
    pub fn owner_of(&self, id: i32) -> ShardId {
        let is_here = id == NO_SESSION || self.sessions.contains_key(&id);
        if is_here { self.shard } else { ShardId(id.unsigned_abs() as usize % self.shard_count) }
    }

    pub fn detach(&mut self, id: i32) -> Option<DetachedSession> {
        self.take(id).map(|session| DetachedSession(id, session))
    }

    /// Drops the session if there is no space for it.
    pub fn attach(&mut self, DetachedSession(id, session): DetachedSession, now: Instant) {
        if !self.sessions.contains_key(&id) && self.evict_until_fits(session.size_bytes, now) {
            self.used_bytes += session.size_bytes;
            self.sessions.insert(id, session);
        }
    }

    pub fn begin(
        &mut self,
        request: FetchSessionRequest,
        now: Instant,
        random: u32,
    ) -> Result<BegunFetch, ErrorCode> {
        let FetchSessionRequest { id, epoch, uses_topic_ids, partitions, forgotten, conditions } = request;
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
        let mut session =
            self.take(id).filter(|_| !is_full).unwrap_or_else(|| FetchSession::new(uses_topic_ids, now));
        session.update(partitions, if is_full { &[] } else { &forgotten });
        let (partitions, wakeup) = (session.partitions_to_read(now, conditions), session.wakeup.clone());
        let begun = BegunFetch { session_id: NO_SESSION, partitions, wakeup };
        if epoch == CLOSE_EPOCH || session.is_empty() {
            return Ok(begun);
        }
        if !self.evict_until_fits(session.size_bytes, now) {
            return if is_full { Ok(begun) } else { Err(ErrorCode::FetchSessionIdNotFound) };
        }
        let session_id = if is_full { self.unused_id(random) } else { id };
        self.used_bytes += session.size_bytes;
        (session.next_epoch, session.last_used) = (epoch.checked_add(1).unwrap_or(1), now);
        self.sessions.insert(session_id, session);
        Ok(BegunFetch { session_id, ..begun })
    }

    /// The session's partitions that were quiet when its fetch began, and have changed since.
    pub fn activate_changed(&mut self, id: i32) -> Vec<PartitionToFetch> {
        self.sessions.get_mut(&id).map(FetchSession::activate_changed).unwrap_or_default()
    }

    pub fn finish(&mut self, id: i32, results: Vec<FetchedState>) -> Vec<SessionVerdict> {
        let mut session = self.sessions.get_mut(&id);
        let verdict = |state| match &mut session {
            Some(session) => session.record(state),
            None => SessionVerdict { must_report: true, watch: None },
        };
        results.into_iter().map(verdict).collect()
    }

    fn take(&mut self, id: i32) -> Option<FetchSession> {
        self.sessions.remove(&id).inspect(|session| self.used_bytes -= session.size_bytes)
    }

    fn evict_until_fits(&mut self, bytes: usize, now: Instant) -> bool {
        while self.sessions.len() >= self.slots || self.used_bytes + bytes > self.capacity_bytes {
            let is_stale = |session: &FetchSession| now - session.last_used > MIN_IDLE_BEFORE_EVICTION;
            let Some((&id, _)) = self.sessions.iter().find(|(_, session)| is_stale(session)) else {
                return false;
            };
            self.take(id);
        }
        true
    }

    fn unused_id(&self, random: u32) -> i32 {
        let choices = i32::MAX as usize / self.shard_count - 1;
        let mut ids = (random as usize..)
            .map(|choice| ((choice % choices + 1) * self.shard_count + self.shard.0) as i32);
        ids.find(|id| !self.sessions.contains_key(id)).expect("there are more ids than slots")
    }
}
