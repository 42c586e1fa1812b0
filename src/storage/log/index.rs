//! Searching and writing a segment's indexes. They are paged through the cache, never mapped.

use bytes::{Buf, Bytes};

use super::aborts::ABORT_ENTRY_BYTES;
use super::names::Kind;
use super::scan::STEP_BYTES;
use super::segment::Segment;
use super::summary::{Digest, OFFSET_ENTRY_BYTES, PageDigests, TIME_ENTRY_BYTES};
use super::{Log, LogError};
use crate::protocol::types::Offset;
use crate::runtime::io::{Access, BLOCK_BYTES, FileError};

pub const INDEXES: [Kind; 3] = [Kind::Index, Kind::TimeIndex, Kind::TxnIndex];
pub const PAGE_ENTRIES: u64 = 512;

/// An offset, and the position of its batch or the greatest time up to it. Both rise along an index.
#[derive(Clone, Copy)]
pub struct Entry {
    pub offset: Offset,
    pub value: i64,
}

pub(super) fn entry_bytes(index: Kind) -> u64 {
    (match index {
        Kind::Index => OFFSET_ENTRY_BYTES,
        Kind::TimeIndex => TIME_ENTRY_BYTES,
        _ => ABORT_ENTRY_BYTES,
    }) as u64
}

pub(super) fn decode(index: Kind, base: Offset, mut bytes: &[u8]) -> Option<Entry> {
    let (relative, value) = if index == Kind::Index {
        (bytes.try_get_u32().ok()?, bytes.try_get_u32().ok()?.into())
    } else {
        let timestamp = bytes.try_get_i64().ok()?;
        (bytes.try_get_u32().ok()?, timestamp)
    };
    Some(Entry { offset: base.checked_add(relative.into())?, value })
}

impl Log {
    /// The last entry of a sparse index for which `is_early` holds.
    pub(super) async fn search_index(
        &self,
        segment: &Segment,
        index: Kind,
        is_early: impl Fn(Entry) -> bool,
    ) -> Result<Option<Entry>, LogError> {
        self.trust_indexes(segment).await?;
        let (mut low, mut high) = (0, segment.indexer().summary.digest(index).len / entry_bytes(index));
        let mut found = None;
        while low < high {
            let middle = low.midpoint(high);
            let entry =
                self.entry(segment, index, middle, |bytes| decode(index, segment.base, bytes)).await?;
            match entry.filter(|&entry| is_early(entry)) {
                Some(entry) => (found, low) = (Some(entry), middle + 1),
                None => high = middle,
            }
        }
        Ok(found)
    }

    /// `None` if the file lacks it, or is seen to be damaged there.
    pub(super) async fn entry<T>(
        &self,
        segment: &Segment,
        index: Kind,
        number: u64,
        decode: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<T>, LogError> {
        let position = number * entry_bytes(index);
        let written_bytes = segment.indexer().written_bytes(index);
        if let Some(at) = position.checked_sub(written_bytes) {
            let indexer = segment.indexer();
            return Ok(indexer.unwritten(index).get(at as usize..).and_then(decode));
        }
        let page_bytes = PAGE_ENTRIES * entry_bytes(index);
        let (key, at) = ((segment.id, index, position / page_bytes), position % page_bytes);
        let in_page = |page: &Bytes| decode(page.get(at as usize..)?);
        if let Some(entry) = self.store.index_pages.borrow_mut().get(&key).and_then(in_page) {
            return Ok(Some(entry));
        }
        let len = page_bytes.min(written_bytes - (position - at)) as usize;
        let (expected, revision) =
            (segment.indexer().abort_pages.get(position / page_bytes), self.revision());
        let page = self.read_index(segment, index, position - at, len).await?;
        if index == Kind::TxnIndex && (expected != Some(Digest::of(&page)) || revision != self.revision()) {
            return Ok(None);
        }
        let (entry, weight) = (in_page(&page), page.len().next_multiple_of(BLOCK_BYTES));
        self.store.index_pages.borrow_mut().insert(key, page, weight);
        Ok(entry)
    }

    /// A missing file reads as an empty one.
    async fn read_index(
        &self,
        segment: &Segment,
        index: Kind,
        position: u64,
        len: usize,
    ) -> Result<Bytes, FileError> {
        match self.store.file(&self.dir, segment, index).await {
            Err(error) if error.is_not_found() => Ok(Bytes::new()),
            file => file?.read_at(position, len).await,
        }
    }

    /// Whether the index files hold what the summary says. The caller holds `upkeep`.
    pub(super) async fn indexes_match(&self, segment: &Segment) -> Result<bool, LogError> {
        let mut abort_pages = PageDigests::default();
        for index in INDEXES {
            let (written_bytes, mut digest) = (segment.indexer().written_bytes(index), Digest::default());
            for position in (0..written_bytes).step_by(STEP_BYTES) {
                let len = STEP_BYTES.min((written_bytes - position) as usize);
                let bytes = self.read_index(segment, index, position, len).await?;
                digest.add(&bytes);
                if index == Kind::TxnIndex {
                    abort_pages.add(&bytes);
                }
            }
            let indexer = segment.indexer();
            digest.add(indexer.unwritten(index));
            if digest != indexer.summary.digest(index) {
                return Ok(false);
            }
        }
        segment.indexer().abort_pages = abort_pages;
        Ok(true)
    }

    /// Brings an index file up to date, durably. The caller holds `upkeep`.
    pub(super) async fn write_index(&self, segment: &Segment, index: Kind) -> Result<(), LogError> {
        let path = index.path(&self.dir, segment.base);
        if index == Kind::TxnIndex && segment.indexer().summary.digest(index).len == 0 {
            if segment.files_stale.get() {
                self.store.io.remove(&path).await?;
            }
            return Ok(());
        }
        let file = self.store.io.create(&path, Access::Buffered).await?;
        let position = segment.indexer().written_bytes(index);
        let entries = Bytes::copy_from_slice(segment.indexer().unwritten(index));
        let len = entries.len();
        if len > 0 || segment.files_stale.get() {
            file.write_at(position, entries).await?;
            file.set_len(position + len as u64).await?;
            file.sync().await?;
            segment.indexer().mark_written(index, len);
        }
        Ok(())
    }
}
