//! Writing at the end of the active file. Batches are copied into one aligned buffer, which goes to the disk
//! and then joins the tail cache. Callers hold `filing`.

use std::rc::Rc;

use bytes::Bytes;

use super::append::Plan;
use super::cache::{Cursor, Run};
use super::error::Damage;
use super::names::Kind;
use super::segment::Segment;
use super::{Log, LogError, MAX_UNSYNCED_BYTES};
use crate::protocol::types::Offset;
use crate::runtime::io::{AlignedBuf, File, FileError, align_down};

/// Half of what may be unsynced; earlier writes with `durability=write` may take the other half.
const MAX_WRITE_BYTES: usize = MAX_UNSYNCED_BYTES as usize / 2;

/// Whole blocks, and the batches that are in them.
pub(super) struct Write {
    pub file: Rc<File>,
    pub run: Run,
    position: u64,
    blocks: Bytes,
    deferred_runs: usize,
}

impl Log {
    /// Lays out all that is deferred, and then `plan`. `first` is the first offset that the file lacks.
    pub(super) async fn prepare_write(&self, first: Offset, plan: &Plan) -> Result<Write, LogError> {
        let segment = self.active();
        let (file, start) =
            (self.store.file(&self.dir, &segment, Kind::Log).await?, self.filed_bytes(&segment));
        let partial_block = self.partial_block(&segment, &file, first, start).await?;
        self.health()?;
        let (position, end) = (align_down(start), segment.size_bytes() + plan.size_bytes);
        let (len, deferred) = ((end - position) as usize, &self.state.borrow().deferred.runs);
        let mut buffer = AlignedBuf::with_capacity(len);
        buffer.extend_from_slice(&partial_block);
        deferred.iter().for_each(|run| buffer.extend_from_slice(&run.buffer));
        plan.copy_to(|piece| buffer.extend_from_slice(piece));
        let blocks = buffer.freeze_padded();
        let run = Run {
            first,
            next: plan.next_offset().unwrap_or(self.end_offset()),
            buffer: blocks.slice(..len),
            batches_at: partial_block.len(),
            end: Cursor { segment: segment.id, position: end },
            slack_bytes: 0,
            was_read: false,
            since: self.store.io.now(),
        };
        Ok(Write { file, run, position, blocks, deferred_runs: deferred.len() })
    }

    /// What precedes `position` in its block, which a write there has to write again. `offset` comes next.
    async fn partial_block(
        &self,
        segment: &Segment,
        file: &File,
        offset: Offset,
        position: u64,
    ) -> Result<Bytes, LogError> {
        let (start, end) = (align_down(position), Cursor { segment: segment.id, position });
        let len = (position - start) as usize;
        if len == 0 {
            return Ok(Bytes::new());
        }
        if let Some(cached) = self.store.cache.borrow().last_written(self.id, offset, end, len) {
            return Ok(cached);
        }
        let read = file.read_at(start, len).await?;
        if read.len() < len {
            return Err(self.damaged(segment, start + read.len() as u64, Damage::Changed));
        }
        Ok(read)
    }

    pub(super) async fn write_blocks(&self, write: &Write, must_be_durable: bool) -> Result<(), FileError> {
        let Write { file, position, blocks, .. } = write;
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

    /// The file has the batches now, so they pass from the deferred runs to the tail cache.
    pub(super) fn finish_write(&self, written: Write) {
        self.note_filed(written.deferred_runs);
        self.store.cache.borrow_mut().insert(self.id, written.run);
    }
}
