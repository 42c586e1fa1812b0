//! The write buffer: small appends that are in the shard's write-ahead log but not yet in the segment's file.
//!
//! Buffered batches are acknowledged, are read from memory, and count towards the segment's size. `flush`
//! writes them to the segment's file while appends continue. Until that file is synced too, a [`WalFilePin`]
//! keeps their write-ahead file from being overwritten.
//!
//! An append copies its batches once, into the write-ahead frame, and the write buffer keeps that frame unless it or
//! the append is very small, or many logs compete for memory. Batches get memory of their own when they are first read,
//! since a reader would otherwise keep a whole frame for each.

use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::rc::{Rc, Weak};

use bytes::Bytes;

use super::append::AppendPlan;
use crate::config::Durability;
use crate::protocol::types::Offset;
use crate::runtime::io::{BLOCK_BYTES, Permit, align_up};
use crate::storage::log::file_names::FileKind;
use crate::storage::log::manager::batch_cache::{BatchRun, SegmentPosition};
use crate::storage::log::segment::Segment;
use crate::storage::log::wal::{FrameBuffer, NewEntry, Wal, WalFilePin, WrittenEntries};
use crate::storage::log::{Log, LogError};

/// A write buffer of this size is flushed, since such a write has little overhead. At twice this size,
/// appends bypass the write-ahead log and flush the buffer themselves.
pub(super) const FLUSH_THRESHOLD_BYTES: usize = 256 << 10;
/// The memory that a buffered run takes in addition to its batches.
const RUN_OVERHEAD_BYTES: usize = 192;
/// A smaller run is copied out of its frame at once. That takes next to no time, and a slow partition would
/// otherwise keep frames until memory is short, and then be flushed a few bytes at a time.
const MIN_FRAMED_RUN_BYTES: usize = 1 << 10;
/// The memory of a smaller frame is largely padding and alignment.
const MIN_KEPT_FRAME_BYTES: usize = 32 << 10;
/// More logs than this fill the memory before their buffers are large enough to flush. A frame is freed only by the
/// last of its logs, so they would all have to flush at once.
const MAX_LOGS_KEEPING_FRAMES: usize = 64;

/// What a log needs in order to use the write-ahead log.
pub struct WalLink {
    pub(super) wal: Rc<Wal>,
    pub(super) log: Weak<Log>,
    dir_name: Bytes,
}

pub struct BufferedRun {
    pub run: BatchRun,
    /// The write-ahead frame, while `run` is a slice of it.
    pub(in crate::storage::log) frame: Option<Rc<FrameBuffer>>,
    /// Charges the run's memory to the cache. The frame has a charge of its own.
    charge: Permit,
    /// For the first run: the bytes before it in its block, which a flush would otherwise read from the disk.
    pub(super) partial_block: Option<(Bytes, Permit)>,
}

#[derive(Default)]
pub struct WriteBuffer {
    /// The last one ends at the log end offset.
    pub runs: VecDeque<BufferedRun>,
    size_bytes: usize,
    /// How many runs have been flushed since the log was opened.
    pub flushed_count: u64,
    /// One pin for each write-ahead file, with the value of `flushed_count` once that file's last run is flushed.
    pub(super) pins: VecDeque<(WalFilePin, u64)>,
    pub(super) is_queued: bool,
    pub(super) is_flushing: bool,
}

impl WriteBuffer {
    pub(super) fn weight_bytes(&self) -> usize {
        self.size_bytes + self.runs.len() * RUN_OVERHEAD_BYTES
    }

    pub(super) fn join_flush_queue(&mut self, wal: &Wal, log: &Weak<Log>) {
        if !self.runs.is_empty() && !std::mem::replace(&mut self.is_queued, true) {
            wal.flush_queue.logs.borrow_mut().push_back(log.clone());
        }
    }

    /// Releases the pins that only the first `count` runs needed.
    pub fn release_pins(&mut self, count: u64) {
        while let Some((pin, _)) = self.pins.pop_front_if(|(_, last)| *last <= count) {
            pin.release();
        }
    }
}

impl Log {
    /// From now on, small appends go through `wal`. The partition directory must be in the directory of `wal`.
    pub fn attach_wal(self: &Rc<Self>, wal: &Rc<Wal>) {
        let dir_name = Bytes::copy_from_slice(self.dir.file_name().unwrap_or_default().as_bytes());
        self.wal_link.get_or_init(|| WalLink { wal: wal.clone(), log: Rc::downgrade(self), dir_name });
    }

    /// Stores `plan` in the write-ahead log and the write buffer. Returns false if it must go straight to the
    /// segment instead. The caller holds `append_lock`.
    pub(in crate::storage) async fn append_to_write_buffer(
        &self,
        plan: &AppendPlan,
    ) -> Result<bool, LogError> {
        let must_be_durable = self.config.get().durability == Durability::Fsync;
        let Some(link) =
            self.wal_link.get().filter(|link| self.may_buffer(link, plan.size_bytes, must_be_durable))
        else {
            return Ok(false);
        };
        if !self.has_synced_allocation(plan.size_bytes) {
            let segment = self.active();
            Box::pin(self.preallocate_and_sync(&segment, align_up(segment.size_bytes() + plan.size_bytes)))
                .await?;
        }
        let entry = self.wal_entry(link, plan);
        let entry_bytes = entry.size_bytes();
        // After any error here, even a full disk, the entry may be on the disk.
        let appended = link.wal.append(vec![entry], must_be_durable).await;
        let Some(written) = appended.map_err(|error| self.go_offline(error.into()))? else {
            return Ok(false);
        };
        self.buffer_appended(plan, &written, entry_bytes, must_be_durable);
        written.pin.release();
        Ok(true)
    }

    pub(super) fn may_buffer(&self, link: &WalLink, size_bytes: u64, must_be_durable: bool) -> bool {
        let state = self.state.borrow();
        link.wal.accepts(size_bytes)
            && state.checkpoint.wal_nonce != 0
            // A durable batch is useless if a power cut can lose a batch before it.
            && !(must_be_durable && state.has_nondurable_batches)
            && state.write_buffer.weight_bytes() < 2 * FLUSH_THRESHOLD_BYTES
            && self.manager.cache.borrow().has_write_buffer_capacity(size_bytes as usize + RUN_OVERHEAD_BYTES)
    }

    pub(super) fn has_synced_allocation(&self, more_bytes: u64) -> bool {
        let state = self.state.borrow();
        state.synced_allocation_bytes >= align_up(state.active().size_bytes() + more_bytes)
    }

    pub(super) fn wal_entry(&self, link: &WalLink, plan: &AppendPlan) -> NewEntry {
        let state = self.state.borrow();
        NewEntry {
            dir_name: link.dir_name.clone(),
            nonce: state.checkpoint.wal_nonce,
            segment: state.active().base,
            position: state.active().size_bytes(),
            next: plan.next_offset().unwrap_or(state.end),
            batches: plan.batches.clone(),
        }
    }

    /// Makes `plan` visible once the write-ahead log has it. Its entry ends `entry_end` bytes into
    /// `written`.
    pub(super) fn buffer_appended(
        &self,
        plan: &AppendPlan,
        written: &WrittenEntries,
        entry_end: usize,
        is_durable: bool,
    ) {
        let link = self.wal_link.get().expect("only a log with a write-ahead log gets a pin");
        let (segment, first) = (self.active(), self.end_offset());
        self.publish(&segment, plan, is_durable);
        let end = written.start + entry_end;
        let run = BatchRun {
            first,
            next: self.end_offset(),
            buffer: written.frame.bytes.slice(end - plan.size_bytes as usize..end),
            batches_start: 0,
            slack_bytes: 0,
            end: SegmentPosition { segment: segment.id, position: segment.size_bytes() },
            is_from_disk: false,
            cached_at: self.manager.io.recent(),
        };
        self.push_buffered_run(link, written.pin.another(), self.hold_in_memory(link, run, &written.frame));
        if self.state.borrow().write_buffer.runs.len() == 1 {
            self.keep_partial_block();
        }
        self.schedule_flushes(link);
    }

    /// Copies what precedes the write buffer in its first block. Where many logs are busy, the tail cache has dropped
    /// that by the next flush.
    pub(super) fn keep_partial_block(&self) {
        let (runs, mut cache) =
            (&mut self.state.borrow_mut().write_buffer.runs, self.manager.cache.borrow_mut());
        let Some(BufferedRun { run, partial_block, .. }) = runs.front_mut() else { return };
        let start = SegmentPosition { position: run.end.position - run.buffer.len() as u64, ..run.end };
        *partial_block = cache
            .partial_block(self.id, run.first, start)
            .map(|bytes| (Bytes::copy_from_slice(&bytes), cache.charge_write_buffer(bytes.len())));
    }

    /// `run` is a slice of `frame`.
    fn hold_in_memory(&self, link: &WalLink, mut run: BatchRun, frame: &Rc<FrameBuffer>) -> BufferedRun {
        let mut cache = self.manager.cache.borrow_mut();
        let keeps_frame = run.buffer.len() >= MIN_FRAMED_RUN_BYTES
            && frame.bytes.len() >= MIN_KEPT_FRAME_BYTES
            && (frame.charge.get().is_some()
                || link.wal.flush_queue.logs.borrow().len() <= MAX_LOGS_KEEPING_FRAMES
                    && cache.has_capacity_for_frame(frame.bytes.len()));
        if !keeps_frame {
            run.buffer = Bytes::copy_from_slice(&run.buffer);
            let charge = cache.charge_write_buffer(run.buffer.len() + RUN_OVERHEAD_BYTES);
            return BufferedRun { run, frame: None, charge, partial_block: None };
        }
        frame.charge.get_or_init(|| cache.charge_write_buffer(frame.bytes.len() + BLOCK_BYTES));
        let charge = cache.charge_write_buffer(RUN_OVERHEAD_BYTES);
        BufferedRun { run, frame: Some(frame.clone()), charge, partial_block: None }
    }

    /// A run that keeps no frame alive. Later readers share its copy, unless memory is short.
    fn for_reader(&self, buffered: &mut BufferedRun) -> BatchRun {
        if buffered.frame.is_none() {
            return buffered.run.clone();
        }
        let run = BatchRun { buffer: Bytes::copy_from_slice(&buffered.run.buffer), ..buffered.run };
        let mut cache = self.manager.cache.borrow_mut();
        if cache.has_write_buffer_capacity(run.buffer.len()) {
            buffered.charge = cache.charge_write_buffer(run.buffer.len() + RUN_OVERHEAD_BYTES);
            (buffered.run, buffered.frame) = (run.clone(), None);
        }
        run
    }

    /// Preallocates and syncs the space, so that neither a flush nor a replay needs free space.
    async fn preallocate_and_sync(&self, segment: &Segment, needed_bytes: u64) -> Result<(), LogError> {
        let file = self.manager.segment_file(&self.dir, segment, FileKind::Log).await?;
        if let Err(error) = self.allocate(&file, needed_bytes).await {
            let _file_lock = self.file_lock.acquire(1).await;
            self.roll_back(&file, segment.size_bytes(), &error).await;
            return Err(error.into());
        }
        file.sync().await?;
        let mut state = self.state.borrow_mut();
        state.synced_allocation_bytes = state.allocated_bytes;
        Ok(())
    }

    /// Holds `pin` until the run is flushed and synced.
    fn push_buffered_run(&self, link: &WalLink, pin: WalFilePin, buffered: BufferedRun) {
        let write_buffer = &mut self.state.borrow_mut().write_buffer;
        write_buffer.size_bytes += buffered.run.buffer.len();
        write_buffer.runs.push_back(buffered);
        match write_buffer.pins.pop_back_if(|(held, _)| held.file_id() == pin.file_id()) {
            Some((held, _)) => held.release(),
            None => pin.register_holder(link.log.clone()),
        }
        write_buffer.pins.push_back((pin, write_buffer.flushed_count + write_buffer.runs.len() as u64));
        write_buffer.join_flush_queue(&link.wal, &link.log);
    }

    pub(in crate::storage) fn first_buffered_offset(&self) -> Option<Offset> {
        self.state.borrow().write_buffer.runs.front().map(|it| it.run.first)
    }

    /// Drops the first `count` runs, which are in the file now. A closed or offline log has dropped them already.
    pub(in crate::storage) fn mark_flushed(&self, count: usize) {
        if self.health().is_ok() {
            self.state.borrow_mut().write_buffer.flushed_count += count as u64;
            self.drop_buffered_runs(count);
        }
    }

    pub(in crate::storage) fn drop_buffered_runs(&self, count: usize) {
        let write_buffer = &mut self.state.borrow_mut().write_buffer;
        let count = count.min(write_buffer.runs.len());
        let size_bytes: usize = write_buffer.runs.drain(..count).map(|it| it.run.buffer.len()).sum();
        write_buffer.size_bytes -= size_bytes;
        // An idle partition holds no buffer.
        if write_buffer.runs.is_empty() {
            write_buffer.runs.shrink_to_fit();
        }
    }

    /// How many of the segment's bytes are in its file, rather than in the write buffer.
    pub(in crate::storage) fn flushed_bytes(&self, segment: &Segment) -> u64 {
        let state = self.state.borrow();
        let is_active = state.active().id == segment.id;
        segment.size_bytes() - if is_active { state.write_buffer.size_bytes as u64 } else { 0 }
    }

    /// The buffered run that holds `offset`.
    pub(in crate::storage) fn buffered_run_at(&self, offset: Offset) -> Option<BatchRun> {
        let runs = &mut self.state.borrow_mut().write_buffer.runs;
        let buffered = runs.get_mut(runs.partition_point(|it| it.run.next <= offset))?;
        (buffered.run.first <= offset).then(|| self.for_reader(buffered))
    }

    /// The buffered run that starts at `cursor`.
    pub(in crate::storage) fn buffered_run_from(&self, cursor: SegmentPosition) -> Option<BatchRun> {
        let runs = &mut self.state.borrow_mut().write_buffer.runs;
        let buffered = runs.get_mut(runs.partition_point(|it| it.run.end.position <= cursor.position))?;
        let end = SegmentPosition { position: cursor.position + buffered.run.buffer.len() as u64, ..cursor };
        (buffered.run.end == end).then(|| self.for_reader(buffered))
    }
}
