//! A partition as its owning shard runs it: a queue in front of the log, and those who wait for records.
//!
//! Batches are stored in the order in which they were queued. All that arrive during a write go out as
//! the next one, with no timer. The queue is bounded by the request memory that its senders hold.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::io::{Io, Signal, oneshot};
use crate::log::{Appended, Log, LogError};
use crate::record::VerifiedBatch;
use crate::types::{LeaderEpoch, Offset};

pub struct Stored {
    pub appended: Appended,
    pub log_start: Offset,
}

pub type Receipt = oneshot::Sender<Result<Stored, LogError>>;

pub struct Partition {
    io: Io,
    /// Or why it could not be opened.
    log: Result<Rc<Log>, LogError>,
    pub leader_epoch: LeaderEpoch,
    queue: RefCell<(Vec<VerifiedBatch>, Vec<Receipt>)>,
    is_writing: Cell<bool>,
    /// Raised when records become visible, the queue runs empty, or the partition goes away.
    pub changed: Signal,
}

impl Partition {
    pub fn new(io: Io, log: Result<Rc<Log>, LogError>, leader_epoch: LeaderEpoch) -> Rc<Self> {
        let (queue, is_writing, changed) = Default::default();
        Rc::new(Self { io, log, leader_epoch, queue, is_writing, changed })
    }

    /// The log, if it is in service.
    pub fn log(&self) -> Result<&Rc<Log>, LogError> {
        let log = self.log.as_ref().map_err(Clone::clone)?;
        log.health().map(|()| log)
    }

    pub fn append(self: &Rc<Self>, batch: VerifiedBatch, receipt: Receipt) {
        let log = match self.log() {
            Ok(log) => log.clone(),
            Err(error) => return drop(receipt.send(Err(error))),
        };
        let mut queue = self.queue.borrow_mut();
        queue.0.push(batch);
        queue.1.push(receipt);
        if !self.is_writing.replace(true) {
            self.io.spawn("partition writer", self.clone().write_queue(log));
        }
    }

    async fn write_queue(self: Rc<Self>, log: Rc<Log>) {
        let (mut batches, mut receipts) = (Vec::new(), Vec::new());
        loop {
            let mut arrived = self.queue.take();
            batches.append(&mut arrived.0);
            receipts.append(&mut arrived.1);
            if batches.is_empty() {
                break;
            }
            let outcomes = log.append(&batches, self.leader_epoch).await;
            batches.drain(..outcomes.len());
            for (receipt, outcome) in receipts.drain(..outcomes.len()).zip(outcomes) {
                // The producer may have gone; what it sent is stored all the same.
                let _ =
                    receipt.send(outcome.map(|appended| Stored { appended, log_start: log.start_offset() }));
            }
            self.changed.raise();
        }
        self.is_writing.set(false);
        self.changed.raise();
    }

    /// Finishes the queue, then closes the log cleanly.
    pub async fn close(&self) -> Result<(), LogError> {
        self.changed.until(|| !self.is_writing.get()).await;
        self.log()?.close().await
    }

    /// Stops all use of the folder, and answers whoever is waiting.
    pub async fn abandon(&self) {
        if let Ok(log) = &self.log {
            log.abandon().await;
        }
        self.changed.raise();
    }
}
