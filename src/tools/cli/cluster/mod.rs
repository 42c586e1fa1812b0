//! `ringlane cluster`: see a running cluster, move its replicas and change its voters.

mod balance;
mod elect;
mod plan;
mod reassign;
mod status;

use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use clap::Subcommand;

use super::online::Options;
use super::output::{Failure, exit_code, print};
use super::table::listed;
use crate::client::{Cluster, ConnectOptions};
use crate::protocol::types::NodeId;

const POLL_PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Show the nodes, their disks and what needs attention; exit 1 without a quorum or with a partition offline
    Status,
    /// Change topics' replication, drain nodes or rebalance
    Reassign(reassign::Args),
    /// Elect a topic's preferred leaders, or bring its offline partitions back at the price of records
    Elect(elect::Args),
    /// Let a running node vote on metadata
    AddVoter(Voter),
    /// Take a node's vote away; it stays a broker
    RemoveVoter(Voter),
}

#[derive(clap::Args)]
struct Voter {
    /// The node's id
    #[arg(value_parser = node_id)]
    node: NodeId,
}

pub fn run(args: Args) -> ExitCode {
    exit_code(operate(args))
}

fn operate(Args { command, options }: Args) -> Result<bool, Failure> {
    let (cluster, json) = (&mut options.connect()?, options.json);
    match command {
        Command::Status => status::show(cluster, &options.as_flags(), json),
        Command::Reassign(args) => reassign::run(cluster, &args, json),
        Command::Elect(args) => elect::run(cluster, args, json),
        Command::AddVoter(Voter { node }) => set_voter(cluster, node, true, json),
        Command::RemoveVoter(Voter { node }) => set_voter(cluster, node, false, json),
    }
}

/// Returns once the quorum has followed, so that the next step of a procedure can rely on it.
fn set_voter(cluster: &mut Cluster, node: NodeId, votes: bool, json: bool) -> Result<bool, Failure> {
    cluster.set_voter(node, votes)?;
    let (started, patience) = (Instant::now(), ConnectOptions::default().timeout);
    loop {
        let members = cluster.quorum()?.members;
        let voters: Vec<_> =
            members.iter().filter(|(_, member)| member.is_voter).map(|(id, _)| *id).collect();
        if voters.contains(&node) == votes {
            let as_json = serde_json::json!({ "voters": voters });
            print(&if json { as_json.to_string() } else { format!("voters: {}", list(&voters)) })?;
            return Ok(true);
        }
        if started.elapsed() > patience {
            let waiting = format!(
                "the change is recorded, but after {patience:?} the voters are still {}",
                list(&voters)
            );
            return Err(format!("{waiting}; check that node {node} and most voters are up").into());
        }
        thread::sleep(POLL_PAUSE);
    }
}

fn node_id(text: &str) -> Result<NodeId, &'static str> {
    text.parse().ok().filter(|id| *id >= 0).map(NodeId).ok_or("expected a node's id, a number from 0")
}

fn list(nodes: &[NodeId]) -> String {
    if nodes.is_empty() { "none".to_owned() } else { listed(nodes) }
}
