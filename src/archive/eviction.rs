//! Lets segments leave the disk: by `local.retention.*`, and the oldest first while the disk is short of space.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Archiver;
use crate::config::RemoteStorage;
use crate::protocol::types::FeatureLevel;
use crate::shard::{ShardGone, Sharded};

/// Eviction keeps this much of the disk free, but no more than `MAX_FREE_BYTES`.
const MIN_FREE_PERCENT: u64 = 20;
const MAX_FREE_BYTES: u64 = 100 << 30;
/// Of each log in one round.
const MAX_CANDIDATES: usize = 64;
/// An active segment of this size is sealed if the sealed ones do not free enough.
const MIN_SEALED_BYTES: u64 = if cfg!(test) { 2000 } else { 1 << 20 };

impl Archiver {
    /// Each shard calls this about once a second. A log that fails reports that itself.
    pub(super) async fn enforce_local_retention(self: Rc<Self>) {
        // No writer runs at that level, so there is no manifest to wait for.
        if self.shard.router.borrow().image().feature_level() < FeatureLevel::SECOND {
            self.reader.confirmation_count.update(|count| count + 1);
        }
        let (mut targets, mut pacer) = (BTreeMap::new(), self.io().pacer());
        for (key, _, log) in self.replicas.open_partitions() {
            pacer.pace().await;
            drop(log.follow_manifest().await);
            if self.is_owned.get() && log.config().remote_storage == RemoteStorage::Tiered {
                let mut target = log.enforce_local_retention().await.unwrap_or_default();
                if self.is_short_of_space.get() {
                    target = target.max(log.seal_for_eviction(MIN_SEALED_BYTES).await.unwrap_or_default());
                }
                targets.extend((target > log.local_start_offset()).then_some((key, target)));
            }
        }
        self.eviction_targets.replace(targets);
        self.reader.evict_idle();
    }

    /// The control shard calls this about once a second.
    pub(super) async fn keep_space_free(self: Rc<Self>) {
        let Ok((used_bytes, free_bytes)) = self.io().used_and_free_bytes(&self.shard.config.data_dir).await
        else {
            return;
        };
        let wanted_bytes = ((used_bytes + free_bytes) / 100 * MIN_FREE_PERCENT).min(MAX_FREE_BYTES);
        let lacking_bytes = if self.is_owned.get() { wanted_bytes.saturating_sub(free_bytes) } else { 0 };
        if lacking_bytes > 0 || self.is_short_of_space.get() {
            drop(self.evict_oldest(lacking_bytes).await);
        }
    }

    async fn evict_oldest(self: &Rc<Self>, lacking_bytes: u64) -> Result<(), ShardGone> {
        let mut candidates = self.ask_all(async |this| this.evict_sealed_until(None).await).await?.concat();
        candidates.sort_unstable();
        let (mut freed_bytes, mut until_ms) = (0, None);
        for (sealed_ms, size_bytes) in candidates {
            if freed_bytes < lacking_bytes {
                (freed_bytes, until_ms) = (freed_bytes + size_bytes, Some(sealed_ms));
            }
        }
        if freed_bytes > 0 && !self.node.has_evicted_for_space.replace(true) {
            tracing::info!(
                "the disk is short of space, so the oldest segments that the bucket has are leaving it"
            );
        }
        let evict = move |this: Rc<Self>| async move {
            this.is_short_of_space.set(freed_bytes < lacking_bytes);
            if until_ms.is_some() {
                this.evict_sealed_until(until_ms).await;
            }
        };
        self.ask_all(evict).await.map(drop)
    }

    /// Returns when each segment that could be evicted was sealed, and its size.
    async fn evict_sealed_until(&self, until_ms: Option<i64>) -> Vec<(i64, u64)> {
        let (mut candidates, mut pacer) = (Vec::new(), self.io().pacer());
        for (_, _, log) in self.replicas.open_partitions() {
            let segments = log.evictable_segments(MAX_CANDIDATES).await.unwrap_or_default();
            if let Some(last) = segments.iter().take_while(|it| Some(it.sealed_ms) <= until_ms).last() {
                drop(log.evict_before(last.end).await);
            }
            candidates.extend(segments.iter().map(|it| (it.sealed_ms, it.size_bytes)));
            pacer.pace().await;
        }
        candidates
    }
}
