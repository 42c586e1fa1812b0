//! The stored form of a block: a batch with one record, whose key is the lowest and the highest position,
//! big-endian.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

use crate::protocol::record::{self, BatchBuilder, BatchHeader, Codec, Inflater, VerifiedBatch};
use crate::protocol::types::{Error, ErrorCode, Offset};
use crate::storage::log::Records;

/// A committed block.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Block {
    /// The first position that it holds.
    pub lowest_position: u64,
    /// The last position that it holds.
    pub highest_position: u64,
    /// The block's bytes, as they were appended.
    pub data: Bytes,
}

/// A block that is ready to be written.
pub struct EncodedBlock {
    pub(super) lowest: u64,
    pub(super) highest: u64,
    pub(super) batch: VerifiedBatch,
}

impl EncodedBlock {
    pub fn new(lowest: u64, highest: u64, data: &[u8], now_ms: i64) -> Result<Self, Error> {
        if lowest > highest {
            let message = format!("the lowest position, {lowest}, is above the highest, {highest}");
            return Err(Error::new(ErrorCode::InvalidRecord, message));
        }
        let mut batch = BatchBuilder::new(Codec::None);
        batch.push(now_ms, Some([lowest, highest].map(u64::to_be_bytes).as_flattened()), Some(data), &[]);
        let batch = batch.finish().map_err(|error| Error::new(ErrorCode::MessageTooLarge, error))?;
        Ok(Self { lowest, highest, batch })
    }
}

/// The blocks from one read of the log. [`Self::take`] copies each block, so that it does not keep a cache
/// buffer alive.
pub struct BlockBuffer {
    chunks: VecDeque<Bytes>,
    /// The offset of the block to take or read next.
    pub offset: Offset,
}

impl BlockBuffer {
    pub(super) fn new(offset: Offset, records: Records) -> Self {
        let mut blocks = Self { chunks: records.chunks.into(), offset };
        blocks.skip_empty_batches();
        blocks
    }

    /// Skips empty batches, which stand for lost blocks that an operator chose to skip.
    fn skip_empty_batches(&mut self) {
        while let Some(Ok(header)) = self.chunks.front().map(|chunk| BatchHeader::parse(chunk))
            && header.record_count == 0
        {
            self.advance(header.size_bytes, header.next_offset());
        }
    }

    fn advance(&mut self, size_bytes: usize, next: Offset) {
        self.chunks[0].advance(size_bytes);
        self.chunks.pop_front_if(|chunk| chunk.is_empty());
        self.offset = next;
    }

    pub fn none_at(offset: Offset) -> Self {
        Self { chunks: VecDeque::new(), offset }
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn take(&mut self) -> Result<Option<Block>, Error> {
        let block = self.with_first_block(|lowest_position, highest_position, data| Block {
            lowest_position,
            highest_position,
            data: Bytes::copy_from_slice(data),
        })?;
        let Some((block, size_bytes)) = block else { return Ok(None) };
        self.advance(size_bytes, Offset(self.offset.0 + 1));
        self.skip_empty_batches();
        Ok(Some(block))
    }

    /// The lowest and the highest position of the first block.
    pub(super) fn positions(&self) -> Result<(u64, u64), Error> {
        let first = self.with_first_block(|lowest, highest, _| (lowest, highest))?;
        first.map(|(positions, _)| positions).ok_or_else(|| self.no_block())
    }

    /// Calls `at` with the first block's positions and data. Also returns that block's size in the log.
    fn with_first_block<T>(
        &self,
        at: impl FnOnce(u64, u64, &[u8]) -> T,
    ) -> Result<Option<(T, usize)>, Error> {
        let (Some(chunk), mut inflater) = (self.chunks.front(), Inflater::default()) else { return Ok(None) };
        let decode = || {
            let header = BatchHeader::parse(chunk).ok().filter(|header| header.record_count == 1)?;
            let record = record::records(chunk, &mut inflater, 0).ok()?.next()?.ok()?;
            let (&[lowest, highest], []) = record.key?.as_chunks() else { return None };
            let data = record.value.filter(|_| record.offset == self.offset)?;
            Some((at(u64::from_be_bytes(lowest), u64::from_be_bytes(highest), data), header.size_bytes))
        };
        decode().map(Some).ok_or_else(|| self.no_block())
    }

    fn no_block(&self) -> Error {
        Error::new(ErrorCode::CorruptMessage, format!("offset {} holds no block", self.offset))
    }
}
