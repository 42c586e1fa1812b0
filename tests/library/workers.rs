//! Workers of a share group.

use std::process::Command;
use std::thread;
use std::time::Duration;

use ringlane::client::{Client, Job, Outcome, Worker};
use ringlane::{NewTopic, Record};

use crate::rig::{Rig, builder, scratch, until};

const MOMENT: Duration = Duration::from_millis(20);

/// Topic `t` has four jobs for group `g`.
fn with_jobs(lock_ms: u32) -> Rig {
    let dir = scratch();
    let builder = (builder(dir.path()).listen("127.0.0.1:0"))
        .set("group.share.min.record.lock.duration.ms", 1000)
        .set("group.share.record.lock.duration.ms", lock_ms);
    let broker = builder.start().wait().unwrap();
    let (handle, address) = (broker.handle(), broker.address().unwrap().to_string());
    handle.create_topic(NewTopic::new("t")).wait().unwrap();
    handle.produce("t", 0, (0..4).map(|n| Record::new(n.to_string()))).wait().unwrap();
    let alter =
        ["group", "alter", "g", "--config", "share.auto.offset.reset=earliest", "--bootstrap", &address];
    assert!(Command::new(env!("CARGO_BIN_EXE_ringlane")).args(alter).output().unwrap().status.success());
    Rig { broker, handle, dir }
}

fn connect(rig: &Rig, batch_records: usize) -> Worker {
    rig.handle.client().worker("t", "g").batch_records(batch_records).connect().unwrap()
}

fn next(worker: &mut Worker) -> Vec<Job> {
    until("jobs", || Some(worker.poll(MOMENT).unwrap()).filter(|jobs| !jobs.is_empty()))
}

fn tries(jobs: &[Job]) -> Vec<(i64, i16)> {
    jobs.iter().map(|job| (job.record.offset, job.delivery_count)).collect()
}

#[test]
fn a_poll_sends_the_outcomes_and_releases_the_jobs_without_one() {
    let rig = with_jobs(60_000);
    let mut worker = connect(&rig, 3);
    let jobs = next(&mut worker);
    assert_eq!(tries(&jobs), [(0, 1), (1, 1), (2, 1)]);
    worker.acknowledge(&jobs[0], Outcome::Accept);
    worker.acknowledge(&jobs[2], Outcome::Reject);
    assert_eq!(tries(&next(&mut worker)), [(1, 2), (3, 1)]);
    assert_eq!((worker.stats().jobs, worker.stats().commits, worker.stats().failed_commits), (5, 1, 0));
}

#[test]
fn a_dropped_worker_sends_its_outcomes_and_frees_its_other_jobs() {
    let rig = with_jobs(60_000);
    let mut worker = connect(&rig, 4);
    let jobs = next(&mut worker);
    worker.acknowledge(&jobs[1], Outcome::Accept);
    worker.renew().unwrap();
    worker.acknowledge(&jobs[2], Outcome::Accept);
    drop(worker);
    assert_eq!(tries(&next(&mut connect(&rig, 4))), [(0, 2), (3, 2)]);
}

#[test]
fn a_handler_that_outlasts_its_lock_is_reported() {
    let rig = with_jobs(1000);
    let (mut slow, mut other) = (connect(&rig, 4), connect(&rig, 4));
    let mut taken_over = Vec::new();
    let mut handle = |_: &Job| {
        taken_over.push(next(&mut other));
        Outcome::Accept
    };
    assert_eq!(until("jobs", || slow.process(MOMENT, &mut handle).err()).name(), "INVALID_RECORD_STATE");
    assert_eq!(taken_over.len(), 1, "it went on with jobs that it no longer held");
}

#[test]
fn a_commit_after_the_lock_has_timed_out_says_so() {
    let rig = with_jobs(1000);
    let (mut slow, mut other) = (connect(&rig, 4), connect(&rig, 4));
    let jobs = next(&mut slow);
    assert_eq!(tries(&next(&mut other)), [(0, 2), (1, 2), (2, 2), (3, 2)]);
    slow.acknowledge(&jobs[0], Outcome::Accept);
    assert_eq!(slow.commit().unwrap_err().name(), "INVALID_RECORD_STATE");
    assert_eq!(slow.stats().failed_commits, 1);
}

fn process(worker: &mut Worker, mut handle: impl FnMut(&Job) -> Outcome) -> usize {
    until("jobs", || Some(worker.process(MOMENT, &mut handle).unwrap()).filter(|&count| count > 0))
}

#[test]
fn process_counts_the_jobs_that_it_has_handled() {
    let rig = with_jobs(60_000);
    let mut worker = connect(&rig, 3);
    assert_eq!([(); 2].map(|()| process(&mut worker, |_| Outcome::Accept)), [3, 1]);
    assert_eq!(worker.process(MOMENT, |_| unreachable!()), Ok(0));
}

#[test]
fn process_stops_counting_when_a_failed_renewal_cuts_its_jobs_short() {
    const LOCK_MS: u32 = 1500;
    let Rig { broker, dir: _dir, .. } = with_jobs(LOCK_MS);
    let client = Client::new(broker.address().unwrap().to_string()).timeout(Duration::from_secs(2));
    let (mut worker, mut broker) =
        (client.worker("t", "g").batch_records(4).connect().unwrap(), Some(broker));
    let handle = |_: &Job| {
        broker.take().expect("it went on without its locks").close().wait().unwrap();
        // A renewal is due after a third of the lock's time.
        thread::sleep(Duration::from_millis((LOCK_MS / 3).into()));
        Outcome::Accept
    };
    assert_eq!(process(&mut worker, handle), 1);
    assert_eq!((worker.stats().jobs, worker.stats().failed_commits), (4, 1));
}
