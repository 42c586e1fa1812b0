//! Decides whether the shard's logs may keep the files of expired segments for reuse, and keeps them supplied.

use std::rc::Rc;
use std::time::Duration;

use super::ReplicaManager;
use crate::protocol::types::FeatureLevel;
use crate::runtime::io::host::{self, DiskSpace};
use crate::storage::log::{Log, ReuseLimits};

/// Not a usual value of `segment.bytes`, since a segment ends a little short of that.
const MIN_FILE_BYTES: u64 = 3 << 20;
/// Spare files go well before the disk is full, so that they never cause it.
const MAX_USED_PERCENT: u64 = 80;
/// An operator who checks retention less often than by default may be relying on that.
const MAX_CHECK_INTERVAL_TO_HASTEN_MS: u64 = 300_000;

impl ReplicaManager {
    /// Call this about once a second.
    pub(super) async fn review_spare_files(self: Rc<Self>) {
        let (config, io) = (&self.shard.config, &self.shard.io);
        let limits = ReuseLimits {
            size_bytes: config.segment_reuse_bytes,
            lifetime: Duration::from_millis(config.segment_reuse_ms),
            min_file_bytes: MIN_FILE_BYTES,
        };
        // A release of the first level would take stale contents for damage.
        let is_useful = self.shard.router.borrow().image().feature_level() >= FeatureLevel::SECOND
            && !self.logs(|log| log.would_reuse_files(limits)).is_empty();
        let dir = config.data_dir.clone();
        let is_allowed =
            is_useful && io.compute_report(move || host::disk_space(&dir)).await.is_ok_and(suits_reuse);
        self.log_manager.spare_pool.set_limits(is_allowed.then_some(limits));
        for log in self.logs(Log::has_overdue_stale_files) {
            drop(log.remove_overdue_stale_files().await);
        }
    }

    /// Checks the retention of busy logs ahead of the usual time. Otherwise many segments would expire at once,
    /// and few of them could be kept.
    pub(super) async fn supply_spare_files(self: Rc<Self>) {
        if self.shard.config.retention_check_interval_ms <= MAX_CHECK_INTERVAL_TO_HASTEN_MS {
            self.enforce_retention_of(Log::wants_spare_file).await;
        }
    }
}

/// On a copy-on-write file system, an overwrite takes new blocks anyway.
fn suits_reuse(space: DiskSpace) -> bool {
    !space.copies_on_write
        && space.used_bytes / MAX_USED_PERCENT < (space.used_bytes + space.free_bytes) / 100
}
