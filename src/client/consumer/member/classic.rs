//! A member's thread under the classic protocol. It joins only when the consumer asks.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{SharedMemberState, is_fenced};
use crate::client::ClusterClient;
use crate::client::requests::group_membership::{Generation, JoinSettings};
use crate::client::threads::{lock, wait};
use crate::protocol::types::{Error, ErrorCode};

const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

pub(super) fn run(shared: &SharedMemberState, mut cluster: ClusterClient, settings: &JoinSettings) {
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
            Err(error) if is_fenced(&error) || error.error_code() == ErrorCode::MemberIdRequired => {}
            outcome => return outcome.map(Some),
        }
    }
    let problem = format!("group {:?} rebalanced {MAX_ROUNDS} times without becoming stable", settings.group);
    Err(Error::new(ErrorCode::RebalanceInProgress, problem))
}
