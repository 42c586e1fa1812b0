//! Splits a file into valid batches and the damaged ranges between them. Unlike the broker's scanner, this
//! continues after damage.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Buf;

use super::{Input, MAX_WHOLE_BYTES, OfflineDisk, OfflineError};
use crate::protocol::record::{BatchError, BatchHeader, CRC_INPUT_START, HEADER_BYTES};
use crate::protocol::types::Offset;
use crate::runtime::io::Access;
use crate::storage::log::error::Damage;
use crate::storage::log::file_names::FileKind;
use crate::storage::log::segment::scanner::{STEP_BYTES, offset_limit_of};
use crate::storage::log::segment::stale::StaleContents;

const OLD_CHECKED_FROM: u64 = 16;

/// The constraints on the batches' offsets, which no checksum covers.
#[derive(Clone, Copy)]
pub struct OffsetConstraints {
    pub next: Offset,
    /// All offsets lie below this.
    pub limit: Offset,
    /// Batches that start up to here may leave a gap before them.
    pub gaps_end: Offset,
}

impl OffsetConstraints {
    /// Offsets need only rise.
    pub const RISING: Self = Self { next: Offset(0), limit: Offset(i64::MAX), gaps_end: Offset(i64::MAX) };

    pub fn of_segment(base: Offset, following: Option<Offset>, gaps_end: Offset) -> Self {
        Self { next: base, limit: offset_limit_of(base).min(following.unwrap_or(Offset(i64::MAX))), gaps_end }
    }

    fn admits(&self, header: &BatchHeader) -> bool {
        header.base_offset >= self.next && header.next_offset() <= self.limit
    }
}

pub enum SegmentPiece<'a> {
    /// It may follow a gap that [`OffsetConstraints::gaps_end`] does not allow, if the adjacent batches confirm its offset.
    Batch { position: u64, header: BatchHeader, bytes: &'a [u8] },
    /// Extends to the next valid batch, or to the zeros that end the file.
    Bad { span: Range<u64>, damage: Damage },
    /// The rest of the file.
    Zeros { span: Range<u64> },
}

pub struct SegmentWalker {
    input: Box<dyn Input>,
    path: PathBuf,
    len: u64,
    position: u64,
    order: OffsetConstraints,
    follows_damage: bool,
    /// For a reused file: its stale contents, and where they are all that is left.
    stale: Option<(StaleContents, u64)>,
    /// Holds [`STEP_BYTES`], or one verified batch if that is more.
    window: Vec<u8>,
    window_at: u64,
}

impl SegmentWalker {
    pub fn open(disk: &OfflineDisk, path: &Path, order: OffsetConstraints) -> Result<Self, OfflineError> {
        let mut input = disk.open(path)?;
        let len = input.seek(SeekFrom::End(0)).map_err(OfflineError::reading(path))?;
        let (path, window) = (path.to_owned(), Vec::new());
        Ok(Self {
            input,
            path,
            len,
            position: 0,
            order,
            follows_damage: false,
            stale: None,
            window,
            window_at: 0,
        })
    }

    /// Like [`Self::open`], for a file of ringlane's own. If it was reused, its stale contents count as zeros.
    pub async fn open_own(
        disk: &OfflineDisk,
        path: &Path,
        order: OffsetConstraints,
    ) -> Result<Self, OfflineError> {
        let mut walk = Self::open(disk, path, order)?;
        if let Some((FileKind::Log, base)) =
            FileKind::parse(&path.file_name().unwrap_or_default().to_string_lossy())
            && let Some(stale) = StaleContents::load(&disk.io, path.parent().unwrap_or(path), base).await?
        {
            let file = disk.io.open(path, Access::ReadOnly).await?;
            walk.stale = Some((stale, stale.find_own_data(&file, walk.len, 0, base).await?.end));
        }
        Ok(walk)
    }

    pub fn next_piece(&mut self) -> Result<Option<SegmentPiece<'_>>, OfflineError> {
        let position = self.position;
        if position == self.len {
            return Ok(None);
        }
        match self.check_batch_at(position, self.follows_damage)? {
            Ok(header) => {
                self.position += header.size_bytes as u64;
                (self.order.next, self.follows_damage) = (header.next_offset(), false);
                Ok(Some(SegmentPiece::Batch {
                    position,
                    header,
                    bytes: self.bytes_at(position, header.size_bytes)?,
                }))
            }
            Err(damage) => {
                let data_end = self.data_end(position)?;
                if data_end == position {
                    self.position = self.len;
                    return Ok(Some(SegmentPiece::Zeros { span: position..self.len }));
                }
                (self.position, self.follows_damage) = (self.find_end_of_damage(position, data_end)?, true);
                Ok(Some(SegmentPiece::Bad { span: position..self.position, damage }))
            }
        }
    }

    /// Whether a whole message of format v0 or v1 is at `position`, as opposed to a torn write.
    pub fn is_old_format(&mut self, position: u64) -> Result<bool, OfflineError> {
        let mut fields = self.bytes_at(position + size_of::<Offset>() as u64, HEADER_BYTES)?;
        let (Ok(length), Ok(stored), Ok(0 | 1)) =
            (fields.try_get_u32(), fields.try_get_u32(), fields.try_get_u8())
        else {
            return Ok(false);
        };
        // The checksum covers the rest of the message, from its format on.
        let checked_bytes = (length as usize).saturating_sub(size_of_val(&stored)).min(MAX_WHOLE_BYTES);
        let mut crc = flate2::Crc::new();
        crc.update(self.bytes_at(position + OLD_CHECKED_FROM, checked_bytes)?);
        Ok(checked_bytes > 0 && crc.sum() == stored)
    }

    /// Fewer than `len` bytes come back only at the end of the file.
    pub(super) fn bytes_at(&mut self, position: u64, len: usize) -> Result<&[u8], OfflineError> {
        let left_bytes = self.len.saturating_sub(position) as usize;
        let len = len.min(left_bytes);
        if position < self.window_at || position + len as u64 > self.window_at + self.window.len() as u64 {
            self.window.resize(len.max(STEP_BYTES).min(left_bytes), 0);
            self.window_at = position;
            let read = self.input.seek(SeekFrom::Start(position));
            read.and_then(|_| self.input.read_exact(&mut self.window))
                .map_err(OfflineError::reading(&self.path))?;
        }
        Ok(&self.window[(position - self.window_at) as usize..][..len])
    }

    fn header_at(&mut self, position: u64) -> Result<Result<BatchHeader, BatchError>, OfflineError> {
        Ok(BatchHeader::parse(self.bytes_at(position, HEADER_BYTES)?))
    }

    fn check_batch_at(
        &mut self,
        position: u64,
        may_skip: bool,
    ) -> Result<Result<BatchHeader, Damage>, OfflineError> {
        let header = match self.header_at(position)? {
            Ok(header) => header,
            Err(error) => return Ok(Err(error.into())),
        };
        if let Some(error) = self.check_crc_in_steps(position, &header)? {
            return Ok(Err(error.into()));
        }
        let (expected, found) = (self.order.next, header.base_offset);
        let is_own = self.stale.is_none_or(|(stale, own_end)| stale.admits(&header) && position < own_end);
        let has_valid_offset = is_own && self.order.admits(&header) && {
            found == expected
                // After a gap, the next batch tells a true base offset from a damaged one.
                || match self.header_at(position + header.size_bytes as u64)? {
                    Ok(next) if next.base_offset == header.next_offset() => true,
                    Ok(next) if (expected..header.next_offset()).contains(&next.base_offset) => false,
                    _ => may_skip || found <= self.order.gaps_end,
                }
        };
        Ok(if has_valid_offset { Ok(header) } else { Err(Damage::OutOfOrder { expected, found }) })
    }

    /// Verifies the batch's checksum in steps, since its length may be corrupt.
    fn check_crc_in_steps(
        &mut self,
        position: u64,
        header: &BatchHeader,
    ) -> Result<Option<BatchError>, OfflineError> {
        let (found_bytes, needed_bytes) = ((self.len - position) as usize, header.size_bytes);
        if found_bytes < needed_bytes {
            return Ok(Some(BatchError::Truncated { found_bytes, needed_bytes }));
        }
        let mut computed = 0;
        for at in (CRC_INPUT_START..needed_bytes).step_by(STEP_BYTES) {
            let piece = self.bytes_at(position + at as u64, STEP_BYTES.min(needed_bytes - at))?;
            computed = crc32c::crc32c_append(computed, piece);
        }
        Ok((computed != header.crc).then_some(BatchError::Crc { stored: header.crc, computed }))
    }

    /// Where the zeros that end the file begin, looking no further back than `from`.
    fn data_end(&mut self, from: u64) -> Result<u64, OfflineError> {
        let mut end = self.stale.map_or(self.len, |(_, own_end)| own_end);
        while end > from {
            let start = end.saturating_sub(STEP_BYTES as u64).max(from);
            if let Some(last) =
                self.bytes_at(start, (end - start) as usize)?.iter().rposition(|&byte| byte != 0)
            {
                return Ok(start + last as u64 + 1);
            }
            end = start;
        }
        Ok(from)
    }

    /// Where the damaged range that starts with the bad batch at `position` ends.
    fn find_end_of_damage(&mut self, position: u64, data_end: u64) -> Result<u64, OfflineError> {
        let claimed = self.header_at(position)?.ok().map(|bad| (bad, position + bad.size_bytes as u64));
        // Try the batch's own length first, so that a batch inside a record's value is not mistaken for the next.
        if let Some((bad, end)) = claimed
            && self.check_batch_at(end, true)?.is_ok_and(|next| next.base_offset == bad.next_offset())
        {
            return Ok(end);
        }
        let order = self.order;
        for at in position + 1..data_end {
            if self.header_at(at)?.is_ok_and(|header| order.admits(&header))
                && self.check_batch_at(at, true)?.is_ok()
            {
                return Ok(at);
            }
        }
        // A batch may itself end in zeros.
        Ok(claimed.map(|(_, end)| end.min(self.len)).filter(|&end| end > data_end).unwrap_or(data_end))
    }
}
