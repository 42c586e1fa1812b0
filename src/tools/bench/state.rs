//! What the threads of one run share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use super::meter::Meter;
use super::{BenchError, RunLimits};
use crate::client::TopicMetadata;

/// How soon a sleeping thread notices that the run has failed.
const MAX_SLEEP: Duration = Duration::from_millis(100);

pub struct RunState {
    pub id: u32,
    pub topic: TopicMetadata,
    pub run_limits: RunLimits,
    started: Instant,
    claimed_bytes: AtomicU64,
    failure: OnceLock<BenchError>,
    produced: Mutex<Meter>,
    consumed: Mutex<Meter>,
}

impl RunState {
    /// Starts the run's clock.
    pub fn start(id: u32, topic: TopicMetadata, run_limits: RunLimits) -> Self {
        Self {
            id,
            topic,
            run_limits,
            claimed_bytes: AtomicU64::new(0),
            failure: OnceLock::new(),
            produced: Mutex::new(Meter::new(run_limits.warmup)),
            consumed: Mutex::new(Meter::new(run_limits.warmup)),
            started: Instant::now(),
        }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn produced(&self) -> MutexGuard<'_, Meter> {
        self.produced.lock().expect("no thread panics while it counts")
    }

    pub fn consumed(&self) -> MutexGuard<'_, Meter> {
        self.consumed.lock().expect("no thread panics while it counts")
    }

    /// Returns whether the run is still going at time `at`. If so, `bytes` count against its byte limit.
    pub fn claim(&self, at: Duration, bytes: u64) -> bool {
        let Some(measured_for) = at.checked_sub(self.run_limits.warmup) else { return !self.has_failed() };
        !self.has_failed()
            && self.run_limits.duration.is_none_or(|limit| measured_for < limit)
            && self
                .run_limits
                .bytes
                .is_none_or(|limit| self.claimed_bytes.fetch_add(bytes, Ordering::Relaxed) < limit)
    }

    pub fn sleep_until(&self, at: Duration) {
        while let Some(remaining) = at.checked_sub(self.now())
            && !self.has_failed()
        {
            thread::sleep(remaining.min(MAX_SLEEP));
        }
    }

    /// Returns the value, or fails the run. Only the first error is kept, because later ones are usually caused by it.
    pub fn check<T>(&self, outcome: Result<T, BenchError>) -> Option<T> {
        outcome.map_err(|error| self.failure.set(error)).ok()
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Starts a thread whose error fails the run.
    pub fn spawn<'scope, T: Send + 'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        work: impl FnOnce() -> Result<T, BenchError> + Send + 'scope,
    ) -> Task<'scope, T> {
        let thread = thread::Builder::new().spawn_scoped(scope, || self.check(work()));
        Task(self.check(thread.map_err(BenchError::Thread)))
    }

    /// The meters of the producers and of the consumers, unless the run failed.
    pub fn finish(mut self) -> Result<(Meter, Meter), BenchError> {
        self.failure.take().map_or_else(|| Ok((self.produced().clone(), self.consumed().clone())), Err)
    }
}

pub struct Task<'scope, T>(Option<ScopedJoinHandle<'scope, Option<T>>>);

impl<T> Task<'_, T> {
    /// `None` if the task failed the run.
    pub fn join(self) -> Option<T> {
        self.0?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
