//! Which leaders Metadata and FindCoordinator responses name.
//!
//! A node that may have been replaced as a partition's leader names none, and soon closes the connection, since
//! clients keep asking the node that they are connected to. It must not name a likely successor: if librdkafka
//! hears of two leaders in one epoch, it can keep the partition on the wrong broker until the next election.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use crate::api::ConnectionContext;
use crate::cluster::metadata::Topic;
use crate::protocol::types::{NodeId, PartitionKey};
use crate::runtime::io::Instant;

/// A tool that asks once keeps its connection, and so do clients during a short change of controller.
const UNUSED_CONNECTION_GRACE: Duration = Duration::from_secs(1);
/// For a connection that other partitions still use. Closing it more often would raise librdkafka's reconnect
/// backoff to its maximum, and so stall them too.
const USED_CONNECTION_GRACE: Duration = Duration::from_secs(30);

pub struct AdvertisedLeaders<'a> {
    ctx: &'a ConnectionContext,
    unconfirmed: BTreeSet<PartitionKey>,
}

impl<'a> AdvertisedLeaders<'a> {
    pub async fn for_client(ctx: &'a ConnectionContext) -> Self {
        let unconfirmed = ctx.services.replicas.unconfirmed_leaders().await;
        if unconfirmed.is_empty() {
            ctx.leader_wait.since.set(None);
        }
        Self { ctx, unconfirmed }
    }

    pub fn leader_of(&self, topic: &Topic, index: usize) -> Option<NodeId> {
        if !self.unconfirmed.contains(&PartitionKey { topic: topic.id, index: index as i32 }) {
            return topic.partitions[index].leader;
        }
        let is_overdue = self.ctx.leader_wait.note_refusal(self.ctx.shard.io.now());
        self.ctx.should_disconnect.update(|is| is || is_overdue);
        None
    }
}

/// How long a connection has been asking for a leader that this node will not name.
#[derive(Default)]
pub struct LeaderWait {
    /// The first refusal, and the last one that followed a produce or a fetch.
    since: Cell<Option<(Instant, Instant)>>,
    was_used: Cell<bool>,
}

impl LeaderWait {
    pub fn note_produce_or_fetch(&self) {
        self.was_used.set(true);
    }

    /// Returns whether the client should now ask another node.
    fn note_refusal(&self, now: Instant) -> bool {
        let (first, unused_since) = self.since.get().unwrap_or((now, now));
        let unused_since = if self.was_used.take() { now } else { unused_since };
        self.since.set(Some((first, unused_since)));
        now - unused_since >= UNUSED_CONNECTION_GRACE || now - first >= USED_CONNECTION_GRACE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The client asks every 250 ms, and produces in between for the first `used_ms`.
    fn closed_after_ms(used_ms: u64) -> Option<u64> {
        let (wait, start) = (LeaderWait::default(), Instant::now());
        (0..60_000).step_by(250).find(|&ms| {
            if ms < used_ms {
                wait.note_produce_or_fetch();
            }
            wait.note_refusal(start + Duration::from_millis(ms))
        })
    }

    #[test]
    fn a_connection_that_other_partitions_use_is_closed_much_later() {
        assert_eq!([0, 300, 60_000].map(closed_after_ms), [1000, 1250, 30_000].map(Some));
    }
}
