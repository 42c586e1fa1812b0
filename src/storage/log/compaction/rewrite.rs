//! Writing what stays of a group of segments into one new file.

use bytes::Bytes;

use super::SealedSegment;
use super::chunk::CompactionChunk;
use super::filter::CompactionFilter;
use super::swap::draft_path;
use crate::protocol::types::Offset;
use crate::runtime::io::{Access, AlignedBuf, File, FileError, align_down};
use crate::storage::log::error::Damage;
use crate::storage::log::segment::indexer::SegmentIndexer;
use crate::storage::log::segment::scanner::verified_batches;
use crate::storage::log::{Log, LogError};

struct CleanedSegment {
    file: File,
    indexer: SegmentIndexer,
    interval_bytes: u64,
    partial_block: Bytes,
    lacks_markers: bool,
}

impl CleanedSegment {
    /// `batches` is what stays of `chunk`.
    async fn append(&mut self, batches: &[u8], chunk: &CompactionChunk) -> Result<(), FileError> {
        let markers = |batches| verified_batches(batches).filter(|(batch, _)| batch.is_control()).count();
        self.lacks_markers |= markers(batches) < markers(&chunk.batches);
        if batches.is_empty() {
            return Ok(());
        }
        let position = self.indexer.summary.size_bytes;
        let len = self.partial_block.len() + batches.len();
        let mut buffer = AlignedBuf::with_capacity(len);
        buffer.extend_from_slice(&self.partial_block);
        buffer.extend_from_slice(batches);
        let blocks = buffer.freeze_padded();
        self.partial_block = blocks.slice(align_down(len as u64) as usize..len);
        for (batch, _) in verified_batches(batches) {
            self.indexer.observe(&batch, self.interval_bytes);
            if let Some(aborted) = chunk.abort_of(&batch).filter(|it| it.marker == batch.base_offset) {
                self.indexer.observe_abort(aborted);
            }
        }
        self.file.write_at(align_down(position), blocks).await
    }
}

impl Log {
    /// Replaces `group` with one segment, unless that would change nothing. Returns the size afterwards.
    pub(super) async fn compact_group(
        &self,
        group: &[SealedSegment],
        mut filter: CompactionFilter,
        truncations: u64,
    ) -> Result<(CompactionFilter, u64), LogError> {
        filter.hold = self.purge_limit();
        if let [(_, only)] = group {
            let awaiting_marker = filter.awaiting_marker.clone();
            let is_changed;
            (filter, is_changed) = self.filter_group(group, filter, None).await?;
            if !is_changed {
                return Ok((filter, only.size_bytes));
            }
            filter.awaiting_marker = awaiting_marker;
        }
        filter.purged_end = Offset(0);
        let (io, base) = (&self.manager.io, group[0].1.base);
        let path = draft_path(&self.dir, base);
        let replaced = async {
            let mut draft = CleanedSegment {
                file: io.create(&path, Access::Direct).await?,
                indexer: SegmentIndexer::new(base),
                interval_bytes: self.config.get().index_interval_bytes,
                partial_block: Bytes::new(),
                lacks_markers: false,
            };
            let (filter, _) = self.filter_group(group, filter, Some(&mut draft)).await?;
            let size_bytes = draft.indexer.summary.size_bytes;
            draft.file.set_len(size_bytes).await?;
            draft.file.sync().await?;
            self.swap(group, draft.indexer, draft.lacks_markers, filter.purged_end, truncations).await?;
            Ok((filter, size_bytes))
        };
        let replaced = replaced.await;
        // A closed log's directory may belong to another topic by now. Startup removes drafts too.
        if replaced.is_err() && self.health().is_ok() {
            io.remove(&path).await?;
        }
        replaced
    }

    /// Says whether anything changes. Without a draft to write to, it stops as soon as it knows.
    async fn filter_group(
        &self,
        group: &[SealedSegment],
        mut filter: CompactionFilter,
        mut draft: Option<&mut CleanedSegment>,
    ) -> Result<(CompactionFilter, bool), LogError> {
        let mut is_changed = false;
        for (segment, known) in group {
            let file = self.open_unless_retired(segment).await?;
            let (mut scanner, mut found) = (self.scanner(segment, &file), SegmentIndexer::new(segment.base));
            while let Some(chunk) = self.next_chunk(segment, &mut scanner).await? {
                verified_batches(&chunk.batches).for_each(|(batch, _)| found.observe(&batch, u64::MAX));
                let needed = self.last_batches_of_producers(&chunk.batches);
                let input = chunk.clone();
                let filtered = self.manager.io.compute(move || (filter.apply(&input, &needed), filter)).await;
                let kept;
                (kept, filter) = (filtered.0?, filtered.1);
                is_changed = is_changed || kept != chunk.batches;
                match &mut draft {
                    Some(draft) => draft.append(&kept, &chunk).await?,
                    None if is_changed => return Ok((filter, true)),
                    None => {}
                }
            }
            // Otherwise the new summary would certify a corrupted offset or epoch.
            if !found.summary.has_same_batches(known) {
                return Err(self.damaged(segment, 0, Damage::Changed));
            }
        }
        Ok((filter, is_changed))
    }

    /// The offsets of each producer's last batches and marker. They carry its sequences and epochs, in case its
    /// state has to be rebuilt from the log.
    fn last_batches_of_producers(&self, batches: &[u8]) -> Vec<Offset> {
        let producers = &self.state.borrow().producers;
        verified_batches(batches)
            .filter(|(batch, _)| producers.depends_on(batch))
            .map(|(batch, _)| batch.base_offset)
            .collect()
    }
}
