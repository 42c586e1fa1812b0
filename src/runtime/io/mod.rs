//! Time, randomness, tasks, files and sockets: the broker's only way to the outside.
//!
//! An [`Io`] belongs to one thread. Calls are dispatched by `match`, so that a simulator can stand
//! behind the same surface at no cost to the real one.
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
mod files;
pub mod host;
mod linux;
mod net;
mod semaphore;
mod signal;
#[cfg(test)]
pub mod sim;
#[cfg(test)]
mod tap;
mod time;
mod tls;

use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;

pub use aligned::{AlignedBuf, BLOCK_BYTES, align_down, align_up};
pub use files::{Access, DirEntry, File, FileError};
/// Channels that may cross shards.
pub use futures::channel::{mpsc, oneshot};
use futures::future::{Either, select};
use futures::{FutureExt, TryFutureExt};
pub use linux::{RuntimeError, ShardThread, ThreadOptions};
pub use net::{Accepted, BoundSocket, Detached, Listener, Stream, unsent};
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
    computing: Semaphore,
    vetting: Semaphore,
    inspecting: Semaphore,
    metrics: Metrics,
    /// Told when a task dies, since its shard cannot be trusted afterwards.
    on_panic: Box<dyn Fn(String)>,
}

#[cfg_attr(test, expect(clippy::large_enum_variant, reason = "a thread has only one"))]
enum Backend {
    Linux(linux::Linux),
    #[cfg(test)]
    Sim(sim::Process),
}

impl Io {
    fn new(backend: Backend, timers: Rc<time::Timers>, on_panic: Box<dyn Fn(String)>) -> Self {
        let [computing, vetting, inspecting] = [(); 3].map(|()| Semaphore::new(1));
        Self(Rc::new(Shared {
            backend,
            timers,
            computing,
            vetting,
            inspecting,
            metrics: Metrics::default(),
            on_panic,
        }))
    }

    /// Runs `task` on this thread, from the next time that the caller waits. A panic in it is a terminal failure.
    pub fn spawn(&self, name: &'static str, task: impl Future<Output = ()> + 'static) {
        let io = Rc::downgrade(&self.0);
        // Combinators, since an `async` block would keep room for a second copy of the task.
        let guarded = contain_panic(task).map(move |outcome| {
            if let (Err(cause), Some(io)) = (outcome, io.upgrade()) {
                (io.on_panic)(format!("the {name} task panicked: {cause}"));
            }
        });
        dispatch!(Backend, &self.0.backend, backend => backend.spawn(guarded));
    }

    /// Runs work that would hold up the shard on another thread. One piece runs at a time, which
    /// bounds the memory that decompression can take.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.in_turn(&self.0.computing, work).await
    }

    /// Like [`Self::compute`], for handshakes and passwords. Strangers can ask for any amount of that, so it
    /// has a queue of its own.
    pub async fn vet<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.in_turn(&self.0.vetting, work).await
    }

    /// Like [`Self::compute`], for reports, which hold up neither requests nor logins.
    pub async fn inspect<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.in_turn(&self.0.inspecting, work).await
    }

    /// The turn lasts as long as the work, which goes on if the caller is cancelled.
    async fn in_turn<T: Send + 'static>(
        &self,
        turns: &Semaphore,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let turn = turns.acquire(1).await;
        match &self.0.backend {
            Backend::Linux(linux) => linux.unblock_in_turn(turn, work).await,
            #[cfg(test)]
            Backend::Sim(sim) => sim.unblock(work).await,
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

/// The outcome of `work`, or `None` if `interruption` comes first.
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
