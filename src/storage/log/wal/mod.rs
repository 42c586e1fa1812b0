//! A shard's write-ahead log, which makes the small appends of many partitions durable in one write.
//!
//! It is read only by a start after a crash. The logs keep what they put here in memory, write it to their
//! segments in larger pieces, and hold a claim on its file until those are synced.

pub(super) mod contents;
pub(super) mod files;
pub(super) mod frame;
pub(super) mod leftovers;
mod replay;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

pub(super) use files::Claim;
use files::{Current, Files, MAX_FILES, WalFile};
pub(super) use frame::Entry;
use frame::{Place, Role};
pub use leftovers::{WalFinding, verify_wal};
pub use replay::{Unreplayed, check_wal_versions, has_wal, replay_wal};

use super::deferral::FilingLine;
use crate::runtime::io::{BLOCK_BYTES, FileError, Instant, Io, align_down, oneshot};

const MAX_FRAME_BYTES: usize = 2 << 20;
/// How long appends go straight to their segments after no file could be had.
const SUSPENSION: Duration = Duration::from_millis(100);
/// After this long without a frame, the files' space is given back.
const IDLE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct WalLimits {
    /// Of all files together.
    pub size_bytes: u64,
    pub max_append_bytes: u64,
}

/// `None`: nothing was stored, for want of room.
type Outcome = Result<Option<Claim>, FileError>;

struct Queued {
    entry: Entry,
    must_be_durable: bool,
    done: oneshot::Sender<Outcome>,
}

pub struct Wal {
    io: Io,
    files: Files,
    max_append_bytes: u64,
    /// Taken out while a frame is written.
    current: RefCell<Option<Current>>,
    /// A log has one entry here at most, and holds a turn at the disk for it.
    queue: RefCell<VecDeque<Queued>>,
    is_writing: Cell<bool>,
    last_write: Cell<Option<Instant>>,
    suspended_until: Cell<Option<Instant>>,
    pub(super) line: FilingLine,
}

impl Wal {
    /// `dir` holds the logs' folders. No file is made until the first append.
    pub fn new(io: Io, dir: PathBuf, limits: WalLimits) -> Rc<Self> {
        let file_bytes = align_down(limits.size_bytes / MAX_FILES as u64);
        Rc::new(Self {
            files: Files::new(io.clone(), dir, file_bytes),
            io,
            max_append_bytes: limits.max_append_bytes.min(file_bytes / 2),
            current: RefCell::default(),
            queue: RefCell::default(),
            is_writing: Cell::new(false),
            last_write: Cell::new(None),
            suspended_until: Cell::new(None),
            line: FilingLine::default(),
        })
    }

    pub(super) fn takes(&self, size_bytes: u64) -> bool {
        size_bytes <= self.max_append_bytes
            && self.suspended_until.get().is_none_or(|until| self.io.now() >= until)
    }

    /// All that arrive during a write go out as the next one, with no timer.
    pub(super) async fn append(self: &Rc<Self>, entry: Entry, must_be_durable: bool) -> Outcome {
        let (done, outcome) = oneshot::channel();
        self.queue.borrow_mut().push_back(Queued { entry, must_be_durable, done });
        self.start_writer();
        outcome.await.expect("every entry is answered")
    }

    /// A new task for each frame, which runs after the logs that the last one woke, and so takes their next entries too.
    fn start_writer(self: &Rc<Self>) {
        if !self.queue.borrow().is_empty() && !self.is_writing.replace(true) {
            self.io.spawn("write-ahead log", self.clone().write_queue());
        }
    }

    async fn write_queue(self: Rc<Self>) {
        let group = self.take_group();
        let must_be_durable = group.iter().any(|queued| queued.must_be_durable);
        let (entries, waiting): (Vec<_>, Vec<_>) = group.into_iter().map(|it| (it.entry, it.done)).unzip();
        let written = self.write_frame(&entries, must_be_durable).await;
        let now = self.io.now();
        self.last_write.set(Some(now));
        self.suspended_until.set((!matches!(written, Ok(Some(_)))).then_some(now + SUSPENSION));
        for done in waiting {
            drop(done.send(written.clone().map(|file| file.as_ref().map(Claim::on))));
        }
        self.is_writing.set(false);
        self.start_writer();
    }

    fn take_group(&self) -> Vec<Queued> {
        let (mut queue, limit) =
            (self.queue.borrow_mut(), MAX_FRAME_BYTES.min(self.files.file_bytes as usize - BLOCK_BYTES));
        let ends = queue.iter().scan(frame::FRAME_BYTES, |end, queued| {
            *end += queued.entry.size_bytes();
            Some(*end)
        });
        let count = ends.take_while(|&end| end <= limit).count().max(1);
        queue.drain(..count).collect()
    }

    async fn write_frame(&self, entries: &[Entry], durably: bool) -> Result<Option<Rc<WalFile>>, FileError> {
        let size_bytes = frame::FRAME_BYTES + entries.iter().map(Entry::size_bytes).sum::<usize>();
        let mut current = self.current.take();
        if current.as_ref().is_none_or(|it| it.position + size_bytes as u64 > self.files.file_bytes) {
            self.recall_old_claims();
            current = self.files.start_next().await.unwrap_or_else(|error| {
                if self.suspended_until.get().is_none() {
                    tracing::warn!("small appends go straight to their segments for now: {error}");
                }
                None
            });
        }
        let Some(mut current) = current else { return Ok(None) };
        let (file_id, generation, position) = (current.known.id, current.generation, current.position);
        let frame = frame::encode(file_id, entries, self.files.trailer(Role::Batches, generation));
        current.position += frame.len() as u64;
        let written = match durably {
            true => current.file.write_durably_at(position, frame).await,
            false => current.file.write_at(position, frame).await,
        };
        if let Err(error) = written {
            // A claim that is kept retires the file, or a bad block would take one log after another offline.
            let claim = Claim::on(&current.known);
            if !error.is_exhaustion() {
                return Err(error);
            }
            // Other batches may come to lie where these were meant to, so no replay must find them.
            current.file.clear(position, current.position - position).await?;
            current.file.sync().await?;
            claim.release();
            return Ok(None);
        }
        if durably {
            self.files.last_durable.set(Place { file_id, generation, position: position as u32 });
        }
        let known = current.known.clone();
        self.current.replace(Some(current));
        Ok(Some(known))
    }

    fn recall_old_claims(&self) {
        for (log, file_id) in self.files.overdue() {
            log.upgrade().inspect(|log| log.start_settling(file_id));
        }
    }

    /// Call this about once a second.
    pub async fn rest(&self) {
        self.line.forget_closed();
        if self.last_write.get().is_some_and(|last| self.io.now() - last >= IDLE) {
            self.shed_files().await;
        }
    }

    /// Removes the files that no log needs: all of them, once every log has closed cleanly.
    pub async fn shed_files(&self) {
        if !self.is_writing.get() {
            self.current.take();
            self.files.remove_unclaimed().await.unwrap_or_else(|error| tracing::warn!("{error}"));
        }
    }
}
