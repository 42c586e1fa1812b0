//! The assignors, which compute the members' targets from their subscriptions and their previous targets.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;

use super::member::Partitions;
use crate::cluster::metadata::Image;
use crate::config::Assignor;
use crate::protocol::types::{PartitionKey, TopicId, TopicName};

/// Members with different subscriptions can need several passes. Whatever is left is moved by a later assignment.
const MAX_BALANCING_PASSES: usize = 10;

pub(super) struct Subscriber<'a> {
    /// Members with equal topics should share them, since each distinct set costs time.
    pub topics: &'a Arc<BTreeSet<TopicName>>,
    pub target: &'a Partitions,
}

/// A member, by its position among the subscribers.
type MemberIndex = usize;
type Owner = Option<MemberIndex>;

struct TopicOwners {
    /// The classes that subscribe to it, in order. A class is the members that share a set of topics.
    classes: Vec<usize>,
    by_partition: Vec<Owner>,
}

struct Loads {
    partition_counts: Vec<usize>,
    has_changed: Vec<bool>,
}

/// Returns the targets that may have changed. `range` takes the members in the order given.
pub(super) fn assign(
    assignor: Assignor,
    members: &[Subscriber<'_>],
    image: &Image,
) -> BTreeMap<MemberIndex, Partitions> {
    let (mut topics, mut classes) = (BTreeMap::<TopicId, TopicOwners>::new(), Vec::<Vec<_>>::new());
    let mut class_by_address = BTreeMap::new();
    let mut loads =
        Loads { partition_counts: vec![0; members.len()], has_changed: vec![false; members.len()] };
    for (index, member) in members.iter().enumerate() {
        let class = *class_by_address.entry(Arc::as_ptr(member.topics)).or_insert(classes.len());
        if class == classes.len() {
            classes.push(Vec::new());
            for topic in member.topics.iter().filter_map(|name| image.topic(name)) {
                let unowned =
                    || TopicOwners { classes: Vec::new(), by_partition: vec![None; topic.partitions.len()] };
                topics.entry(topic.id).or_insert_with(unowned).classes.push(class);
            }
        }
        classes[class].push(index);
        for partition in member.target {
            let topic =
                topics.get_mut(&partition.topic).filter(|it| it.classes.binary_search(&class).is_ok());
            match topic.and_then(|topic| topic.by_partition.get_mut(partition.index as usize)) {
                Some(owner @ None) => {
                    *owner = Some(index);
                    loads.partition_counts[index] += 1;
                }
                _ => loads.has_changed[index] = true,
            }
        }
    }

    let mut pools = pools_of(&mut topics, &classes);
    match assignor {
        Assignor::Range => pools.iter_mut().for_each(|pool| pool.assign_ranges(&mut loads)),
        Assignor::Uniform => {
            pools.iter_mut().for_each(|pool| pool.assign_unowned(&mut loads));
            let mut pass = || pools.iter_mut().map(|pool| pool.balance(&mut loads)).sum::<usize>();
            _ = (0..MAX_BALANCING_PASSES).any(|_| pass() == 0);
        }
    }

    let changed = (0..members.len()).filter(|&index| loads.has_changed[index]);
    let mut targets: BTreeMap<_, _> = changed.map(|index| (index, Partitions::new())).collect();
    for (&topic, owners) in &topics {
        for (index, owner) in (0..).zip(&owners.by_partition) {
            if let Some(target) = owner.and_then(|owner| targets.get_mut(&owner)) {
                target.insert(PartitionKey { topic, index });
            }
        }
    }
    targets
}

/// The topics that have the same subscribers.
struct Pool<'a> {
    subscribers: Vec<MemberIndex>,
    topics: Vec<&'a mut [Owner]>,
}

/// Those with the fewest subscribers come first, since they leave the least choice.
fn pools_of<'a>(
    topics: &'a mut BTreeMap<TopicId, TopicOwners>,
    classes: &[Vec<MemberIndex>],
) -> Vec<Pool<'a>> {
    let mut by_classes = BTreeMap::<_, Vec<_>>::new();
    for TopicOwners { classes, by_partition } in topics.values_mut() {
        by_classes.entry(&*classes).or_default().push(&mut by_partition[..]);
    }
    let pool = |(subscribing, topics): (&Vec<usize>, _)| {
        let mut subscribers: Vec<_> =
            subscribing.iter().flat_map(|&class| &classes[class]).copied().collect();
        subscribers.sort_unstable();
        Pool { subscribers, topics }
    };
    let mut pools: Vec<_> = by_classes.into_iter().map(pool).collect();
    pools.sort_by_key(|pool| pool.subscribers.len());
    pools
}

impl Pool<'_> {
    /// Divides each topic into consecutive ranges, the longer ones first. Topics of one size are divided alike.
    fn assign_ranges(&mut self, loads: &mut Loads) {
        for owners in &mut self.topics {
            let mut rest = owners.iter_mut();
            for (position, &member) in self.subscribers.iter().enumerate() {
                let count = rest.len().div_ceil(self.subscribers.len() - position);
                if count == 0 {
                    break;
                }
                rest.by_ref().take(count).for_each(|owner| loads.give(owner, member));
            }
        }
    }

    fn lightest_first(&self, loads: &Loads) -> BinaryHeap<Reverse<(usize, MemberIndex)>> {
        self.subscribers.iter().map(|&member| Reverse((loads.partition_counts[member], member))).collect()
    }

    fn assign_unowned(&mut self, loads: &mut Loads) {
        let mut recipients = self.lightest_first(loads);
        for owner in self.topics.iter_mut().flat_map(|owners| owners.iter_mut()).filter(|it| it.is_none()) {
            let Reverse((count, member)) = &mut *recipients.peek_mut().expect("a pool has a subscriber");
            loads.give(owner, *member);
            *count += 1;
        }
    }

    /// Moves partitions from the busiest owners to the idlest subscribers, and returns how many.
    fn balance(&mut self, loads: &mut Loads) -> usize {
        let (mut recipients, mut moved) = (self.lightest_first(loads), 0);
        let fewest = recipients.peek().map_or(0, |Reverse((count, _))| *count);
        let mut movable = BTreeMap::<_, Vec<_>>::new();
        for owner in self.topics.iter_mut().flat_map(|owners| owners.iter_mut()) {
            if let Some(member) = owner.filter(|&member| loads.partition_counts[member] > fewest + 1) {
                movable.entry(member).or_default().push(owner);
            }
        }
        let mut donors: BinaryHeap<_> = movable.keys().map(|&it| (loads.partition_counts[it], it)).collect();
        while let Some((donor_count, donor)) = donors.pop() {
            let Reverse((count, member)) = &mut *recipients.peek_mut().expect("a pool has a subscriber");
            if donor_count <= *count + 1 {
                break;
            }
            let Some(owner) = movable.get_mut(&donor).and_then(Vec::pop) else { continue };
            loads.give(owner, *member);
            (*count, moved) = (*count + 1, moved + 1);
            donors.push((donor_count - 1, donor));
        }
        moved
    }
}

impl Loads {
    fn give(&mut self, owner: &mut Owner, member: MemberIndex) {
        if *owner == Some(member) {
            return;
        }
        if let Some(old) = owner.replace(member) {
            self.partition_counts[old] -= 1;
            self.has_changed[old] = true;
        }
        self.partition_counts[member] += 1;
        self.has_changed[member] = true;
    }
}
