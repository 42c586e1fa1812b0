//! What each node holds of all topics together. It is kept up to date, so that placing a replica walks no topic.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use super::Image;
use crate::cluster::metadata::PartitionState;
use crate::protocol::types::NodeId;

/// A way in which a node takes part in a partition. All but `Holder` are as after any move that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Holder,
    Replica,
    PreferredLeader,
    /// Next in line after this preferred leader.
    SuccessorOf(NodeId),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Placements(Arc<BTreeMap<(NodeId, Part), usize>>);

impl Placements {
    /// Takes one topic's partitions from `old` to `new`.
    pub fn update(&mut self, old: &[PartitionState], new: &[PartitionState]) {
        for index in 0..old.len().max(new.len()) {
            let (old, new) = (old.get(index), new.get(index));
            if old.zip(new).is_some_and(|(old, new)| old.replicas == new.replicas && old.moving == new.moving)
            {
                continue;
            }
            let counts = Arc::make_mut(&mut self.0);
            new.into_iter().flat_map(parts_in).for_each(|part| *counts.entry(part).or_default() += 1);
            for part in old.into_iter().flat_map(parts_in) {
                if let Entry::Occupied(count) = counts.entry(part).and_modify(|count| *count -= 1)
                    && *count.get() == 0
                {
                    count.remove();
                }
            }
        }
    }
}

fn parts_in(state: &PartitionState) -> impl Iterator<Item = (NodeId, Part)> {
    let target = state.target_replicas();
    (state.replicas.iter().map(|&node| (node, Part::Holder)))
        .chain(target.iter().map(|&node| (node, Part::Replica)))
        .chain(target.first().map(|&node| (node, Part::PreferredLeader)))
        .chain(target.get(1).map(|&node| (node, Part::SuccessorOf(target[0]))))
}

impl Image {
    /// In how many partitions `node` takes this part.
    pub fn count_of(&self, node: NodeId, part: Part) -> usize {
        self.placements.0.get(&(node, part)).copied().unwrap_or(0)
    }
}
