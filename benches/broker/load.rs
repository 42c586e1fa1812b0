//! The loads: `ringlane bench` against a broker, and `fio` against the bare disk.

use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::Result;
use crate::broker::Broker;
use crate::rig::{Rig, output, ringlane};

pub const TOPIC: &str = "ringlane-bench";
pub const BULK_PARTITIONS: usize = 8;
pub const GIB: u64 = 1 << 30;
/// A round ends at whichever comes first, which bounds the disk it takes.
pub const ROUND_SECONDS: u32 = 4;
pub const ROUND_BYTES: u64 = 4 * GIB;

// The tool's defaults are 8 partitions, `acks=all`, and four connections with five requests in flight each.
pub const BULK: &str = "--record-size 1KiB --batch-size 250";
pub const SMALL: &str = "--record-size 100 --batch-size 150 --batches-per-request 4";
pub const SCATTERED: &str = "--record-size 1KiB --batch-size 4 --batches-per-request 16";

#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub mb_per_s: f64,
    /// The broker's.
    pub cpu_s_per_gib: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub p99_9_ms: f64,
}

/// One run of the load tool. It has no warm-up, so that the CPU time and the bytes cover the same work.
pub struct Job<'a> {
    pub broker: &'a Broker,
    /// The rest of its cluster, whose CPU time counts too.
    pub others: &'a [Broker],
    pub address: SocketAddr,
    pub topic: &'a str,
}

impl<'a> Job<'a> {
    pub fn on(broker: &'a Broker) -> Self {
        Self { broker, others: &[], address: broker.address, topic: TOPIC }
    }

    pub fn command(&self, mode: &str, options: &str) -> Command {
        let mut command = Command::new(ringlane());
        command.args(["bench", mode, "--json", "--warmup", "0s", "--timeout", "90s", "--topic", self.topic]);
        command.args(["--bootstrap", &self.address.to_string()]).args(options.split_whitespace());
        command
    }

    /// For `e2e`, the bytes are those written, and the latency runs until a record is read.
    pub fn run(&self, mode: &str, options: &str) -> Result<Sample> {
        let cpu_s = || self.others.iter().chain([self.broker]).map(Broker::cpu_s).sum::<Result<f64>>();
        let cpu_before_s = cpu_s()?;
        let report = output(&mut self.command(mode, options))
            .map_err(|error| self.broker.failure(&format!("did not carry the load: {error}")))?;
        let (cpu_s, report) = (cpu_s()? - cpu_before_s, serde_json::from_str(&report)?);
        let (counted, timed) = if mode == "e2e" { ("produce", "consume") } else { (mode, mode) };
        let latency = |name| number(&report, &format!("/{timed}/latency_ms/{name}"));
        Ok(Sample {
            mb_per_s: number(&report, &format!("/{counted}/mb_per_s"))?,
            cpu_s_per_gib: cpu_s * GIB as f64 / number(&report, &format!("/{counted}/bytes"))?,
            p50_ms: latency("p50")?,
            p99_ms: latency("p99")?,
            p99_9_ms: latency("p99_9")?,
        })
    }
}

pub fn topic_options(configs: &[&str]) -> String {
    configs.iter().map(|config| format!(" --topic-config {config}")).collect()
}

/// Writes `bytes` in batches of 256 kB, to a topic that is created with `topic_configs`.
pub fn fill(broker: &Broker, bytes: u64, topic_configs: &[&str]) -> Result<Sample> {
    Job::on(broker).run("produce", &format!("{BULK} --bytes {bytes}{}", topic_options(topic_configs)))
}

pub fn produce_round(broker: &Broker) -> Result<Sample> {
    Job::on(broker).run("produce", &format!("{BULK} --bytes {ROUND_BYTES} --duration {ROUND_SECONDS}s"))
}

pub fn replay(broker: &Broker) -> Result<Sample> {
    Job::on(broker).run("consume", "")
}

/// Writes four batches of 4 KiB to each of a new topic's partitions.
pub fn scatter(broker: &Broker, partitions: usize) -> Result<Sample> {
    let (bytes, together) = (partitions * (16 << 10), partitions.min(100));
    let shape = format!("--record-size 1KiB --batch-size 4 --batches-per-request {together} --connections 1");
    Job::on(broker).run("produce", &format!("{shape} --partitions {partitions} --bytes {bytes}"))
}

/// A load that runs until this is dropped, or for two minutes.
pub struct Background(Child);

impl Background {
    pub fn start(broker: &Broker, shape: &str) -> Result<Self> {
        let mut command = Job::on(broker).command("produce", &format!("{shape} --duration 120s"));
        Ok(Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }

    pub fn is_running(&mut self) -> Result<bool> {
        Ok(self.0.try_wait()?.is_none())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // Both fail only if the process is gone already.
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// MB/s of durable 1 MiB writes over a file that was written before.
pub fn fio_round(rig: &Rig) -> Result<f64> {
    fio(rig, &["--bs=1M", "--iodepth=4", &format!("--size={GIB}")])
}

/// The most that the small load could get: eight files, each always busy with half of its share of what is in flight.
pub fn fio_small_round(rig: &Rig) -> Result<f64> {
    fio(rig, &["--bs=80k", "--numjobs=8", "--group_reporting", &format!("--size={}", GIB / 8)])
}

fn fio(rig: &Rig, shape: &[&str]) -> Result<f64> {
    let dir = rig.scratch()?;
    let mut command = rig.on_broker_cpu("fio");
    command.current_dir(dir.path()).args(["--name=disk", "--output-format=json", "--ioengine=io_uring"]);
    command
        .args(["--overwrite=1", "--time_based"])
        .args(["--rw=write", "--direct=1", "--sync=dsync", &format!("--runtime={ROUND_SECONDS}")])
        .args(shape);
    let report = serde_json::from_str(&output(&mut command)?)?;
    Ok(number(&report, "/jobs/0/write/bw_bytes")? / 1e6)
}

fn number(report: &Value, pointer: &str) -> Result<f64> {
    Ok(report.pointer(pointer).and_then(Value::as_f64).ok_or_else(|| format!("a report lacks {pointer}"))?)
}
