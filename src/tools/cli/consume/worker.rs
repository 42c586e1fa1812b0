//! `ringlane consume --share-group`: a record is accepted only after it has been written to standard output.

use std::io::{self, BufWriter, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::printer::{ConsumeError, Printer};
use super::{Args, POLL, WRITE_BYTES, is_transient, stop_on_signal};
use crate::client::{Outcome, Worker};
use crate::tools::cli::output::{CommandError, print_stderr};

/// As in Kafka's clients. More would take most of a partition's locks from the other workers.
const MAX_BATCH_RECORDS: usize = 500;
/// After a slower write, fewer records are taken, so that a slow reader does not keep them from other workers.
const PROMPT_WRITE: Duration = Duration::from_millis(100);

pub fn run(args: &Args, group: &str, printer: &mut Printer) -> Result<(), CommandError> {
    let mut worker = args.online.client().timeout(args.timeout).worker(&args.topic, group).connect()?;
    let outcome = work(args, &mut worker, printer);
    if args.stats {
        let stats = worker.stats();
        let report = serde_json::json!({ "records": stats.jobs, "commits": stats.commits, "failed_commits": stats.failed_commits });
        print_stderr(&report.to_string());
    }
    outcome
}

fn work(args: &Args, worker: &mut Worker, printer: &mut Printer) -> Result<(), CommandError> {
    let is_stopped = Arc::<AtomicBool>::default();
    stop_on_signal(is_stopped.clone())?;
    let mut out = BufWriter::with_capacity(WRITE_BYTES, io::stdout().lock());
    let (mut left, is_endless) = (args.count.unwrap_or(usize::MAX), args.count.is_none() && !args.until_end);
    let mut batch_records = 1;
    while left > 0 && !is_stopped.load(Ordering::Relaxed) {
        worker.batch_records = left.min(args.batch_records as usize).min(batch_records);
        let mut jobs = match worker.poll(POLL) {
            Err(error) if is_endless && is_transient(&error) => {
                print_stderr(&format!("warning: {error}; still trying"));
                continue;
            }
            outcome => outcome?,
        };
        if jobs.is_empty() && args.until_end && worker.is_queue_drained()? {
            break;
        }
        // A broker that knows only version 1 may round up to a whole batch.
        jobs.truncate(left);
        if jobs.is_empty() {
            continue;
        }
        let started = Instant::now();
        match while_renewing(worker, || {
            printer
                .write(jobs.iter().map(|job| (job.partition, &job.record)).collect(), &mut { left }, &mut out)
                .map(drop)
        }) {
            Err(ConsumeError::Output(error)) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written?,
        }
        batch_records =
            if started.elapsed() < PROMPT_WRITE { MAX_BATCH_RECORDS.min(2 * batch_records) } else { 1 };
        jobs.iter().for_each(|job| worker.acknowledge(job, Outcome::Accept));
        if let Err(error) = worker.commit() {
            print_stderr(&format!(
                "warning: {} printed record(s) may be delivered again: {error}",
                jobs.len()
            ));
        }
        left -= jobs.len();
    }
    Ok(())
}

/// A write to a pipe can block for longer than a lock lasts. A failed renewal shows in the commit that follows.
fn while_renewing<T>(worker: &mut Worker, work: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let (_working, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            while done.recv_timeout(worker.renewal_interval) == Err(RecvTimeoutError::Timeout)
                && worker.renew().is_ok()
            {}
        });
        work()
    })
}
