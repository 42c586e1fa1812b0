//! Time, randomness, tasks, files and sockets. The broker does all of its I/O through this module.
//!
//! An [`Io`] belongs to one thread. Calls are dispatched by `match`, so the simulator can implement the same
//! API at no cost in production.
#![allow(unsafe_code)]

/// Runs `$call` on whichever backend `$value`, an enum named `$kind`, holds.
macro_rules! dispatch {
    ($kind:ident, $value:expr, $backend:ident => $call:expr) => {
        match $value {
            $kind::Linux($backend) => $call,
            #[cfg(test)]
            $kind::Sim($backend) => $call,
        }
    };
}

mod aligned;
pub mod bucket;
mod file_types;
mod files;
pub mod host;
pub mod identity_provider;
mod linux;
mod net;
mod plain_socket;
mod read_size;
mod semaphore;
mod signal;
#[cfg(test)]
pub mod sim;
#[cfg(test)]
mod tap;
mod time;
mod tls_handshake;
mod tls_session;
mod write_stalls;

use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;

pub use aligned::{AlignedBuf, BLOCK_BYTES, align_down, align_up};
pub use file_types::{Access, DirEntry, FileError};
pub use files::File;
/// Channels that may cross shards.
pub use futures::channel::{mpsc, oneshot};
use futures::future::{Either, select};
use futures::{FutureExt, TryFutureExt};
pub use linux::{RuntimeError, ShardThread, ThreadOptions, ZeroCopyOutcome};
pub use net::{AcceptedSocket, BoundSocket, DetachedStream, Listener, Stream, unsent};
pub use read_size::ReadSize;
pub use semaphore::{Permit, Semaphore};
pub use signal::{Flag, Signal};
#[cfg(test)]
pub use tap::Tap;
pub use time::{Instant, Pacer};

use super::metrics::Metrics;

#[derive(Clone)]
pub struct Io(Rc<Shared>);

struct Shared {
    backend: Backend,
    timers: Rc<time::Timers>,
    compute_lock: Semaphore,
    auth_lock: Semaphore,
    report_lock: Semaphore,
    schema_lock: Semaphore,
    write_stalls: write_stalls::WriteStalls,
    metrics: Metrics,
    /// Called when a task panics, since its shard's state cannot be trusted afterwards.
    on_panic: Box<dyn Fn(String)>,
}

enum Backend {
    Linux(Rc<linux::Linux>),
    #[cfg(test)]
    Sim(sim::Process),
}

impl Io {
    fn new(backend: Backend, timers: Rc<time::Timers>, on_panic: Box<dyn Fn(String)>) -> Self {
        let [compute_lock, auth_lock, report_lock, schema_lock] = [(); 4].map(|()| Semaphore::new(1));
        Self(Rc::new(Shared {
            backend,
            timers,
            compute_lock,
            auth_lock,
            report_lock,
            schema_lock,
            write_stalls: Default::default(),
            metrics: Metrics::default(),
            on_panic,
        }))
    }

    /// Runs `task` on this thread, starting when the caller next yields. A panic in the task stops the
    /// broker.
    pub fn spawn(&self, name: &'static str, task: impl Future<Output = ()> + 'static) {
        let guarded = self.report_panic(name, task);
        dispatch!(Backend, &self.0.backend, backend => backend.spawn(guarded));
    }

    /// Like [`Self::spawn`], but `task` starts inside this call, and is scheduled only if it has to wait.
    pub fn spawn_eagerly(&self, name: &'static str, task: impl Future<Output = ()> + 'static) {
        let mut guarded = Box::pin(self.report_panic(name, task));
        if guarded.as_mut().now_or_never().is_none() {
            dispatch!(Backend, &self.0.backend, backend => backend.spawn(guarded));
        }
    }

    fn report_panic<F: Future<Output = ()>>(
        &self,
        name: &'static str,
        task: F,
    ) -> impl Future<Output = ()> + use<F> {
        let io = Rc::downgrade(&self.0);
        // Uses combinators, since an `async` block would reserve memory for a second copy of the task.
        contain_panic(task).map(move |outcome| {
            if let (Err(cause), Some(io)) = (outcome, io.upgrade()) {
                (io.on_panic)(format!("the {name} task panicked: {cause}"));
            }
        })
    }

    /// Runs CPU-heavy work on the blocking pool, so that it does not stall the shard. One job runs at a time,
    /// which bounds the memory used for decompression.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.run_with_permit(&self.0.compute_lock, work).await
    }

    /// Like [`Self::compute`], for TLS handshakes and password checks. Unauthenticated clients can cause any
    /// amount of this work, so it has its own queue.
    pub async fn compute_auth<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.run_with_permit(&self.0.auth_lock, work).await
    }

    /// Like [`Self::compute`], for metrics, status reports and loading schemas. They have their own queue, so they
    /// delay neither requests nor authentication.
    pub async fn compute_report<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.run_with_permit(&self.0.report_lock, work).await
    }

    /// Like [`Self::compute`], for the schema registry, with a queue of its own. `work` gets `stack_bytes` of
    /// stack, and its panic is an error.
    pub async fn compute_schemas<T: Send + 'static>(
        &self,
        stack_bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, String> {
        self.run_with_permit(&self.0.schema_lock, move || host::with_stack(stack_bytes, work)).await
    }

    /// The permit is held until the work ends, even if the caller is cancelled.
    async fn run_with_permit<T: Send + 'static>(
        &self,
        lock: &Semaphore,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let permit = lock.acquire(1).await;
        match &self.0.backend {
            Backend::Linux(linux) => linux.run_blocking_with_permit(permit, work).await,
            #[cfg(test)]
            Backend::Sim(sim) => sim.run_blocking(work).await,
        }
    }

    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    pub fn random(&self) -> u128 {
        dispatch!(Backend, &self.0.backend, backend => backend.random())
    }
}

/// Turns a panic in `future` into its message.
pub fn contain_panic<T>(future: impl Future<Output = T>) -> impl Future<Output = Result<T, String>> {
    AssertUnwindSafe(future).catch_unwind().map_err(|panic| {
        let text = panic.downcast_ref::<&str>().map(|text| (*text).to_owned());
        text.or_else(|| panic.downcast_ref::<String>().cloned()).unwrap_or_default()
    })
}

/// The output of `work`, or `None` if `interruption` completes first.
pub fn unless<T>(
    interruption: impl Future,
    work: impl Future<Output = T>,
) -> impl Future<Output = Option<T>> {
    // Boxed, since each `async` layer around a future doubles its size, and these nest deeply.
    select(Box::pin(interruption), Box::pin(work)).map(|first| match first {
        Either::Left(_) => None,
        Either::Right((outcome, _)) => Some(outcome),
    })
}
