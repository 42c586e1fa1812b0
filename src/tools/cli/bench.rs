//! `ringlane bench`: the load tool's options, output and exit status.

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Subcommand, value_parser};

use super::parse;
use crate::client::{Acks, ConnectOptions, FetchLimits};
use crate::protocol::record::Codec;
use crate::protocol::types::TopicName;
use crate::tools::bench::{
    self, BenchError, BenchMode, BenchPlan, MAX_RECORD_BYTES, MIN_RECORD_BYTES, ProduceLoad, RunLimits,
    TopicSpec,
};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const DEFAULT_WARMUP: Duration = Duration::from_secs(1);
/// Bounds what one connection holds in memory.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
const FETCH_WAIT_MS: i32 = 100;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write records, and time their acknowledgements
    Produce {
        #[command(flatten)]
        run: RunArgs,
        #[command(flatten)]
        write: WriteArgs,
    },
    /// Read a topic from its start to its current end, and verify it
    Consume {
        #[command(flatten)]
        run: RunArgs,
        #[command(flatten)]
        read: ReadArgs,
        /// Accept records that `bench` did not write: check only checksums and offsets
        #[arg(long)]
        any_records: bool,
    },
    /// Write and read at the same time, measure end-to-end latency, and verify that each record arrives exactly once
    E2e {
        #[command(flatten)]
        run: RunArgs,
        #[command(flatten)]
        write: WriteArgs,
        #[command(flatten)]
        read: ReadArgs,
        /// Number of readers; each reads every record over its own connections
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1000))]
        readers: u16,
    },
}

#[derive(clap::Args)]
struct RunArgs {
    /// A broker of the cluster
    #[arg(long, value_name = "HOST:PORT", env = crate::config::BOOTSTRAP_VARIABLE, default_value = super::online::DEFAULT_BOOTSTRAP)]
    bootstrap: String,
    #[command(flatten)]
    security: super::online::SecurityArgs,
    /// The topic; writing creates it if it is missing
    #[arg(long, default_value = "ringlane-bench", value_parser = TopicName::new)]
    topic: TopicName,
    /// Number of producer connections, and of consumer connections, to each broker
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..=10_000))]
    connections: u16,
    /// Stop after this long, such as 500ms, 30s or 5m [default: 10s when writing without --bytes]
    #[arg(long, value_name = "TIME", value_parser = parse::duration(Duration::from_millis(1)))]
    duration: Option<Duration>,
    /// Stop after this many bytes of keys and values, such as 500MB or 2GiB
    #[arg(long, value_name = "SIZE", value_parser = parse::size(1..=usize::MAX / 2))]
    bytes: Option<usize>,
    /// Warm up for this long before measuring [default: 1s when writing without --bytes, else 0s]
    #[arg(long, value_name = "TIME", value_parser = parse::duration(Duration::ZERO))]
    warmup: Option<Duration>,
    /// Fail when the broker makes no progress for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse::duration(Duration::from_secs(1)))]
    timeout: Duration,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Draw throughput and latency into an SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

#[derive(clap::Args)]
struct WriteArgs {
    /// Partitions of the topic [default: 8 for a new one]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..=100_000))]
    partitions: Option<i32>,
    /// Replicas of a new topic [default: the broker's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replicas: Option<i16>,
    /// A setting of a new topic; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse::setting)]
    topic_config: Vec<(String, String)>,
    /// Size of a record's key and value together
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = parse::size(MIN_RECORD_BYTES..=MAX_RECORD_BYTES))]
    record_size: usize,
    /// Records in a batch
    #[arg(long, value_name = "RECORDS", default_value_t = 250, value_parser = value_parser!(u32).range(1..=1_000_000))]
    batch_size: u32,
    /// Batches in a request, each for another partition
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    batches_per_request: u16,
    /// Maximum number of unacknowledged requests on each connection
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..=1024))]
    in_flight: u16,
    /// Acknowledgements to wait for: 0 (none), 1 (the leader) or all (all in-sync replicas)
    #[arg(long, default_value = "all", value_parser = parse::acks, allow_negative_numbers = true)]
    acks: Acks,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = parse::codec)]
    compression: Codec,
    /// Send producer ids and sequence numbers [default: true with --acks all]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    idempotence: Option<bool>,
    /// Number of producer ids that each connection rotates through, with idempotence
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1_000_000))]
    producer_ids: u32,
    /// Records per second over all connections; latency counts from each record's scheduled send time [default:
    /// unlimited]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    rate: Option<u64>,
}

#[derive(clap::Args)]
struct ReadArgs {
    /// Maximum size of a fetch response
    #[arg(long, value_name = "SIZE", default_value = "50MiB", value_parser = parse::size(1..=MAX_MESSAGE_BYTES))]
    fetch_bytes: usize,
    /// Maximum size of each partition's data in a fetch response
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = parse::size(1..=MAX_MESSAGE_BYTES))]
    partition_fetch_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
enum BenchCommandError {
    #[error("--idempotence needs --acks all")]
    IdempotenceWithoutAcks,
    #[error(
        "a request of {0} bytes is over the limit of {MAX_MESSAGE_BYTES}; \
         lower --record-size, --batch-size or --batches-per-request"
    )]
    RequestTooLarge(usize),
    #[error(transparent)]
    Run(#[from] BenchError),
    #[error("cannot print the report: {0}")]
    Print(io::Error),
    #[error("cannot write the plot to {0:?}: {1}")]
    Plot(PathBuf, io::Error),
}

pub fn run(args: Args) -> ExitCode {
    let Err(failure) = measure(&args.command) else { return ExitCode::SUCCESS };
    eprintln!("error: {failure}");
    match failure {
        BenchCommandError::IdempotenceWithoutAcks | BenchCommandError::RequestTooLarge(_) => {
            ExitCode::from(2)
        }
        BenchCommandError::Run(_) | BenchCommandError::Print(_) | BenchCommandError::Plot(..) => {
            ExitCode::FAILURE
        }
    }
}

fn measure(command: &Command) -> Result<(), BenchCommandError> {
    let (args, mode) = match command {
        Command::Produce { run, write } => {
            (run, BenchMode::Produce { target: write.target(), load: write.load()? })
        }
        Command::Consume { run, read, any_records } => {
            (run, BenchMode::Consume { fetch: read.limits(), any_records: *any_records })
        }
        Command::E2e { run, write, read, readers } => {
            let (target, load, readers) = (write.target(), write.load()?, (*readers).into());
            (run, BenchMode::EndToEnd { target, load, fetch: read.limits(), readers })
        }
    };
    let report = bench::run(&args.plan(mode))?;
    let text = match args.json {
        true => serde_json::to_string_pretty(&report).expect("a report is plain data") + "\n",
        false => report.to_string(),
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(BenchCommandError::Print(error)),
        _ => {}
    }
    if let Some(rate_warning) = report.rate_warning() {
        eprintln!("warning: {rate_warning}");
    }
    if let Some(path) = &args.plot {
        std::fs::write(path, bench::plot(&report)?)
            .map_err(|error| BenchCommandError::Plot(path.clone(), error))?;
    }
    Ok(())
}

impl RunArgs {
    fn plan(&self, mode: BenchMode) -> BenchPlan {
        let timed = self.bytes.is_none() && !matches!(mode, BenchMode::Consume { .. });
        BenchPlan {
            bootstrap: self.bootstrap.clone(),
            topic: self.topic.clone(),
            options: ConnectOptions { timeout: self.timeout, ..self.security.options() },
            connections: self.connections.into(),
            run_limits: RunLimits {
                warmup: self.warmup.or(timed.then_some(DEFAULT_WARMUP)).unwrap_or_default(),
                duration: self.duration.or(timed.then_some(DEFAULT_DURATION)),
                bytes: self.bytes.map(|bytes| bytes as u64),
            },
            mode,
        }
    }
}

impl WriteArgs {
    fn target(&self) -> TopicSpec {
        TopicSpec { partitions: self.partitions, replicas: self.replicas, configs: self.topic_config.clone() }
    }

    fn load(&self) -> Result<ProduceLoad, BenchCommandError> {
        let load = ProduceLoad {
            record_bytes: self.record_size,
            batch_records: self.batch_size as usize,
            request_batches: self.batches_per_request.into(),
            in_flight: self.in_flight.into(),
            acks: self.acks,
            codec: self.compression,
            idempotent: self.idempotence.unwrap_or(self.acks == Acks::All),
            producer_ids: self.producer_ids as usize,
            records_per_s: self.rate,
        };
        if load.idempotent && load.acks != Acks::All {
            return Err(BenchCommandError::IdempotenceWithoutAcks);
        }
        match load.record_bytes * load.batch_records * load.request_batches {
            request_bytes if request_bytes > MAX_MESSAGE_BYTES => {
                Err(BenchCommandError::RequestTooLarge(request_bytes))
            }
            _ => Ok(load),
        }
    }
}

impl ReadArgs {
    fn limits(&self) -> FetchLimits {
        FetchLimits {
            max_wait_ms: FETCH_WAIT_MS,
            max_bytes: self.fetch_bytes as i32,
            partition_max_bytes: self.partition_fetch_bytes as i32,
            read_committed: false,
        }
    }
}
