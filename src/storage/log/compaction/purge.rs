//! Which tombstones and transaction markers a log may lack, and keeping them for followers that are copying.
//!
//! A replica that has a record, and never gets the tombstone or the abort marker that follows it, would
//! serve that record if it led. A tombstone that a later record supersedes does no such harm, and is not
//! counted here.

use crate::protocol::record::BatchHeader;
use crate::protocol::types::Offset;
use crate::storage::log::{Log, State};

/// Tombstones and markers that are due, and that the hold has kept.
#[derive(Clone, Copy)]
pub struct HeldTombstones {
    /// The offset after the last of them.
    pub end: Offset,
    /// When the first of the others is due.
    pub others_due_ms: i64,
}

/// The offset after the records that `batch` lacks, or that are missing between `previous_end` and it.
/// Nothing tells what they were.
pub fn possible_purge(batch: &BatchHeader, previous_end: Offset) -> Option<Offset> {
    if batch.record_count <= batch.last_offset_delta {
        return Some(batch.next_offset());
    }
    (batch.base_offset > previous_end).then_some(batch.base_offset)
}

impl State {
    /// For recovery, which finds the same again until a checkpoint has recorded it.
    pub(in crate::storage::log) fn note_possible_purge(&mut self, end: Option<Offset>) {
        self.checkpoint.purged_before = self.checkpoint.purged_before.max(end.unwrap_or_default());
    }

    /// Whether the hold covers any offset before `end`.
    pub(super) fn holds_before(&self, end: Offset) -> bool {
        self.tombstone_hold.is_some_and(|hold| hold < end)
    }

    /// When a pass is due for the sake of tombstones and markers alone.
    pub(super) fn tombstones_due_ms(&self) -> i64 {
        let held = self.held_tombstones.filter(|held| self.holds_before(held.end));
        held.map_or(self.checkpoint.tombstones_due_ms, |held| held.others_due_ms)
    }
}

impl Log {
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
