//! One broker's start, idling, ingest and replay. Runs that are compared alternate, since a disk's speed drifts.

use std::thread;
use std::time::Duration;

use crate::Result;
use crate::broker::Broker;
use crate::load::{self, GIB};
use crate::rig::Rig;
use crate::table::{Table, Target};

const ROUNDS: usize = 3;
const STARTS: usize = 7;
const QUIET_PERIOD: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(5);
const WARMUP_BYTES: u64 = GIB / 4;
const REPLAY_BYTES: u64 = 2 * GIB;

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
    thread::sleep(QUIET_PERIOD);
    let cpu_before_s = broker.cpu_s()?;
    thread::sleep(IDLE);
    Ok((broker.resident_mib()?, 100.0 * (broker.cpu_s()? - cpu_before_s) / IDLE.as_secs_f64()))
}

pub fn ingest(rig: &Rig, table: &mut Table) -> Result<()> {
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
    table.add_samples("Durable ingest", &samples);
    let shares: Vec<_> =
        samples.iter().zip(&disk).map(|(sample, disk)| 100.0 * sample.mb_per_s / disk).collect();
    table.add("Durable ingest, % of fio", &shares, Some(Target::AtLeast(70.0)));
    Ok(())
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
        table.add_samples(&format!("Replay with {mode}"), samples);
    }
    Ok(())
}
