//! Advances the log start offset: by `retention.ms`, by `retention.bytes`, or for DeleteRecords.
//!
//! The new start is durable before any file is removed, and nothing here needs free space.

use std::rc::Rc;

use crate::protocol::types::Offset;
use crate::storage::log::partition_dir::remove_segment;
use crate::storage::log::segment::Segment;
use crate::storage::log::segment::summary::SegmentSummary;
use crate::storage::log::{Log, LogError};

/// Records that retention and compaction must leave, because they still have to be delivered.
#[derive(Clone, Copy)]
pub struct RetentionHold {
    /// Every record from here on is kept.
    pub from: Option<Offset>,
    /// Whether a record is kept until the time of its timestamp.
    pub is_scheduled: bool,
}

impl RetentionHold {
    pub const NONE: Self = Self { from: None, is_scheduled: false };

    /// Whether it keeps a segment that ends at `end`.
    pub(in crate::storage::log) fn covers(self, end: Offset, max_timestamp: i64, now_ms: i64) -> bool {
        self.from.is_some_and(|from| end > from) || self.is_scheduled && max_timestamp > now_ms
    }
}

/// `retention.ms` and `retention.bytes`, or their counterparts for the disk alone.
#[derive(Clone, Copy)]
pub(in crate::storage::log) struct RetentionLimits {
    pub ms: Option<i64>,
    pub bytes: Option<u64>,
}

impl RetentionLimits {
    /// The setting that removes a segment of this age with so much after it, if any does.
    pub fn exceeded_by(self, age_ms: i64, later_bytes: u64) -> Option<&'static str> {
        let is_too_old = self.ms.is_some_and(|limit| age_ms > limit);
        let is_surplus = self.bytes.is_some_and(|limit| later_bytes >= limit);
        is_too_old.then_some("retention.ms").or(is_surplus.then_some("retention.bytes"))
    }
}

impl Log {
    /// Deletes the whole segments that the topic's retention no longer covers.
    pub async fn enforce_retention(&self, hold: RetentionHold) -> Result<(), LogError> {
        if self.has_history() {
            Box::pin(self.expire_history(hold)).await?;
        }
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        self.health()?;
        // Without a manifest, the history goes unseen once a later segment on the disk has expired.
        if self.has_history() && (self.remote().is_some() || hold.is_scheduled) {
            return Ok(());
        }
        let enforced = async {
            let first = self.start_offset();
            let (start, size_bytes, cause) = self.first_retained(self.retention_limits(), hold).await?;
            self.advance_start(start, start, start).await?;
            if start > first {
                let (dir, last) = (self.dir.display(), start.0 - 1);
                tracing::info!("{dir}: {cause} removed offsets {first} to {last}, {size_bytes} bytes");
            }
            Ok(())
        };
        enforced.await.map_err(|error| self.offline_if_fatal(error))
    }

    /// Makes the records before `before` permanently unreadable, and returns the log start offset.
    pub async fn delete_records(&self, before: Offset) -> Result<Offset, LogError> {
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        self.check_range(before, Offset(0))?;
        self.sync_previous_run().await.map_err(|error| self.offline_if_fatal(error))?;
        // A follower deletes this way what has expired on its leader.
        let expired_end = if self.wants_spare_file() {
            self.first_retained(self.retention_limits(), RetentionHold::NONE).await.map(|it| it.0)
        } else {
            Ok(Offset(0))
        };
        let deleted = async { self.advance_start(before, before, expired_end?).await };
        deleted.await.map_err(|error| self.offline_if_fatal(error))?;
        Ok(self.start_offset())
    }

    pub(in crate::storage::log) fn retention_limits(&self) -> RetentionLimits {
        let config = self.config.get();
        RetentionLimits {
            ms: config.retention_ms.filter(|_| config.delete),
            bytes: config.retention_bytes.filter(|_| config.delete),
        }
    }

    /// The first offset to keep, the size of what lies before it, and the setting that removes that.
    pub(in crate::storage::log) async fn first_retained(
        &self,
        limits: RetentionLimits,
        hold: RetentionHold,
    ) -> Result<(Offset, u64, &'static str), LogError> {
        let now_ms = self.manager.io.wall_ms();
        let segments = self.state.borrow().segments.clone();
        let mut total_bytes: u64 = segments.iter().map(|segment| segment.size_bytes()).sum();
        let (all_bytes, mut start) = (total_bytes, (Offset(0), 0, ""));
        for segment in segments.iter().filter(|_| limits.ms.is_some() || limits.bytes.is_some()) {
            let summary = self.load_summary(segment).await?;
            total_bytes = total_bytes.saturating_sub(summary.size_bytes);
            let newest_ms = match summary.max_timestamp {
                // Old timestamps here say nothing of the history before.
                0.. if !self.has_history() || self.remote().is_some() => summary.max_timestamp,
                _ => {
                    summary.sealed_ms.unwrap_or(self.state.borrow().last_write_ms).max(summary.max_timestamp)
                }
            };
            let is_kept = hold.covers(summary.next, summary.max_timestamp, now_ms)
                || summary.next > self.last_stable_offset();
            let Some(cause) =
                limits.exceeded_by(now_ms.saturating_sub(newest_ms), total_bytes).filter(|_| !is_kept)
            else {
                break;
            };
            // Skipped offsets stay in range until the records after them are removed.
            if summary.may_have_records() {
                start = (summary.next, all_bytes - total_bytes, cause);
            }
        }
        Ok(start)
    }

    /// Moves the log start offset to `history_start`, and the first offset on the disk to `start`. Segments before
    /// `expired_end` may become spare files. The caller holds `maintenance_lock`.
    pub(in crate::storage::log) async fn advance_start(
        &self,
        history_start: Offset,
        start: Offset,
        expired_end: Offset,
    ) -> Result<(), LogError> {
        let (history_start, start) =
            (history_start.max(self.start_offset()), start.max(self.local_start_offset()));
        if start == self.end_offset() && self.active().size_bytes() > 0 {
            let _append_lock = self.append_lock.acquire(1).await;
            if start == self.end_offset() {
                ignore_out_of_space(self.roll().await)?;
            }
        }
        let first = self.segment_at(start).base;
        if self.state.borrow().checkpoint.recovery_point.base < first {
            ignore_out_of_space(self.advance_recovery_point().await)?;
        }
        let checkpoint = self.state.borrow().checkpoint;
        if checkpoint.start < start
            || self.start_offset() < history_start
            || checkpoint.recovery_point.base < first
        {
            self.flush_and_sync_active_segment().await?;
            let epochs_crc = self.state.borrow().epochs.crc_before(first);
            self.update_checkpoint(|checkpoint| {
                (checkpoint.start, checkpoint.durable_end) = (start, checkpoint.durable_end.max(start));
                checkpoint.history_start = (history_start < start).then_some(history_start);
                checkpoint.is_history_unknown &= history_start == Offset(0);
                // The disk was too full for a real recovery point, so a start after a crash reads the whole log.
                if checkpoint.recovery_point.base < first {
                    (checkpoint.recovery_point, checkpoint.epochs_crc) =
                        (SegmentSummary::empty(first), epochs_crc);
                }
            })
            .await?;
        }
        self.remove_segments_before_start(expired_end).await
    }

    /// The removal needs no sync, since startup repeats it.
    pub(in crate::storage) async fn remove_segments_before_start(
        &self,
        expired_end: Offset,
    ) -> Result<(), LogError> {
        let count = {
            let state = self.state.borrow();
            // If the start is at the very end of a segment, that segment stays until the next roll. Recovery
            // also needs it until the recovery point has moved to a later one.
            state.segment_list_index(state.checkpoint.start.min(state.checkpoint.recovery_point.base))
        };
        if count == 0 {
            return Ok(());
        }
        self.sync_previous_run().await?;
        let dropped: Vec<Rc<Segment>> = self.state.borrow_mut().segments.drain(..count).collect();
        self.state.borrow_mut().replacements += 1;
        dropped.iter().for_each(|segment| self.manager.retire(segment));
        for segment in &dropped {
            if segment.summary().is_some_and(|summary| summary.next <= expired_end) {
                self.keep_as_spare(segment).await?;
            }
            remove_segment(&self.manager.io, &self.dir, segment.base).await?;
        }
        self.prune_snapshots().await
    }
}

pub(in crate::storage::log) fn ignore_out_of_space(result: Result<(), LogError>) -> Result<(), LogError> {
    result.or_else(|error| if error.is_out_of_space() { Ok(()) } else { Err(error) })
}
