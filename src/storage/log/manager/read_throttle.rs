//! Throttles disk reads so that they do not delay appends.
//!
//! A disk serves its queue more or less in order, so an append waits for every read that is ahead of it.
//! While there are appends, reads may queue twice as many bytes as the appends do, and at least
//! [`PIECE_BYTES`]. `read_rate` may also limit their speed.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::read_rate::ReadRate;
use crate::runtime::io::{Instant, Io, Permit, Semaphore};

/// How much reads may queue while there are no appends.
const QUEUE_BYTES: usize = 32 << 20;
const PIECE_BYTES: usize = 256 << 10;
/// How long reads stay throttled after an append.
const THROTTLE_AFTER_APPEND: Duration = Duration::from_millis(100);

pub struct ReadThrottle {
    io: Io,
    appending: Semaphore,
    /// When the last append began, and the bytes of all that were under way then.
    last_append: Cell<Option<(Instant, usize)>>,
    queue: Semaphore,
    rate: RefCell<ReadRate>,
}

impl ReadThrottle {
    pub fn new(io: Io) -> Self {
        Self {
            rate: RefCell::new(ReadRate::new(io.now())),
            io,
            appending: Semaphore::new(0),
            last_append: Cell::new(None),
            queue: Semaphore::new(QUEUE_BYTES),
        }
    }

    /// The append counts as in flight until the permit is dropped.
    pub fn note_append(&self, size_bytes: usize) -> Permit {
        let permit = self.appending.overdraw(size_bytes);
        self.rate.borrow_mut().note_append(size_bytes);
        self.last_append.set(Some((self.io.recent(), self.appending.taken())));
        permit
    }

    /// The bytes that all reads together may have in the disk's queue now.
    pub fn read_allowance(&self) -> usize {
        let recent =
            self.last_append.get().filter(|(began, _)| self.io.now() - *began < THROTTLE_AFTER_APPEND);
        recent.map_or(QUEUE_BYTES, |(_, bytes)| (2 * bytes).clamp(PIECE_BYTES, QUEUE_BYTES))
    }

    pub async fn admit_read(&self, size_bytes: usize) -> Permit {
        let allowance = self.read_allowance();
        if allowance < QUEUE_BYTES {
            let wait = self.rate.borrow_mut().admit(size_bytes, self.io.write_stall_count(), self.io.now());
            self.io.sleep(wait).await;
        }
        self.queue.acquire(size_bytes * (QUEUE_BYTES / allowance)).await
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::runtime::io::sim::{Disk, Sim};

    #[test]
    fn reads_get_as_much_of_the_disk_as_the_appends_leave_them() {
        let sim = Sim::new(0);
        let node = sim.node(Disk::default());
        let io = node.boot();
        let throttle = ReadThrottle::new(io.clone());
        let pieces_at_once = || {
            std::iter::from_fn(|| throttle.admit_read(PIECE_BYTES).now_or_never()).collect::<Vec<_>>().len()
        };
        assert_eq!(pieces_at_once(), 128);
        drop(throttle.note_append(1000));
        assert_eq!(pieces_at_once(), 1);
        drop([throttle.note_append(1 << 20), throttle.note_append(1 << 20)]);
        assert_eq!(pieces_at_once(), 16);
        node.run(io.sleep(THROTTLE_AFTER_APPEND));
        assert_eq!(pieces_at_once(), 128);
    }
}
