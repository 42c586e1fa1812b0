//! Tells waiting fetches and fetch sessions when a partition has something new for a consumer.
//!
//! A watcher is called once, and only if the offsets that a fetch response reports have changed or this replica
//! has stopped serving. A quiet partition therefore costs its consumers nothing.

use std::sync::{Arc, Weak};

use super::{Partition, PartitionError};
use crate::protocol::types::Offset;

/// The offsets that a fetch response reports for a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchOffsets {
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub last_stable: Offset,
}

/// Runs on the partition's shard. Partitions hold it weakly, so dropping it ends its watches.
pub type OnChange = Arc<dyn Fn() + Send + Sync>;

pub(super) struct FetchWatcher {
    seen: FetchOffsets,
    on_change: Weak<dyn Fn() + Send + Sync>,
}

impl Partition {
    pub fn fetch_offsets(&self) -> Result<FetchOffsets, PartitionError> {
        let log = self.log()?;
        Ok(FetchOffsets {
            log_start: log.start_offset(),
            high_watermark: log.high_watermark(),
            last_stable: log.last_stable_offset(),
        })
    }

    fn offsets_if_serving(&self) -> Option<FetchOffsets> {
        self.leader_epoch().or_else(|_| self.serving_follower_epoch()).and_then(|_| self.fetch_offsets()).ok()
    }

    pub(super) fn has_live_watchers(&self) -> bool {
        self.fetch_watchers.borrow().iter().any(|watcher| watcher.on_change.strong_count() > 0)
    }

    /// Calls `on_change` once the offsets differ from `seen`, which may be at once.
    pub fn watch(&self, seen: FetchOffsets, on_change: &OnChange) {
        if self.offsets_if_serving() != Some(seen) {
            return on_change();
        }
        let mut watchers = self.fetch_watchers.borrow_mut();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|watcher| watcher.on_change.strong_count() > 0);
            // Keeps these sweeps rare even if they remove little.
            let live = watchers.len();
            watchers.reserve(live);
        }
        watchers.push(FetchWatcher { seen, on_change: Arc::downgrade(on_change) });
    }

    /// Wakes the tasks that wait on [`Partition::changed`], and the fetches that the change concerns.
    pub(super) fn notify(&self) {
        self.changed.raise();
        if self.fetch_watchers.borrow().is_empty() {
            return;
        }
        let current = self.offsets_if_serving();
        for watcher in self.fetch_watchers.borrow_mut().extract_if(.., |it| Some(it.seen) != current) {
            watcher.on_change.upgrade().inspect(|on_change| on_change());
        }
    }
}
