//! The first half of a rebalance, JoinGroup: collects the members and starts a new generation.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::member::OVERHEAD_BYTES;
use super::{
    ClassicGroup, GroupState, JoinError, JoinRequest, JoinResponse, Member, MemberRef, ResponseSender,
};
use crate::config::GroupConfig;
use crate::coordinator::group::millis;
use crate::coordinator::state_machine::{MAX_WRITE_BYTES, Step};
use crate::protocol::types::ErrorCode;

/// The lower bound on waits, since a client may ask for a rebalance timeout of zero.
const MIN_REBALANCE_WAIT: Duration = Duration::from_secs(1);

/// The most bytes that a group's members may take together. The rest of the group's record is for their
/// assignments.
pub const MAX_MEMBERS_BYTES: usize = MAX_WRITE_BYTES * 2 / 3;
pub const MAX_PROTOCOLS: usize = 32;

/// What a valid JoinGroup request means for the group.
enum JoinKind {
    New,
    Known,
    /// A static member has restarted, and replaces the member with this id.
    StaticReplacement(String),
}

impl JoinRequest {
    /// Returns the member's id and its new state.
    pub(super) fn to_member(&self) -> (String, Member) {
        let id = if self.member.id.is_empty() { &self.new_member_id } else { &self.member.id };
        let member = Member {
            instance_id: self.member.instance_id.clone(),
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

impl ClassicGroup {
    /// How many more bytes the joining member takes than the member that it replaces.
    pub fn growth_by_join(&self, join: &JoinRequest) -> usize {
        let (id, member) = join.to_member();
        let old_id =
            member.instance_id.as_ref().and_then(|instance| self.static_members.get(instance)).unwrap_or(&id);
        let old_bytes = self.members.get(old_id).map_or(0, |old| old.size_bytes(old_id));
        (member.size_bytes(&id) + join.protocol_type.len())
            .saturating_sub(old_bytes + self.protocol_type.len())
    }

    pub fn join(
        &mut self,
        join: JoinRequest,
        waiter: ResponseSender<JoinResponse, JoinError>,
        config: &GroupConfig,
        step: &Step<'_>,
    ) {
        let (id, mut member) = join.to_member();
        member.last_heartbeat = Some(step.now);
        let kind = match self.admit(&join, &id, member.size_bytes(&id), config.max_size, step) {
            Ok(kind) => kind,
            Err(error) => return drop(waiter.send(Err(error))),
        };
        let old_id = if let JoinKind::StaticReplacement(old_id) = &kind { old_id } else { &id };
        let (was_leader, mut is_changed) = (self.leader.as_ref() == Some(old_id), true);
        match self.members.remove(old_id) {
            Some(mut old) => {
                old.fail_waiting_requests(if *old_id == id {
                    ErrorCode::RebalanceInProgress
                } else {
                    ErrorCode::FencedInstanceId
                });
                is_changed = old.protocols != member.protocols;
                (member.instance_id, member.assignment) = (old.instance_id, old.assignment);
                (member.join_order, member.is_sync_pending) = (old.join_order, old.is_sync_pending);
            }
            None => {
                member.join_order = self.members.values().map(|other| other.join_order + 1).max().unwrap_or(0)
            }
        }
        self.pending_members.remove(&id);
        self.static_members.extend(member.instance_id.clone().map(|instance| (instance, id.clone())));
        self.members.insert(id.clone(), member);
        self.protocol_type = join.protocol_type;
        if was_leader {
            self.leader = Some(id.clone());
        }

        let joined = match (&kind, self.state) {
            // The member missed its last response, so send it again. A leader that rejoins a stable group is
            // asking for a rebalance instead.
            (JoinKind::Known, GroupState::CompletingRebalance) if !is_changed => self.joined(&id),
            (JoinKind::Known, GroupState::Stable) if !is_changed && !was_leader => self.joined(&id),
            (JoinKind::StaticReplacement(_), GroupState::Stable)
                if self.choose_protocol() == self.protocol && self.fits_record() =>
            {
                self.needs_storing = true;
                match self.joined(&id) {
                    joined if !was_leader => joined,
                    joined if join.can_skip_assignment => JoinResponse { skip_assignment: true, ..joined },
                    // An older client must not learn that it is the leader, or it would compute an assignment
                    // that is ignored.
                    joined => JoinResponse { leader: old_id.clone(), members: Vec::new(), ..joined },
                }
            }
            _ => {
                self.members.get_mut(&id).expect("it was just added").awaiting_join = Some(waiter);
                let delay =
                    matches!(kind, JoinKind::New).then(|| Duration::from_millis(config.initial_delay_ms));
                self.prepare_rebalance(delay, step);
                return self.try_complete_join(step);
            }
        };
        drop(waiter.send(Ok(joined)));
    }

    fn admit(
        &mut self,
        join: &JoinRequest,
        id: &str,
        size_bytes: usize,
        max_size: usize,
        step: &Step<'_>,
    ) -> Result<JoinKind, JoinError> {
        let member_ref = &join.member;
        let predecessor =
            member_ref.instance_id.as_ref().and_then(|instance| self.static_members.get(instance)).cloned();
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
        // During a rebalance, the members that join first fill the group, but a static member's slot is
        // reserved.
        let is_joining = matches!(self.state, GroupState::PreparingRebalance { .. });
        let occupies_slot =
            |other: &Member| !is_joining || other.awaiting_join.is_some() || other.instance_id.is_some();
        let count = others().filter(|(_, other)| occupies_slot(other)).count();
        let pending_bytes = self
            .pending_members
            .keys()
            .filter(|other| *other != id)
            .map(|other| OVERHEAD_BYTES + other.len());
        let taken_bytes: usize = others().map(|(id, other)| other.size_bytes(id)).chain(pending_bytes).sum();
        if count >= max_size || taken_bytes + size_bytes > MAX_MEMBERS_BYTES {
            self.leave(&[MemberRef { id: member_ref.id.clone(), instance_id: None }], step);
            return Err(ErrorCode::GroupMaxSizeReached.into());
        }
        match predecessor {
            Some(old_id) if member_ref.id.is_empty() => Ok(JoinKind::StaticReplacement(old_id)),
            None if member_ref.id.is_empty()
                && member_ref.instance_id.is_none()
                && join.requires_known_member_id =>
            {
                self.pending_members.insert(id.to_owned(), step.now + millis(join.session_timeout_ms));
                Err(JoinError::MemberIdRequired(id.to_owned()))
            }
            None if member_ref.id.is_empty() || self.pending_members.contains_key(id) => Ok(JoinKind::New),
            _ => Ok(self.validate_member_id(member_ref).map(|_| JoinKind::Known)?),
        }
    }

    /// Starts a rebalance. In a new group, each new member postpones the first generation by `delay`.
    pub(super) fn prepare_rebalance(&mut self, delay: Option<Duration>, step: &Step<'_>) {
        let (deadline, is_new) = match self.state {
            GroupState::PreparingRebalance { deadline, delayed_until: Some(_) } if delay.is_some() => {
                (deadline, true)
            }
            GroupState::PreparingRebalance { .. } => return,
            state => (step.now + self.rebalance_timeout(), state == GroupState::Empty),
        };
        let delayed_until = delay.filter(|_| is_new).map(|delay| deadline.min(step.now + delay));
        self.transition_to(GroupState::PreparingRebalance { deadline, delayed_until }, step);
        self.sync_deadline = None;
        for member in self.members.values_mut() {
            if let Some(waiter) = member.awaiting_sync.take() {
                member.last_heartbeat = Some(step.now);
                drop(waiter.send(Err(ErrorCode::RebalanceInProgress)));
            }
        }
    }

    pub(super) fn try_complete_join(&mut self, step: &Step<'_>) {
        let GroupState::PreparingRebalance { deadline, delayed_until } = self.state else { return };
        let have_all_joined = || {
            self.pending_members.is_empty()
                && self.members.values().all(|member| member.awaiting_join.is_some())
        };
        let is_waiting = match delayed_until {
            Some(end) => step.now < end,
            None => step.now < deadline && !have_all_joined(),
        };
        if is_waiting && !self.members.is_empty() {
            return;
        }
        // A static member stays in the group for as long as its session lasts.
        self.remove_members(|_, member| member.awaiting_join.is_none() && member.instance_id.is_none(), step);
        let present = self.members.iter().filter(|(_, member)| member.awaiting_join.is_some());
        let leader = present.min_by_key(|(id, member)| (self.leader.as_ref() != Some(id), member.join_order));
        self.leader = leader.map(|(id, _)| id.clone());
        if self.leader.is_none() && !self.members.is_empty() {
            // Only static members are left and none has rejoined, so there is no leader to compute an
            // assignment.
            let deadline = step.now + self.rebalance_timeout().max(MIN_REBALANCE_WAIT);
            return self
                .transition_to(GroupState::PreparingRebalance { deadline, delayed_until: None }, step);
        }

        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.choose_protocol();
        if self.members.is_empty() {
            self.needs_storing = true;
            return self.transition_to(GroupState::Empty, step);
        }
        self.transition_to(GroupState::CompletingRebalance, step);
        self.clear_assignments();
        self.sync_deadline = Some(step.now + self.rebalance_timeout().max(MIN_REBALANCE_WAIT));
        let mut waiters = Vec::new();
        for (id, member) in &mut self.members {
            member.is_sync_pending = true;
            if let Some(waiter) = member.awaiting_join.take() {
                member.last_heartbeat = Some(step.now);
                waiters.push((id.clone(), waiter));
            }
        }
        waiters.into_iter().for_each(|(id, waiter)| drop(waiter.send(Ok(self.joined(&id)))));
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| millis(member.rebalance_timeout_ms)).max().unwrap_or_default()
    }

    /// Each member votes for the first of its protocols that all members support.
    pub(super) fn choose_protocol(&self) -> Option<String> {
        let first = self.members.values().min_by_key(|member| member.join_order)?;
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

    fn joined(&self, id: &str) -> JoinResponse {
        let is_leader = self.leader.as_deref() == Some(id);
        JoinResponse {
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
