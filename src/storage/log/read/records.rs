//! The limits of a read, and its result, which is collected within those limits.

use bytes::Bytes;

use crate::protocol::types::Offset;
use crate::storage::log::manager::batch_cache::BatchRun;
use crate::storage::log::segment::index_format::AbortedTxn;
use crate::storage::log::segment::scanner::{STEP_BYTES, verified_batches};

/// As many as one vectored write takes.
const MAX_CHUNKS: usize = 1024;

#[derive(Clone, Copy)]
pub struct ReadLimits {
    pub max_bytes: usize,
    /// Whether the first batch comes whole even if it exceeds `max_bytes`.
    pub at_least_one: bool,
    /// Reading stops once the chunks keep this much memory alive.
    pub max_pinned_bytes: usize,
    /// Whether `max_pinned_bytes` is a hard limit, because the caller was granted only that much memory.
    /// Batches are then copied out of a buffer that is too large, and a first batch that is too large is not
    /// read: see [`Records::wanted_bytes`].
    pub is_pinned_limit_strict: bool,
    pub pattern: ReadPattern,
}

/// What the reader will ask for next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadPattern {
    /// The batches that follow.
    Sequential,
    /// Those too, but perhaps first some of these again. They stay cached until `Log::release_cached`.
    Overlapping,
    /// Like `Overlapping`, but the batches that follow are of no use.
    Scattered,
}

impl ReadLimits {
    /// For the broker's own passes over a log.
    pub const STEP: Self = Self {
        max_bytes: STEP_BYTES,
        at_least_one: true,
        max_pinned_bytes: 4 * STEP_BYTES,
        is_pinned_limit_strict: false,
        pattern: ReadPattern::Sequential,
    };
}

#[derive(Default)]
pub struct Records {
    /// Each holds whole batches.
    pub chunks: Vec<Bytes>,
    pub size_bytes: usize,
    /// The size of the buffers that the chunks are part of.
    pub pinned_bytes: usize,
    /// The size of a first batch that was left out because the grant is too small; else 0.
    pub wanted_bytes: usize,
    /// The offset at which the next read continues.
    pub next: Offset,
    /// The aborted transactions among the batches. Only a `read_committed` read fills this in.
    pub aborted: Vec<AbortedTxn>,
    pub(super) came_from_disk: bool,
}

impl Records {
    pub fn empty_at(next: Offset) -> Self {
        Self { next, ..Self::default() }
    }

    /// `chunk` holds whole batches, and is a buffer of its own.
    pub fn of_chunk(chunk: Bytes, next: Offset) -> Self {
        Self {
            size_bytes: chunk.len(),
            pinned_bytes: chunk.len(),
            chunks: vec![chunk],
            ..Self::empty_at(next)
        }
    }

    /// Drops the batches that reach past `end`.
    pub fn cut_at(&mut self, end: Offset) {
        while self.next > end
            && let Some(last) = self.chunks.pop()
        {
            let kept = verified_batches(&last).take_while(|(batch, _)| batch.next_offset() <= end);
            let kept_bytes: usize = kept.map(|(_, batch)| batch.len()).sum();
            self.size_bytes -= last.len() - kept_bytes;
            if kept_bytes > 0 {
                self.chunks.push(last.slice(..kept_bytes));
                break;
            }
        }
        self.next = self.next.min(end);
    }

    pub(super) fn needs_first_batch(&self, limits: ReadLimits) -> bool {
        self.chunks.is_empty() && limits.at_least_one
    }

    /// What is left of the grant.
    fn unpinned_bytes(&self, limits: ReadLimits) -> usize {
        if limits.is_pinned_limit_strict {
            limits.max_pinned_bytes.saturating_sub(self.pinned_bytes)
        } else {
            usize::MAX
        }
    }

    fn remaining_bytes(&self, limits: ReadLimits) -> usize {
        limits.max_bytes.saturating_sub(self.size_bytes).min(self.unpinned_bytes(limits))
    }

    /// The size of the largest batch that could be added next.
    pub(super) fn max_batch_bytes(&self, limits: ReadLimits) -> usize {
        if self.needs_first_batch(limits) {
            self.unpinned_bytes(limits)
        } else {
            self.remaining_bytes(limits)
        }
    }

    pub(super) fn can_take_more(&self, limits: ReadLimits) -> bool {
        self.needs_first_batch(limits)
            || self.size_bytes < limits.max_bytes
                && self.pinned_bytes < limits.max_pinned_bytes
                && self.chunks.len() < MAX_CHUNKS
    }

    /// Adds the run's batches from `next` on, as far as they fit. Returns whether all did.
    pub(super) fn take(&mut self, run: &BatchRun, limits: ReadLimits) -> bool {
        let (batches, remaining_bytes, unpinned_bytes) =
            (run.batches(), self.remaining_bytes(limits), self.unpinned_bytes(limits));
        let (mut start, mut end) = (0, 0);
        if !run.is_from_disk && run.first == self.next && batches.len() <= remaining_bytes {
            end = batches.len();
        }
        for (header, batch) in verified_batches(&batches[end..]) {
            let is_required = self.needs_first_batch(limits) && start == end;
            if header.next_offset() <= self.next {
                start += batch.len();
            } else if is_required && batch.len() > unpinned_bytes {
                self.wanted_bytes = batch.len();
                break;
            } else if is_required || end - start + batch.len() <= remaining_bytes {
                self.next = header.next_offset();
            } else {
                break;
            }
            end += batch.len();
        }
        if end > start {
            let (chunk, pinned_bytes) = match run.weight_bytes() {
                weight_bytes if weight_bytes <= unpinned_bytes => (batches.slice(start..end), weight_bytes),
                _ => (Bytes::copy_from_slice(&batches[start..end]), end - start),
            };
            self.chunks.push(chunk);
            self.size_bytes += end - start;
            self.pinned_bytes += pinned_bytes;
        }
        self.came_from_disk = run.is_from_disk;
        if end == batches.len() {
            self.next = run.next;
        }
        end == batches.len()
    }
}
