//! `ringlane log`: dump, verify and repair the files of a stopped broker.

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
    /// Print the contents of a partition directory or one of its files; also reads Apache Kafka's files
    Dump {
        /// A partition directory, a file in one, or a .wal file
        path: PathBuf,
    },
    /// Check every batch in a data directory or partition directory; exits 0 only if everything is intact
    Verify {
        /// A data directory or a partition directory
        dir: PathBuf,
    },
    /// Bring damaged partitions back into service, losing only the damaged batches
    Repair {
        /// A data directory or a partition directory
        dir: PathBuf,
        /// Do not ask for confirmation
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
