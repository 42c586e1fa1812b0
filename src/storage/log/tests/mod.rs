//! The real log on a simulated disk, checked against a model of what it has acknowledged.

/// Returns an error instead of panicking, so that a test can also show that a check is able to fail.
macro_rules! ensure {
    ($condition:expr, $($failure:tt)+) => {
        if !$condition {
            return Err(format!($($failure)+));
        }
    };
}

mod audit;
mod compaction;
mod corruption;
mod eviction;
mod failing_disk;
mod isolation;
mod lost_offsets;
mod model;
mod offsets_and_epochs;
mod power_cuts;
mod purges;
mod races;
mod random_operations;
mod read_memory_limits;
mod recovery;
mod reuse;
mod rig;
mod scenarios;
mod transactions;
mod wal_corruption;
mod write_ahead;

type CheckResult = Result<(), String>;
