//! Reads a segment's file as batches, verifying each batch's checksum and offsets.

use bytes::Bytes;

use crate::protocol::record::{self, BatchError, BatchHeader, CRC_INPUT_START, HEADER_BYTES};
use crate::protocol::types::Offset;
use crate::runtime::io::{File, FileError};
use crate::storage::log::error::Damage;

/// A step of a long scan: large enough for the disk, small enough not to hold up the shard.
pub const STEP_BYTES: usize = 1 << 20;
/// A longer batch has its checksum verified in steps before it is read whole, since its length may be corrupt.
const TRUSTED_LENGTH_BYTES: usize = 8 << 20;

pub struct BatchScanner<'a> {
    pub file: &'a File,
    pub position: u64,
    pub end_position: u64,
    pub expected: ExpectedOffset,
    /// Offsets in the segment lie below this.
    pub offset_limit: Offset,
    /// Batches that start up to here may leave a gap before them.
    pub gaps_end: Offset,
}

/// The offset that the next batch must have. Base offsets lie outside the checksum, so each is checked
/// against what came before.
#[derive(Clone, Copy)]
pub enum ExpectedOffset {
    StartsAt(Offset),
    /// An index entry gives only the last offset of its batch.
    EndsWith(Offset),
}

pub enum ScanStep {
    /// At least one whole, valid batch.
    Batches(Bytes),
    End,
    /// The scanner's position is the start of a bad batch.
    Fault(Damage),
}

impl BatchScanner<'_> {
    /// Reads about `wanted_bytes`, or one batch if that is more.
    pub async fn step(&mut self, wanted_bytes: usize) -> Result<ScanStep, FileError> {
        self.step_within(u64::MAX, wanted_bytes).await
    }

    /// Like [`Self::step`], for a file that holds only the first `flushed_bytes` of its segment.
    pub async fn step_within(
        &mut self,
        flushed_bytes: u64,
        wanted_bytes: usize,
    ) -> Result<ScanStep, FileError> {
        match self.step_in_buffer(flushed_bytes, wanted_bytes).await? {
            Ok(step) => Ok(step),
            Err(long) => self.read_long_batch(&long).await,
        }
    }

    /// Reads no more than `wanted_bytes`. If the next batch is longer, this gives its header, unchecked.
    pub async fn step_in_buffer(
        &mut self,
        flushed_bytes: u64,
        wanted_bytes: usize,
    ) -> Result<Result<ScanStep, BatchHeader>, FileError> {
        let left_bytes = self.end_position.min(flushed_bytes).saturating_sub(self.position) as usize;
        if left_bytes == 0 {
            return Ok(Ok(ScanStep::End));
        }
        let bytes = self.file.read_at(self.position, wanted_bytes.max(HEADER_BYTES).min(left_bytes)).await?;
        Ok(match BatchHeader::parse(&bytes) {
            Ok(first) if (bytes.len() + 1..=left_bytes).contains(&first.size_bytes) => Err(first),
            Ok(first) => Ok(self.accept_all(&first, bytes)),
            Err(error) => Ok(ScanStep::Fault(error.into())),
        })
    }

    /// Reads the one batch that [`Self::step_in_buffer`] found too long.
    pub async fn read_long_batch(&mut self, long: &BatchHeader) -> Result<ScanStep, FileError> {
        if let Some(error) = self.check_long_batch_crc(long).await? {
            return Ok(ScanStep::Fault(error.into()));
        }
        let bytes = self.file.read_at(self.position, long.size_bytes).await?;
        Ok(self.accept_all(long, bytes))
    }

    fn accept_all(&mut self, first: &BatchHeader, bytes: Bytes) -> ScanStep {
        if let Err(damage) = self.accept(first, &bytes) {
            return ScanStep::Fault(damage);
        }
        // A fault further on only ends this step. The next step reports it.
        let mut valid_bytes = first.size_bytes;
        for (header, batch) in record::batches(&bytes[first.size_bytes..]).map_while(Result::ok) {
            if self.accept(&header, batch).is_err() {
                break;
            }
            valid_bytes += batch.len();
        }
        ScanStep::Batches(bytes.slice(..valid_bytes))
    }

    fn accept(&mut self, header: &BatchHeader, batch: &[u8]) -> Result<(), Damage> {
        header.check_crc(batch)?;
        let (expected, found, may_skip) = match self.expected {
            ExpectedOffset::StartsAt(base) => (base, header.base_offset, header.base_offset <= self.gaps_end),
            ExpectedOffset::EndsWith(last) => (last, header.last_offset(), false),
        };
        if !(found == expected || found > expected && may_skip) || header.next_offset() > self.offset_limit {
            return Err(Damage::OutOfOrder { expected, found });
        }
        self.expected = ExpectedOffset::StartsAt(header.next_offset());
        self.position += header.size_bytes as u64;
        Ok(())
    }

    /// Verifies the checksum of a very long batch in steps, and returns the error if it does not match.
    pub async fn check_long_batch_crc(&self, header: &BatchHeader) -> Result<Option<BatchError>, FileError> {
        if header.size_bytes <= TRUSTED_LENGTH_BYTES {
            return Ok(None);
        }
        let computed = crc_in_steps(self.file, self.position, header).await?;
        Ok((computed != header.crc).then_some(BatchError::Crc { stored: header.crc, computed }))
    }
}

/// The checksum of the batch at `position`, without holding all of it in memory.
pub(super) async fn crc_in_steps(file: &File, position: u64, header: &BatchHeader) -> Result<u32, FileError> {
    let mut computed = 0;
    for at in (CRC_INPUT_START..header.size_bytes).step_by(STEP_BYTES) {
        let piece = file.read_at(position + at as u64, STEP_BYTES.min(header.size_bytes - at)).await?;
        computed = crc32c::crc32c_append(computed, &piece);
    }
    Ok(computed)
}

/// The batches of a buffer that a scanner or an append has checked already.
pub fn verified_batches(bytes: &[u8]) -> impl Iterator<Item = (BatchHeader, &[u8])> {
    record::batches(bytes).map(|batch| batch.expect("these batches were checked"))
}

/// The end of the offsets that a segment's indexes can express.
pub fn offset_limit_of(base: Offset) -> Offset {
    Offset(base.0.saturating_add(i64::from(i32::MAX) + 1))
}
