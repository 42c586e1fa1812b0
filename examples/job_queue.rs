//! A job queue: three workers share one partition, one job is scheduled, one needs a second try, and
//! one ends as a dead letter.
//!
//! ```sh
//! ringlane topic create jobs
//! ringlane topic create failed-jobs --config errors.deadletterqueue.group.enable=true
//! ringlane group alter mailers --config share.auto.offset.reset=earliest \
//!     --config share.schedule.by.timestamp=true --config share.retry.backoff.ms=200 \
//!     --config errors.deadletterqueue.topic.name=failed-jobs --config errors.deadletterqueue.copy.record.enable=true
//! cargo run --example job_queue -- 127.0.0.1:9092
//! ```

use std::error::Error;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ringlane::Record;
use ringlane::client::{Client, Job, Outcome};

const WORKERS: usize = 3;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [bootstrap] = &arguments[..] else {
        eprintln!("usage: job_queue HOST:PORT");
        return ExitCode::from(2);
    };
    if let Err(error) = run(&Client::new(bootstrap)) {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(client: &Client) -> Result<(), Box<dyn Error>> {
    let in_a_second_ms = i64::try_from(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis())? + 1000;
    let jobs = [
        Record::new("reminder").timestamp(in_a_second_ms),
        Record::new("welcome"),
        Record::new("flaky"),
        Record::new("garbled"),
    ];
    let producer = client.producer("jobs").connect()?;
    jobs.iter().try_for_each(|job| producer.send(job).map(drop))?;
    producer.flush()?;

    let finished = AtomicUsize::new(0);
    let work = || {
        let mut worker = client.worker("jobs", "mailers").connect()?;
        while finished.load(Ordering::Relaxed) < jobs.len() {
            worker.process(Duration::from_millis(200), |job| {
                let outcome = handle(job);
                finished.fetch_add(usize::from(outcome != Outcome::Release), Ordering::Relaxed);
                outcome
            })?;
        }
        Ok::<(), ringlane::Error>(())
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..WORKERS).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| Ok(worker.join().map_err(|_| "a worker panicked")??))
    })
}

fn handle(job: &Job) -> Outcome {
    let name = String::from_utf8_lossy(job.record.value.as_deref().unwrap_or_default());
    let outcome = match &*name {
        "flaky" if job.delivery_count == 1 => Outcome::Release,
        "garbled" => Outcome::Reject,
        _ => Outcome::Accept,
    };
    println!("{name:?}, try {}: {outcome:?}", job.delivery_count);
    outcome
}
