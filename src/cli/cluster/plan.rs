//! Decides where replicas should go. It moves few, and prefers a new rack to an empty node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::client::PartitionName;
use crate::types::NodeId;

/// Each partition's replicas. The first is its preferred leader.
pub type Layout = BTreeMap<PartitionName, Vec<NodeId>>;

#[derive(Default)]
pub struct Goal {
    /// The topics that may change; empty means all.
    pub topics: BTreeSet<String>,
    pub replicas: Option<usize>,
    pub drain: BTreeSet<NodeId>,
    pub rebalance: bool,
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
    /// The nodes that may gain replicas, with their racks.
    racks: BTreeMap<NodeId, Option<String>>,
    replica_counts: BTreeMap<NodeId, usize>,
}

/// `live` holds the running nodes, with their racks.
pub fn plan(
    current: &Layout,
    mut live: BTreeMap<NodeId, Option<String>>,
    goal: &Goal,
) -> Result<Layout, TooFewNodes> {
    live.retain(|node, _| !goal.drain.contains(node));
    let mut planner = Planner { racks: live, replica_counts: BTreeMap::new() };
    let mut layout = current.clone();
    layout.values().flatten().for_each(|node| *planner.replica_counts.entry(*node).or_default() += 1);
    layout.retain(|name, _| goal.topics.is_empty() || goal.topics.contains(&name.topic));
    for (name, replicas) in &mut layout {
        let wanted = goal.replicas.unwrap_or(replicas.len());
        replicas.retain(|node| !goal.drain.contains(node));
        planner.resize(replicas, wanted).map_err(|possible| TooFewNodes {
            partition: name.clone(),
            wanted,
            possible,
        })?;
    }
    if goal.rebalance {
        // Each step lowers the sum of the counts' squares, so both loops end.
        while layout.values_mut().fold(false, |moved, replicas| planner.even_out(replicas) | moved) {}
        planner.even_out_leaders(&mut layout);
    }
    layout.retain(|name, replicas| current[name] != *replicas);
    Ok(layout)
}

impl Planner {
    fn count(&self, node: NodeId) -> usize {
        self.replica_counts.get(&node).copied().unwrap_or_default()
    }

    /// How many of the other replicas are in `node`'s rack.
    fn neighbours(&self, node: NodeId, replicas: &[NodeId]) -> usize {
        let rack = |node| self.racks.get(node).and_then(Option::as_ref);
        replicas
            .iter()
            .filter(|other| **other != node && rack(other).is_some() && rack(other) == rack(&node))
            .count()
    }

    fn best_newcomer(&self, replicas: &[NodeId]) -> Option<NodeId> {
        let absent = self.racks.keys().copied().filter(|node| !replicas.contains(node));
        absent.min_by_key(|&node| (self.neighbours(node, replicas), self.count(node)))
    }

    fn add(&mut self, node: NodeId, change: isize) {
        self.replica_counts.insert(node, self.count(node).saturating_add_signed(change));
    }

    /// Fails with the number of replicas that it reached.
    fn resize(&mut self, replicas: &mut Vec<NodeId>, wanted: usize) -> Result<(), usize> {
        while replicas.len() > wanted {
            let dispensable = |&place: &usize| {
                let node = replicas[place];
                (
                    !self.racks.contains_key(&node),
                    place > 0,
                    self.neighbours(node, replicas),
                    self.count(node),
                )
            };
            let place = (0..replicas.len()).max_by_key(dispensable).expect("there are too many replicas");
            self.add(replicas.remove(place), -1);
        }
        while replicas.len() < wanted {
            let node = self.best_newcomer(replicas).ok_or(replicas.len())?;
            self.add(node, 1);
            replicas.push(node);
        }
        Ok(())
    }

    /// Moves one replica to a node with at least two fewer, unless that would crowd a rack.
    fn even_out(&mut self, replicas: &mut [NodeId]) -> bool {
        let mut givers: Vec<_> =
            (0..replicas.len()).filter(|&place| self.racks.contains_key(&replicas[place])).collect();
        givers.sort_by_key(|&place| Reverse((self.count(replicas[place]), place)));
        for place in givers {
            let from = replicas[place];
            let others: Vec<_> = replicas.iter().copied().filter(|node| *node != from).collect();
            let takers = self.racks.keys().copied().filter(|&node| {
                !replicas.contains(&node)
                    && self.count(node) + 1 < self.count(from)
                    && self.neighbours(node, &others) <= self.neighbours(from, &others)
            });
            if let Some(to) = takers.min_by_key(|&node| self.count(node)) {
                self.add(from, -1);
                self.add(to, 1);
                replicas[place] = to;
                return true;
            }
        }
        false
    }

    /// Changes only the order of replicas, which copies nothing.
    fn even_out_leaders(&self, layout: &mut Layout) {
        let mut led = BTreeMap::<NodeId, usize>::new();
        layout
            .values()
            .filter_map(|replicas| replicas.first())
            .for_each(|node| *led.entry(*node).or_default() += 1);
        let mut hand_over = |replicas: &mut Vec<NodeId>| {
            let count = |place: usize| led.get(&replicas[place]).copied().unwrap_or_default();
            let live = (1..replicas.len()).filter(|&place| self.racks.contains_key(&replicas[place]));
            let Some(place) =
                live.min_by_key(|&place| count(place)).filter(|&place| count(place) + 1 < count(0))
            else {
                return false;
            };
            *led.entry(replicas[0]).or_default() -= 1;
            *led.entry(replicas[place]).or_default() += 1;
            replicas.swap(0, place);
            true
        };
        while layout.values_mut().fold(false, |changed, replicas| hand_over(replicas) | changed) {}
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
        let goal = Goal { replicas: Some(2), ..Goal::default() };
        let planned = plan(&layout(&[vec![1], vec![3], vec![1]]), racks.into(), &goal);
        assert_eq!(planned, Ok(layout(&[vec![1, 3], vec![3, 2], vec![1, 3]])));
    }

    #[test]
    fn lowering_drops_a_dead_node_first_and_keeps_the_preferred_leader() {
        let goal = Goal { replicas: Some(1), ..Goal::default() };
        let planned = plan(&layout(&[vec![9, 1], vec![1, 2]]), unracked(2), &goal);
        assert_eq!(planned, Ok(layout(&[vec![1], vec![1]])));
    }

    #[test]
    fn draining_needs_a_node_to_take_the_replica() {
        let goal = Goal { drain: [NodeId(2)].into(), ..Goal::default() };
        let error = plan(&layout(&[vec![1, 2]]), unracked(2), &goal).unwrap_err();
        assert_eq!((error.wanted, error.possible), (2, 1));
    }

    #[test]
    fn rebalancing_spreads_preferred_leaders() {
        let goal = Goal { rebalance: true, ..Goal::default() };
        assert_eq!(plan(&layout(&[vec![1, 2], vec![1, 2]]), unracked(2), &goal), Ok(layout(&[vec![2, 1]])));
    }

    proptest! {
        #[test]
        fn draining_and_rebalancing_leave_even_loads_and_nothing_more_to_do(
            partitions in prop::collection::vec(subsequence(vec![1, 2, 3, 4], 1..=3), 1..40),
        ) {
            let (before, goal) = (layout(&partitions), Goal { drain: [NodeId(1)].into(), rebalance: true, ..Goal::default() });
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
