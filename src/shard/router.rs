//! Which shard owns which partition. It is decided when a partition is opened, and never stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::protocol::StrBytes;

use crate::config::TopicConfig;
use crate::metadata::{Image, Topic};
use crate::types::{ErrorCode, LeaderEpoch, NodeId, PartitionKey, ShardId, TopicId};

/// A topic as a request names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicRef {
    Name(StrBytes),
    Id(TopicId),
}

pub struct Route {
    pub topic: Arc<Topic>,
    pub config: TopicConfig,
    pub owners: Vec<ShardId>,
}

impl Route {
    /// `epoch` is the leader epoch that the client believes in, or negative.
    pub fn locate(&self, index: i32, epoch: LeaderEpoch) -> Result<(ShardId, PartitionKey), ErrorCode> {
        let place = usize::try_from(index).ok().filter(|&place| place < self.owners.len());
        let place = place.ok_or(ErrorCode::UnknownTopicOrPartition)?;
        match self.topic.partitions[place].leader_epoch {
            current if epoch > current => Err(ErrorCode::UnknownLeaderEpoch),
            current if epoch.0 >= 0 && epoch < current => Err(ErrorCode::FencedLeaderEpoch),
            _ => Ok((self.owners[place], self.key(place))),
        }
    }

    pub(super) fn key(&self, index: usize) -> PartitionKey {
        PartitionKey { topic: self.topic.id, index: index as i32 }
    }

    /// The partitions from `first` on that `shard` owns.
    pub(super) fn owned_by(&self, shard: ShardId, first: usize) -> impl Iterator<Item = usize> {
        (first..self.owners.len()).filter(move |&index| self.owners[index] == shard)
    }
}

/// A shard's own copy of the metadata and the routes.
#[derive(Default)]
pub struct Router {
    image: Image,
    routes: BTreeMap<TopicId, Arc<Route>>,
}

impl Router {
    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn node_id(&self) -> NodeId {
        self.image.node_id().expect("metadata is published before any request is taken")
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

    /// Takes the new image, and the routes of the topics that it adds, changes or drops.
    pub(super) fn update(&mut self, image: Image, changed: &[Arc<Route>]) {
        for route in changed {
            match image.topic_by_id(route.topic.id) {
                Some(_) => self.routes.insert(route.topic.id, route.clone()),
                None => self.routes.remove(&route.topic.id),
            };
        }
        self.image = image;
    }
}

/// How many partitions each shard owns.
pub(super) struct Loads(Vec<usize>);

impl Loads {
    pub fn new(shards: usize) -> Self {
        Self(vec![0; shards])
    }

    /// Extends `owners` to `count` partitions. A topic is spread evenly, starting with the least loaded.
    pub fn assign(&mut self, mut owners: Vec<ShardId>, count: usize) -> Vec<ShardId> {
        let mut of_topic = vec![0_usize; self.0.len()];
        owners.iter().for_each(|owner| of_topic[owner.0] += 1);
        while owners.len() < count {
            let shard = (0..self.0.len()).min_by_key(|&shard| (of_topic[shard], self.0[shard]));
            let shard = shard.expect("there is at least one shard");
            of_topic[shard] += 1;
            self.0[shard] += 1;
            owners.push(ShardId(shard));
        }
        owners
    }

    pub fn release(&mut self, owners: &[ShardId]) {
        owners.iter().for_each(|owner| self.0[owner.0] -= 1);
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
            let mut loads = Loads::new(shards);
            for count in topics {
                let owners = loads.assign(Vec::new(), count);
                prop_assert_eq!(owners.len(), count);
                prop_assert!(spread((0..shards).map(|shard| owners.iter().filter(|owner| owner.0 == shard).count())) <= 1);
                prop_assert!(spread(loads.0.iter().copied()) <= 1);
            }
        }
    }
}
