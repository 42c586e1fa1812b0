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

    /// Whether the partition is so new that this node may not have opened its replica yet.
    pub fn is_opening(&self, state: &PartitionState) -> bool {
        state.created_at > self.directories_version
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

/// How many replicas each shard owns.
#[derive(Default)]
pub(super) struct ShardLoads(Vec<usize>);

impl ShardLoads {
    pub fn new(shards: usize) -> Self {
        Self(vec![0; shards])
    }

    /// Gives an owner to exactly the partitions that this node holds. A partition that has an owner keeps it.
    /// Each topic is spread evenly, starting with the least loaded shard.
    pub fn assign(&mut self, mut owners: Vec<Option<ShardId>>, is_held: &[bool]) -> Vec<Option<ShardId>> {
        owners.resize(is_held.len(), None);
        let mut topic_counts = vec![0_usize; self.0.len()];
        for (owner, &is_held) in owners.iter_mut().zip(is_held) {
            self.release(&[owner.take_if(|_| !is_held)]);
            owner.iter().for_each(|owner| topic_counts[owner.0] += 1);
        }
        for (owner, _) in
            owners.iter_mut().zip(is_held).filter(|(owner, is_held)| **is_held && owner.is_none())
        {
            let shard = (0..self.0.len()).min_by_key(|&shard| (topic_counts[shard], self.0[shard]));
            let shard = shard.expect("there is at least one shard");
            topic_counts[shard] += 1;
            self.0[shard] += 1;
            *owner = Some(ShardId(shard));
        }
        owners
    }

    pub fn release(&mut self, owners: &[Option<ShardId>]) {
        owners.iter().flatten().for_each(|owner| self.0[owner.0] -= 1);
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
                let owners = loads.assign(Vec::new(), &vec![true; count]);
                prop_assert_eq!(owners.len(), count);
                prop_assert!(spread((0..shards).map(|shard| owners.iter().flatten().filter(|owner| owner.0 == shard).count())) <= 1);
                prop_assert!(spread(loads.0.iter().copied()) <= 1);
            }
        }
    }
}
