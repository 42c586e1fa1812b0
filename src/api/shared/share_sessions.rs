//! A connection's share sessions. Each remembers the partitions of one member, and ends with the connection.
//! Its end releases the records that were acquired in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::Services;
use crate::coordinator::share::Holder;
use crate::protocol::types::{Error, ErrorCode, PartitionKey};
use crate::runtime::io::Permit;
use crate::shard::{Sharded, TopicRef};

pub const OPENING_EPOCH: i32 = 0;
pub const CLOSING_EPOCH: i32 = -1;
/// The approximate sizes of a session without its partitions, and of each of those.
const SESSION_BYTES: usize = 1024;
const PARTITION_BYTES: usize = 48;
/// Each fetch looks at all of them.
const MAX_PARTITIONS: usize = 50_000;

/// A group id and a member id.
pub type SessionKey = (Arc<str>, String);

pub struct ShareSession {
    pub holder: Holder,
    next_epoch: i32,
    fetch_count: usize,
    /// Whether each is fetched. One that the client has forgotten stays, since it may have locks there.
    pub partitions: BTreeMap<PartitionKey, bool>,
    /// How much memory its next response is likely to need.
    pub expected_bytes: usize,
    /// Counts against `group.share.max.share.sessions`.
    _token: Arc<()>,
}

impl ShareSession {
    /// The partitions to fetch. Each request starts with another one, so that none starves.
    pub fn fetched_partitions(&mut self) -> Vec<PartitionKey> {
        let mut keys = Vec::from_iter(
            self.partitions.iter().filter(|(_, is_fetched)| **is_fetched).map(|(key, _)| *key),
        );
        let first = self.fetch_count % keys.len().max(1);
        self.fetch_count += 1;
        keys.rotate_left(first);
        keys
    }

    pub async fn end(self, services: &Services, group: Arc<str>) {
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for key in self.partitions.into_keys() {
            let route = services.shard.router.borrow().route(&TopicRef::Id(key.topic));
            route
                .and_then(|it| it.locate_replica(key.index))
                .into_iter()
                .for_each(|(owner, key)| by_owner.entry(owner).or_default().push(key));
        }
        for (owner, keys) in by_owner {
            let (group, holder) = (group.clone(), self.holder);
            _ = services.coordinators.post(owner, move |it| it.end_share_session(&group, holder, keys)).await;
        }
    }
}

#[derive(Default)]
pub struct ShareSessions {
    by_key: BTreeMap<SessionKey, ShareSession>,
    memory: Option<Permit>,
}

impl ShareSessions {
    pub fn get_mut(&mut self, key: &SessionKey) -> Option<&mut ShareSession> {
        self.by_key.get_mut(key)
    }

    /// Opens or continues a session, which is about to get up to `added_count` partitions.
    pub fn advance(
        &mut self,
        services: &Services,
        key: &SessionKey,
        epoch: i32,
        added_count: usize,
    ) -> Result<&mut ShareSession, Error> {
        let is_new = epoch == OPENING_EPOCH && !self.by_key.contains_key(key);
        let (shard, max_sessions) = (&services.shard, services.shard.config.groups.share.max_sessions);
        if is_new && Arc::strong_count(&services.share_session_token) >= shard.count + max_sessions {
            let problem = format!(
                "this broker has {max_sessions} share sessions, which is group.share.max.share.sessions"
            );
            return Err(Error::new(ErrorCode::ShareSessionLimitReached, problem));
        }
        if self.by_key.get(key).map_or(0, |session| session.partitions.len()) + added_count > MAX_PARTITIONS {
            let problem = format!("a share session has at most {MAX_PARTITIONS} partitions");
            return Err(Error::new(ErrorCode::ShareSessionLimitReached, problem));
        }
        if (is_new || added_count > 0)
            && !services
                .coordinators
                .has_room_for_share_entries(SESSION_BYTES + PARTITION_BYTES * added_count)
        {
            let problem = "the memory for share groups is full; it is a part of memory.limit.bytes";
            return Err(Error::new(ErrorCode::ShareSessionLimitReached, problem));
        }
        if is_new {
            let holder = Holder::new(&key.1, shard.identity().incarnation, shard.io.random() as u64);
            let (partitions, token) = (BTreeMap::new(), services.share_session_token.clone());
            self.by_key.insert(
                key.clone(),
                ShareSession {
                    holder,
                    next_epoch: 0,
                    fetch_count: 0,
                    partitions,
                    expected_bytes: 0,
                    _token: token,
                },
            );
        }
        let problem = "this connection has no share session for the member";
        let session =
            self.by_key.get_mut(key).ok_or_else(|| Error::new(ErrorCode::ShareSessionNotFound, problem))?;
        match epoch {
            CLOSING_EPOCH => {}
            OPENING_EPOCH => session.partitions.values_mut().for_each(|is_fetched| *is_fetched = false),
            _ if epoch == session.next_epoch => {}
            _ => {
                let problem =
                    format!("the share session expects epoch {}, and not {epoch}", session.next_epoch);
                return Err(Error::new(ErrorCode::InvalidShareSessionEpoch, problem));
            }
        }
        session.next_epoch = epoch.checked_add(1).unwrap_or(1);
        Ok(session)
    }

    /// Must be called after sessions or partitions have been added.
    pub fn charge(&mut self, services: &Services) {
        let size_of = |((group, _), session): (&SessionKey, &ShareSession)| {
            SESSION_BYTES + group.len() + PARTITION_BYTES * session.partitions.len()
        };
        self.memory =
            Some(services.coordinators.share_entry_memory().overdraw(self.by_key.iter().map(size_of).sum()));
    }

    pub fn remove(&mut self, key: &SessionKey) -> Option<ShareSession> {
        self.by_key.remove(key)
    }

    pub fn take_all(&mut self) -> BTreeMap<SessionKey, ShareSession> {
        std::mem::take(self).by_key
    }

    pub fn attach(by_key: BTreeMap<SessionKey, ShareSession>, services: &Services) -> Self {
        let mut this = Self { by_key, memory: None };
        this.charge(services);
        this
    }
}
