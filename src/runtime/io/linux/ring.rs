//! An io_uring for a shard's files, polled by its executor.
//!
//! glommio's files do not suit the log: their read buffers cannot leave the thread, a single write cannot ask
//! for O_DSYNC, and opening a file makes a blocking `statfs` that panics if the file has just been deleted.

use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures::channel::oneshot;
use glommio::io::{PollState, PollableFd};
use io_uring::{IoUring, squeue};
use slab::Slab;

/// The most operations in the kernel at once. Further ones wait in the backlog, and so do the tasks that
/// submitted them.
const DEPTH: usize = 512;
const RETRY_AFTER: Duration = Duration::from_millis(1);

pub(super) struct Ring(RefCell<State>);

struct State {
    uring: IoUring,
    backlog: VecDeque<squeue::Entry>,
    operations: Slab<Operation>,
    driver: Option<Waker>,
}

/// Keeps an operation's buffers and descriptor alive until the kernel has finished, even if the caller is
/// cancelled.
struct Operation {
    resources: Box<dyn Any>,
    done: oneshot::Sender<(i32, Box<dyn Any>)>,
}

impl Ring {
    pub(super) fn new(dir_lock: Option<&std::fs::File>) -> io::Result<Self> {
        let uring = IoUring::new(DEPTH as u32)?;
        if let Some(dir_lock) = dir_lock {
            uring.submitter().register_files(&[dir_lock.as_raw_fd()])?;
        }
        Ok(Self(RefCell::new(State {
            uring,
            backlog: VecDeque::new(),
            operations: Slab::new(),
            driver: None,
        })))
    }

    /// Runs one operation, and returns its resources with the result. EAGAIN and EINTR are not disk errors,
    /// so the operation is retried. If they persist, the disk counts as hung.
    ///
    /// # Safety
    /// Every pointer and descriptor in `entry` must stay valid while `resources` lives, moved or not.
    pub(super) async unsafe fn run<T: 'static>(
        &self,
        entry: squeue::Entry,
        resources: T,
    ) -> (io::Result<usize>, T) {
        let mut resources: Box<dyn Any> = Box::new(resources);
        let status = loop {
            let status;
            (status, resources) =
                self.enqueue(entry.clone(), resources).await.expect("the ring outlives its users");
            if ![-libc::EAGAIN, -libc::EINTR].contains(&status) {
                break status;
            }
            Box::pin(glommio::timer::sleep(RETRY_AFTER)).await;
        };
        let result = usize::try_from(status).map_err(|_| io::Error::from_raw_os_error(-status));
        (result, *resources.downcast().expect("an operation gets its own resources back"))
    }

    /// Starts an operation whose result nobody needs.
    ///
    /// # Safety
    /// `entry` must hold no pointer, and own its descriptor.
    pub(super) unsafe fn run_detached(&self, entry: squeue::Entry) {
        drop(self.enqueue(entry, Box::new(())));
    }

    fn enqueue(
        &self,
        entry: squeue::Entry,
        resources: Box<dyn Any>,
    ) -> oneshot::Receiver<(i32, Box<dyn Any>)> {
        let (done, result) = oneshot::channel();
        let mut state = self.0.borrow_mut();
        let key = state.operations.insert(Operation { resources, done });
        state.backlog.push_back(entry.user_data(key as u64));
        // The driver runs after the tasks that are ready now, so their operations share a system call.
        if let Some(driver) = state.driver.take() {
            driver.wake();
        }
        result
    }

    /// Submits and completes operations for as long as the shard runs.
    pub(super) async fn drive(self: Rc<Self>) {
        let completions =
            PollableFd::new(self.0.borrow().uring.as_raw_fd()).expect("a shard has an executor");
        let mut readiness = PollState::new();
        poll_fn(|cx| {
            loop {
                self.poll_once(0);
                let mut state = self.0.borrow_mut();
                if state.can_submit() {
                    continue;
                }
                state.driver = Some(cx.waker().clone());
                if state.operations.is_empty() || completions.poll_readable(cx, &mut readiness).is_pending() {
                    return Poll::<()>::Pending;
                }
            }
        })
        .await;
    }

    /// Blocks until the kernel has let go of every buffer and closed every file.
    pub(super) fn drain(&self) {
        self.0.borrow_mut().driver = None;
        while !self.0.borrow().operations.is_empty() {
            self.poll_once(1);
        }
        // Releases the directory lock now; closing the ring would do it only later. This fails harmlessly if
        // no file is registered.
        let _ = self.0.borrow().uring.submitter().unregister_files();
    }

    fn poll_once(&self, wait_for: usize) {
        // Outside the borrow, since dropping an abandoned operation's file enqueues its close.
        let finished = self.0.borrow_mut().submit_and_reap(wait_for);
        for (status, operation) in finished {
            let _ = operation.done.send((status, operation.resources));
        }
    }
}

impl State {
    fn can_take_from_backlog(&self) -> bool {
        !self.backlog.is_empty() && self.operations.len() - self.backlog.len() < DEPTH
    }

    fn can_submit(&mut self) -> bool {
        self.can_take_from_backlog() || !self.uring.submission().is_empty()
    }

    fn submit_and_reap(&mut self, wait_for: usize) -> Vec<(i32, Operation)> {
        while self.can_take_from_backlog() {
            let entry = self.backlog.pop_front().expect("the backlog is not empty");
            // SAFETY: `operations` keeps what the entry points at until its completion is reaped.
            unsafe { self.uring.submission().push(&entry) }.expect("the queue has a slot for each operation");
        }
        if (wait_for > 0 || !self.uring.submission().is_empty())
            && let Err(error) = self.uring.submit_and_wait(wait_for)
        {
            let is_transient = matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN | libc::EBUSY));
            assert!(is_transient, "io_uring refused a submission: {error}");
        }
        let operations = &mut self.operations;
        self.uring
            .completion()
            .map(|entry| (entry.result(), operations.remove(entry.user_data() as usize)))
            .collect()
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // Operations remain only if the shard died without `drain`. Leak them, since the kernel may still be
        // using their buffers.
        std::mem::forget(std::mem::take(&mut self.operations));
    }
}
