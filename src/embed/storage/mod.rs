//! `LogStorage`: what a replicated state machine needs of a log.

mod listeners;
mod partition;
mod reader;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use partition::PartitionStorage;
pub use reader::LogReader;

use super::Call;
use super::blocks::AppendError;
use crate::protocol::types::Error;

/// A replicated log of blocks. Each holds a range of positions, which its writer chooses.
///
/// ```
/// use ringlane::{Broker, LogStorage, NewTopic};
///
/// # let dir = tempfile::tempdir()?;
/// let broker = Broker::builder(dir.path()).start().wait()?;
/// broker.handle().create_topic(NewTopic::new("log").log_storage()).wait()?;
/// let storage = broker.handle().log_storage("log", 0).wait()?;
///
/// let (outcome, committed) = std::sync::mpsc::channel();
/// storage.append(1, 3, b"three events", Box::new(move |result| drop(outcome.send(result))))?;
/// committed.recv()??;
///
/// let mut reader = storage.new_reader();
/// reader.seek(2).wait()?;
/// assert_eq!(reader.next_block().wait()?.unwrap().data, "three events");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait LogStorage: Send + Sync {
    /// Stores a block whole or not at all, in call order, and never waits. Only the leader takes blocks.
    /// `lowest_position` must be above all positions in the log; gaps are allowed.
    ///
    /// Once a block is not written, or there was an election, later ones are refused until
    /// [`resume`](Self::resume). So a block is never stored without those that were appended before it.
    ///
    /// If this call itself fails, nothing has changed and `listener` hears nothing. With
    /// `THROTTLING_QUOTA_EXCEEDED`, too much is in flight: try again once an earlier block has its outcome.
    fn append(
        &self,
        lowest_position: u64,
        highest_position: u64,
        block: &[u8],
        listener: Box<dyn AppendListener>,
    ) -> Result<(), Error>;

    /// On the leader, waits until the in-sync replicas match its log, gives the highest position there, and
    /// takes appends again. That settles each earlier [`AppendError::Unknown`]: such a block is committed by
    /// now, or is lost for good.
    fn resume(&self) -> Call<Option<u64>>;

    /// Has `listener` told of later commits, whoever appended them, on a follower too.
    fn add_commit_listener(&self, listener: Arc<dyn CommitListener>) -> Result<(), Error>;

    /// Says whether it had been added. A call to it that is under way may still finish.
    fn remove_commit_listener(&self, listener: &Arc<dyn CommitListener>) -> bool;

    /// A reader of committed blocks, at the first.
    fn new_reader(&self) -> LogReader;
}

/// Hears that a block is written and then that it is committed. An error takes the place of the second, or of
/// both. A closure is a listener for the outcome alone.
///
/// A storage calls its listeners one at a time, on a thread of its own, and gives outcomes in call order.
pub trait AppendListener: Send {
    /// The block is durable on the leader. A new leader may still lack it.
    fn on_write(&mut self) {}

    /// With `Ok`, the block is committed: every in-sync replica has it, and the leader's readers see it.
    fn on_outcome(self: Box<Self>, outcome: Result<(), AppendError>);
}

impl<F: FnOnce(Result<(), AppendError>) + Send> AppendListener for F {
    fn on_outcome(self: Box<Self>, outcome: Result<(), AppendError>) {
        self(outcome);
    }
}

/// Hears that there is more to read. A closure is one.
pub trait CommitListener: Send + Sync {
    /// One or more blocks were committed, and this node's readers see them.
    fn on_commit(&self);

    /// The last call: the broker has stopped, or the partition was deleted or has left this node.
    fn on_close(&self, _cause: &Error) {}
}

impl<F: Fn() + Send + Sync> CommitListener for F {
    fn on_commit(&self) {
        self();
    }
}
