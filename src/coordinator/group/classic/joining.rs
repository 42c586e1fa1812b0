//! The first half of a rebalance: gathering the members, and starting their generation.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::member::{OVERHEAD_BYTES, millis};
use super::{Classic, Member, MemberRef, MemberView, Phase, Waiter};
use crate::config::GroupConfig;
use crate::coordinator::state_machine::{MAX_WRITE_BYTES, Step};
use crate::protocol::types::ErrorCode;

/// A client may name any rebalance time-out, even none.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

/// What a group's members may take together. The rest of its record is for their assignments.
const MAX_MEMBERS_BYTES: usize = MAX_WRITE_BYTES * 2 / 3;
const MAX_PROTOCOLS: usize = 32;

#[derive(Clone, Default)]
pub struct Join {
    pub member: MemberRef,
    /// The id that the member gets if it has none.
    pub fresh_id: String,
    /// Whether a new member must come back with its id before it counts (KIP-394).
    pub needs_invitation: bool,
    /// Whether a static leader can be told that the assignment stands (KIP-814).
    pub can_skip_assignment: bool,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocol_type: String,
    pub protocols: Vec<(String, Bytes)>,
}

#[derive(Debug)]
pub struct Joined {
    pub member_id: String,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub skip_assignment: bool,
    /// Only the leader is told.
    pub members: Vec<MemberView>,
}

#[derive(Debug, PartialEq)]
pub enum JoinError {
    Invited(String),
    Refused(ErrorCode),
}

impl From<ErrorCode> for JoinError {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

/// What a sound request to join means for the group.
enum Arrival {
    New,
    Known,
    /// A static member has restarted, and takes over from this id.
    Successor(String),
}

impl Join {
    /// With its id.
    fn to_member(&self) -> (String, Member) {
        let id = if self.member.id.is_empty() { &self.fresh_id } else { &self.member.id };
        let member = Member {
            instance: self.member.instance.clone(),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            session_timeout_ms: self.session_timeout_ms,
            rebalance_timeout_ms: self.rebalance_timeout_ms,
            protocols: self.protocols.clone(),
            ..Member::default()
        };
        (id.clone(), member)
    }
}

impl Classic {
    /// The bytes that the member takes beyond the one that it replaces.
    pub fn growth_by_join(&self, join: &Join) -> usize {
        let (id, member) = join.to_member();
        let old_id =
            member.instance.as_ref().and_then(|instance| self.instances.get(instance)).unwrap_or(&id);
        let old_bytes = self.members.get(old_id).map_or(0, |old| old.size_bytes(old_id));
        (member.size_bytes(&id) + join.protocol_type.len())
            .saturating_sub(old_bytes + self.protocol_type.len())
    }

    pub fn join(
        &mut self,
        join: Join,
        waiter: Waiter<Joined, JoinError>,
        config: &GroupConfig,
        step: &Step<'_>,
    ) {
        let (id, mut member) = join.to_member();
        member.heard_at = Some(step.now);
        let arrival = match self.admit(&join, &id, member.size_bytes(&id), config.max_size, step) {
            Ok(arrival) => arrival,
            Err(error) => return drop(waiter.send(Err(error))),
        };
        let old_id = if let Arrival::Successor(old_id) = &arrival { old_id } else { &id };
        let (was_leader, mut is_changed) = (self.leader.as_ref() == Some(old_id), true);
        match self.members.remove(old_id) {
            Some(mut old) => {
                old.turn_away(if *old_id == id {
                    ErrorCode::RebalanceInProgress
                } else {
                    ErrorCode::FencedInstanceId
                });
                is_changed = old.protocols != member.protocols;
                (member.instance, member.assignment) = (old.instance, old.assignment);
                (member.seniority, member.owes_sync) = (old.seniority, old.owes_sync);
            }
            None => {
                member.seniority = self.members.values().map(|other| other.seniority + 1).max().unwrap_or(0)
            }
        }
        self.invited.remove(&id);
        self.instances.extend(member.instance.clone().map(|instance| (instance, id.clone())));
        self.members.insert(id.clone(), member);
        self.protocol_type = join.protocol_type;
        if was_leader {
            self.leader = Some(id.clone());
        }

        let joined = match (&arrival, self.phase) {
            // It lost its answer. A leader that asks again once all is settled wants a new assignment.
            (Arrival::Known, Phase::Syncing) if !is_changed => self.joined(&id),
            (Arrival::Known, Phase::Stable) if !is_changed && !was_leader => self.joined(&id),
            (Arrival::Successor(_), Phase::Stable)
                if self.choose_protocol() == self.protocol && self.fits_record() =>
            {
                self.needs_storing = true;
                match self.joined(&id) {
                    joined if !was_leader => joined,
                    joined if join.can_skip_assignment => Joined { skip_assignment: true, ..joined },
                    // An older client must not learn that it leads, or it would assign in vain.
                    joined => Joined { leader: old_id.clone(), members: Vec::new(), ..joined },
                }
            }
            _ => {
                self.members.get_mut(&id).expect("it was just added").joining = Some(waiter);
                let delay =
                    matches!(arrival, Arrival::New).then(|| Duration::from_millis(config.initial_delay_ms));
                self.begin_joining(delay, step);
                return self.end_joining_if_due(step);
            }
        };
        drop(waiter.send(Ok(joined)));
    }

    fn admit(
        &mut self,
        join: &Join,
        id: &str,
        size_bytes: usize,
        max_size: usize,
        step: &Step<'_>,
    ) -> Result<Arrival, JoinError> {
        let named = &join.member;
        let predecessor = named.instance.as_ref().and_then(|instance| self.instances.get(instance)).cloned();
        let own_id = predecessor.as_deref().unwrap_or(id);
        let others = || self.members.iter().filter(|(other, _)| *other != own_id);
        let is_shared =
            |(name, _): &(String, Bytes)| others().all(|(_, other)| other.metadata(name).is_some());
        if join.protocol_type.is_empty()
            || !self.is_empty() && join.protocol_type != self.protocol_type
            || join.protocols.len() > MAX_PROTOCOLS
            || !join.protocols.iter().any(is_shared)
        {
            return Err(ErrorCode::InconsistentGroupProtocol.into());
        }
        // During a rebalance, places go to those who come first, but a static member's is kept for it.
        let is_joining = matches!(self.phase, Phase::Joining { .. });
        let has_place = |other: &Member| !is_joining || other.joining.is_some() || other.instance.is_some();
        let count = others().filter(|(_, other)| has_place(other)).count();
        let invited_bytes =
            self.invited.keys().filter(|other| *other != id).map(|other| OVERHEAD_BYTES + other.len());
        let taken_bytes: usize = others().map(|(id, other)| other.size_bytes(id)).chain(invited_bytes).sum();
        if count >= max_size || taken_bytes + size_bytes > MAX_MEMBERS_BYTES {
            self.leave(&[MemberRef { id: named.id.clone(), instance: None }], step);
            return Err(ErrorCode::GroupMaxSizeReached.into());
        }
        match predecessor {
            Some(old_id) if named.id.is_empty() => Ok(Arrival::Successor(old_id)),
            None if named.id.is_empty() && named.instance.is_none() && join.needs_invitation => {
                self.invited.insert(id.to_owned(), step.now + millis(join.session_timeout_ms));
                Err(JoinError::Invited(id.to_owned()))
            }
            None if named.id.is_empty() || self.invited.contains_key(id) => Ok(Arrival::New),
            _ => Ok(self.identify(named).map(|_| Arrival::Known)?),
        }
    }

    /// Each newcomer to a new group puts its first generation off by `delay`.
    pub(super) fn begin_joining(&mut self, delay: Option<Duration>, step: &Step<'_>) {
        let (deadline, is_new) = match self.phase {
            Phase::Joining { deadline, delayed_until: Some(_) } if delay.is_some() => (deadline, true),
            Phase::Joining { .. } => return,
            phase => (step.now + self.rebalance_timeout(), phase == Phase::Empty),
        };
        let delayed_until = delay.filter(|_| is_new).map(|delay| deadline.min(step.now + delay));
        self.enter(Phase::Joining { deadline, delayed_until }, step);
        self.sync_deadline = None;
        for member in self.members.values_mut() {
            if let Some(waiter) = member.syncing.take() {
                member.heard_at = Some(step.now);
                drop(waiter.send(Err(ErrorCode::RebalanceInProgress)));
            }
        }
    }

    pub(super) fn end_joining_if_due(&mut self, step: &Step<'_>) {
        let Phase::Joining { deadline, delayed_until } = self.phase else { return };
        let have_all_joined =
            || self.invited.is_empty() && self.members.values().all(|member| member.joining.is_some());
        let is_waiting = match delayed_until {
            Some(end) => step.now < end,
            None => step.now < deadline && !have_all_joined(),
        };
        if is_waiting && !self.members.is_empty() {
            return;
        }
        // A static member keeps its place for as long as its session lasts.
        self.remove_members(|_, member| member.joining.is_none() && member.instance.is_none(), step);
        let present = self.members.iter().filter(|(_, member)| member.joining.is_some());
        let leader = present.min_by_key(|(id, member)| (self.leader.as_ref() != Some(id), member.seniority));
        self.leader = leader.map(|(id, _)| id.clone());
        if self.leader.is_none() && !self.members.is_empty() {
            // Only static members are left, and none has joined, so nobody could assign.
            let deadline = step.now + self.rebalance_timeout().max(SHORTEST_WAIT);
            return self.enter(Phase::Joining { deadline, delayed_until: None }, step);
        }

        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.choose_protocol();
        if self.members.is_empty() {
            self.needs_storing = true;
            return self.enter(Phase::Empty, step);
        }
        self.enter(Phase::Syncing, step);
        self.clear_assignments();
        self.sync_deadline = Some(step.now + self.rebalance_timeout().max(SHORTEST_WAIT));
        let mut waiters = Vec::new();
        for (id, member) in &mut self.members {
            member.owes_sync = true;
            if let Some(waiter) = member.joining.take() {
                member.heard_at = Some(step.now);
                waiters.push((id.clone(), waiter));
            }
        }
        waiters.into_iter().for_each(|(id, waiter)| drop(waiter.send(Ok(self.joined(&id)))));
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| millis(member.rebalance_timeout_ms)).max().unwrap_or_default()
    }

    /// Each member votes for the first of its protocols that all have.
    fn choose_protocol(&self) -> Option<String> {
        let first = self.members.values().min_by_key(|member| member.seniority)?;
        let shared = first.protocols.iter().map(|(name, _)| name);
        let shared: Vec<_> =
            shared.filter(|name| self.members.values().all(|it| it.metadata(name).is_some())).collect();
        let mut votes = BTreeMap::<_, usize>::new();
        for member in self.members.values() {
            *votes
                .entry(member.protocols.iter().map(|(name, _)| name).find(|name| shared.contains(name)))
                .or_default() += 1;
        }
        shared.into_iter().rev().max_by_key(|name| votes.get(&Some(*name))).cloned()
    }

    fn joined(&self, id: &str) -> Joined {
        let is_leader = self.leader.as_deref() == Some(id);
        Joined {
            member_id: id.to_owned(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            leader: self.leader.clone().unwrap_or_default(),
            skip_assignment: false,
            members: if is_leader { self.views(self.protocol.as_deref()) } else { Vec::new() },
        }
    }
}
