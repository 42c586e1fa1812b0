//! A shard's batches in memory: the very buffers that were written to, or read from, the disk.
//!
//! What was just written and what was read back have separate bounds, so a replay never evicts the tail.

use std::ops::Bound::{Excluded, Included};
use std::time::Duration;

use bytes::Bytes;

use super::lru::Lru;
use crate::protocol::types::Offset;
use crate::runtime::io::{BLOCK_BYTES, Instant};

/// After this long a run is unlikely to be wanted, and an idle partition should hold no memory.
const TAIL_LIFETIME: Duration = Duration::from_secs(30);
const COLD_LIFETIME: Duration = Duration::from_secs(5);
const MAX_CURSORS: usize = 16_384;

/// Whole, checked batches that follow each other in one segment.
#[derive(Clone)]
pub struct Run {
    /// It answers for offsets from here up to `next`; compaction may have left gaps among them.
    pub first: Offset,
    pub next: Offset,
    /// Ends with the last batch. A written run starts with the rest of its first block.
    pub buffer: Bytes,
    pub batches_at: usize,
    /// What was read beyond the last batch, and shares its memory.
    pub slack_bytes: usize,
    pub end: Cursor,
    pub was_read: bool,
    pub since: Instant,
}

impl Run {
    pub fn batches(&self) -> Bytes {
        self.buffer.slice(self.batches_at..)
    }

    /// The memory that any part of the run keeps alive, with its alignment.
    pub fn weight_bytes(&self) -> usize {
        (self.buffer.len() + self.slack_bytes).next_multiple_of(BLOCK_BYTES) + BLOCK_BYTES
    }
}

/// A boundary between batches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cursor {
    pub segment: u64,
    pub position: u64,
}

/// A log's id, and the offset after a run.
type Key = (u64, Offset);

pub struct Cache {
    tail: Lru<Key, Run>,
    cold: Lru<Key, Run>,
    /// Where recent reads ended, so that a consumer who carries on needs no index.
    cursors: Lru<Key, Cursor>,
    /// The tail's bound, which it shares with the logs' deferred batches.
    tail_bytes: usize,
    lent_bytes: usize,
    /// The bound of `cold`, which it shares with the reads that are under way.
    cold_bytes: usize,
    reading_bytes: usize,
}

impl Cache {
    pub fn new(tail_bytes: usize, cold_bytes: usize) -> Self {
        let (tail, cold) = (Lru::new(tail_bytes), Lru::new(cold_bytes));
        Self {
            tail,
            cold,
            cursors: Lru::new(MAX_CURSORS),
            tail_bytes,
            lent_bytes: 0,
            cold_bytes,
            reading_bytes: 0,
        }
    }

    pub fn can_lend(&self, bytes: usize) -> bool {
        self.lent_bytes + bytes <= self.tail_bytes / 8 * 7
    }

    /// How much should be on its way back, so that lending can go on.
    pub fn overlent_bytes(&self) -> usize {
        self.lent_bytes.saturating_sub(self.tail_bytes / 8 * 5)
    }

    pub fn lend(&mut self, bytes: usize) {
        self.lent_bytes += bytes;
        self.tail.set_capacity(self.tail_bytes.saturating_sub(self.lent_bytes));
    }

    pub fn take_back(&mut self, bytes: usize) {
        self.lent_bytes -= bytes;
        self.tail.set_capacity(self.tail_bytes.saturating_sub(self.lent_bytes));
    }

    pub fn insert(&mut self, log: u64, run: Run) {
        let (key, weight) = ((log, run.next), run.weight_bytes());
        if run.was_read {
            self.cursors.insert(key, run.end, 1);
            self.cold.insert(key, run, weight);
        } else {
            self.tail.insert(key, run, weight);
        }
    }

    pub fn run_at(&self, log: u64, offset: Offset) -> Option<Run> {
        let later = (Excluded((log, offset)), Included((log, Offset(i64::MAX))));
        let mut runs = [&self.tail, &self.cold].into_iter().filter_map(|runs| runs.peek_first(later));
        runs.find(|run| run.first <= offset).cloned()
    }

    pub fn cursor_at(&mut self, log: u64, offset: Offset) -> Option<Cursor> {
        self.cursors.get(&(log, offset)).copied()
    }

    /// The last `len` bytes that were written, if the log still ends at `end` and `cursor`.
    pub fn last_written(&self, log: u64, end: Offset, cursor: Cursor, len: usize) -> Option<Bytes> {
        let run = self.tail.peek_first((log, end)..=(log, end)).filter(|run| run.end == cursor)?;
        Some(run.buffer.slice(run.buffer.len().checked_sub(len)?..))
    }

    pub fn room_to_read_ahead(&self) -> usize {
        self.cold.room()
    }

    pub fn note_reading(&mut self, change: impl FnOnce(usize) -> usize) {
        self.reading_bytes = change(self.reading_bytes);
        self.cold.set_capacity(self.cold_bytes.saturating_sub(self.reading_bytes));
    }

    /// A run from the disk has done its job once a reader has passed its end.
    pub fn release(&mut self, log: u64, run: &Run) {
        self.cold.remove(&(log, run.next));
    }

    pub fn forget(&mut self, log: u64) {
        self.forget_before(log, Offset(i64::MAX));
    }

    pub fn forget_before(&mut self, log: u64, end: Offset) {
        let all = (log, Offset(i64::MIN))..=(log, end);
        self.tail.remove_range(all.clone());
        self.cold.remove_range(all.clone());
        self.cursors.remove_range(all);
    }

    pub fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.cold.is_empty()
    }

    /// Drops one run that has outlived its use, if there is one.
    pub fn expire_one(&mut self, now: Instant) -> bool {
        self.tail.remove_oldest_if(|run| now - run.since > TAIL_LIFETIME)
            || self.cold.remove_oldest_if(|run| now - run.since > COLD_LIFETIME)
    }
}
