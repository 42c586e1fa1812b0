//! One `.log` file and what is known of it.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

use super::index::INDEXES;
use super::placement::Oddities;
use super::store::Store;
use super::summary::{Indexer, Summary};
use crate::protocol::types::Offset;

pub struct Segment {
    /// Names this segment in the store's caches. A file that is rewritten gets a new one.
    pub id: u64,
    pub base: Offset,
    listed_bytes: u64,
    /// Absent for a sealed segment that nobody has needed yet, so that old data costs nothing.
    indexer: RefCell<Option<Box<Indexer>>>,
    /// Whether the index files were written, or checked against the summary, by this process.
    pub indexes_trusted: Cell<bool>,
    /// Whether the segment is sealed or indexed anew, and its derived files are yet to say so.
    pub files_stale: Cell<bool>,
    /// Those that are known not to be damage.
    pub oddities: Cell<Oddities>,
    retired: Cell<bool>,
}

impl Segment {
    pub fn unread(store: &Store, base: Offset, size_bytes: u64) -> Rc<Self> {
        Rc::new(Self {
            id: store.new_id(),
            base,
            listed_bytes: size_bytes,
            indexer: RefCell::new(None),
            indexes_trusted: Cell::new(false),
            files_stale: Cell::new(false),
            oddities: Cell::default(),
            retired: Cell::new(false),
        })
    }

    pub fn known(store: &Store, indexer: Indexer) -> Rc<Self> {
        let segment = Self::unread(store, indexer.summary.base, 0);
        segment.set_indexer(indexer);
        segment
    }

    pub fn set_indexer(&self, indexer: Indexer) {
        self.indexes_trusted.set(INDEXES.iter().all(|&index| indexer.written_bytes(index) == 0));
        self.indexer.replace(Some(Box::new(indexer)));
    }

    pub fn indexer(&self) -> RefMut<'_, Indexer> {
        RefMut::map(self.indexer.borrow_mut(), |indexer| {
            &mut **indexer.as_mut().expect("the summary is loaded first")
        })
    }

    pub fn summary(&self) -> Option<Summary> {
        self.indexer.borrow().as_ref().map(|indexer| indexer.summary)
    }

    /// Of its whole batches, without preallocation.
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
