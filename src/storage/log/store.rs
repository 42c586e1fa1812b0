//! What all the logs of a shard share: caches, open files, and turns at the disk.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::cache::Cache;
use super::lru::Lru;
use super::names::Kind;
use super::segment::Segment;
use super::traffic::Traffic;
use crate::runtime::io::{Access, File, FileError, Instant, Io, Permit, Semaphore};
use crate::storage::producer_state::NotePool;

/// Each operation keeps a file open and a buffer in use, so these bound both.
const MAX_WRITES: usize = 256;
const MAX_READS: usize = 16;
/// Each holds what it has read until the helper thread has looked into it.
const MAX_TIME_LOOKUPS: usize = 2;
/// A file that goes unused for a whole period is closed, so descriptors follow the traffic and not the data.
const FILE_PERIOD: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct StoreLimits {
    pub cache_bytes: usize,
    pub open_files: usize,
}

pub struct Store {
    pub(super) io: Io,
    pub(super) cache: RefCell<Cache>,
    /// By segment, index and page number.
    pub(super) index_pages: RefCell<Lru<(u64, Kind, u64), Bytes>>,
    pub(super) writes: Semaphore,
    pub(super) reads: Semaphore,
    /// The memory of the buffers that reads are filling.
    pub(super) read_buffers: Semaphore,
    pub(super) time_lookups: Semaphore,
    pub(super) traffic: Traffic,
    files: RefCell<Lru<(u64, Kind), Rc<File>>>,
    /// When this period began, by the clock and among the uses of `files`.
    file_period: Cell<(Instant, u64)>,
    next_id: Cell<u64>,
    started: Instant,
    /// How many more producers the leaders among the logs may take on.
    pub producer_room: Cell<usize>,
    pub notes: NotePool,
    /// Whether an append was refused for want of room since this was last taken. Smaller ones may still fit.
    pub has_lacked_room: Cell<bool>,
}

/// Memory for a read, and its place in the disk's queue.
pub(super) struct ReadRoom<'a> {
    store: &'a Store,
    memory: Permit,
    queue: Option<Permit>,
}

impl Drop for ReadRoom<'_> {
    fn drop(&mut self) {
        self.store.cache.borrow_mut().note_reading(|bytes| bytes - self.memory.units());
    }
}

impl Store {
    pub fn new(io: Io, limits: StoreLimits) -> Rc<Self> {
        let sixteenth = limits.cache_bytes / 16;
        Rc::new(Self {
            traffic: Traffic::new(io.clone()),
            file_period: Cell::new((io.now(), 0)),
            started: io.now(),
            producer_room: Cell::new(usize::MAX),
            notes: NotePool::default(),
            has_lacked_room: Cell::new(false),
            io,
            cache: RefCell::new(Cache::new(9 * sixteenth, 6 * sixteenth)),
            index_pages: RefCell::new(Lru::new(sixteenth)),
            writes: Semaphore::new(MAX_WRITES.min(limits.open_files / 4).max(1)),
            reads: Semaphore::new(MAX_READS.min(limits.open_files / 16).max(1)),
            read_buffers: Semaphore::new(6 * sixteenth),
            time_lookups: Semaphore::new(MAX_TIME_LOOKUPS),
            files: RefCell::new(Lru::new(limits.open_files / 2)),
            next_id: Cell::new(0),
        })
    }

    /// Frees the cached batches and open files that nobody is likely to ask for.
    pub async fn expire(&self) {
        let (now, mut pacer) = (self.io.now(), self.io.pacer());
        let (began, mark) = self.file_period.get();
        if now - began >= FILE_PERIOD {
            self.file_period.set((now, self.files.borrow_mut().mark()));
            while self.files.borrow_mut().remove_one_unused_since(mark) {
                pacer.pace().await;
            }
        }
        let had_batches = !self.cache.borrow().is_empty();
        while self.cache.borrow_mut().expire_one(now) {
            pacer.pace().await;
        }
        if had_batches && self.cache.borrow().is_empty() {
            // The allocator returns memory to the kernel as it goes, and so never on an idle shard.
            mimalloc::collect(true);
        }
    }

    /// The clock by which producers expire. Unlike the time of day, it never jumps.
    pub(super) fn uptime_ms(&self) -> i64 {
        (self.io.now() - self.started).as_millis() as i64
    }

    /// Takes the memory from the cache of batches that were read, which the buffer joins afterwards.
    pub(super) async fn admit_read(&self, size_bytes: usize) -> ReadRoom<'_> {
        let memory = self.read_buffers.acquire(size_bytes).await;
        self.cache.borrow_mut().note_reading(|bytes| bytes + size_bytes);
        let mut room = ReadRoom { store: self, memory, queue: None };
        room.queue = Some(self.traffic.admit_read(size_bytes).await);
        room
    }

    pub(super) fn new_id(&self) -> u64 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    /// One of a segment's files. It is never made here, or a late reader could bring back a deleted one.
    pub(super) async fn file(
        &self,
        dir: &Path,
        segment: &Segment,
        kind: Kind,
    ) -> Result<Rc<File>, FileError> {
        if let Some(file) = self.files.borrow_mut().get(&(segment.id, kind)) {
            return Ok(file.clone());
        }
        let access = if kind == Kind::Log { Access::Direct } else { Access::Buffered };
        let file = Rc::new(self.io.open(&kind.path(dir, segment.base), access).await?);
        if !segment.is_retired() {
            self.files.borrow_mut().insert((segment.id, kind), file.clone(), 1);
        }
        Ok(file)
    }

    pub(super) fn forget_indexes(&self, segment: &Segment) {
        self.index_pages
            .borrow_mut()
            .remove_range((segment.id, Kind::Log, 0)..(segment.id + 1, Kind::Log, 0));
        // The files may be made anew.
        self.files.borrow_mut().remove_range((segment.id, Kind::Index)..(segment.id + 1, Kind::Log));
    }

    /// Lets go of all that is held for a segment, for good. Reads in flight keep their file.
    pub(super) fn retire(&self, segment: &Segment) {
        segment.mark_retired();
        self.forget_indexes(segment);
        self.files.borrow_mut().remove_range((segment.id, Kind::Log)..(segment.id + 1, Kind::Log));
    }
}
