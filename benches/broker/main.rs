//! Measures the built broker on one core, with the load on another. See `docs/how-to/benchmark.md`.

mod basics;
mod broker;
mod bucket;
mod client;
mod cluster;
mod commands;
mod compaction;
mod compare;
mod console;
mod crowd;
mod disturbance;
mod embedded;
mod groups;
mod growth;
mod hop;
mod http;
mod load;
mod members;
mod queues;
mod registry;
mod restarts;
mod rig;
mod sessions;
mod store;
mod table;
mod topics;
mod transactions;
mod transactor;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, ValueEnum};
use signal_hook::consts::SIGINT;

use rig::Rig;
use table::Table;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
#[command(bin_name = "cargo bench --bench broker --")]
struct Args {
    /// What to measure [default: all; the comparisons only with --kafka, the bucket only with --minio]
    sections: Vec<Section>,
    /// A program that becomes one Apache Kafka node when run as `LAUNCHER DATA_DIR PORT [KEY=VALUE]...`
    #[arg(long, value_name = "LAUNCHER")]
    kafka: Option<PathBuf>,
    /// Apache Kafka's bin directory, to run its own performance tests too
    #[arg(long, value_name = "DIR")]
    kafka_bin: Option<PathBuf>,
    /// MinIO's server program, for the bucket section. It keeps up to 8 GiB in /dev/shm
    #[arg(long, value_name = "PROGRAM")]
    minio: Option<PathBuf>,
    /// A program that becomes Karapace's registry when run as `LAUNCHER BOOTSTRAP PORT`, for the registry section
    #[arg(long, value_name = "LAUNCHER")]
    karapace: Option<PathBuf>,
    /// Where the comparison's plots go
    #[arg(long, value_name = "DIR")]
    plots: Option<PathBuf>,
    /// A directory on the disk to measure, with 35 GiB free
    #[arg(long, default_value = env!("CARGO_TARGET_TMPDIR"))]
    dir: PathBuf,
    #[arg(long, value_name = "CPU", default_value_t = 0)]
    broker_cpu: usize,
    #[arg(long, value_name = "CPU", default_value_t = 1)]
    load_cpu: usize,
    /// Multiplies the sizes and times of the sections from recovery on, other than hop
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0)]
    scale: f64,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    Start,
    Embedded,
    Idle,
    Ingest,
    Replay,
    Recovery,
    Partitions,
    Compaction,
    Cluster,
    Topics,
    Groups,
    Transactions,
    Commands,
    Crowd,
    Hop,
    Disturbance,
    Growth,
    Sessions,
    Queues,
    Bucket,
    Registry,
    Console,
    #[value(alias = "kafka")]
    Compare,
    CompareCluster,
    CompareCoordinators,
    CompareQueues,
}

fn main() -> ExitCode {
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let mut table = Table::default();
    let outcome = measure(&Args::parse(), &mut table);
    print!("{table}");
    outcome.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn measure(args: &Args, table: &mut Table) -> Result<()> {
    let comparisons =
        [Section::Compare, Section::CompareCluster, Section::CompareCoordinators, Section::CompareQueues];
    if comparisons.iter().any(|it| args.sections.contains(it)) && args.kafka.is_none() {
        return Err("a comparison needs --kafka LAUNCHER".into());
    }
    if args.sections.contains(&Section::Bucket) && args.minio.is_none() {
        return Err("the bucket section needs --minio PROGRAM".into());
    }
    if let Some(launcher) = args.kafka.as_ref().filter(|launcher| !launcher.is_file()) {
        return Err(format!("the launcher {launcher:?} is not a file").into());
    }
    if !(0.001..=10.0).contains(&args.scale) {
        return Err(format!("--scale must be from 0.001 to 10, not {}", args.scale).into());
    }
    // Ctrl-C ends the children, and this process lives on to fail and remove their data.
    signal_hook::flag::register(SIGINT, Arc::default())?;
    let rig = Rig::new(&args.dir, args.broker_cpu, args.load_cpu)?;
    let wanted = |section| args.sections.is_empty() || args.sections.contains(&section);

    if wanted(Section::Start) {
        basics::start(&rig, table)?;
    }
    if wanted(Section::Embedded) {
        embedded::measure(&rig, table)?;
    }
    if wanted(Section::Idle) {
        basics::idle(&rig, table)?;
    }
    if wanted(Section::Ingest) {
        basics::ingest(&rig, table)?;
    }
    if wanted(Section::Replay) {
        basics::replay(&rig, table)?;
    }
    if wanted(Section::Recovery) {
        restarts::recovery(&rig, args.scale, table)?;
    }
    if wanted(Section::Partitions) {
        restarts::partitions(&rig, args.scale, table)?;
    }
    if wanted(Section::Compaction) {
        compaction::measure(&rig, args.scale, table)?;
    }
    if wanted(Section::Cluster) {
        cluster::measure(&rig, args.scale, table)?;
    }
    if wanted(Section::Topics) {
        topics::measure(&rig, args.scale, table)?;
    }
    if wanted(Section::Groups) {
        groups::measure(&rig, args.scale, table)?;
    }
    if wanted(Section::Transactions) {
        transactions::measure(&rig, args.scale, table)?;
    }
    if wanted(Section::Commands) {
        commands::measure(&rig, args.scale, table)?;
    }
    if wanted(Section::Crowd) {
        crowd::measure(&rig, args.scale, table)?;
        crowd::large_first_batches(&rig, args.scale, table)?;
    }
    if wanted(Section::Hop) {
        hop::measure(&rig, table)?;
    }
    if wanted(Section::Disturbance) {
        disturbance::measure(&rig, args.scale, table)?;
    }
    if wanted(Section::Growth) {
        growth::measure(&rig, args.scale, table)?;
    }
    if wanted(Section::Sessions) {
        sessions::measure(&rig, args.scale, table)?;
    }
    if wanted(Section::Queues) {
        queues::measure(&rig, args.scale, table)?;
    }
    if let Some(minio) = args.minio.as_ref().filter(|_| wanted(Section::Bucket)) {
        bucket::measure(&rig, minio, args.scale, table)?;
    }
    if wanted(Section::Registry) {
        registry::measure(&rig, args.karapace.as_deref(), args.scale, table)?;
    }
    if wanted(Section::Console) {
        console::measure(&rig, args.scale, table)?;
    }
    if let Some(launcher) = &args.kafka {
        let (kafka_bin, plots) = (args.kafka_bin.as_deref(), args.plots.as_deref());
        let options = compare::Options { launcher, kafka_bin, plots, scale: args.scale };
        if wanted(Section::Compare) {
            compare::measure(&rig, &options, table)?;
        }
        if wanted(Section::CompareCluster) {
            compare::measure_clusters(&rig, &options, table)?;
        }
        if wanted(Section::CompareCoordinators) {
            compare::measure_coordinators(&rig, &options, table)?;
        }
        if wanted(Section::CompareQueues) {
            compare::measure_queues(&rig, &options, table)?;
        }
    }
    Ok(())
}
