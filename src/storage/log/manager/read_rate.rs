//! Slows down disk reads after they have made durable writes stall.
//!
//! A cloud volume allows some number of bytes a second, and holds up every request once those are used. A short
//! queue of reads does not prevent that. So if writes stall while reads are fast, the reads are held to two thirds of
//! that speed for a minute. A limit is never lowered again, since the stalls may have another cause.

use std::time::Duration;

use crate::runtime::io::Instant;

const WINDOW: Duration = Duration::from_millis(250);
const LIMIT_LIFETIME: Duration = Duration::from_secs(60);
const SHARE_KEPT: f64 = 2.0 / 3.0;
const MIN_BYTES_PER_S: f64 = 64e6;
/// Reads may always be this many times as fast as appends, so that several consumers can catch up at once.
const MIN_TIMES_APPENDS: f64 = 4.0;

pub struct ReadRate {
    window_start: Instant,
    read_bytes: usize,
    appended_bytes: usize,
    /// The count of write stalls when the window began.
    stalls: u64,
    limit: Option<RateLimit>,
}

struct RateLimit {
    bytes_per_s: f64,
    expires_at: Instant,
    next_read_at: Instant,
}

impl ReadRate {
    pub fn new(now: Instant) -> Self {
        Self { window_start: now, read_bytes: 0, appended_bytes: 0, stalls: 0, limit: None }
    }

    pub fn note_append(&mut self, size_bytes: usize) {
        self.appended_bytes += size_bytes;
    }

    /// How long a read must wait. `stalls` counts the shard's write stalls so far.
    pub fn admit(&mut self, size_bytes: usize, stalls: u64, now: Instant) -> Duration {
        if now - self.window_start >= WINDOW {
            self.review(stalls > self.stalls, now);
            (self.window_start, self.read_bytes, self.appended_bytes, self.stalls) = (now, 0, 0, stalls);
        }
        self.read_bytes += size_bytes;
        let Some(limit) = &mut self.limit else { return Duration::ZERO };
        let start = limit.next_read_at.max(now);
        limit.next_read_at = start + Duration::from_secs_f64(size_bytes as f64 / limit.bytes_per_s);
        start - now
    }

    fn review(&mut self, has_stalled: bool, now: Instant) {
        let per_s = |bytes: usize| bytes as f64 / (now - self.window_start).as_secs_f64();
        let lowest = MIN_BYTES_PER_S.max(MIN_TIMES_APPENDS * per_s(self.appended_bytes));
        let bytes_per_s = SHARE_KEPT * per_s(self.read_bytes);
        self.limit.take_if(|limit| now >= limit.expires_at || limit.bytes_per_s < lowest);
        if has_stalled && self.limit.is_none() && bytes_per_s >= lowest {
            self.limit = Some(RateLimit { bytes_per_s, expires_at: now + LIMIT_LIFETIME, next_read_at: now });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A reader that could read 1 MB each millisecond.
    struct Reader {
        rate: ReadRate,
        now: Instant,
        stalls: u64,
    }

    impl Reader {
        /// MB/s during the last of `seconds`. Each read comes with `appended_bytes`, and with `stalls`.
        fn run(&mut self, seconds: u32, appended_bytes: usize, stalls: u64) -> usize {
            let second = |_| {
                let (end, mut count) = (self.now + Duration::from_secs(1), 0);
                while self.now < end {
                    self.rate.note_append(appended_bytes);
                    self.stalls += stalls;
                    self.now +=
                        self.rate.admit(1_000_000, self.stalls, self.now).max(Duration::from_millis(1));
                    count += 1;
                }
                count
            };
            (0..seconds).map(second).fold(0, |_, last| last)
        }
    }

    #[test]
    fn stalls_slow_reads_by_a_third_for_a_minute_unless_consumers_could_then_not_catch_up() {
        let now = Instant::now();
        let mut reader = Reader { rate: ReadRate::new(now), now, stalls: 0 };
        assert_eq!(reader.run(2, 1000, 0), 1000);
        assert!((660..=670).contains(&reader.run(10, 1000, 1)), "further stalls do not lower the limit");
        assert!((660..=670).contains(&reader.run(45, 1000, 0)));
        assert_eq!(reader.run(10, 1000, 0), 1000);
        assert!(reader.run(2, 1000, 1) < 700);
        assert_eq!(reader.run(2, 500_000, 1), 1000);
    }
}
