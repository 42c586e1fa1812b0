//! Other people's clients: librdkafka in kcat, and Kafka's own performance tests. Each has one core, which
//! bounds its speed, so the broker's CPU says more.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use rand::distr::{Alphanumeric, SampleString};
use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::stage::{Stage, Way};
use crate::Result;
use crate::load::GIB;
use crate::rig::output;
use crate::table::Table;

const RECORDS: f64 = 500_000.0;
const RECORD_BYTES: usize = 1024;
const PRODUCER: &str = "acks=all enable.idempotence=true linger.ms=5 batch.size=262144";

pub fn measure(stage: &Stage, kafka_bin: Option<&Path>, table: &mut Table) -> Result<()> {
    eprintln!("other clients");
    let (dir, count) = (stage.rig.scratch()?, (RECORDS * stage.scale) as usize);
    let (input, mut random) = (dir.path().join("lines"), ChaCha8Rng::seed_from_u64(0));
    let pool = Alphanumeric.sample_string(&mut random, 1 << 20);
    let line = |_| [&pool[random.next_u32() as usize % (pool.len() - RECORD_BYTES)..][..RECORD_BYTES], "\n"];
    fs::write(&input, (0..count).flat_map(line).collect::<String>())?;
    // The first pass is a warm-up.
    for (pass, way) in (0..2).flat_map(|pass| [(pass, Way::Durable), (pass, Way::Kafka)]) {
        let (broker, topic) = (&stage.side(way).broker, format!("clients-{pass}"));
        let address = broker.address;
        let settings: String = PRODUCER.split(' ').map(|setting| format!(" -X {setting}")).collect();
        let mut writer = command("kcat", &format!("-P -b {address} -t {topic}{settings}"));
        writer.stdin(File::open(&input)?);
        let mut reader = command("kcat", &format!("-C -q -b {address} -t {topic} -o beginning -c {count}"));
        reader.stdout(Stdio::null());
        let mut runs = vec![("kcat writes", writer, String::new()), ("kcat reads", reader, String::new())];
        if let Some(bin) = kafka_bin {
            let shape = format!("--num-records {count} --record-size {RECORD_BYTES} --throughput -1");
            let writing =
                format!("--topic {topic} {shape} --producer-props bootstrap.servers={address} {PRODUCER}");
            let reading = format!("--topic {topic} --bootstrap-server {address} --messages {}", 2 * count);
            runs.extend([
                (
                    "Java writes",
                    command(bin.join("kafka-producer-perf-test.sh"), &writing),
                    format!("{count} records sent"),
                ),
                (
                    "Java reads twice that",
                    command(bin.join("kafka-consumer-perf-test.sh"), &reading),
                    format!(", {}, ", 2 * count),
                ),
            ]);
        }
        stage.topic_command(way, &["create", &topic, "--partitions", "8"])?;
        for (name, mut run, proof) in runs {
            stage.rest()?;
            let (started, cpu_before_s) = (Instant::now(), broker.cpu_s()?);
            let said = output(&mut run)?;
            if !said.contains(&proof) {
                return Err(format!("{run:?} did not get through all records:\n{said}").into());
            }
            let bytes = (count * RECORD_BYTES * if name.contains("twice") { 2 } else { 1 }) as f64;
            if pass == 1 {
                let (name, seconds) = (format!("{name}: {}", way.name()), started.elapsed().as_secs_f64());
                table.add(&format!("{name}, MB/s"), &[bytes / 1e6 / seconds], None);
                table.add(
                    &format!("{name}, CPU-s/GiB"),
                    &[(broker.cpu_s()? - cpu_before_s) * GIB as f64 / bytes],
                    None,
                );
            }
        }
        stage.topic_command(way, &["delete", &topic])?;
    }
    Ok(())
}

fn command(program: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(arguments.split(' '));
    command
}
