//! A log's side of the bucket: what it learns from the manifest, and what an upload needs from it.
//!
//! A log *has history* while some of its records are in the bucket alone.

mod deletion_gate;
mod gaps;
mod retention;
pub mod seed;

pub(super) use deletion_gate::DeletionGate;
pub use deletion_gate::DeletionHold;
pub use gaps::Divergence;

use std::rc::Rc;
use std::sync::Arc;

use super::read::history::HistoryView;
use super::{Log, LogError};
use crate::config::Durability;
use crate::protocol::types::{Offset, PartitionKey};
use crate::storage::bucket::RemoteLog;

/// Where an offset lies in the files, to within an index interval.
#[derive(Clone, Copy)]
pub struct LogPosition {
    pub offset: Offset,
    segment_base: Offset,
    position: u64,
}

/// Keeps a log fit to be copied up to an offset. Compaction then removes no record in favour of one past that offset,
/// and no tombstone or marker whose record may have been copied.
pub struct CompactionHold(Rc<Log>, Offset);

impl Drop for CompactionHold {
    fn drop(&mut self) {
        let ends = &mut self.0.state.borrow_mut().copy_ends;
        ends.iter().position(|&end| end == self.1).map(|index| ends.swap_remove(index));
    }
}

impl Log {
    pub fn set_key(&self, key: PartitionKey) {
        self.key.get_or_init(|| key);
    }

    pub fn has_history(&self) -> bool {
        self.start_offset() < self.local_start_offset()
    }

    /// Unlike [`Self::has_history`], this is false while the log's start is unknown.
    pub fn has_evicted(&self) -> bool {
        self.state.borrow().checkpoint.has_history()
    }

    /// Whether any replica may have history.
    pub fn may_have_history(&self) -> bool {
        self.has_history() || self.manager.bucket.get().is_some()
    }

    /// Whether the bucket's history may have records of this log, be they on the disk too or not.
    pub(super) fn may_be_in_history(&self) -> bool {
        self.has_evicted()
            || self.manager.bucket.get().is_some_and(|reader| reader.awaits_manifest())
            || self.remote().is_some_and(|remote| remote.history.end() > self.start_offset())
    }

    /// What the bucket has of this log, by the last manifest that this shard knows.
    pub fn remote(&self) -> Option<Arc<RemoteLog>> {
        self.manager.bucket.get()?.remote_log(*self.key.get()?)
    }

    pub(super) fn history(&self) -> Option<HistoryView> {
        Some(HistoryView {
            remote: self.remote()?,
            reader: self.manager.bucket.get()?.clone(),
            key: *self.key.get()?,
        })
    }

    /// Whether both have the same records before `end`. They do if one leader wrote the last of them in both.
    pub fn agrees_with(&self, remote: &RemoteLog, end: Offset) -> bool {
        end <= self.end_offset() && self.epoch_at(Offset(end.0 - 1)) == remote.epoch_before(end)
    }

    /// Brings the log's two starts in line with the manifest.
    pub async fn follow_manifest(&self) -> Result<(), LogError> {
        // Starts the count of confirmations, so that the first reader of a gap need not wait for them.
        self.unchecked_gap_end();
        let has_manifest = self.manager.bucket.get().is_some_and(|reader| reader.manifest.borrow().is_some());
        if has_manifest && self.state.borrow().checkpoint.is_history_unknown {
            self.find_history_start().await?;
        }
        let Some(remote) = self.remote() else { return Ok(()) };
        if self.start_offset() < remote.start && remote.start <= self.high_watermark() {
            self.delete_records(remote.start).await?;
        }
        if self.local_start_offset() < remote.overrides_before
            && remote.overrides_before <= self.last_stable_offset()
        {
            self.evict_before(remote.overrides_before).await?;
        }
        Ok(())
    }

    async fn find_history_start(&self) -> Result<(), LogError> {
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        self.health()?;
        let local_start = self.local_start_offset();
        let remote = self.remote().filter(|it| it.start < local_start && local_start <= it.history.end());
        let found = self.update_checkpoint(|it| {
            if std::mem::take(&mut it.is_history_unknown) {
                it.history_start = remote.as_ref().map(|remote| remote.start);
            }
        });
        found.await.map_err(|error| self.offline_if_fatal(error))
    }

    /// Call this before an upload: the bucket must never have a record that a power cut can take from the log.
    pub async fn make_durable(&self) -> Result<(), LogError> {
        if self.config.get().durability == Durability::Fsync && !self.state.borrow().has_nondurable_batches {
            return Ok(());
        }
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        self.health()?;
        self.flush_and_sync_active_segment().await.map_err(|error| self.offline_if_fatal(error))
    }

    pub fn hold_compaction_at(self: &Rc<Self>, end: Offset) -> CompactionHold {
        self.state.borrow_mut().copy_ends.push(end);
        CompactionHold(self.clone(), end)
    }

    pub async fn position_of(&self, offset: Offset) -> Result<LogPosition, LogError> {
        let segment = self.segment_at(offset);
        let position = match offset {
            _ if offset >= self.end_offset() => segment.size_bytes(),
            _ if offset <= segment.base => 0,
            _ => self.locate(&segment, offset).await?.0,
        };
        Ok(LogPosition { offset, segment_base: segment.base, position })
    }

    pub fn bytes_after(&self, from: LogPosition) -> u64 {
        let state = self.state.borrow();
        let later = state.segments.iter().rev().take_while(|segment| segment.base >= from.segment_base);
        later
            .map(|it| {
                it.size_bytes().saturating_sub(if it.base == from.segment_base { from.position } else { 0 })
            })
            .sum()
    }
}
