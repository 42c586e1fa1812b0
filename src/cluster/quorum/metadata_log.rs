//! The metadata log on disk: Raft's entries, hard state and snapshots in a [`Log`]. Every write is durable
//! when it returns.

use std::path::Path;
use std::rc::Rc;

use raft::eraftpb::{Entry, HardState};

use super::raft_storage::RaftStorage;
use super::records::{self, MetadataReplay};
use super::{METADATA_DIR, QuorumError};
use crate::config::TopicConfig;
use crate::protocol::record;
use crate::protocol::types::{LeaderEpoch, TopicId};
use crate::runtime::io::Io;
use crate::storage::log::{self, Log, LogError, LogManager, ReadLimits};

/// Disk space that the log keeps reserved, so that a node can start and delete topics on a full disk.
pub const RESERVE_BYTES: u64 = 192 << 10;
const SNAPSHOT_AFTER_ENTRIES: usize = 2048;
const SNAPSHOT_AFTER_BYTES: usize = 4 << 20;

pub struct MetadataLog {
    io: Io,
    pub log: Rc<Log>,
    /// The size of the last checkpoint, and of everything written after it.
    checkpoint_bytes: usize,
    bytes_since_checkpoint: usize,
}

fn log_config() -> TopicConfig {
    TopicConfig { max_message_bytes: usize::MAX, segment_ms: i64::MAX, ..TopicConfig::default() }
}

/// Refuses a metadata log that only a newer ringlane can read. Unlike opening it, this changes nothing.
pub async fn check_versions(io: &Io, data_dir: &Path) -> Result<(), LogError> {
    let dir = data_dir.join(METADATA_DIR);
    log::check_partition_dir_versions(io, &dir).await?;
    match log::check_batch_versions(io, &dir, records::newer_version).await {
        Err(LogError::File(error)) if error.is_not_found() => Ok(()),
        other => other,
    }
}

impl MetadataLog {
    /// Creates the log if there is none. The storage is `None` until a checkpoint has been written.
    pub async fn open(
        io: &Io,
        log_manager: &Rc<LogManager>,
        data_dir: &Path,
    ) -> Result<(Self, Option<RaftStorage>), QuorumError> {
        let dir = data_dir.join(METADATA_DIR);
        if !io.list_dir(data_dir).await?.iter().any(|entry| entry.name == METADATA_DIR) {
            let temporary = dir.with_extension("new");
            io.remove(&temporary).await?;
            log::create_partition_dir(io, &temporary, TopicId::default()).await?;
            io.rename(&temporary, &dir).await?;
        }
        // Even if it was there: the last process may have died between the rename and this sync.
        io.sync_dir(data_dir).await?;
        let log = Log::open(log_manager, dir, log_config()).await?;
        let (mut replay, mut offset, mut sizes) = (MetadataReplay::default(), log.start_offset(), Vec::new());
        while offset < log.end_offset() {
            let read = log.read(offset, ReadLimits::STEP).await?;
            for batch in read.chunks.iter().flat_map(|chunk| record::batches(chunk)) {
                let (_, bytes) = batch?;
                replay.apply_batch(bytes)?;
                sizes.push(bytes.len());
            }
            offset = read.next;
        }
        let (checkpoint_bytes, bytes_since_checkpoint) =
            (sizes.first().copied().unwrap_or(0), sizes.iter().skip(1).sum());
        let metadata_log = Self { io: io.clone(), log, checkpoint_bytes, bytes_since_checkpoint };
        metadata_log.try_reserve(0).await?;
        Ok((metadata_log, replay.finish()?))
    }

    pub async fn write(&mut self, entries: &[Entry], hard_state: &HardState) -> Result<(), QuorumError> {
        let batch = records::entries_batch(entries, hard_state, self.io.wall_ms())?;
        let size_bytes = batch.size_bytes();
        self.log.append(&[batch], LeaderEpoch(0)).await.remove(0)?;
        self.bytes_since_checkpoint += size_bytes;
        Ok(())
    }

    /// Writes all of `storage` as a checkpoint, and deletes the records before it.
    pub async fn write_checkpoint(&mut self, storage: &mut RaftStorage) -> Result<(), QuorumError> {
        let checkpoint = records::checkpoint_batch(storage, self.io.wall_ms())?;
        let size_bytes = checkpoint.size_bytes();
        // A checkpoint starts a new segment, so that all earlier segments can be deleted.
        self.log.set_config(TopicConfig { segment_ms: i64::MIN, ..log_config() });
        let appended = self.log.append(&[checkpoint], LeaderEpoch(0)).await.remove(0);
        self.log.set_config(log_config());
        let start = appended?.base_offset;
        (self.checkpoint_bytes, self.bytes_since_checkpoint) = (size_bytes, 0);
        if start > self.log.start_offset() {
            false_if_disk_full(self.log.delete_records(start).await.map(drop))?;
        }
        self.try_reserve(0).await?;
        storage.drop_applied_entries();
        Ok(())
    }

    /// Writes a checkpoint once enough entries have followed the last one, unless that would use the
    /// full-disk reserve.
    pub async fn checkpoint_if_due(&mut self, storage: &mut RaftStorage) -> Result<(), QuorumError> {
        // The cost of a checkpoint grows with the number of topics.
        let is_due = storage.entries.len()
            >= SNAPSHOT_AFTER_ENTRIES.max(storage.state.image.topic_count() / 2)
            || self.bytes_since_checkpoint >= SNAPSHOT_AFTER_BYTES.max(self.checkpoint_bytes);
        if !is_due || storage.state.index == storage.base.0 {
            return Ok(());
        }
        // The new image is no larger than the old and the changes since.
        if !self.try_reserve((self.checkpoint_bytes + self.bytes_since_checkpoint) as u64).await? {
            return Ok(());
        }
        match self.write_checkpoint(storage).await {
            Err(error) if error.is_out_of_space() => self.try_reserve(0).await.map(drop),
            other => other,
        }
    }

    /// Reserves disk space for the full-disk reserve plus `more_bytes`. Returns `false` if the disk is too
    /// full.
    pub async fn try_reserve(&self, more_bytes: u64) -> Result<bool, QuorumError> {
        Ok(false_if_disk_full(self.log.reserve(RESERVE_BYTES + more_bytes, false).await)?)
    }
}

fn false_if_disk_full(outcome: Result<(), LogError>) -> Result<bool, LogError> {
    match outcome {
        Err(error) if error.is_out_of_space() => Ok(false),
        other => other.map(|()| true),
    }
}
