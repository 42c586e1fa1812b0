//! The queue of producers' batches in front of a leader's log.
//!
//! Batches are stored in the order in which they were queued. All that arrive during a write go out as
//! the next one, with no timer. The queue is bounded by the request memory that its senders hold.

use std::rc::Rc;

use super::{Partition, PartitionError};
use crate::io::{Instant, oneshot};
use crate::log::Appended;
use crate::record::VerifiedBatch;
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

impl Partition {
    pub fn append(self: &Rc<Self>, batch: VerifiedBatch, acks: Acks, receipt: Receipt) {
        match self.leading(|leader| leader.rules.has_enough_replicas()) {
            Err(error) => return drop(receipt.send(Err(error))),
            Ok(false) if matches!(acks, Acks::All(_)) => {
                return drop(receipt.send(Err(PartitionError::NotEnoughReplicas)));
            }
            Ok(_) => {}
        }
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
            let mut arrived = self.queue.take();
            queue.batches.append(&mut arrived.batches);
            queue.receipts.append(&mut arrived.receipts);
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

    async fn write_some(&self, queue: &mut Queue) -> Result<(), PartitionError> {
        let (epoch, log) = (self.leading(|leader| leader.rules.epoch())?, self.log()?);
        let old_end = log.end_offset();
        let outcomes = log.append(&queue.batches, epoch).await;
        let written = queue.batches.drain(..outcomes.len()).zip(queue.receipts.drain(..outcomes.len()));
        for ((batch, (acks, receipt)), outcome) in written.zip(outcomes) {
            match (outcome.map(|appended| Stored { appended, log_start: log.start_offset() }), acks) {
                // Also for a retry, whose first attempt may not have reached the followers yet.
                (Ok(stored), Acks::All(deadline)) => {
                    let end = Offset(
                        stored.appended.base_offset.0 + i64::from(batch.header().last_offset_delta) + 1,
                    );
                    self.await_commit(end, deadline, stored, receipt);
                }
                (outcome, _) => drop(receipt.send(outcome.map_err(PartitionError::from))),
            }
        }
        drop(self.leading(|leader| leader.on_append(old_end, log.end_offset(), self.io.now())));
        self.advance();
        Ok(())
    }
}
