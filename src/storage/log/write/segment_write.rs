//! The write at the end of the active segment's file. Batches are copied into one aligned buffer, which is
//! written and then put in the tail cache. Callers hold `file_lock`.

use std::rc::Rc;

use bytes::Bytes;

use super::append::AppendPlan;
use crate::protocol::record::HEADER_BYTES;
use crate::protocol::types::Offset;
use crate::runtime::io::{AlignedBuf, File, FileError, align_down};
use crate::storage::log::error::Damage;
use crate::storage::log::file_names::FileKind;
use crate::storage::log::manager::batch_cache::{BatchRun, SegmentPosition};
use crate::storage::log::segment::Segment;
use crate::storage::log::wal::EntryBatches;
use crate::storage::log::{Log, LogError, MAX_UNSYNCED_BYTES};

/// Half of what may be unsynced; earlier writes with `durability=write` may take the other half.
const MAX_WRITE_BYTES: usize = MAX_UNSYNCED_BYTES as usize / 2;

/// Whole blocks, and the batches that are in them.
pub(in crate::storage) struct SegmentWrite {
    pub file: Rc<File>,
    pub run: BatchRun,
    position: u64,
    blocks: Bytes,
    buffered_run_count: usize,
}

impl Log {
    /// Copies the write buffer and then `plan` into blocks. `first` is the first offset that the file lacks.
    pub(in crate::storage) async fn prepare_write(
        &self,
        first: Offset,
        plan: &AppendPlan,
    ) -> Result<SegmentWrite, LogError> {
        let segment = self.active();
        let (file, start) = (
            self.manager.segment_file(&self.dir, &segment, FileKind::Log).await?,
            self.flushed_bytes(&segment),
        );
        let partial_block = self.partial_block(&segment, &file, first, start).await?;
        self.health()?;
        let (position, end) = (align_down(start), segment.size_bytes() + plan.size_bytes);
        let (len, write_buffer) = ((end - position) as usize, &self.state.borrow().write_buffer.runs);
        let terminator = &[0; HEADER_BYTES][..self.terminator_bytes(end)];
        let mut buffer = AlignedBuf::with_capacity(len + terminator.len());
        buffer.extend_from_slice(&partial_block);
        write_buffer.iter().for_each(|it| buffer.extend_from_slice(&it.run.buffer));
        plan.batches.copy_to(&mut buffer);
        buffer.extend_from_slice(terminator);
        let blocks = buffer.freeze_padded();
        let run = BatchRun {
            first,
            next: plan.next_offset().unwrap_or(self.end_offset()),
            buffer: blocks.slice(..len),
            batches_start: partial_block.len(),
            end: SegmentPosition { segment: segment.id, position: end },
            slack_bytes: 0,
            is_from_disk: false,
            cached_at: self.manager.io.recent(),
        };
        Ok(SegmentWrite { file, run, position, blocks, buffered_run_count: write_buffer.len() })
    }

    /// The bytes before `position` in its block, which a write there has to rewrite. `offset` starts at `position`.
    async fn partial_block(
        &self,
        segment: &Segment,
        file: &File,
        offset: Offset,
        position: u64,
    ) -> Result<Bytes, LogError> {
        let (start, end) = (align_down(position), SegmentPosition { segment: segment.id, position });
        let len = (position - start) as usize;
        if len == 0 {
            return Ok(Bytes::new());
        }
        let kept = self
            .state
            .borrow()
            .write_buffer
            .runs
            .front()
            .and_then(|it| Some(it.partial_block.as_ref()?.0.clone()));
        if let Some(block) = kept.or_else(|| self.manager.cache.borrow().partial_block(self.id, offset, end))
        {
            return Ok(block);
        }
        let read = file.read_at(start, len).await?;
        if read.len() < len {
            return Err(self.damaged(segment, start + read.len() as u64, Damage::Changed));
        }
        Ok(read)
    }

    /// Writes the blocks. Syncs them if `must_be_durable`, or to stay within [`MAX_UNSYNCED_BYTES`].
    pub(in crate::storage) async fn write_blocks(
        &self,
        write: &SegmentWrite,
        must_be_durable: bool,
    ) -> Result<(), FileError> {
        let SegmentWrite { file, position, blocks, .. } = write;
        for at in (0..blocks.len()).step_by(MAX_WRITE_BYTES) {
            let piece = blocks.slice(at..blocks.len().min(at + MAX_WRITE_BYTES));
            let earlier_bytes = self.state.borrow().unsynced_bytes;
            let mut unsynced_bytes = earlier_bytes + piece.len() as u64;
            if must_be_durable && earlier_bytes == 0 {
                file.write_durably_at(position + at as u64, piece).await?;
                continue;
            }
            file.write_at(position + at as u64, piece).await?;
            if must_be_durable || unsynced_bytes >= MAX_WRITE_BYTES as u64 || blocks.len() > MAX_WRITE_BYTES {
                file.sync().await?;
                unsynced_bytes = 0;
            }
            self.state.borrow_mut().unsynced_bytes = unsynced_bytes;
        }
        Ok(())
    }

    /// Moves the written batches from the write buffer to the tail cache.
    pub(in crate::storage) fn finish_write(&self, written: SegmentWrite) {
        self.mark_flushed(written.buffered_run_count);
        self.manager.cache.borrow_mut().insert(self.id, written.run);
        self.keep_partial_block();
    }
}
