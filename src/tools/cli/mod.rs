//! The `ringlane` command, with a module for each subcommand.
//!
//! Subcommands share `online` to connect to a cluster, `offline` to work on its files, `parse` for option values, and
//! `output` and `table` for printing.

mod acl;
mod bench;
mod cluster;
mod completions;
mod consume;
mod doctor;
mod group;
mod import;
mod log;
mod logging;
mod manual;
mod offline;
mod online;
mod output;
mod parse;
pub(crate) mod produce;
mod quota;
mod restore;
mod schema;
mod serve;
mod table;
mod topic;
mod user;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

#[derive(Parser)]
#[command(name = "ringlane", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(serve::Args),
    /// Write a record for each line of standard input
    Produce(produce::Args),
    /// Print a topic's records
    Consume(consume::Args),
    /// Show a cluster's status, change its settings, reassign replicas, elect leaders, change voters, back up and recover
    Cluster(cluster::Args),
    /// Create, list, describe, alter, trim and delete topics
    Topic(topic::Args),
    /// List, describe, alter, reset and delete consumer groups and share groups
    Group(group::Args),
    /// List, get, add, check and delete the schema registry's schemas
    Schema(schema::Args),
    /// Add, list and delete SASL users
    User(user::Args),
    /// Add, list and delete ACLs
    Acl(acl::Args),
    /// List, set and delete quotas
    Quota(quota::Args),
    /// Check that this host and its disk can run a broker
    Doctor(doctor::Args),
    /// Dump, verify and repair a stopped broker's files
    Log(log::Args),
    /// Copy a stopped Apache Kafka broker's log directory into a data directory
    Import(import::Args),
    /// Prepare a data directory from a restore point in a bucket
    Restore(restore::Args),
    /// Measure a broker's throughput and latency; works against Apache Kafka too
    Bench(Box<bench::Args>),
    /// Print a shell completion script
    Completions(completions::Args),
    /// Write the man pages of these commands
    Manual(manual::Args),
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Produce(args) => produce::run(&args),
        Command::Consume(args) => consume::run(&args),
        Command::Cluster(args) => cluster::run(args),
        Command::Topic(args) => topic::run(args),
        Command::Group(args) => group::run(args),
        Command::Schema(args) => schema::run(args),
        Command::User(args) => user::run(args),
        Command::Acl(args) => acl::run(args),
        Command::Quota(args) => quota::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Manual(args) => manual::run(args, Cli::command()),
        Command::Log(args) => log::run(args),
        Command::Import(args) => import::run(args),
        Command::Restore(args) => restore::run(args),
        Command::Bench(args) => bench::run(*args),
        Command::Completions(args) => completions::run(args, Cli::command()),
    }
}
