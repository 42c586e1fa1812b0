//! Blocks an application thread until a future completes. Never call this on a shard.
//!
//! `futures::executor::block_on` is not used because it panics when nested, and the application may already
//! be inside it.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    block_on_within(Duration::MAX, future).expect("that time never passes")
}

/// Gives up after `timeout`.
pub fn block_on_within<T>(timeout: Duration, future: impl Future<Output = T>) -> io::Result<T> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, started) = (Waker::from(Arc::new(Unpark(thread::current()))), Instant::now());
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(output);
        }
        thread::park_timeout(timeout.checked_sub(started.elapsed()).ok_or(ErrorKind::TimedOut)?);
    }
}
