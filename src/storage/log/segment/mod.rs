//! One segment: its `.log` file, its indexes and summary, and the code that verifies and rebuilds them.
//!
//! Segments are written, synced and rolled in `write`.

mod index_files;
pub mod index_format;
pub mod indexer;
pub mod offset_epoch_check;
mod rebuild_indexes;
pub mod scanner;
pub mod stale;
pub mod summary;
pub mod txn_index_builder;

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

use crate::protocol::types::Offset;
use index_format::INDEXES;
use indexer::SegmentIndexer;
use offset_epoch_check::OffsetEpochAnomalies;
use summary::SegmentSummary;

pub struct Segment {
    /// Identifies this segment in the manager's caches. A file that is rewritten gets a new id.
    pub id: u64,
    pub base: Offset,
    listed_bytes: u64,
    /// Absent for a sealed segment that nobody has needed yet, so that old data costs nothing.
    indexer: RefCell<Option<Box<SegmentIndexer>>>,
    /// Whether the index files were written, or checked against the summary, by this process.
    pub are_indexes_verified: Cell<bool>,
    /// Whether the segment was sealed or reindexed, and its index and summary files are not yet rewritten.
    pub are_files_stale: Cell<bool>,
    /// The anomalies that were verified not to be corruption.
    pub verified_anomalies: Cell<OffsetEpochAnomalies>,
    /// Whether the segment was deleted or replaced. A reader that holds it must look it up again.
    retired: Cell<bool>,
}

impl Segment {
    pub fn unloaded(id: u64, base: Offset, size_bytes: u64) -> Rc<Self> {
        Rc::new(Self {
            id,
            base,
            listed_bytes: size_bytes,
            indexer: RefCell::new(None),
            are_indexes_verified: Cell::new(false),
            are_files_stale: Cell::new(false),
            verified_anomalies: Cell::default(),
            retired: Cell::new(false),
        })
    }

    pub fn with_indexer(id: u64, indexer: SegmentIndexer) -> Rc<Self> {
        let segment = Self::unloaded(id, indexer.summary.base, 0);
        segment.set_indexer(indexer);
        segment
    }

    pub fn set_indexer(&self, indexer: SegmentIndexer) {
        self.are_indexes_verified.set(INDEXES.iter().all(|&index| indexer.written_bytes(index) == 0));
        self.indexer.replace(Some(Box::new(indexer)));
    }

    pub fn indexer(&self) -> RefMut<'_, SegmentIndexer> {
        RefMut::map(self.indexer.borrow_mut(), |indexer| {
            &mut **indexer.as_mut().expect("the summary is loaded first")
        })
    }

    pub fn summary(&self) -> Option<SegmentSummary> {
        self.indexer.borrow().as_ref().map(|indexer| indexer.summary)
    }

    /// The size of its whole batches, without preallocation.
    pub fn size_bytes(&self) -> u64 {
        self.summary().map_or(self.listed_bytes, |summary| summary.size_bytes)
    }

    pub fn is_retired(&self) -> bool {
        self.retired.get()
    }

    pub fn mark_retired(&self) {
        self.retired.set(true);
    }
}
