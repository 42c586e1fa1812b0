//! Which leader to name to clients when this node has no lease, and so may have been replaced as leader
//! without knowing it.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::ReplicaManager;
use crate::cluster::metadata::PartitionState;
use crate::protocol::types::{NodeId, PartitionKey};
use crate::replication::partition::Partition;
use crate::shard::Sharded;

/// How long one replica is named as leader before the next is tried, in case the first is down too.
const HINT_ROTATION_MS: i64 = 5000;

/// The partitions that this node leads according to its metadata, but does not serve because it has no lease.
#[derive(Default)]
pub struct LeaderHints {
    without_lease: BTreeSet<PartitionKey>,
    rotation: usize,
}

impl LeaderHints {
    /// The leader to name to clients. For a partition without a lease, this is a replica that may have been
    /// elected: that broker either leads or has newer metadata. Naming no leader would not work, since
    /// clients keep asking the broker that they are connected to.
    pub fn leader_of(&self, key: PartitionKey, state: &PartitionState) -> Option<NodeId> {
        if !self.without_lease.contains(&key) {
            return state.leader;
        }
        let candidates = state.isr.iter().chain(&state.eligible).filter(|&&node| Some(node) != state.leader);
        candidates.clone().nth(self.rotation % candidates.count().max(1)).copied()
    }
}

impl ReplicaManager {
    /// Whether this node is part of a cluster and its lease has expired, so that it may have missed metadata
    /// changes.
    pub fn lacks_lease(&self) -> bool {
        self.shard.config.peer_listen.is_some() && !self.lease.holds_at(self.shard.io.now())
    }

    /// While the lease holds, this returns at once and contacts no other shard.
    pub async fn leader_hints(self: &Rc<Self>) -> LeaderHints {
        if !self.lacks_lease() {
            return LeaderHints::default();
        }
        let own = |replicas: Rc<Self>| async move {
            let unleased =
                |(&key, partition): (_, &Rc<Partition>)| partition.is_possibly_replaced().then_some(key);
            replicas.partitions.borrow().iter().filter_map(unleased).collect::<Vec<_>>()
        };
        let without_lease = self.ask_all(own).await.unwrap_or_default().into_iter().flatten().collect();
        LeaderHints { without_lease, rotation: (self.shard.io.wall_ms() / HINT_ROTATION_MS) as usize }
    }
}
