//! Plans a reassignment. It moves as few replicas as it can, and prefers an unused rack to a less loaded node.

use std::collections::{BTreeMap, BTreeSet};

use super::balance::balance;
use super::layout::{Layout, Racks, replicas_in_same_rack};
use crate::client::PartitionName;
use crate::protocol::types::NodeId;

#[derive(Default)]
pub struct ReassignmentGoal {
    /// The topics that may change; empty means all.
    pub topics: BTreeSet<String>,
    pub replicas: Option<usize>,
    pub drain: BTreeSet<NodeId>,
    /// Set to rebalance. Holds the size of each partition in bytes.
    pub rebalance: Option<BTreeMap<PartitionName, u64>>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "{partition} needs {wanted} replica(s), and only {possible} node(s) can hold it; start another node, or lower --replicas"
)]
pub struct TooFewNodes {
    partition: PartitionName,
    wanted: usize,
    possible: usize,
}

struct Planner {
    racks: Racks,
    replica_counts: BTreeMap<NodeId, usize>,
}

/// `live` holds the running nodes, with their racks.
pub fn plan(current: &Layout, mut live: Racks, goal: &ReassignmentGoal) -> Result<Layout, TooFewNodes> {
    live.retain(|node, _| !goal.drain.contains(node));
    let mut planner = Planner { racks: live, replica_counts: BTreeMap::new() };
    let mut layout = current.clone();
    layout.values().flatten().for_each(|node| *planner.replica_counts.entry(*node).or_default() += 1);
    let fixed = layout
        .extract_if(.., |name, _| !goal.topics.is_empty() && !goal.topics.contains(&name.topic))
        .collect();
    for (name, replicas) in &mut layout {
        let wanted = goal.replicas.unwrap_or(replicas.len());
        replicas.retain(|node| !goal.drain.contains(node));
        planner.resize(replicas, wanted).map_err(|possible| TooFewNodes {
            partition: name.clone(),
            wanted,
            possible,
        })?;
    }
    if let Some(sizes) = &goal.rebalance {
        balance(&mut layout, &fixed, sizes, &planner.racks);
    }
    layout.retain(|name, replicas| current[name] != *replicas);
    Ok(layout)
}

impl Planner {
    fn count(&self, node: NodeId) -> usize {
        self.replica_counts.get(&node).copied().unwrap_or_default()
    }

    fn best_node_to_add(&self, replicas: &[NodeId]) -> Option<NodeId> {
        let absent = self.racks.keys().copied().filter(|node| !replicas.contains(node));
        absent.min_by_key(|&node| (replicas_in_same_rack(&self.racks, node, replicas), self.count(node)))
    }

    fn add(&mut self, node: NodeId, change: isize) {
        self.replica_counts.insert(node, self.count(node).saturating_add_signed(change));
    }

    /// Adds or removes replicas until there are `wanted`. The error is the number that could be reached.
    fn resize(&mut self, replicas: &mut Vec<NodeId>, wanted: usize) -> Result<(), usize> {
        while replicas.len() > wanted {
            let dispensable = |&index: &usize| {
                let node = replicas[index];
                (
                    !self.racks.contains_key(&node),
                    index > 0,
                    replicas_in_same_rack(&self.racks, node, replicas),
                    self.count(node),
                )
            };
            let index = (0..replicas.len()).max_by_key(dispensable).expect("there are too many replicas");
            self.add(replicas.remove(index), -1);
        }
        while replicas.len() < wanted {
            let node = self.best_node_to_add(replicas).ok_or(replicas.len())?;
            self.add(node, 1);
            replicas.push(node);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::subsequence;

    use super::*;

    fn layout(partitions: &[Vec<i32>]) -> Layout {
        let name = |partition| PartitionName { topic: "t".into(), partition };
        (0..)
            .zip(partitions)
            .map(|(index, ids)| (name(index), ids.iter().copied().map(NodeId).collect()))
            .collect()
    }

    fn unracked(count: i32) -> BTreeMap<NodeId, Option<String>> {
        (1..=count).map(|id| (NodeId(id), None)).collect()
    }

    #[test]
    fn a_new_replica_goes_to_another_rack_before_an_emptier_node() {
        let racks = [(1, "a"), (2, "a"), (3, "b")].map(|(id, rack)| (NodeId(id), Some(rack.to_owned())));
        let goal = ReassignmentGoal { replicas: Some(2), ..ReassignmentGoal::default() };
        let planned = plan(&layout(&[vec![1], vec![3], vec![1]]), racks.into(), &goal);
        assert_eq!(planned, Ok(layout(&[vec![1, 3], vec![3, 2], vec![1, 3]])));
    }

    #[test]
    fn lowering_drops_a_dead_node_first_and_keeps_the_preferred_leader() {
        let goal = ReassignmentGoal { replicas: Some(1), ..ReassignmentGoal::default() };
        let planned = plan(&layout(&[vec![9, 1], vec![1, 2]]), unracked(2), &goal);
        assert_eq!(planned, Ok(layout(&[vec![1], vec![1]])));
    }

    #[test]
    fn draining_needs_a_node_to_take_the_replica() {
        let goal = ReassignmentGoal { drain: [NodeId(2)].into(), ..ReassignmentGoal::default() };
        let error = plan(&layout(&[vec![1, 2]]), unracked(2), &goal).unwrap_err();
        assert_eq!((error.wanted, error.possible), (2, 1));
    }

    #[test]
    fn rebalancing_spreads_preferred_leaders() {
        let goal = ReassignmentGoal { rebalance: Some([].into()), ..ReassignmentGoal::default() };
        assert_eq!(plan(&layout(&[vec![1, 2], vec![1, 2]]), unracked(2), &goal), Ok(layout(&[vec![2, 1]])));
    }

    proptest! {
        #[test]
        fn draining_and_rebalancing_leave_even_loads_and_nothing_more_to_do(
            partitions in prop::collection::vec(subsequence(vec![1, 2, 3, 4], 1..=3), 1..40),
        ) {
            let (before, goal) = (layout(&partitions), ReassignmentGoal { drain: [NodeId(1)].into(), rebalance: Some([].into()), ..ReassignmentGoal::default() });
            let mut after = before.clone();
            after.extend(plan(&before, unracked(6), &goal).unwrap());
            for (name, replicas) in &after {
                prop_assert_eq!(replicas.iter().collect::<BTreeSet<_>>().len(), before[name].len());
            }
            let count = |id| after.values().flatten().filter(|node| node.0 == id).count();
            prop_assert_eq!(count(1), 0);
            prop_assert!((2..=6).map(count).max().unwrap() - (2..=6).map(count).min().unwrap() <= 1);
            prop_assert_eq!(plan(&after, unracked(6), &goal), Ok(Layout::new()));
        }
    }
}
