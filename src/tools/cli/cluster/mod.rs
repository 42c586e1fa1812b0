//! `ringlane cluster`: show a running cluster's status, change its settings, reassign replicas, elect leaders, change voters and take a
//! restore point, or recover from the loss of a majority.

mod backup;
mod balance;
mod config;
mod elect;
mod layout;
mod plan;
mod reassign;
mod recover;
mod status;

use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use clap::Subcommand;

use super::online::ConnectionArgs;
use super::output::{CommandError, exit_code, print};
use super::table::comma_separated;
use crate::client::{ClusterClient, ConnectOptions};
use crate::protocol::types::NodeId;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: ConnectionArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Show the nodes, their disks and unhealthy partitions; exits 1 if there is no quorum or a partition is offline
    Status,
    /// Show the brokers' settings, or change those that need no restart
    Config(config::Args),
    /// Change topics' replication factor, drain nodes or rebalance
    Reassign(reassign::Args),
    /// Elect the preferred leaders, or bring offline partitions back with an unclean election, which may lose
    /// records
    Elect(elect::Args),
    /// Make a running node a voter in the metadata quorum
    AddVoter(Voter),
    /// Remove a node from the metadata quorum's voters; it remains a broker
    RemoveVoter(Voter),
    /// Put a restore point that covers the present in the bucket, and wait for it
    Backup,
    /// Make the stopped survivor of a lost majority a cluster of one; lists what may be lost, and asks
    Recover(recover::Args),
}

#[derive(clap::Args)]
struct Voter {
    /// The node's id
    #[arg(value_parser = node_id)]
    node: NodeId,
}

pub fn run(args: Args) -> ExitCode {
    exit_code(execute_command(args))
}

fn execute_command(Args { command, options }: Args) -> Result<bool, CommandError> {
    let (connect, json) = (|| options.connect(), options.json);
    match command {
        Command::Status => status::show(&mut connect()?, &options.as_flags(), json),
        Command::Config(args) => config::run(&options, args),
        Command::Reassign(args) => reassign::run(&mut connect()?, &args, json),
        Command::Elect(args) => elect::run(&mut connect()?, args, json),
        Command::AddVoter(Voter { node }) => set_voter(&mut connect()?, node, true, json),
        Command::RemoveVoter(Voter { node }) => set_voter(&mut connect()?, node, false, json),
        Command::Backup => backup::run(&mut connect()?, json),
        Command::Recover(args) => recover::run(args, json),
    }
}

/// Returns once the quorum has applied the change, so that the next step of a procedure can rely on it.
fn set_voter(
    cluster: &mut ClusterClient,
    node: NodeId,
    votes: bool,
    json: bool,
) -> Result<bool, CommandError> {
    cluster.set_voter(node, votes)?;
    let (started, timeout) = (Instant::now(), ConnectOptions::default().timeout);
    loop {
        let members = cluster.describe_quorum()?.members;
        let voters: Vec<_> =
            members.iter().filter(|(_, member)| member.is_voter).map(|(id, _)| *id).collect();
        if voters.contains(&node) == votes {
            let as_json = serde_json::json!({ "voters": voters });
            print(&if json { as_json.to_string() } else { format!("voters: {}", node_list(&voters)) })?;
            return Ok(true);
        }
        if started.elapsed() > timeout {
            let waiting = format!(
                "the change is recorded, but after {timeout:?} the voters are still {}",
                node_list(&voters)
            );
            return Err(
                format!("{waiting}; check that node {node} and a majority of the voters are up").into()
            );
        }
        thread::sleep(POLL_INTERVAL);
    }
}

fn node_id(text: &str) -> Result<NodeId, &'static str> {
    text.parse().ok().filter(|id| *id >= 0).map(NodeId).ok_or("expected a node's id, a number from 0")
}

fn node_list(nodes: &[NodeId]) -> String {
    if nodes.is_empty() { "none".to_owned() } else { comma_separated(nodes) }
}
