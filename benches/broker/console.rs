//! What a search in the console costs the broker and its producers, and how fast it lists many topics.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use serde_json::{Value, json};

use crate::Result;
use crate::broker::{BUDGET_MIB, Broker, free_address};
use crate::client::Client;
use crate::disturbance::STREAM;
use crate::http::Http;
use crate::load::{BULK, GIB, Job, Sample, TOPIC};
use crate::rig::Rig;
use crate::table::{Table, Target, each, ratios};
use crate::topics::{CREATE_VERSION, await_creation, creation};

const ROUNDS: usize = 5;
const TOPICS: f64 = 10_000.0;
const MIB: f64 = (1 << 20) as f64;

pub fn measure(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    eprintln!("console");
    let (dir, admin) = (rig.scratch()?, free_address()?);
    let settings = [&*format!("admin.listen={admin}"), "log.scrub.bytes.per.second=0"];
    let broker = Broker::ringlane(rig, dir.path(), &settings)?;
    Job::on(&broker).run("produce", &format!("{BULK} --bytes {}", (GIB as f64 * scale) as u64))?;
    broker.stop()?;

    let broker = Broker::ringlane(rig, dir.path(), &settings)?;
    let (idle_mib, started) = (broker.resident_mib()?, Instant::now());
    let bytes = search(admin, &AtomicBool::new(false))?;
    table.add("A search alone: MiB/s", &[bytes / MIB / started.elapsed().as_secs_f64()], None);
    table.add(
        "A search: added peak memory, MiB",
        &[broker.peak_mib()? - idle_mib],
        Some(Target::Under(BUDGET_MIB)),
    );

    let stream = || Job { topic: "stream", ..Job::on(&broker) }.run("e2e", STREAM);
    let (mut calm, mut searching, mut rates) = (Vec::new(), Vec::new(), Vec::new());
    stream()?;
    for _ in 0..ROUNDS {
        calm.push(stream()?);
        let (sample, mib_per_second) = beside_a_search(admin, stream)?;
        searching.push(sample);
        rates.push(mib_per_second);
    }
    let p99 = |samples: &[Sample]| each(samples, |it| it.p99_ms);
    table.add("A stream alone: p99, ms", &p99(&calm), None);
    table.add(
        "A stream beside a search: times the p99",
        &ratios(&p99(&searching), &p99(&calm)),
        Some(Target::Under(2.0)),
    );
    table.add("A search beside a stream: MiB/s", &rates, None);

    let (mut client, count) = (Client::connect(&broker)?, (TOPICS * scale) as usize);
    for index in 0..count {
        client.send(&creation(format!("topic-{index}"), 1, 1), CREATE_VERSION)?;
        await_creation(&mut client)?;
    }
    let list_ms = |_| {
        let started = Instant::now();
        call(admin, "topics", &Value::Null).map(|_| started.elapsed().as_secs_f64() * 1e3)
    };
    table.add(
        &format!("Listing {count} topics, ms"),
        &(0..ROUNDS).map(list_ms).collect::<Result<Vec<_>>>()?,
        None,
    );
    broker.stop()
}

/// Also returns the search's MiB a second.
fn beside_a_search(admin: SocketAddr, stream: impl FnOnce() -> Result<Sample>) -> Result<(Sample, f64)> {
    let (is_over, started) = (AtomicBool::new(false), Instant::now());
    thread::scope(|scope| {
        let searching = scope.spawn(|| {
            let mut bytes = 0.0;
            while !is_over.load(Ordering::Relaxed) {
                bytes += search(admin, &is_over).map_err(|error| error.to_string())?;
            }
            Ok::<_, String>(bytes)
        });
        let sample = stream();
        is_over.store(true, Ordering::Relaxed);
        let bytes = searching.join().expect("the search does not panic")?;
        Ok((sample?, bytes / MIB / started.elapsed().as_secs_f64()))
    })
}

/// Searches the whole topic, newest first, for what it lacks, as the page does. Returns the bytes read.
fn search(admin: SocketAddr, is_over: &AtomicBool) -> Result<f64> {
    let partitions = call(admin, "records/ranges", &json!({ "topic": TOPIC }))?;
    let range = |it: &Value| json!({ "partition": it["partition"], "from": it["start"], "to": it["end"] });
    let (mut ranges, mut bytes) =
        (Vec::from_iter(partitions.as_array().into_iter().flatten().map(range)), 0.0);
    while !ranges.is_empty() && !is_over.load(Ordering::Relaxed) {
        let request = json!({ "topic": TOPIC, "ranges": ranges, "is_backwards": true, "search": "a-needle", "limit": 25 });
        let step = call(admin, "records/scan", &request)?;
        let stepped = step["ranges"].as_array().ok_or("a step has no ranges")?;
        ranges.drain(..stepped.len());
        ranges.extend(stepped.iter().filter(|it| it["from"].as_i64() < it["to"].as_i64()).cloned());
        bytes += step["bytes"].as_f64().ok_or("a step has no bytes")?;
    }
    Ok(bytes)
}

fn call(admin: SocketAddr, name: &str, arguments: &Value) -> Result<Value> {
    Ok(serde_json::from_slice(
        &Http::connect(admin)?.call(&format!("POST /api/{name}"), &arguments.to_string())?,
    )?)
}
