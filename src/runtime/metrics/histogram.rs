//! Durations, counted in fixed buckets.

use std::time::Duration;

/// Each bucket's inclusive upper bound. A final bucket holds longer durations.
pub const BOUNDS_SECONDS: [f64; 18] = [
    0.000_05, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 30.0,
];

#[derive(Clone, Default)]
pub struct Histogram {
    pub counts: [u64; BOUNDS_SECONDS.len() + 1],
    pub total: Duration,
}

impl Histogram {
    pub fn observe(&mut self, took: Duration) {
        let seconds = took.as_secs_f64();
        self.counts[BOUNDS_SECONDS.partition_point(|&bound| bound < seconds)] += 1;
        self.total += took;
    }

    pub fn merge(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.total += other.total;
    }
}
