//! A shard's io_uring. It carries files, sockets, the next timer and wake-ups from other threads.
//!
//! glommio's own I/O does not suit the log: its read buffers cannot leave the thread, a single write cannot ask
//! for O_DSYNC, and each of its sleeps takes a dozen system calls and a `membarrier`. Its rings stay idle.

mod operation;
mod sleep;
mod socket;
mod zero_copy;

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::task::Waker;

use io_uring::{IoUring, cqueue, opcode, squeue};
pub(super) use operation::{OnDrop, Operation};
use slab::Slab;
pub(super) use sleep::RingSleep;
pub(super) use socket::RingSocket;
pub use zero_copy::ZeroCopyOutcome;

use crate::runtime::io::Semaphore;

/// The most operations in one system call.
const SUBMISSIONS: u32 = 256;
/// The kernel keeps further completions in a list until there is space.
const COMPLETIONS: u32 = 2048;
/// Since Linux 6.13, one system call runs only this many deferred completions. A disk write must not wait
/// many turns of the event loop behind the sockets that were ready before it.
const DEFERRED_PER_CALL: u32 = 20;
/// The `user_data` of an entry that has no slot.
const UNTRACKED: u64 = u64::MAX;
/// A descriptor counts against the process's limit until the kernel has closed it.
const MAX_PENDING_CLOSES: usize = 4;

/// Cleans up after an abandoned operation, given its result.
type Finish = Box<dyn FnOnce(i32)>;

pub(super) struct Ring {
    state: RefCell<State>,
    /// Each close in progress holds a unit, and no file is opened while there is none left.
    pub(super) closes: Semaphore,
}

struct State {
    uring: IoUring,
    /// Entries that the submission queue had no space for. Each belongs to a socket, a file or a task.
    backlog: VecDeque<squeue::Entry>,
    slots: Slab<Slot>,
    /// By `user_data`: what keeps the buffers of a zero-copy send, until the notification that follows its result.
    notifications: BTreeMap<u64, Finish>,
    /// How many slots the kernel has yet to complete.
    unfinished: usize,
    /// The upper half of `user_data`, so that a late cancellation cannot hit a slot's next operation.
    next_serial: u32,
}

struct Slot {
    user_data: u64,
    on_drop: OnDrop,
    progress: Progress,
}

enum Progress {
    Awaited(Option<Waker>),
    Done(i32),
    /// Its owner is gone. The closure keeps the buffers and descriptors that the kernel is still using.
    Abandoned(Finish),
}

impl Ring {
    /// Only the calling thread may use the ring.
    pub(super) fn new(dir_lock: Option<&std::fs::File>) -> io::Result<Rc<Self>> {
        let build = |tune: fn(&mut io_uring::Builder) -> &mut io_uring::Builder| {
            tune(IoUring::builder().setup_cqsize(COMPLETIONS)).build(SUBMISSIONS)
        };
        // From Linux 6.1, completions can wait until the shard asks for them, and not interrupt it.
        let uring = build(|ring| ring.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag())
            .or_else(|_| build(|ring| ring))?;
        // A seccomp filter may allow the ring's creation, and still deny its use.
        uring.submit()?;
        if let Some(dir_lock) = dir_lock {
            uring.submitter().register_files(&[dir_lock.as_raw_fd()])?;
        }
        let (backlog, slots, notifications, unfinished, next_serial) = Default::default();
        let state = RefCell::new(State { uring, backlog, slots, notifications, unfinished, next_serial });
        Ok(Rc::new(Self { state, closes: Semaphore::new(MAX_PENDING_CLOSES) }))
    }

    /// Submits what is queued, in one system call for each [`SUBMISSIONS`] entries. Makes no call if there is
    /// nothing to submit, to collect or to wait for.
    fn enter(&self, mut waits: bool) {
        let (state, mut rounds) = (&mut *self.state.borrow_mut(), 0);
        loop {
            state.take_from_backlog();
            let waits_now = waits && state.backlog.is_empty();
            let queue = state.uring.submission();
            if !waits_now && queue.is_empty() && !queue.taskrun() && (rounds > 0 || !queue.cq_overflow()) {
                return;
            }
            drop(queue);
            if let Err(error) = state.uring.submit_and_wait(usize::from(waits_now)) {
                let is_transient =
                    matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN | libc::EBUSY));
                return assert!(is_transient, "io_uring refused a submission: {error}");
            }
            waits &= !state.backlog.is_empty();
            rounds += 1;
            if state.backlog.is_empty() && rounds >= COMPLETIONS / DEFERRED_PER_CALL {
                return;
            }
        }
    }

    pub(super) fn deliver_completions(&self) {
        // Outside the borrow, since dropping an abandoned operation's file submits its close.
        let abandoned = self.state.borrow_mut().reap();
        abandoned.into_iter().for_each(|(finish, status)| finish(status));
    }

    /// Blocks until every operation has its result and every file is closed.
    pub(super) fn drain(&self) {
        {
            let state = &mut *self.state.borrow_mut();
            let endless = state.slots.iter().filter(|(_, slot)| slot.on_drop == OnDrop::Cancel);
            let endless: Vec<_> = endless.map(|(_, slot)| slot.user_data).collect();
            endless.into_iter().for_each(|user_data| state.cancel(user_data));
        }
        while self.state.borrow().unfinished > 0 {
            self.enter(true);
            self.deliver_completions();
        }
        // Releases the directory lock now; closing the ring would do it only later. This fails harmlessly if
        // no file is registered.
        let _ = self.state.borrow().uring.submitter().unregister_files();
    }
}

impl State {
    /// Returns the operation's slot.
    ///
    /// # Safety
    /// Every pointer and descriptor in `entry` must stay valid until the slot is completed.
    unsafe fn start(&mut self, entry: squeue::Entry, on_drop: OnDrop) -> usize {
        self.next_serial = self.next_serial.wrapping_add(1);
        let user_data = u64::from(self.next_serial) << 32 | self.slots.vacant_key() as u64;
        self.queue(entry.user_data(user_data));
        self.unfinished += 1;
        self.slots.insert(Slot { user_data, on_drop, progress: Progress::Awaited(None) })
    }

    fn cancel(&mut self, user_data: u64) {
        self.queue(opcode::AsyncCancel::new(user_data).build().user_data(UNTRACKED));
    }

    fn queue(&mut self, entry: squeue::Entry) {
        // SAFETY: an entry is either a cancellation, which holds no pointer, or comes through `start`.
        if !self.backlog.is_empty() || unsafe { self.uring.submission().push(&entry) }.is_err() {
            self.backlog.push_back(entry);
        }
    }

    fn take_from_backlog(&mut self) {
        let mut queue = self.uring.submission();
        // SAFETY: as in `queue`.
        while self.backlog.front().is_some_and(|entry| unsafe { queue.push(entry) }.is_ok()) {
            self.backlog.pop_front();
        }
    }

    /// Wakes the owners of the completed operations, and returns those that have none.
    fn reap(&mut self) -> Vec<(Finish, i32)> {
        let mut abandoned = Vec::new();
        for entry in self.uring.completion().filter(|entry| entry.user_data() != UNTRACKED) {
            if !cqueue::more(entry.flags()) {
                abandoned
                    .extend(self.notifications.remove(&entry.user_data()).map(|it| (it, entry.result())));
            }
            if cqueue::notif(entry.flags()) {
                continue;
            }
            let key = entry.user_data() as u32 as usize;
            self.unfinished -= 1;
            match std::mem::replace(&mut self.slots[key].progress, Progress::Done(entry.result())) {
                Progress::Awaited(waker) => waker.into_iter().for_each(Waker::wake),
                Progress::Abandoned(finish) => {
                    self.slots.remove(key);
                    abandoned.push((finish, entry.result()));
                }
                Progress::Done(_) => unreachable!("an operation completes once"),
            }
        }
        abandoned
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // Slots remain only if the shard died without `drain`. Leak them, since the kernel may still be using
        // their buffers.
        if self.unfinished > 0 {
            std::mem::forget(std::mem::take(&mut self.slots));
        }
        // A network card may still be sending these, and must not find other data there.
        std::mem::forget(std::mem::take(&mut self.notifications));
    }
}
