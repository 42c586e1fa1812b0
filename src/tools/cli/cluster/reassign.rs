//! `ringlane cluster reassign`: prints a plan, starts the reassignments and waits for them.
//!
//! The cluster carries out the reassignments, so they continue if this command exits. Running it again resumes the
//! wait.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use clap::ArgGroup;
use serde::Serialize;

use super::layout::Layout;
use super::plan::{ReassignmentGoal, plan};
use super::{POLL_INTERVAL, node_id, node_list};
use crate::client::{ClusterClient, LogDirs, PartitionName};
use crate::protocol::types::NodeId;
use crate::tools::cli::output::{CommandError, print, print_stderr};
use crate::tools::cli::parse;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("goal").required(true).multiple(true)))]
pub struct Args {
    /// Change only this topic; may be repeated [default: all]
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// Give each partition this many replicas
    #[arg(long, value_name = "N", group = "goal", value_parser = clap::value_parser!(u16).range(1..))]
    replicas: Option<u16>,
    /// Move every replica off this node, whether or not it is running; may be repeated
    #[arg(long, value_name = "NODE", group = "goal", value_parser = node_id)]
    drain: Vec<NodeId>,
    /// Balance each topic's replicas and leaders, and then disk usage, across the running nodes
    #[arg(long, group = "goal")]
    rebalance: bool,
    /// Cancel the reassignments that are in progress
    #[arg(long, group = "goal", conflicts_with_all = ["replicas", "drain", "rebalance", "dry_run"])]
    cancel: bool,
    /// Maximum bytes per second that each node copies
    #[arg(long, value_name = "SIZE", default_value = "50MiB", value_parser = parse::size(1..=1 << 40))]
    rate: usize,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Exit once the reassignments have started, without waiting for them to finish
    #[arg(long)]
    no_wait: bool,
}

#[derive(Serialize)]
struct Reassignment<'a> {
    #[serde(flatten)]
    name: &'a PartitionName,
    from: &'a [NodeId],
    to: &'a [NodeId],
}

pub fn run(cluster: &mut ClusterClient, args: &Args, json: bool) -> Result<bool, CommandError> {
    let mut in_progress = cluster.list_reassignments()?;
    let mut layout: Layout =
        cluster.placements()?.into_iter().map(|(name, each)| (name, each.replicas)).collect();
    let topics: BTreeSet<_> = args.topic.iter().cloned().collect();
    if let Some(unknown) = topics.iter().find(|topic| !layout.keys().any(|name| name.topic == **topic)) {
        return Err(format!("there is no topic {unknown:?}").into());
    }
    layout.extend(in_progress.clone());
    in_progress.retain(|name, _| topics.is_empty() || topics.contains(&name.topic));
    if args.cancel {
        return cancel(cluster, &in_progress, json);
    }

    let nodes = cluster.describe_cluster()?.1;
    let is_known =
        |node| nodes.contains_key(node) || layout.values().flatten().any(|replica| replica == node);
    if let Some(unknown) = args.drain.iter().find(|node| !is_known(node)) {
        return Err(format!("there is no node {unknown}").into());
    }
    let log_dirs = cluster.log_dirs(nodes.iter().filter(|(_, node)| args.rebalance && node.is_live), None);
    let sizes = LogDirs::largest_sizes(log_dirs.into_values().collect::<Result<Vec<_>, _>>()?);
    let live = nodes.into_iter().filter(|(_, node)| node.is_live).map(|(id, node)| (id, node.rack));
    let (replicas, drain) = (args.replicas.map(usize::from), args.drain.iter().copied().collect());
    let goal = ReassignmentGoal { topics, replicas, drain, rebalance: args.rebalance.then_some(sizes) };
    let planned = plan(&layout, live.collect(), &goal)?;
    let moves: Vec<_> =
        planned.iter().map(|(name, to)| Reassignment { name, from: &layout[name], to }).collect();
    print(&if json { serde_json::json!({ "moves": moves }).to_string() } else { as_text(&moves) })?;
    if args.dry_run {
        return Ok(true);
    }

    let mut is_done = true;
    if !moves.is_empty() || !in_progress.is_empty() {
        cluster.set_reassignment_throttle(Some(args.rate as u64))?;
        is_done = submit(cluster, moves.iter().map(|each| (each.name, Some(each.to))))?;
        in_progress.extend(planned);
        is_done &= args.no_wait || await_reassignments(cluster, &in_progress)?;
    }
    Ok((!args.rebalance || elect_preferred_leaders(cluster, &goal.topics)?) && is_done)
}

/// Elects each partition's preferred replica if it is in the ISR. Returns whether all those elections succeeded.
fn elect_preferred_leaders(
    cluster: &mut ClusterClient,
    topics: &BTreeSet<String>,
) -> Result<bool, CommandError> {
    let mut wanted = BTreeMap::<_, Vec<_>>::new();
    for (name, placement) in cluster.placements()? {
        let preferred = placement.replicas.first().filter(|node| placement.isr.contains(node));
        if preferred.is_some_and(|&node| placement.leader != Some(node))
            && (topics.is_empty() || topics.contains(&name.topic))
        {
            wanted.entry(name.topic).or_default().push(name.partition);
        }
    }
    let mut outcomes = Vec::new();
    for (topic, partitions) in wanted {
        outcomes.extend(cluster.elect_leaders(&topic, partitions, false)?);
    }
    outcomes
        .iter()
        .filter_map(|outcome| outcome.as_ref().err())
        .for_each(|refusal| print_stderr(&format!("error: {refusal}")));
    print_stderr(&format!(
        "{} partition(s) went back to their preferred leaders",
        outcomes.iter().flatten().count()
    ));
    Ok(outcomes.iter().all(Result::is_ok))
}

fn cancel(cluster: &mut ClusterClient, in_progress: &Layout, json: bool) -> Result<bool, CommandError> {
    let accepted = submit(cluster, in_progress.keys().map(|name| (name, None)))?;
    let left = cluster.list_reassignments()?;
    if left.is_empty() {
        cluster.set_reassignment_throttle(None)?;
    }
    let names: Vec<_> = in_progress.keys().collect();
    let as_json = serde_json::json!({ "cancelling": names });
    print(&if json { as_json.to_string() } else { format!("cancelling {} reassignment(s)", names.len()) })?;
    Ok(accepted)
}

/// Submits the reassignments, and returns whether all were accepted.
fn submit<'a>(
    cluster: &mut ClusterClient,
    moves: impl Iterator<Item = (&'a PartitionName, Option<&'a [NodeId]>)>,
) -> Result<bool, CommandError> {
    let refusals = cluster.reassign(&moves.collect::<Vec<_>>())?;
    refusals.iter().for_each(|refusal| print_stderr(&format!("error: {refusal}")));
    Ok(refusals.is_empty())
}

/// Waits for the reassignments to end, and returns whether each partition reached its target replicas.
fn await_reassignments(cluster: &mut ClusterClient, targets: &Layout) -> Result<bool, CommandError> {
    let mut last_reported = None;
    loop {
        let moving = cluster.list_reassignments()?;
        let left = targets.keys().filter(|name| moving.contains_key(name)).count();
        if last_reported.replace(left) != Some(left) {
            print_stderr(&format!("{left} of {} partition(s) still moving", targets.len()));
        }
        if moving.is_empty() {
            cluster.set_reassignment_throttle(None)?;
        }
        if left == 0 {
            break;
        }
        thread::sleep(POLL_INTERVAL);
    }
    let placements = cluster.placements()?;
    let mut all_arrived = true;
    for (name, target) in targets {
        if let Some(misplaced) = placements.get(name).filter(|placement| placement.replicas != *target) {
            print_stderr(&format!(
                "error: {name} is on {}, not on {}",
                node_list(&misplaced.replicas),
                node_list(target)
            ));
            all_arrived = false;
        }
    }
    Ok(all_arrived)
}

fn as_text(moves: &[Reassignment]) -> String {
    let copies: usize =
        moves.iter().map(|each| each.to.iter().filter(|node| !each.from.contains(node)).count()).sum();
    let lines =
        moves.iter().map(|each| format!("{}: {} -> {}", each.name, node_list(each.from), node_list(each.to)));
    let total = format!("{} partition(s) to change, {copies} replica(s) to copy", moves.len());
    lines.chain([total]).collect::<Vec<_>>().join("\n")
}
