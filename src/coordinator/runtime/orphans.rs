//! Aborts the transactions that were open in a partition when it lost records.
//!
//! Their markers may be among those, and then no coordinator would write another. If instead they are still under way,
//! they may lack records, and must not commit.

use std::rc::Rc;

use super::Coordinators;
use crate::protocol::types::ProducerIdAndEpoch;
use crate::shard::TopicRef;

impl Coordinators {
    /// Each shard calls this every few seconds.
    pub(super) async fn abort_orphaned_transactions(self: Rc<Self>) {
        let mut pacer = self.shard.io.pacer();
        for (key, partition, log) in self.replicas.open_partitions() {
            pacer.pace().await;
            let Some(producer) = log.oldest_open_transaction().filter(|_| partition.leader_epoch().is_ok())
            else {
                continue;
            };
            let Ok(route) = self.shard.router.borrow().route(&TopicRef::Id(key.topic)) else { continue };
            let lost_before =
                route.topic.partitions.get(key.index as usize).and_then(|it| it.unclean_election_epoch);
            let mut next = Some(producer);
            while let Some(producer) = next.filter(|it| {
                lost_before.is_some() && it.open_since.and_then(|first| log.epoch_at(first)) < lost_before
            }) {
                let identity = ProducerIdAndEpoch { id: producer.id, epoch: producer.epoch };
                if self.abort_for_operator((&route, key.index), identity, i32::MAX).await != Ok(true) {
                    break;
                }
                let (dir, id) = (log.dir().display(), producer.id);
                tracing::warn!(
                    "{dir} has lost records, so the open transaction of producer {id} was aborted"
                );
                next = log.oldest_open_transaction().filter(|it| it.open_since != producer.open_since);
            }
        }
    }
}
