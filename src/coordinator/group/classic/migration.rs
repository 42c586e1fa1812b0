//! Hands a classic group's members to a consumer group, and takes them back.

use bytes::Bytes;

use super::{ClassicGroup, GroupState, JoinRequest, Member};
use crate::coordinator::state_machine::Step;
use crate::protocol::types::ErrorCode;

/// A member without its waiting requests and timers.
pub struct ClassicMember {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocols: Vec<(String, Bytes)>,
    pub assignment: Bytes,
}

impl ClassicMember {
    fn of(id: &str, member: &Member) -> Self {
        Self {
            id: id.to_owned(),
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            session_timeout_ms: member.session_timeout_ms,
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            protocols: member.protocols.clone(),
            assignment: member.assignment.clone(),
        }
    }
}

impl JoinRequest {
    pub fn to_classic_member(&self) -> ClassicMember {
        let (id, member) = self.to_member();
        ClassicMember::of(&id, &member)
    }
}

impl ClassicGroup {
    pub fn members(&self) -> impl Iterator<Item = ClassicMember> {
        self.members.iter().map(|(id, member)| ClassicMember::of(id, member))
    }

    /// The one that the members agreed on in the last rebalance.
    pub fn protocol(&self) -> Option<&str> {
        self.protocol.as_deref()
    }

    /// Takes the place of an empty group, whose offsets expire no earlier for that.
    pub fn empty_since(protocol_type: &str, changed_ms: Option<i64>) -> Self {
        Self { protocol_type: protocol_type.to_owned(), changed_ms, needs_storing: true, ..Self::default() }
    }

    /// Tells the members that wait for a response to join again.
    pub fn fail_waiting_requests(&mut self) {
        self.members
            .values_mut()
            .for_each(|member| member.fail_waiting_requests(ErrorCode::RebalanceInProgress));
    }

    /// A group that starts with a rebalance. `None` if it could not be stored.
    pub fn from_members(
        protocol_type: &str,
        generation: i32,
        members: impl Iterator<Item = ClassicMember>,
        step: &Step<'_>,
    ) -> Option<Self> {
        let (protocol_type, state) = (protocol_type.to_owned(), GroupState::Stable);
        let mut group = Self { protocol_type, generation, state, needs_storing: true, ..Self::default() };
        for (join_order, new) in (0..).zip(members) {
            group.static_members.extend(new.instance_id.clone().map(|instance| (instance, new.id.clone())));
            let member = Member {
                instance_id: new.instance_id,
                client_id: new.client_id,
                client_host: new.client_host,
                session_timeout_ms: new.session_timeout_ms,
                rebalance_timeout_ms: new.rebalance_timeout_ms,
                protocols: new.protocols,
                assignment: new.assignment,
                join_order,
                ..Member::default()
            };
            group.members.insert(new.id, member);
        }
        group.protocol = group.choose_protocol();
        group.resume(step);
        Some(group).filter(Self::fits_record)
    }

    /// Starts the members' sessions. A group that was stored without a leader has come from a consumer group, and
    /// still has to assign the partitions of the members that left that.
    pub fn resume(&mut self, step: &Step<'_>) {
        self.renew_sessions(step.now);
        if self.state == GroupState::Stable && self.leader.is_none() {
            self.prepare_rebalance(None, step);
        }
    }
}
