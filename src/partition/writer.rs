//! The queue of producers' batches in front of a leader's log.
//!
//! Batches are stored in the order in which they were queued. All that arrive during a write go out as
//! the next one, with no timer. The queue is bounded by the request memory that its senders hold.

use std::rc::Rc;

use super::{Partition, PartitionError};
use crate::io::{Instant, oneshot};
use crate::log::{Appended, LogError};
use crate::record::VerifiedBatch;
use crate::txn::Proof;
use crate::types::Offset;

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

#[derive(Default)]
pub(super) struct Queue {
    batches: Vec<VerifiedBatch>,
    receipts: Vec<(Acks, Receipt)>,
}

impl Queue {
    fn append(&mut self, mut later: Self) {
        if self.batches.is_empty() {
            return *self = later;
        }
        self.batches.append(&mut later.batches);
        self.receipts.append(&mut later.receipts);
    }
}

impl Partition {
    /// Queues a client's batch. `verified` is what its transaction's coordinator said, if it was asked.
    pub fn produce(
        self: &Rc<Self>,
        batch: VerifiedBatch,
        verified: Result<Option<Proof>, PartitionError>,
        acks: Acks,
        receipt: Receipt,
    ) {
        let header = batch.header();
        let admitted = verified.and_then(|proof| {
            self.check_replicas(acks)?;
            header.transaction().map_or(Ok(()), |producer| self.admit_write(producer, proof))
        });
        let is_newcomer = || {
            header.has_producer() && self.log().is_ok_and(|log| !log.knows_sequence_of(header.producer_id))
        };
        match admitted.and_then(|()| self.leading(|leader| leader.newcomers.admit(header))) {
            Ok(false) if is_newcomer() => drop(receipt.send(Err(PartitionError::Overtaking))),
            Ok(_) => self.enqueue(batch, acks, receipt),
            Err(error) => {
                if error.code().is_retriable() && is_newcomer() {
                    drop(self.leading(|leader| leader.newcomers.note_refusal(header)));
                }
                drop(receipt.send(Err(error)));
            }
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
            Ok(()) => self.enqueue(batch, acks, receipt),
            Err(error) => drop(receipt.send(Err(error))),
        }
    }

    fn enqueue(self: &Rc<Self>, batch: VerifiedBatch, acks: Acks, receipt: Receipt) {
        let mut queue = self.queue.borrow_mut();
        queue.batches.push(batch);
        queue.receipts.push((acks, receipt));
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
                    .receipts
                    .into_iter()
                    .for_each(|(_, receipt)| drop(receipt.send(Err(error.clone()))));
            }
        }
        self.is_writing.set(false);
        self.changed.raise();
    }

    async fn write_some(self: &Rc<Self>, queue: &mut Queue) -> Result<(), PartitionError> {
        let (epoch, log) = (self.leader_epoch()?, self.log()?);
        let old_end = log.end_offset();
        let outcomes = log.append(&queue.batches, epoch).await;
        let written = queue.batches.drain(..outcomes.len()).zip(queue.receipts.drain(..outcomes.len()));
        for ((batch, (acks, receipt)), outcome) in written.zip(outcomes) {
            match (outcome.map(|appended| Stored { appended, log_start: log.start_offset() }), acks) {
                // Also for a retry, whose first attempt may not have reached the followers yet.
                (Ok(stored), Acks::All(deadline)) => {
                    self.await_commit(batch.header(), stored, deadline, receipt)
                }
                // Clients take this as final, but a leader that was replaced unawares lacks their latest batches.
                (Err(refusal @ LogError::Sequence(_)), Acks::All(deadline)) if self.has_rivals() => {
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
