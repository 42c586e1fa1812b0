//! Balances a replica layout: first each topic's replicas, then the nodes' bytes, then each topic's preferred leaders.
//!
//! Every step either lowers the sum of squares of a topic's per-node counts, or keeps that sum and lowers the sum of
//! squares of the nodes' loads. Each loop therefore terminates, and a second run changes nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::layout::{Layout, Racks, replicas_in_same_rack};
use crate::client::PartitionName;
use crate::protocol::types::NodeId;

/// Added to each replica's size, so that empty replicas are spread too.
const REPLICA_BYTES: i64 = 1 << 20;

type PerNode = BTreeMap<NodeId, i64>;

struct Partition<'a> {
    replicas: &'a mut Vec<NodeId>,
    weight: i64,
}

struct Balancer<'a> {
    racks: &'a Racks,
    loads: PerNode,
    leaders: PerNode,
    /// Nodes whose loads differ by no more than this count as balanced.
    tolerance: i64,
}

/// Changes only `movable`. The partitions of `fixed` count towards the nodes' loads.
pub fn balance(movable: &mut Layout, fixed: &Layout, sizes: &BTreeMap<PartitionName, u64>, racks: &Racks) {
    let size = |name: &PartitionName| sizes.get(name).map_or(0, |&bytes| bytes as i64);
    let mut balancer = Balancer { racks, loads: PerNode::new(), leaders: PerNode::new(), tolerance: 0 };
    for (name, replicas) in movable.iter().chain(fixed) {
        replicas.iter().for_each(|&node| add(&mut balancer.loads, node, size(name) + REPLICA_BYTES));
        balancer.tolerance += size(name) * replicas.len() as i64 / (10 * racks.len().max(1) as i64);
    }
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (name, replicas) in movable {
        topics
            .entry(&name.topic)
            .or_default()
            .push(Partition { replicas, weight: size(name) + REPLICA_BYTES });
    }
    let mut topics: Vec<_> = topics.into_values().collect();
    while sweep(&mut topics, |it| balancer.spread_replicas(it))
        || sweep(&mut topics, |it| balancer.spread_bytes(it))
    {}
    let leaders = topics.iter().flatten().map(|partition| partition.replicas[0]);
    balancer.leaders = tally(leaders.chain(fixed.values().map(|replicas| replicas[0])));
    while sweep(&mut topics, |it| balancer.spread_leaders(it)) {}
}

/// Applies `step` to every topic, and returns whether it changed any.
fn sweep<'a>(topics: &mut [Vec<Partition<'a>>], mut step: impl FnMut(&mut [Partition<'a>]) -> bool) -> bool {
    topics.iter_mut().fold(false, |has_changed, topic| step(topic) | has_changed)
}

fn tally(nodes: impl Iterator<Item = NodeId>) -> PerNode {
    let mut counts = PerNode::new();
    nodes.for_each(|node| add(&mut counts, node, 1));
    counts
}

fn add(tally: &mut PerNode, node: NodeId, amount: i64) {
    *tally.entry(node).or_default() += amount;
}

fn of(tally: &PerNode, node: NodeId) -> i64 {
    tally.get(&node).copied().unwrap_or(0)
}

fn count_replicas(topic: &[Partition]) -> PerNode {
    tally(topic.iter().flat_map(|partition| partition.replicas.iter().copied()))
}

impl Balancer<'_> {
    /// Whether the replica can move without putting more of the partition's replicas in one rack.
    fn can_move(&self, Partition { replicas, .. }: &Partition, from: NodeId, to: NodeId) -> bool {
        let others = || replicas.iter().copied().filter(|node| *node != from).collect::<Vec<_>>();
        replicas.contains(&from)
            && !replicas.contains(&to)
            && replicas_in_same_rack(self.racks, to, &others())
                <= replicas_in_same_rack(self.racks, from, &others())
    }

    fn shift(&mut self, partition: &mut Partition, from: NodeId, to: NodeId, counts: &mut PerNode) {
        partition.replicas.iter_mut().filter(|node| **node == from).for_each(|node| *node = to);
        for (node, sign) in [(from, -1), (to, 1)] {
            add(counts, node, sign);
            add(&mut self.loads, node, sign * partition.weight);
        }
    }

    /// Moves replicas to nodes that have at least two fewer of this topic.
    fn spread_replicas(&mut self, topic: &mut [Partition]) -> bool {
        let (mut counts, mut has_moved) = (count_replicas(topic), false);
        let share = (counts.values().sum::<i64>() as u64).div_ceil(self.racks.len().max(1) as u64) as i64;
        // Take from nodes above their fair share first, so that no node gives up a replica that it must get back later.
        for kept in [share, 0] {
            for partition in topic.iter_mut() {
                let load = |node| (of(&counts, node), of(&self.loads, node));
                let givers = partition
                    .replicas
                    .iter()
                    .filter(|node| self.racks.contains_key(node) && load(**node).0 > kept);
                let pairs = givers.flat_map(|&from| self.racks.keys().map(move |&to| (from, to)));
                let pairs = pairs.filter(|&(from, to)| {
                    load(to).0 + 1 < load(from).0 && self.can_move(partition, from, to)
                });
                if let Some((from, to)) = pairs.min_by_key(|&(from, to)| (load(to), Reverse(load(from)))) {
                    self.shift(partition, from, to, &mut counts);
                    has_moved = true;
                }
            }
        }
        has_moved
    }

    /// Evens out bytes without unbalancing the topic's replica counts: it moves a surplus replica, or swaps a large one
    /// for a small one.
    fn spread_bytes(&mut self, topic: &mut [Partition]) -> bool {
        let (mut counts, mut has_moved) = (count_replicas(topic), false);
        let mut nodes: Vec<_> = self.racks.keys().copied().collect();
        nodes.sort_by_key(|&node| of(&self.loads, node));
        let mut by_weight: Vec<_> = (0..topic.len()).collect();
        by_weight.sort_by_key(|&at| topic[at].weight);
        for (&from, &to) in nodes.iter().rev().flat_map(|from| nodes.iter().map(move |to| (from, to))) {
            let gap = |loads: &PerNode| Some(of(loads, from) - of(loads, to)).filter(|&gap| gap > 0);
            if gap(&self.loads).is_none_or(|gap| gap <= self.tolerance) {
                continue;
            }
            let movable = |from, to| {
                by_weight.iter().copied().filter(|&at| self.can_move(&topic[at], from, to)).collect()
            };
            let (mut given, mut taken): (VecDeque<_>, VecDeque<_>) = (movable(from, to), movable(to, from));
            while let Some((large, gap)) =
                given.pop_back().zip(gap(&self.loads).filter(|&gap| gap > self.tolerance))
            {
                // A move must reduce the imbalance by at least a quarter of the bytes that it copies.
                let is_worth = |back: i64| {
                    let shifted = topic[large].weight - back;
                    4 * shifted.min(gap - shifted) >= topic[large].weight + back
                };
                if of(&counts, from) <= of(&counts, to) || !is_worth(0) {
                    let Some(small) = taken.pop_front_if(|small| is_worth(topic[*small].weight)) else {
                        continue;
                    };
                    self.shift(&mut topic[small], to, from, &mut counts);
                }
                self.shift(&mut topic[large], from, to, &mut counts);
                has_moved = true;
            }
        }
        has_moved
    }

    /// Changes only the order of replicas, which copies no data. Leadership may be passed along a chain of nodes.
    fn spread_leaders(&mut self, topic: &mut [Partition]) -> bool {
        let (mut counts, mut has_changed) = (tally(topic.iter().map(|it| it.replicas[0])), false);
        // For each (leader, follower) pair, the partitions whose leadership could move from the first to the second.
        let mut offers = BTreeMap::<(NodeId, NodeId), BTreeSet<usize>>::new();
        let pairs = |replicas: &[NodeId]| {
            let live = replicas[1..].iter().filter(|node| self.racks.contains_key(node));
            live.map(|&follower| (replicas[0], follower)).collect::<Vec<_>>()
        };
        for (at, partition) in topic.iter().enumerate() {
            pairs(partition.replicas)
                .into_iter()
                .for_each(|pair| _ = offers.entry(pair).or_default().insert(at));
        }
        while let Some(chain) =
            counts.keys().find_map(|&from| find_transfer_chain(from, &offers, [&counts, &self.leaders]))
        {
            for (from, to) in chain {
                let at = *offers[&(from, to)].first().expect("a chain is made of offers");
                let replicas = &mut *topic[at].replicas;
                pairs(replicas).into_iter().for_each(|pair| _ = offers.entry(pair).or_default().remove(&at));
                let index = replicas.iter().position(|node| *node == to).expect("it follows");
                replicas.swap(0, index);
                pairs(replicas).into_iter().for_each(|pair| _ = offers.entry(pair).or_default().insert(at));
                for tally in [&mut counts, &mut self.leaders] {
                    add(tally, from, -1);
                    add(tally, to, 1);
                }
            }
            has_changed = true;
        }
        has_changed
    }
}

/// Finds a chain of leadership transfers from `start` to a node that leads too few partitions. Returns the last
/// transfer first.
fn find_transfer_chain(
    start: NodeId,
    offers: &BTreeMap<(NodeId, NodeId), BTreeSet<usize>>,
    [in_topic, in_cluster]: [&PerNode; 2],
) -> Option<Vec<(NodeId, NodeId)>> {
    let (mut giver_of, mut queue) = (BTreeMap::new(), VecDeque::from([start]));
    while let Some(from) = queue.pop_front() {
        for (&(_, to), _) in
            offers.range((from, NodeId(i32::MIN))..=(from, NodeId(i32::MAX))).filter(|(_, it)| !it.is_empty())
        {
            if to != start && !giver_of.contains_key(&to) {
                giver_of.insert(to, from);
                queue.push_back(to);
            }
        }
    }
    let led = |node, more| (of(in_topic, node) + more, of(in_cluster, node) + more);
    let end = giver_of
        .keys()
        .copied()
        .min_by_key(|&node| led(node, 0))
        .filter(|&node| led(node, 1) < led(start, 0))?;
    let step = |to: NodeId| giver_of.get(&to).map(|&from| (from, to));
    Some(std::iter::successors(step(end), |&(from, _)| step(from)).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::subsequence;

    use super::*;

    type Sizes = BTreeMap<PartitionName, u64>;

    fn name(topic: usize, partition: usize) -> PartitionName {
        PartitionName { topic: topic.to_string(), partition: partition as i32 }
    }

    fn balanced(layout: &Layout, sizes: &Sizes, nodes: i32) -> Layout {
        let mut after = layout.clone();
        balance(&mut after, &Layout::new(), sizes, &(1..=nodes).map(|id| (NodeId(id), None)).collect());
        after
    }

    /// The sum of `share` for each of the four nodes.
    fn sums(layout: &Layout, share: impl Fn(&PartitionName, &[NodeId], NodeId) -> u64) -> [u64; 4] {
        [1, 2, 3, 4].map(|id| layout.iter().map(|(name, replicas)| share(name, replicas, NodeId(id))).sum())
    }

    #[test]
    fn a_new_node_gets_its_share_of_each_topic_and_nothing_else_is_copied() {
        for factor in [1, 2, 3] {
            let replicas = |at: usize| (0..factor).map(|step| NodeId(((at + step) % 3) as i32 + 1)).collect();
            let before: Layout = (0..48).map(|at| (name(at / 12, at % 12), replicas(at))).collect();
            let after = balanced(&before, &Sizes::new(), 4);
            for topic in ["0", "1", "2", "3"] {
                assert_eq!(
                    sums(&after, |name, all, node| (name.topic == topic && all[0] == node).into()),
                    [3; 4]
                );
                let held =
                    sums(&after, |name, all, node| (name.topic == topic && all.contains(&node)).into());
                assert_eq!(held, [3 * factor as u64; 4]);
            }
            let copied =
                sums(&after, |name, all, node| (all.contains(&node) && !before[name].contains(&node)).into());
            assert_eq!(copied, [0, 0, 0, 12 * factor as u64]);
        }
    }

    #[test]
    fn bytes_are_evened_out_within_a_topic_and_across_topics() {
        for per_topic in [8, 1] {
            let before: Layout =
                (0..8).map(|at| (name(at / per_topic, at), vec![NodeId(at as i32 / 2 + 1)])).collect();
            let sizes: Sizes = before.keys().take(4).map(|name| (name.clone(), 1 << 30)).collect();
            let after = balanced(&before, &sizes, 4);
            assert_eq!(
                sums(&after, |name, all, node| (all[0] == node && sizes.contains_key(name)).into()),
                [1; 4]
            );
        }
    }

    proptest! {
        #[test]
        fn each_topic_ends_even_and_a_second_run_changes_nothing(
            partitions in prop::collection::vec((0..3_usize, subsequence(vec![1, 2, 3, 4], 2), 0..1_u64 << 32), 1..60),
        ) {
            let named = || partitions.iter().enumerate().map(|(at, (topic, ids, size))| (name(*topic, at), ids, *size));
            let before: Layout = named().map(|(name, ids, _)| (name, ids.iter().copied().map(NodeId).collect())).collect();
            let sizes = named().map(|(name, _, size)| (name, size)).collect();
            let after = balanced(&before, &sizes, 4);
            prop_assert!(after.values().all(|replicas| replicas.len() == 2 && replicas[0] != replicas[1]));
            for topic in ["0", "1", "2"] {
                let held = sums(&after, |name, all, node| (name.topic == topic && all.contains(&node)).into());
                let led = sums(&after, |name, all, node| (name.topic == topic && all[0] == node).into());
                for counts in [held, led] {
                    prop_assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "{counts:?}");
                }
            }
            prop_assert_eq!(balanced(&after, &sizes, 4), after);
        }
    }
}
