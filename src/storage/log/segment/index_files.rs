//! Searching, verifying and writing a segment's index files. They are read through a page cache, never mapped.

use bytes::Bytes;

use super::Segment;
use super::index_format::{INDEXES, IndexEntry, PAGE_ENTRIES, decode, entry_bytes};
use super::scanner::STEP_BYTES;
use super::summary::{IndexDigest, PageDigests};
use crate::runtime::io::{Access, BLOCK_BYTES, FileError};
use crate::storage::log::file_names::FileKind;
use crate::storage::log::{Log, LogError};

impl Log {
    /// The last entry of a sparse index for which `is_early` holds.
    pub(in crate::storage) async fn search_index(
        &self,
        segment: &Segment,
        index: FileKind,
        is_early: impl Fn(IndexEntry) -> bool,
    ) -> Result<Option<IndexEntry>, LogError> {
        self.verify_indexes(segment).await?;
        let (mut low, mut high) = (0, segment.indexer().summary.digest(index).len / entry_bytes(index));
        let mut found = None;
        while low < high {
            let middle = low.midpoint(high);
            let entry = self
                .read_index_entry(segment, index, middle, |bytes| decode(index, segment.base, bytes))
                .await?;
            match entry.filter(|&entry| is_early(entry)) {
                Some(entry) => (found, low) = (Some(entry), middle + 1),
                None => high = middle,
            }
        }
        Ok(found)
    }

    /// Reads the entry with this number. `None` if the file is too short, or the page fails its checksum.
    pub(in crate::storage) async fn read_index_entry<T>(
        &self,
        segment: &Segment,
        index: FileKind,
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
        if let Some(entry) = self.manager.index_pages.borrow_mut().get(&key).and_then(in_page) {
            return Ok(Some(entry));
        }
        let len = page_bytes.min(written_bytes - (position - at)) as usize;
        let (expected, revision) =
            (segment.indexer().abort_pages.get(position / page_bytes), self.revision());
        let page = self.read_index(segment, index, position - at, len).await?;
        if index == FileKind::TxnIndex
            && (expected != Some(IndexDigest::of(&page)) || revision != self.revision())
        {
            return Ok(None);
        }
        let (entry, weight) = (in_page(&page), page.len().next_multiple_of(BLOCK_BYTES));
        self.manager.index_pages.borrow_mut().insert(key, page, weight);
        Ok(entry)
    }

    /// A missing file reads as an empty one.
    async fn read_index(
        &self,
        segment: &Segment,
        index: FileKind,
        position: u64,
        len: usize,
    ) -> Result<Bytes, FileError> {
        let _permit = self.manager.index_read_permits.acquire(1).await;
        match self.manager.segment_file(&self.dir, segment, index).await {
            Err(error) if error.is_not_found() => Ok(Bytes::new()),
            file => file?.read_at(position, len).await,
        }
    }

    /// Whether the index files hold what the summary says. The caller holds `maintenance_lock`.
    pub(in crate::storage) async fn indexes_match(&self, segment: &Segment) -> Result<bool, LogError> {
        let mut abort_pages = PageDigests::default();
        for index in INDEXES {
            let (written_bytes, mut digest) =
                (segment.indexer().written_bytes(index), IndexDigest::default());
            for position in (0..written_bytes).step_by(STEP_BYTES) {
                let len = STEP_BYTES.min((written_bytes - position) as usize);
                let bytes = self.read_index(segment, index, position, len).await?;
                digest.add(&bytes);
                if index == FileKind::TxnIndex {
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

    /// Brings an index file up to date, durably. The caller holds `maintenance_lock`.
    pub(in crate::storage) async fn write_index(
        &self,
        segment: &Segment,
        index: FileKind,
    ) -> Result<(), LogError> {
        let path = index.path(&self.dir, segment.base);
        if index == FileKind::TxnIndex && segment.indexer().summary.digest(index).len == 0 {
            if segment.are_files_stale.get() {
                self.manager.io.remove(&path).await?;
            }
            return Ok(());
        }
        let file = self.manager.io.create(&path, Access::Buffered).await?;
        let position = segment.indexer().written_bytes(index);
        let entries = Bytes::copy_from_slice(segment.indexer().unwritten(index));
        let len = entries.len();
        if len > 0 || segment.are_files_stale.get() {
            file.write_at(position, entries).await?;
            file.set_len(position + len as u64).await?;
            file.sync().await?;
            segment.indexer().mark_written(index, len);
        }
        Ok(())
    }
}
