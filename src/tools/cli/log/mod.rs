//! `ringlane log`: look at, check and mend the files of a stopped broker.

mod dump;
mod repair;
mod target;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print what a partition's folder or one of its files holds; reads Apache Kafka's too
    Dump {
        /// A partition's folder, a file in it, or a .wal file
        path: PathBuf,
    },
    /// Read every batch of a data directory or a partition's folder; exit 0 only if all is sound
    Verify {
        /// A data directory, or a partition's folder
        dir: PathBuf,
    },
    /// Bring damaged partitions back into service, losing only the damaged batches
    Repair {
        /// A data directory, or a partition's folder
        dir: PathBuf,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

pub fn run(args: Args) -> ExitCode {
    super::output::exit_code(match args.command {
        Command::Dump { path } => dump::run(path, args.json),
        Command::Verify { dir } => verify::run(&dir, args.json),
        Command::Repair { dir, yes } => repair::run(&dir, yes, args.json),
    })
}
