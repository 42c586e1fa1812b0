//! Partition replication. `isr` (ISR expansion and shrinking, the high watermark), `truncation` and
//! `transaction_verification` are logic without I/O. `partition` is a running replica that applies them to
//! its log.

mod isr;
pub mod partition;
#[cfg(test)]
mod tests;
pub mod transaction_verification;
mod truncation;

pub use isr::{FollowerReport, IsrTracker};
pub use truncation::{EpochEnd, LogTail, divergence, truncation_point};
