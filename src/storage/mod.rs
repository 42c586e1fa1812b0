//! What a partition keeps on disk: its log, and the state of its idempotent producers.

pub mod log;
pub mod producer_state;
