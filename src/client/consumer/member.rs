//! Membership of a consumer group, maintained by a thread that joins and sends heartbeats.
//!
//! The thread joins only when the consumer asks, between batches, so a partition is never revoked in the
//! middle of one.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use super::ConsumerBuilder;
use crate::client::ClusterClient;
use crate::client::requests::group_membership::{Generation, JoinSettings};
use crate::client::threads::{lock, spawn, wait};
use crate::protocol::types::{Error, ErrorCode, TopicName};

const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
struct MemberState {
    member_id: String,
    /// Set by the consumer, and cleared when `joined` is set.
    wants_to_join: bool,
    joined: Option<Result<(Generation, BTreeSet<i32>), Error>>,
    /// The consumer's generation is still the group's current one.
    is_current: bool,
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
        let join_settings = JoinSettings { group: group.clone(), topic, session_timeout, rebalance_timeout };
        let (cluster, shared) = (
            ClusterClient::connect_with_fast_failover(&settings.client)?,
            Arc::<SharedMemberState>::default(),
        );
        let member = Self { group, generation: None, shared: shared.clone() };
        spawn("ringlane-group", move || run_heartbeat_thread(&shared, cluster, &join_settings))?;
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
        let follows = |old: &Generation| {
            old.member_id == new.member_id && (0..=1).contains(&new.id.wrapping_sub(old.id))
        };
        let is_continuous = self.generation.as_ref().is_some_and(follows);
        self.generation = Some(new);
        Ok(AssignmentUpdate::Assigned { partitions, is_continuous })
    }

    pub fn is_current(&self) -> bool {
        let state = lock(&self.shared.state);
        state.is_current && state.joined.is_none()
    }

    /// Makes the consumer rejoin, unless a newer generation is already waiting to be picked up.
    pub fn request_rejoin(&self) {
        let mut state = lock(&self.shared.state);
        state.is_current &= state.joined.is_some();
    }

    /// Sends LeaveGroup once. If that fails, the group waits for the session timeout.
    pub fn leave(&self, cluster: &mut ClusterClient) {
        let mut state = lock(&self.shared.state);
        state.is_closed = true;
        let member_id = std::mem::take(&mut state.member_id);
        drop(state);
        self.shared.changed.notify_all();
        if !member_id.is_empty() {
            cluster.leave_group(&self.group, &member_id).ok();
        }
    }
}

/// Whether the error means that the group has rebalanced without this member, or is about to.
pub fn is_fenced(error: &Error) -> bool {
    [ErrorCode::RebalanceInProgress, ErrorCode::IllegalGeneration, ErrorCode::UnknownMemberId]
        .iter()
        .any(|code| code.code() == error.code())
}

fn run_heartbeat_thread(shared: &SharedMemberState, mut cluster: ClusterClient, settings: &JoinSettings) {
    let interval = (settings.session_timeout / 3).min(MAX_HEARTBEAT_INTERVAL);
    let (mut generation, mut last_heartbeat) = (None, Instant::now());
    let mut state = lock(&shared.state);
    while !state.is_closed {
        if state.wants_to_join {
            drop(state);
            let Some(joined) = join(shared, &mut cluster, settings).transpose() else { return };
            generation = joined.as_ref().ok().map(|(generation, _)| generation.clone());
            state = lock(&shared.state);
            (state.wants_to_join, state.is_current, state.joined) = (false, joined.is_ok(), Some(joined));
            shared.changed.notify_all();
            last_heartbeat = Instant::now();
        } else if let Some(current) = generation.as_ref().filter(|_| last_heartbeat.elapsed() >= interval) {
            drop(state);
            let outcome = cluster.heartbeat(&settings.group, current);
            // During a rebalance heartbeats go on, and keep the session until the consumer has finished its batch.
            if outcome.as_ref().is_err_and(|error| {
                matches!(error.code(), Some(ErrorCode::UnknownMemberId | ErrorCode::IllegalGeneration))
            }) {
                generation = None;
            }
            state = lock(&shared.state);
            state.is_current &= outcome.is_ok();
            last_heartbeat = Instant::now();
        } else {
            let due_in = generation.as_ref().map(|_| interval.saturating_sub(last_heartbeat.elapsed()));
            state = wait(&shared.changed, state, due_in);
        }
    }
}

/// `None` if the consumer has closed meanwhile.
fn join(
    shared: &SharedMemberState,
    cluster: &mut ClusterClient,
    settings: &JoinSettings,
) -> Result<Option<(Generation, BTreeSet<i32>)>, Error> {
    /// A group that keeps rebalancing causes an error instead of an endless wait.
    const MAX_ROUNDS: usize = 32;
    let mut member_id = lock(&shared.state).member_id.clone();
    for _ in 0..MAX_ROUNDS {
        let outcome = cluster.join_group(settings, &mut member_id);
        let mut state = lock(&shared.state);
        if state.is_closed {
            drop(state);
            cluster.leave_group(&settings.group, &member_id).ok();
            return Ok(None);
        }
        state.member_id.clone_from(&member_id);
        match outcome.map_err(Error::from) {
            Err(error) if is_fenced(&error) || error.code() == ErrorCode::MemberIdRequired.code() => {}
            outcome => return outcome.map(Some),
        }
    }
    let problem = format!("group {:?} rebalanced {MAX_ROUNDS} times without becoming stable", settings.group);
    Err(Error::new(ErrorCode::RebalanceInProgress, problem))
}
