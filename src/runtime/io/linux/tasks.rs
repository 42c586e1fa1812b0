//! A shard's tasks, and the wakers through which they are scheduled.
//!
//! The executor holds and polls the tasks, but it never sleeps: the event loop does that, in the same system
//! call that submits the I/O. So every wake-up, from any thread, passes through the shard's [`Inbox`], and the
//! event loop hands it on to the executor.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::future::{Future, poll_fn};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::task::{Context, Poll, Wake, Waker};

use crossbeam_queue::SegQueue;
use futures::executor::LocalSpawner;
use futures::future::LocalBoxFuture;
use futures::task::LocalSpawnExt;
use slab::Slab;

pub(super) enum Executor {
    Glommio,
    /// For hosts without io_uring, where glommio cannot start.
    LocalPool(LocalSpawner),
}

impl Executor {
    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        match self {
            // `spawn_local` would poll it at once, inside whatever the caller has borrowed.
            Self::Glommio => {
                let task = glommio::spawn_local_into(task, glommio::TaskQueueHandle::default());
                drop(task.expect("the default queue exists").detach());
            }
            Self::LocalPool(pool) => pool.spawn_local(task).expect("the pool outlives its tasks"),
        }
    }
}

/// The keys of the tasks that have been woken. No task is in it twice.
pub(super) struct Inbox {
    woken: SegQueue<usize>,
    is_asleep: AtomicBool,
    /// Written to interrupt the event loop's sleep.
    eventfd: File,
}

impl Inbox {
    pub(super) fn new() -> io::Result<Arc<Self>> {
        // SAFETY: `eventfd` takes no pointer.
        let eventfd = match unsafe { libc::eventfd(0, libc::EFD_CLOEXEC) } {
            -1 => return Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and nothing else owns it.
            fd => unsafe { File::from_raw_fd(fd) },
        };
        Ok(Arc::new(Self { woken: SegQueue::new(), is_asleep: AtomicBool::new(false), eventfd }))
    }

    pub(super) fn eventfd(&self) -> RawFd {
        self.eventfd.as_raw_fd()
    }

    fn push(&self, key: usize) {
        self.woken.push(key);
        // With the fence in `prepare_to_sleep`: either this sees the flag, or that sees the key.
        fence(Ordering::SeqCst);
        if self.is_asleep.load(Ordering::Relaxed) && self.is_asleep.swap(false, Ordering::Relaxed) {
            (&self.eventfd).write_all(&1_u64.to_ne_bytes()).expect("an eventfd takes 2^64 - 2 writes");
        }
    }

    /// Returns whether the event loop may sleep. If so, the next wake-up writes to the eventfd.
    pub(super) fn prepare_to_sleep(&self) -> bool {
        self.is_asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.woken.is_empty()
    }

    pub(super) fn end_sleep(&self) {
        self.is_asleep.store(false, Ordering::Relaxed);
    }
}

struct TaskWaker {
    key: usize,
    is_woken: AtomicBool,
    inbox: Arc<Inbox>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_woken.swap(true, Ordering::AcqRel) {
            self.inbox.push(self.key);
        }
    }
}

pub(super) struct Tasks {
    executor: Executor,
    pub(super) inbox: Arc<Inbox>,
    /// The executor's waker for each task that waits. `None` while the task is scheduled.
    waiting: RefCell<Slab<Option<Waker>>>,
    scheduled_count: Cell<usize>,
    poll_count: Cell<u64>,
    is_cancelling: Cell<bool>,
}

impl Tasks {
    pub(super) fn new(executor: Executor, inbox: Arc<Inbox>) -> Rc<Self> {
        let (waiting, scheduled_count, poll_count, is_cancelling) = Default::default();
        Rc::new(Self { executor, inbox, waiting, scheduled_count, poll_count, is_cancelling })
    }

    /// The task first runs after those that have been woken already.
    pub(super) fn spawn(self: &Rc<Self>, mut future: LocalBoxFuture<'static, ()>) {
        self.schedule_woken();
        let key = self.waiting.borrow_mut().insert(None);
        self.scheduled_count.update(|count| count + 1);
        let state = Arc::new(TaskWaker { key, is_woken: AtomicBool::new(true), inbox: self.inbox.clone() });
        let (tasks, waker) = (self.clone(), Waker::from(state.clone()));
        self.executor.spawn(poll_fn(move |cx| {
            tasks.poll_count.update(|count| count + 1);
            if tasks.waiting.borrow_mut()[key].replace(cx.waker().clone()).is_none() {
                tasks.scheduled_count.update(|count| count - 1);
            }
            state.is_woken.swap(false, Ordering::AcqRel);
            if !tasks.is_cancelling.get()
                && future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending()
            {
                return Poll::Pending;
            }
            // Its wakers may outlive it, and its key will be reused.
            state.is_woken.store(true, Ordering::Relaxed);
            if tasks.waiting.borrow_mut().remove(key).is_none() {
                tasks.scheduled_count.update(|count| count - 1);
            }
            Poll::Ready(())
        }));
    }

    /// Hands the woken tasks to the executor. Returns whether any task is now waiting to run.
    pub(super) fn schedule_woken(&self) -> bool {
        while let Some(key) = self.inbox.woken.pop() {
            self.schedule(key);
        }
        self.scheduled_count.get() > 0
    }

    fn schedule(&self, key: usize) {
        if let Some(waker) = self.waiting.borrow_mut().get_mut(key).and_then(Option::take) {
            self.scheduled_count.update(|count| count + 1);
            waker.wake();
        }
    }

    /// Changes whenever a task has yielded and is polled again.
    pub(super) fn poll_count(&self) -> u64 {
        self.poll_count.get()
    }

    /// From now on, tasks are dropped instead of polled.
    pub(super) fn cancel_all(&self) {
        self.is_cancelling.set(true);
        let keys: Vec<_> = self.waiting.borrow().iter().map(|(key, _)| key).collect();
        keys.into_iter().for_each(|key| self.schedule(key));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.borrow().is_empty()
    }
}
