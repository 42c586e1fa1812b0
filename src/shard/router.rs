//! Maps each partition to the shard that owns it. The owner is chosen at startup or when a replica is added
//! to this node, and is never stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::protocol::StrBytes;

use crate::cluster::metadata::{Image, PartitionState, Topic};
use crate::config::TopicConfig;
use crate::protocol::types::{ErrorCode, LeaderEpoch, NodeId, PartitionKey, ShardId, TopicId};

/// A topic as a request names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicRef {
    Name(StrBytes),
    Id(TopicId),
}

/// One topic's metadata and settings, and the shard that owns each of its partitions.
pub struct Route {
    pub topic: Arc<Topic>,
    pub config: TopicConfig,
    /// The owner of each partition, or `None` where this node holds no replica.
    pub owners: Vec<Option<ShardId>>,
    pub node: NodeId,
}

impl Route {
    /// Finds the partition's shard, if this node is its leader. `epoch` is the client's current leader epoch,
    /// or negative if it has none.
    pub fn locate(&self, index: i32, epoch: LeaderEpoch) -> Result<(ShardId, PartitionKey), ErrorCode> {
        let index = self.check_index(index)?;
        let state = &self.topic.partitions[index];
        let owner = self.owners[index].filter(|_| state.leader == Some(self.node));
        match state.leader_epoch {
            current if epoch > current => Err(ErrorCode::UnknownLeaderEpoch),
            current if epoch.0 >= 0 && epoch < current => Err(ErrorCode::FencedLeaderEpoch),
            _ => Ok((owner.ok_or(ErrorCode::NotLeaderOrFollower)?, self.key(index))),
        }
    }

    /// Finds this node's replica, whether it is the leader or a follower.
    pub fn locate_replica(&self, index: i32) -> Result<(ShardId, PartitionKey), ErrorCode> {
        let index = self.check_index(index)?;
        Ok((self.owners[index].ok_or(ErrorCode::NotLeaderOrFollower)?, self.key(index)))
    }

    fn check_index(&self, index: i32) -> Result<usize, ErrorCode> {
        let index = usize::try_from(index).ok().filter(|&index| index < self.owners.len());
        index.ok_or(ErrorCode::UnknownTopicOrPartition)
    }

    pub fn key(&self, index: usize) -> PartitionKey {
        PartitionKey { topic: self.topic.id, index: index as i32 }
    }

    pub fn owned_by(&self, shard: ShardId) -> impl Iterator<Item = usize> {
        (0..self.owners.len()).filter(move |&index| self.owners[index] == Some(shard))
    }
}

/// A shard's own copy of the metadata and the routes.
#[derive(Default)]
pub struct Router {
    node: NodeId,
    image: Image,
    routes: BTreeMap<TopicId, Arc<Route>>,
    /// The version of the last image whose replicas every shard has opened, or failed to.
    directories_version: u64,
}

impl Router {
    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn node_id(&self) -> NodeId {
        self.node
    }

    pub fn route(&self, topic: &TopicRef) -> Result<Arc<Route>, ErrorCode> {
        let (id, unknown) = match topic {
            TopicRef::Name(name) => {
                (self.image.topic(name).map(|topic| topic.id), ErrorCode::UnknownTopicOrPartition)
            }
            TopicRef::Id(id) => (Some(*id), ErrorCode::UnknownTopicId),
        };
        id.and_then(|id| self.routes.get(&id)).cloned().ok_or(unknown)
    }

    pub(super) fn owner(&self, key: PartitionKey) -> Option<ShardId> {
        *self.routes.get(&key.topic)?.owners.get(usize::try_from(key.index).ok()?)?
    }

    pub(super) fn state(&self, key: PartitionKey) -> Option<&PartitionState> {
        self.routes.get(&key.topic)?.topic.partitions.get(usize::try_from(key.index).ok()?)
    }

    /// Whether this node leads the partition, which is so new that the replica may not be open yet.
    pub fn is_opening_as_leader(&self, state: &PartitionState) -> bool {
        state.leader == Some(self.node) && state.created_at > self.directories_version
    }

    /// Returns the route that was replaced.
    pub(super) fn set_route(&mut self, route: Arc<Route>) -> Option<Arc<Route>> {
        self.routes.insert(route.topic.id, route)
    }

    pub(super) fn set_directories_version(&mut self, version: u64) {
        self.directories_version = version;
    }

    pub(super) fn remove_route(&mut self, topic: TopicId) -> Option<Arc<Route>> {
        self.routes.remove(&topic)
    }

    pub(super) fn set_image(&mut self, node: NodeId, image: Image) {
        (self.node, self.image) = (node, image);
    }
}

#[derive(Default)]
pub(super) struct ShardLoads {
    /// How many replicas each shard owns.
    replicas: Vec<usize>,
    /// How many partitions of each preferred leader each shard has ever been given. It only breaks ties.
    by_leader: BTreeMap<NodeId, Vec<usize>>,
}

impl ShardLoads {
    pub fn new(shards: usize) -> Self {
        Self { replicas: vec![0; shards], by_leader: BTreeMap::new() }
    }

    /// Gives an owner to exactly the partitions that this node holds, which are those with an entry in
    /// `preferred_leaders`. A partition that has an owner keeps it.
    ///
    /// Each topic is spread evenly, starting with the least loaded shard, and so are the partitions of each leader.
    /// In the order of their numbers, three nodes of three shards would each lead on one shard only.
    pub fn assign(
        &mut self,
        mut owners: Vec<Option<ShardId>>,
        preferred_leaders: &[Option<NodeId>],
    ) -> Vec<Option<ShardId>> {
        owners.resize(preferred_leaders.len(), None);
        let (mut topic_counts, mut unowned) = (vec![0_usize; self.replicas.len()], Vec::new());
        for (index, (owner, leader)) in owners.iter_mut().zip(preferred_leaders).enumerate() {
            self.release(&[owner.take_if(|_| leader.is_none())]);
            owner.iter().for_each(|owner| topic_counts[owner.0] += 1);
            unowned.extend(leader.filter(|_| owner.is_none()).map(|leader| (leader, index)));
        }
        unowned.sort_unstable();
        for (leader, index) in unowned {
            let of_leader = self.by_leader.entry(leader).or_insert_with(|| vec![0; topic_counts.len()]);
            let load = |&shard: &usize| (topic_counts[shard], self.replicas[shard], of_leader[shard]);
            let shard = (0..topic_counts.len()).min_by_key(load).expect("there is at least one shard");
            topic_counts[shard] += 1;
            self.replicas[shard] += 1;
            of_leader[shard] += 1;
            owners[index] = Some(ShardId(shard));
        }
        owners
    }

    pub fn release(&mut self, owners: &[Option<ShardId>]) {
        owners.iter().flatten().for_each(|owner| self.replicas[owner.0] -= 1);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn spread(counts: impl Iterator<Item = usize> + Clone) -> usize {
        counts.clone().max().unwrap() - counts.min().unwrap()
    }

    proptest! {
        #[test]
        fn each_topic_and_the_total_are_balanced(shards in 1..40_usize, topics in prop::collection::vec(1..100_usize, 1..30)) {
            let mut loads = ShardLoads::new(shards);
            for count in topics {
                let owners = loads.assign(Vec::new(), &vec![Some(NodeId(1)); count]);
                prop_assert_eq!(owners.len(), count);
                prop_assert!(spread((0..shards).map(|shard| owners.iter().flatten().filter(|owner| owner.0 == shard).count())) <= 1);
                prop_assert!(spread(loads.replicas.iter().copied()) <= 1);
            }
        }

        #[test]
        fn the_partitions_of_each_leader_are_balanced(shards in 1..20_usize, nodes in 1..8_i32, count in 1..200_i32) {
            let leaders: Vec<_> = (0..count).map(|index| Some(NodeId(index % nodes))).collect();
            let owners = ShardLoads::new(shards).assign(Vec::new(), &leaders);
            for node in 0..nodes {
                let led_on = |shard| owners.iter().zip(&leaders).filter(|&it| it == (&Some(ShardId(shard)), &Some(NodeId(node)))).count();
                prop_assert!(spread((0..shards).map(led_on)) <= 1);
            }
        }
    }
}
