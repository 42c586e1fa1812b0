//! Guarding what a batch's checksum leaves out: its base offset and its leader epoch.
//!
//! Nearly always a batch starts where the last one ended and has the epoch that the history expects,
//! which proves both. Otherwise, as after compaction, only the summary's checksum over the whole
//! segment can tell a true oddity from a flipped bit. That is worked out once for each kind of oddity.

use super::aborts::AbortFinder;
use super::scan::{Expected, sound_batches};
use super::segment::Segment;
use super::{Log, LogError};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Oddities {
    pub has_gap: bool,
    pub has_stray_epoch: bool,
}

impl Oddities {
    fn with(self, other: Self) -> Self {
        Self {
            has_gap: self.has_gap || other.has_gap,
            has_stray_epoch: self.has_stray_epoch || other.has_stray_epoch,
        }
    }
}

impl Segment {
    pub(super) fn has_proven(&self, seen: Oddities) -> bool {
        self.oddities.get().with(seen) == self.oddities.get()
    }
}

impl Log {
    pub(super) fn note_oddities(&self, mut expected: Expected, batches: &[u8], seen: &mut Oddities) {
        for (batch, _) in sound_batches(batches) {
            seen.has_gap |= matches!(expected, Expected::StartsAt(base) if base != batch.base_offset);
            seen.has_stray_epoch |=
                self.epoch_at(batch.base_offset).map_or(-1, |epoch| epoch.0) != batch.leader_epoch.0;
            expected = Expected::StartsAt(batch.next_offset());
        }
    }

    /// An error unless the segment was written with these oddities.
    pub(super) async fn prove_placement(&self, segment: &Segment, seen: Oddities) -> Result<(), LogError> {
        let _upkeep = self.upkeep.acquire(1).await;
        if !segment.has_proven(seen) && !segment.is_retired() {
            self.read_through(segment, AbortFinder::default()).await?;
            segment.oddities.set(segment.oddities.get().with(seen));
        }
        Ok(())
    }
}
