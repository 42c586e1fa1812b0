//! A log's idempotent producers and transactions: their state, its snapshots, and `read_committed` reads.

pub mod last_stable_offset;
pub mod producer_snapshots;
mod producers;
mod read_committed;
