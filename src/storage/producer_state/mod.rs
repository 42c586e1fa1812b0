//! What one partition remembers of its idempotent producers, to tell a new batch from a retry or a gap,
//! and which of them have a transaction open.
//!
//! The state follows from the log alone: a snapshot and the batches after it rebuild it.

mod first_batch;
mod overtaking;
mod producers;
mod retry_map;
mod snapshot;

pub use first_batch::{FirstBatchTracker, PreviousBatch, RETRY_WINDOW};
pub use overtaking::OvertakingTracker;
pub use producers::{CompletedTxn, ProducerDescription, ProducerStateTable, SequenceCheck, SequenceError};
pub use retry_map::{RetryBudget, RetryMap};
pub use snapshot::{SNAPSHOT_ENTRY_BYTES, SNAPSHOT_HEADER_BYTES, SnapshotDecoder, SnapshotEncoder};

#[cfg(test)]
mod tests;
