//! Reading batches by offset. What comes back are slices of the buffers that the disk wrote or read.

use std::rc::Rc;

use bytes::Bytes;

use super::cache::{Cursor, Run};
use super::error::Damage;
use super::names::Kind;
use super::placement::Oddities;
use super::scan::{Expected, STEP_BYTES, Scanner, Step, sound_batches};
use super::segment::Segment;
use super::{Aborted, Log, LogError};
use crate::protocol::types::Offset;
use crate::runtime::metrics::Counter;

const MIN_DISK_READ_BYTES: usize = 128 << 10;
const MAX_DISK_READ_BYTES: usize = 2 << 20;
/// One vectored write's worth.
const MAX_CHUNKS: usize = 1024;

#[derive(Clone, Copy)]
pub struct ReadLimits {
    pub max_bytes: usize,
    /// Whether the first batch comes whole even if it exceeds `max_bytes`.
    pub at_least_one: bool,
    /// Reading stops once the chunks keep this much memory alive.
    pub max_pinned_bytes: usize,
    /// Whether that is all the memory that the caller was granted. Batches are then copied out of a buffer that
    /// is too large, and a first batch that is too large is not read: see [`Records::wanted_bytes`].
    pub is_granted: bool,
}

impl ReadLimits {
    /// For the broker's own passes over a log.
    pub const STEP: Self = Self {
        max_bytes: STEP_BYTES,
        at_least_one: true,
        max_pinned_bytes: 4 * STEP_BYTES,
        is_granted: false,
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
    /// Where to carry on.
    pub next: Offset,
    /// The aborted transactions among the batches, after [`Log::read_stable`].
    pub aborted: Vec<Aborted>,
    came_from_disk: bool,
}

/// What to read from the disk.
#[derive(Clone, Copy)]
struct Load {
    wanted_bytes: usize,
    /// A longer first batch is of no use, so only its size is found out.
    max_batch_bytes: usize,
}

enum Loaded {
    Run(Run),
    TooLong { size_bytes: usize },
}

impl Log {
    /// The batches from the one that holds `offset`. After a read from disk, the next one starts at once.
    pub async fn read(self: &Rc<Self>, offset: Offset, limits: ReadLimits) -> Result<Records, LogError> {
        let records = self.read_once(offset, limits).await?;
        if records.came_from_disk && records.size_bytes > 0 {
            self.read_ahead(records.next, disk_read_bytes(limits));
        }
        Ok(records)
    }

    /// With no read ahead.
    pub async fn read_once(&self, offset: Offset, limits: ReadLimits) -> Result<Records, LogError> {
        loop {
            let truncations = self.state.borrow().truncations;
            let records = self.gather(offset, limits).await;
            if self.state.borrow().truncations == truncations {
                return records;
            }
        }
    }

    async fn gather(&self, offset: Offset, limits: ReadLimits) -> Result<Records, LogError> {
        self.check_range(offset, self.start_offset())?;
        let (end, mut records) = (self.end_offset(), Records { next: offset, ..Records::default() });
        while records.next < end && records.has_room(limits) {
            let run = match self.run_in_memory(records.next) {
                Some(run) => run,
                // What the disk has given is not kept waiting for more.
                None if records.came_from_disk && records.size_bytes >= disk_read_bytes(limits) / 2 => break,
                None => match self.run_from_disk(records.next, records.next_load(limits)).await {
                    // Retention has overtaken this read, but what it has is good.
                    Err(LogError::OutOfRange { .. }) if !records.chunks.is_empty() => break,
                    Err(error) => return Err(error),
                    Ok(Loaded::Run(run)) => run,
                    Ok(Loaded::TooLong { size_bytes }) => {
                        records.wanted_bytes = if records.is_owed_one(limits) { size_bytes } else { 0 };
                        break;
                    }
                },
            };
            self.store
                .io
                .metrics()
                .add(if run.was_read { Counter::CacheMisses } else { Counter::CacheHits }, 1);
            if !records.take(&run, limits) {
                break;
            }
            if run.was_read {
                self.store.cache.borrow_mut().release(self.id, &run);
            }
        }
        Ok(records)
    }

    fn run_in_memory(&self, offset: Offset) -> Option<Run> {
        self.deferred_run_at(offset).or_else(|| self.store.cache.borrow().run_at(self.id, offset))
    }

    fn read_ahead(self: &Rc<Self>, from: Offset, wanted_bytes: usize) {
        let offset = self.run_in_memory(from).map_or(from, |run| run.next);
        let room_bytes = self.store.cache.borrow().room_to_read_ahead();
        let is_wanted =
            offset < self.end_offset() && self.run_in_memory(offset).is_none() && room_bytes >= wanted_bytes;
        if is_wanted && self.state.borrow_mut().loading.insert(offset) {
            let log = self.clone();
            self.store.io.spawn("read-ahead", async move {
                // The reader who gets this far meets any error again.
                let _ = log.load(offset, Load { wanted_bytes, max_batch_bytes: room_bytes }).await;
                log.state.borrow_mut().loading.remove(&offset);
                log.loaded.raise();
            });
        }
    }

    async fn run_from_disk(&self, offset: Offset, load: Load) -> Result<Loaded, LogError> {
        self.loaded.until(|| !self.state.borrow().loading.contains(&offset)).await;
        match self.run_in_memory(offset) {
            Some(run) => Ok(Loaded::Run(run)),
            None => self.load(offset, load).await,
        }
    }

    /// Reads and caches the run at `offset`.
    async fn load(&self, offset: Offset, load: Load) -> Result<Loaded, LogError> {
        let mut is_reindexed = false;
        loop {
            self.check_range(offset, self.start_offset())?;
            // A truncation has overtaken this read, and left nothing here to find.
            if offset == self.end_offset() {
                return Err(LogError::OutOfRange { offset, start: self.start_offset(), end: offset });
            }
            // After a truncation, the offset may belong to a batch that the file has yet to get.
            if let Some(run) = self.deferred_run_at(offset) {
                return Ok(Loaded::Run(run));
            }
            let segment = self.segment_at(offset);
            let error = match self.read_segment(&segment, offset, load).await {
                _ if segment.is_retired() => {
                    self.await_successor().await?;
                    continue;
                }
                Ok(loaded) => {
                    if let Loaded::Run(run) = &loaded {
                        self.store.cache.borrow_mut().insert(self.id, run.clone());
                    }
                    return Ok(loaded);
                }
                Err(error) => error,
            };
            if is_reindexed || !matches!(error, LogError::Damaged { .. }) {
                return Err(self.judge(error));
            }
            // The index may have rotted since it was checked. Only the batches themselves can convict.
            let _upkeep = self.upkeep.acquire(1).await;
            if !segment.is_retired() && self.health().is_ok() {
                self.reindex(&segment).await.map_err(|error| self.judge(error))?;
                is_reindexed = true;
            }
        }
    }

    /// Whoever retires a segment holds `upkeep` until the log is whole again.
    pub(super) async fn await_successor(&self) -> Result<(), LogError> {
        drop(self.upkeep.acquire(1).await);
        self.health()
    }

    async fn read_segment(&self, segment: &Segment, offset: Offset, load: Load) -> Result<Loaded, LogError> {
        let Load { wanted_bytes, max_batch_bytes } = load;
        let (position, expected) = self.locate(segment, offset).await?;
        // Ending where a batch does saves reading that batch twice.
        let reach = position + wanted_bytes.min(self.store.traffic.read_allowance()) as u64;
        let boundary = self.search_index(segment, Kind::Index, |entry| entry.value as u64 <= reach).await?;
        let boundary = boundary
            .map(|entry| entry.value as u64)
            .filter(|&at| at > position && reach < segment.size_bytes());
        let wanted_bytes = (boundary.unwrap_or(reach) - position) as usize;

        let turn = self.store.reads.acquire(1).await;
        let mut buffer_bytes = wanted_bytes.min(self.filed_bytes(segment).saturating_sub(position) as usize);
        let mut room = self.store.admit_read(buffer_bytes).await;
        let file = self.store.file(&self.dir, segment, Kind::Log).await?;
        let end_position = self.filed_bytes(segment);
        let mut scanner = Scanner { position, expected, end_position, ..self.scanner(segment, &file) };
        let segment_end = segment.indexer().summary.next;
        let mut seen = Oddities::default();
        loop {
            let (expected, left_bytes) = (scanner.expected, end_position.saturating_sub(scanner.position));
            let step = match scanner.step_in_buffer(u64::MAX, buffer_bytes).await? {
                Ok(step) => step,
                Err(long) if long.size_bytes > max_batch_bytes && long.next_offset() > offset => {
                    match scanner.disprove_long_batch(&long).await? {
                        Some(error) => Step::Fault(error.into()),
                        None => return Ok(Loaded::TooLong { size_bytes: long.size_bytes }),
                    }
                }
                Err(long) => {
                    // Given back first, or reads could wait for each other's room for ever.
                    drop(room);
                    room = self.store.admit_read(long.size_bytes).await;
                    buffer_bytes = long.size_bytes;
                    scanner.step_over(&long).await?
                }
            };
            match &step {
                Step::Batches(bytes) => self.note_oddities(expected, bytes, &mut seen),
                _ => seen.has_gap = true,
            }
            let (buffer, next) = match (step, scanner.expected) {
                (Step::Fault(damage), _) => return Err(self.damaged(segment, scanner.position, damage)),
                // Compaction removed the segment's last batches.
                (Step::End, _) if offset < scanner.gaps_end => (Bytes::new(), segment_end),
                (Step::End, _) => {
                    return Err(self.damaged(segment, scanner.position, Damage::Missing(offset)));
                }
                (Step::Batches(bytes), Expected::StartsAt(next)) if next > offset => (bytes, next),
                (Step::Batches(_), _) => {
                    buffer_bytes = buffer_bytes.min(wanted_bytes);
                    continue;
                }
            };
            drop((turn, room));
            if !segment.has_proven(seen) && !segment.is_retired() {
                // The proof may take long, and no buffer waits uncounted meanwhile.
                drop(buffer);
                self.prove_placement(segment, seen).await?;
                return Box::pin(self.read_segment(segment, offset, load)).await;
            }
            let end = Cursor { segment: segment.id, position: scanner.position };
            let slack_bytes = buffer_bytes.min(left_bytes as usize).saturating_sub(buffer.len());
            return Ok(Loaded::Run(Run {
                slack_bytes,
                first: offset,
                next,
                buffer,
                batches_at: 0,
                end,
                was_read: true,
                since: self.store.io.now(),
            }));
        }
    }

    /// A position at or shortly before the batch that holds `offset`, and what stands there.
    async fn locate(&self, segment: &Segment, offset: Offset) -> Result<(u64, Expected), LogError> {
        let cursor = self.store.cache.borrow_mut().cursor_at(self.id, offset);
        if let Some(cursor) = cursor.filter(|cursor| cursor.segment == segment.id) {
            return Ok((cursor.position, Expected::StartsAt(offset)));
        }
        let entry = self.search_index(segment, Kind::Index, |entry| entry.offset <= offset).await?;
        Ok(entry.map_or((0, Expected::StartsAt(segment.base)), |entry| {
            (entry.value as u64, Expected::EndsWith(entry.offset))
        }))
    }
}

fn disk_read_bytes(limits: ReadLimits) -> usize {
    limits.max_bytes.clamp(MIN_DISK_READ_BYTES, MAX_DISK_READ_BYTES)
}

impl Records {
    pub fn none_at(next: Offset) -> Self {
        Self { next, ..Self::default() }
    }

    /// Drops the batches that reach past `end`.
    pub fn cut_at(&mut self, end: Offset) {
        while self.next > end
            && let Some(last) = self.chunks.pop()
        {
            let kept = sound_batches(&last).take_while(|(batch, _)| batch.next_offset() <= end);
            let kept_bytes: usize = kept.map(|(_, batch)| batch.len()).sum();
            self.size_bytes -= last.len() - kept_bytes;
            if kept_bytes > 0 {
                self.chunks.push(last.slice(..kept_bytes));
                break;
            }
        }
        self.next = self.next.min(end);
    }

    fn is_owed_one(&self, limits: ReadLimits) -> bool {
        self.chunks.is_empty() && limits.at_least_one
    }

    /// What is left of the grant.
    fn spare_bytes(&self, limits: ReadLimits) -> usize {
        if limits.is_granted { limits.max_pinned_bytes.saturating_sub(self.pinned_bytes) } else { usize::MAX }
    }

    fn room_bytes(&self, limits: ReadLimits) -> usize {
        limits.max_bytes.saturating_sub(self.size_bytes).min(self.spare_bytes(limits))
    }

    fn next_load(&self, limits: ReadLimits) -> Load {
        let max_batch_bytes =
            if self.is_owed_one(limits) { self.spare_bytes(limits) } else { self.room_bytes(limits) };
        Load { wanted_bytes: disk_read_bytes(limits), max_batch_bytes }
    }

    fn has_room(&self, limits: ReadLimits) -> bool {
        self.is_owed_one(limits)
            || self.size_bytes < limits.max_bytes
                && self.pinned_bytes < limits.max_pinned_bytes
                && self.chunks.len() < MAX_CHUNKS
    }

    /// Adds the run's batches from `next` on, as far as they fit. Returns whether all did.
    fn take(&mut self, run: &Run, limits: ReadLimits) -> bool {
        let (batches, room_bytes, spare_bytes) =
            (run.batches(), self.room_bytes(limits), self.spare_bytes(limits));
        let (mut start, mut end) = (0, 0);
        if !run.was_read && run.first == self.next && batches.len() <= room_bytes {
            end = batches.len();
        }
        for (header, batch) in sound_batches(&batches[end..]) {
            let is_owed = self.is_owed_one(limits) && start == end;
            if header.next_offset() <= self.next {
                start += batch.len();
            } else if is_owed && batch.len() > spare_bytes {
                self.wanted_bytes = batch.len();
                break;
            } else if is_owed || end - start + batch.len() <= room_bytes {
                self.next = header.next_offset();
            } else {
                break;
            }
            end += batch.len();
        }
        if end > start {
            let (chunk, pinned_bytes) = match run.weight_bytes() {
                weight_bytes if weight_bytes <= spare_bytes => (batches.slice(start..end), weight_bytes),
                _ => (Bytes::copy_from_slice(&batches[start..end]), end - start),
            };
            self.chunks.push(chunk);
            self.size_bytes += end - start;
            self.pinned_bytes += pinned_bytes;
        }
        self.came_from_disk = run.was_read;
        if end == batches.len() {
            self.next = run.next;
        }
        end == batches.len()
    }
}
