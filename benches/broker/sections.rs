//! The measurements. Those that are compared alternate, since a disk's speed drifts.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;
use crate::broker::Broker;
use crate::load::{self, GIB, Sample};
use crate::rig::{Rig, bytes_under};
use crate::table::{Table, Target, median};

const ROUNDS: usize = 3;
const STARTS: usize = 7;
const SETTLE: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(5);
const WARMUP_BYTES: u64 = GIB / 4;
const REPLAY_BYTES: u64 = 2 * GIB;

/// The JVM needs over a minute of load to reach its speed.
const KAFKA_WARMUP: Duration = Duration::from_secs(75);
/// Prompt retention lets Kafka reuse its page cache, without which it is much slower.
const KAFKA_SETTINGS: [&str; 2] = ["log.retention.check.interval.ms=1000", "log.initial.task.delay.ms=1000"];
const KAFKA_TOPIC: [&str; 3] =
    ["retention.bytes=268435456", "segment.bytes=134217728", "file.delete.delay.ms=0"];
const KAFKA_MAX_BYTES: u64 = 14 * GIB;

pub fn start(rig: &Rig, table: &mut Table) -> Result<()> {
    eprintln!("start");
    let mut times_ms = Vec::new();
    for _ in 0..STARTS {
        let dir = rig.scratch()?;
        let broker = Broker::ringlane(rig, dir.path(), &[])?;
        times_ms.push(broker.ready_after.as_secs_f64() * 1e3);
        broker.stop()?;
    }
    table.add("Start until the first reply, ms", &times_ms, Some(Target::Under(100.0)));
    Ok(())
}

pub fn idle(rig: &Rig, table: &mut Table) -> Result<()> {
    eprintln!("idle");
    let dir = rig.scratch()?;
    let broker = Broker::ringlane(rig, dir.path(), &[])?;
    let (mib, percent) = rest(&broker)?;
    table.add("Idle memory, MiB", &[mib], Some(Target::Under(30.0)));
    table.add("Idle CPU, % of a core", &[percent], Some(Target::Under(1.0)));
    load::fill(&broker, WARMUP_BYTES, &[])?;
    let (mib, percent) = rest(&broker)?;
    table.add("Idle memory after load, MiB", &[mib], None);
    table.add("Idle CPU after load, % of a core", &[percent], Some(Target::Under(1.0)));
    broker.stop()
}

/// Resident MiB and percent of a core, with no client.
pub fn rest(broker: &Broker) -> Result<(f64, f64)> {
    thread::sleep(SETTLE);
    let cpu_before_s = broker.cpu_s()?;
    thread::sleep(IDLE);
    Ok((broker.resident_mib()?, 100.0 * (broker.cpu_s()? - cpu_before_s) / IDLE.as_secs_f64()))
}

/// Returns the broker's CPU seconds a GiB.
pub fn ingest(rig: &Rig, table: &mut Table) -> Result<f64> {
    let (mut disk, mut samples) = (Vec::new(), Vec::new());
    for round in 1..=ROUNDS {
        eprintln!("ingest {round}/{ROUNDS}");
        disk.push(load::fio_round(rig)?);
        let dir = rig.scratch()?;
        let broker = Broker::ringlane(rig, dir.path(), &[])?;
        load::fill(&broker, WARMUP_BYTES, &[])?;
        samples.push(load::produce_round(&broker)?);
        broker.stop()?;
    }
    table.add("fio, MB/s", &disk, None);
    let cpu_s_per_gib = add_samples(table, "Durable ingest", &samples);
    let shares: Vec<_> =
        samples.iter().zip(&disk).map(|(sample, disk)| 100.0 * sample.mb_per_s / disk).collect();
    table.add("Durable ingest, % of fio", &shares, Some(Target::AtLeast(70.0)));
    Ok(cpu_s_per_gib)
}

/// Every round restarts the broker, so nothing comes from its cache.
pub fn replay(rig: &Rig, table: &mut Table) -> Result<()> {
    let dir = rig.scratch()?;
    let broker = Broker::ringlane(rig, dir.path(), &[])?;
    load::fill(&broker, REPLAY_BYTES, &[])?;
    broker.stop()?;
    let mut modes = [("zero-copy", Vec::new()), ("copy", Vec::new())];
    for round in 1..=ROUNDS {
        eprintln!("replay {round}/{ROUNDS}");
        for (mode, samples) in &mut modes {
            let broker = Broker::ringlane(rig, dir.path(), &[&format!("fetch.mode={mode}")])?;
            samples.push(load::replay(&broker)?);
            broker.stop()?;
        }
    }
    for (mode, samples) in &modes {
        add_samples(table, &format!("Replay with {mode}"), samples);
    }
    Ok(())
}

pub fn kafka(
    rig: &Rig,
    launcher: &Path,
    ringlane_cpu_s_per_gib: Option<f64>,
    table: &mut Table,
) -> Result<()> {
    eprintln!("kafka, after {KAFKA_WARMUP:?} of warm-up");
    let dir = rig.scratch()?;
    let broker = Broker::kafka(rig, launcher, dir.path(), &KAFKA_SETTINGS)?;
    let round = || -> Result<Sample> {
        if bytes_under(dir.path()) > KAFKA_MAX_BYTES {
            return Err(broker.failure("does not delete old segments fast enough"));
        }
        load::produce_round(&broker)
    };
    let started = Instant::now();
    load::fill(&broker, WARMUP_BYTES, &KAFKA_TOPIC)?;
    while started.elapsed() < KAFKA_WARMUP {
        round()?;
    }
    let samples = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
    let cpu_s_per_gib = add_samples(table, "Kafka ingest without fsync", &samples);
    if cpu_s_per_gib == 0.0 {
        return Err("Kafka's process used no CPU: the launcher must `exec` the JVM".into());
    }
    if let Some(ours) = ringlane_cpu_s_per_gib {
        table.add("Ingest CPU, % of Kafka's", &[100.0 * ours / cpu_s_per_gib], Some(Target::AtMost(50.0)));
    }
    Ok(())
}

/// Returns the median CPU seconds a GiB.
fn add_samples(table: &mut Table, name: &str, samples: &[Sample]) -> f64 {
    let speeds: Vec<_> = samples.iter().map(|sample| sample.mb_per_s).collect();
    let costs: Vec<_> = samples.iter().map(|sample| sample.cpu_s_per_gib).collect();
    table.add(&format!("{name}, MB/s"), &speeds, None);
    table.add(&format!("{name}, CPU-s/GiB"), &costs, None);
    median(&costs)
}
