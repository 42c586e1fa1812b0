//! A shard's cache of batches. It keeps the same buffers that were written to or read from the disk.
//!
//! The tail cache (recently written) and the cold cache (read from disk) have separate bounds, so a consumer
//! that reads old data never evicts the tail.

use std::ops::Bound::{Excluded, Included};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::lru::Lru;
use crate::protocol::types::Offset;
use crate::runtime::io::{BLOCK_BYTES, Instant, Permit, Semaphore};

/// After this long a run is unlikely to be wanted, and an idle partition should hold no memory.
const TAIL_LIFETIME: Duration = Duration::from_secs(30);
const COLD_LIFETIME: Duration = Duration::from_secs(5);
const MAX_CURSORS: usize = 16_384;

/// Whole, verified batches that are consecutive in one segment.
#[derive(Clone)]
pub struct BatchRun {
    /// The run covers the offsets from here up to `next`. Compaction may have left gaps among them.
    pub first: Offset,
    pub next: Offset,
    /// Ends with the last batch. For a written run it starts at a block boundary, before `batches_start`.
    pub buffer: Bytes,
    pub batches_start: usize,
    /// Bytes that were read beyond the last batch and are part of the same allocation.
    pub slack_bytes: usize,
    pub end: SegmentPosition,
    pub is_from_disk: bool,
    pub cached_at: Instant,
}

impl BatchRun {
    pub fn batches(&self) -> Bytes {
        self.buffer.slice(self.batches_start..)
    }

    /// The memory that any part of the run keeps alive, with its alignment.
    pub fn weight_bytes(&self) -> usize {
        (self.buffer.len() + self.slack_bytes).next_multiple_of(BLOCK_BYTES) + BLOCK_BYTES
    }
}

/// A byte position between two batches, in the segment with this id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SegmentPosition {
    pub segment: u64,
    pub position: u64,
}

/// A log's id, and the offset after a run.
type Key = (u64, Offset);

pub struct BatchCache {
    tail: Lru<Key, BatchRun>,
    cold: Lru<Key, BatchRun>,
    /// Where recent reads ended, so that a consumer's next fetch needs no index lookup.
    cursors: Lru<Key, SegmentPosition>,
    /// The bound of `tail`, which it shares with the logs' write buffers.
    tail_bytes: usize,
    write_buffers: Semaphore,
    /// The bound of `cold`, which it shares with the reads that are under way.
    cold_bytes: usize,
    reading_bytes: usize,
}

impl BatchCache {
    pub fn new(tail_bytes: usize, cold_bytes: usize) -> Self {
        let (tail, cold) = (Lru::new(tail_bytes), Lru::new(cold_bytes));
        Self {
            tail,
            cold,
            cursors: Lru::new(MAX_CURSORS),
            tail_bytes,
            write_buffers: Semaphore::new(tail_bytes),
            cold_bytes,
            reading_bytes: 0,
        }
    }

    pub fn resize(&mut self, tail_bytes: usize, cold_bytes: usize) {
        (self.tail_bytes, self.cold_bytes) = (tail_bytes, cold_bytes);
        self.fit_tail();
        self.update_reading_bytes(|bytes| bytes);
    }

    pub fn has_write_buffer_capacity(&self, bytes: usize) -> bool {
        self.write_buffers.taken() + bytes <= self.tail_bytes / 8 * 7
    }

    /// How much of the write buffers should be flushed now, so that they keep capacity for new appends.
    pub fn excess_write_buffer_bytes(&self) -> usize {
        self.write_buffers.taken().saturating_sub(self.tail_bytes / 8 * 5)
    }

    /// Whether write buffers may keep one more frame, which a single slow log may hold until it is flushed.
    pub fn has_capacity_for_frame(&self, bytes: usize) -> bool {
        self.write_buffers.taken() + bytes <= self.tail_bytes / 4
    }

    /// Takes memory from the tail cache for a write buffer, until the permit is dropped.
    pub fn charge_write_buffer(&mut self, bytes: usize) -> Permit {
        let permit = self.write_buffers.overdraw(bytes);
        self.fit_tail();
        permit
    }

    fn fit_tail(&mut self) {
        self.tail.set_capacity(self.tail_bytes.saturating_sub(self.write_buffers.taken()));
    }

    pub fn insert(&mut self, log: u64, run: BatchRun) {
        let (key, weight) = ((log, run.next), run.weight_bytes());
        if run.is_from_disk {
            self.cursors.insert(key, run.end, 1);
            self.cold.insert(key, run, weight);
        } else {
            self.fit_tail();
            self.tail.insert(key, run, weight);
        }
    }

    pub fn run_at(&self, log: u64, offset: Offset) -> Option<BatchRun> {
        let later = (Excluded((log, offset)), Included((log, Offset(i64::MAX))));
        let mut runs = [&self.tail, &self.cold].into_iter().filter_map(|runs| runs.peek_first(later));
        runs.find(|run| run.first <= offset).cloned()
    }

    pub fn cursor_at(&mut self, log: u64, offset: Offset) -> Option<SegmentPosition> {
        self.cursors.get(&(log, offset)).copied()
    }

    /// The bytes before `cursor` in its block, if a written run that ends at `end` and `cursor` is still cached.
    pub fn partial_block(&self, log: u64, end: Offset, cursor: SegmentPosition) -> Option<Bytes> {
        let len = cursor.position as usize % BLOCK_BYTES;
        let run = self.tail.peek_first((log, end)..=(log, end)).filter(|run| run.end == cursor)?;
        Some(run.buffer.slice(run.buffer.len().checked_sub(len)?..))
    }

    pub fn read_ahead_capacity(&self) -> usize {
        self.cold.spare_capacity()
    }

    pub fn update_reading_bytes(&mut self, change: impl FnOnce(usize) -> usize) {
        self.reading_bytes = change(self.reading_bytes);
        self.cold.set_capacity(self.cold_bytes.saturating_sub(self.reading_bytes));
    }

    /// Drops a run that came from the disk, once a reader has passed its end.
    pub fn release(&mut self, log: u64, run: &BatchRun) {
        self.cold.remove(&(log, run.next));
    }

    pub fn release_within(&mut self, log: u64, passed: Range<Offset>) {
        if !passed.is_empty() {
            self.cold.remove_range((log, Offset(passed.start.0 + 1))..=(log, passed.end));
        }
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

    /// Drops one expired run, and says whether there was one.
    pub fn expire_one(&mut self, now: Instant) -> bool {
        self.tail.remove_oldest_if(|run| now - run.cached_at > TAIL_LIFETIME)
            || self.cold.remove_oldest_if(|run| now - run.cached_at > COLD_LIFETIME)
    }
}
