//! Calls the application's append and commit listeners. They must never run on a shard.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use futures::StreamExt;
use futures::channel::mpsc;

use super::{AppendListener, CommitListener};
use crate::embed::blocks::AppendProgress;
use crate::protocol::types::{Error, ErrorCode};

const MAX_IN_FLIGHT_BYTES: usize = 32 << 20;
/// Charged for each block in addition to its data, which also bounds the number of blocks in flight.
const BLOCK_OVERHEAD_BYTES: usize = 1 << 10;
const MAX_COMMIT_LISTENERS: usize = 1024;

/// One block's share of a storage's limit on bytes in flight. Dropping it releases the bytes.
pub struct InFlightPermit {
    in_flight_bytes: Arc<AtomicUsize>,
    size_bytes: usize,
}

impl InFlightPermit {
    /// A block larger than the limit is admitted only when nothing else is in flight.
    pub fn take(in_flight_bytes: &Arc<AtomicUsize>, data_bytes: usize) -> Result<Self, Error> {
        let size_bytes = data_bytes + BLOCK_OVERHEAD_BYTES;
        let add = |held| Some(held + size_bytes).filter(|&sum| held == 0 || sum <= MAX_IN_FLIGHT_BYTES);
        match in_flight_bytes.try_update(Ordering::Relaxed, Ordering::Relaxed, add) {
            Ok(_) => Ok(Self { in_flight_bytes: in_flight_bytes.clone(), size_bytes }),
            Err(held) => Err(Error::new(
                ErrorCode::ThrottlingQuotaExceeded,
                format!("{held} of at most {MAX_IN_FLIGHT_BYTES} bytes are in flight; wait for an outcome"),
            )),
        }
    }
}

impl Drop for InFlightPermit {
    fn drop(&mut self) {
        self.in_flight_bytes.fetch_sub(self.size_bytes, Ordering::Relaxed);
    }
}

pub struct InFlight {
    pub progress: AppendProgress,
    pub listener: Box<dyn AppendListener>,
    pub permit: InFlightPermit,
}

/// Reports writes and commits in separate loops, so that a block that waits for replication does not delay
/// `on_write` for later blocks.
pub async fn report_appends(mut appends: mpsc::UnboundedReceiver<InFlight>) {
    let (pass_on, mut written) = mpsc::unbounded();
    let writes = async move {
        while let Some(InFlight { progress, mut listener, permit }) = appends.next().await {
            let commit = progress.written().await;
            if commit.is_ok() {
                call_catching_panic(|| listener.on_write());
            }
            drop(pass_on.unbounded_send((commit, listener, permit)));
        }
    };
    let outcomes = async {
        while let Some((commit, listener, permit)) = written.next().await {
            let outcome = async { commit?.await }.await;
            drop(permit);
            call_catching_panic(|| listener.on_outcome(outcome));
        }
    };
    futures::join!(writes, outcomes);
}

/// Holds the cause as an error once closed. The lock is never held during a callback, so a listener may add
/// or remove listeners.
pub struct CommitListeners(Mutex<Result<Vec<Arc<dyn CommitListener>>, Error>>);

impl CommitListeners {
    pub fn new() -> Self {
        Self(Mutex::new(Ok(Vec::new())))
    }

    fn lock(&self) -> MutexGuard<'_, Result<Vec<Arc<dyn CommitListener>>, Error>> {
        self.0.lock().expect("no listener runs under the lock")
    }

    pub fn add(&self, listener: Arc<dyn CommitListener>) -> Result<(), Error> {
        match &mut *self.lock() {
            Err(cause) => return Err(cause.clone()),
            Ok(all) if all.iter().any(|it| Arc::ptr_eq(it, &listener)) => {}
            Ok(all) if all.len() < MAX_COMMIT_LISTENERS => all.push(listener),
            Ok(_) => {
                let message = format!("a storage has at most {MAX_COMMIT_LISTENERS} commit listeners");
                return Err(Error::new(ErrorCode::PolicyViolation, message));
            }
        }
        Ok(())
    }

    pub fn remove(&self, listener: &Arc<dyn CommitListener>) -> bool {
        self.lock().as_mut().is_ok_and(|all| all.extract_if(.., |it| Arc::ptr_eq(it, listener)).count() > 0)
    }

    pub fn is_empty(&self) -> bool {
        !self.lock().as_ref().is_ok_and(|all| !all.is_empty())
    }

    pub fn notify(&self) {
        let all = self.lock().clone().unwrap_or_default();
        for listener in all {
            if self.lock().iter().flatten().any(|it| Arc::ptr_eq(it, &listener)) {
                call_catching_panic(|| listener.on_commit());
            }
        }
    }

    pub fn close(&self, cause: &Error) {
        let all = std::mem::replace(&mut *self.lock(), Err(cause.clone()));
        all.into_iter().flatten().for_each(|listener| call_catching_panic(move || listener.on_close(cause)));
    }
}

fn call_catching_panic(call: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(call)).is_err() {
        tracing::error!("a listener of a log storage panicked; the others are still called");
    }
}
