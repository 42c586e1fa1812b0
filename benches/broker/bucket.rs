//! What the bucket costs producers, how fast history is read, and what grows with it.

use std::path::Path;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use crate::Result;
use crate::broker::Broker;
use crate::client::Client;
use crate::load::{self, BULK, GIB, Job, Sample};
use crate::rig::{Rig, ms_since};
use crate::store::Store;
use crate::table::{Table, Target, each, ratios};

const ROUNDS: usize = 5;
/// Fills the cache. The first touch of its memory would otherwise decide the p99.
const WARMUP_BYTES: u64 = GIB / 4;
/// Each with whether the store keeps up, so that the target applies.
const LOADS: [(&str, &str, bool); 3] = [
    ("One request at a time", "--batch-size 64 --connections 1 --in-flight 1 --partitions 2", true),
    ("A stream of 25 MB/s", "--batch-size 25 --rate 25000 --partitions 2", true),
    ("Bulk", BULK, false),
];

pub fn measure(rig: &Rig, minio: &Path, scale: f64, table: &mut Table) -> Result<()> {
    eprintln!("bucket");
    uploads(rig, minio, scale, table)?;
    replay(rig, minio, scale, table)?;
    growth(rig, minio, scale, table)?;
    quiet_partitions(rig, minio, table)
}

fn uploads(rig: &Rig, minio: &Path, scale: f64, table: &mut Table) -> Result<()> {
    for (name, shape, keeps_up) in LOADS {
        let options = format!("{shape} --duration {}ms --bytes {}", (5000.0 * scale) as u64, 4 * GIB);
        let run = |broker: &Broker| {
            Job::on(broker).run("produce", &format!("{shape} --duration 2s --bytes {WARMUP_BYTES}"))?;
            Job::on(broker).run("produce", &options)
        };
        let (mut plain, mut uploading, mut shares) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let (store, dirs) = (Store::start(minio)?, [rig.scratch()?, rig.scratch()?]);
            let broker = Broker::ringlane(rig, dirs[0].path(), &[])?;
            plain.push(run(&broker)?);
            broker.stop().and_then(|()| rig.sync())?;
            let node = store.serve(rig, dirs[1].path())?;
            uploading.push(run(&node.broker)?);
            let uploaded_bytes = node.metric("bucket_uploaded_bytes_total")?;
            node.backup()?;
            shares.push(100.0 * uploaded_bytes / node.metric("bucket_uploaded_bytes_total")?);
        }
        let ratio = |figure: fn(&Sample) -> f64| ratios(&each(&uploading, figure), &each(&plain, figure));
        table.add_samples(&format!("{name}, without a bucket"), &plain);
        table.add_samples(&format!("{name}, with a bucket"), &uploading);
        table.add(&format!("{name}: uploaded when the load ends, %"), &shares, None);
        let (rate_target, p99_target) =
            keeps_up.then_some((Target::AtLeast(0.9), Target::Under(1.5))).unzip();
        table.add(&format!("{name}: times the throughput"), &ratio(|it| it.mb_per_s), rate_target);
        table.add(&format!("{name}: p99 without a bucket, ms"), &each(&plain, |it| it.p99_ms), None);
        table.add(&format!("{name}: times the p99"), &ratio(|it| it.p99_ms), p99_target);
    }
    Ok(())
}

/// A drill's node has nothing but the last records on its disk.
fn replay(rig: &Rig, minio: &Path, scale: f64, table: &mut Table) -> Result<()> {
    let (store, dirs, gib) = (Store::start(minio)?, [rig.scratch()?, rig.scratch()?], 3.0 * scale);
    let node = store.serve(rig, dirs[0].path())?;
    let before = node.metric("bucket_requests_total")?;
    load::fill(&node.broker, (gib * GIB as f64) as u64, &[])?;
    node.backup()?;
    table.add("Requests to upload a GiB", &[(node.metric("bucket_requests_total")? - before) / gib], None);
    node.broker.stop()?;
    store.drill(rig, dirs[1].path())?;
    let (mut replays, mut downloads, mut requests) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        downloads.push(store.download(rig)?);
        let node = store.serve_at_once(rig, dirs[1].path())?;
        replays.push(load::replay(&node.broker)?);
        requests.push(node.metric("bucket_requests_total")? / gib);
    }
    table.add("Requests to replay a GiB", &requests, None);
    table.add("A parallel download with curl, MB/s", &downloads, None);
    table.add_samples("A replay from the bucket", &replays);
    let ratio = ratios(&each(&replays, |it| it.mb_per_s), &downloads);
    table.add("A replay from the bucket: times the download", &ratio, Some(Target::AtLeast(0.8)));
    Ok(())
}

fn growth(rig: &Rig, minio: &Path, scale: f64, table: &mut Table) -> Result<()> {
    const SHAPE: &str = "--batch-size 15 --partitions 1 --connections 1 --topic-config segment.bytes=16384";
    let (mut starts, mut look_ups) = (Vec::new(), Vec::new());
    for count in [1000.0, 10_000.0].map(|count| (count * scale) as u64) {
        let (store, dir) = (Store::start(minio)?, rig.scratch()?);
        let node = store.serve(rig, dir.path())?;
        let half = || Job::on(&node.broker).run("produce", &format!("{SHAPE} --bytes {}", count * (15 << 9)));
        half()?;
        let middle_ms = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64;
        half()?;
        node.backup().and_then(|()| node.broker.stop())?;
        let (mut start, mut look_up) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let (dir, started) = (rig.scratch()?, Instant::now());
            store.drill(rig, dir.path())?;
            let node = store.serve_at_once(rig, dir.path())?;
            let mut client = Client::connect(&node.broker)?;
            while client.fetch(0)?.is_empty() {}
            start.push(ms_since(started));
            let started = Instant::now();
            if client.offsets_at(1, middle_ms)?[0] <= 0 {
                return Err(node.broker.failure("did not find the middle of its history"));
            }
            look_up.push(ms_since(started));
        }
        let name = format!("With {} segments in the bucket", store.segments()?.len());
        table.add(&format!("{name}: restore, start and first record, ms"), &start, None);
        table.add(&format!("{name}: finding an offset by time, ms"), &look_up, None);
        starts.push(start);
        look_ups.push(look_up);
    }
    for (name, times) in [("start", starts), ("find an offset", look_ups)] {
        let name = format!("Ten times the segments: times the time to {name}");
        table.add(&name, &ratios(&times[1], &times[0]), Some(Target::Under(1.2)));
    }
    Ok(())
}

fn quiet_partitions(rig: &Rig, minio: &Path, table: &mut Table) -> Result<()> {
    let mut costs = Vec::new();
    for count in [100, 1000] {
        let (store, dir) = (Store::start(minio)?, rig.scratch()?);
        let node = store.serve(rig, dir.path())?;
        let (mut client, partitions) = (Client::connect(&node.broker)?, Vec::from_iter(0..count));
        client.create_topic(count)?;
        let mut round = || -> Result<f64> {
            let before = node.metric("bucket_requests_total")?;
            while client.write_to(&partitions)?.len() < partitions.len() {}
            node.backup()?;
            Ok(node.metric("bucket_requests_total")? - before)
        };
        let requests = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
        table.add(
            &format!("{count} partitions with one new record each: requests for a restore point"),
            &requests,
            None,
        );
        costs.push(requests);
    }
    let ratio = ratios(&costs[1], &costs[0]);
    table.add("Ten times the quiet partitions: times the requests", &ratio, Some(Target::Under(1.2)));
    Ok(())
}
