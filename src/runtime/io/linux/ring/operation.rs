//! One operation on the ring. It owns what the kernel uses, and keeps that alive even if it is dropped early.

use std::future::Future;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use io_uring::squeue;

use super::{Progress, Ring};

/// What becomes of an operation that is dropped before its result is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::runtime::io::linux) enum OnDrop {
    Finish,
    /// For one that might never end, such as a read from a socket.
    Cancel,
    /// Its result is a descriptor, which would leak.
    CloseResult,
}

pub(in crate::runtime::io::linux) struct Operation<T: 'static> {
    ring: Rc<Ring>,
    key: usize,
    /// `None` once the result is taken.
    resources: Option<T>,
}

impl Ring {
    /// Queues `entry`. The event loop submits it once the tasks that can run have run.
    ///
    /// # Safety
    /// Every pointer and descriptor in `entry` must stay valid while `resources` lives, moved or not.
    pub(in crate::runtime::io::linux) unsafe fn start<T>(
        self: &Rc<Self>,
        entry: squeue::Entry,
        resources: T,
        on_drop: OnDrop,
    ) -> Operation<T> {
        // SAFETY: the operation keeps `resources` until its slot is completed.
        let key = unsafe { self.state.borrow_mut().start(entry, on_drop) };
        Operation { ring: self.clone(), key, resources: Some(resources) }
    }
}

impl<T> Operation<T> {
    /// Gives `release` the operation's notification, or its result if no notification follows. That happens
    /// whether or not the operation is dropped.
    pub(super) fn on_notification(&self, release: impl FnOnce(i32) + 'static) {
        let state = &mut *self.ring.state.borrow_mut();
        state.notifications.insert(state.slots[self.key].user_data, Box::new(release));
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.ring.state.borrow().slots[self.key].progress, Progress::Done(_))
    }
}

/// Nothing points into an operation itself.
impl<T> Unpin for Operation<T> {}

impl<T> Future for Operation<T> {
    type Output = (io::Result<usize>, T);

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        assert!(this.resources.is_some(), "an operation gives its result once");
        let slots = &mut this.ring.state.borrow_mut().slots;
        match &mut slots[this.key].progress {
            &mut Progress::Done(status) => {
                slots.remove(this.key);
                let result = usize::try_from(status).map_err(|_| io::Error::from_raw_os_error(-status));
                Poll::Ready((result, this.resources.take().expect("this was checked above")))
            }
            Progress::Awaited(Some(waker)) if waker.will_wake(cx.waker()) => Poll::Pending,
            progress => {
                *progress = Progress::Awaited(Some(cx.waker().clone()));
                Poll::Pending
            }
        }
    }
}

impl<T> Drop for Operation<T> {
    fn drop(&mut self) {
        let Some(resources) = self.resources.take() else { return };
        let mut state = self.ring.state.borrow_mut();
        let slot = &mut state.slots[self.key];
        let (on_drop, user_data) = (slot.on_drop, slot.user_data);
        let finish = move |status: i32| {
            if on_drop == OnDrop::CloseResult && status >= 0 {
                // SAFETY: the descriptor is new, and nobody else has seen it.
                drop(unsafe { OwnedFd::from_raw_fd(status) });
            }
            drop(resources);
        };
        if let Progress::Done(status) = slot.progress {
            state.slots.remove(self.key);
            // Dropping a file submits its close.
            drop(state);
            return finish(status);
        }
        slot.progress = Progress::Abandoned(Box::new(finish));
        if on_drop == OnDrop::Cancel {
            state.cancel(user_data);
        }
    }
}
