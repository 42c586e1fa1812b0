//! The stale contents of a segment whose file was reused, and the `.reused` file that describes them.
//!
//! Past its last write, such a file holds an expired segment of the same partition instead of zeros. Those batches
//! have valid checksums, and a torn write can even give one of them the next offset, which no checksum covers. Three
//! rules tell them from the segment's own batches:
//!
//! - Every batch that is written has a later timestamp than any stale batch. Timestamps are checksummed.
//! - No batch is written past a limit, which is raised durably first. So recovery searches only that far.
//! - Zeros follow the last write. So the inside of a stale record, which a client chose, is not read as a batch.

use std::path::Path;

use bytes::{Buf, BufMut, Bytes};

use super::scanner::{STEP_BYTES, crc_in_steps, offset_limit_of};
use crate::protocol::record::{BatchHeader, HEADER_BYTES};
use crate::protocol::types::Offset;
use crate::runtime::io::{File, FileError, Io};
use crate::storage::log::MAX_UNSYNCED_BYTES;
use crate::storage::log::envelope::{load_copies, store_two_copies};
use crate::storage::log::file_names::FileKind;

const VERSION: u16 = 1;
/// Where a batch has its format's number, and that number.
const MAGIC: (usize, u8) = (16, 2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StaleContents {
    /// The base offset of the segment that now has the file.
    pub base: Offset,
    /// The greatest timestamp of a stale batch.
    pub max_timestamp: i64,
    /// No batch of the segment lies past this position.
    pub limit: u64,
}

/// How far a reused file holds what was written to its segment.
pub struct OwnData {
    /// The end of the valid batches that follow each other without a break.
    pub intact_end: u64,
    /// The end of the last batch, valid or not. That of a damaged one is an estimate on the high side.
    pub end: u64,
}

impl StaleContents {
    /// `None` if the segment's file was not reused. If both copies are damaged, the stale contents count as damage.
    pub async fn load(io: &Io, dir: &Path, base: Offset) -> Result<Option<Self>, FileError> {
        let copies = load_copies(io, &FileKind::Reused.path(dir, base)).await?;
        let decode = |(version, body): &(u16, Vec<u8>)| {
            let mut body = &body[..];
            let (max_timestamp, limit) = (body.try_get_i64().ok()?, body.try_get_u64().ok()?);
            (*version == VERSION).then_some(Self { base, max_timestamp, limit })
        };
        Ok(copies.iter().filter_map(decode).max_by_key(|copy| copy.limit))
    }

    /// A new file's directory entry still needs `sync_dir`.
    pub async fn store(&self, io: &Io, dir: &Path) -> Result<(), FileError> {
        let mut body = Vec::new();
        body.put_i64(self.max_timestamp);
        body.put_u64(self.limit);
        store_two_copies(io, &FileKind::Reused.path(dir, self.base), VERSION, &body).await
    }

    /// Whether `batch` may be written to the segment, and so whether one that is found there is its own.
    pub fn admits(&self, batch: &BatchHeader) -> bool {
        batch.max_timestamp > self.max_timestamp
    }

    /// Searches from `position`, where the batch with offset `next` would start, up to the limit.
    pub async fn find_own_data(
        &self,
        file: &File,
        file_bytes: u64,
        mut position: u64,
        mut next: Offset,
    ) -> Result<OwnData, FileError> {
        let (limit, mut own) = (self.limit.min(file_bytes), OwnData { intact_end: position, end: position });
        let (mut window, mut window_at) = (Bytes::new(), position);
        // Where a torn or damaged batch began. Its length may be wrong, so it lasts until the next valid batch.
        let mut damaged_at = None;
        let end_of_damage = |start: u64, found: u64| found.min(start + MAX_UNSYNCED_BYTES);
        while position + HEADER_BYTES as u64 <= limit {
            if position + HEADER_BYTES as u64 > window_at + window.len() as u64 {
                (window, window_at) = (file.read_at(position, STEP_BYTES).await?, position);
            }
            let rest = window.slice((position - window_at) as usize..);
            if rest.len() < HEADER_BYTES {
                break;
            }
            let follows_batch = position == own.end;
            let has_own_offsets =
                |it: &BatchHeader| it.base_offset >= next && it.next_offset() <= offset_limit_of(self.base);
            let is_plausible = |it: &BatchHeader| match self.admits(it) {
                true => position + it.size_bytes as u64 <= limit && (follows_batch || has_own_offsets(it)),
                false => {
                    position + it.size_bytes as u64 <= file_bytes
                        && (follows_batch || it.base_offset < self.base)
                }
            };
            let valid = match BatchHeader::parse(&rest).ok().filter(is_plausible) {
                Some(it) if it.size_bytes <= rest.len() => {
                    it.check_crc(&rest[..it.size_bytes]).ok().map(|()| it)
                }
                Some(it) => (crc_in_steps(file, position, &it).await? == it.crc).then_some(it),
                None => None,
            };
            let Some(batch) = valid else {
                if follows_batch && rest[..HEADER_BYTES] != [0; HEADER_BYTES] {
                    damaged_at = Some(position);
                }
                let later = &rest[MAGIC.0 + 1..];
                position += 1 + memchr::memchr(MAGIC.1, later).unwrap_or(later.len()) as u64;
                continue;
            };
            own.end = damaged_at.take().map_or(own.end, |start| end_of_damage(start, position));
            // A stale batch is skipped whole: nothing was written over it, and a client chose what is inside.
            let end = position + batch.size_bytes as u64;
            if self.admits(&batch) {
                own.intact_end = if position == own.intact_end { end } else { own.intact_end };
                own.end = end;
                next = if has_own_offsets(&batch) { batch.next_offset() } else { next };
            }
            position = end;
        }
        own.end = damaged_at.map_or(own.end, |start| end_of_damage(start, limit));
        Ok(own)
    }
}
