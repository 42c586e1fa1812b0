//! Clocks, timers and the pacing of long work.
//!
//! Timers are kept in a sorted map. The event loop fires them, and sleeps no longer than until the next.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::{Future, poll_fn};
use std::pin::pin;
use std::task::{Poll, Waker};
use std::time::Duration;
pub use std::time::Instant;

use futures::future::{Either, select};

use super::{Backend, Io};

/// How long a task may run before it lets the shard look at its sockets and disks.
const SLICE: Duration = Duration::from_micros(200);
/// Longer waits are cut to this, so that adding one to the clock cannot overflow.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

type TimerKey = (Instant, u64);

#[derive(Default)]
pub(super) struct Timers {
    waiting: RefCell<BTreeMap<TimerKey, Waker>>,
    next_id: Cell<u64>,
}

impl Timers {
    /// Fires the expired timers and returns the next deadline.
    pub(super) fn fire(&self, now: Instant) -> Option<Instant> {
        let due = {
            let mut waiting = self.waiting.borrow_mut();
            let later = waiting.split_off(&(now, u64::MAX));
            std::mem::replace(&mut *waiting, later)
        };
        due.into_values().for_each(Waker::wake);
        self.next_deadline()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.waiting.borrow().first_key_value().map(|((deadline, _), _)| *deadline)
    }

    fn arm(&self, key: TimerKey, waker: &Waker) {
        self.waiting.borrow_mut().entry(key).or_insert_with(|| waker.clone()).clone_from(waker);
    }
}

struct TimerGuard<'a>(&'a Timers, TimerKey);

impl Drop for TimerGuard<'_> {
    fn drop(&mut self) {
        self.0.waiting.borrow_mut().remove(&self.1);
    }
}

impl Io {
    pub fn now(&self) -> Instant {
        dispatch!(Backend, &self.0.backend, backend => backend.now())
    }

    /// The shard's last reading of the clock, which is from its last poll for I/O or later. It is for bookkeeping
    /// on each batch, where a new reading would cost too much. A lease must be checked against [`Self::now`].
    pub fn recent(&self) -> Instant {
        dispatch!(Backend, &self.0.backend, backend => backend.recent())
    }

    /// How much CPU time this shard's thread has used. It takes a system call.
    pub fn cpu_time(&self) -> Duration {
        dispatch!(Backend, &self.0.backend, backend => backend.cpu_time())
    }

    /// Milliseconds since 1970.
    pub fn wall_ms(&self) -> i64 {
        dispatch!(Backend, &self.0.backend, backend => backend.wall_ms())
    }

    pub async fn sleep(&self, duration: Duration) {
        let timers = &self.0.timers;
        let deadline = self.now() + duration.min(LONGEST_WAIT);
        let timer = TimerGuard(timers, (deadline, timers.next_id.replace(timers.next_id.get() + 1)));
        poll_fn(|cx| {
            if self.now() >= deadline {
                return Poll::Ready(());
            }
            timers.arm(timer.1, cx.waker());
            Poll::Pending
        })
        .await;
    }

    /// `None` if `limit` passes first. A future that is ready at once costs no timer.
    pub async fn timeout<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        match select(pin!(future), pin!(self.sleep(limit))).await {
            Either::Left((value, _)) => Some(value),
            Either::Right(_) => None,
        }
    }

    pub fn pacer(&self) -> Pacer {
        Pacer { io: self.clone(), slice: None }
    }

    /// The items, with the pauses of a [`Pacer`] between them.
    pub fn paced<I: IntoIterator>(&self, items: I) -> impl futures::Stream<Item = I::Item> + use<I> {
        futures::stream::unfold((items.into_iter(), self.pacer()), async |(mut items, mut pacer)| {
            pacer.pace().await;
            Some((items.next()?, (items, pacer)))
        })
    }
}

/// Makes a long-running loop yield regularly, even if it never has to wait.
pub struct Pacer {
    io: Io,
    /// The executor's poll in which the time slice began, and when.
    slice: Option<(u64, Instant)>,
}

impl Pacer {
    /// Once the slice is used up, lets every other task run and I/O be polled. A new slice begins whenever the
    /// task has yielded, here or for another reason.
    pub async fn pace(&mut self) {
        match self.slice {
            Some((poll, began)) if poll == self.poll_count() => {
                if self.io.now() - began < SLICE {
                    return;
                }
                dispatch!(Backend, &self.io.0.backend, backend => backend.pause().await);
            }
            _ => {}
        }
        self.slice = Some((self.poll_count(), self.io.now()));
    }

    fn poll_count(&self) -> u64 {
        dispatch!(Backend, &self.io.0.backend, backend => backend.poll_count())
    }
}
