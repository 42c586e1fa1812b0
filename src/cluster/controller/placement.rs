//! Replica placement. It spreads replicas over racks first, then evenly within the topic, then evenly within
//! the cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::ControllerError;
use crate::cluster::metadata::{Broker, Image, ReplicaRole};
use crate::protocol::types::{ErrorCode, NodeId, TopicId};

#[derive(Clone, Copy, Default)]
struct Load {
    leaders: usize,
    replicas: usize,
}

impl Load {
    /// `index` is the replica's index in its partition's replica list.
    fn add(&mut self, index: usize) {
        self.replicas += 1;
        self.leaders += usize::from(index == 0);
    }
}

struct Candidate<'a> {
    broker: &'a Broker,
    in_topic: Load,
    in_cluster: Load,
    /// For each preferred leader, the number of partitions in which this broker is the second replica.
    /// Balancing this spreads a failed leader's load.
    successor_of: BTreeMap<NodeId, usize>,
}

pub struct ReplicaPlacer<'a>(BTreeMap<NodeId, Candidate<'a>>);

impl<'a> ReplicaPlacer<'a> {
    pub fn new(image: &'a Image, topic: TopicId) -> Self {
        let candidate = |broker: &'a Broker| {
            let count = |role| image.replica_count(broker.id, role);
            let in_cluster = Load {
                leaders: count(ReplicaRole::PreferredLeader),
                replicas: count(ReplicaRole::TargetReplica),
            };
            let successor_of =
                image.data_brokers().map(|it| (it.id, count(ReplicaRole::SuccessorOf(it.id)))).collect();
            (broker.id, Candidate { broker, in_topic: Load::default(), in_cluster, successor_of })
        };
        let mut placer = Self(image.data_brokers().map(candidate).collect());
        for state in image.topic_by_id(topic).into_iter().flat_map(|topic| &topic.partitions) {
            for (index, node) in state.target_replicas().iter().enumerate() {
                placer.0.entry(*node).and_modify(|candidate| candidate.in_topic.add(index));
            }
        }
        placer
    }

    /// Adds nodes until there are `wanted` replicas. An inactive broker is chosen only if no other is left.
    pub fn extend(&mut self, mut replicas: Vec<NodeId>, wanted: usize) -> Vec<NodeId> {
        let given = replicas.len();
        while replicas.len() < wanted
            && let Some(node) = self.choose_next(&replicas)
        {
            replicas.push(node);
        }
        self.add_load(&replicas, given);
        replicas
    }

    fn choose_next(&self, chosen: &[NodeId]) -> Option<NodeId> {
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

    /// Adds the replicas from index `from` onwards to their nodes' loads.
    fn add_load(&mut self, replicas: &[NodeId], from: usize) {
        for (index, node) in replicas.iter().enumerate().skip(from) {
            let Some(candidate) = self.0.get_mut(node) else { continue };
            candidate.in_cluster.add(index);
            candidate.in_topic.add(index);
            if index == 1 {
                *candidate.successor_of.entry(replicas[0]).or_default() += 1;
            }
        }
    }
}

pub fn assign_replicas(
    image: &Image,
    topic: TopicId,
    partitions: usize,
    replicas: usize,
) -> Result<Vec<Vec<NodeId>>, ControllerError> {
    let brokers = image.data_brokers().count();
    let problem = match brokers {
        _ if replicas == 0 => "must be at least 1".to_owned(),
        1 if replicas > 1 => "the cluster has one broker".to_owned(),
        _ if replicas > brokers => format!("the cluster has {brokers} brokers"),
        _ if image.data_brokers().all(|broker| !broker.is_active()) => "no broker is running".to_owned(),
        _ => {
            let mut placer = ReplicaPlacer::new(image, topic);
            return Ok((0..partitions).map(|_| placer.extend(Vec::new(), replicas)).collect());
        }
    };
    let message = format!("the replication factor is {replicas}, and {problem}");
    Err(ControllerError::new(ErrorCode::InvalidReplicationFactor, message))
}

/// Checks a manual assignment for new partitions, which need a leader at once.
pub fn check_manual_assignment(
    image: &Image,
    given: &[Vec<NodeId>],
    factor: usize,
) -> Result<(), ControllerError> {
    given.iter().try_for_each(|replicas| {
        check_replicas(image, replicas)?;
        if replicas.len() != factor {
            return Err(invalid_assignment(format!(
                "every partition of the topic needs the same number of replicas, {factor}"
            )));
        }
        if replicas.iter().filter_map(|node| image.broker(*node)).all(|it| !it.is_active()) {
            return Err(invalid_assignment("a new partition needs a replica on a running broker"));
        }
        Ok(())
    })
}

pub fn check_replicas(image: &Image, replicas: &[NodeId]) -> Result<(), ControllerError> {
    if let Some(unknown) =
        replicas.iter().find(|node| image.broker(**node).is_none_or(Broker::is_controller_only))
    {
        return Err(invalid_assignment(match image.data_brokers().collect::<Vec<_>>()[..] {
            [only] => format!("the cluster's only broker is {}", only.id),
            _ => format!("node {unknown} is not a broker of this cluster"),
        }));
    }
    if replicas.is_empty() || replicas.iter().collect::<BTreeSet<_>>().len() < replicas.len() {
        return Err(invalid_assignment("a partition needs at least one replica, each on a different node"));
    }
    Ok(())
}

pub fn invalid_assignment(message: impl ToString) -> ControllerError {
    ControllerError::new(ErrorCode::InvalidReplicaAssignment, message)
}
