//! What one partition remembers of its idempotent producers, to tell a new batch from a retry or a gap,
//! and which of them have a transaction open.
//!
//! The state follows from the log alone: a snapshot and the batches after it rebuild it.

mod newcomers;
mod producers;
mod snapshot;

pub use newcomers::Newcomers;
pub use producers::{Admission, Described, Ended, Producers, SequenceError};

#[cfg(test)]
mod tests;
