//! Threads that run a shard's blocking work. They belong to that shard alone, and start as they are needed.

use std::cell::RefCell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender};

use super::scheduling::HelperPlacement;
use crate::runtime::io::oneshot;

type Job = Box<dyn FnOnce() + Send>;

pub(super) struct ThreadPool {
    name: &'static str,
    max_threads: usize,
    placement: HelperPlacement,
    /// `None` after [`Self::join`]. The queue is bounded by the permits of the tasks that wait for it.
    sender: RefCell<Option<Sender<Job>>>,
    jobs: Receiver<Job>,
    unfinished: Arc<AtomicUsize>,
    threads: RefCell<Vec<JoinHandle<()>>>,
}

impl ThreadPool {
    /// Call this before pinning the shard, so that the pool's threads may run on any CPU.
    pub(super) fn new(name: &'static str, max_threads: usize) -> io::Result<Self> {
        let (sender, jobs) = crossbeam_channel::unbounded();
        let pool = Self {
            name,
            max_threads,
            placement: HelperPlacement::of_this_thread(),
            sender: RefCell::new(Some(sender)),
            jobs,
            unfinished: Arc::default(),
            threads: RefCell::default(),
        };
        pool.add_thread().map(|()| pool)
    }

    fn add_thread(&self) -> io::Result<()> {
        let (jobs, placement) = (self.jobs.clone(), self.placement);
        let thread = thread::Builder::new().name(self.name.to_owned()).spawn(move || {
            placement.apply();
            jobs.into_iter().for_each(|job| job());
        })?;
        self.threads.borrow_mut().push(thread);
        Ok(())
    }

    /// Starts `work` at once. It runs to its end even if the future is dropped. A panic in it is resumed in
    /// the caller.
    pub(super) fn start<T: Send + 'static, W: FnOnce() -> T + Send + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = T> + use<T, W> {
        let ((done, result), unfinished) = (oneshot::channel(), self.unfinished.clone());
        self.queue(Box::new(move || {
            let outcome = catch_unwind(AssertUnwindSafe(work));
            // Before the caller hears of it, or its next job would start a thread for nothing.
            unfinished.fetch_sub(1, Ordering::Relaxed);
            drop(done.send(outcome));
        }));
        async { result.await.expect("every job runs").unwrap_or_else(|panic| resume_unwind(panic)) }
    }

    fn queue(&self, job: Job) {
        let unfinished = self.unfinished.fetch_add(1, Ordering::Relaxed) + 1;
        let Some(sender) = &*self.sender.borrow() else { return job() };
        if self.threads.borrow().len() < unfinished.min(self.max_threads) {
            // If the host allows no more threads, the job waits for one of those that exist.
            let _ = self.add_thread();
        }
        sender.send(job).expect("the pool holds a receiver");
    }

    /// Waits for all jobs. One that outlived its shard could touch files after the data directory is unlocked.
    pub(super) fn join(&self) {
        self.sender.take();
        self.threads.take().into_iter().for_each(|thread| drop(thread.join()));
    }
}
