//! How soon a broker with much data, many segments or many partitions serves again.

use std::fs;
use std::path::Path;
use std::thread;
use std::time::Duration;

use crate::Result;
use crate::broker::{BUDGET_MIB, Broker};
use crate::client::Client;
use crate::load::{self, BULK_PARTITIONS, Background, GIB, TOPIC};
use crate::rig::{Rig, ms_since};
use crate::table::{Table, Target};

const ROUNDS: u32 = 3;
const STORED_BYTES: u64 = 10 * GIB;
const SEGMENT_BYTES: u64 = 64 << 20;
/// A segment has to hold a batch of the bulk load.
const MIN_SEGMENT_BYTES: u64 = 300_000;
/// Times the round's number. Uneven, so that kills do not keep step with the broker's checkpoints.
const LOAD_BEFORE_KILL: Duration = Duration::from_millis(650);
const PARTITIONS: f64 = 10_000.0;
const OPEN_FILES: usize = 4096;

pub fn recovery(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    let bytes = (STORED_BYTES as f64 * scale) as u64;
    let small_bytes = ((SEGMENT_BYTES as f64 * scale / 10.0) as u64).max(MIN_SEGMENT_BYTES);
    for segment_bytes in [10 * small_bytes, small_bytes] {
        eprintln!("recovery with segments of {segment_bytes} bytes");
        let dir = rig.scratch()?;
        let start = || Broker::ringlane(rig, dir.path(), &[]);
        let mut broker = start()?;
        load::fill(&broker, bytes, &[&format!("segment.bytes={segment_bytes}")])?;
        let name =
            format!("{:.1} GiB in {} segments", bytes as f64 / GIB as f64, count_segments(dir.path())?);
        let (mut stopped_ms, mut killed_ms) = (vec![0.0; ROUNDS as usize], Vec::new());
        for time_ms in &mut stopped_ms {
            (broker, *time_ms) = restart(broker, Broker::stop, start, BULK_PARTITIONS)?;
        }
        for round in 1..=ROUNDS {
            let before = Client::connect(&broker)?.end_offsets(BULK_PARTITIONS)?;
            let mut load = Background::start(&broker, load::BULK)?;
            thread::sleep(round * LOAD_BEFORE_KILL);
            if !load.is_running()? || Client::connect(&broker)?.end_offsets(BULK_PARTITIONS)? == before {
                return Err(broker.failure("is not under load"));
            }
            let (next, time_ms) = restart(broker, Broker::kill, start, BULK_PARTITIONS)?;
            killed_ms.push(time_ms);
            broker = next;
        }
        broker.stop()?;
        table.add(&format!("{name}: ready after a stop, ms"), &stopped_ms, Some(Target::Under(1000.0)));
        table.add(&format!("{name}: ready after kill -9, ms"), &killed_ms, Some(Target::Under(2000.0)));
    }
    Ok(())
}

pub fn partitions(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    let count = (PARTITIONS * scale) as usize;
    eprintln!("{count} partitions");
    let dir = rig.scratch()?;
    let start = || Broker::with_file_limit(rig, dir.path(), OPEN_FILES);
    let broker = start()?;
    load::scatter(&broker, count)?;
    if Client::connect(&broker)?.end_offsets(count)?.contains(&0) {
        return Err("the load left a partition empty".into());
    }
    load::replay(&broker)?;
    let written_mib = broker.peak_mib()?;
    let (broker, killed_ms) = restart(broker, Broker::kill, start, count)?;
    load::replay(&broker)?;
    let recovered_mib = broker.peak_mib()?;
    let (broker, stopped_ms) = restart(broker, Broker::stop, start, count)?;
    let limit = Some(Target::Under(BUDGET_MIB));
    table.add(&format!("{count} partitions: peak when written and read, MiB"), &[written_mib], limit);
    table.add(&format!("{count} partitions: peak when recovered and read, MiB"), &[recovered_mib], limit);
    table.add(&format!("{count} partitions: ready after a stop, ms"), &[stopped_ms], None);
    table.add(&format!("{count} partitions: ready after kill -9, ms"), &[killed_ms], None);
    broker.stop()
}

/// Also gives the milliseconds from `exec` until every partition has reported its end.
fn restart(
    broker: Broker,
    end: fn(Broker) -> Result<()>,
    start: impl Fn() -> Result<Broker>,
    partitions: usize,
) -> Result<(Broker, f64)> {
    let before = Client::connect(&broker)?.end_offsets(partitions)?;
    end(broker)?;
    let broker = start()?;
    let after = Client::connect(&broker)?
        .end_offsets(partitions)
        .map_err(|error| broker.failure(&format!("did not recover: {error}")))?;
    let time_ms = ms_since(broker.started);
    if after.iter().zip(before).any(|(after, before)| *after < before) {
        return Err(broker.failure("lost records in a restart"));
    }
    Ok((broker, time_ms))
}

fn count_segments(dir: &Path) -> Result<usize> {
    let mut count = 0;
    for index in 0..BULK_PARTITIONS {
        for entry in fs::read_dir(dir.join(format!("data/{TOPIC}-{index}")))? {
            count += usize::from(entry?.path().extension().is_some_and(|extension| extension == "log"));
        }
    }
    Ok(count)
}
