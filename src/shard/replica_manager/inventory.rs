//! Lists the state of every replica on this node, for status reports and metrics.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::ReplicaManager;
use crate::protocol::types::{Offset, PartitionKey, ShardId};
use crate::shard::{ShardGone, Sharded};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReplicaStatus {
    pub key: PartitionKey,
    pub shard: ShardId,
    pub is_in_service: bool,
    pub is_out_of_space: bool,
    pub size_bytes: u64,
    /// The log start offset and the high watermark, if this replica is the leader.
    pub leader_offsets: Option<(Offset, Offset)>,
}

impl ReplicaManager {
    pub async fn list_replicas(self: &Rc<Self>) -> Result<Vec<ReplicaStatus>, ShardGone> {
        Ok(self.ask_all(|replicas| async move { replicas.own_replicas().await }).await?.concat())
    }

    async fn own_replicas(&self) -> Vec<ReplicaStatus> {
        let keys: Vec<_> = self.partitions.borrow().keys().copied().collect();
        let (mut replicas, mut pacer) = (Vec::with_capacity(keys.len()), self.shard.io.pacer());
        for key in keys {
            pacer.pace().await;
            let Ok(partition) = self.partition(key) else { continue };
            let log = partition.log().ok();
            replicas.push(ReplicaStatus {
                key,
                shard: self.shard.id,
                is_in_service: log.is_some(),
                is_out_of_space: log.map_or(partition.can_retry_open(), |log| log.is_out_of_space()),
                size_bytes: log.map_or(0, |log| log.size_bytes()),
                leader_offsets: log
                    .zip(partition.caught_up_high_watermark().ok())
                    .map(|(log, end)| (log.start_offset(), end)),
            });
        }
        replicas
    }
}
