//! `ringlane cluster reassign`: shows a plan, starts its moves and follows them.
//!
//! The cluster carries the moves out, so they go on if this command ends. Run again, it follows them again.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use clap::ArgGroup;
use serde::Serialize;

use super::plan::{Goal, Layout, plan};
use super::{POLL_PAUSE, list, node_id};
use crate::client::{Cluster, PartitionName};
use crate::protocol::types::NodeId;
use crate::tools::cli::output::{Failure, print, tell};
use crate::tools::cli::units;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("goal").required(true).multiple(true)))]
pub struct Args {
    /// Change only this topic; may be repeated [default: all]
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// Give each partition this many replicas
    #[arg(long, value_name = "N", group = "goal", value_parser = clap::value_parser!(u16).range(1..))]
    replicas: Option<u16>,
    /// Move every replica off this node, dead or alive; may be repeated
    #[arg(long, value_name = "NODE", group = "goal", value_parser = node_id)]
    drain: Vec<NodeId>,
    /// Even out each topic's replicas and leaders, and then bytes, over the running nodes
    #[arg(long, group = "goal")]
    rebalance: bool,
    /// Undo the moves that are under way
    #[arg(long, group = "goal", conflicts_with_all = ["replicas", "drain", "rebalance", "dry_run"])]
    cancel: bool,
    /// The most that a node copies in a second
    #[arg(long, value_name = "SIZE", default_value = "50MiB", value_parser = units::size(1..=1 << 40))]
    rate: usize,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Return once the moves have started
    #[arg(long)]
    no_wait: bool,
}

#[derive(Serialize)]
struct Move<'a> {
    #[serde(flatten)]
    name: &'a PartitionName,
    from: &'a [NodeId],
    to: &'a [NodeId],
}

pub fn run(cluster: &mut Cluster, args: &Args, json: bool) -> Result<bool, Failure> {
    let mut under_way = cluster.moves()?;
    let mut layout: Layout =
        cluster.placements()?.into_iter().map(|(name, each)| (name, each.replicas)).collect();
    let topics: BTreeSet<_> = args.topic.iter().cloned().collect();
    if let Some(unknown) = topics.iter().find(|topic| !layout.keys().any(|name| name.topic == **topic)) {
        return Err(format!("there is no topic {unknown:?}").into());
    }
    layout.extend(under_way.clone());
    under_way.retain(|name, _| topics.is_empty() || topics.contains(&name.topic));
    if args.cancel {
        return cancel(cluster, &under_way, json);
    }

    let nodes = cluster.nodes()?.1;
    let is_known =
        |node| nodes.contains_key(node) || layout.values().flatten().any(|replica| replica == node);
    if let Some(unknown) = args.drain.iter().find(|node| !is_known(node)) {
        return Err(format!("there is no node {unknown}").into());
    }
    let mut sizes = BTreeMap::new();
    for answer in
        cluster.log_dirs(nodes.iter().filter(|(_, node)| args.rebalance && node.is_live), true).into_values()
    {
        for (name, size_bytes) in answer?.sizes {
            let largest = sizes.entry(name).or_default();
            *largest = size_bytes.max(*largest);
        }
    }
    let live = nodes.into_iter().filter(|(_, node)| node.is_live).map(|(id, node)| (id, node.rack));
    let (replicas, drain) = (args.replicas.map(usize::from), args.drain.iter().copied().collect());
    let goal = Goal { topics, replicas, drain, rebalance: args.rebalance.then_some(sizes) };
    let planned = plan(&layout, live.collect(), &goal)?;
    let moves: Vec<_> = planned.iter().map(|(name, to)| Move { name, from: &layout[name], to }).collect();
    print(&if json { serde_json::json!({ "moves": moves }).to_string() } else { as_text(&moves) })?;
    if args.dry_run {
        return Ok(true);
    }

    let mut is_done = true;
    if !moves.is_empty() || !under_way.is_empty() {
        cluster.set_move_rate(Some(args.rate as u64))?;
        is_done = submit(cluster, moves.iter().map(|each| (each.name, Some(each.to))))?;
        under_way.extend(planned);
        is_done &= args.no_wait || follow(cluster, &under_way)?;
    }
    Ok((!args.rebalance || prefer_leaders(cluster, &goal.topics)?) && is_done)
}

/// Gives each partition to its preferred replica, if that is in sync. Says whether all those were elected.
fn prefer_leaders(cluster: &mut Cluster, topics: &BTreeSet<String>) -> Result<bool, Failure> {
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
        outcomes.extend(cluster.elect(&topic, partitions, false)?);
    }
    outcomes
        .iter()
        .filter_map(|outcome| outcome.as_ref().err())
        .for_each(|refusal| tell(&format!("error: {refusal}")));
    tell(&format!("{} partition(s) went back to their preferred leaders", outcomes.iter().flatten().count()));
    Ok(outcomes.iter().all(Result::is_ok))
}

fn cancel(cluster: &mut Cluster, under_way: &Layout, json: bool) -> Result<bool, Failure> {
    let accepted = submit(cluster, under_way.keys().map(|name| (name, None)))?;
    let left = cluster.moves()?;
    if left.is_empty() {
        cluster.set_move_rate(None)?;
    }
    let names: Vec<_> = under_way.keys().collect();
    let as_json = serde_json::json!({ "cancelling": names });
    print(&if json { as_json.to_string() } else { format!("cancelling {} move(s)", names.len()) })?;
    Ok(accepted)
}

/// Whether all were accepted.
fn submit<'a>(
    cluster: &mut Cluster,
    moves: impl Iterator<Item = (&'a PartitionName, Option<&'a [NodeId]>)>,
) -> Result<bool, Failure> {
    let refusals = cluster.reassign(&moves.collect::<Vec<_>>())?;
    refusals.iter().for_each(|refusal| tell(&format!("error: {refusal}")));
    Ok(refusals.is_empty())
}

/// Waits for the moves to end, and says whether each ended at its target.
fn follow(cluster: &mut Cluster, targets: &Layout) -> Result<bool, Failure> {
    let mut told = None;
    loop {
        let moving = cluster.moves()?;
        let left = targets.keys().filter(|name| moving.contains_key(name)).count();
        if told.replace(left) != Some(left) {
            tell(&format!("{left} of {} partition(s) still moving", targets.len()));
        }
        if moving.is_empty() {
            cluster.set_move_rate(None)?;
        }
        if left == 0 {
            break;
        }
        thread::sleep(POLL_PAUSE);
    }
    let placements = cluster.placements()?;
    let mut all_arrived = true;
    for (name, target) in targets {
        if let Some(astray) = placements.get(name).filter(|placement| placement.replicas != *target) {
            tell(&format!("error: {name} is on {}, not on {}", list(&astray.replicas), list(target)));
            all_arrived = false;
        }
    }
    Ok(all_arrived)
}

fn as_text(moves: &[Move]) -> String {
    let copies: usize =
        moves.iter().map(|each| each.to.iter().filter(|node| !each.from.contains(node)).count()).sum();
    let lines = moves.iter().map(|each| format!("{}: {} -> {}", each.name, list(each.from), list(each.to)));
    let total = format!("{} partition(s) to change, {copies} replica(s) to copy", moves.len());
    lines.chain([total]).collect::<Vec<_>>().join("\n")
}
