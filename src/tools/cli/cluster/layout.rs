//! Where replicas are placed, and which racks the nodes are in.

use std::collections::BTreeMap;

use crate::client::PartitionName;
use crate::protocol::types::NodeId;

/// Each partition's replicas. The first is its preferred leader.
pub type Layout = BTreeMap<PartitionName, Vec<NodeId>>;
/// The nodes that may gain replicas, with their racks.
pub type Racks = BTreeMap<NodeId, Option<String>>;

/// How many of the other replicas are in `node`'s rack.
pub fn replicas_in_same_rack(racks: &Racks, node: NodeId, replicas: &[NodeId]) -> usize {
    let rack = |node| racks.get(node).and_then(Option::as_ref);
    replicas
        .iter()
        .filter(|other| **other != node && rack(other).is_some() && rack(other) == rack(&node))
        .count()
}
