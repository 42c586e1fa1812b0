//! Tracks which tombstones and transaction markers were purged, and keeps them for followers that are catching up.
//!
//! A replica that has a record but never gets the tombstone or abort marker after it would serve that record
//! as leader. Removing a tombstone that a later record supersedes does no such harm, and does not count as a
//! purge.

use crate::protocol::record::BatchHeader;
use crate::protocol::types::Offset;
use crate::storage::log::{Log, LogState};

/// Tombstones and markers that are due, and that the hold has kept.
#[derive(Clone, Copy)]
pub struct HeldTombstones {
    /// The offset after the last of them.
    pub end: Offset,
    /// When the first of the others is due.
    pub others_due_ms: i64,
}

/// The offset after the records that compaction removed from `batch`, or between `previous_end` and `batch`.
/// Any of them may have been a tombstone or a marker.
pub fn possible_purge(batch: &BatchHeader, previous_end: Offset) -> Option<Offset> {
    if batch.record_count <= batch.last_offset_delta {
        return Some(batch.next_offset());
    }
    (batch.base_offset > previous_end).then_some(batch.base_offset)
}

impl LogState {
    /// Changes only memory: each recovery finds the same purge again until a checkpoint has recorded it.
    pub(in crate::storage) fn note_possible_purge(&mut self, end: Option<Offset>) {
        self.checkpoint.purged_before = self.checkpoint.purged_before.max(end.unwrap_or_default());
    }
}

impl Log {
    /// The bucket may have a record that the log has only the tombstone of. Its history is never compacted, and is
    /// served again if the topic stops being compacted.
    pub(super) fn purge_limit(&self) -> Option<Offset> {
        let state = self.state.borrow();
        let is_held_for_bucket = !state.copy_ends.is_empty() || self.may_be_in_history();
        if is_held_for_bucket { Some(Offset(0)) } else { state.tombstone_hold }
    }

    /// Whether the hold covers any offset before `end`.
    pub(super) fn holds_before(&self, end: Offset) -> bool {
        self.purge_limit().is_some_and(|hold| hold < end)
    }

    /// When a pass is due only to purge tombstones and markers.
    pub(super) fn tombstones_due_ms(&self) -> i64 {
        let state = self.state.borrow();
        let held = state.held_tombstones.filter(|held| self.holds_before(held.end));
        held.map_or(state.checkpoint.tombstones_due_ms, |held| held.others_due_ms)
    }

    /// The offset after the last tombstone or transaction marker that this log may lack. It is durable
    /// before any reader can miss one.
    pub fn purged_before(&self) -> Offset {
        self.state.borrow().checkpoint.purged_before.min(self.end_offset())
    }

    /// From now on compaction purges no tombstone or marker at or past `offset`. A restart lifts the hold.
    pub fn keep_tombstones_from(&self, offset: Option<Offset>) {
        self.state.borrow_mut().tombstone_hold = offset;
    }
}
