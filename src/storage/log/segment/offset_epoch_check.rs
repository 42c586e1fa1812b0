//! Verifies the fields that a batch's checksum leaves out: its base offset and its leader epoch.
//!
//! Nearly always a batch starts where the last one ended and has the epoch that the leader epoch cache
//! expects, which confirms both. Anything else, such as a gap after compaction, is an anomaly. Only the
//! summary's checksum over the whole segment can tell a real anomaly from a flipped bit, so the segment is
//! read once for each kind of anomaly.

use super::Segment;
use super::scanner::{ExpectedOffset, verified_batches};
use super::txn_index_builder::TxnIndexBuilder;
use crate::storage::log::{Log, LogError};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct OffsetEpochAnomalies {
    pub has_gap: bool,
    pub has_unexpected_epoch: bool,
}

impl OffsetEpochAnomalies {
    fn with(self, other: Self) -> Self {
        Self {
            has_gap: self.has_gap || other.has_gap,
            has_unexpected_epoch: self.has_unexpected_epoch || other.has_unexpected_epoch,
        }
    }
}

impl Segment {
    pub(in crate::storage) fn has_verified(&self, seen: OffsetEpochAnomalies) -> bool {
        self.verified_anomalies.get().with(seen) == self.verified_anomalies.get()
    }
}

impl Log {
    pub(in crate::storage) fn collect_anomalies(
        &self,
        mut expected: ExpectedOffset,
        batches: &[u8],
        seen: &mut OffsetEpochAnomalies,
    ) {
        for (batch, _) in verified_batches(batches) {
            seen.has_gap |= matches!(expected, ExpectedOffset::StartsAt(base) if base != batch.base_offset);
            seen.has_unexpected_epoch |=
                self.epoch_at(batch.base_offset).map_or(-1, |epoch| epoch.0) != batch.leader_epoch.0;
            expected = ExpectedOffset::StartsAt(batch.next_offset());
        }
    }

    /// An error unless the segment was written with these anomalies, as opposed to being corrupted later.
    pub(in crate::storage) async fn verify_offsets_and_epochs(
        &self,
        segment: &Segment,
        seen: OffsetEpochAnomalies,
    ) -> Result<(), LogError> {
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        if !segment.has_verified(seen) && !segment.is_retired() {
            self.verify_and_index(segment, TxnIndexBuilder::default()).await?;
            segment.verified_anomalies.set(segment.verified_anomalies.get().with(seen));
        }
        Ok(())
    }
}
