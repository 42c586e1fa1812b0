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

    pub(in crate::storage::log) fn covers(self, segment: &SegmentSummary, now_ms: i64) -> bool {
        self.from.is_some_and(|from| segment.next > from)
            || self.is_scheduled && segment.max_timestamp > now_ms
    }
}

impl Log {
    /// Deletes the whole segments that the topic's retention no longer covers.
    pub async fn enforce_retention(&self, hold: RetentionHold) -> Result<(), LogError> {
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        self.health()?;
        let enforced = async {
            let (first, (start, size_bytes, cause)) = (self.start_offset(), self.first_retained(hold).await?);
            self.advance_start(start, start).await?;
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
            self.first_retained(RetentionHold::NONE).await.map(|it| it.0)
        } else {
            Ok(Offset(0))
        };
        let deleted = async { self.advance_start(before, expired_end?).await };
        deleted.await.map_err(|error| self.offline_if_fatal(error))?;
        Ok(self.start_offset())
    }

    /// The first offset to keep, the size of what lies before it, and the setting that removes that.
    async fn first_retained(&self, hold: RetentionHold) -> Result<(Offset, u64, &'static str), LogError> {
        let (config, now_ms) = (self.config.get(), self.manager.io.wall_ms());
        let segments = self.state.borrow().segments.clone();
        let mut total_bytes: u64 = segments.iter().map(|segment| segment.size_bytes()).sum();
        let (all_bytes, mut start) = (total_bytes, (Offset(0), 0, ""));
        for segment in segments.iter().filter(|_| config.delete) {
            let summary = self.load_summary(segment).await?;
            total_bytes = total_bytes.saturating_sub(summary.size_bytes);
            let newest_ms = match summary.max_timestamp {
                0.. => summary.max_timestamp,
                _ => summary.sealed_ms.unwrap_or(self.state.borrow().last_write_ms),
            };
            let is_too_old =
                config.retention_ms.is_some_and(|limit| now_ms.saturating_sub(newest_ms) > limit);
            if hold.covers(&summary, now_ms)
                || summary.next > self.last_stable_offset()
                || !is_too_old && config.retention_bytes.is_none_or(|limit| total_bytes < limit)
            {
                break;
            }
            // Skipped offsets stay in range until the records after them are removed.
            if summary.may_have_records() {
                start = (
                    summary.next,
                    all_bytes - total_bytes,
                    if is_too_old { "retention.ms" } else { "retention.bytes" },
                );
            }
        }
        Ok(start)
    }

    /// Segments before `expired_end` may become spare files. The caller holds `maintenance_lock`.
    async fn advance_start(&self, start: Offset, expired_end: Offset) -> Result<(), LogError> {
        let start = start.max(self.start_offset());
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
        if checkpoint.start < start || checkpoint.recovery_point.base < first {
            self.flush_and_sync_active_segment().await?;
            let epochs_crc = self.state.borrow().epochs.crc_before(first);
            self.update_checkpoint(|checkpoint| {
                (checkpoint.start, checkpoint.durable_end) = (start, checkpoint.durable_end.max(start));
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

fn ignore_out_of_space(result: Result<(), LogError>) -> Result<(), LogError> {
    result.or_else(|error| if error.is_out_of_space() { Ok(()) } else { Err(error) })
}
