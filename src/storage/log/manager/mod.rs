//! What all the logs of a shard share: caches, open files, and limits on concurrent disk operations.

pub mod batch_cache;
pub mod lru;
mod read_rate;
pub mod read_throttle;
pub mod spare_pool;

use std::cell::{Cell, OnceCell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::file_names::FileKind;
use super::segment::Segment;
use crate::runtime::io::{Access, File, FileError, Instant, Io, Permit, Semaphore};
use crate::storage::bucket::BucketReader;
use crate::storage::producer_state::RetryBudget;
use batch_cache::BatchCache;
use lru::Lru;
use read_throttle::ReadThrottle;
use spare_pool::SparePool;

/// Each operation keeps a file open and a buffer in use, so these bound both.
const MAX_WRITES: usize = 256;
const MAX_READS: usize = 16;
/// Each lookup holds its batches in memory until the helper thread has searched them.
const MAX_TIME_LOOKUPS: usize = 2;
/// In sixteenths of the caches' memory. The last one is for the pages of indexes.
const TAIL_PARTS: usize = 9;
const COLD_PARTS: usize = 6;
/// A file that goes unused for a whole period is closed, so descriptors follow the traffic and not the data.
const FILE_PERIOD: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct LogManagerLimits {
    pub cache_bytes: usize,
    pub open_files: usize,
}

pub struct LogManager {
    pub(super) io: Io,
    pub(super) cache: RefCell<BatchCache>,
    cache_bytes: usize,
    /// By segment, index and page number.
    pub(super) index_pages: RefCell<Lru<(u64, FileKind, u64), Bytes>>,
    pub(super) write_permits: Semaphore,
    pub(super) read_permits: Semaphore,
    /// For reads of indexes and summaries. Nothing else is acquired under one, so any task may wait for it.
    pub(super) index_read_permits: Semaphore,
    /// The memory of the buffers that reads are filling.
    pub(super) read_buffers: Semaphore,
    pub(super) time_lookup_permits: Semaphore,
    pub(super) read_throttle: ReadThrottle,
    files: RefCell<Lru<(u64, FileKind), Rc<File>>>,
    /// When the current period began, as a time and as a mark in `files`.
    file_period: Cell<(Instant, u64)>,
    next_id: Cell<u64>,
    started: Instant,
    /// How many more producer ids the shard's leaders may accept.
    pub producer_capacity: Cell<usize>,
    pub retry_budget: RetryBudget,
    /// Set at the start, if there is a bucket.
    pub bucket: OnceCell<Rc<BucketReader>>,
    pub spare_pool: SparePool,
    /// Whether an append failed on a full disk since this flag was last cleared. Smaller appends may still succeed.
    pub has_run_out_of_space: Cell<bool>,
}

/// The memory for one disk read, and its share of the disk's queue.
pub(super) struct ReadPermit<'a> {
    manager: &'a LogManager,
    memory: Permit,
    queue: Option<Permit>,
}

impl Drop for ReadPermit<'_> {
    fn drop(&mut self) {
        self.manager.cache.borrow_mut().update_reading_bytes(|bytes| bytes - self.memory.units());
    }
}

impl LogManager {
    pub fn new(io: Io, limits: LogManagerLimits) -> Rc<Self> {
        let sixteenth = limits.cache_bytes / 16;
        Rc::new(Self {
            read_throttle: ReadThrottle::new(io.clone()),
            file_period: Cell::new((io.now(), 0)),
            started: io.now(),
            producer_capacity: Cell::new(usize::MAX),
            retry_budget: RetryBudget::default(),
            bucket: OnceCell::new(),
            spare_pool: SparePool::default(),
            has_run_out_of_space: Cell::new(false),
            io,
            cache: RefCell::new(BatchCache::new(TAIL_PARTS * sixteenth, COLD_PARTS * sixteenth)),
            cache_bytes: limits.cache_bytes,
            index_pages: RefCell::new(Lru::new(sixteenth)),
            write_permits: Semaphore::new(MAX_WRITES.min(limits.open_files / 4).max(1)),
            read_permits: Semaphore::new(MAX_READS.min(limits.open_files / 16).max(1)),
            index_read_permits: Semaphore::new(MAX_READS.min(limits.open_files / 16).max(1)),
            read_buffers: Semaphore::new(COLD_PARTS * sixteenth),
            time_lookup_permits: Semaphore::new(MAX_TIME_LOOKUPS),
            files: RefCell::new(Lru::new(limits.open_files / 2)),
            next_id: Cell::new(0),
        })
    }

    /// Shrinks the caches of batches by `lent_bytes`, until the next call.
    pub fn lend_cache(&self, lent_bytes: usize) {
        let part = (self.cache_bytes / 16).saturating_sub(lent_bytes / (TAIL_PARTS + COLD_PARTS));
        self.cache.borrow_mut().resize(TAIL_PARTS * part, COLD_PARTS * part);
    }

    /// Frees the cached batches and open files that nobody is likely to ask for.
    pub async fn evict_idle(&self) {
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
            // The allocator returns memory to the kernel only while it is in use, so an idle shard must ask.
            mimalloc::collect(true);
        }
    }

    /// The clock by which producers expire. Unlike the time of day, it never jumps.
    pub(super) fn uptime_ms(&self) -> i64 {
        (self.io.recent() - self.started).as_millis() as i64
    }

    /// Waits until a disk read may start. Its memory is taken from the cold cache, which gets the buffer
    /// afterwards.
    pub(super) async fn admit_read(&self, size_bytes: usize) -> ReadPermit<'_> {
        let memory = self.read_buffers.acquire(size_bytes).await;
        self.cache.borrow_mut().update_reading_bytes(|bytes| bytes + size_bytes);
        let mut permit = ReadPermit { manager: self, memory, queue: None };
        permit.queue = Some(self.read_throttle.admit_read(size_bytes).await);
        permit
    }

    pub(super) fn new_id(&self) -> u64 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    /// Opens one of a segment's files. It never creates one, or a late reader could bring back a deleted file.
    pub(super) async fn segment_file(
        &self,
        dir: &Path,
        segment: &Segment,
        kind: FileKind,
    ) -> Result<Rc<File>, FileError> {
        if let Some(file) = self.files.borrow_mut().get(&(segment.id, kind)) {
            return Ok(file.clone());
        }
        let access = if kind == FileKind::Log { Access::Direct } else { Access::Buffered };
        let file = Rc::new(self.io.open(&kind.path(dir, segment.base), access).await?);
        if !segment.is_retired() {
            self.files.borrow_mut().insert((segment.id, kind), file.clone(), 1);
        }
        Ok(file)
    }

    pub(super) fn forget_indexes(&self, segment: &Segment) {
        self.index_pages
            .borrow_mut()
            .remove_range((segment.id, FileKind::Log, 0)..(segment.id + 1, FileKind::Log, 0));
        // The index files may be recreated.
        self.files.borrow_mut().remove_range((segment.id, FileKind::Index)..(segment.id + 1, FileKind::Log));
    }

    /// Marks a segment as retired, and drops its cached index pages and files. Reads in flight keep their file.
    pub(super) fn retire(&self, segment: &Segment) {
        segment.mark_retired();
        self.forget_indexes(segment);
        self.files.borrow_mut().remove_range((segment.id, FileKind::Log)..(segment.id + 1, FileKind::Log));
    }
}
