//! A thread for each leader: it sends the batches that are due, and reads the replies.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::lane::{MAX_IN_FLIGHT, Parcel};
use super::shared::{Shared, State};
use crate::client::threads::{lock, wait};
use crate::client::{Connection, PartitionBatch, PendingProduce};
use crate::protocol::types::{Error, Offset};

/// A request takes no further batch once it holds this much.
const REQUEST_BYTES: usize = 1 << 20;
const UNKNOWN_OFFSET: Offset = Offset(-1);

/// A lane, and its round at the time of sending.
type Ticket = (usize, u64);

pub struct Link {
    shared: Arc<Shared>,
    leader: Arc<str>,
    connection: Option<Connection>,
    in_flight: VecDeque<(PendingProduce, Vec<Ticket>)>,
    /// The lane that is looked at first, so that none starves.
    turn: usize,
}

enum Step {
    Send(Vec<(Ticket, Parcel)>),
    Receive,
    End,
}

impl Link {
    pub fn new(shared: Arc<Shared>, leader: Arc<str>) -> Self {
        Self { shared, leader, connection: None, in_flight: VecDeque::new(), turn: 0 }
    }

    /// Ends when its broker leads nothing, or with its connection.
    pub fn run(mut self) {
        let error = loop {
            let outcome = match self.next_step() {
                Step::Send(parcels) => self.send(parcels),
                Step::Receive => self.receive(),
                Step::End => return,
            };
            if let Err(error) = outcome {
                break error;
            }
        };
        let mut state = lock(&self.shared.state);
        state.links.remove(&self.leader);
        for index in 0..state.lanes.len() {
            let lane = &state.lanes[index];
            if lane.leader.as_ref() == Some(&self.leader) {
                let ticket = (index, lane.round);
                self.shared.settle(&mut state, ticket, Err(error.clone()));
            }
        }
    }

    fn next_step(&mut self) -> Step {
        let shared = self.shared.clone();
        let mut state = lock(&shared.state);
        loop {
            if state.is_closed || !state.lanes.iter().any(|lane| lane.leader.as_ref() == Some(&self.leader)) {
                state.links.remove(&self.leader);
                return Step::End;
            }
            if self.in_flight.len() == MAX_IN_FLIGHT {
                return Step::Receive;
            }
            match self.gather(&mut state) {
                (parcels, _) if !parcels.is_empty() => return Step::Send(parcels),
                _ if !self.in_flight.is_empty() => return Step::Receive,
                (_, soonest) => state = wait(&shared.has_work, state, soonest),
            }
        }
    }

    /// A batch from each lane that has one due, and how soon another will be.
    fn gather(&mut self, state: &mut State) -> (Vec<(Ticket, Parcel)>, Option<Duration>) {
        let linger = if state.waiters > 0 { Duration::ZERO } else { self.shared.settings.linger };
        let (mut parcels, mut request_bytes, mut soonest) = (Vec::new(), 0, None::<Duration>);
        for index in (self.turn..state.lanes.len()).chain(0..self.turn) {
            if request_bytes >= REQUEST_BYTES {
                self.turn = index;
                break;
            }
            let lane = &mut state.lanes[index];
            match lane.due_in(linger).filter(|_| lane.leader.as_ref() == Some(&self.leader)) {
                Some(Duration::ZERO) => {
                    let (parcel, size_bytes) = lane.take_due();
                    request_bytes += size_bytes;
                    parcels.push(((index, lane.round), parcel));
                }
                Some(later) => soonest = Some(soonest.map_or(later, |soonest| soonest.min(later))),
                None => {}
            }
        }
        (parcels, soonest)
    }

    fn send(&mut self, parcels: Vec<(Ticket, Parcel)>) -> Result<(), Error> {
        let Shared { settings, topic, .. } = &*self.shared;
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(Connection::open(&self.leader, &settings.client.options)?),
        };
        let (mut tickets, mut batches) = (Vec::new(), Vec::new());
        for (ticket, parcel) in parcels {
            batches.push(PartitionBatch { partition: ticket.0 as i32, bytes: (**parcel).clone()? });
            tickets.push(ticket);
        }
        match connection.sender.produce(topic, settings.acks, &batches)? {
            Some(pending) => self.in_flight.push_back((pending, tickets)),
            None => self.settle(tickets, std::iter::repeat(Ok(UNKNOWN_OFFSET))),
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<(), Error> {
        let (pending, tickets) = self.in_flight.pop_front().expect("a reply is due");
        let connection = self.connection.as_mut().expect("its request was sent");
        let outcomes = connection.receiver.produced(&self.shared.topic, pending)?;
        self.settle(tickets, outcomes.into_iter().map(|outcome| outcome.map_err(Error::from)));
        Ok(())
    }

    fn settle(&self, tickets: Vec<Ticket>, outcomes: impl Iterator<Item = Result<Offset, Error>>) {
        let mut state = lock(&self.shared.state);
        for (ticket, outcome) in tickets.into_iter().zip(outcomes) {
            self.shared.settle(&mut state, ticket, outcome);
        }
    }
}
