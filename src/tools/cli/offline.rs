//! What the commands that work on files share: a thread to run on, and the lock.

use std::fs::File;
use std::path::Path;
use std::sync::mpsc;

use super::output::Failure;
use crate::runtime::io::host::{self, DirLock};
use crate::runtime::io::{ShardThread, ThreadOptions};
use crate::storage::log::offline::Disk;

/// Runs `work` to its end on a thread with io_uring, which the log's code needs.
pub fn on_thread<T: Send + 'static, F: Future<Output = Result<T, Failure>> + 'static>(
    options: ThreadOptions,
    work: impl FnOnce(Disk) -> F + Send + 'static,
) -> Result<T, Failure> {
    let (done, outcome) = mpsc::channel();
    let failed = done.clone();
    let on_failure = move |error| drop(failed.send(Err(Failure::from(error))));
    let thread = ShardThread::spawn("offline".into(), options, on_failure, |io| async move {
        let disk = Disk { io, open_read_only: |path| Ok(Box::new(File::open(path)?)) };
        drop(done.send(work(disk).await));
    })?;
    let outcome = outcome.recv()?;
    // After a panic in one of its tasks the thread may never end.
    if outcome.is_ok() {
        thread.join();
    }
    outcome
}

pub fn lock(data_dir: &Path) -> Result<DirLock, Failure> {
    Ok(host::lock_dir(data_dir)?
        .ok_or_else(|| format!("{data_dir:?} is in use by another process; stop the broker first"))?)
}
