//! Blocks an application thread until a future completes. Never call this on a shard.
//!
//! `futures::executor::block_on` is not used because it panics when nested, and the application may already
//! be inside it.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    block_on_within(Duration::MAX, future).expect("that time never passes")
}

/// Gives up after `timeout`.
pub fn block_on_within<T>(timeout: Duration, future: impl Future<Output = T>) -> io::Result<T> {
    let wakeup = Arc::new(Wakeup { thread: thread::current(), is_due: AtomicBool::new(false) });
    let (waker, started, mut future) = (Waker::from(wakeup.clone()), Instant::now(), pin!(future));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(output);
        }
        while !wakeup.is_due.swap(false, Ordering::Acquire) {
            thread::park_timeout(timeout.checked_sub(started.elapsed()).ok_or(ErrorKind::TimedOut)?);
        }
    }
}

struct Wakeup {
    thread: Thread,
    /// The thread's own unpark token is not enough: code that blocks inside the future may consume it.
    is_due: AtomicBool,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.is_due.store(true, Ordering::Release);
        self.thread.unpark();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wakeup_survives_a_future_that_parks_the_thread_itself() {
        let mut is_first_poll = true;
        let future = std::future::poll_fn(|cx| {
            if !std::mem::take(&mut is_first_poll) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            thread::park();
            Poll::Pending
        });
        block_on(future);
        assert!(!is_first_poll);
    }
}
