//! How a partition's replicas agree. `isr`, `truncation` and `transaction_verification` are rules without I/O,
//! and `partition` is a running replica that applies them to its log.

mod isr;
pub mod partition;
#[cfg(test)]
mod tests;
pub mod transaction_verification;
mod truncation;

pub use isr::{FollowerReport, Leadership};
pub use truncation::{EpochEnd, Tail, divergence, truncation_point};
