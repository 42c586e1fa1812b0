//! A shard's write-ahead log, which makes the small appends of many partitions durable in one write.
//!
//! It is read only by a start after a crash. Each log also keeps these appends in its write buffer, flushes
//! them to its segment in larger pieces, and pins the write-ahead file until the segment is synced.

pub(super) mod contents;
pub(super) mod files;
pub(super) mod flush_queue;
pub(super) mod frame;
pub(super) mod leftovers;
mod replay;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
pub(super) use files::WalFilePin;
use files::{ActiveWalFile, MAX_FILES, WalFile, WalFilePool};
pub use files::{check_wal_versions, has_wal};
use flush_queue::FlushQueue;
pub(super) use frame::{EntryBatches, WalEntry};
use frame::{FrameKind, FrameLocation};
pub use leftovers::{WalFinding, verify_wal};
pub use replay::{UnreplayedPartitions, replay_wal};

use crate::protocol::record::VerifiedBatch;
use crate::runtime::io::{BLOCK_BYTES, FileError, Instant, Io, Permit, align_down, oneshot};

const MAX_FRAME_BYTES: usize = 2 << 20;
/// How long appends go straight to their segments after no write-ahead file was available.
const SUSPENSION: Duration = Duration::from_millis(100);
/// After this long without a write, the unused files are removed.
const IDLE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct WalLimits {
    /// The size of all files together.
    pub size_bytes: u64,
    pub max_append_bytes: u64,
}

/// `None` means that nothing was stored, because the disk was full or all files were pinned.
pub(super) type WalAppendResult = Result<Option<WrittenEntries>, FileError>;
pub(super) type NewEntry = WalEntry<Vec<VerifiedBatch>>;

/// The memory from which a frame was written. The logs' write buffers keep their batches in it.
pub(super) struct FrameBuffer {
    pub bytes: Bytes,
    /// Set by the first log that keeps the frame.
    pub charge: OnceCell<Permit>,
}

/// The entries of one call of [`Wal::append`]. They follow each other in `frame`, from `start`.
pub(super) struct WrittenEntries {
    pub pin: WalFilePin,
    pub frame: Rc<FrameBuffer>,
    pub start: usize,
}

/// Entries that go into one frame together.
struct QueuedEntries {
    entries: Vec<NewEntry>,
    size_bytes: usize,
    must_be_durable: bool,
    done: oneshot::Sender<WalAppendResult>,
}

pub struct Wal {
    io: Io,
    files: WalFilePool,
    max_append_bytes: u64,
    /// Taken out while a frame is written.
    current: RefCell<Option<ActiveWalFile>>,
    /// A log has at most one entry here, since it has one append in flight.
    queue: RefCell<VecDeque<QueuedEntries>>,
    is_writing: Cell<bool>,
    last_write: Cell<Option<Instant>>,
    suspended_until: Cell<Option<Instant>>,
    pub(super) flush_queue: FlushQueue,
}

impl Wal {
    /// `dir` holds the partition directories. No file is created until the first append.
    pub fn new(io: Io, dir: PathBuf, limits: WalLimits) -> Rc<Self> {
        let file_bytes = align_down(limits.size_bytes / MAX_FILES as u64);
        Rc::new(Self {
            files: WalFilePool::new(io.clone(), dir, file_bytes),
            io,
            max_append_bytes: limits.max_append_bytes.min(file_bytes / 2),
            current: RefCell::default(),
            queue: RefCell::default(),
            is_writing: Cell::new(false),
            last_write: Cell::new(None),
            suspended_until: Cell::new(None),
            flush_queue: FlushQueue::default(),
        })
    }

    pub fn accepts(&self, size_bytes: u64) -> bool {
        size_bytes <= self.max_append_bytes
            && self.suspended_until.get().is_none_or(|until| self.io.now() >= until)
    }

    /// Whether a frame with `size_bytes` of entries can take any one more.
    pub(super) fn fits_one_more(&self, size_bytes: usize) -> bool {
        frame::FRAME_BYTES + size_bytes + frame::MAX_ENTRY_OVERHEAD_BYTES + self.max_append_bytes as usize
            <= self.max_frame_bytes()
    }

    fn max_frame_bytes(&self) -> usize {
        MAX_FRAME_BYTES.min(self.files.file_bytes as usize - BLOCK_BYTES)
    }

    /// All entries that arrive during a write are grouped into the next write. There is no timer.
    pub(super) async fn append(
        self: &Rc<Self>,
        entries: Vec<NewEntry>,
        must_be_durable: bool,
    ) -> WalAppendResult {
        let (done, outcome) = oneshot::channel();
        let size_bytes = entries.iter().map(WalEntry::size_bytes).sum();
        self.queue.borrow_mut().push_back(QueuedEntries { entries, size_bytes, must_be_durable, done });
        self.start_writer();
        outcome.await.expect("every entry is answered")
    }

    /// Each frame gets a new task. That task runs after the logs that the last frame woke, so it includes
    /// their next entries.
    fn start_writer(self: &Rc<Self>) {
        if !self.queue.borrow().is_empty() && !self.is_writing.replace(true) {
            self.io.spawn("write-ahead log", self.clone().write_queue());
        }
    }

    async fn write_queue(self: Rc<Self>) {
        let group = self.take_group();
        let must_be_durable = group.iter().any(|queued| queued.must_be_durable);
        let (mut entries, mut waiting, mut end) = (Vec::new(), Vec::new(), frame::HEAD_BYTES);
        for queued in group {
            waiting.push((queued.done, end));
            end += queued.size_bytes;
            entries.extend(queued.entries);
        }
        let written = self.write_frame(&entries, must_be_durable).await;
        let now = self.io.now();
        self.last_write.set(Some(now));
        self.suspended_until.set((!matches!(written, Ok(Some(_)))).then_some(now + SUSPENSION));
        for (done, start) in waiting {
            let own = |(file, frame)| WrittenEntries { pin: WalFilePin::on(&file), frame, start };
            drop(done.send(written.clone().map(|written| written.map(own))));
        }
        self.is_writing.set(false);
        self.start_writer();
    }

    fn take_group(&self) -> Vec<QueuedEntries> {
        let (mut queue, limit) = (self.queue.borrow_mut(), self.max_frame_bytes());
        let ends = queue.iter().scan(frame::FRAME_BYTES, |end, queued| {
            *end += queued.size_bytes;
            Some(*end)
        });
        let count = ends.take_while(|&end| end <= limit).count().max(1);
        queue.drain(..count).collect()
    }

    async fn write_frame(
        &self,
        entries: &[NewEntry],
        durably: bool,
    ) -> Result<Option<(Rc<WalFile>, Rc<FrameBuffer>)>, FileError> {
        let size_bytes = frame::FRAME_BYTES + entries.iter().map(WalEntry::size_bytes).sum::<usize>();
        let mut current = self.current.take();
        if current.as_ref().is_none_or(|it| it.position + size_bytes as u64 > self.files.file_bytes) {
            self.ask_to_release_old_pins();
            current = self.files.start_next().await.unwrap_or_else(|error| {
                if self.suspended_until.get().is_none() {
                    tracing::warn!("small appends go straight to their segments for now: {error}");
                }
                None
            });
        }
        let Some(mut current) = current else { return Ok(None) };
        let (file_id, generation, position) = (current.wal_file.id, current.generation, current.position);
        let frame = frame::encode(file_id, entries, self.files.trailer(FrameKind::Batches, generation));
        current.position += frame.len() as u64;
        let written = match durably {
            true => current.file.write_durably_at(position, frame.clone()).await,
            false => current.file.write_at(position, frame.clone()).await,
        };
        if let Err(error) = written {
            // An unreleased pin retires the file. Otherwise a bad block would take one log after another offline.
            let pin = WalFilePin::on(&current.wal_file);
            if !error.is_resource_exhausted() {
                return Err(error);
            }
            // Other batches may now be written at these segment positions, so a replay must not find this frame.
            current.file.clear(position, current.position - position).await?;
            current.file.sync().await?;
            pin.release();
            return Ok(None);
        }
        if durably {
            self.files.last_durable.set(FrameLocation { file_id, generation, position: position as u32 });
        }
        let wal_file = current.wal_file.clone();
        self.current.replace(Some(current));
        Ok(Some((wal_file, Rc::new(FrameBuffer { bytes: frame, charge: OnceCell::new() }))))
    }

    fn ask_to_release_old_pins(&self) {
        for (log, file_id) in self.files.overdue_pin_holders() {
            log.upgrade().inspect(|log| log.start_sync_to_unpin(file_id));
        }
    }

    /// Call this about once a second.
    pub async fn maintain(&self) {
        self.flush_queue.forget_closed();
        if self.last_write.get().is_some_and(|last| self.io.now() - last >= IDLE) {
            self.remove_unused_files().await;
        }
    }

    /// Removes the files that no log needs: all of them, once every log has closed cleanly.
    pub async fn remove_unused_files(&self) {
        if !self.is_writing.get() {
            self.current.take();
            self.files.remove_unpinned().await.unwrap_or_else(|error| tracing::warn!("{error}"));
        }
    }
}
