//! The queue of producers' batches in front of a leader's log.
//!
//! Batches are stored in the order in which they were queued. All that arrive during a write go out as
//! the next one, with no timer. The queue is bounded by the request memory that its senders hold.

use std::rc::Rc;

use super::{Partition, PartitionError};
use crate::io::{Instant, oneshot};
use crate::log::{Appended, LogError};
use crate::producer::Predecessor;
use crate::record::{BatchHeader, VerifiedBatch};
use crate::txn::Proof;
use crate::types::{ErrorCode, Offset};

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
    batches: Vec<VerifiedBatch>,
    waiters: Vec<Waiter>,
}

impl Queue {
    fn append(&mut self, mut later: Self) {
        if self.batches.is_empty() {
            return *self = later;
        }
        self.batches.append(&mut later.batches);
        self.waiters.append(&mut later.waiters);
    }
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
        if self.planted_bug.get() == Some(crate::replication::PlantedBug::AcceptAnyFirstSequence) {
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
        let has_enough =
            self.leading(|leader| leader.rules.has_enough_replicas())? || matches!(acks, Acks::Leader);
        has_enough.then_some(()).ok_or(PartitionError::NotEnoughReplicas)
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
        queue.waiters.push(waiter);
        if !self.is_writing.replace(true) {
            self.io.spawn("partition writer", self.clone().write_queue());
        }
    }

    async fn write_queue(self: Rc<Self>) {
        let mut queue = Queue::default();
        loop {
            let _turn = self.turn.acquire(1).await;
            queue.append(self.queue.take());
            if queue.batches.is_empty() {
                break;
            }
            if let Err(error) = self.write_some(&mut queue).await {
                // A producer may have gone, here and below; nothing depends on its hearing.
                std::mem::take(&mut queue)
                    .waiters
                    .into_iter()
                    .for_each(|waiter| drop(waiter.receipt.send(Err(error.clone()))));
            }
        }
        self.is_writing.set(false);
        self.changed.raise();
    }

    async fn write_some(self: &Rc<Self>, queue: &mut Queue) -> Result<(), PartitionError> {
        let (epoch, log) = (self.leader_epoch()?, self.log()?);
        let old_end = log.end_offset();
        let outcomes =
            log.append_screened(&queue.batches, epoch, |index| queue.waiters[index].may_start).await;
        let written = queue.batches.drain(..outcomes.len()).zip(queue.waiters.drain(..outcomes.len()));
        for ((batch, Waiter { acks, receipt, may_start }), outcome) in written.zip(outcomes) {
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
