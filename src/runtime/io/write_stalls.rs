//! Counts a shard's durable writes that took far longer than usual.

use std::cell::Cell;
use std::time::Duration;

const MIN_STALL: Duration = Duration::from_millis(8);
const TIMES_USUAL: u32 = 5;
/// The usual time follows about this many writes.
const SMOOTHING: u32 = 32;

#[derive(Default)]
pub(super) struct WriteStalls {
    usual: Cell<Option<Duration>>,
    pub count: Cell<u64>,
}

impl WriteStalls {
    pub fn observe(&self, took: Duration) {
        let usual = self.usual.get().unwrap_or(took);
        self.count.update(|count| count + u64::from(took >= MIN_STALL.max(TIMES_USUAL * usual)));
        // Capped, so that stalls do not soon pass for usual.
        self.usual.set(Some((usual * (SMOOTHING - 1) + took.min(2 * usual)) / SMOOTHING));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_write_is_a_stall_only_on_a_disk_that_is_usually_fast() {
        for (usual_ms, count) in [(1, 3), (10, 0)] {
            let stalls = WriteStalls::default();
            let times_ms = [usual_ms, usual_ms, 20, 20, usual_ms, 7, 20];
            times_ms.into_iter().for_each(|ms| stalls.observe(Duration::from_millis(ms)));
            assert_eq!(stalls.count.get(), count);
        }
    }
}
