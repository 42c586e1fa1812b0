//! The real log on a simulated disk, held to a model of what it has promised.

/// Returns a complaint, so that a test can also show that a check is able to fail.
macro_rules! ensure {
    ($condition:expr, $($complaint:tt)+) => {
        if !$condition {
            return Err(format!($($complaint)+));
        }
    };
}

mod audit;
mod compaction;
mod failing_disk;
mod grants;
mod history;
mod isolation;
mod model;
mod power_cuts;
mod purges;
mod races;
mod random_lives;
mod recovery;
mod rig;
mod rot;
mod scenarios;
mod skips;
mod transactions;
mod wal_rot;
mod write_ahead;

type Verdict = Result<(), String>;
