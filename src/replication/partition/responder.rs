//! Where the result of an append goes.

use std::cell::RefCell;
use std::rc::Rc;

use super::PartitionError;
use crate::protocol::types::Offset;
use crate::runtime::io::oneshot;
use crate::storage::log::LogAppendInfo;

pub struct StoredBatch {
    pub appended: LogAppendInfo,
    pub log_start: Offset,
}

pub type AppendOutcome = Result<StoredBatch, PartitionError>;

/// Each outcome with the number that its responder was given, in no particular order.
pub type AppendOutcomes = Vec<(usize, AppendOutcome)>;

pub enum AppendResponder {
    Single(oneshot::Sender<AppendOutcome>),
    Shared(Rc<SharedResponse>, usize),
}

impl AppendResponder {
    /// The receiver may be gone, for example because its producer has disconnected.
    pub(super) fn send(self, outcome: AppendOutcome) {
        match self {
            Self::Single(sender) => drop(sender.send(outcome)),
            Self::Shared(response, number) => response.add(number, outcome),
        }
    }
}

/// Collects the outcomes of one request's batches on one shard. It sends them all once its last responder is gone.
pub struct SharedResponse {
    outcomes: RefCell<AppendOutcomes>,
    sender: Option<oneshot::Sender<AppendOutcomes>>,
}

impl SharedResponse {
    pub fn new(batch_count: usize, sender: oneshot::Sender<AppendOutcomes>) -> Rc<Self> {
        Rc::new(Self { outcomes: RefCell::new(Vec::with_capacity(batch_count)), sender: Some(sender) })
    }

    pub fn add(&self, number: usize, outcome: AppendOutcome) {
        self.outcomes.borrow_mut().push((number, outcome));
    }
}

impl Drop for SharedResponse {
    fn drop(&mut self) {
        drop(self.sender.take().map(|sender| sender.send(self.outcomes.take())));
    }
}
