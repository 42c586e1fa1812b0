//! Where to send clients, from a node that may have lost its partitions without hearing of it.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::ReplicaManager;
use crate::cluster::metadata::PartitionState;
use crate::protocol::types::{NodeId, PartitionKey};
use crate::replication::partition::Partition;
use crate::shard::Sharded;

/// How long one guess is given out before the next replica is named, in case the first is down too.
const GUESS_MS: i64 = 5000;

/// The partitions that this node leads by its metadata, but refuses to serve.
#[derive(Default)]
pub struct Doubts {
    keys: BTreeSet<PartitionKey>,
    turn: usize,
}

impl Doubts {
    /// For a partition in doubt, a replica that may have been elected. It either leads or has newer metadata.
    /// Naming no leader would not do: clients go on asking the broker that they are connected to.
    pub fn leader_of(&self, key: PartitionKey, state: &PartitionState) -> Option<NodeId> {
        if !self.keys.contains(&key) {
            return state.leader;
        }
        let rivals = state.isr.iter().chain(&state.eligible).filter(|&&node| Some(node) != state.leader);
        rivals.clone().nth(self.turn % rivals.count().max(1)).copied()
    }
}

impl ReplicaManager {
    /// Whether it is a node of a cluster that cannot be sure to have heard of every change.
    pub fn lacks_lease(&self) -> bool {
        self.shard.config.peer_listen.is_some() && !self.lease.holds_at(self.shard.io.now())
    }

    /// It asks no other shard while the node's session holds.
    pub async fn doubts(self: &Rc<Self>) -> Doubts {
        if !self.lacks_lease() {
            return Doubts::default();
        }
        let own = |replicas: Rc<Self>| async move {
            let in_doubt = |(&key, partition): (_, &Rc<Partition>)| partition.is_in_doubt().then_some(key);
            replicas.partitions.borrow().iter().filter_map(in_doubt).collect::<Vec<_>>()
        };
        let keys = self.ask_all(own).await.unwrap_or_default().into_iter().flatten().collect();
        Doubts { keys, turn: (self.shard.io.wall_ms() / GUESS_MS) as usize }
    }
}
