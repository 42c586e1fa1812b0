//! Where new replicas go: to different racks first, then evenly within the topic, then within the cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::Refused;
use crate::cluster::metadata::{Broker, Image, Part};
use crate::protocol::types::{ErrorCode, NodeId, TopicId};

#[derive(Clone, Copy, Default)]
struct Load {
    leaders: usize,
    replicas: usize,
}

impl Load {
    /// `place` is the replica's in its partition's list.
    fn add(&mut self, place: usize) {
        self.replicas += 1;
        self.leaders += usize::from(place == 0);
    }
}

struct Candidate<'a> {
    broker: &'a Broker,
    in_topic: Load,
    in_cluster: Load,
    /// How often it is next in line after each leader. Spreading that spreads a dead leader's work.
    successor_of: BTreeMap<NodeId, usize>,
}

pub struct Placer<'a>(BTreeMap<NodeId, Candidate<'a>>);

impl<'a> Placer<'a> {
    pub fn new(image: &'a Image, topic: TopicId) -> Self {
        let candidate = |broker: &'a Broker| {
            let count = |part| image.count_of(broker.id, part);
            let in_cluster = Load { leaders: count(Part::PreferredLeader), replicas: count(Part::Replica) };
            let successor_of = image.brokers().map(|it| (it.id, count(Part::SuccessorOf(it.id)))).collect();
            (broker.id, Candidate { broker, in_topic: Load::default(), in_cluster, successor_of })
        };
        let mut placer = Self(image.brokers().map(candidate).collect());
        for state in image.topic_by_id(topic).into_iter().flat_map(|topic| &topic.partitions) {
            for (place, node) in state.target_replicas().iter().enumerate() {
                placer.0.entry(*node).and_modify(|candidate| candidate.in_topic.add(place));
            }
        }
        placer
    }

    /// Adds nodes until there are `wanted`. One that is not running is taken only if no other is left.
    pub fn extend(&mut self, mut replicas: Vec<NodeId>, wanted: usize) -> Vec<NodeId> {
        let given = replicas.len();
        while replicas.len() < wanted
            && let Some(node) = self.next(&replicas)
        {
            replicas.push(node);
        }
        self.count(&replicas, given);
        replicas
    }

    fn next(&self, chosen: &[NodeId]) -> Option<NodeId> {
        let racks = || chosen.iter().filter_map(|node| self.0.get(node)?.broker.rack.as_ref());
        let cost = |Candidate { broker, in_topic, in_cluster, successor_of }: &Candidate| {
            let in_rack = racks().filter(|rack| broker.rack.as_ref() == Some(rack)).count();
            let load = match chosen.first() {
                None => [in_topic.leaders, in_topic.replicas, in_cluster.leaders, in_cluster.replicas],
                Some(leader) => {
                    let successions = successor_of.get(leader).copied().unwrap_or(0);
                    [in_topic.replicas, in_cluster.replicas, successions, in_topic.leaders]
                }
            };
            (!broker.is_active(), in_rack, load)
        };
        let free = self.0.values().filter(|candidate| !chosen.contains(&candidate.broker.id));
        free.min_by_key(|candidate| cost(candidate)).map(|candidate| candidate.broker.id)
    }

    /// Adds the replicas from place `from` on to their nodes' loads.
    fn count(&mut self, replicas: &[NodeId], from: usize) {
        for (place, node) in replicas.iter().enumerate().skip(from) {
            let Some(candidate) = self.0.get_mut(node) else { continue };
            candidate.in_cluster.add(place);
            candidate.in_topic.add(place);
            if place == 1 {
                *candidate.successor_of.entry(replicas[0]).or_default() += 1;
            }
        }
    }
}

pub fn spread(
    image: &Image,
    topic: TopicId,
    partitions: usize,
    replicas: usize,
) -> Result<Vec<Vec<NodeId>>, Refused> {
    let brokers = image.brokers().count();
    let problem = match brokers {
        _ if replicas == 0 => "must be at least 1".to_owned(),
        1 if replicas > 1 => "the cluster has one broker".to_owned(),
        _ if replicas > brokers => format!("the cluster has {brokers} brokers"),
        _ if image.brokers().all(|broker| !broker.is_active()) => "no broker is running".to_owned(),
        _ => {
            let mut placer = Placer::new(image, topic);
            return Ok((0..partitions).map(|_| placer.extend(Vec::new(), replicas)).collect());
        }
    };
    let message = format!("the replication factor is {replicas}, and {problem}");
    Err(Refused::new(ErrorCode::InvalidReplicationFactor, message))
}

/// For new partitions, which need a leader at once.
pub fn check_given(image: &Image, given: &[Vec<NodeId>], factor: usize) -> Result<(), Refused> {
    given.iter().try_for_each(|replicas| {
        check_replicas(image, replicas)?;
        if replicas.len() != factor {
            return Err(invalid(format!(
                "every partition of the topic needs the same number of replicas, {factor}"
            )));
        }
        if replicas.iter().filter_map(|node| image.broker(*node)).all(|it| !it.is_active()) {
            return Err(invalid("a new partition needs a replica on a running broker"));
        }
        Ok(())
    })
}

pub fn check_replicas(image: &Image, replicas: &[NodeId]) -> Result<(), Refused> {
    if let Some(unknown) = replicas.iter().find(|node| image.broker(**node).is_none()) {
        return Err(invalid(match image.brokers().collect::<Vec<_>>()[..] {
            [only] => format!("the cluster's only broker is {}", only.id),
            _ => format!("node {unknown} is not a broker of this cluster"),
        }));
    }
    if replicas.is_empty() || replicas.iter().collect::<BTreeSet<_>>().len() < replicas.len() {
        return Err(invalid("a partition needs at least one replica, each on a different node"));
    }
    Ok(())
}

pub fn invalid(message: impl ToString) -> Refused {
    Refused::new(ErrorCode::InvalidReplicaAssignment, message)
}
