//! The node's single rate limit for the adding replicas of reassignments. It lives on the control shard.
//!
//! The size of a full response is reserved before each fetch, and the unused part is refunded.

use std::cell::RefCell;
use std::time::Duration;

use crate::runtime::io::{Instant, Io, Semaphore, Signal};
use crate::shard::replica_manager::MAX_PARTITION_FETCH_BYTES;

/// How much unused rate can be saved up for a burst.
const BURST: Duration = Duration::from_millis(250);
const CHECK_RATE_EVERY: Duration = Duration::from_millis(100);

pub(super) struct ReassignmentThrottle {
    /// Serves waiters in order of arrival. Each adding replica waits here at most once for each leader.
    queue: Semaphore,
    bucket: RefCell<Option<TokenBucket>>,
    adjusted: Signal,
}

struct TokenBucket {
    bytes_per_second: u64,
    balance_bytes: f64,
    as_of: Instant,
}

impl Default for ReassignmentThrottle {
    fn default() -> Self {
        Self { queue: Semaphore::new(1), bucket: RefCell::default(), adjusted: Signal::default() }
    }
}

impl ReassignmentThrottle {
    /// Waits until the balance is not negative, and reserves one fetch. Returns the rate of the reservation,
    /// or `None` if no rate is set.
    pub async fn admit(&self, io: &Io, rate: impl Fn() -> Option<u64>) -> Option<u64> {
        let _permit = self.queue.acquire(1).await;
        loop {
            let rate = rate()?.max(1);
            let Err(wait) = self.reserve(rate, io.now()) else { return Some(rate) };
            io.timeout(wait.min(CHECK_RATE_EVERY), self.adjusted.listen()).await;
        }
    }

    /// Reserves one fetch, or returns how long the balance will stay negative. A change of rate resets the
    /// balance.
    fn reserve(&self, bytes_per_second: u64, now: Instant) -> Result<(), Duration> {
        let (mut bucket, rate) = (self.bucket.borrow_mut(), bytes_per_second as f64);
        bucket.take_if(|bucket| bucket.bytes_per_second != bytes_per_second);
        let bucket = bucket.get_or_insert(TokenBucket { bytes_per_second, balance_bytes: 0.0, as_of: now });
        let earned = rate * (now - bucket.as_of).as_secs_f64();
        bucket.balance_bytes = (bucket.balance_bytes + earned).min(rate * BURST.as_secs_f64());
        bucket.as_of = now;
        if bucket.balance_bytes <= -1.0 {
            return Err(Duration::from_secs_f64(-bucket.balance_bytes / rate));
        }
        bucket.balance_bytes -= MAX_PARTITION_FETCH_BYTES as f64;
        Ok(())
    }

    /// Replaces a reservation made at `rate` with the number of bytes that were copied.
    pub fn adjust(&self, rate: u64, copied_bytes: usize) {
        if let Some(bucket) = self.bucket.borrow_mut().as_mut().filter(|it| it.bytes_per_second == rate) {
            bucket.balance_bytes += MAX_PARTITION_FETCH_BYTES as f64 - copied_bytes as f64;
        }
        self.adjusted.raise();
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;
    use crate::runtime::io::sim::{Disk, Sim};

    /// The simulated seconds that `replicas` replicas need to get one response of this size each, at 4 MiB/s.
    fn seconds_to_copy(replicas: usize, size_bytes: usize) -> u64 {
        let sim = Sim::new(0);
        let node = sim.node(Disk::default());
        let (io, throttle) = (node.boot(), ReassignmentThrottle::default());
        let copy = |_| async {
            let rate = throttle.admit(&io, || Some(4 << 20)).await.unwrap();
            io.sleep(Duration::from_millis(1)).await;
            throttle.adjust(rate, size_bytes);
        };
        node.run(join_all((0..replicas).map(copy))).unwrap();
        sim.elapsed().as_secs()
    }

    #[test]
    fn replicas_share_the_whole_rate_and_pay_for_what_they_copy() {
        assert_eq!(seconds_to_copy(100, MAX_PARTITION_FETCH_BYTES), 49);
        assert_eq!(seconds_to_copy(10, 3 * MAX_PARTITION_FETCH_BYTES), 13);
        assert_eq!(seconds_to_copy(100, 1000), 0);
    }
}
