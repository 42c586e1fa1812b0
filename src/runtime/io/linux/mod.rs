//! The production backend. With io_uring, glommio runs the tasks and one ring carries all I/O. Where io_uring is
//! denied, the `futures` crate runs them, sockets wait on epoll, and files use threads.

mod disk;
mod epoll;
mod event_loop;
mod file;
mod gradual_delete;
mod reactor;
mod reserve;
mod resolver;
mod ring;
pub(super) mod scheduling;
pub(super) mod socket;
mod tasks;
#[cfg(test)]
mod tests;
mod thread;
mod thread_pool;
mod wait;

use std::cell::{Cell, RefCell};
use std::future::Future;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub(super) use file::File;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha12Rng;
use reactor::Reactor;
pub(super) use reserve::SpaceReserve;
pub use ring::ZeroCopyOutcome;
use tasks::Tasks;
pub use thread::{RuntimeError, ShardThread, ThreadOptions};
use thread_pool::ThreadPool;

use super::{Permit, Semaphore, Signal, contain_panic, oneshot};

pub(super) struct Linux {
    tasks: Rc<Tasks>,
    reactor: Reactor,
    blocking_pool: Rc<ThreadPool>,
    resolver: resolver::Resolver,
    options: ThreadOptions,
    random: RefCell<ChaCha12Rng>,
    /// Held by the one paused task that resumes after the next poll for I/O.
    pause_lock: Semaphore,
    has_polled: Signal,
    last_reading: Cell<Instant>,
}

impl Linux {
    fn new(
        tasks: Rc<Tasks>,
        reactor: Reactor,
        blocking_pool: Rc<ThreadPool>,
        options: ThreadOptions,
    ) -> Self {
        Self {
            tasks,
            reactor,
            blocking_pool,
            resolver: resolver::Resolver::default(),
            options,
            random: RefCell::new(ChaCha12Rng::from_os_rng()),
            pause_lock: Semaphore::new(1),
            has_polled: Signal::default(),
            last_reading: Cell::new(Instant::now()),
        }
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.tasks.spawn(Box::pin(task));
    }

    pub(super) async fn run_blocking_with_permit<T: Send + 'static>(
        &self,
        permit: Permit,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let ((done, result), job) = (oneshot::channel(), self.blocking_pool.start(work));
        // A separate task, so that the job keeps its permit even if the caller is cancelled.
        self.spawn(async move {
            let outcome = contain_panic(job).await;
            drop(permit);
            drop(done.send(outcome));
        });
        result.await.expect("a job's task outlives its caller").unwrap_or_else(|cause| panic!("{cause}"))
    }

    /// Yields until I/O has been polled. Only one paused task resumes after each poll, so a new request waits
    /// for one time slice however many tasks are busy.
    pub(super) async fn pause(&self) {
        let _first = self.pause_lock.acquire(1).await;
        self.has_polled.listen().await;
    }

    pub(super) fn poll_count(&self) -> u64 {
        self.tasks.poll_count()
    }

    pub(super) fn random(&self) -> u128 {
        self.random.borrow_mut().random()
    }

    pub(super) fn now(&self) -> Instant {
        self.last_reading.set(Instant::now());
        self.recent()
    }

    pub(super) fn recent(&self) -> Instant {
        self.last_reading.get()
    }

    pub(super) fn cpu_time(&self) -> Duration {
        scheduling::cpu_time_of_this_thread()
    }

    pub(super) fn wall_ms(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }

    #[cfg(test)]
    pub(super) fn tap(&self) -> Option<super::Tap> {
        self.options.tap.clone()
    }
}
