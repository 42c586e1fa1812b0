//! The thread that points each lane at its leader, and ends what has been tried for too long.

use std::sync::Arc;
use std::time::Duration;

use super::lane::Lane;
use super::link::Link;
use super::shared::{Shared, State};
use crate::client::directory::{Directory, OVERDUE, no_leader};
use crate::client::threads::{lock, spawn, wait};
use crate::protocol::types::{Error, ErrorCode};

const TICK: Duration = Duration::from_millis(100);

pub fn run(shared: &Arc<Shared>, mut directory: Directory) {
    let mut state = lock(&shared.state);
    while !state.is_closed {
        expire(shared, &mut state);
        let is_in_doubt = state.lanes.iter().any(|lane| {
            lane.leader.is_none() && lane.oldest_age().is_some() || lane.unanswered_for() > OVERDUE
        });
        let due_in = directory.due_in(is_in_doubt);
        if !due_in.is_zero() {
            state = wait(&shared.has_trouble, state, Some(due_in.min(TICK)));
            continue;
        }
        drop(state);
        let refreshed = directory.refresh(is_in_doubt);
        state = lock(&shared.state);
        match refreshed.and_then(|()| follow(shared, &mut state, &directory)) {
            Ok(()) => {}
            Err(error) if error.is_retriable() => {
                let lost = state.lanes.iter_mut().filter(|lane| lane.leader.is_none());
                lost.for_each(|lane| lane.trouble = Some(error.clone()));
            }
            Err(error) => {
                (0..state.lanes.len()).for_each(|index| shared.fail(&mut state, index, error.clone()))
            }
        }
    }
}

pub fn follow(shared: &Arc<Shared>, state: &mut State, directory: &Directory) -> Result<(), Error> {
    state.lanes.resize_with(directory.leaders.len(), Lane::default);
    for (lane, leader) in state.lanes.iter_mut().zip(&directory.leaders) {
        if lane.leader != *leader {
            lane.redirect(leader.clone());
        }
        if let Some(leader) = leader.as_ref().filter(|leader| state.links.insert(Arc::clone(leader))) {
            let link = Link::new(shared.clone(), leader.clone());
            spawn("ringlane-send", || link.run())?;
        }
    }
    shared.has_work.notify_all();
    Ok(())
}

fn expire(shared: &Shared, state: &mut State) {
    let timeout = shared.settings.delivery_timeout;
    for index in 0..state.lanes.len() {
        let (lane, partition) = (&state.lanes[index], index as i32);
        if lane.oldest_age().is_some_and(|age| age > timeout.saturating_add(shared.settings.linger)) {
            let cause = lane.trouble.clone().unwrap_or_else(|| no_leader(&shared.topic, partition));
            let message = format!(
                "records for {} were not acknowledged within {timeout:?}, and may or may not be stored: {}",
                shared.topic.label(partition),
                cause.message()
            );
            shared.fail(state, index, Error::new(ErrorCode::RequestTimedOut, message));
        }
    }
}
