//! How many replicas each node holds over all topics. The counts are updated with each change, so that
//! replica placement need not scan the topics.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use super::Image;
use crate::cluster::metadata::PartitionState;
use crate::protocol::types::NodeId;

/// A node's role in a partition's assignment. All but `CurrentReplica` refer to the target of any
/// reassignment in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReplicaRole {
    CurrentReplica,
    TargetReplica,
    PreferredLeader,
    /// The second replica of a partition with this preferred leader.
    SuccessorOf(NodeId),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ReplicaCounts(Arc<BTreeMap<(NodeId, ReplicaRole), usize>>);

impl ReplicaCounts {
    /// Updates the counts for a change of one topic's partitions from `old` to `new`.
    pub fn update(&mut self, old: &[PartitionState], new: &[PartitionState]) {
        for index in 0..old.len().max(new.len()) {
            let (old, new) = (old.get(index), new.get(index));
            if old.zip(new).is_some_and(|(old, new)| {
                old.replicas == new.replicas && old.reassignment == new.reassignment
            }) {
                continue;
            }
            let counts = Arc::make_mut(&mut self.0);
            new.into_iter().flat_map(roles_in).for_each(|role| *counts.entry(role).or_default() += 1);
            for role in old.into_iter().flat_map(roles_in) {
                if let Entry::Occupied(count) = counts.entry(role).and_modify(|count| *count -= 1)
                    && *count.get() == 0
                {
                    count.remove();
                }
            }
        }
    }
}

fn roles_in(state: &PartitionState) -> impl Iterator<Item = (NodeId, ReplicaRole)> {
    let target = state.target_replicas();
    (state.replicas.iter().map(|&node| (node, ReplicaRole::CurrentReplica)))
        .chain(target.iter().map(|&node| (node, ReplicaRole::TargetReplica)))
        .chain(target.first().map(|&node| (node, ReplicaRole::PreferredLeader)))
        .chain(target.get(1).map(|&node| (node, ReplicaRole::SuccessorOf(target[0]))))
}

impl Image {
    /// The number of partitions in which `node` has this role.
    pub fn replica_count(&self, node: NodeId, role: ReplicaRole) -> usize {
        self.replica_counts.0.get(&(node, role)).copied().unwrap_or(0)
    }
}
