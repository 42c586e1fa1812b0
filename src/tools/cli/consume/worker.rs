//! `ringlane consume --share-group`: a record is accepted only after it has been written to standard output.

use std::io::{self, BufWriter, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Args, POLL, WRITE_BYTES, stop_on_signal, write};
use crate::client::{Outcome, Worker};
use crate::protocol::types::ErrorCode;
use crate::tools::cli::output::{CommandError, print_stderr};

/// As in Kafka's clients. More would take most of a partition's locks from the other workers.
const MAX_BATCH_RECORDS: usize = 500;

pub fn run(args: &Args, group: &str) -> Result<(), CommandError> {
    let mut worker = args.online.client().timeout(args.timeout).worker(&args.topic, group).connect()?;
    let outcome = work(args, &mut worker);
    if args.stats {
        let stats = worker.stats();
        let report = serde_json::json!({ "records": stats.jobs, "commits": stats.commits, "failed_commits": stats.failed_commits });
        print_stderr(&report.to_string());
    }
    outcome
}

fn work(args: &Args, worker: &mut Worker) -> Result<(), CommandError> {
    let is_stopped = Arc::<AtomicBool>::default();
    stop_on_signal(is_stopped.clone())?;
    let mut out = BufWriter::with_capacity(WRITE_BYTES, io::stdout().lock());
    let (mut left, is_endless) = (args.count.unwrap_or(usize::MAX), args.count.is_none() && !args.until_end);
    while left > 0 && !is_stopped.load(Ordering::Relaxed) {
        worker.batch_records = left.min(args.batch_records as usize).min(MAX_BATCH_RECORDS);
        let mut jobs = match worker.poll(POLL) {
            Err(error)
                if is_endless
                    && error.is_retriable()
                    && error.error_code() != ErrorCode::UnknownTopicOrPartition =>
            {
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
        match write(args, jobs.iter().map(|job| (job.partition, &job.record)), &mut out) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written.map_err(super::ConsumeError::Output)?,
        }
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
