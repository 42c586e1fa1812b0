//! A group's membership under the classic protocol, in which one member assigns the partitions.
//!
//! Every member joins, the generation is incremented, and the leader's assignment is stored before any member
//! learns it. Only members of the current generation may commit offsets: see `fencing`.

mod fencing;
mod joining;
mod member;
mod messages;
mod migration;
mod record;
mod syncing;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use bytes::Bytes;
use futures::channel::oneshot;
pub use joining::{MAX_MEMBERS_BYTES, MAX_PROTOCOLS};
use member::{Member, OVERHEAD_BYTES};
pub use messages::{
    JoinError, JoinRequest, JoinResponse, MemberRef, MemberSummary, SyncRequest, SyncResponse,
};
pub use migration::ClassicMember;

use super::consumer_protocol;
use crate::coordinator::state_machine::Step;
use crate::protocol::types::{ErrorCode, TopicName};

pub type ResponseSender<T, E = ErrorCode> = oneshot::Sender<Result<T, E>>;

#[derive(Clone, Copy, Default, PartialEq)]
enum GroupState {
    #[default]
    Empty,
    /// Waits for joins until `deadline`.
    PreparingRebalance {
        deadline: Instant,
        /// Set only in a new group, which waits for more members even when all known members have joined.
        delayed_until: Option<Instant>,
    },
    /// Waits for the leader's assignment.
    CompletingRebalance,
    Stable,
}

#[derive(Default)]
pub struct ClassicGroup {
    state: GroupState,
    generation: i32,
    protocol_type: String,
    protocol: Option<String>,
    leader: Option<String>,
    members: BTreeMap<String, Member>,
    /// The current member id of each static member.
    static_members: BTreeMap<String, String>,
    /// Member ids that were given out with MEMBER_ID_REQUIRED and have not joined yet, and when each expires.
    pending_members: BTreeMap<String, Instant>,
    /// When members that have not sent SyncGroup are removed.
    sync_deadline: Option<Instant>,
    changed_ms: Option<i64>,
    is_stored: bool,
    needs_storing: bool,
}

pub struct GroupDetails {
    pub state: &'static str,
    pub protocol_type: String,
    pub protocol: String,
    pub members: Vec<MemberSummary>,
}

impl ClassicGroup {
    pub fn is_empty(&self) -> bool {
        self.state == GroupState::Empty
    }

    pub fn is_rebalancing(&self) -> bool {
        !matches!(self.state, GroupState::Empty | GroupState::Stable)
    }

    /// Whether the group has neither members nor pending members.
    pub fn has_no_members(&self) -> bool {
        self.is_empty() && self.pending_members.is_empty()
    }

    pub fn has_record(&self) -> bool {
        self.is_stored
    }

    /// Whether the group has no members, no pending members and no record in the log.
    pub fn is_unused(&self) -> bool {
        self.has_no_members() && !self.is_stored
    }

    pub fn size_bytes(&self) -> usize {
        let pending_members: usize = self.pending_members.keys().map(|id| OVERHEAD_BYTES + id.len()).sum();
        let names = self.protocol_type.len() + self.protocol.as_ref().map_or(0, String::len);
        names + self.members_bytes() + pending_members
    }

    /// The size of all members with their assignments.
    fn members_bytes(&self) -> usize {
        self.members.iter().map(|(id, member)| member.size_bytes(id) + member.assignment.len()).sum()
    }

    pub fn empty_since_ms(&self) -> Option<i64> {
        self.changed_ms.filter(|_| self.is_empty())
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub fn state_name(&self) -> &'static str {
        match self.state {
            GroupState::Empty => "Empty",
            GroupState::PreparingRebalance { .. } => "PreparingRebalance",
            GroupState::CompletingRebalance => "CompletingRebalance",
            GroupState::Stable => "Stable",
        }
    }

    pub fn client_ids(&self) -> impl Iterator<Item = &str> {
        self.members.values().map(|member| &*member.client_id)
    }

    pub fn describe(&self) -> GroupDetails {
        let protocol = self.protocol.as_deref().filter(|_| self.state == GroupState::Stable);
        GroupDetails {
            state: self.state_name(),
            protocol_type: self.protocol_type.clone(),
            protocol: protocol.unwrap_or_default().to_owned(),
            members: self.views(protocol),
        }
    }

    fn views(&self, protocol: Option<&str>) -> Vec<MemberSummary> {
        self.members.iter().map(|(id, member)| member.view(id, protocol)).collect()
    }

    /// The topics that members subscribe to, or `None` if a subscription cannot be decoded.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<TopicName>> {
        let mut topics = BTreeSet::new();
        for (_, metadata) in self.members.values().flat_map(|member| &member.protocols) {
            topics.extend(
                consumer_protocol::decode_subscription(metadata)
                    .filter(|_| self.protocol_type == consumer_protocol::CONSUMER)?,
            );
        }
        Some(topics)
    }

    pub fn heartbeat(&mut self, member: &MemberRef, generation: i32, now: Instant) -> Result<(), ErrorCode> {
        self.validate_generation(member, generation, now)?;
        if matches!(self.state, GroupState::PreparingRebalance { .. }) {
            Err(ErrorCode::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    pub fn leave(&mut self, leaving: &[MemberRef], step: &Step<'_>) -> Vec<Result<(), ErrorCode>> {
        let mut gone = BTreeSet::new();
        let outcomes = leaving.iter().map(|member_ref| {
            if self.pending_members.remove(&member_ref.id).is_none() {
                gone.insert(match member_ref.instance_id.as_ref().filter(|_| member_ref.id.is_empty()) {
                    Some(instance) => {
                        self.static_members.get(instance).ok_or(ErrorCode::UnknownMemberId)?.clone()
                    }
                    None => self.validate_member_id(member_ref).map(|_| member_ref.id.clone())?,
                });
            }
            Ok(())
        });
        let outcomes = outcomes.collect();
        self.remove_members(|id, _| gone.contains(id), step);
        self.try_complete_join(step);
        outcomes
    }

    fn remove_members(&mut self, is_gone: impl Fn(&str, &Member) -> bool, step: &Step<'_>) {
        let gone: Vec<_> = self.members.extract_if(.., |id, member| is_gone(id, member)).collect();
        if !gone.is_empty() {
            self.prepare_rebalance(None, step);
        }
        for (_, mut member) in gone {
            if let Some(instance) = &member.instance_id {
                self.static_members.remove(instance);
            }
            member.fail_waiting_requests(ErrorCode::UnknownMemberId);
        }
    }

    fn renew_sessions(&mut self, now: Instant) {
        self.members.values_mut().for_each(|member| member.last_heartbeat = Some(now));
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        let state_deadline = match self.state {
            GroupState::PreparingRebalance { deadline, delayed_until } => {
                Some(delayed_until.unwrap_or(deadline))
            }
            _ => self.sync_deadline,
        };
        let sessions = self.members.values().filter_map(Member::session_deadline);
        sessions.chain(self.pending_members.values().copied()).chain(state_deadline).min()
    }

    pub fn handle_timeout(&mut self, step: &Step<'_>) {
        let is_due = |moment: Instant| moment <= step.now;
        self.pending_members.retain(|_, expires_at| !is_due(*expires_at));
        let is_sync_over = self.sync_deadline.take_if(|deadline| is_due(*deadline)).is_some();
        let is_gone = |_: &str, member: &Member| {
            member.session_deadline().is_some_and(is_due) || is_sync_over && member.is_sync_pending
        };
        self.remove_members(is_gone, step);
        self.try_complete_join(step);
    }

    fn transition_to(&mut self, state: GroupState, step: &Step<'_>) {
        (self.state, self.changed_ms) = (state, Some(step.wall_ms));
    }

    fn clear_assignments(&mut self) {
        self.members.values_mut().for_each(|member| member.assignment = Bytes::new());
    }
}
