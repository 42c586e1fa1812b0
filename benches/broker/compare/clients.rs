//! Other people's clients: librdkafka in kcat, and Kafka's own performance tests. Each has one core, which
//! bounds its speed, so the broker's CPU says more.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use rand::distr::{Alphanumeric, SampleString};
use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::stage::{ROUNDS, Stage, Way};
use crate::Result;
use crate::load::GIB;
use crate::rig::output;
use crate::table::Table;

const RECORDS: f64 = 500_000.0;
const RECORD_BYTES: usize = 1024;
const PRODUCER: &str = "acks=all enable.idempotence=true linger.ms=5 batch.size=262144";
const TOPIC: &str = "clients";

struct Run {
    name: &'static str,
    command: Command,
    records: usize,
    /// What its output has once it got through all of them.
    proof: String,
}

pub fn measure(stage: &Stage, kafka_bin: Option<&Path>, table: &mut Table) -> Result<()> {
    eprintln!("other clients");
    let (dir, count) = (stage.rig.scratch()?, (RECORDS * stage.scale) as usize);
    let (input, mut random) = (dir.path().join("lines"), ChaCha8Rng::seed_from_u64(0));
    let pool = Alphanumeric.sample_string(&mut random, 1 << 20);
    let line = |_| [&pool[random.next_u32() as usize % (pool.len() - RECORD_BYTES)..][..RECORD_BYTES], "\n"];
    fs::write(&input, (0..count).flat_map(line).collect::<String>())?;
    let mut rows = Vec::<(String, Vec<f64>)>::new();
    let mut note = |name: String, figure| match rows.iter_mut().find(|(known, _)| *known == name) {
        Some((_, figures)) => figures.push(figure),
        None => rows.push((name, vec![figure])),
    };
    // Round 0 is a warm-up.
    for (round, way) in (0..=ROUNDS).flat_map(|round| [(round, Way::Durable), (round, Way::Kafka)]) {
        let (broker, topic) = (&stage.side(way).broker, format!("{TOPIC}-{round}"));
        let java = kafka_bin.map(|bin| java_runs(bin, broker.address, &topic, count));
        stage.topic_command(way, &["create", &topic, "--partitions", "8"])?;
        for mut run in
            kcat_runs(&input, broker.address, &topic, count)?.into_iter().chain(java.into_iter().flatten())
        {
            stage.rest()?;
            let (started, cpu_before_s) = (Instant::now(), broker.cpu_s()?);
            let said = output(&mut run.command)?;
            if !said.contains(&run.proof) {
                return Err(format!("{:?} did not get through all records:\n{said}", run.command).into());
            }
            let (name, bytes) =
                (format!("{}: {}", run.name, way.name()), (run.records * RECORD_BYTES) as f64);
            if round > 0 {
                note(format!("{name}, MB/s"), bytes / 1e6 / started.elapsed().as_secs_f64());
                note(format!("{name}, CPU-s/GiB"), (broker.cpu_s()? - cpu_before_s) * GIB as f64 / bytes);
            }
        }
        stage.topic_command(way, &["delete", &topic])?;
    }
    rows.iter().for_each(|(name, figures)| table.add(name, figures, None));
    Ok(())
}

fn kcat_runs(input: &Path, address: SocketAddr, topic: &str, records: usize) -> Result<[Run; 2]> {
    let settings: String = PRODUCER.split(' ').map(|setting| format!(" -X {setting}")).collect();
    let mut writer = command("kcat", &format!("-P -b {address} -t {topic}{settings}"));
    writer.stdin(File::open(input)?);
    let mut reader = command("kcat", &format!("-C -q -b {address} -t {topic} -o beginning -c {records}"));
    reader.stdout(Stdio::null());
    let run = |(name, command)| Run { name, command, records, proof: String::new() };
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
            command: command(bin.join("kafka-producer-perf-test.sh"), &writing),
            records,
            proof: format!("{records} records sent"),
        },
        Run {
            name: "Java reads",
            command: command(bin.join("kafka-consumer-perf-test.sh"), &reading),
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
