//! The partitions for which this node may have been replaced as leader without knowing it.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::ReplicaManager;
use crate::protocol::types::PartitionKey;
use crate::replication::partition::Partition;
use crate::shard::Sharded;

impl ReplicaManager {
    /// Whether this node is part of a cluster and its lease has expired, so that it may have missed metadata
    /// changes.
    pub fn lacks_lease(&self) -> bool {
        self.shard.config.peer_listen.is_some() && !self.lease.holds_at(self.shard.io.now())
    }

    /// The partitions that this node leads according to its metadata, but does not serve. While the lease holds,
    /// this returns at once and contacts no other shard.
    pub async fn unconfirmed_leaders(self: &Rc<Self>) -> BTreeSet<PartitionKey> {
        if !self.lacks_lease() {
            return BTreeSet::new();
        }
        let own = |replicas: Rc<Self>| async move {
            let unconfirmed =
                |(&key, partition): (_, &Rc<Partition>)| partition.is_possibly_replaced().then_some(key);
            replicas.partitions.borrow().iter().filter_map(unconfirmed).collect::<Vec<_>>()
        };
        self.ask_all(own).await.unwrap_or_default().into_iter().flatten().collect()
    }
}
