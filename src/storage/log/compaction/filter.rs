//! Decides which records of a batch compaction keeps.
//!
//! As in Kafka (KIP-534), the first pass that keeps a tombstone sets a delete horizon on its batch, and the
//! first pass after that time removes it. A transaction marker is treated the same way, starting with the
//! first pass that keeps no batch of its transaction.

use std::collections::BTreeSet;

use super::chunk::CompactionChunk;
use super::key_map::KeyMap;
use super::purge::HeldTombstones;
use crate::protocol::record::{
    self, BatchError, BatchHeader, CompactedBatchBuilder, Inflater, RecordView, TransactionMarker,
};
use crate::protocol::types::{Offset, ProducerId};
use crate::storage::log::LogError;
use crate::storage::log::segment::scanner::verified_batches;

pub struct CompactionFilter {
    map: KeyMap,
    /// The end of the last segment of the pass.
    end: Offset,
    now_ms: i64,
    new_horizon_ms: i64,
    max_inflated_bytes: usize,
    /// The earliest delete horizon among the tombstones and markers that are not due yet.
    tombstones_due_ms: i64,
    /// Tombstones and markers at or past this stay even when they are due.
    pub hold: Option<Offset>,
    /// The offset after the last tombstone or marker that stayed only because of `hold`.
    held_end: Option<Offset>,
    /// The offset after the last tombstone or marker that was purged.
    pub purged_end: Offset,
    /// The producers that have had a transactional batch kept since their last marker.
    pub awaiting_marker: BTreeSet<ProducerId>,
}

impl CompactionFilter {
    pub fn new(
        map: KeyMap,
        end: Offset,
        now_ms: i64,
        delete_retention_ms: i64,
        max_inflated_bytes: usize,
    ) -> Self {
        let new_horizon_ms = now_ms.saturating_add(delete_retention_ms);
        Self {
            map,
            end,
            now_ms,
            new_horizon_ms,
            max_inflated_bytes,
            tombstones_due_ms: i64::MAX,
            hold: None,
            held_end: None,
            purged_end: Offset(0),
            awaiting_marker: BTreeSet::new(),
        }
    }

    /// When the first of the tombstones and markers kept so far may be removed.
    pub fn tombstones_due_ms(&self) -> i64 {
        if self.held_end.is_some() { self.now_ms } else { self.tombstones_due_ms }
    }

    pub fn held_tombstones(&self) -> Option<HeldTombstones> {
        self.held_end.map(|end| HeldTombstones { end, others_due_ms: self.tombstones_due_ms })
    }

    fn is_held(&self, batch: &BatchHeader) -> bool {
        self.hold.is_some_and(|hold| hold < batch.next_offset())
    }

    /// What stays of `chunk`. Batches that start at an offset in `needed` stay even if they are emptied.
    pub fn apply(&mut self, chunk: &CompactionChunk, needed: &[Offset]) -> Result<Vec<u8>, LogError> {
        let (mut out, mut inflater) = (Vec::with_capacity(chunk.batches.len()), Inflater::default());
        for (header, batch) in verified_batches(&chunk.batches) {
            // The last batch stays, or a consumer would never learn that it has reached the end.
            let is_needed =
                header.next_offset() >= self.end || needed.binary_search(&header.base_offset).is_ok();
            let kept_bytes = out.len();
            let thinned = if header.is_control() {
                self.filter_marker(&header, batch, is_needed, &mut inflater, &mut out)
            } else if chunk.abort_of(&header).is_none() {
                self.filter_records(&header, batch, is_needed, &mut inflater, &mut out)
            } else if is_needed {
                CompactedBatchBuilder::new(header, None).finish(&mut out)
            } else {
                Ok(())
            };
            thinned.map_err(|error| LogError::Unreadable(header.base_offset, error))?;
            // Even an emptied batch opens a transaction when the log is replayed.
            if header.is_transactional() && !header.is_control() && out.len() > kept_bytes {
                self.awaiting_marker.insert(header.producer_id);
            }
        }
        Ok(out)
    }

    fn filter_marker(
        &mut self,
        header: &BatchHeader,
        batch: &[u8],
        is_needed: bool,
        inflater: &mut Inflater,
        out: &mut Vec<u8>,
    ) -> Result<(), BatchError> {
        let has_no_data_left = TransactionMarker::parse(header, batch).is_some()
            && !self.awaiting_marker.remove(&header.producer_id);
        let stays = match header.delete_horizon_ms() {
            // Kafka empties a marker that it keeps only for its epoch.
            _ if !has_no_data_left => header.record_count > 0 || is_needed,
            Some(horizon_ms) if self.now_ms >= horizon_ms && self.is_held(header) => {
                self.held_end = Some(header.next_offset());
                true
            }
            Some(horizon_ms) if self.now_ms >= horizon_ms => {
                if !is_needed {
                    self.purged_end = header.next_offset();
                }
                is_needed
            }
            Some(horizon_ms) => {
                self.tombstones_due_ms = self.tombstones_due_ms.min(horizon_ms);
                true
            }
            None => {
                self.tombstones_due_ms = self.tombstones_due_ms.min(self.new_horizon_ms);
                let mut stamped = CompactedBatchBuilder::new(*header, Some(self.new_horizon_ms));
                for record in record::records(batch, inflater, self.max_inflated_bytes)? {
                    stamped.keep(&record?);
                }
                return stamped.finish(out);
            }
        };
        if stays {
            out.extend_from_slice(batch);
        }
        Ok(())
    }

    fn filter_records(
        &mut self,
        header: &BatchHeader,
        batch: &[u8],
        is_needed: bool,
        inflater: &mut Inflater,
        out: &mut Vec<u8>,
    ) -> Result<(), BatchError> {
        if header.base_offset >= self.map.end() {
            out.extend_from_slice(batch);
            return Ok(());
        }
        let horizon_ms = header.delete_horizon_ms();
        let is_due = horizon_ms.is_some_and(|horizon_ms| self.now_ms >= horizon_ms);
        let has_expired = is_due && !self.is_held(header);
        // Count first, since most batches are kept or removed whole.
        let (mut kept, mut has_tombstone) = (0, false);
        for record in record::records(batch, inflater, self.max_inflated_bytes)? {
            let record = record?;
            if self.keeps(&record, has_expired) {
                kept += 1;
                has_tombstone |= record.value.is_none();
            } else if has_expired && record.value.is_none() && self.keeps(&record, false) {
                self.purged_end = Offset(record.offset.0 + 1);
            }
        }
        // Older values are certain to be gone only if the key map covers the tombstone.
        let may_expire = has_tombstone && header.next_offset() <= self.map.end();
        let new_horizon_ms = may_expire.then(|| horizon_ms.unwrap_or(self.new_horizon_ms));
        if may_expire && is_due {
            self.held_end = Some(header.next_offset());
        } else {
            self.tombstones_due_ms = self.tombstones_due_ms.min(new_horizon_ms.unwrap_or(i64::MAX));
        }

        if kept == 0 && !is_needed {
            return Ok(());
        }
        if kept == header.record_count && (horizon_ms.is_some() || new_horizon_ms.is_none()) {
            out.extend_from_slice(batch);
            return Ok(());
        }
        let mut thinned = CompactedBatchBuilder::new(*header, new_horizon_ms.or(horizon_ms));
        for record in record::records(batch, inflater, self.max_inflated_bytes)? {
            let record = record?;
            if self.keeps(&record, has_expired) {
                thinned.keep(&record);
            }
        }
        thinned.finish(out)
    }

    fn keeps(&self, record: &RecordView<'_>, tombstones_expired: bool) -> bool {
        if record.offset >= self.map.end() {
            return true;
        }
        // As in Kafka, a record without a key has no place in a compacted topic.
        let is_latest =
            record.key.is_some_and(|key| self.map.last_offset(key).is_none_or(|last| last <= record.offset));
        is_latest && !(tombstones_expired && record.value.is_none())
    }
}
