//! Other people's clients: librdkafka in kcat, and Kafka's own performance tests. Each has one core, which
//! bounds its speed, so the broker's CPU says more.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Instant;

use rand::distr::{Alphanumeric, SampleString};
use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::plot::Page;
use super::stage::{ROUNDS, Rounds, Stage, Way};
use super::throughput::{PAIR, faster, less_cpu, report};
use crate::Result;
use crate::load::{GIB, Sample};
use crate::rig::output;
use crate::table::{Table, Target};

const RECORDS: f64 = 500_000.0;
const RECORD_BYTES: usize = 1024;
const PRODUCER: &str = "acks=all enable.idempotence=true linger.ms=5 batch.size=262144";
const KEYED_PRODUCERS: usize = 100;
const KEYED_PARTITIONS: usize = 1000;
/// For all keyed producers together.
const KEYED_RECORDS: f64 = 300_000.0;
const KEYED_WARMUPS: usize = 2;

struct Run {
    name: &'static str,
    /// They run at the same time.
    commands: Vec<Command>,
    records: usize,
    /// What each one's output has once it got through all of its records.
    proof: String,
}

/// The rounds of each kind of run.
#[derive(Default)]
struct Results(Vec<(&'static str, Rounds)>);

impl Results {
    fn add(&mut self, name: &'static str, way: Way, sample: Sample) {
        if self.0.iter().all(|(known, _)| *known != name) {
            self.0.push((name, Rounds(PAIR.map(|way| (way, Vec::new())).into())));
        }
        let ways =
            self.0.iter_mut().filter(|(known, _)| *known == name).flat_map(|(_, rounds)| &mut rounds.0);
        ways.filter(|(it, _)| *it == way).for_each(|(_, samples)| samples.push(sample));
    }
}

pub fn measure(stage: &Stage, kafka_bin: Option<&Path>, table: &mut Table) -> Result<()> {
    eprintln!("other clients");
    let (dir, mut results) = (stage.rig.scratch()?, Results::default());
    let (input, count) = (dir.path().join("lines"), (RECORDS * stage.scale) as usize);
    fs::write(&input, random_lines(count, |_| String::new()))?;
    // Round 0 is a warm-up.
    for (round, way) in (0..=ROUNDS).flat_map(|round| PAIR.map(|way| (round, way))) {
        let (address, topic) = (stage.side(way).broker.address, format!("clients-{round}"));
        let java = kafka_bin.map(|bin| java_runs(bin, address, &topic, count));
        stage.topic_command(way, &["create", &topic, "--partitions", "8"])?;
        for run in kcat_runs(&input, address, &topic, count)?.into_iter().chain(java.into_iter().flatten()) {
            let (name, sample) = (run.name, time(stage, way, run)?);
            (round > 0).then(|| results.add(name, way, sample));
        }
        stage.topic_command(way, &["delete", &topic])?;
    }

    eprintln!("keyed producers");
    let count = (KEYED_RECORDS * stage.scale) as usize / KEYED_PRODUCERS;
    fs::write(&input, random_lines(count, |number| format!("{number}:")))?;
    let partitions = KEYED_PARTITIONS.to_string();
    PAIR.into_iter()
        .try_for_each(|way| stage.topic_command(way, &["create", "keyed", "--partitions", &partitions]))?;
    for (round, way) in (0..KEYED_WARMUPS + ROUNDS).flat_map(|round| PAIR.map(|way| (round, way))) {
        let run = keyed_run(&input, stage.side(way).broker.address, count)?;
        let (name, sample) = (run.name, time(stage, way, run)?);
        (round >= KEYED_WARMUPS).then(|| results.add(name, way, sample));
    }

    for (name, rounds) in results.0 {
        report(name, &rounds, table, &mut Page::default());
        let at_least_kafkas = |is_wanted: bool| is_wanted.then_some(Target::AtLeast(1.0));
        let speed_target = at_least_kafkas(matches!(name, "Java reads" | "Keyed producers"));
        table.add(&format!("{name}: times Kafka's speed"), &faster(&rounds), speed_target);
        table.add(
            &format!("{name}: times less CPU"),
            &less_cpu(&rounds),
            at_least_kafkas(name == "Java reads"),
        );
    }
    Ok(())
}

/// Each line is what `prefix` gives for its number, and then [`RECORD_BYTES`] random characters.
fn random_lines(count: usize, prefix: fn(usize) -> String) -> String {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let pool = Alphanumeric.sample_string(&mut random, 1 << 20);
    let mut value = || &pool[random.next_u32() as usize % (pool.len() - RECORD_BYTES)..][..RECORD_BYTES];
    (0..count).map(|number| prefix(number) + value() + "\n").collect()
}

/// From the first `exec` to the last exit. These clients report no latency.
fn time(stage: &Stage, way: Way, Run { commands, records, proof, .. }: Run) -> Result<Sample> {
    stage.rest()?;
    let (broker, bytes) = (&stage.side(way).broker, (records * RECORD_BYTES) as f64);
    let (started, cpu_before_s) = (Instant::now(), broker.cpu_s()?);
    let run = |mut command: Command| match output(&mut command).map_err(|error| error.to_string())? {
        said if said.contains(&proof) => Ok(()),
        said => Err(format!("{command:?} did not get through all records:\n{said}")),
    };
    thread::scope(|scope| {
        let running: Vec<_> = commands.into_iter().map(|command| scope.spawn(move || run(command))).collect();
        running.into_iter().try_for_each(|thread| thread.join().expect("running a command does not panic"))
    })?;
    Ok(Sample {
        mb_per_s: bytes / 1e6 / started.elapsed().as_secs_f64(),
        cpu_s_per_gib: (broker.cpu_s()? - cpu_before_s) * GIB as f64 / bytes,
        ..Sample::default()
    })
}

/// kcat fails unless every record was acknowledged.
fn keyed_run(input: &Path, address: SocketAddr, records_each: usize) -> Result<Run> {
    let producer = |_| {
        let mut producer =
            command("kcat", &format!("-P -b {address} -t keyed -K : -X acks=all -X linger.ms=1"));
        producer.stdin(File::open(input)?);
        Ok(producer)
    };
    let commands = (0..KEYED_PRODUCERS).map(producer).collect::<Result<_>>()?;
    Ok(Run {
        name: "Keyed producers",
        commands,
        records: KEYED_PRODUCERS * records_each,
        proof: String::new(),
    })
}

fn kcat_runs(input: &Path, address: SocketAddr, topic: &str, records: usize) -> Result<[Run; 2]> {
    let settings: String = PRODUCER.split(' ').map(|setting| format!(" -X {setting}")).collect();
    let mut writer = command("kcat", &format!("-P -b {address} -t {topic}{settings}"));
    writer.stdin(File::open(input)?);
    let mut reader = command("kcat", &format!("-C -q -b {address} -t {topic} -o beginning -c {records}"));
    reader.stdout(Stdio::null());
    let run = |(name, command)| Run { name, commands: vec![command], records, proof: String::new() };
    Ok([("kcat writes", writer), ("kcat reads", reader)].map(run))
}

/// The consumer also reads what kcat wrote.
fn java_runs(bin: &Path, address: SocketAddr, topic: &str, records: usize) -> [Run; 2] {
    let shape = format!("--num-records {records} --record-size {RECORD_BYTES} --throughput -1");
    let writing = format!("--topic {topic} {shape} --producer-props bootstrap.servers={address} {PRODUCER}");
    let reading = format!("--topic {topic} --bootstrap-server {address} --messages {}", 2 * records);
    [
        Run {
            name: "Java writes",
            commands: vec![command(bin.join("kafka-producer-perf-test.sh"), &writing)],
            records,
            proof: format!("{records} records sent"),
        },
        Run {
            name: "Java reads",
            commands: vec![command(bin.join("kafka-consumer-perf-test.sh"), &reading)],
            records: 2 * records,
            proof: format!(", {}, ", 2 * records),
        },
    ]
}

fn command(program: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(arguments.split(' '));
    command
}
