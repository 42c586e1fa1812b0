//! How compaction's time and memory grow with the number of keys.

use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::Result;
use crate::broker::Broker;
use crate::client::Client;
use crate::rig::Rig;
use crate::table::{Table, Target};

/// Keys, writes of each, and the map's bound in MiB. The map never takes more than the records could
/// need, so only in the first pair do both runs have the same one.
const PAIRS: [(f64, i64, f64); 2] = [(60_000.0, 12, 16.0), (300_000.0, 2, 128.0)];
/// Its keys exceed its map more than four times over.
const TIGHT: (f64, i64, f64) = (3_000_000.0, 2, 16.0);
const BATCH_RECORDS: i64 = 2000;
const OLD: Bytes = Bytes::from_static(&[b'o'; 64]);
const NEW: Bytes = Bytes::from_static(&[b'n'; 64]);
const POLL: Duration = Duration::from_millis(2);
/// Compaction is over once the broker has used no more than this CPU time in this long.
const REST: (f64, Duration) = (0.05, Duration::from_secs(2));
const TIMEOUT: Duration = Duration::from_secs(600);

struct Run {
    seconds: f64,
    peak_mib: f64,
    passes: usize,
}

pub fn measure(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    let report = |table: &mut Table, (keys, writes, map_mib): (f64, i64, f64)| -> Result<Run> {
        let (keys, map_bytes) = ((keys * scale) as i64, (map_mib * scale * f64::from(1 << 20)) as i64);
        let name = format!("Compacting {keys} keys x {writes}, map of {} MiB", map_mib * scale);
        eprintln!("{name}");
        let run = run(rig, keys, writes, map_bytes)?;
        table.add(&format!("{name}: s"), &[run.seconds], None);
        table.add(&format!("{name}: peak MiB"), &[run.peak_mib], None);
        table.add(&format!("{name}: passes"), &[run.passes as f64], None);
        Ok(run)
    };
    for (pair, (keys, writes, map_mib)) in PAIRS.into_iter().enumerate() {
        let (small, large) =
            (report(table, (keys, writes, map_mib))?, report(table, (10.0 * keys, writes, map_mib))?);
        table.add(
            "Ten times the keys: times as long",
            &[large.seconds / small.seconds],
            Some(Target::AtMost(12.0)),
        );
        let same_memory = (pair == 0).then_some(Target::AtMost(1.25));
        table.add("Ten times the keys: times the memory", &[large.peak_mib / small.peak_mib], same_memory);
    }
    report(table, TIGHT).map(drop)
}

/// A new process compacts, so that its peak memory owes nothing to the writing.
fn run(rig: &Rig, keys: i64, writes: i64, map_bytes: i64) -> Result<Run> {
    let dir = rig.scratch()?;
    let broker = Broker::ringlane(rig, dir.path(), &["log.cleaner.enable=false"])?;
    write(&mut Client::connect(&broker)?, keys, writes)?;
    broker.stop()?;
    let map = format!("log.cleaner.dedupe.buffer.size={map_bytes}");
    let broker = Broker::ringlane(rig, dir.path(), &[&map, "log.initial.task.delay.ms=0"])?;
    let run = watch(&broker)?;
    verify(&mut Client::connect(&broker)?, keys, writes)
        .map_err(|error| broker.failure(&format!("compacted wrongly: {error}")))?;
    broker.stop()?;
    Ok(run)
}

fn key(number: i64) -> Bytes {
    format!("key-{number:012}").into()
}

fn write(client: &mut Client, keys: i64, writes: i64) -> Result<()> {
    client.create_topic(1)?;
    for value in (1..writes).map(|_| OLD).chain([NEW]) {
        for first in (0..keys).step_by(BATCH_RECORDS as usize) {
            client.append((first..keys.min(first + BATCH_RECORDS)).map(key), &value)?;
        }
    }
    // One more record rolls the active segment, which is never compacted.
    client.replace_settings(&[
        ("cleanup.policy", "compact"),
        ("min.cleanable.dirty.ratio", "0"),
        ("segment.ms", "1"),
    ])?;
    thread::sleep(Duration::from_millis(10));
    client.append([key(keys)].into_iter(), &NEW)
}

fn watch(broker: &Broker) -> Result<Run> {
    let (mut passes, mut ended) = (0, broker.ready_after);
    let (mut busy_at, mut busy_cpu_s) = (Instant::now(), broker.cpu_s()?);
    while passes == 0 || busy_at.elapsed() < REST.1 {
        if broker.started.elapsed() > TIMEOUT {
            return Err(broker.failure("did not finish compacting"));
        }
        thread::sleep(POLL);
        let (logged, cpu_s) = (broker.compactions(), broker.cpu_s()?);
        if logged > passes || cpu_s - busy_cpu_s > REST.0 {
            (busy_at, busy_cpu_s) = (Instant::now(), cpu_s);
        }
        if logged > passes {
            (passes, ended) = (logged, broker.started.elapsed());
        }
    }
    Ok(Run { seconds: (ended - broker.ready_after).as_secs_f64(), peak_mib: broker.peak_mib()?, passes })
}

/// Exactly the last record of each key is left, at its offset, and the one that rolled the segment.
fn verify(client: &mut Client, keys: i64, writes: i64) -> Result<()> {
    let (mut from, mut number) = (0, 0);
    while number <= keys {
        let records = client.fetch(from)?;
        from = records.last().ok_or_else(|| format!("nothing is left from offset {from} on"))?.offset + 1;
        for record in records {
            if (record.offset, record.key, record.value)
                != ((writes - 1) * keys + number, Some(key(number)), Some(NEW))
            {
                return Err(format!("offset {} is not the last record of key {number}", record.offset).into());
            }
            number += 1;
        }
    }
    Ok(())
}
