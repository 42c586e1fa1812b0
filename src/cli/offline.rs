//! What the commands that work on files share: a thread to run on, the lock, and how they end.

use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc;

use crate::io::host::{self, DirLock};
use crate::io::{ShardThread, ThreadOptions};
use crate::log::offline::{Disk, OfflineError};

pub type Failure = Box<dyn Error + Send + Sync>;

/// The command ran, and not all is well.
const FINDINGS: u8 = 1;
const COULD_NOT_RUN: u8 = 2;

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

/// A reader who has gone away does not change the verdict.
pub fn print(text: &str) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(OfflineError::Output(error).into()),
        _ => Ok(()),
    }
}

/// For standard error, which may be closed too.
pub fn tell(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// `outcome` says whether all is well.
pub fn exit_code(outcome: Result<bool, Failure>) -> ExitCode {
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(FINDINGS),
        Err(error) => {
            tell(&format!("error: {error}"));
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}
