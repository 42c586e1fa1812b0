//! `LogStorage`: a log interface for replicated state machines.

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
    /// Appends a block atomically, in call order, without blocking. Only the leader accepts blocks.
    /// `lowest_position` must be above all positions in the log; gaps are allowed.
    ///
    /// After a failed append or a leader election, later blocks are refused until [`resume`](Self::resume)
    /// succeeds. A block is therefore never stored without the blocks that were appended before it.
    ///
    /// If this method returns an error, nothing has changed and `listener` is not called.
    /// `THROTTLING_QUOTA_EXCEEDED` means that too many bytes are in flight: retry once an earlier append has
    /// completed.
    fn append(
        &self,
        lowest_position: u64,
        highest_position: u64,
        block: &[u8],
        listener: Box<dyn AppendListener>,
    ) -> Result<(), Error>;

    /// Allows appends again. Call it on the leader. It waits until the in-sync replicas match the leader's
    /// log, and returns the highest position in that log.
    ///
    /// This resolves each earlier [`AppendError::Unknown`]: that block is now either committed or permanently
    /// lost.
    fn resume(&self) -> Call<Option<u64>>;

    /// Calls `listener` for later commits by any writer. This works on a follower too.
    fn add_commit_listener(&self, listener: Arc<dyn CommitListener>) -> Result<(), Error>;

    /// Removes `listener`, and returns whether it was registered. A callback that is already running may
    /// still finish.
    fn remove_commit_listener(&self, listener: &Arc<dyn CommitListener>) -> bool;

    /// Returns a reader of committed blocks, positioned at the first block.
    fn new_reader(&self) -> LogReader;
}

/// Receives the progress of one append: first that the block is written, then that it is committed. On
/// failure `on_outcome` gets the error, and `on_write` may not have been called. A closure can be used as a
/// listener that implements only `on_outcome`.
///
/// A storage calls its listeners one at a time, on its own thread, and reports outcomes in the order of the
/// appends.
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

/// Is notified when there are new blocks to read. A closure can be used as one.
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
