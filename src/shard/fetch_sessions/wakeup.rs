//! How the shards that own a fetch's partitions wake it.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use futures::task::AtomicWaker;

#[derive(Default)]
pub struct FetchWakeup {
    is_due: AtomicBool,
    waker: AtomicWaker,
}

impl FetchWakeup {
    pub fn wake(&self) {
        self.is_due.store(true, Ordering::Release);
        self.waker.wake();
    }

    /// Returns whether there was a wake-up since the last call.
    pub(super) fn take(&self) -> bool {
        self.is_due.swap(false, Ordering::AcqRel)
    }

    pub async fn wait(&self) {
        poll_fn(|cx| {
            self.waker.register(cx.waker());
            if self.take() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
