//! Uploads a tiered log's history, in segments of the bucket's own size.
//!
//! Replicas roll their files at different offsets, so an upload always starts where the history ends.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::pin;

use bytes::Bytes;
use futures::future::try_join;
use futures::{TryStreamExt, stream};

use super::Archiver;
use super::draft::{Birth, Draft, UploadError, new_object};
use crate::protocol::record;
use crate::protocol::types::{NO_TIMESTAMP, Offset};
use crate::runtime::io::Permit;
use crate::storage::bucket::{Block, Content, Digest, Entry, Extent, ObjectKind};
use crate::storage::log::{AbortedTxn, IsolationLevel, Log, ReadLimits};

const MAX_SEGMENT_BYTES: usize = 8 << 20;
const BLOCKS_PER_SEGMENT: usize = 4;
/// Memory usually allows fewer.
pub const MAX_UPLOADS_PER_LOG: usize = 8;
/// More pieces than this are copied into one, since each costs the HTTP client a write.
const MAX_BLOCK_CHUNKS: usize = 64;

/// Consecutive batches in the log's own buffers.
pub struct Batches {
    pub offsets: Range<Offset>,
    pub chunks: Vec<Bytes>,
    blocks: Vec<Block>,
    /// By their markers' offsets.
    aborted: BTreeMap<Offset, AbortedTxn>,
    _memory: Permit,
}

impl Batches {
    pub fn size_bytes(&self) -> usize {
        self.chunks.iter().map(Bytes::len).sum()
    }

    pub fn digest(&self) -> Digest {
        self.blocks.iter().map(|block| block.digest).fold(Digest::of(&[]), Digest::followed_by)
    }
}

impl Archiver {
    pub(super) fn segment_bytes(&self, log: &Log) -> usize {
        MAX_SEGMENT_BYTES.min(self.upload_memory.capacity() / 4).min(log.config().segment_bytes as usize)
    }

    /// Less than this shares an object with other logs, and is uploaded again as it grows.
    pub(super) fn own_object_bytes(&self, log: &Log) -> usize {
        self.segment_bytes(log) / 8
    }

    /// About one segment's worth from the start of `offsets`.
    pub(super) async fn read_batches(
        &self,
        draft: &Draft,
        offsets: Range<Offset>,
        isolation: IsolationLevel,
    ) -> Result<Batches, UploadError> {
        let (log, segment_bytes) = (&draft.log, self.segment_bytes(&draft.log));
        let (block_bytes, mut memory) =
            (segment_bytes.div_ceil(BLOCKS_PER_SEGMENT), self.upload_memory.acquire(segment_bytes).await);
        let (mut chunks, mut blocks, mut aborted) = (Vec::new(), Vec::<Block>::new(), BTreeMap::new());
        let (mut next, mut total_bytes, mut total_pinned_bytes, mut pacer) =
            (offsets.start, 0, 0, self.io().pacer());
        while next < offsets.end && total_bytes + block_bytes / 2 < segment_bytes {
            let (mut block, mut size_bytes, mut pinned_bytes) = (Vec::new(), 0, 0);
            while next < offsets.end && size_bytes <= block_bytes / 4 * 3 {
                let max_bytes = block_bytes - size_bytes;
                let limits = ReadLimits { max_bytes, at_least_one: size_bytes == 0, ..ReadLimits::STEP };
                let mut records = match isolation {
                    IsolationLevel::ReadUncommitted => log.read(next, limits).await?,
                    IsolationLevel::ReadCommitted => log.read_committed(next, limits).await?,
                };
                records.cut_at(offsets.end);
                if records.next <= next {
                    break;
                }
                (next, size_bytes, pinned_bytes) =
                    (records.next, size_bytes + records.size_bytes, pinned_bytes + records.pinned_bytes);
                aborted.extend(records.aborted.iter().map(|it| (it.marker, *it)));
                block.append(&mut records.chunks);
            }
            if size_bytes == 0 {
                // Compaction has removed the rest.
                blocks.last_mut().into_iter().for_each(|last| last.end = next);
                break;
            }
            if block.len() > MAX_BLOCK_CHUNKS || pinned_bytes > 2 * size_bytes {
                (block, pinned_bytes) = (vec![block.concat().into()], size_bytes);
            }
            let headers = block.iter().flat_map(|chunk| record::batches(chunk).flatten());
            let max_timestamp =
                headers.fold(NO_TIMESTAMP, |latest, (header, _)| latest.max(header.max_timestamp));
            blocks.push(Block { end: next, max_timestamp, digest: Digest::paced(&block, &mut pacer).await });
            (total_bytes, total_pinned_bytes) = (total_bytes + size_bytes, total_pinned_bytes + pinned_bytes);
            chunks.append(&mut block);
        }
        memory.resize(total_pinned_bytes);
        // As a follower, the replica may have had these offsets replaced.
        draft.check_leadership()?;
        if next == offsets.start {
            return Err(UploadError::Overtaken);
        }
        Ok(Batches { offsets: offsets.start..next, chunks, blocks, aborted, _memory: memory })
    }

    /// Extends the history towards `end`, which must not be past the last stable offset. Before each segment,
    /// `should_continue` is given the number so far.
    pub(super) async fn upload_history(
        &self,
        draft: &Draft,
        end: Offset,
        should_continue: impl Fn(usize) -> bool,
    ) -> Result<(), UploadError> {
        draft.log.make_durable().await?;
        let read_next = async |(from, count): (Offset, usize)| {
            if from >= end || !should_continue(count) {
                return Ok(None);
            }
            let batches = self.read_batches(draft, from..end, IsolationLevel::ReadCommitted).await?;
            let next = (batches.offsets.end, count + 1);
            Ok(Some((batches, next)).filter(|(batches, _)| !batches.blocks.is_empty()))
        };
        let segments = stream::try_unfold((draft.remote().history_end(), 0), &read_next);
        let uploads = segments.map_ok(|batches| self.upload_segment(draft, batches));
        let mut uploaded = pin!(uploads.try_buffered(MAX_UPLOADS_PER_LOG));
        while let Some((birth, mut entry)) = uploaded.try_next().await? {
            let (Extent { start, end, .. }, epochs) =
                (entry.extent, draft.log.epochs_before(draft.log.end_offset()));
            draft.check_leadership()?;
            draft.edit(Some(&birth), |remote| {
                entry.extent.end_position += remote.history.end_position();
                remote.history.0.push(entry);
                remote.advance_tail_start(end);
                remote.set_epochs(start..remote.end(), &epochs);
            });
        }
        self.upload_full_pages(draft).await
    }

    /// The entry's `end_position` is the segment's own size.
    async fn upload_segment(&self, draft: &Draft, batches: Batches) -> Result<(Birth, Entry), UploadError> {
        let (birth, end_position) = (self.new_birth()?, batches.size_bytes() as u64);
        let Batches { offsets: Range { start, end }, chunks, blocks, aborted, _memory } = batches;
        let (object, aborts) =
            (new_object(self.io(), &birth), vec![Bytes::from(AbortedTxn::encode_all(aborted.values()))]);
        let aborts_digest = (!aborted.is_empty()).then(|| Digest::of(&aborts));
        let put = |kind: ObjectKind, chunks| self.bucket().put(kind.name(draft.key, start, object), chunks);
        let put_aborts =
            async { if aborted.is_empty() { Ok(()) } else { put(ObjectKind::TxnIndex, aborts).await } };
        try_join(put(ObjectKind::Log, chunks), put_aborts).await?;
        let max_timestamp = blocks.iter().map(|block| block.max_timestamp).fold(NO_TIMESTAMP, i64::max);
        let newest_ms = if max_timestamp < 0 { self.io().wall_ms() } else { max_timestamp };
        let extent = Extent { start, end, max_timestamp, newest_ms, end_position };
        Ok((birth, Entry { extent, object, content: Content::Segment { blocks, aborts: aborts_digest } }))
    }

    async fn upload_full_pages(&self, draft: &Draft) -> Result<(), UploadError> {
        let birth = self.new_birth()?;
        while let Some(page) = draft.remote().history.full_page(new_object(self.io(), &birth)) {
            let part = page.entry.page(draft.key).expect("it is a page");
            self.bucket().put(part.name, vec![page.bytes]).await?;
            draft.edit(Some(&birth), |remote| remote.history.replace_by_page(page.entry));
        }
        Ok(())
    }
}
