//! The index of a partition's segments in the bucket.
//!
//! It is a tree that grows at its right edge. The manifest holds that edge, and full pages are objects. So a manifest's
//! size, and the cost of finding an offset or a time, follow the logarithm of the number of segments.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::names::{ObjectId, ObjectKind};
use super::object_part::{Digest, ObjectPart};
use crate::protocol::types::{Offset, PartitionKey};
use crate::runtime::io::bucket::BucketError;

/// Tests need deep trees of few segments.
const PAGE_ENTRIES: usize = if cfg!(test) { 3 } else { 64 };

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub start: Offset,
    pub end: Offset,
    pub max_timestamp: i64,
    /// The same, or for a segment without timestamps the time of its upload.
    pub newest_ms: i64,
    /// The size of the history up to `end`, with all that has expired.
    pub end_position: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub extent: Extent,
    pub object: ObjectId,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// Every transaction with a record in a segment had ended before its upload. `aborts` lists the aborted ones.
    Segment { blocks: Vec<Block>, aborts: Option<Digest> },
    /// A page of level 1 holds segments.
    Page { level: u8, digest: Digest },
}

/// The unit in which a segment is downloaded and checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub end: Offset,
    pub max_timestamp: i64,
    pub digest: Digest,
}

/// Entries in the order of their offsets, without gaps. No entry has a higher level than the one before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History(pub Vec<Entry>);

/// A page that has to be uploaded before it can take the place of its entries.
pub struct Page {
    pub entry: Entry,
    pub bytes: Bytes,
}

impl Entry {
    fn level(&self) -> u8 {
        if let Content::Page { level, .. } = self.content { level } else { 0 }
    }

    fn part(&self, key: PartitionKey, kind: ObjectKind, position: u64, digest: Digest) -> ObjectPart {
        let name = kind.name(key, self.extent.start, self.object);
        ObjectPart { name, position, digest, holds_batches: matches!(kind, ObjectKind::Log) }
    }

    pub fn page(&self, key: PartitionKey) -> Option<ObjectPart> {
        let Content::Page { digest, .. } = self.content else { return None };
        Some(self.part(key, ObjectKind::Page, 0, digest))
    }

    pub fn aborts(&self, key: PartitionKey) -> Option<ObjectPart> {
        let Content::Segment { aborts, .. } = self.content else { return None };
        Some(self.part(key, ObjectKind::TxnIndex, 0, aborts?))
    }

    /// A segment's blocks that end after `from`. A truncation may have left part of the last one outside the extent.
    pub fn blocks(&self, key: PartitionKey, from: Offset) -> Vec<(Block, ObjectPart)> {
        let Content::Segment { blocks, .. } = &self.content else { return Vec::new() };
        let (mut found, mut position, mut start) = (Vec::new(), 0, self.extent.start);
        for block in blocks {
            let end = block.end.min(self.extent.end);
            if end > from.max(start) {
                found
                    .push((Block { end, ..*block }, self.part(key, ObjectKind::Log, position, block.digest)));
            }
            (position, start) = (position + u64::from(block.digest.size_bytes), end);
        }
        found
    }

    /// The entries of this page, whose `bytes` have been checked against its digest.
    pub fn children(&self, bytes: &[u8]) -> Result<Vec<Self>, BucketError> {
        let children = postcard::from_bytes::<Vec<Self>>(bytes).ok();
        let children = children.filter(|all| all.iter().all(|child| child.level() < self.level()));
        children.ok_or_else(|| {
            BucketError::other(format!("the index page {} in the bucket is malformed", self.object))
        })
    }
}

impl History {
    pub fn end(&self) -> Offset {
        self.0.last().map_or(Offset(0), |last| last.extent.end)
    }

    pub fn end_position(&self) -> u64 {
        self.0.last().map_or(0, |last| last.extent.end_position)
    }

    pub fn drop_before(&mut self, start: Offset) {
        self.0.retain(|entry| entry.extent.end > start);
    }

    /// The first run of entries that fills a page.
    pub fn full_page(&self, object: ObjectId) -> Option<Page> {
        let entries =
            self.0.chunk_by(|a, b| a.level() == b.level()).find_map(|run| run.get(..PAGE_ENTRIES))?;
        let bytes = Bytes::from(postcard::to_stdvec(entries).expect("these are plain data"));
        let extents = entries.iter().map(|entry| entry.extent);
        let extent = extents.reduce(|first, next| Extent {
            start: first.start,
            max_timestamp: first.max_timestamp.max(next.max_timestamp),
            newest_ms: first.newest_ms.max(next.newest_ms),
            ..next
        })?;
        let content =
            Content::Page { level: entries[0].level() + 1, digest: Digest::of(std::slice::from_ref(&bytes)) };
        Some(Page { entry: Entry { extent, object, content }, bytes })
    }

    pub fn replace_by_page(&mut self, page: Entry) {
        let [first, end] =
            [page.extent.start, page.extent.end].map(|at| self.0.partition_point(|it| it.extent.end <= at));
        self.0.splice(first..end, [page]);
    }

    /// Drops the offsets from `end` on. If it returns a page, add that page's entries and call this again.
    pub fn truncate(&mut self, end: Offset) -> Option<Entry> {
        self.0.retain(|entry| entry.extent.start < end);
        let page = self.0.pop_if(|last| last.level() > 0 && last.extent.end > end);
        self.0.last_mut().into_iter().for_each(|last| last.extent.end = last.extent.end.min(end));
        page
    }
}
