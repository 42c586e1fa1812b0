//! Consumers that read from a follower in their own rack (KIP-392): the leader's choice, and the follower's reads.
//!
//! A follower refuses whatever it cannot serve with NOT_LEADER_OR_FOLLOWER, which sends clients back to the leader.
//! It never says OFFSET_OUT_OF_RANGE, since a client would skip or repeat records that the leader has.

use std::time::Duration;

use super::{Partition, PartitionError, Role};
use crate::protocol::types::{LeaderEpoch, NodeId, Offset};
use crate::storage::log::{IsolationLevel, LogError, ReadLimits, Records};

/// A consumer that read this recently is expected to fetch again.
const READER_IDLE_TIMEOUT: Duration = Duration::from_secs(10);

impl Partition {
    /// One of `nearby` that is in sync and holds `offset`. `spread` decides among several.
    pub fn choose_read_replica(&self, nearby: &[NodeId], offset: Offset, spread: usize) -> Option<NodeId> {
        let (log, now) = (self.log().ok()?, self.io.now());
        // Without a controller, the followers have no lease either.
        if offset < log.start_offset() || !self.lease.holds_at(now) {
            return None;
        }
        let chosen = self.with_leader(|leader| {
            let fit: Vec<_> = nearby
                .iter()
                .filter(|&&it| {
                    leader.isr_tracker.is_in_sync_with(it, offset) && !leader.refusing_consumers.contains(&it)
                })
                .collect();
            let chosen = *fit[spread.checked_rem(fit.len())?];
            // The consumer must not find an end that is behind records which were acknowledged long ago.
            leader.complete_fetches(|request| request.high_watermark < log.high_watermark());
            Some(chosen)
        });
        chosen.ok()?
    }

    /// The epoch that this replica follows, if its lease shows that it still hears of changes to the ISR.
    pub(super) fn serving_follower_epoch(&self) -> Result<LeaderEpoch, PartitionError> {
        match *self.role.borrow() {
            Role::Follower { leader_epoch, .. } if self.lease.holds_at(self.io.now()) => Ok(leader_epoch),
            _ => Err(PartitionError::NotLeader),
        }
    }

    /// Whether a consumer reads from this follower, or waits for it.
    pub(super) fn has_follower_readers(&self) -> bool {
        self.last_follower_read
            .get()
            .is_some_and(|read| self.io.now() - read < READER_IDLE_TIMEOUT || self.has_live_watchers())
    }

    /// Like [`Self::read_visible`]. An offset between the high watermark and the log end gives no records yet.
    pub async fn read_as_follower(
        &self,
        offset: Offset,
        limits: ReadLimits,
        isolation: IsolationLevel,
    ) -> Result<Records, PartitionError> {
        self.last_follower_read.set(Some(self.io.now()));
        let (epoch, log) = (self.serving_follower_epoch()?, self.log()?);
        // Taken first, because the tail may be replaced and committed during the read.
        let end = log.visible_end(isolation);
        #[cfg(test)]
        let end = match self.planted_bug.get() {
            Some(crate::protocol::types::PlantedBug::ReadPastFollowerHighWatermark) => log.end_offset(),
            _ => end,
        };
        if (end..=log.end_offset()).contains(&offset) {
            return Ok(Records::empty_at(offset));
        }
        let read = log.read_at_isolation(offset, limits, isolation).await;
        if self.serving_follower_epoch()? != epoch || matches!(read, Err(LogError::OutOfRange { .. })) {
            return Err(PartitionError::NotLeader);
        }
        let mut records = read?;
        records.cut_at(end);
        Ok(records)
    }
}
