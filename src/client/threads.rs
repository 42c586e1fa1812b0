//! Spawning, locking and waiting for the client's background threads.

use std::sync::{Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use crate::protocol::types::{Error, ErrorCode};

const POISONED: &str = "no thread of the client panics";

/// Nothing joins these threads: one may be waiting for a silent broker, and ends when that wait does.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let spawned = thread::Builder::new().name(name.to_owned()).spawn(work);
    spawned
        .map(drop)
        .map_err(|error| Error::new(ErrorCode::UnknownServerError, format!("cannot start a thread: {error}")))
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect(POISONED)
}

/// May return early, so callers look at their condition again.
pub fn wait<'a, T>(
    signal: &Condvar,
    guard: MutexGuard<'a, T>,
    at_most: Option<Duration>,
) -> MutexGuard<'a, T> {
    match at_most {
        Some(duration) => signal.wait_timeout(guard, duration).expect(POISONED).0,
        None => signal.wait(guard).expect(POISONED),
    }
}
