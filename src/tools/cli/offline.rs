//! Shared by the commands that work on a stopped broker's files: an I/O thread, and the data directory's lock.

use std::fs::File;
use std::path::Path;
use std::sync::mpsc;

use super::output::CommandError;
use crate::runtime::io::host::{self, DirLock};
use crate::runtime::io::{ShardThread, ThreadOptions};
use crate::storage::log::offline::OfflineDisk;

/// Runs `work` to completion on a shard thread, which the storage code needs.
pub fn run_on_io_thread<T: Send + 'static, F: Future<Output = Result<T, CommandError>> + 'static>(
    options: ThreadOptions,
    work: impl FnOnce(OfflineDisk) -> F + Send + 'static,
) -> Result<T, CommandError> {
    let (done, outcome) = mpsc::channel();
    let failed = done.clone();
    let on_failure = move |error| drop(failed.send(Err(CommandError::from(error))));
    let thread = ShardThread::spawn("offline".into(), options, on_failure, |io| async move {
        let disk = OfflineDisk { io, open_read_only: |path| Ok(Box::new(File::open(path)?)) };
        drop(done.send(work(disk).await));
    })?;
    let outcome = outcome.recv()?;
    // After a panic in one of its tasks the thread may never end.
    if outcome.is_ok() {
        thread.join();
    }
    outcome
}

pub fn lock_data_dir(data_dir: &Path) -> Result<DirLock, CommandError> {
    Ok(host::lock_dir(data_dir)?
        .ok_or_else(|| format!("{data_dir:?} is in use by another process; stop the broker first"))?)
}
