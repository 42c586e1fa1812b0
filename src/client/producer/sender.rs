//! A thread for each leader: it sends the batches that are due, and reads the responses.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::MetadataRequest;

use super::partition_queue::{MAX_IN_FLIGHT, SealedBatch};
use super::shared::{ProducerState, SharedProducer};
use crate::client::threads::{lock, wait};
use crate::client::{Acks, BrokerConnection, PartitionBatch, PendingProduce};
use crate::protocol::types::{Error, Offset};

/// A request takes no further batch once it holds this much.
const TARGET_REQUEST_BYTES: usize = 1 << 20;
const UNKNOWN_OFFSET: Offset = Offset(-1);
/// With `acks=0` no response shows that the broker has closed a connection, so one that was idle is tried first.
const PROBE_AFTER: Duration = Duration::from_millis(100);

/// A partition's index, and its queue's `attempt` at the time of sending.
type SendAttempt = (usize, u64);

pub struct LeaderSender {
    shared: Arc<SharedProducer>,
    leader: Arc<str>,
    connection: Option<BrokerConnection>,
    sent_at: Instant,
    in_flight: VecDeque<(PendingProduce, Vec<SendAttempt>)>,
    /// The partition that is checked first. It rotates so that none starves.
    first_partition: usize,
}

enum SenderStep {
    Send(Vec<(SendAttempt, SealedBatch)>),
    Receive,
    End,
}

impl LeaderSender {
    pub fn new(shared: Arc<SharedProducer>, leader: Arc<str>) -> Self {
        Self {
            shared,
            leader,
            connection: None,
            sent_at: Instant::now(),
            in_flight: VecDeque::new(),
            first_partition: 0,
        }
    }

    /// Runs until the broker leads no partition, or the connection fails.
    pub fn run(mut self) {
        let error = loop {
            let outcome = match self.next_step() {
                SenderStep::Send(due_batches) => self.send(due_batches),
                SenderStep::Receive => self.receive(),
                SenderStep::End => return,
            };
            if let Err(error) = outcome {
                break error;
            }
        };
        let mut state = lock(&self.shared.state);
        state.sender_threads.remove(&self.leader);
        for index in 0..state.queues.len() {
            let queue = &state.queues[index];
            if queue.leader.as_ref() == Some(&self.leader) {
                let send_attempt = (index, queue.attempt);
                self.shared.complete(&mut state, send_attempt, Err(error.clone()));
            }
        }
    }

    fn next_step(&mut self) -> SenderStep {
        let shared = self.shared.clone();
        let mut state = lock(&shared.state);
        loop {
            if state.is_closed
                || !state.queues.iter().any(|queue| queue.leader.as_ref() == Some(&self.leader))
            {
                state.sender_threads.remove(&self.leader);
                return SenderStep::End;
            }
            let must_drain = self.connection.as_ref().is_some_and(BrokerConnection::is_login_renewal_due);
            if self.in_flight.len() == MAX_IN_FLIGHT || must_drain && !self.in_flight.is_empty() {
                return SenderStep::Receive;
            }
            match self.take_due_batches(&mut state) {
                (due_batches, _) if !due_batches.is_empty() => return SenderStep::Send(due_batches),
                _ if !self.in_flight.is_empty() => return SenderStep::Receive,
                (_, soonest) => state = wait(&shared.has_work, state, soonest),
            }
        }
    }

    /// Takes a batch from each partition that has one due, and returns how soon the next will be due.
    fn take_due_batches(
        &mut self,
        state: &mut ProducerState,
    ) -> (Vec<(SendAttempt, SealedBatch)>, Option<Duration>) {
        let linger = if state.waiters > 0 { Duration::ZERO } else { self.shared.settings.linger };
        let (mut due_batches, mut request_bytes, mut soonest) = (Vec::new(), 0, None::<Duration>);
        for index in (self.first_partition..state.queues.len()).chain(0..self.first_partition) {
            if request_bytes >= TARGET_REQUEST_BYTES {
                self.first_partition = index;
                break;
            }
            let queue = &mut state.queues[index];
            match queue.due_in(linger).filter(|_| queue.leader.as_ref() == Some(&self.leader)) {
                Some(Duration::ZERO) => {
                    let (sealed, size_bytes) = queue.take_due();
                    request_bytes += size_bytes;
                    due_batches.push(((index, queue.attempt), sealed));
                }
                Some(later) => soonest = Some(soonest.map_or(later, |soonest| soonest.min(later))),
                None => {}
            }
        }
        (due_batches, soonest)
    }

    fn send(&mut self, due_batches: Vec<(SendAttempt, SealedBatch)>) -> Result<(), Error> {
        let SharedProducer { settings, topic, .. } = &*self.shared;
        if matches!(settings.acks, Acks::None) && self.sent_at.elapsed() >= PROBE_AFTER {
            self.connection.take_if(|it| it.call(&MetadataRequest::default()).is_err());
        }
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(BrokerConnection::open(&self.leader, &settings.client.options)?),
        };
        if self.in_flight.is_empty() {
            connection.renew_login_if_due()?;
        }
        let (mut send_attempts, mut batches) = (Vec::new(), Vec::new());
        for (send_attempt, sealed) in due_batches {
            batches.push(PartitionBatch { partition: send_attempt.0 as i32, bytes: (**sealed).clone()? });
            send_attempts.push(send_attempt);
        }
        self.sent_at = Instant::now();
        match connection.sender.produce(topic, settings.acks, &batches)? {
            Some(pending) => self.in_flight.push_back((pending, send_attempts)),
            None => self.complete(send_attempts, std::iter::repeat(Ok(UNKNOWN_OFFSET))),
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<(), Error> {
        let (pending, send_attempts) = self.in_flight.pop_front().expect("a request is in flight");
        let connection = self.connection.as_mut().expect("its request was sent");
        let outcomes = connection.receiver.receive_produce(&self.shared.topic, pending)?;
        self.complete(send_attempts, outcomes.into_iter().map(|outcome| outcome.map_err(Error::from)));
        Ok(())
    }

    fn complete(
        &self,
        send_attempts: Vec<SendAttempt>,
        outcomes: impl Iterator<Item = Result<Offset, Error>>,
    ) {
        let mut state = lock(&self.shared.state);
        for (send_attempt, outcome) in send_attempts.into_iter().zip(outcomes) {
            self.shared.complete(&mut state, send_attempt, outcome);
        }
    }
}
