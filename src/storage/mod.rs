//! What a partition keeps: its log, the state of its idempotent producers, and what of it is in the bucket.

pub mod bucket;
pub mod log;
pub mod producer_state;
