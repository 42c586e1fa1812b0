//! Reading batches: by offset here, by timestamp in `time_lookup`, in bulk in `sequential`, from the
//! bucket in `history`, and for consumers in `isolation`.
//!
//! A read returns slices of the buffers that were written to or read from the disk.

pub(super) mod history;
mod isolation;
mod records;
mod sequential;
pub mod time_lookup;

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
pub use records::{ReadLimits, ReadPattern, Records};

use super::error::Damage;
use super::file_names::FileKind;
use super::manager::batch_cache::{BatchRun, SegmentPosition};
use super::segment::Segment;
use super::segment::offset_epoch_check::OffsetEpochAnomalies;
use super::segment::scanner::{BatchScanner, ExpectedOffset, ScanStep};
use super::{Log, LogError};
use crate::protocol::types::Offset;
use crate::runtime::metrics::Counter;

const MIN_DISK_READ_BYTES: usize = 128 << 10;
const MIN_SCATTERED_READ_BYTES: usize = 16 << 10;
const MAX_DISK_READ_BYTES: usize = 2 << 20;

/// What to read from the disk.
#[derive(Clone, Copy)]
struct DiskRead {
    wanted_bytes: usize,
    /// If the first batch is longer than this, only its size is reported.
    max_batch_bytes: usize,
}

impl DiskRead {
    fn next_for(records: &Records, limits: ReadLimits) -> Self {
        Self { wanted_bytes: disk_read_bytes(limits), max_batch_bytes: records.max_batch_bytes(limits) }
    }
}

enum DiskReadResult {
    BatchRun(BatchRun),
    TooLong { size_bytes: usize },
}

impl Log {
    /// Reads batches, starting with the one that holds `offset`. A read from disk also starts a read-ahead.
    pub async fn read(self: &Rc<Self>, offset: Offset, limits: ReadLimits) -> Result<Records, LogError> {
        let records = self.read_without_read_ahead(offset, limits).await?;
        if records.came_from_disk && records.size_bytes > 0 && limits.pattern != ReadPattern::Scattered {
            self.read_ahead(records.next, disk_read_bytes(limits));
        }
        Ok(records)
    }

    /// Like [`Self::read`], but without read-ahead.
    pub async fn read_without_read_ahead(
        &self,
        offset: Offset,
        limits: ReadLimits,
    ) -> Result<Records, LogError> {
        loop {
            let truncations = self.state.borrow().truncations;
            let records = self.collect_batches(offset, limits).await;
            if self.state.borrow().truncations == truncations {
                return records;
            }
        }
    }

    async fn collect_batches(&self, offset: Offset, limits: ReadLimits) -> Result<Records, LogError> {
        self.check_range(offset, self.local_start_offset())?;
        let (end, mut records) = (self.end_offset(), Records::empty_at(offset));
        while records.next < end && records.can_take_more(limits) {
            let run = match self.run_in_memory(records.next) {
                Some(run) => run,
                // Return what one disk read gave, rather than wait for another.
                None if records.came_from_disk && records.size_bytes >= disk_read_bytes(limits) / 2 => break,
                None => match self.run_from_disk(records.next, DiskRead::next_for(&records, limits)).await {
                    // Retention removed the next offsets during this read, but the batches so far are valid.
                    Err(LogError::OutOfRange { .. }) if !records.chunks.is_empty() => break,
                    Err(error) => return Err(error),
                    Ok(DiskReadResult::BatchRun(run)) => run,
                    Ok(DiskReadResult::TooLong { size_bytes }) => {
                        records.wanted_bytes = if records.needs_first_batch(limits) { size_bytes } else { 0 };
                        break;
                    }
                },
            };
            self.manager
                .io
                .metrics()
                .add(if run.is_from_disk { Counter::CacheMisses } else { Counter::CacheHits }, 1);
            if !records.take(&run, limits) {
                break;
            }
            if run.is_from_disk && limits.pattern == ReadPattern::Sequential {
                self.manager.cache.borrow_mut().release(self.id, &run);
            }
        }
        Ok(records)
    }

    /// Frees what was read from the disk and ends within `passed`.
    pub fn release_cached(&self, passed: Range<Offset>) {
        self.manager.cache.borrow_mut().release_within(self.id, passed);
    }

    fn run_in_memory(&self, offset: Offset) -> Option<BatchRun> {
        self.buffered_run_at(offset).or_else(|| self.manager.cache.borrow().run_at(self.id, offset))
    }

    fn read_ahead(self: &Rc<Self>, from: Offset, wanted_bytes: usize) {
        let offset = self.run_in_memory(from).map_or(from, |run| run.next);
        let remaining_bytes = self.manager.cache.borrow().read_ahead_capacity();
        let is_wanted = offset < self.end_offset()
            && self.run_in_memory(offset).is_none()
            && remaining_bytes >= wanted_bytes;
        if is_wanted && self.state.borrow_mut().read_aheads.insert(offset) {
            let log = self.clone();
            self.manager.io.spawn("read-ahead", async move {
                // An error is ignored here, since the reader that reaches this offset gets it again.
                let _ = log.load(offset, DiskRead { wanted_bytes, max_batch_bytes: remaining_bytes }).await;
                log.state.borrow_mut().read_aheads.remove(&offset);
                log.read_ahead_done.raise();
            });
        }
    }

    async fn run_from_disk(&self, offset: Offset, load: DiskRead) -> Result<DiskReadResult, LogError> {
        self.read_ahead_done.until(|| !self.state.borrow().read_aheads.contains(&offset)).await;
        match self.run_in_memory(offset) {
            Some(run) => Ok(DiskReadResult::BatchRun(run)),
            None => self.load(offset, load).await,
        }
    }

    /// Reads and caches the run at `offset`.
    async fn load(&self, offset: Offset, load: DiskRead) -> Result<DiskReadResult, LogError> {
        let mut is_reindexed = false;
        loop {
            self.check_range(offset, self.local_start_offset())?;
            // The log was truncated to this offset during the read.
            if offset == self.end_offset() {
                return Err(LogError::OutOfRange { offset, start: self.local_start_offset(), end: offset });
            }
            // After a truncation, the offset may belong to a new batch that is still in the write buffer.
            if let Some(run) = self.buffered_run_at(offset) {
                return Ok(DiskReadResult::BatchRun(run));
            }
            let segment = self.segment_at(offset);
            let error = match self.read_segment(&segment, offset, load).await {
                _ if segment.is_retired() => {
                    self.wait_for_replacement().await?;
                    continue;
                }
                Ok(loaded) => {
                    if let DiskReadResult::BatchRun(run) = &loaded {
                        self.manager.cache.borrow_mut().insert(self.id, run.clone());
                    }
                    return Ok(loaded);
                }
                Err(error) => error,
            };
            if is_reindexed || !matches!(error, LogError::Damaged { .. }) {
                return Err(self.offline_if_fatal(error));
            }
            // The index may have been corrupted since it was verified. Rebuild it before blaming the segment.
            let _maintenance_lock = self.maintenance_lock.acquire(1).await;
            if !segment.is_retired() && self.health().is_ok() {
                self.reindex(&segment).await.map_err(|error| self.offline_if_fatal(error))?;
                is_reindexed = true;
            }
        }
    }

    /// Waits until a retired segment has been replaced. The task that retires one holds `maintenance_lock`
    /// until then.
    pub(super) async fn wait_for_replacement(&self) -> Result<(), LogError> {
        drop(self.maintenance_lock.acquire(1).await);
        self.health()
    }

    async fn read_segment(
        &self,
        segment: &Segment,
        offset: Offset,
        load: DiskRead,
    ) -> Result<DiskReadResult, LogError> {
        let DiskRead { wanted_bytes, max_batch_bytes } = load;
        let (position, expected) = self.locate(segment, offset).await?;
        // Ending where a batch does saves reading that batch twice.
        let reach = position + wanted_bytes.min(self.manager.read_throttle.read_allowance()) as u64;
        let boundary =
            self.search_index(segment, FileKind::Index, |entry| entry.value as u64 <= reach).await?;
        let boundary = boundary
            .map(|entry| entry.value as u64)
            .filter(|&at| at > position && reach < segment.size_bytes());
        let wanted_bytes = (boundary.unwrap_or(reach) - position) as usize;

        let permit = self.manager.read_permits.acquire(1).await;
        let mut buffer_bytes =
            wanted_bytes.min(self.flushed_bytes(segment).saturating_sub(position) as usize);
        let mut read_permit = self.manager.admit_read(buffer_bytes).await;
        let file = self.manager.segment_file(&self.dir, segment, FileKind::Log).await?;
        let end_position = self.flushed_bytes(segment);
        let mut scanner = BatchScanner { position, expected, end_position, ..self.scanner(segment, &file) };
        let segment_end = segment.indexer().summary.next;
        let mut seen = OffsetEpochAnomalies::default();
        loop {
            let (expected, left_bytes) = (scanner.expected, end_position.saturating_sub(scanner.position));
            let step = match scanner.step_in_buffer(u64::MAX, buffer_bytes).await? {
                Ok(step) => step,
                Err(long) if long.size_bytes > max_batch_bytes && long.next_offset() > offset => {
                    match scanner.check_long_batch_crc(&long).await? {
                        Some(error) => ScanStep::Fault(error.into()),
                        None => return Ok(DiskReadResult::TooLong { size_bytes: long.size_bytes }),
                    }
                }
                Err(long) => {
                    // Release the permit first, or reads could deadlock waiting for each other's memory.
                    drop(read_permit);
                    read_permit = self.manager.admit_read(long.size_bytes).await;
                    buffer_bytes = long.size_bytes;
                    scanner.read_long_batch(&long).await?
                }
            };
            match &step {
                ScanStep::Batches(bytes) => self.collect_anomalies(expected, bytes, &mut seen),
                _ => seen.has_gap = true,
            }
            let (buffer, next) = match (step, scanner.expected) {
                (ScanStep::Fault(damage), _) => return Err(self.damaged(segment, scanner.position, damage)),
                // Compaction removed the segment's last batches.
                (ScanStep::End, _) if offset < scanner.gaps_end => (Bytes::new(), segment_end),
                (ScanStep::End, _) => {
                    return Err(self.damaged(segment, scanner.position, Damage::Missing(offset)));
                }
                (ScanStep::Batches(bytes), ExpectedOffset::StartsAt(next)) if next > offset => (bytes, next),
                (ScanStep::Batches(_), _) => {
                    buffer_bytes = buffer_bytes.min(wanted_bytes);
                    continue;
                }
            };
            drop((permit, read_permit));
            if !segment.has_verified(seen) && !segment.is_retired() {
                // Verification may take long, and the buffer no longer counts against the memory limit.
                drop(buffer);
                self.verify_offsets_and_epochs(segment, seen).await?;
                return Box::pin(self.read_segment(segment, offset, load)).await;
            }
            let end = SegmentPosition { segment: segment.id, position: scanner.position };
            let slack_bytes = buffer_bytes.min(left_bytes as usize).saturating_sub(buffer.len());
            return Ok(DiskReadResult::BatchRun(BatchRun {
                slack_bytes,
                first: offset,
                next,
                buffer,
                batches_start: 0,
                end,
                is_from_disk: true,
                cached_at: self.manager.io.now(),
            }));
        }
    }

    /// A position at or shortly before the batch that holds `offset`, and the offset expected there.
    pub(in crate::storage::log) async fn locate(
        &self,
        segment: &Segment,
        offset: Offset,
    ) -> Result<(u64, ExpectedOffset), LogError> {
        let cursor = self.manager.cache.borrow_mut().cursor_at(self.id, offset);
        if let Some(cursor) = cursor.filter(|cursor| cursor.segment == segment.id) {
            return Ok((cursor.position, ExpectedOffset::StartsAt(offset)));
        }
        let entry = self.search_index(segment, FileKind::Index, |entry| entry.offset <= offset).await?;
        Ok(entry.map_or((0, ExpectedOffset::StartsAt(segment.base)), |entry| {
            (entry.value as u64, ExpectedOffset::EndsWith(entry.offset))
        }))
    }
}

fn disk_read_bytes(limits: ReadLimits) -> usize {
    let min_bytes =
        if limits.pattern == ReadPattern::Scattered { MIN_SCATTERED_READ_BYTES } else { MIN_DISK_READ_BYTES };
    limits.max_bytes.clamp(min_bytes, MAX_DISK_READ_BYTES)
}
