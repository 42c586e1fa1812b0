//! The figures of a finished run, as a table or as JSON.

use std::fmt;

use serde::Serialize;

use super::meter::Meter;
use super::{BenchError, BenchMode, BenchPlan, ProduceLoad};
use crate::client::Acks;

/// A fixed-rate run that achieves less than this share of its rate is flagged.
const MIN_ACHIEVED_RATE_SHARE: f64 = 0.95;

#[derive(Serialize)]
pub struct BenchReport {
    pub(super) mode: &'static str,
    bootstrap: String,
    pub(super) topic: String,
    partitions: usize,
    connections: usize,
    warmup_seconds: f64,
    load: Option<LoadSummary>,
    produce: Option<Measurements>,
    consume: Option<Measurements>,
    /// What was checked on every record read.
    verified: &'static [&'static str],
}

#[derive(Serialize)]
struct LoadSummary {
    record_bytes: usize,
    batch_records: usize,
    request_batches: usize,
    in_flight: usize,
    acks: &'static str,
    compression: String,
    idempotent: bool,
    target_records_per_s: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct Measurements {
    records: u64,
    bytes: u64,
    pub seconds: f64,
    records_per_s: f64,
    pub mb_per_s: f64,
    latency_ms: Option<Latency>,
    records_with_warmup: u64,
    bytes_with_warmup: u64,
    #[serde(skip)]
    pub meter: Meter,
}

#[derive(Serialize)]
struct Latency {
    mean: f64,
    p50: f64,
    p90: f64,
    p99: f64,
    p99_9: f64,
    max: f64,
}

impl BenchReport {
    pub(super) fn new(
        plan: &BenchPlan,
        partitions: usize,
        produced: Meter,
        consumed: Meter,
    ) -> Result<Self, BenchError> {
        let (mode, load, verified): (_, _, &[_]) = match &plan.mode {
            BenchMode::Produce { load, .. } => ("produce", Some(load), &[]),
            BenchMode::Consume { any_records: true, .. } => ("consume", None, &["checksums", "offsets"]),
            BenchMode::Consume { .. } => ("consume", None, &["checksums", "offsets", "sequences", "content"]),
            BenchMode::EndToEnd { load, .. } => {
                ("e2e", Some(load), &["checksums", "offsets", "sequences", "content", "completeness"])
            }
        };
        let consumes = !matches!(plan.mode, BenchMode::Produce { .. });
        Ok(Self {
            mode,
            bootstrap: plan.bootstrap.clone(),
            topic: plan.topic.to_string(),
            partitions,
            connections: plan.connections,
            warmup_seconds: plan.run_limits.warmup.as_secs_f64(),
            load: load.map(|load| LoadSummary::new(load, partitions)),
            produce: load.map(|_| Measurements::new(produced)).transpose()?,
            consume: consumes.then(|| Measurements::new(consumed)).transpose()?,
            verified,
        })
    }

    /// Each direction that was measured, under its name.
    pub(super) fn rows(&self) -> impl Iterator<Item = (&'static str, &Measurements)> {
        let reading = if self.produce.is_some() { "end to end" } else { "consume" };
        [("produce", &self.produce), (reading, &self.consume)]
            .into_iter()
            .filter_map(|(name, measurements)| Some((name, measurements.as_ref()?)))
    }

    /// A warning if the fixed rate was not reached. Latencies then grow with the length of the run.
    pub fn rate_warning(&self) -> Option<String> {
        let target = self.load.as_ref()?.target_records_per_s?;
        let achieved = self.produce.as_ref()?.records_per_s;
        (achieved < target as f64 * MIN_ACHIEVED_RATE_SHARE).then(|| {
            format!("reached {achieved:.0} of {target} records/s, so latency includes a growing backlog")
        })
    }
}

impl LoadSummary {
    fn new(load: &ProduceLoad, partitions: usize) -> Self {
        Self {
            record_bytes: load.record_bytes,
            batch_records: load.batch_records,
            request_batches: load.request_batches.min(partitions),
            in_flight: load.in_flight,
            acks: match load.acks {
                Acks::None => "0",
                Acks::Leader => "1",
                Acks::All => "all",
            },
            compression: load.codec.to_string(),
            idempotent: load.idempotent,
            target_records_per_s: load.records_per_s,
        }
    }
}

impl Measurements {
    fn new(meter: Meter) -> Result<Self, BenchError> {
        if meter.measured.records == 0 {
            return Err(BenchError::NothingMeasured);
        }
        let seconds = meter.elapsed().as_secs_f64();
        let ms = |quantile| meter.latencies.value_at_quantile(quantile) as f64 / 1e6;
        let latency_ms = (!meter.latencies.is_empty()).then(|| Latency {
            mean: meter.latencies.mean() / 1e6,
            p50: ms(0.5),
            p90: ms(0.9),
            p99: ms(0.99),
            p99_9: ms(0.999),
            max: ms(1.0),
        });
        Ok(Self {
            records: meter.measured.records,
            bytes: meter.measured.bytes,
            seconds,
            records_per_s: meter.measured.records as f64 / seconds,
            mb_per_s: meter.measured.bytes as f64 / 1e6 / seconds,
            latency_ms,
            records_with_warmup: meter.total.records,
            bytes_with_warmup: meter.total.bytes,
            meter,
        })
    }
}

impl fmt::Display for BenchReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, bootstrap, partitions, connections, .. } = self;
        writeln!(
            f,
            "{topic} at {}: partitions {partitions}, connections {connections}",
            bootstrap.escape_debug()
        )?;
        if let Some(load) = &self.load {
            writeln!(f, "{load}")?;
        }
        write!(f, "\n{:10} {:>11} {:>8} {:>10} {:>8}", "", "records", "seconds", "records/s", "MB/s")?;
        writeln!(f, " {:>9} {:>9} {:>9} {:>9}", "p50 ms", "p99 ms", "p99.9 ms", "max ms")?;
        for (name, Measurements { records, seconds, records_per_s, mb_per_s, latency_ms, .. }) in self.rows()
        {
            write!(f, "{name:10} {records:>11} {seconds:>8.2} {records_per_s:>10.0} {mb_per_s:>8.2}")?;
            match latency_ms {
                Some(Latency { p50, p99, p99_9, max, .. }) => {
                    writeln!(f, " {p50:>9.3} {p99:>9.3} {p99_9:>9.3} {max:>9.3}")?
                }
                None => writeln!(f, " {0:>9} {0:>9} {0:>9} {0:>9}", "-")?,
            }
        }
        if let Some(consume) = &self.consume {
            writeln!(f, "\nverified {} records: {}", consume.records_with_warmup, self.verified.join(", "))?;
        }
        Ok(())
    }
}

impl fmt::Display for LoadSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { record_bytes, batch_records, request_batches, in_flight, acks, compression, .. } = self;
        write!(
            f,
            "requests of {request_batches} x {batch_records} x {record_bytes} B, {in_flight} in flight, "
        )?;
        write!(f, "acks={acks}, compression {compression}, ")?;
        if self.idempotent {
            f.write_str("idempotent, ")?;
        }
        match self.target_records_per_s {
            Some(rate) => write!(f, "{rate} records/s"),
            None => f.write_str("flat out"),
        }
    }
}
