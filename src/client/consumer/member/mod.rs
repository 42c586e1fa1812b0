//! Membership of a consumer group, maintained by a thread that joins and sends heartbeats.
//!
//! The consumer picks up a new assignment between batches, so a partition is never revoked in the middle of one.

mod classic;
mod server_assigned;

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::{ConsumerBuilder, GroupProtocol};
use crate::client::ClusterClient;
use crate::client::requests::group_membership::{Generation, JoinSettings};
use crate::client::threads::{lock, spawn, wait};
use crate::protocol::types::{Error, ErrorCode, TopicName};

#[derive(Default)]
struct MemberState {
    member_id: String,
    /// Set by the consumer, and cleared when `joined` is set.
    wants_to_join: bool,
    joined: Option<Result<(Generation, BTreeSet<i32>), Error>>,
    /// The consumer's generation is still the group's current one.
    is_current: bool,
    /// Under the consumer protocol, the member may yet get partitions that others hold.
    is_awaiting_others: bool,
    is_closed: bool,
}

#[derive(Default)]
struct SharedMemberState {
    state: Mutex<MemberState>,
    changed: Condvar,
}

pub struct GroupMember {
    pub group: String,
    /// The generation in which the consumer got its partitions.
    pub generation: Option<Generation>,
    protocol: GroupProtocol,
    shared: Arc<SharedMemberState>,
}

pub enum AssignmentUpdate {
    Unchanged,
    Joining,
    Assigned {
        partitions: BTreeSet<i32>,
        /// No generation was missed, so no other member has read the partitions that this one keeps.
        is_continuous: bool,
    },
}

impl GroupMember {
    pub fn start(settings: &ConsumerBuilder, group: String, topic: TopicName) -> Result<Self, Error> {
        let (session_timeout, rebalance_timeout) = (settings.session_timeout, settings.rebalance_timeout);
        let join_settings = JoinSettings {
            group: group.clone(),
            topic,
            session_timeout,
            rebalance_timeout,
            awaits_stable_group: settings.until_end,
        };
        let (cluster, shared) = (
            ClusterClient::connect_with_fast_failover(&settings.client)?,
            Arc::<SharedMemberState>::default(),
        );
        let protocol = settings.group_protocol;
        let member = Self { group, generation: None, protocol, shared: shared.clone() };
        let run = if protocol == GroupProtocol::Classic { classic::run } else { server_assigned::run };
        spawn("ringlane-group", move || run(&shared, cluster, &join_settings))?;
        Ok(member)
    }

    /// Starts a join if one is needed, and waits up to `timeout` for its result.
    pub fn poll_assignment(&mut self, timeout: Duration) -> Result<AssignmentUpdate, Error> {
        let mut state = lock(&self.shared.state);
        if state.joined.is_none() {
            if state.is_current {
                return Ok(AssignmentUpdate::Unchanged);
            }
            if !std::mem::replace(&mut state.wants_to_join, true) {
                self.shared.changed.notify_all();
            }
            state = wait(&self.shared.changed, state, Some(timeout));
        }
        let Some((new, partitions)) = state.joined.take().transpose()? else {
            return Ok(AssignmentUpdate::Joining);
        };
        self.shared.changed.notify_all();
        // Under the consumer protocol, a member that has lost its partitions gets a new id.
        let follows = |old: &Generation| {
            old.member_id == new.member_id
                && (self.protocol == GroupProtocol::Consumer
                    || (0..=1).contains(&new.id.wrapping_sub(old.id)))
        };
        let is_continuous = self.generation.as_ref().is_some_and(follows);
        self.generation = Some(new);
        Ok(AssignmentUpdate::Assigned { partitions, is_continuous })
    }

    pub fn is_current(&self) -> bool {
        let state = lock(&self.shared.state);
        state.is_current && state.joined.is_none() && !state.is_awaiting_others
    }

    /// Makes the consumer rejoin, unless a newer generation is already waiting to be picked up. Under the consumer
    /// protocol, the next heartbeat shows whether anything has changed.
    pub fn request_rejoin(&self) {
        let mut state = lock(&self.shared.state);
        state.is_current &= state.joined.is_some() || self.protocol == GroupProtocol::Consumer;
    }

    /// Tries once. If that fails, the group waits for the session timeout.
    pub fn leave(&self, cluster: &mut ClusterClient) {
        let mut state = lock(&self.shared.state);
        state.is_closed = true;
        let member_id = std::mem::take(&mut state.member_id);
        drop(state);
        self.shared.changed.notify_all();
        match self.protocol {
            _ if member_id.is_empty() => {}
            GroupProtocol::Classic => drop(cluster.leave_group(&self.group, &member_id)),
            GroupProtocol::Consumer => cluster.leave_consumer_group(&self.group, &member_id),
        }
    }
}

/// Whether the error means that the group has rebalanced without this member, or is about to.
pub fn is_fenced(error: &Error) -> bool {
    [
        ErrorCode::RebalanceInProgress,
        ErrorCode::IllegalGeneration,
        ErrorCode::UnknownMemberId,
        ErrorCode::StaleMemberEpoch,
    ]
    .contains(&error.error_code())
}
