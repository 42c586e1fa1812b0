//! What a producer's threads have in common.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex};

use super::ProducerBuilder;
use super::lane::Lane;
use crate::client::{ProducerIdentity, Topic};
use crate::protocol::types::{Error, Offset};

pub struct Shared {
    pub settings: ProducerBuilder,
    /// For its name and id; the lanes know the leaders.
    pub topic: Arc<Topic>,
    pub identity: Option<ProducerIdentity>,
    pub state: Mutex<State>,
    /// Links wait for this.
    pub has_work: Condvar,
    /// Senders wait for this.
    pub has_room: Condvar,
    /// The supervisor waits for this.
    pub has_trouble: Condvar,
}

#[derive(Default)]
pub struct State {
    /// By partition number.
    pub lanes: Vec<Lane>,
    /// The leaders that have a thread.
    pub links: BTreeSet<Arc<str>>,
    pub buffered_bytes: usize,
    pub acknowledged: u64,
    /// Callers that wait for a flush or for room. No batch lingers meanwhile.
    pub waiters: usize,
    /// Where records without a key go, and how much has gone there since it was chosen.
    pub sticky_lane: usize,
    pub sticky_bytes: usize,
    /// The first one. No record is taken after it, so no partition gets a gap.
    pub failure: Option<Error>,
    pub is_closed: bool,
}

impl Shared {
    /// Takes in what became of a lane's first batch in flight, unless it was given up meanwhile.
    pub fn settle(&self, state: &mut State, (index, round): (usize, u64), outcome: Result<Offset, Error>) {
        let lane = &mut state.lanes[index];
        match outcome {
            _ if lane.round != round => {}
            Ok(offset) => {
                let (records, size_bytes) = lane.acknowledge(offset, self.identity.is_some());
                state.acknowledged += records as u64;
                state.buffered_bytes -= size_bytes;
                self.has_room.notify_all();
            }
            Err(error) if error.is_retriable() => {
                lane.trouble = Some(error);
                lane.redirect(None);
                self.has_trouble.notify_one();
            }
            Err(error) => self.fail(state, index, error),
        }
    }

    /// The other lanes still deliver what they hold.
    pub fn fail(&self, state: &mut State, index: usize, error: Error) {
        state.buffered_bytes -= state.lanes[index].fail(&error);
        state.failure.get_or_insert(error);
        self.has_room.notify_all();
    }
}
