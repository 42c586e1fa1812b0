//! A place in a consumer group, held by a thread that joins and sends heartbeats.
//!
//! It joins only when the consumer asks, between batches, so a partition is never given up in the middle of one.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use super::ConsumerBuilder;
use crate::client::Cluster;
use crate::client::membership::{Generation, Terms};
use crate::client::threads::{lock, spawn, wait};
use crate::protocol::types::{Error, ErrorCode, TopicName};

const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
struct State {
    member_id: String,
    /// Set by the consumer, and cleared with the outcome.
    wants_to_join: bool,
    joined: Option<Result<(Generation, BTreeSet<i32>), Error>>,
    /// The consumer's generation still stands.
    is_current: bool,
    is_closed: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct Member {
    pub group: String,
    /// The one in which the consumer got its partitions.
    pub generation: Option<Generation>,
    shared: Arc<Shared>,
}

pub enum Standing {
    Unchanged,
    Joining,
    Assigned {
        partitions: BTreeSet<i32>,
        /// No generation was missed, so nobody else has read the partitions that it had before.
        is_unbroken: bool,
    },
}

impl Member {
    pub fn start(settings: &ConsumerBuilder, group: String, topic: TopicName) -> Result<Self, Error> {
        let (session_timeout, rebalance_timeout) = (settings.session_timeout, settings.rebalance_timeout);
        let terms = Terms { group: group.clone(), topic, session_timeout, rebalance_timeout };
        let (cluster, shared) = (Cluster::watchful(&settings.client)?, Arc::<Shared>::default());
        let member = Self { group, generation: None, shared: shared.clone() };
        spawn("ringlane-group", move || keep_membership(&shared, cluster, &terms))?;
        Ok(member)
    }

    /// Joins if that is due, and waits up to `timeout` for the outcome.
    pub fn standing(&mut self, timeout: Duration) -> Result<Standing, Error> {
        let mut state = lock(&self.shared.state);
        if state.joined.is_none() {
            if state.is_current {
                return Ok(Standing::Unchanged);
            }
            if !std::mem::replace(&mut state.wants_to_join, true) {
                self.shared.changed.notify_all();
            }
            state = wait(&self.shared.changed, state, Some(timeout));
        }
        let Some((new, partitions)) = state.joined.take().transpose()? else { return Ok(Standing::Joining) };
        let follows = |old: &Generation| {
            old.member_id == new.member_id && (0..=1).contains(&new.id.wrapping_sub(old.id))
        };
        let is_unbroken = self.generation.as_ref().is_some_and(follows);
        self.generation = Some(new);
        Ok(Standing::Assigned { partitions, is_unbroken })
    }

    pub fn is_current(&self) -> bool {
        let state = lock(&self.shared.state);
        state.is_current && state.joined.is_none()
    }

    /// Ends the consumer's generation, unless a newer one already waits to be taken.
    pub fn join_again(&self) {
        let mut state = lock(&self.shared.state);
        state.is_current &= state.joined.is_some();
    }

    /// Tries once. Otherwise the group waits for the session to end.
    pub fn leave(&self, cluster: &mut Cluster) {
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

/// Whether the group has gone on without this member, or is about to.
pub fn is_fenced(error: &Error) -> bool {
    [ErrorCode::RebalanceInProgress, ErrorCode::IllegalGeneration, ErrorCode::UnknownMemberId]
        .iter()
        .any(|code| code.code() == error.code())
}

fn keep_membership(shared: &Shared, mut cluster: Cluster, terms: &Terms) {
    let interval = (terms.session_timeout / 3).min(MAX_HEARTBEAT_INTERVAL);
    let (mut generation, mut heard) = (None, Instant::now());
    let mut state = lock(&shared.state);
    while !state.is_closed {
        if state.wants_to_join {
            drop(state);
            let Some(joined) = join(shared, &mut cluster, terms).transpose() else { return };
            generation = joined.as_ref().ok().map(|(generation, _)| generation.clone());
            state = lock(&shared.state);
            (state.wants_to_join, state.is_current, state.joined) = (false, joined.is_ok(), Some(joined));
            shared.changed.notify_all();
            heard = Instant::now();
        } else if let Some(current) = generation.as_ref().filter(|_| heard.elapsed() >= interval) {
            drop(state);
            let outcome = cluster.heartbeat(&terms.group, current);
            // During a rebalance heartbeats go on, and keep the session until the consumer has finished its batch.
            if outcome.as_ref().is_err_and(|error| {
                matches!(error.code(), Some(ErrorCode::UnknownMemberId | ErrorCode::IllegalGeneration))
            }) {
                generation = None;
            }
            state = lock(&shared.state);
            state.is_current &= outcome.is_ok();
            heard = Instant::now();
        } else {
            let due_in = generation.as_ref().map(|_| interval.saturating_sub(heard.elapsed()));
            state = wait(&shared.changed, state, due_in);
        }
    }
}

/// `None` if the consumer has closed meanwhile.
fn join(
    shared: &Shared,
    cluster: &mut Cluster,
    terms: &Terms,
) -> Result<Option<(Generation, BTreeSet<i32>)>, Error> {
    /// A group that never settles is reported, and not waited for.
    const MAX_ROUNDS: usize = 32;
    let mut member_id = lock(&shared.state).member_id.clone();
    for _ in 0..MAX_ROUNDS {
        let outcome = cluster.join_group(terms, &mut member_id);
        let mut state = lock(&shared.state);
        if state.is_closed {
            drop(state);
            cluster.leave_group(&terms.group, &member_id).ok();
            return Ok(None);
        }
        state.member_id.clone_from(&member_id);
        match outcome.map_err(Error::from) {
            Err(error) if is_fenced(&error) || error.code() == ErrorCode::MemberIdRequired.code() => {}
            outcome => return outcome.map(Some),
        }
    }
    let problem = format!("group {:?} rebalanced {MAX_ROUNDS} times without settling", terms.group);
    Err(Error::new(ErrorCode::RebalanceInProgress, problem))
}
