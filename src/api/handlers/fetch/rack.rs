//! Decides from the metadata which replica may serve a consumer that names its rack (KIP-392).

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::api::ConnectionContext;
use crate::protocol::types::{ErrorCode, FeatureLevel, NodeId, PartitionKey, ShardId};
use crate::shard::{PartitionToFetch, Route};

/// Where a consumer is, relative to this node.
pub struct ConsumerRack {
    /// The nodes of its rack, unless this node serves it in any case.
    nodes: Vec<NodeId>,
    /// The same for all of a client's fetches, so that it keeps to one follower of a partition.
    spread: usize,
}

#[derive(Clone)]
pub enum ReadAs {
    Leader,
    /// The leader names one of these followers instead, if one has the offset.
    DistantLeader {
        nearby: Box<[NodeId]>,
        spread: usize,
    },
    Follower,
}

impl ConsumerRack {
    /// `None` if only leaders serve this consumer.
    pub fn of(ctx: &ConnectionContext, rack: &str) -> Option<Self> {
        let router = ctx.shard.router.borrow();
        if rack.is_empty() || router.image().feature_level() < FeatureLevel::SECOND {
            return None;
        }
        let listener = ctx.client.listener.as_deref();
        let in_rack = router.image().brokers().filter(|broker| {
            broker.rack.as_deref() == Some(rack)
                && broker.is_active()
                && broker.address_for(listener).is_some()
        });
        let config = &ctx.shard.config;
        let redirects = config.selects_read_replicas && config.rack.as_deref() != Some(rack);
        let mut hasher = DefaultHasher::new();
        ctx.client.address.hash(&mut hasher);
        Some(Self {
            nodes: in_rack.filter(|_| redirects).map(|it| it.id).collect(),
            spread: hasher.finish() as usize,
        })
    }
}

pub fn locate(
    route: &Route,
    wanted: &PartitionToFetch,
    rack: Option<&ConsumerRack>,
) -> Result<(ShardId, PartitionKey, ReadAs), ErrorCode> {
    let state = || &route.topic.partitions[wanted.index as usize];
    let ((owner, key), role) = match (route.locate(wanted.index, wanted.leader_epoch), rack) {
        (Ok(located), Some(ConsumerRack { nodes, spread })) if !nodes.is_empty() => {
            let nearby = state().isr.iter().copied().filter(|node| nodes.contains(node)).collect();
            (located, ReadAs::DistantLeader { nearby, spread: spread.wrapping_add(wanted.index as usize) })
        }
        (Err(ErrorCode::NotLeaderOrFollower), Some(_)) if state().isr.contains(&route.node) => {
            (route.locate_replica(wanted.index)?, ReadAs::Follower)
        }
        (located, _) => (located?, ReadAs::Leader),
    };
    Ok((owner, key, role))
}
