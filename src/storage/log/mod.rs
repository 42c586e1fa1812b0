//! One partition's records on disk, in Kafka's file formats.
//!
//! The methods of [`Log`] are spread over the modules below. Start with `write`, `read` and `recovery`.
//!
//! Three words are used strictly:
//! - *flush*: write the write buffer to the segment's file (`write::flush`).
//! - *sync*: fsync a file (for segments, `write::sync`).
//! - *checkpoint*: record the durable end or the recovery point (`checkpoint::update`).
//!
//! Invariants:
//! - State in memory describes finished writes only, so readers never see what may still fail.
//! - The active segment's file may lack its last batches, if the write buffer and write-ahead log have them.
//! - A partition has one append in flight, and at most [`MAX_UNSYNCED_BYTES`] not yet synced.
//! - Past the end of the active segment there are only zeros, or stale contents if its file was reused
//!   (`write::reuse`). A sealed one has nothing there.
//! - Indexes, summaries and snapshots are derived: losing them costs time, never records.

mod checkpoint;
mod close;
mod compaction;
mod envelope;
mod error;
mod file_names;
mod format_versions;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod high_watermark;
mod isolation_level;
mod leader_epochs;
mod maintenance;
mod manager;
pub mod offline;
mod partition_dir;
mod read;
mod recovery;
mod segment;
#[cfg(test)]
mod tests;
mod tiering;
mod transactions;
mod wal;
mod write;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use checkpoint::Checkpoint;
pub use compaction::CompactionLimits;
use compaction::HeldTombstones;
pub use error::LogError;
pub use file_names::PARTITION_METADATA;
pub use format_versions::{check_batch_versions, check_partition_dir_versions};
pub use isolation_level::IsolationLevel;
use leader_epochs::LeaderEpochCache;
pub use maintenance::retention::RetentionHold;
pub use manager::spare_pool::ReuseLimits;
pub use manager::{LogManager, LogManagerLimits};
pub use partition_dir::{STRAY_SUFFIX, create_partition_dir, topic_id_of, unique_sibling_path};
pub use read::time_lookup::TimestampAndOffset;
pub use read::{ReadLimits, ReadPattern, Records};
use segment::Segment;
pub use segment::index_format::AbortedTxn;
pub use tiering::seed::LogSeed;
pub use tiering::{CompactionHold, DeletionHold, Divergence, LogPosition};
use transactions::last_stable_offset::StableOffsetHolds;
pub use wal::{
    UnreplayedPartitions, Wal, WalFinding, WalLimits, check_wal_versions, has_wal, replay_wal, verify_wal,
};
pub use write::append::LogAppendInfo;
pub use write::append_group::{AppendGroup, StagedAppend, WrittenGroup};
use write::reuse::ReuseState;
use write::write_buffer::{WalLink, WriteBuffer};

use super::bucket::Extent;
use super::producer_state::ProducerStateTable;
use crate::config::TopicConfig;
use crate::protocol::types::{Offset, PartitionKey};
use crate::runtime::io::{Instant, Semaphore, Signal};

/// The limit on a partition's unsynced data, and so the longest tail that recovery may treat as a torn write.
const MAX_UNSYNCED_BYTES: u64 = 8 << 20;

pub struct Log {
    manager: Rc<LogManager>,
    /// Identifies this log in the manager's caches.
    id: u64,
    dir: PathBuf,
    config: Cell<TopicConfig>,
    state: RefCell<LogState>,
    /// Held while changing the active segment's contents or its file's length.
    append_lock: Semaphore,
    /// Held while writing to the active segment's file. Taken after `append_lock`.
    file_lock: Semaphore,
    /// Held while changing any other file, such as the checkpoint or an index. Taken before `append_lock`.
    maintenance_lock: Semaphore,
    /// Raised when a read-ahead ends.
    read_ahead_done: Signal,
    /// The history's first segment when retention last looked, which spares it a download until that one expires.
    first_kept_extent: Cell<Option<Extent>>,
    /// The end of the last gap, and the bucket reader's `confirmation_count` when that gap was first noticed.
    gap_seen_at: Cell<Option<(Offset, u64)>>,
    deletions: tiering::DeletionGate,
    /// Until it is set, every append goes straight to its segment.
    wal_link: OnceCell<WalLink>,
    /// The key of this log in the bucket's manifest.
    key: OnceCell<PartitionKey>,
}

struct LogState {
    /// In offset order. Never empty; the last is the active one.
    segments: Vec<Rc<Segment>>,
    end: Offset,
    /// The high watermark, for a log that has replicas to wait for.
    high_watermark: Option<Offset>,
    /// The active file's length, with its preallocation.
    allocated_bytes: u64,
    /// How much of `allocated_bytes` is known to survive a power cut.
    synced_allocation_bytes: u64,
    next_allocation_bytes: u64,
    unsynced_bytes: u64,
    /// Whether the last append was acknowledged before it was durable.
    has_nondurable_batches: bool,
    write_buffer: WriteBuffer,
    reuse: ReuseState,
    active_since_ms: i64,
    last_write_ms: i64,
    /// Whether the preallocation is kept even while the log is idle.
    has_reserve: bool,
    is_out_of_space: bool,
    is_previous_run_synced: bool,
    /// Whether the log is closing, so that checkpoints from now on have `is_closed` set.
    is_closing: bool,
    epochs: LeaderEpochCache,
    producers: ProducerStateTable,
    holds: StableOffsetHolds,
    /// No transaction's abort marker lies at or past this.
    aborts_end: Offset,
    /// The offsets of the producer snapshots on disk, in order.
    snapshots: Vec<Offset>,
    /// The checkpoint as it is on disk.
    checkpoint: Checkpoint,
    checkpoint_backlog: CheckpointBacklog,
    /// The offsets at which a read-ahead is in progress.
    read_aheads: BTreeSet<Offset>,
    /// Counts truncations, so that a long operation can tell that records which it has read may be gone.
    truncations: u64,
    /// Counts how often segments were deleted, compacted or reindexed.
    replacements: u64,
    /// Whether the last compaction stopped early because its key map was full.
    is_compaction_behind: bool,
    /// Compaction purges no tombstone or marker at or past this.
    tombstone_hold: Option<Offset>,
    /// While the log is being copied to the bucket up to this offset, see [`CompactionHold`].
    copy_ends: Vec<Offset>,
    /// The tombstones and markers that the last pass kept only because of `tombstone_hold`.
    held_tombstones: Option<HeldTombstones>,
    /// Why the log is closed or offline.
    failure: Option<LogError>,
}

/// What the checkpoint on disk does not cover yet.
#[derive(Clone, Copy, Default)]
struct CheckpointBacklog {
    /// When the first record past its durable end was written.
    past_durable_end_since: Option<Instant>,
    /// When the first record past its recovery point was written, and how much followed.
    past_recovery_point_since: Option<Instant>,
    past_recovery_point_bytes: u64,
}

impl LogState {
    fn active(&self) -> &Rc<Segment> {
        self.segments.last().expect("a log always has a segment")
    }

    /// The index in `segments` of the segment whose range holds `offset`.
    fn segment_list_index(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.base <= offset).saturating_sub(1)
    }
}

impl Log {
    /// The first offset that can be read, from the disk or from the bucket.
    pub fn start_offset(&self) -> Offset {
        let local = self.local_start_offset();
        let checkpoint = &self.state.borrow().checkpoint;
        // Followers delete up to their leader's start, so it must never be too high.
        if checkpoint.is_history_unknown && self.manager.bucket.get().is_some() {
            return Offset(0);
        }
        checkpoint.history_start.map_or(local, |start| start.min(local))
    }

    /// The first offset on the disk.
    pub fn local_start_offset(&self) -> Offset {
        // A truncation lowers the end first.
        self.state.borrow().checkpoint.start.min(self.end_offset())
    }

    /// The offset of the next record. All before it are written, and durable if the topic asks.
    pub fn end_offset(&self) -> Offset {
        self.state.borrow().end
    }

    /// The total size of the log's batches.
    pub fn size_bytes(&self) -> u64 {
        self.state.borrow().segments.iter().map(|segment| segment.size_bytes()).sum()
    }

    /// Whether the last write failed because the disk was full.
    pub fn is_out_of_space(&self) -> bool {
        self.state.borrow().is_out_of_space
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
        state.segments[state.segment_list_index(offset)].clone()
    }

    /// Takes the log offline if `error` means that its files can no longer be trusted.
    fn offline_if_fatal(&self, error: LogError) -> LogError {
        if error.is_fatal() { self.go_offline(error) } else { error }
    }

    /// Takes the log offline. If it was closed or offline already, this returns the earlier cause.
    fn go_offline(&self, error: LogError) -> LogError {
        // The buffer's pins are kept, so the next start finds its batches in the write-ahead log.
        self.drop_buffered_runs(usize::MAX);
        let mut state = self.state.borrow_mut();
        let cause = state.failure.get_or_insert_with(|| {
            tracing::error!("{} is offline: {error}. {}", self.dir.display(), error.remedy());
            error
        });
        cause.clone()
    }
}
