//! The node's one budget for replicas that a move is filling. The lead shard keeps it.
//!
//! Room for a full answer is reserved before batches are asked for, and what goes unused is given back.

use std::cell::RefCell;
use std::time::Duration;

use crate::runtime::io::{Instant, Io, Semaphore, Signal};
use crate::shard::replica_manager::PARTITION_BYTES;

/// How long an unused rate is saved up for.
const BURST: Duration = Duration::from_millis(250);
const CHECK_RATE_EVERY: Duration = Duration::from_millis(100);

pub struct Throttle {
    /// First come, first served. Each filling replica waits here at most once for each leader.
    turn: Semaphore,
    account: RefCell<Option<Account>>,
    settled: Signal,
}

struct Account {
    bytes_per_second: u64,
    balance_bytes: f64,
    as_of: Instant,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { turn: Semaphore::new(1), account: RefCell::default(), settled: Signal::default() }
    }
}

impl Throttle {
    /// Waits until nothing is owed, and returns the rate at which it reserved, if there is one.
    pub async fn admit(&self, io: &Io, rate: impl Fn() -> Option<u64>) -> Option<u64> {
        let _turn = self.turn.acquire(1).await;
        loop {
            let rate = rate()?.max(1);
            let Err(wait) = self.reserve(rate, io.now()) else { return Some(rate) };
            io.timeout(wait.min(CHECK_RATE_EVERY), self.settled.listen()).await;
        }
    }

    /// Or says how long the debt will last. What is owed at one rate is forgiven when it changes.
    fn reserve(&self, bytes_per_second: u64, now: Instant) -> Result<(), Duration> {
        let (mut account, rate) = (self.account.borrow_mut(), bytes_per_second as f64);
        account.take_if(|account| account.bytes_per_second != bytes_per_second);
        let account = account.get_or_insert(Account { bytes_per_second, balance_bytes: 0.0, as_of: now });
        let earned = rate * (now - account.as_of).as_secs_f64();
        account.balance_bytes = (account.balance_bytes + earned).min(rate * BURST.as_secs_f64());
        account.as_of = now;
        if account.balance_bytes <= -1.0 {
            return Err(Duration::from_secs_f64(-account.balance_bytes / rate));
        }
        account.balance_bytes -= PARTITION_BYTES as f64;
        Ok(())
    }

    /// Replaces a reservation made at `rate` with what was really copied.
    pub fn settle(&self, rate: u64, copied_bytes: usize) {
        if let Some(account) = self.account.borrow_mut().as_mut().filter(|it| it.bytes_per_second == rate) {
            account.balance_bytes += PARTITION_BYTES as f64 - copied_bytes as f64;
        }
        self.settled.raise();
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;
    use crate::runtime::io::sim::{Disk, Sim};

    /// The simulated seconds in which so many replicas each get one answer of this size, at 4 MiB/s.
    fn seconds_to_copy(replicas: usize, size_bytes: usize) -> u64 {
        let sim = Sim::new(0);
        let node = sim.node(Disk::default());
        let (io, throttle) = (node.boot(), Throttle::default());
        let copy = |_| async {
            let rate = throttle.admit(&io, || Some(4 << 20)).await.unwrap();
            io.sleep(Duration::from_millis(1)).await;
            throttle.settle(rate, size_bytes);
        };
        node.run(join_all((0..replicas).map(copy))).unwrap();
        sim.elapsed().as_secs()
    }

    #[test]
    fn replicas_share_the_whole_rate_and_pay_for_what_they_copy() {
        assert_eq!(seconds_to_copy(100, PARTITION_BYTES), 49);
        assert_eq!(seconds_to_copy(10, 3 * PARTITION_BYTES), 13);
        assert_eq!(seconds_to_copy(100, 1000), 0);
    }
}
