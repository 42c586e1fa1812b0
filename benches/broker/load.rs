//! The loads: `ringlane bench` against a broker, and `fio` against the bare disk.

use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::Result;
use crate::broker::Broker;
use crate::rig::{RINGLANE, Rig, output};

pub const TOPIC: &str = "ringlane-bench";
pub const BULK_PARTITIONS: usize = 8;
pub const GIB: u64 = 1 << 30;
/// A round ends at whichever comes first, which bounds the disk it takes.
const ROUND_SECONDS: u32 = 4;
const ROUND_BYTES: u64 = 4 * GIB;

const BULK: &str = "--record-size 1KiB --batch-size 250 --connections 4 --in-flight 5 --acks all";

pub struct Sample {
    pub mb_per_s: f64,
    /// The broker's.
    pub cpu_s_per_gib: f64,
}

/// Writes `bytes` in batches of 256 kB, to a topic that is created with `topic_configs`.
pub fn fill(broker: &Broker, bytes: u64, topic_configs: &[&str]) -> Result<Sample> {
    let configs: String = topic_configs.iter().map(|config| format!(" --topic-config {config}")).collect();
    bench(broker, "produce", &format!("{BULK} --partitions {BULK_PARTITIONS} --bytes {bytes}{configs}"))
}

pub fn produce_round(broker: &Broker) -> Result<Sample> {
    bench(
        broker,
        "produce",
        &format!("{BULK} --partitions {BULK_PARTITIONS} --bytes {ROUND_BYTES} --duration {ROUND_SECONDS}s"),
    )
}

pub fn replay(broker: &Broker) -> Result<Sample> {
    bench(broker, "consume", "--connections 4")
}

/// Writes four batches of 4 KiB to each of a new topic's partitions.
pub fn scatter(broker: &Broker, partitions: usize) -> Result<Sample> {
    let (bytes, together) = (partitions * (16 << 10), partitions.min(100));
    let shape = format!("--record-size 1KiB --batch-size 4 --batches-per-request {together} --connections 1");
    bench(broker, "produce", &format!("{shape} --partitions {partitions} --bytes {bytes} --timeout 90s"))
}

/// The bulk load on a topic that exists, until this is dropped.
pub struct Background(Child);

impl Background {
    pub fn start(broker: &Broker) -> Result<Self> {
        let mut command = tool(broker, "produce", &format!("{BULK} --duration 60s"));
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

/// Runs without a warm-up, so that the CPU time and the bytes cover the same work.
fn tool(broker: &Broker, mode: &str, options: &str) -> Command {
    let mut command = Command::new(RINGLANE);
    command.args(["bench", mode, "--json", "--warmup", "0s", "--bootstrap", &broker.address.to_string()]);
    command.args(["--topic", TOPIC]).args(options.split(' '));
    command
}

fn bench(broker: &Broker, mode: &str, options: &str) -> Result<Sample> {
    let cpu_before_s = broker.cpu_s()?;
    let report = output(&mut tool(broker, mode, options))
        .map_err(|error| broker.failure(&format!("did not carry the load: {error}")))?;
    let cpu_s = broker.cpu_s()? - cpu_before_s;
    let report = serde_json::from_str(&report)?;
    let gib = number(&report, &format!("/{mode}/bytes"))? / GIB as f64;
    Ok(Sample { mb_per_s: number(&report, &format!("/{mode}/mb_per_s"))?, cpu_s_per_gib: cpu_s / gib })
}

/// MB/s of durable 1 MiB writes to a new, preallocated file.
pub fn fio_round(rig: &Rig) -> Result<f64> {
    let dir = rig.scratch()?;
    let mut command = rig.on_broker_cpu("fio");
    command.current_dir(dir.path()).args(["--name=disk", "--output-format=json", "--ioengine=io_uring"]);
    command.args(["--rw=write", "--bs=1M", "--direct=1", "--sync=dsync", "--iodepth=4"]);
    command.args([format!("--size={ROUND_BYTES}"), format!("--runtime={ROUND_SECONDS}")]);
    let report = serde_json::from_str(&output(&mut command)?)?;
    Ok(number(&report, "/jobs/0/write/bw_bytes")? / 1e6)
}

fn number(report: &Value, pointer: &str) -> Result<f64> {
    Ok(report.pointer(pointer).and_then(Value::as_f64).ok_or_else(|| format!("a report lacks {pointer}"))?)
}
