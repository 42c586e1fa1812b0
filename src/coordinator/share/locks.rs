//! The acquisition locks of a share partition. One lock covers the records that one fetch or one renewal got.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::span::{Packed, RecordState, Span};

/// The approximate size of a lock's entries in the maps.
const LOCK_BYTES: usize = 256;

pub type LockId = Packed;

/// Who has a lock. The order of the fields is the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Holder {
    /// The hash of its member id.
    pub(super) member: u64,
    /// The end of the incarnation of the broker process that has its share session.
    pub(super) process: u32,
    session: u64,
}

impl Holder {
    pub fn new(member_id: &str, incarnation: u128, session: u64) -> Self {
        Self { member: SipHasher13::new().hash(member_id.as_bytes()), process: incarnation as u32, session }
    }
}

struct Lock {
    holder: Holder,
    deadline: Instant,
    /// What it was given. Some of that may since have been acknowledged.
    given: Vec<Range<i64>>,
    held_count: u64,
}

#[derive(Default)]
pub(super) struct Locks {
    by_id: BTreeMap<LockId, Lock>,
    by_deadline: BTreeSet<(Instant, LockId)>,
    by_holder: BTreeSet<(Holder, LockId)>,
    last_id: i64,
}

impl Locks {
    pub fn size_bytes(&self) -> usize {
        LOCK_BYTES * self.by_id.len()
    }

    /// Locks `given`, which must not be empty.
    pub fn add(&mut self, holder: Holder, deadline: Instant, given: Vec<Range<i64>>) -> LockId {
        self.last_id += 1;
        let (id, held_count) =
            (Packed(self.last_id), given.iter().map(|it| (it.end - it.start) as u64).sum());
        self.by_id.insert(id, Lock { holder, deadline, given, held_count });
        self.by_deadline.insert((deadline, id));
        self.by_holder.insert((holder, id));
        id
    }

    /// Must be called for each span that leaves the acquired state. A lock ends with its last record.
    pub fn note_freed(&mut self, span: Span) {
        let RecordState::Acquired(id) = span.state else { return };
        let lock = self.by_id.get_mut(&id).expect("an acquired record has a lock");
        lock.held_count -= u64::from(span.len);
        if lock.held_count == 0 {
            self.by_deadline.remove(&(lock.deadline, id));
            self.by_holder.remove(&(lock.holder, id));
            self.by_id.remove(&id);
        }
    }

    pub fn holder(&self, id: LockId) -> Holder {
        self.by_id[&id].holder
    }

    /// Nothing, if the lock has ended.
    pub fn given(&self, id: LockId) -> Vec<Range<i64>> {
        self.by_id.get(&id).map_or(Vec::new(), |lock| lock.given.clone())
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.by_deadline.first().map(|(deadline, _)| *deadline)
    }

    pub fn expired(&self, now: Instant) -> Vec<LockId> {
        self.by_deadline.iter().take_while(|(deadline, _)| *deadline <= now).map(|(_, id)| *id).collect()
    }

    pub fn of_member(&self, member: u64, is_wanted: impl Fn(Holder) -> bool) -> Vec<LockId> {
        let locks = self.by_holder.range((Holder { member, process: 0, session: 0 }, Packed(0))..);
        locks
            .take_while(|(it, _)| it.member == member)
            .filter(|(it, _)| is_wanted(*it))
            .map(|(_, id)| *id)
            .collect()
    }

    pub fn all(&self) -> impl Iterator<Item = (Holder, LockId)> {
        self.by_holder.iter().copied()
    }
}
