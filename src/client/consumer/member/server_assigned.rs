//! A member's thread under the consumer protocol (KIP-848). It gives a partition up only once the consumer
//! has picked up an assignment without it, and reading goes on meanwhile.

use std::time::Instant;

use uuid::Uuid;

use super::SharedMemberState;
use crate::client::network::sasl::random;
use crate::client::requests::consumer_group::Assignment;
use crate::client::requests::group_membership::{Generation, JoinSettings};
use crate::client::threads::{lock, wait};
use crate::client::{ClientError, ClusterClient};

pub(super) fn run(shared: &SharedMemberState, mut cluster: ClusterClient, settings: &JoinSettings) {
    loop {
        let mut state = lock(&shared.state);
        // A consumer that has stopped polling must not be given partitions again.
        while !state.wants_to_join && !state.is_closed {
            state = wait(&shared.changed, state, None);
        }
        if state.is_closed {
            return;
        }
        let member_id = Uuid::from_bytes(random()).to_string();
        state.member_id.clone_from(&member_id);
        drop(state);
        let outcome = stay_member(shared, &mut cluster, settings, member_id.clone());
        let mut state = lock(&shared.state);
        // An error after the join leads to a new one, and the consumer hears only of a join that fails.
        let failure = outcome.err().filter(|_| state.wants_to_join);
        (state.wants_to_join, state.is_current, state.joined) =
            (false, false, failure.map(|it| Err(it.into())));
        drop(state);
        shared.changed.notify_all();
        // A heartbeat may have overtaken the consumer's own leaving, or the group may still wait for this id.
        cluster.leave_consumer_group(&settings.group, &member_id);
    }
}

/// Returns `Ok` when the consumer has closed.
fn stay_member(
    shared: &SharedMemberState,
    cluster: &mut ClusterClient,
    settings: &JoinSettings,
    member_id: String,
) -> Result<(), ClientError> {
    let mut member = Generation { id: 0, member_id: member_id.into() };
    let (mut owned, mut offered) = (Assignment::new(), Assignment::new());
    loop {
        let result = cluster.consumer_heartbeat(settings, &member, &owned)?;
        let (answered_at, mut state) = (Instant::now(), lock(&shared.state));
        if result.epoch != member.id || result.assignment.as_ref().is_some_and(|it| *it != offered) {
            (member.id, offered) = (result.epoch, result.assignment.unwrap_or(offered));
            owned.extend(&offered);
            state.is_awaiting_others = settings.awaits_stable_group;
            let partitions = offered.iter().map(|&(_, index)| index).collect();
            (state.wants_to_join, state.is_current, state.joined) =
                (false, true, Some(Ok((member.clone(), partitions))));
            shared.changed.notify_all();
        }
        if state.is_awaiting_others {
            drop(state);
            let is_stable = cluster.is_stable_at(&settings.group, member.id)?;
            state = lock(&shared.state);
            state.is_awaiting_others = !is_stable;
        }
        loop {
            if state.is_closed {
                return Ok(());
            }
            if state.joined.is_none() && owned != offered {
                break owned.clone_from(&offered);
            }
            let Some(left) = result.interval.checked_sub(answered_at.elapsed()) else { break };
            state = wait(&shared.changed, state, Some(left));
        }
    }
}
