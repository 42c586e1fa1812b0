//! The queue of producers' batches in front of a leader's log.
//!
//! Batches are stored in the order in which they were queued. All that arrive during a write go out as
//! the next one, with no timer. The queue is bounded by the request memory that its senders hold.

use std::collections::VecDeque;
use std::rc::Rc;

use super::{CONFIRM_WITHIN, Partition, PartitionError};
use crate::config::TopicKind;
use crate::protocol::record::{BatchHeader, VerifiedBatch};
use crate::protocol::types::{ErrorCode, Offset};
use crate::replication::transaction_verification::Proof;
use crate::runtime::io::{Instant, oneshot};
use crate::storage::log::{Appended, LogError};
use crate::storage::producer_state::Predecessor;

#[derive(Clone, Copy)]
pub enum Acks {
    Leader,
    /// Every in-sync replica, by this time.
    All(Instant),
}

pub struct Stored {
    pub appended: Appended,
    pub log_start: Offset,
}

pub type Receipt = oneshot::Sender<Result<Stored, PartitionError>>;

struct Waiter {
    acks: Acks,
    receipt: Receipt,
    /// Whether its batch may be the first of a producer whose sequence is not known.
    may_start: bool,
}

#[derive(Default)]
pub(super) struct Queue {
    /// Those that the writer has yet to take.
    batches: Vec<VerifiedBatch>,
    /// Also of the batches that it has taken, so that a disk that hangs holds up no answer. `None` once answered.
    waiters: VecDeque<Option<Waiter>>,
}

impl Partition {
    /// Queues a client's batch. `verified` is what its transaction's coordinator said, if it was asked.
    pub fn produce(
        self: &Rc<Self>,
        batch: VerifiedBatch,
        verified: Result<Option<Proof>, PartitionError>,
        predecessor: Predecessor,
        acks: Acks,
        receipt: Receipt,
    ) {
        let header = batch.header();
        let admitted = verified.and_then(|proof| {
            self.check_replicas(acks)?;
            header.transaction().map_or(Ok(()), |producer| self.admit_write(producer, proof))
        });
        let may_start = self.note_arrival(header, predecessor);
        match admitted {
            Ok(()) => self.enqueue(batch, Waiter { acks, receipt, may_start }),
            Err(error) => {
                self.note_refusal(header, error.code());
                drop(receipt.send(Err(error)));
            }
        }
    }

    fn lacks_sequence_of(&self, batch: &BatchHeader) -> bool {
        batch.has_producer() && self.log().is_ok_and(|log| !log.knows_sequence_of(batch.producer_id))
    }

    /// Whether the batch may be its producer's first.
    fn note_arrival(&self, batch: &BatchHeader, predecessor: Predecessor) -> bool {
        #[cfg(test)]
        if self.planted_bug.get() == Some(crate::protocol::types::PlantedBug::AcceptAnyFirstSequence) {
            return true;
        }
        if !self.lacks_sequence_of(batch) {
            return batch.base_sequence == 0;
        }
        self.leading(|leader| leader.first_batches.arrive(batch, predecessor, self.io.now())).unwrap_or(false)
    }

    fn note_refusal(&self, batch: &BatchHeader, code: ErrorCode) {
        if code.is_retriable() && self.lacks_sequence_of(batch) {
            drop(self.leading(|leader| leader.first_batches.note_refusal(batch, self.io.now())));
        }
    }

    fn check_replicas(&self, acks: Acks) -> Result<(), PartitionError> {
        let has_enough = self.serving(|leader| leader.rules.has_enough_replicas())?
            || matches!(acks, Acks::Leader) && !self.must_replicate();
        has_enough.then_some(()).ok_or(PartitionError::NotEnoughReplicas)
    }

    /// Whether `acks=1` has to mean all: another replica may lead by now, and what only this one has would be cut.
    fn must_replicate(&self) -> bool {
        self.rests_on_followers() && self.log().is_ok_and(|log| log.config().kind != TopicKind::Coordinator)
    }

    /// Queues a batch of the broker's own, such as a marker, which passes none of a client's checks.
    pub fn append(self: &Rc<Self>, batch: VerifiedBatch, acks: Acks, receipt: Receipt) {
        match self.check_replicas(acks) {
            Ok(()) => self.enqueue(batch, Waiter { acks, receipt, may_start: true }),
            Err(error) => drop(receipt.send(Err(error))),
        }
    }

    fn enqueue(self: &Rc<Self>, batch: VerifiedBatch, waiter: Waiter) {
        let mut queue = self.queue.borrow_mut();
        queue.batches.push(batch);
        queue.waiters.push_back(Some(waiter));
        if !self.is_writing.replace(true) {
            self.io.spawn("partition writer", self.clone().write_queue());
        }
    }

    /// Answers every batch that is queued or being written. Only the latter may still be stored.
    pub(super) fn dismiss_writers(&self) {
        self.fail_queued(usize::MAX, &PartitionError::NotLeader);
    }

    fn fail_queued(&self, count: usize, error: &PartitionError) {
        let mut queue = self.queue.borrow_mut();
        for Waiter { receipt, .. } in queue.waiters.iter_mut().take(count).filter_map(Option::take) {
            // A producer may have gone, here and below; nothing depends on its hearing.
            drop(receipt.send(Err(error.clone())));
        }
    }

    async fn write_queue(self: Rc<Self>) {
        let mut batches = Vec::new();
        loop {
            let _turn = self.turn.acquire(1).await;
            self.take_queued(&mut batches);
            if batches.is_empty() {
                break;
            }
            if let Err(error) = self.write_some(&mut batches).await {
                self.fail_queued(batches.len(), &error);
            }
        }
        self.queue.take();
        self.is_writing.set(false);
        self.changed.raise();
    }

    /// Adds what has arrived to `batches`, and drops those that have had their answer.
    fn take_queued(&self, batches: &mut Vec<VerifiedBatch>) {
        let queue = &mut *self.queue.borrow_mut();
        if batches.is_empty() {
            std::mem::swap(batches, &mut queue.batches);
        }
        batches.append(&mut queue.batches);
        let answered = queue.waiters.iter().take_while(|waiter| waiter.is_none()).count();
        batches.drain(..answered);
        queue.waiters.drain(..answered);
    }

    async fn write_some(self: &Rc<Self>, batches: &mut Vec<VerifiedBatch>) -> Result<(), PartitionError> {
        let (epoch, log) = (self.leader_epoch()?, self.log()?);
        let old_end = log.end_offset();
        let may_start =
            |index: usize| self.queue.borrow().waiters[index].as_ref().is_some_and(|it| it.may_start);
        let outcomes = log.append_screened(batches, epoch, may_start).await;
        let must_replicate = self.must_replicate();
        for (batch, outcome) in batches.drain(..outcomes.len()).zip(outcomes) {
            let waiter = self.queue.borrow_mut().waiters.pop_front().flatten();
            let Some(Waiter { mut acks, receipt, may_start }) = waiter else { continue };
            if must_replicate && matches!(acks, Acks::Leader) {
                acks = Acks::All(self.io.now() + CONFIRM_WITHIN);
            }
            match &outcome {
                Ok(_) if may_start => {
                    drop(self.leading(|leader| leader.first_batches.forget(batch.header())))
                }
                Ok(_) => {}
                Err(error) => self.note_refusal(batch.header(), error.code()),
            }
            match (outcome.map(|appended| Stored { appended, log_start: log.start_offset() }), acks) {
                // Also for a retry, whose first attempt may not have reached the followers yet.
                (Ok(stored), Acks::All(deadline)) => {
                    self.await_commit(batch.header(), stored, deadline, receipt)
                }
                // Clients take this as final, but a leader that was replaced unawares lacks their latest batches.
                (Err(refusal @ LogError::Sequence(_)), Acks::All(deadline))
                    if !refusal.code().is_retriable() && self.has_rivals() =>
                {
                    let partition = self.clone();
                    self.io.spawn("roll call", async move {
                        let confirmed = partition.confirm_leadership(epoch, deadline).await;
                        drop(receipt.send(confirmed.and(Err(refusal.into()))));
                    });
                }
                (outcome, _) => drop(receipt.send(outcome.map_err(PartitionError::from))),
            }
        }
        self.on_append(old_end, log.end_offset());
        Ok(())
    }
}
