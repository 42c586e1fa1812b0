//! The production backend: glommio runs tasks and sockets, and each shard has its own io_uring for files.

mod blocking_pool;
mod file;
mod gradual_delete;
mod reserve;
mod resolver;
mod ring;
mod scheduling;
pub(super) mod socket;
#[cfg(test)]
mod tests;
mod thread;

use std::cell::RefCell;
use std::future::{Future, poll_fn};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

pub(super) use file::File;
use futures::FutureExt;
use glommio::Task;
use glommio::io::PollableFd;
use glommio::timer::Timer;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha12Rng;
pub(super) use reserve::SpaceReserve;
use slab::Slab;
pub use thread::{RuntimeError, ShardThread, ThreadOptions};

use super::{Io, Permit, Semaphore};

pub(super) struct Linux {
    ring: Rc<ring::Ring>,
    blocking_pool: blocking_pool::BlockingPool,
    resolver: resolver::Resolver,
    /// glommio leaks the tasks that are waiting when it ends, so they are kept here to be cancelled.
    tasks: Rc<RefCell<Slab<Task<()>>>>,
    options: ThreadOptions,
    random: RefCell<ChaCha12Rng>,
    /// An eventfd that is always writable, so waiting for it takes exactly one iteration of the reactor.
    yield_fd: PollableFd<OwnedFd>,
    yield_lock: Semaphore,
}

impl Linux {
    fn new(options: ThreadOptions) -> io::Result<Self> {
        // SAFETY: `eventfd` takes no pointer.
        let yield_fd = match unsafe { libc::eventfd(0, libc::EFD_CLOEXEC) } {
            -1 => return Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and nothing else owns it.
            fd => unsafe { OwnedFd::from_raw_fd(fd) },
        };
        Ok(Self {
            ring: Rc::new(ring::Ring::new(options.held_during_io.as_deref())?),
            blocking_pool: blocking_pool::BlockingPool::default(),
            resolver: resolver::Resolver::default(),
            tasks: Rc::default(),
            options,
            random: RefCell::new(ChaCha12Rng::from_os_rng()),
            yield_fd: PollableFd::new(yield_fd)?,
            yield_lock: Semaphore::new(1),
        })
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let tasks = self.tasks.clone();
        let key = tasks.borrow().vacant_key();
        let task = task.map(move |()| drop(tasks.borrow_mut().try_remove(key).map(Task::detach)));
        // `spawn_local` would poll it at once, inside whatever the caller has borrowed.
        let task = glommio::spawn_local_into(task, glommio::TaskQueueHandle::default());
        self.tasks.borrow_mut().insert(task.expect("the default queue exists"));
    }

    pub(super) async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        self.blocking_pool.run(work).await
    }

    pub(super) async fn run_blocking_with_permit<T: Send + 'static>(
        &self,
        permit: Permit,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        self.blocking_pool.run_with_permit(Some(permit), work).await
    }

    /// Yields until the reactor has polled I/O, which glommio's own yield does not do. Only one paused task
    /// resumes in each iteration, so a new request waits for one time slice however many tasks are busy.
    pub(super) async fn pause(&self) {
        let _first = self.yield_lock.acquire(1).await;
        self.yield_fd.writable().await.expect("an unused eventfd is writable");
    }

    pub(super) fn random(&self) -> u128 {
        self.random.borrow_mut().random()
    }

    pub(super) fn now(&self) -> Instant {
        Instant::now()
    }

    pub(super) fn wall_ms(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }

    #[cfg(test)]
    pub(super) fn tap(&self) -> Option<super::Tap> {
        self.options.tap.clone()
    }
}

async fn drive_timers(io: Io) {
    let (timers, mut alarm) = (&io.0.timers, None);
    poll_fn(|cx| {
        loop {
            let now = Instant::now();
            if let Some(due) = timers.next_deadline().filter(|&due| due <= now) {
                io.metrics().time_timer_delay(now - due);
            }
            alarm = timers.fire(now, cx.waker()).map(|next| Timer::new(next - now));
            if alarm.as_mut().is_none_or(|alarm| Pin::new(alarm).poll(cx).is_pending()) {
                return Poll::<()>::Pending;
            }
        }
    })
    .await;
}
