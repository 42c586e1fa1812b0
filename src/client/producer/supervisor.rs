//! The thread that keeps each partition's leader current, and fails batches that exceed the delivery timeout.

use std::sync::Arc;
use std::time::Duration;

use super::partition_queue::PartitionQueue;
use super::sender::LeaderSender;
use super::shared::{ProducerState, SharedProducer};
use crate::client::leader_cache::{LeaderCache, RESPONSE_OVERDUE_AFTER, no_leader};
use crate::client::threads::{lock, spawn, wait};
use crate::protocol::types::{Error, ErrorCode};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub fn run(shared: &Arc<SharedProducer>, mut leader_cache: LeaderCache) {
    let mut state = lock(&shared.state);
    while !state.is_closed {
        expire_batches(shared, &mut state);
        let is_urgent = state.queues.iter().any(|queue| {
            queue.leader.is_none() && queue.oldest_age().is_some()
                || queue.oldest_in_flight_age() > RESPONSE_OVERDUE_AFTER
        });
        let due_in = leader_cache.due_in(is_urgent);
        if !due_in.is_zero() {
            state = wait(&shared.needs_refresh, state, Some(due_in.min(CHECK_INTERVAL)));
            continue;
        }
        drop(state);
        let refreshed = leader_cache.refresh(is_urgent);
        state = lock(&shared.state);
        match refreshed.and_then(|()| apply_leaders(shared, &mut state, &leader_cache)) {
            Ok(()) => {}
            Err(error) if error.is_retriable() => {
                let lost = state.queues.iter_mut().filter(|queue| queue.leader.is_none());
                lost.for_each(|queue| queue.last_error = Some(error.clone()));
            }
            Err(error) => {
                (0..state.queues.len()).for_each(|index| shared.fail(&mut state, index, error.clone()))
            }
        }
    }
}

pub fn apply_leaders(
    shared: &Arc<SharedProducer>,
    state: &mut ProducerState,
    leader_cache: &LeaderCache,
) -> Result<(), Error> {
    state.queues.resize_with(leader_cache.leaders.len(), PartitionQueue::default);
    for (queue, leader) in state.queues.iter_mut().zip(&leader_cache.leaders) {
        if queue.leader != *leader {
            queue.restart_with_leader(leader.clone());
        }
        if let Some(leader) = leader.as_ref().filter(|leader| state.sender_threads.insert(Arc::clone(leader)))
        {
            let sender = LeaderSender::new(shared.clone(), leader.clone());
            spawn("ringlane-send", || sender.run())?;
        }
    }
    shared.has_work.notify_all();
    Ok(())
}

fn expire_batches(shared: &SharedProducer, state: &mut ProducerState) {
    let timeout = shared.settings.delivery_timeout;
    for index in 0..state.queues.len() {
        let (queue, partition) = (&state.queues[index], index as i32);
        if queue.oldest_age().is_some_and(|age| age > timeout.saturating_add(shared.settings.linger)) {
            let cause = queue.last_error.clone().unwrap_or_else(|| no_leader(&shared.topic, partition));
            let message = format!(
                "records for {} were not acknowledged within {timeout:?}, and may or may not be stored: {}",
                shared.topic.label(partition),
                cause.message()
            );
            shared.fail(state, index, Error::new(ErrorCode::RequestTimedOut, message));
        }
    }
}
