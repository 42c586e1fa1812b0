//! A group's members under the classic protocol, in which one of them assigns the partitions.
//!
//! Every member joins, the generation rises, and the leader's assignment is stored before anyone
//! learns it. Only members of the current generation may commit.

mod joining;
mod member;
mod record;
mod syncing;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use bytes::Bytes;
use futures::channel::oneshot;
pub use joining::{Join, JoinError, Joined};
use member::{Member, OVERHEAD_BYTES};
pub use member::{MemberRef, MemberView};
pub use syncing::{SyncRequest, Synced};

use super::sharing;
use crate::coordinator::state_machine::Step;
use crate::protocol::types::{ErrorCode, TopicName};

pub type Waiter<T, E = ErrorCode> = oneshot::Sender<Result<T, E>>;

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Empty,
    /// Waits for joins until `deadline`.
    Joining {
        deadline: Instant,
        /// Only in a new group, which waits for more members even when all that it knows have joined.
        delayed_until: Option<Instant>,
    },
    /// Waits for the leader's assignment.
    Syncing,
    Stable,
}

#[derive(Default)]
pub struct Classic {
    phase: Phase,
    generation: i32,
    protocol_type: String,
    protocol: Option<String>,
    leader: Option<String>,
    members: BTreeMap<String, Member>,
    /// The current member id of each static member.
    instances: BTreeMap<String, String>,
    /// Ids that were given out and have not joined yet, and when each lapses.
    invited: BTreeMap<String, Instant>,
    /// When members that have not asked for their assignment are dropped.
    sync_deadline: Option<Instant>,
    changed_ms: Option<i64>,
    is_stored: bool,
    needs_storing: bool,
}

pub struct Described {
    pub state: &'static str,
    pub protocol_type: String,
    pub protocol: String,
    pub members: Vec<MemberView>,
}

impl Classic {
    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    pub fn is_rebalancing(&self) -> bool {
        !matches!(self.phase, Phase::Empty | Phase::Stable)
    }

    /// Empty, with nobody on the way in.
    pub fn is_deserted(&self) -> bool {
        self.is_empty() && self.invited.is_empty()
    }

    pub fn has_record(&self) -> bool {
        self.is_stored
    }

    /// Deserted, and unknown to the log.
    pub fn is_blank(&self) -> bool {
        self.is_deserted() && !self.is_stored
    }

    pub fn size_bytes(&self) -> usize {
        let invited: usize = self.invited.keys().map(|id| OVERHEAD_BYTES + id.len()).sum();
        let names = self.protocol_type.len() + self.protocol.as_ref().map_or(0, String::len);
        names + self.members_bytes() + invited
    }

    /// With their assignments.
    fn members_bytes(&self) -> usize {
        self.members.iter().map(|(id, member)| member.size_bytes(id) + member.assignment.len()).sum()
    }

    pub fn empty_since_ms(&self) -> Option<i64> {
        self.changed_ms.filter(|_| self.is_empty())
    }

    #[cfg(test)]
    pub fn generation(&self) -> i32 {
        self.generation
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn describe(&self) -> Described {
        let protocol = self.protocol.as_deref().filter(|_| self.phase == Phase::Stable);
        Described {
            state: self.state(),
            protocol_type: self.protocol_type.clone(),
            protocol: protocol.unwrap_or_default().to_owned(),
            members: self.views(protocol),
        }
    }

    fn views(&self, protocol: Option<&str>) -> Vec<MemberView> {
        self.members.iter().map(|(id, member)| member.view(id, protocol)).collect()
    }

    /// The topics that members subscribe to, or `None` if that cannot be told.
    pub fn topics_in_use(&self) -> Option<BTreeSet<TopicName>> {
        let mut topics = BTreeSet::new();
        for (_, metadata) in self.members.values().flat_map(|member| &member.protocols) {
            topics.extend(
                sharing::decode_subscription(metadata).filter(|_| self.protocol_type == sharing::CONSUMER)?,
            );
        }
        Some(topics)
    }

    fn identify(&mut self, named: &MemberRef) -> Result<&mut Member, ErrorCode> {
        match named.instance.as_ref().map(|instance| self.instances.get(instance)) {
            Some(None) => Err(ErrorCode::UnknownMemberId),
            Some(Some(current)) if *current != named.id => Err(ErrorCode::FencedInstanceId),
            _ => self.members.get_mut(&named.id).ok_or(ErrorCode::UnknownMemberId),
        }
    }

    /// Any request from a member of this generation keeps its session alive.
    fn hear_from(
        &mut self,
        named: &MemberRef,
        generation: i32,
        now: Instant,
    ) -> Result<&mut Member, ErrorCode> {
        let is_current = generation == self.generation;
        let member =
            Some(self.identify(named)?).filter(|_| is_current).ok_or(ErrorCode::IllegalGeneration)?;
        member.heard_at = Some(now);
        Ok(member)
    }

    pub fn heartbeat(&mut self, member: &MemberRef, generation: i32, now: Instant) -> Result<(), ErrorCode> {
        self.hear_from(member, generation, now)?;
        if matches!(self.phase, Phase::Joining { .. }) { Err(ErrorCode::RebalanceInProgress) } else { Ok(()) }
    }

    /// A transaction's producer need not say which member it works for.
    pub fn may_commit(
        &mut self,
        member: &MemberRef,
        generation: i32,
        is_transactional: bool,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        let is_anonymous = member.id.is_empty() && member.instance.is_none();
        if generation < 0 && (self.is_empty() || is_anonymous && is_transactional) {
            return Ok(());
        }
        self.hear_from(member, generation, now)?;
        if self.phase == Phase::Syncing && !is_transactional {
            Err(ErrorCode::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    pub fn leave(&mut self, leaving: &[MemberRef], step: &Step<'_>) -> Vec<Result<(), ErrorCode>> {
        let mut gone = BTreeSet::new();
        let outcomes = leaving.iter().map(|named| {
            if self.invited.remove(&named.id).is_none() {
                gone.insert(match named.instance.as_ref().filter(|_| named.id.is_empty()) {
                    Some(instance) => self.instances.get(instance).ok_or(ErrorCode::UnknownMemberId)?.clone(),
                    None => self.identify(named).map(|_| named.id.clone())?,
                });
            }
            Ok(())
        });
        let outcomes = outcomes.collect();
        self.remove_members(|id, _| gone.contains(id), step);
        self.end_joining_if_due(step);
        outcomes
    }

    fn remove_members(&mut self, is_gone: impl Fn(&str, &Member) -> bool, step: &Step<'_>) {
        let gone: Vec<_> = self.members.extract_if(.., |id, member| is_gone(id, member)).collect();
        if !gone.is_empty() {
            self.begin_joining(None, step);
        }
        for (_, mut member) in gone {
            if let Some(instance) = &member.instance {
                self.instances.remove(instance);
            }
            member.turn_away(ErrorCode::UnknownMemberId);
        }
    }

    pub fn renew_sessions(&mut self, now: Instant) {
        self.members.values_mut().for_each(|member| member.heard_at = Some(now));
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        let phase = match self.phase {
            Phase::Joining { deadline, delayed_until } => Some(delayed_until.unwrap_or(deadline)),
            _ => self.sync_deadline,
        };
        let sessions = self.members.values().filter_map(Member::session_end);
        sessions.chain(self.invited.values().copied()).chain(phase).min()
    }

    pub fn handle_timeout(&mut self, step: &Step<'_>) {
        let is_due = |moment: Instant| moment <= step.now;
        self.invited.retain(|_, lapses| !is_due(*lapses));
        let is_sync_over = self.sync_deadline.take_if(|deadline| is_due(*deadline)).is_some();
        let is_gone = |_: &str, member: &Member| {
            member.session_end().is_some_and(is_due) || is_sync_over && member.owes_sync
        };
        self.remove_members(is_gone, step);
        self.end_joining_if_due(step);
    }

    fn enter(&mut self, phase: Phase, step: &Step<'_>) {
        (self.phase, self.changed_ms) = (phase, Some(step.wall_ms));
    }

    fn clear_assignments(&mut self) {
        self.members.values_mut().for_each(|member| member.assignment = Bytes::new());
    }
}
