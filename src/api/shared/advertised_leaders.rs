//! Which leaders Metadata and FindCoordinator responses name.
//!
//! A node that may have been replaced as a partition's leader names none, and soon closes the connection, since
//! clients keep asking the node that they are connected to. It must not name a likely successor: if librdkafka
//! hears of two leaders in one epoch, it can keep the partition on the wrong broker until the next election.

use std::collections::BTreeSet;

use crate::api::ConnectionContext;
use crate::cluster::metadata::Topic;
use crate::protocol::types::{NodeId, PartitionKey};

pub struct AdvertisedLeaders<'a> {
    ctx: &'a ConnectionContext,
    unconfirmed: BTreeSet<PartitionKey>,
}

impl<'a> AdvertisedLeaders<'a> {
    pub async fn for_client(ctx: &'a ConnectionContext) -> Self {
        let unconfirmed = ctx.services.replicas.unconfirmed_leaders().await;
        if ctx.services.replicas.lacks_lease() {
            // The other nodes that it names may have been replaced too.
            let is_overdue = ctx.leader_wait.note_stale_response(ctx.shard.io.now());
            ctx.should_disconnect.update(|is| is || is_overdue);
        } else {
            ctx.leader_wait.end();
        }
        Self { ctx, unconfirmed }
    }

    pub fn leader_of(&self, topic: &Topic, index: usize) -> Option<NodeId> {
        if !self.unconfirmed.contains(&PartitionKey { topic: topic.id, index: index as i32 }) {
            return topic.partitions[index].leader;
        }
        let is_overdue = self.ctx.leader_wait.note_leaderless_response(self.ctx.shard.io.now());
        self.ctx.should_disconnect.update(|is| is || is_overdue);
        None
    }
}
