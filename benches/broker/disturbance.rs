//! What other work on the same shard does to a steady stream's slowest records.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::Result;
use crate::broker::Broker;
use crate::client::Client;
use crate::load::{GIB, Job, SMALL, Sample, topic_options};
use crate::rig::{Rig, output};
use crate::table::{Table, Target, each, median, ratios};

const ROUNDS: usize = 3;
pub const STREAM: &str = "--record-size 1KiB --batch-size 25 --rate 25000 --duration 5s";
/// Twelve rolls and deletions a second.
const CHURN: [&str; 2] = ["segment.bytes=2097152", "retention.bytes=4194304"];
const SETTINGS: [&str; 4] = [
    "log.retention.check.interval.ms=100",
    "log.initial.task.delay.ms=0",
    "log.cleaner.backoff.ms=100",
    "log.scrub.bytes.per.second=0",
];

pub fn measure(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    eprintln!("disturbance");
    let dir = rig.scratch()?;
    let broker = Broker::ringlane(rig, dir.path(), &SETTINGS)?;
    let backlog = format!("{SMALL} --bytes {}", (3.0 * GIB as f64 * scale) as u64);
    Job::on(&broker).run("produce", &(backlog + &topic_options(&["segment.bytes=33554432"])))?;
    let stream = |topic, configs: &[&str]| {
        Job { topic, ..Job::on(&broker) }.run("e2e", &(STREAM.to_owned() + &topic_options(configs)))
    };
    stream("calm", &[]).and(stream("churn", &CHURN))?;
    let [mut calm, mut churning, mut replaying] = [const { Vec::new() }; 3];
    for _ in 0..ROUNDS {
        calm.push(stream("calm", &[])?);
        churning.push(stream("churn", &[])?);
        replaying.push(beside_a_replay(&broker, || stream("calm", &[]))?);
    }
    Client::connect(&broker)?
        .replace_settings(&[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")])?;
    let compacting = (0..ROUNDS).map(|_| stream("calm", &[])).collect::<Result<Vec<_>>>()?;
    let calm_cost = median(&each(&calm, |it| it.cpu_s_per_gib));
    if compacting.iter().any(|it| it.cpu_s_per_gib < 2.0 * calm_cost) {
        return Err("the compaction did not last through the rounds; raise --scale".into());
    }

    let p99 = |samples: &[Sample]| each(samples, |it| it.p99_ms);
    let cases = [
        ("alone", &calm),
        ("with rolls and deletions", &churning),
        ("beside a cold replay", &replaying),
        ("beside a compaction", &compacting),
    ];
    for (place, (name, samples)) in cases.into_iter().enumerate() {
        table.add(&format!("A stream {name}: p99, ms"), &p99(samples), None);
        table.add(&format!("A stream {name}: p99.9, ms"), &each(samples, |it| it.p99_9_ms), None);
        if place > 0 {
            table.add(
                &format!("A stream {name}: times the p99"),
                &ratios(&p99(samples), &p99(&calm)),
                Some(Target::Under(if name.contains("replay") { 3.0 } else { 2.0 })),
            );
        }
    }
    broker.stop()
}

/// The replaying client yields the load's core at once, so that only the broker can delay the stream.
fn beside_a_replay(broker: &Broker, stream: impl FnOnce() -> Result<Sample>) -> Result<Sample> {
    let (replay, is_over) = (Job::on(broker).command("consume", "--duration 2s"), AtomicBool::new(false));
    let mut idle = Command::new("chrt");
    idle.args(["--idle", "0"]).arg(replay.get_program()).args(replay.get_args()).stdout(Stdio::null());
    thread::scope(|scope| {
        let replaying = scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                output(&mut idle).map_err(|error| error.to_string())?;
            }
            Ok::<_, String>(())
        });
        let sample = stream();
        is_over.store(true, Ordering::Relaxed);
        replaying.join().expect("the replay does not panic")?;
        sample
    })
}
