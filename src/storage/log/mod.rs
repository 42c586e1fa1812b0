//! One partition's records on disk, in Kafka's file formats.
//!
//! [`Log`] has a file for each thing that it does. Start with `append`, `read` and `recovery`.
//!
//! Invariants:
//! - State in memory describes finished writes only, so readers never see what may still fail.
//! - The active segment's file may lack its last batches, if memory and the write-ahead log have them.
//! - A partition has one append in flight, and at most [`MAX_UNSYNCED_BYTES`] not yet synced.
//! - Past the end of the active segment there are only zeros; a sealed one has nothing there.
//! - Indexes, summaries and snapshots are derived: losing them costs time, never records.

mod aborts;
mod allocation;
mod append;
mod cache;
mod checkpoint;
mod compaction;
mod deferral;
mod epochs;
mod error;
mod flush;
mod folder;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod index;
mod inherited;
mod lru;
mod names;
pub mod offline;
mod placement;
mod producers;
mod read;
mod rebuild;
mod recovery;
mod replica;
mod retention;
mod roll;
mod scan;
mod scrub;
mod segment;
mod skip;
mod snapshots;
mod stability;
mod store;
mod summary;
mod tail;
#[cfg(test)]
mod tests;
mod time_lookup;
mod traffic;
mod traverse;
mod truncate;
mod versions;
mod wal;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use aborts::Aborted;
pub use append::Appended;
use checkpoint::Checkpoint;
pub use compaction::CompactionLimits;
use compaction::HeldTombstones;
use deferral::{Deferred, WalLink};
use epochs::Epochs;
pub use error::LogError;
pub use folder::{STRAY, create_folder, create_folder_at, marked_name, topic_id_of};
pub use names::PARTITION_METADATA;
pub use read::{ReadLimits, Records};
use segment::Segment;
use stability::Holds;
pub use stability::Isolation;
pub use store::{Store, StoreLimits};
pub use time_lookup::Found;
pub use versions::{check_batch_versions, check_folder_versions};
pub use wal::{Unreplayed, Wal, WalFinding, WalLimits, check_wal_versions, has_wal, replay_wal, verify_wal};

use super::producer_state::Producers;
use crate::config::TopicConfig;
use crate::protocol::types::Offset;
use crate::runtime::io::{Instant, Semaphore, Signal};

/// The most that a power cut can leave half written, and so the most that recovery may doubt.
const MAX_UNSYNCED_BYTES: u64 = 8 << 20;

pub struct Log {
    store: Rc<Store>,
    /// Names this log in the store's caches.
    id: u64,
    dir: PathBuf,
    config: Cell<TopicConfig>,
    state: RefCell<State>,
    /// Held by whoever changes what the active segment holds, or its file's length.
    writing: Semaphore,
    /// Held by whoever writes to that file. Taken after `writing`.
    filing: Semaphore,
    /// Held by whoever changes any other file, such as the checkpoint or an index. Taken before `writing`.
    upkeep: Semaphore,
    /// Raised when a read ahead ends.
    loaded: Signal,
    /// Without it, every append goes straight to its segment.
    link: OnceCell<WalLink>,
}

struct State {
    /// In offset order. Never empty; the last is the active one.
    segments: Vec<Rc<Segment>>,
    end: Offset,
    /// The high watermark, for a log that has replicas to wait for.
    committed: Option<Offset>,
    /// The active file's length, with its preallocation.
    allocated_bytes: u64,
    /// How much of that a power cut cannot take back, as far as is known.
    synced_allocation_bytes: u64,
    next_allocation_bytes: u64,
    unsynced_bytes: u64,
    /// Whether the last append was acknowledged before it was durable.
    has_volatile_batches: bool,
    deferred: Deferred,
    active_since_ms: i64,
    last_write_ms: i64,
    /// Whether the preallocation is kept even while the log is idle.
    has_reserve: bool,
    is_out_of_room: bool,
    is_inherited_synced: bool,
    /// Whether the next checkpoint is one of the last.
    is_closing: bool,
    epochs: Epochs,
    producers: Producers,
    holds: Holds,
    /// No transaction's abort marker lies at or past this.
    aborts_end: Offset,
    /// The offsets of the producer snapshots on disk, in order.
    snapshots: Vec<Offset>,
    /// As it stands on disk.
    checkpoint: Checkpoint,
    backlog: Backlog,
    /// Where reads ahead are under way.
    loading: BTreeSet<Offset>,
    /// Tells long work that records which it has seen may be gone.
    truncations: u64,
    /// Counts the times that segments were dropped, compacted or indexed anew.
    replacements: u64,
    /// Whether the last compaction stopped early because its key map was full.
    is_compaction_behind: bool,
    /// Compaction purges no tombstone or marker at or past this.
    tombstone_hold: Option<Offset>,
    /// Those that the last pass kept only for that reason.
    held_tombstones: Option<HeldTombstones>,
    /// Why the log is out of service.
    failure: Option<LogError>,
}

/// What the checkpoint on disk does not cover yet.
#[derive(Clone, Copy, Default)]
struct Backlog {
    /// When the first record past its durable end was written.
    unmarked_since: Option<Instant>,
    /// When the first record past its recovery point was written, and how much followed.
    unindexed_since: Option<Instant>,
    unindexed_bytes: u64,
}

impl State {
    fn active(&self) -> &Rc<Segment> {
        self.segments.last().expect("a log always has a segment")
    }

    /// The place in `segments` of the one whose range holds `offset`.
    fn place_of(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.base <= offset).saturating_sub(1)
    }
}

impl Log {
    pub fn start_offset(&self) -> Offset {
        // A truncation lowers the end first.
        self.state.borrow().checkpoint.start.min(self.end_offset())
    }

    /// The offset of the next record. All before it are written, and durable if the topic asks.
    pub fn end_offset(&self) -> Offset {
        self.state.borrow().end
    }

    /// Of its batches.
    pub fn size_bytes(&self) -> u64 {
        self.state.borrow().segments.iter().map(|segment| segment.size_bytes()).sum()
    }

    /// Whether the last write was refused for want of space.
    pub fn is_out_of_room(&self) -> bool {
        self.state.borrow().is_out_of_room
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn config(&self) -> TopicConfig {
        self.config.get()
    }

    pub fn set_config(&self, config: TopicConfig) {
        self.config.set(config);
    }

    /// An error if the log is closed or offline.
    pub fn health(&self) -> Result<(), LogError> {
        self.state.borrow().failure.as_ref().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// While this stays the same, batches and index entries have only been added.
    fn revision(&self) -> u64 {
        let state = self.state.borrow();
        state.truncations + state.replacements
    }

    /// An error unless the log is in service and `offset` lies between `start` and its end.
    fn check_range(&self, offset: Offset, start: Offset) -> Result<(), LogError> {
        self.health()?;
        let end = self.end_offset();
        if (start..=end).contains(&offset) {
            Ok(())
        } else {
            Err(LogError::OutOfRange { offset, start, end })
        }
    }

    fn active(&self) -> Rc<Segment> {
        self.state.borrow().active().clone()
    }

    fn segment_at(&self, offset: Offset) -> Rc<Segment> {
        let state = self.state.borrow();
        state.segments[state.place_of(offset)].clone()
    }

    /// Takes the log offline if `error` means that its files can no longer be trusted.
    fn judge(&self, error: LogError) -> LogError {
        if error.is_fatal() { self.go_offline(error) } else { error }
    }

    /// Returns the first cause, if the log was out of service already.
    fn go_offline(&self, error: LogError) -> LogError {
        // Their claims stay, so the next start finds them in the write-ahead log.
        self.forget_deferred(usize::MAX);
        let mut state = self.state.borrow_mut();
        let cause = state.failure.get_or_insert_with(|| {
            tracing::error!("{} is offline: {error}. {}", self.dir.display(), error.remedy());
            error
        });
        cause.clone()
    }
}
