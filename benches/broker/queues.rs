//! Scheduled delivery: a few records fall due among many that wait.

use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use ringlane::Record;
use ringlane::client::{Client, Outcome, Worker};

use crate::Result;
use crate::broker::Broker;
use crate::rig::{Rig, output, ringlane};
use crate::table::{Table, Target, ratios};

pub const RECORD_BYTES: usize = 100;
const ROUNDS: usize = 3;
const WAITING_COUNTS: [f64; 2] = [1e5, 1e6];
/// The defaults of Java and of librdkafka.
const BATCH_BYTES: [usize; 2] = [16 << 10, 1_000_000];
/// One falls due each millisecond, for longer than the broker reads ahead.
const DUE_COUNT: f64 = 12_000.0;
/// For writing the records, and for the broker to take them in.
const LEAD_MS: i64 = 5000;
const HOUR_MS: i64 = 3_600_000;
/// A prime, so that its multiples put the due times in another order than the log's.
const STRIDE: i64 = 7919;
const NAME: &str = "jobs";

struct Round {
    p99_late_ms: f64,
    max_late_ms: f64,
    intake_us: f64,
    delivery_us: f64,
    resident_mib: f64,
}

/// A topic, and a share group of the same name that starts at its beginning.
pub fn create_queue(address: SocketAddr, name: &str, partitions: usize, settings: &[&str]) -> Result<()> {
    let run = |arguments: &[&str]| {
        output(Command::new(ringlane()).args(arguments).args(["--bootstrap", &address.to_string()]))
    };
    run(&["topic", "create", name, "--partitions", &partitions.to_string()])?;
    let settings =
        settings.iter().chain(&["share.auto.offset.reset=earliest"]).flat_map(|it| ["--config", it]);
    run(&Vec::from_iter(["group", "alter", name].into_iter().chain(settings))).map(drop)
}

pub fn measure(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    BATCH_BYTES.into_iter().try_for_each(|batch_bytes| compare_sizes(rig, batch_bytes, scale, table))
}

fn compare_sizes(rig: &Rig, batch_bytes: usize, scale: f64, table: &mut Table) -> Result<()> {
    let batches = format!("Batches of {} KiB", batch_bytes >> 10);
    let (counts, mut rounds) = (WAITING_COUNTS.map(|count| (count * scale) as i64), [vec![], vec![]]);
    for at in (0..ROUNDS).flat_map(|_| 0..counts.len()) {
        rounds[at].push(round(rig, batch_bytes, counts[at], (DUE_COUNT * scale.min(1.0)) as i64)?);
    }
    let of = |at: usize, figure: fn(&Round) -> f64| Vec::from_iter(rounds[at].iter().map(figure));
    for (at, count) in counts.into_iter().enumerate() {
        let mut add = |name, figure, target| {
            table.add(&format!("{batches}, {count} waiting: {name}"), &of(at, figure), target)
        };
        add("p99 of the delay after the due time, ms", |it| it.p99_late_ms, None);
        add("longest delay, ms", |it| it.max_late_ms, Some(Target::AtMost(100.0)));
        add("CPU to store and take in each, µs", |it| it.intake_us, None);
        add("CPU for each that falls due, µs", |it| it.delivery_us, None);
        add("resident memory, MiB", |it| it.resident_mib, None);
    }
    let mut add = |name, figure| {
        let name = format!("{batches}, ten times as many waiting: {name}");
        table.add(&name, &ratios(&of(1, figure), &of(0, figure)), Some(Target::AtMost(1.2)));
    };
    add("times the CPU to take one in", |it| it.intake_us);
    add("times the CPU to deliver one", |it| it.delivery_us);
    Ok(())
}

fn now_ms() -> Result<f64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64() * 1e3)
}

fn round(rig: &Rig, batch_bytes: usize, waiting_count: i64, due_count: i64) -> Result<Round> {
    let dir = rig.scratch()?;
    let broker = Broker::ringlane(rig, dir.path(), &[])?;
    create_queue(broker.address, NAME, 1, &["share.schedule.by.timestamp=true"])?;
    let client = Client::new(broker.address.to_string());
    let (producer, mut worker) = (
        client.producer(NAME).batch_bytes(batch_bytes).connect()?,
        client.worker(NAME, NAME).batch_records(500).connect()?,
    );
    // Records are taken in by their order, so one that is due at once shows how far that has come.
    let mut await_intake = || -> Result<f64> {
        producer.send(&Record::new("marker"))?.wait()?;
        take(&mut worker, 1)?;
        broker.cpu_s()
    };
    let (started_s, first_due_ms) = (await_intake()?, now_ms()? as i64 + LEAD_MS);
    let (value, gap) = (Bytes::from(vec![b'x'; RECORD_BYTES]), waiting_count / due_count);
    for index in 0..waiting_count {
        // Half an hour of distinct times, which is within how far ahead a timestamp may be by default.
        let later_ms = first_due_ms + HOUR_MS / 4 + index * STRIDE % (HOUR_MS / 2);
        producer.send(&Record::new(value.clone()).timestamp(later_ms))?;
        if index % gap == 0 && index / gap < due_count {
            let due_ms = first_due_ms + index / gap * STRIDE % due_count;
            producer.send(&Record::new(value.clone()).timestamp(due_ms))?;
        }
    }
    let taken_in_s = await_intake()?;
    if now_ms()? >= first_due_ms as f64 {
        return Err("records fell due before all were written".into());
    }
    let mut late_ms = take(&mut worker, due_count as usize)?;
    late_ms.sort_by(f64::total_cmp);
    let round = Round {
        p99_late_ms: late_ms[late_ms.len() * 99 / 100],
        max_late_ms: late_ms[late_ms.len() - 1],
        intake_us: (taken_in_s - started_s) * 1e6 / (waiting_count + due_count) as f64,
        delivery_us: (broker.cpu_s()? - taken_in_s) * 1e6 / due_count as f64,
        resident_mib: broker.resident_mib()?,
    };
    drop((producer, worker));
    broker.stop().map(|()| round)
}

/// Accepts that many jobs, and returns how long after its timestamp each came.
fn take(worker: &mut Worker, count: usize) -> Result<Vec<f64>> {
    let mut late_ms = Vec::new();
    while late_ms.len() < count {
        let (jobs, arrived_ms) = (worker.poll(Duration::from_secs(30))?, now_ms()?);
        late_ms.extend(jobs.iter().map(|job| arrived_ms - job.record.timestamp as f64));
        if jobs.is_empty() {
            return Err(format!("only {} of {count} jobs came", late_ms.len()).into());
        }
        jobs.iter().for_each(|job| worker.acknowledge(job, Outcome::Accept));
    }
    if late_ms.iter().any(|&it| it < 0.0) {
        return Err("a job came before its time".into());
    }
    worker.commit()?;
    Ok(late_ms)
}
