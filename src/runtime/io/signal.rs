//! Notifications between the tasks of one shard.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// Wakes all current listeners. A dropped listener leaves no waker behind.
#[derive(Default)]
pub struct Signal {
    raised: Cell<u64>,
    next_id: Cell<u64>,
    wakers: RefCell<BTreeMap<u64, Waker>>,
}

impl Signal {
    pub fn raise(&self) {
        self.raised.set(self.raised.get() + 1);
        self.wakers.take().into_values().for_each(Waker::wake);
    }

    /// Completes at the first `raise` after this call, even if the future has not been polled by then.
    pub fn listen(&self) -> Listening<'_> {
        Listening { signal: self, seen: self.raised.get(), id: self.next_id.replace(self.next_id.get() + 1) }
    }

    pub async fn until(&self, condition: impl Fn() -> bool) {
        while !condition() {
            self.listen().await;
        }
    }
}

pub struct Listening<'a> {
    signal: &'a Signal,
    seen: u64,
    id: u64,
}

impl Future for Listening<'_> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.signal.raised.get() != self.seen {
            return Poll::Ready(());
        }
        self.signal.wakers.borrow_mut().insert(self.id, cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.signal.wakers.borrow_mut().remove(&self.id);
    }
}

/// A flag that tasks can wait for. Once set, it stays set.
#[derive(Default)]
pub struct Flag {
    is_set: Cell<bool>,
    changed: Signal,
}

impl Flag {
    pub fn set(&self) {
        self.is_set.set(true);
        self.changed.raise();
    }

    pub fn is_set(&self) -> bool {
        self.is_set.get()
    }

    pub async fn wait(&self) {
        self.changed.until(|| self.is_set()).await;
    }
}
