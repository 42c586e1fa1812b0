//! The group and transaction coordinators. Each is a state machine without I/O, which `runtime` loads from
//! its state partition and drives.

pub mod group;
mod runtime;
pub mod share;
pub mod state_machine;
pub mod transaction;

#[cfg(any(test, fuzzing))]
pub use runtime::fuzz;
pub use runtime::{
    AcquisitionLimits, CoordinatorContext, CoordinatorFuture, Coordinators, RESPONSE_TIMEOUT, RpcConnections,
    ShareOutcome, ShareRequest, ShareWork, VerificationMode, ensure_state_topic, locate_coordinator,
};
