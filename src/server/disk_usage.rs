//! Warns that the data directory's disk is filling up, while there is still time to act.

use std::path::PathBuf;
use std::time::Duration;

use crate::runtime::io::{Io, host};

const CHECK_EVERY: Duration = Duration::from_secs(5);
/// Usage thresholds in percent, as `df` computes it. Each is logged once, and again only after usage has
/// fallen well below it.
const THRESHOLDS_PERCENT: [u64; 3] = [80, 90, 95];
const HYSTERESIS_PERCENT: u64 = 3;

pub async fn watch(io: Io, dir: PathBuf) {
    let mut warned_of = 0;
    loop {
        let asked = dir.clone();
        if let Ok(space) = io.compute_report(move || host::disk_space(&asked)).await {
            let percent = space.used_bytes / ((space.used_bytes + space.free_bytes) / 100).max(1);
            let steps_below = |percent| THRESHOLDS_PERCENT.partition_point(|&step| step <= percent);
            if steps_below(percent) > warned_of {
                tracing::warn!(
                    "the disk of {} is {percent}% full, with {} MiB left; shorten retention, move replicas away, or add space",
                    dir.display(),
                    space.free_bytes >> 20
                );
            }
            warned_of = warned_of.clamp(steps_below(percent), steps_below(percent + HYSTERESIS_PERCENT));
        }
        io.sleep(CHECK_EVERY).await;
    }
}
