//! The load tool: drives any broker that speaks Kafka's protocol, and checks what it reads back.
//!
//! The first error ends a run, and a failed run has no report: no figure includes refused or
//! unverified records.

mod consumer;
mod error;
mod meter;
mod payload;
mod plan;
mod plot;
mod producer;
mod progress;
mod report;
mod run;
mod state;
mod verify;

pub use error::BenchError;
pub use payload::{MAX_RECORD_BYTES, MIN_RECORD_BYTES};
pub use plan::{BenchMode, BenchPlan, ProduceLoad, RunLimits, TopicSpec};
pub use plot::plot;
pub use run::run;
