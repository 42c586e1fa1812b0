//! `ringlane cluster status`: the cluster as the bootstrap broker sees it, and which nodes respond.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Duration;

use serde::Serialize;

use super::node_list;
use crate::archive::BucketStatus;
use crate::client::{ClusterClient, DiskUse, PartitionName, PartitionPlacement};
use crate::protocol::types::{FeatureLevel, NodeId};
use crate::tools::cli::output::{CommandError, print};
use crate::tools::cli::table::{cell, table};

/// The limit for each kind of problem in the text output. The JSON output lists all partitions.
const MAX_PARTITIONS_SHOWN: usize = 20;
/// With default settings, a node notices within this time that its controller is gone.
const RECHECK_DELAY: Duration = Duration::from_secs(2);
/// Short, because an unresponsive node is a useful result too.
const NODE_TIMEOUT: Duration = Duration::from_secs(3);
const NOT_OPEN: &str = "Its leader is still opening the partition, or has failed to open it";

#[derive(Serialize)]
struct ClusterStatus {
    cluster_id: String,
    controller: Option<NodeId>,
    feature_level: Option<FeatureLevel>,
    nodes: Vec<NodeStatus>,
    partitions: usize,
    offline: Vec<PartitionStatus>,
    under_replicated: Vec<PartitionStatus>,
    moving: Vec<PartitionStatus>,
    /// The topics that have a partition with one replica, if there are several nodes.
    single_copy: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bucket: Option<BucketStatus>,
}

#[derive(Default, Serialize)]
struct NodeStatus {
    id: NodeId,
    address: Option<String>,
    rack: Option<String>,
    /// `None` if the node does not respond and there is no controller to ask.
    live: Option<bool>,
    answers: bool,
    disk: Option<DiskUse>,
    /// The node is running, but has handed over its replicas because its disk is full, hung or failing.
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
    placement: PartitionPlacement,
    target: Option<Vec<NodeId>>,
    /// Why it is offline.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

/// `flags` are the connection options to put in suggested commands.
pub fn show(cluster: &mut ClusterClient, flags: &str, json: bool) -> Result<bool, CommandError> {
    let mut status = gather(cluster, flags)?;
    let voters = |answers| status.nodes.iter().filter(|node| node.voter && node.answers == answers).count();
    // Opening a new partition takes a moment, and leaders can change between two requests.
    let may_be_opening = status.offline.iter().any(|it| it.placement.leader.is_some());
    if status.controller.is_some() && (voters(false) >= voters(true) || may_be_opening) {
        thread::sleep(RECHECK_DELAY);
        status = gather(cluster, flags)?;
    }
    print(&if json { serde_json::to_string(&status)? } else { as_text(&status, flags) })?;
    Ok(status.controller.is_some() && status.offline.is_empty())
}

fn gather(cluster: &mut ClusterClient, flags: &str) -> Result<ClusterStatus, CommandError> {
    let ((cluster_id, brokers), quorum) = (cluster.describe_cluster()?, cluster.describe_quorum()?);
    let feature_level = cluster.feature_level()?;
    let (mut moves, placements) = (cluster.list_reassignments()?, cluster.placements()?);
    let has_controller = quorum.leader.is_some();
    let answers = cluster
        .log_dirs(brokers.iter().filter(|(_, broker)| broker.is_live || !has_controller), Some(NODE_TIMEOUT));
    let mut nodes = BTreeMap::<NodeId, NodeStatus>::new();
    for (id, broker) in brokers {
        let (node, answer) = (nodes.entry(id).or_default(), answers.get(&id));
        node.answers =
            answer.is_some_and(|it| it.as_ref().err().is_none_or(|refusal| refusal.code().is_some()));
        node.disk = answer.and_then(|it| it.as_ref().ok()?.disk);
        (node.address, node.rack) = (Some(broker.address), broker.rack);
        node.live = (node.answers || has_controller && broker.is_live).then_some(true);
    }
    for (id, member) in quorum.members.iter().filter(|(_, member)| member.is_voter) {
        let node = nodes.entry(*id).or_default();
        node.voter = true;
        if member.is_live == Some(true) && has_controller {
            (node.live, node.answers) = (Some(true), true);
        }
    }
    let partitions = placements.len();
    let (mut offline, mut under_replicated, mut moving) = (Vec::new(), Vec::new(), Vec::new());
    let mut single_copy = BTreeSet::new();
    for (name, mut placement) in placements {
        let unresponsive: Vec<_> = placement
            .isr
            .iter()
            .copied()
            .filter(|id| !has_controller && nodes.get(id).is_some_and(|it| !it.answers))
            .collect();
        // Without a controller, a leader serves only while all of its in-sync replicas fetch from it.
        placement.leader.take_if(|_| !unresponsive.is_empty());
        for &replica in &placement.replicas {
            let node = nodes.entry(replica).or_default();
            node.replicas += 1;
            node.leaders += usize::from(placement.leader == Some(replica));
            node.degraded |= node.live.is_some() && placement.offline.contains(&replica);
        }
        let leader_dirs = placement.leader.and_then(|leader| answers.get(&leader)?.as_ref().ok());
        let cause = match unresponsive.is_empty() {
            true if leader_dirs.is_some_and(|dirs| !dirs.sizes.contains_key(&name)) => {
                Some(NOT_OPEN.to_owned())
            }
            true if !has_controller && placement.leader.is_none() && !placement.isr.is_empty() => {
                Some("This node has no quorum, so it cannot tell who leads. Ask another node".to_owned())
            }
            true => placement.leader.is_none().then(|| offline_reason(&name, &placement, flags)),
            false => Some(format!(
                "No answer comes from node {}, and only a controller can elect another leader",
                node_list(&unresponsive)
            )),
        };
        let target = moves.remove(&name);
        if target.as_ref().unwrap_or(&placement.replicas).len() == 1 {
            single_copy.insert(name.topic.clone());
        }
        let kind = match (&cause, &target) {
            (Some(_), _) => &mut offline,
            (_, Some(_)) => &mut moving,
            _ if placement.isr.len() < placement.replicas.len() => &mut under_replicated,
            _ => continue,
        };
        kind.push(PartitionStatus { name, placement, target, cause });
    }
    // Only the first few are shown, and the internal topics alone have a hundred partitions.
    for kind in [&mut offline, &mut under_replicated, &mut moving] {
        kind.sort_by_key(|it: &PartitionStatus| it.name.topic.starts_with("__"));
    }
    single_copy.retain(|_| broker_count(nodes.values()) > 1);
    let known = |(id, node): (_, NodeStatus)| NodeStatus {
        id,
        live: node.live.or(has_controller.then_some(false)),
        ..node
    };
    let nodes = nodes.into_iter().map(known).collect();
    let controller = quorum.leader;
    Ok(ClusterStatus {
        cluster_id,
        controller,
        feature_level,
        nodes,
        partitions,
        offline,
        under_replicated,
        moving,
        single_copy,
        bucket: cluster.bucket_status(false)?,
    })
}

fn broker_count<'a>(nodes: impl Iterator<Item = &'a NodeStatus>) -> usize {
    nodes.filter(|node| node.address.is_some() || node.replicas > 0).count()
}

fn offline_reason(
    PartitionName { topic, partition }: &PartitionName,
    placement: &PartitionPlacement,
    flags: &str,
) -> String {
    if placement.isr.iter().any(|node| !placement.offline.contains(node)) {
        return NOT_OPEN.into();
    }
    if !placement.offline.is_empty() {
        return format!(
            "No running replica is sure to have every acknowledged record. Bring back node {}",
            node_list(&placement.offline)
        );
    }
    format!(
        "Unless its nodes have only just started, its last complete copy was wiped or damaged. If a node has a damaged copy, stop it and run `ringlane log repair` first. To accept the loss of those records, run `ringlane cluster elect --unclean --topic {} --partition {partition} {flags}`",
        topic.escape_debug()
    )
}

fn as_text(status: &ClusterStatus, flags: &str) -> String {
    let controller = node_list(status.controller.as_slice());
    let level = status.feature_level.map(|level| format!(", feature level {level}")).unwrap_or_default();
    let mut lines =
        vec![format!("cluster {}, controller {controller}{level}", status.cluster_id.escape_debug())];
    if status.controller.is_none() {
        lines.push(
            "This node has no quorum: a majority of the voters are down, or it cannot reach them, or its disk is hung. The state below may be out of date."
                .to_owned(),
        );
    }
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
            let (leader, replicas, isr) = (
                node_list(placement.leader.as_slice()),
                node_list(&placement.replicas),
                node_list(&placement.isr),
            );
            let target =
                target.as_ref().map(|target| format!(", target {}", node_list(target))).unwrap_or_default();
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
    lines.extend(status.bucket.iter().flat_map(super::backup::status_lines));
    lines.extend(single_copies(status, flags));
    lines.join("\n")
}

fn single_copies(
    ClusterStatus { single_copy: topics, nodes, .. }: &ClusterStatus,
    flags: &str,
) -> Option<String> {
    let shown: Vec<_> =
        topics.iter().take(MAX_PARTITIONS_SHOWN).map(|topic| topic.escape_debug().to_string()).collect();
    let more = if topics.len() > shown.len() { " and more, which --json lists" } else { "" };
    (!topics.is_empty()).then(|| {
        format!(
            "{} topic(s) have only one copy: {}{more}\n  To add copies, run `ringlane cluster reassign --replicas {} --topic={} {flags}`",
            topics.len(),
            shown.join(", "),
            broker_count(nodes.iter()).min(3),
            shown.join(" --topic=")
        )
    })
}

fn gibibytes(bytes: u64) -> String {
    format!("{:.1}", bytes as f64 / f64::from(1 << 30))
}

fn node_table(nodes: &[NodeStatus]) -> String {
    let rows = nodes.iter().map(|node| {
        [
            node.id.to_string(),
            cell(node.address.as_ref()),
            cell(node.rack.as_ref()),
            match (node.live, node.degraded) {
                (None, _) => "unknown",
                (Some(false), _) => "down",
                (Some(true), true) => "degraded",
                (Some(true), false) => "up",
            }
            .to_owned(),
            if node.voter { "voter" } else { "broker" }.to_owned(),
            node.leaders.to_string(),
            node.replicas.to_string(),
            cell(node.disk.map(|disk| {
                format!("{} of {} GiB", gibibytes(disk.free_bytes), gibibytes(disk.total_bytes))
            })),
        ]
    });
    table(["NODE", "ADDRESS", "RACK", "STATE", "ROLE", "LEADERS", "REPLICAS", "DISK FREE"], rows)
}
