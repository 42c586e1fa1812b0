//! `ringlane cluster status`: the cluster as the bootstrap broker sees it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::list;
use crate::cli::output::{Failure, print};
use crate::cli::table::{cell, table};
use crate::client::{Cluster, PartitionName, Placement};
use crate::types::{FeatureLevel, NodeId};

/// For each kind of trouble, in the text. JSON has them all.
const MAX_PARTITIONS_SHOWN: usize = 20;

#[derive(Serialize)]
struct Status {
    cluster_id: String,
    controller: Option<NodeId>,
    feature_level: Option<FeatureLevel>,
    nodes: Vec<NodeStatus>,
    partitions: usize,
    offline: Vec<PartitionStatus>,
    under_replicated: Vec<PartitionStatus>,
    moving: Vec<PartitionStatus>,
}

#[derive(Default, Serialize)]
struct NodeStatus {
    id: NodeId,
    address: Option<String>,
    rack: Option<String>,
    live: bool,
    /// It runs, but has handed its replicas over because its disk is full, hung or failing.
    degraded: bool,
    voter: bool,
    leaders: usize,
    replicas: usize,
}

#[derive(Serialize)]
struct PartitionStatus {
    #[serde(flatten)]
    name: PartitionName,
    #[serde(flatten)]
    placement: Placement,
    target: Option<Vec<NodeId>>,
    /// Why it has no leader.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

pub fn show(cluster: &mut Cluster, json: bool) -> Result<bool, Failure> {
    let status = gather(cluster)?;
    print(&if json { serde_json::to_string(&status)? } else { as_text(&status) })?;
    Ok(true)
}

fn gather(cluster: &mut Cluster) -> Result<Status, Failure> {
    let ((cluster_id, brokers), quorum) = (cluster.nodes()?, cluster.quorum()?);
    let (placements, mut moves) = (cluster.placements()?, cluster.moves()?);
    let mut nodes = BTreeMap::<NodeId, NodeStatus>::new();
    for (id, broker) in brokers {
        let node = nodes.entry(id).or_default();
        (node.address, node.rack, node.live) = (Some(broker.address), broker.rack, broker.is_live);
    }
    for (id, _) in quorum.members.iter().filter(|(_, member)| member.is_voter) {
        nodes.entry(*id).or_default().voter = true;
    }
    let partitions = placements.len();
    let (mut offline, mut under_replicated, mut moving) = (Vec::new(), Vec::new(), Vec::new());
    for (name, placement) in placements {
        for &replica in &placement.replicas {
            let node = nodes.entry(replica).or_default();
            node.replicas += 1;
            node.leaders += usize::from(placement.leader == Some(replica));
            node.degraded |= node.live && placement.offline.contains(&replica);
        }
        let cause = placement.leader.is_none().then(|| cause_of_outage(&name, &placement));
        let target = moves.remove(&name);
        let kind = match (placement.leader, &target) {
            (None, _) => &mut offline,
            (_, Some(_)) => &mut moving,
            _ if placement.isr.len() < placement.replicas.len() => &mut under_replicated,
            _ => continue,
        };
        kind.push(PartitionStatus { name, placement, target, cause });
    }
    let nodes = nodes.into_iter().map(|(id, node)| NodeStatus { id, ..node }).collect();
    let (controller, feature_level) = (quorum.leader, cluster.feature_level()?);
    Ok(Status { cluster_id, controller, feature_level, nodes, partitions, offline, under_replicated, moving })
}

fn cause_of_outage(PartitionName { topic, partition }: &PartitionName, placement: &Placement) -> String {
    if placement.isr.iter().any(|node| !placement.offline.contains(node)) {
        return "Its leader is still opening it, or cannot".into();
    }
    if !placement.offline.is_empty() {
        return format!(
            "No running replica is sure to have every acknowledged record. Bring back node {}",
            list(&placement.offline)
        );
    }
    format!(
        "Unless its nodes have only just started, its last complete copy was wiped or damaged. To give the lost records up, run `ringlane cluster elect --unclean --topic {} --partition {partition}`",
        topic.escape_debug()
    )
}

fn as_text(status: &Status) -> String {
    let controller = list(status.controller.as_slice());
    let level = status.feature_level.map(|level| format!(", feature level {level}")).unwrap_or_default();
    let mut lines =
        vec![format!("cluster {}, controller {controller}{level}", status.cluster_id.escape_debug())];
    lines.push(node_table(&status.nodes));
    let kinds = [
        ("offline", &status.offline),
        ("under-replicated", &status.under_replicated),
        ("moving", &status.moving),
    ];
    let counts = kinds.map(|(kind, partitions)| format!("{} {kind}", partitions.len()));
    lines.push(format!("{} partition(s): {}", status.partitions, counts.join(", ")));
    for (kind, partitions) in kinds {
        for PartitionStatus { name, placement, target, cause } in partitions.iter().take(MAX_PARTITIONS_SHOWN)
        {
            let (leader, replicas, isr) =
                (list(placement.leader.as_slice()), list(&placement.replicas), list(&placement.isr));
            let target =
                target.as_ref().map(|target| format!(", target {}", list(target))).unwrap_or_default();
            lines.push(format!(
                "  {kind} {name}: leader {leader}, replicas {replicas}, in sync {isr}{target}"
            ));
            lines.extend(cause.iter().map(|cause| format!("    {cause}")));
        }
        if partitions.len() > MAX_PARTITIONS_SHOWN {
            lines.push(format!(
                "  and {} more {kind}; --json lists all",
                partitions.len() - MAX_PARTITIONS_SHOWN
            ));
        }
    }
    lines.join("\n")
}

fn node_table(nodes: &[NodeStatus]) -> String {
    let rows = nodes.iter().map(|node| {
        [
            node.id.to_string(),
            cell(node.address.as_ref()),
            cell(node.rack.as_ref()),
            match (node.live, node.degraded) {
                (false, _) => "down",
                (true, true) => "degraded",
                (true, false) => "up",
            }
            .to_owned(),
            if node.voter { "voter" } else { "broker" }.to_owned(),
            node.leaders.to_string(),
            node.replicas.to_string(),
        ]
    });
    table(["NODE", "ADDRESS", "RACK", "STATE", "ROLE", "LEADERS", "REPLICAS"], rows)
}
