//! The quorum's records in a [`Log`]. Every write is durable when it returns.

use std::path::Path;
use std::rc::Rc;

use raft::eraftpb::{Entry, HardState};

use super::memory::Memory;
use super::records::{self, Replay};
use super::{FOLDER, QuorumError};
use crate::config::TopicConfig;
use crate::protocol::record;
use crate::protocol::types::{LeaderEpoch, TopicId};
use crate::runtime::io::Io;
use crate::storage::log::{self, Log, LogError, ReadLimits, Store};

/// Room that the log keeps, so that a node can start and delete topics on a full disk.
pub const RESERVE_BYTES: u64 = 192 << 10;
const SNAPSHOT_AFTER_ENTRIES: usize = 2048;
const SNAPSHOT_AFTER_BYTES: usize = 4 << 20;

pub struct Journal {
    io: Io,
    pub log: Rc<Log>,
    /// The size of the last base, and of what has followed it.
    base_bytes: usize,
    later_bytes: usize,
}

fn log_config() -> TopicConfig {
    TopicConfig { max_message_bytes: usize::MAX, segment_ms: i64::MAX, ..TopicConfig::default() }
}

/// Refuses a metadata log that only a newer ringlane can read. Unlike opening it, this changes nothing.
pub async fn check_versions(io: &Io, data_dir: &Path) -> Result<(), LogError> {
    let dir = data_dir.join(FOLDER);
    log::check_folder_versions(io, &dir).await?;
    match log::check_batch_versions(io, &dir, records::newer_version).await {
        Err(LogError::File(error)) if error.is_not_found() => Ok(()),
        other => other,
    }
}

impl Journal {
    /// Makes the log if there is none. The memory is `None` until a base has been written.
    pub async fn open(
        io: &Io,
        store: &Rc<Store>,
        data_dir: &Path,
    ) -> Result<(Self, Option<Memory>), QuorumError> {
        let dir = data_dir.join(FOLDER);
        if io.list_dir(data_dir).await?.iter().any(|entry| entry.name == FOLDER) {
            // The last process may have died between a change to this directory and its sync.
            io.sync_dir(data_dir).await?;
        } else {
            let draft = dir.with_extension("new");
            io.remove(&draft).await?;
            log::create_folder(io, &draft, TopicId::default()).await?;
            io.rename(&draft, &dir).await?;
            io.sync_dir(data_dir).await?;
        }
        let log = Log::open(store, dir, log_config()).await?;
        let (mut replay, mut offset, mut sizes) = (Replay::default(), log.start_offset(), Vec::new());
        while offset < log.end_offset() {
            let read = log.read(offset, ReadLimits::STEP).await?;
            for batch in read.chunks.iter().flat_map(|chunk| record::batches(chunk)) {
                let (_, bytes) = batch?;
                replay.take(bytes)?;
                sizes.push(bytes.len());
            }
            offset = read.next;
        }
        let (base_bytes, later_bytes) = (sizes.first().copied().unwrap_or(0), sizes.iter().skip(1).sum());
        let journal = Self { io: io.clone(), log, base_bytes, later_bytes };
        journal.top_up(0).await?;
        Ok((journal, replay.finish()?))
    }

    pub async fn write(&mut self, entries: &[Entry], hard_state: &HardState) -> Result<(), QuorumError> {
        let batch = records::step(entries, hard_state, self.io.wall_ms())?;
        let size_bytes = batch.size_bytes();
        self.log.append(&[batch], LeaderEpoch(0)).await.remove(0)?;
        self.later_bytes += size_bytes;
        Ok(())
    }

    /// Writes all of `memory`, and deletes what came before.
    pub async fn write_base(&mut self, memory: &mut Memory) -> Result<(), QuorumError> {
        let base = records::base(memory, self.io.wall_ms())?;
        let size_bytes = base.size_bytes();
        // A base starts a segment, so that all earlier files can go.
        self.log.set_config(TopicConfig { segment_ms: i64::MIN, ..log_config() });
        let appended = self.log.append(&[base], LeaderEpoch(0)).await.remove(0);
        self.log.set_config(log_config());
        let start = appended?.base_offset;
        (self.base_bytes, self.later_bytes) = (size_bytes, 0);
        if start > self.log.start_offset() {
            has_room(self.log.delete_records(start).await.map(drop))?;
        }
        self.top_up(0).await?;
        memory.forget_applied();
        Ok(())
    }

    /// Writes a base once the entries outweigh it, unless that would eat into the reserve.
    pub async fn compact_if_due(&mut self, memory: &mut Memory) -> Result<(), QuorumError> {
        // Writing one takes time for each topic.
        let is_due = memory.entries.len() >= SNAPSHOT_AFTER_ENTRIES.max(memory.state.image.topic_count() / 2)
            || self.later_bytes >= SNAPSHOT_AFTER_BYTES.max(self.base_bytes);
        if !is_due || memory.state.index == memory.base.0 {
            return Ok(());
        }
        // The new image is no larger than the old and the changes since.
        if !self.top_up((self.base_bytes + self.later_bytes) as u64).await? {
            return Ok(());
        }
        match self.write_base(memory).await {
            Err(error) if error.is_out_of_room() => self.top_up(0).await.map(drop),
            other => other,
        }
    }

    /// Whether there is room for the reserve and `more_bytes`.
    pub async fn top_up(&self, more_bytes: u64) -> Result<bool, QuorumError> {
        Ok(has_room(self.log.reserve(RESERVE_BYTES + more_bytes, false).await)?)
    }
}

fn has_room(outcome: Result<(), LogError>) -> Result<bool, LogError> {
    match outcome {
        Err(error) if error.is_out_of_room() => Ok(false),
        other => other.map(|()| true),
    }
}
