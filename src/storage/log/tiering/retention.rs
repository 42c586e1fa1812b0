//! Retention of a tiered log: the history expires by the topic's retention, and segments are *evicted* from the disk
//! once the bucket has them.

use crate::config::RemoteStorage;
use crate::protocol::types::Offset;
use crate::storage::bucket::Extent;
use crate::storage::log::maintenance::retention::{RetentionLimits, ignore_out_of_space};
use crate::storage::log::{Log, LogError, RetentionHold};

/// A sealed segment that the bucket has.
pub struct EvictableSegment {
    pub sealed_ms: i64,
    pub size_bytes: u64,
    pub end: Offset,
}

impl Log {
    /// Needs the bucket only to tell how much of one index page has expired, and does without if it is down.
    pub(in crate::storage::log) async fn expire_history(&self, hold: RetentionHold) -> Result<(), LogError> {
        let Some(view) = self.history() else { return Ok(()) };
        let (history, limits, now_ms) =
            (&view.remote.history, self.retention_limits(), self.manager.io.wall_ms());
        let end_position = history.end_position() + self.bytes_after(self.position_of(history.end()).await?);
        let is_kept = |it: &Extent| {
            hold.covers(it.end, it.max_timestamp, now_ms)
                || limits
                    .exceeded_by(now_ms.saturating_sub(it.newest_ms), end_position - it.end_position)
                    .is_none()
        };
        let expired = history.0.iter().take_while(|entry| !is_kept(&entry.extent));
        let (first, mut start) =
            (self.start_offset(), expired.last().map_or(Offset(0), |entry| entry.extent.end));
        let is_unchanged = self.first_kept_extent.get().is_some_and(|it| it.end > first && is_kept(&it));
        if (limits.ms.is_some() || limits.bytes.is_some())
            && !is_unchanged
            && let Ok(kept) = view.find(start.max(first), is_kept, view.look_up()).await
        {
            self.first_kept_extent.set(kept.as_ref().map(|segment| segment.extent));
            start = kept.map_or(history.end(), |segment| segment.extent.start);
        }
        let start = start.min(self.local_start_offset());
        if start > first {
            self.delete_records(start).await?;
            tracing::info!(
                "{}: retention removed offsets {first} to {} in the bucket",
                self.dir.display(),
                start.0 - 1
            );
        }
        Ok(())
    }

    fn is_in_bucket(&self, end: Offset) -> bool {
        self.config.get().remote_storage != RemoteStorage::Copied
            && end <= self.last_stable_offset()
            && self
                .remote()
                .is_some_and(|remote| end <= remote.history.end() && self.agrees_with(&remote, end))
    }

    /// Evicts by `local.retention.*`. Returns the offset up to which it would, if the bucket had everything.
    pub async fn enforce_local_retention(&self) -> Result<Offset, LogError> {
        let config = self.config.get();
        let limits = RetentionLimits { ms: config.local_retention_ms, bytes: config.local_retention_bytes };
        if config.remote_storage != RemoteStorage::Tiered || limits.ms.is_none() && limits.bytes.is_none() {
            return Ok(Offset(0));
        }
        let wanted = {
            let _maintenance_lock = self.maintenance_lock.acquire(1).await;
            self.health()?;
            self.first_retained(limits, RetentionHold::NONE)
                .await
                .map_err(|error| self.offline_if_fatal(error))?
                .0
        };
        let uploaded = self.remote().map_or(Offset(0), |remote| remote.history.end());
        let end = if wanted <= uploaded { wanted } else { self.segment_at(uploaded).base };
        if self.is_in_bucket(end) {
            self.evict_before(end).await?;
        }
        Ok(wanted)
    }

    /// Up to `count` of the oldest sealed segments that the bucket has.
    pub async fn evictable_segments(&self, count: usize) -> Result<Vec<EvictableSegment>, LogError> {
        let (segments, mut found) =
            (Vec::from_iter(self.state.borrow().segments.iter().take(count + 1).cloned()), Vec::new());
        for pair in segments.windows(2).take_while(|pair| self.is_in_bucket(pair[1].base)) {
            let sealed_ms = self.summary_of(&pair[0]).await?.sealed_ms.unwrap_or(0);
            found.push(EvictableSegment { sealed_ms, size_bytes: pair[0].size_bytes(), end: pair[1].base });
        }
        Ok(found)
    }

    /// Seals the active segment if it has this size, so that it can be evicted. Returns where the sealed ones end.
    pub async fn seal_for_eviction(&self, min_bytes: u64) -> Result<Offset, LogError> {
        if self.active().size_bytes() >= min_bytes {
            let _maintenance_lock = self.maintenance_lock.acquire(1).await;
            let _append_lock = self.append_lock.acquire(1).await;
            self.health()?;
            if self.active().size_bytes() >= min_bytes {
                ignore_out_of_space(self.roll().await).map_err(|error| self.offline_if_fatal(error))?;
            }
        }
        Ok(self.active().base)
    }

    /// The bucket must have the records before `end`.
    pub async fn evict_before(&self, end: Offset) -> Result<(), LogError> {
        // A full disk may have kept an evicted segment from being sealed and removed.
        if end <= self.local_start_offset() && self.state.borrow().segment_list_index(end) == 0 {
            return Ok(());
        }
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        let end = end.max(self.local_start_offset());
        self.check_range(end, self.local_start_offset())?;
        let evicted = async {
            self.sync_previous_run().await?;
            // First, because this prunes snapshots, and the new one is safe only once the start has moved.
            if self.state.borrow().checkpoint.recovery_point.base < self.segment_at(end).base {
                ignore_out_of_space(self.advance_recovery_point().await)?;
            }
            let unwritten = match self.snapshot_producers_at(end).await {
                Err(error) if error.is_out_of_space() => Some(self.producers_at(end).await?),
                written => written.map(|()| None)?,
            };
            let Some(producers) = unwritten else {
                return self.advance_start(self.start_offset(), end, end).await;
            };
            // Without spare files, so that the eviction makes room for the snapshot.
            self.advance_start(self.start_offset(), end, Offset(0)).await?;
            ignore_out_of_space(self.write_snapshot(end, producers).await)?;
            Ok(self.manager.io.sync_dir(&self.dir).await?)
        };
        evicted.await.map_err(|error| self.offline_if_fatal(error))
    }
}
