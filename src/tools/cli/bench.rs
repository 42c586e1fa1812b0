//! `ringlane bench`: the load tool's options, output and exit status.

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Subcommand, value_parser};

use super::units;
use crate::client::{Acks, ConnectOptions, FetchLimits};
use crate::protocol::record::Codec;
use crate::protocol::types::TopicName;
use crate::tools::bench::{
    self, BenchError, Extent, Load, MAX_RECORD_BYTES, MIN_RECORD_BYTES, Mode, Plan, Target,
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
    /// Read a topic from its start to its present end, and verify it
    Consume {
        #[command(flatten)]
        run: RunArgs,
        #[command(flatten)]
        read: ReadArgs,
        /// Accept records that `bench` did not write: check only checksums and offsets
        #[arg(long)]
        any_records: bool,
    },
    /// Write and read at once, time each record's whole trip, and verify that all arrive once
    E2e {
        #[command(flatten)]
        run: RunArgs,
        #[command(flatten)]
        write: WriteArgs,
        #[command(flatten)]
        read: ReadArgs,
        /// Readers that each get every record, over connections of their own
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1000))]
        readers: u16,
    },
}

#[derive(clap::Args)]
struct RunArgs {
    /// A broker of the cluster
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9092")]
    bootstrap: String,
    #[command(flatten)]
    security: super::online::Security,
    /// The topic; writing creates it if it is missing
    #[arg(long, default_value = "ringlane-bench", value_parser = TopicName::new)]
    topic: TopicName,
    /// Connections to each broker, in each direction
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..=10_000))]
    connections: u16,
    /// Stop after this long, such as 500ms, 30s or 5m [default: 10s when writing without --bytes]
    #[arg(long, value_name = "TIME", value_parser = units::duration(Duration::from_millis(1)))]
    duration: Option<Duration>,
    /// Stop after this many bytes of keys and values, such as 500MB or 2GiB
    #[arg(long, value_name = "SIZE", value_parser = units::size(1..=usize::MAX / 2))]
    bytes: Option<usize>,
    /// Run this long first, unmeasured [default: 1s when writing without --bytes, else 0s]
    #[arg(long, value_name = "TIME", value_parser = units::duration(Duration::ZERO))]
    warmup: Option<Duration>,
    /// Fail when the broker makes no progress for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = units::duration(Duration::from_secs(1)))]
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
    #[arg(long, value_name = "KEY=VALUE", value_parser = units::setting)]
    topic_config: Vec<(String, String)>,
    /// A record's key and value together
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = units::size(MIN_RECORD_BYTES..=MAX_RECORD_BYTES))]
    record_size: usize,
    /// Records in a batch
    #[arg(long, value_name = "RECORDS", default_value_t = 250, value_parser = value_parser!(u32).range(1..=1_000_000))]
    batch_size: u32,
    /// Batches in a request, each for another partition
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    batches_per_request: u16,
    /// Unanswered requests on each connection
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..=1024))]
    in_flight: u16,
    /// Who must hold a batch before the broker answers: 0, 1 or all
    #[arg(long, default_value = "all", value_parser = units::acks, allow_negative_numbers = true)]
    acks: Acks,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = units::codec)]
    compression: Codec,
    /// Send producer ids and sequence numbers [default: true with --acks all]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    idempotence: Option<bool>,
    /// Producer ids that each connection uses in turn, with idempotence
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1_000_000))]
    producer_ids: u32,
    /// Records a second over all connections, timed from when each was due [default: flat out]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    rate: Option<u64>,
}

#[derive(clap::Args)]
struct ReadArgs {
    /// The most that one fetch asks for
    #[arg(long, value_name = "SIZE", default_value = "50MiB", value_parser = units::size(1..=MAX_MESSAGE_BYTES))]
    fetch_bytes: usize,
    /// The most that one fetch asks of each partition
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = units::size(1..=MAX_MESSAGE_BYTES))]
    partition_fetch_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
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
        Failure::IdempotenceWithoutAcks | Failure::RequestTooLarge(_) => ExitCode::from(2),
        Failure::Run(_) | Failure::Print(_) | Failure::Plot(..) => ExitCode::FAILURE,
    }
}

fn measure(command: &Command) -> Result<(), Failure> {
    let (args, mode) = match command {
        Command::Produce { run, write } => {
            (run, Mode::Produce { target: write.target(), load: write.load()? })
        }
        Command::Consume { run, read, any_records } => {
            (run, Mode::Consume { fetch: read.limits(), any_records: *any_records })
        }
        Command::E2e { run, write, read, readers } => {
            let (target, load, readers) = (write.target(), write.load()?, (*readers).into());
            (run, Mode::EndToEnd { target, load, fetch: read.limits(), readers })
        }
    };
    let report = bench::run(&args.plan(mode))?;
    let text = match args.json {
        true => serde_json::to_string_pretty(&report).expect("a report is plain data") + "\n",
        false => report.to_string(),
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(Failure::Print(error)),
        _ => {}
    }
    if let Some(shortfall) = report.shortfall() {
        eprintln!("warning: {shortfall}");
    }
    if let Some(path) = &args.plot {
        std::fs::write(path, bench::plot(&report)?).map_err(|error| Failure::Plot(path.clone(), error))?;
    }
    Ok(())
}

impl RunArgs {
    fn plan(&self, mode: Mode) -> Plan {
        let timed = self.bytes.is_none() && !matches!(mode, Mode::Consume { .. });
        Plan {
            bootstrap: self.bootstrap.clone(),
            topic: self.topic.clone(),
            options: ConnectOptions { timeout: self.timeout, ..self.security.options() },
            connections: self.connections.into(),
            extent: Extent {
                warmup: self.warmup.or(timed.then_some(DEFAULT_WARMUP)).unwrap_or_default(),
                duration: self.duration.or(timed.then_some(DEFAULT_DURATION)),
                bytes: self.bytes.map(|bytes| bytes as u64),
            },
            mode,
        }
    }
}

impl WriteArgs {
    fn target(&self) -> Target {
        Target { partitions: self.partitions, replicas: self.replicas, configs: self.topic_config.clone() }
    }

    fn load(&self) -> Result<Load, Failure> {
        let load = Load {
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
            return Err(Failure::IdempotenceWithoutAcks);
        }
        match load.record_bytes * load.batch_records * load.request_batches {
            request_bytes if request_bytes > MAX_MESSAGE_BYTES => {
                Err(Failure::RequestTooLarge(request_bytes))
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
