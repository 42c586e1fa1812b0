//! Truncates the log, as a follower must when its tail differs from its leader's.
//!
//! The checkpoint is lowered first, and then files are removed newest first, each step durably. So a crash
//! leaves a prefix of the old log that is at least as long as the new log.

use std::rc::Rc;

use crate::protocol::types::Offset;
use crate::storage::log::file_names::FileKind;
use crate::storage::log::partition_dir::remove_segment;
use crate::storage::log::segment::Segment;
use crate::storage::log::segment::indexer::SegmentIndexer;
use crate::storage::log::segment::scanner::{STEP_BYTES, ScanStep, verified_batches};
use crate::storage::log::segment::summary::SegmentSummary;
use crate::storage::log::{Log, LogError};

impl Log {
    /// Drops every batch that holds `to` or a later offset. What it drops never comes back.
    pub async fn truncate(&self, to: Offset) -> Result<(), LogError> {
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        let _append_lock = self.append_lock.acquire(1).await;
        self.check_range(to.min(self.end_offset()), self.local_start_offset())?;
        self.sync_previous_run().await.map_err(|error| self.offline_if_fatal(error))?;
        if to >= self.end_offset() {
            return Ok(());
        }
        // The new nonce also invalidates the write-ahead entries of the batches that stay, so sync those.
        self.flush_and_sync_active_segment().await.map_err(|error| self.offline_if_fatal(error))?;
        let segment = self.segment_at(to);
        let (resume, kept) =
            self.batches_before(&segment, to).await.map_err(|error| self.offline_if_fatal(error))?;
        // After a failure half way, neither the old state nor the new describes the files.
        self.apply_truncation(&segment, resume, kept).await.map_err(|error| self.go_offline(error))
    }

    /// Where a scan of the segment may start, and the indexes of what stays.
    async fn batches_before(
        &self,
        segment: &Segment,
        to: Offset,
    ) -> Result<(SegmentSummary, SegmentIndexer), LogError> {
        let file = self.manager.segment_file(&self.dir, segment, FileKind::Log).await?;
        let resume = self.resume_point(segment, to);
        let (mut scanner, mut kept) =
            (self.scanner_from(segment, &file, &resume), SegmentIndexer::resume(resume));
        let mut aborts = self.txn_index_builder_at(segment, resume.next).await?;
        let interval_bytes = self.config.get().index_interval_bytes;
        loop {
            let bytes = match scanner.step(STEP_BYTES).await? {
                ScanStep::Batches(bytes) => bytes,
                ScanStep::End => return Ok((resume, kept)),
                ScanStep::Fault(_) if kept.summary.next == to => return Ok((resume, kept)),
                ScanStep::Fault(damage) => return Err(self.damaged(segment, scanner.position, damage)),
            };
            for (batch, whole) in verified_batches(&bytes) {
                if batch.last_offset() >= to {
                    return Ok((resume, kept));
                }
                kept.observe(&batch, interval_bytes);
                aborts.observe(&batch, whole, &mut kept);
            }
        }
    }

    async fn apply_truncation(
        &self,
        segment: &Segment,
        resume: SegmentSummary,
        kept: SegmentIndexer,
    ) -> Result<(), LogError> {
        let (io, SegmentSummary { next: end, size_bytes, .. }) = (&self.manager.io, kept.summary);
        let epochs_crc = self.state.borrow().epochs.crc_before(resume.next);
        self.update_checkpoint(|checkpoint| {
            checkpoint.renew_wal_nonce(io);
            if checkpoint.recovery_point.base >= segment.base {
                (checkpoint.recovery_point, checkpoint.epochs_crc) = (resume, epochs_crc);
            }
            for offset in [&mut checkpoint.durable_end, &mut checkpoint.cleaned_end] {
                *offset = end.min(*offset);
            }
        })
        .await?;

        let active = Segment::with_indexer(self.manager.new_id(), kept);
        active.are_files_stale.set(true);
        let dropped = self.replace_tail_segments(&active);
        self.remove_snapshots_after(end).await?;
        for later in dropped.iter().skip(1).rev() {
            remove_segment(io, &self.dir, later.base).await?;
            io.sync_dir(&self.dir).await?;
        }
        io.remove(&FileKind::SegmentSummary.path(&self.dir, active.base)).await?;
        io.sync_dir(&self.dir).await?;
        self.resize_and_sync_active_file(
            &*self.manager.segment_file(&self.dir, &active, FileKind::Log).await?,
            size_bytes,
        )
        .await?;
        self.forget_stale_contents().await?;
        self.lower_checkpoint_to_end().await?;
        let producers = self.producers_at(end).await?;
        self.state.borrow_mut().producers = producers;
        self.add_checkpoint_backlog(0);
        Ok(())
    }

    /// The last step of a truncation. A log start offset inside a dropped batch may be lowered only once that
    /// batch is gone, or a crash would expose its deleted records.
    pub(in crate::storage) async fn lower_checkpoint_to_end(&self) -> Result<(), LogError> {
        let (end, old) = (self.end_offset(), self.state.borrow().checkpoint);
        if old.start.max(old.gaps_end).max(old.purged_before) <= end {
            return Ok(());
        }
        self.update_checkpoint(|new| {
            for offset in [&mut new.start, &mut new.gaps_end, &mut new.purged_before] {
                *offset = end.min(*offset);
            }
        })
        .await
    }

    /// Makes `active` the last segment in memory, and returns those that it replaces.
    fn replace_tail_segments(&self, active: &Rc<Segment>) -> Vec<Rc<Segment>> {
        let (end, mut state) = (active.indexer().summary.next, self.state.borrow_mut());
        let index = state.segment_list_index(active.base);
        let dropped: Vec<_> = state.segments.splice(index.., [active.clone()]).collect();
        dropped.iter().for_each(|segment| self.manager.retire(segment));
        self.manager.cache.borrow_mut().forget(self.id);
        (state.end, state.high_watermark) =
            (end, state.high_watermark.map(|high_watermark| high_watermark.min(end)));
        state.epochs.truncate(end);
        state.forget_markers_past_end();
        state.truncations += 1;
        dropped
    }
}
