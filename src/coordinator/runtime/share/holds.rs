//! Keeps retention and compaction away from the records that share groups still wait for.
//!
//! Followers have retention too, and a leader may not have loaded a share partition. So each pass asks the
//! coordinators. None is asked unless a group's settings let records wait.
//!
//! No response is kept for a later pass, since a group may begin to need any record of any topic.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::FutureExt;
use futures::future::join_all;

use super::messages::{ShareRpc, ShareRpcResponse};
use crate::cluster::metadata::Topic;
use crate::coordinator::group::ShareHold;
use crate::coordinator::runtime::Coordinators;
use crate::coordinator::state_machine::partition_for;
use crate::protocol::types::{OFFSETS_TOPIC, Offset, PartitionKey};
use crate::shard::RetentionHolds;
use crate::storage::log::RetentionHold;

impl Coordinators {
    pub(in crate::coordinator::runtime) fn provide_retention_holds(self: &Rc<Self>) {
        let this = Rc::downgrade(self);
        self.replicas.find_retention_holds.get_or_init(|| {
            Box::new(move || {
                let this = this.upgrade();
                async move { this?.find_retention_holds().await }.boxed_local()
            })
        });
    }

    async fn find_retention_holds(self: Rc<Self>) -> Option<RetentionHolds> {
        let (image, mut pacer) = (self.shard.router.borrow().image().clone(), self.shard.io.pacer());
        let mut holds = Vec::new();
        if let Some(state_topic) = image.topic(OFFSETS_TOPIC) {
            let mut state_partitions = BTreeSet::new();
            for (group, own) in &image.policy().group_settings {
                if self.shard.config.groups.share.of_group(Some(own)).has_waiting_records() {
                    state_partitions.insert(partition_for(group, state_topic.partitions.len()));
                }
                pacer.pace().await;
            }
            let responses =
                join_all(state_partitions.iter().map(|&index| self.ask_for_holds(state_topic, index))).await;
            for (index, response) in state_partitions.into_iter().zip(responses) {
                if response.is_none() && !self.share.is_retention_paused.replace(true) {
                    tracing::warn!(
                        "retention waits for the leader of {OFFSETS_TOPIC}-{index}, which knows what share groups still need"
                    );
                }
                holds.push(response?);
            }
        }
        self.share.is_retention_paused.set(false);
        let (mut starts, mut scheduled) = (BTreeMap::<PartitionKey, Offset>::new(), BTreeSet::new());
        for hold in holds.iter().flatten() {
            match *hold {
                ShareHold::From(key, offset) => {
                    _ = starts.entry(key).and_modify(|it| *it = offset.min(*it)).or_insert(offset)
                }
                ShareHold::Scheduled(topic) => _ = scheduled.insert(topic),
            }
        }
        Some(Box::new(move |key| RetentionHold {
            from: starts.get(&key).copied(),
            is_scheduled: scheduled.contains(&key.topic),
        }))
    }

    async fn ask_for_holds(self: &Rc<Self>, state_topic: &Topic, index: usize) -> Option<Vec<ShareHold>> {
        let leader = state_topic.partitions[index].leader?;
        match self.call_for_share(leader, ShareRpc::Holds { state_partition: index as i32 }).await {
            Ok(ShareRpcResponse::Holds(holds)) => Some(holds),
            _ => None,
        }
    }
}
