//! Counts records and latencies for producing or for consuming. It reads no clock: all times are relative to the start
//! of the run.

use std::time::Duration;

use hdrhistogram::Histogram;

const MAX_LATENCY_NS: u64 = 3_600_000_000_000;
const FIRST_SLOT: Duration = Duration::from_millis(100);
/// Beyond this many slots, each slot doubles in length, so memory use does not grow with the length of the run.
const MAX_SLOTS: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub records: u64,
    /// Keys and values, before compression.
    pub bytes: u64,
}

impl Volume {
    pub fn add(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
    }
}

#[derive(Clone)]
pub struct Meter {
    warmup: Duration,
    last: Duration,
    /// Includes the warm-up.
    pub total: Volume,
    pub measured: Volume,
    /// In nanoseconds, an entry for each record.
    pub latencies: Histogram<u64>,
    slot: Duration,
    slot_bytes: Vec<u64>,
}

impl Meter {
    pub fn new(warmup: Duration) -> Self {
        Self {
            warmup,
            last: warmup,
            total: Volume::default(),
            measured: Volume::default(),
            latencies: Histogram::new_with_bounds(1, MAX_LATENCY_NS, 3).expect("the bounds are valid"),
            slot: FIRST_SLOT,
            slot_bytes: Vec::new(),
        }
    }

    /// Counts records that completed at `now`, with their latency from `since` if they have one.
    pub fn record(&mut self, now: Duration, amount: Volume, since: Option<Duration>) {
        self.total.add(amount);
        let Some(measured_for) = now.checked_sub(self.warmup) else { return };
        self.last = self.last.max(now);
        self.measured.add(amount);
        if let Some(since) = since {
            self.latencies.saturating_record_n(now.saturating_sub(since).as_nanos() as u64, amount.records);
        }
        while measured_for >= self.slot * MAX_SLOTS as u32 {
            self.slot *= 2;
            self.slot_bytes = self.slot_bytes.chunks(2).map(|pair| pair.iter().sum()).collect();
        }
        let index = (measured_for.as_nanos() / self.slot.as_nanos()) as usize;
        self.slot_bytes.resize(self.slot_bytes.len().max(index + 1), 0);
        self.slot_bytes[index] += amount.bytes;
    }

    /// Lengthens the measurement without counting anything.
    pub fn extend_to(&mut self, now: Duration) {
        self.last = self.last.max(now);
    }

    pub fn elapsed(&self) -> Duration {
        self.last - self.warmup
    }

    /// (seconds, MB/s) at the middle of each slot, except the last, which is unfinished.
    pub fn timeline(&self) -> Vec<(f64, f64)> {
        let slot_s = self.slot.as_secs_f64();
        let finished = &self.slot_bytes[..self.slot_bytes.len().saturating_sub(1)];
        let point =
            |(index, &bytes): (usize, &u64)| ((index as f64 + 0.5) * slot_s, bytes as f64 / 1e6 / slot_s);
        finished.iter().enumerate().map(point).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_warm_up_is_left_out_and_latency_is_weighted_by_records() {
        let mut meter = Meter::new(2 * SECOND);
        meter.record(SECOND, Volume { records: 1000, bytes: 1 }, Some(Duration::ZERO));
        meter.record(3 * SECOND, Volume { records: 9, bytes: 10 }, Some(SECOND));
        meter.record(5 * SECOND, Volume { records: 1, bytes: 100 }, Some(SECOND));
        assert_eq!((meter.measured, meter.elapsed()), (Volume { records: 10, bytes: 110 }, 3 * SECOND));
        assert_eq!(meter.total.records, 1010);
        assert!(meter.latencies.equivalent(meter.latencies.value_at_quantile(0.8), 2_000_000_000));
        assert!(meter.latencies.equivalent(meter.latencies.min(), 2_000_000_000));
    }

    #[test]
    fn a_long_run_keeps_its_rate_in_a_bounded_timeline() {
        let mut meter = Meter::new(Duration::ZERO);
        (0..10_000)
            .for_each(|tick| meter.record(FIRST_SLOT * tick, Volume { records: 1, bytes: 500_000 }, None));
        let timeline = meter.timeline();
        assert!((MAX_SLOTS / 2..=MAX_SLOTS).contains(&timeline.len()));
        assert!(timeline.iter().all(|(_, mb_per_s)| (mb_per_s - 5.0).abs() < 1e-9));
    }
}
