//! Cutting the log's end, as a follower must when its tail differs from its leader's.
//!
//! The checkpoint is lowered first, and files go newest first, each step durably. So a crash leaves a
//! prefix of the old log that is at least as long as the new.

use std::rc::Rc;

use super::folder::remove_segment;
use super::names::Kind;
use super::scan::{STEP_BYTES, Step, sound_batches};
use super::segment::Segment;
use super::summary::{Indexer, Summary};
use super::{Log, LogError};
use crate::protocol::types::Offset;

impl Log {
    /// Drops every batch that holds `to` or a later offset. What it drops never comes back.
    pub async fn truncate(&self, to: Offset) -> Result<(), LogError> {
        let _upkeep = self.upkeep.acquire(1).await;
        let _writing = self.writing.acquire(1).await;
        self.check_range(to.min(self.end_offset()), self.start_offset())?;
        self.sync_inherited().await.map_err(|error| self.judge(error))?;
        if to >= self.end_offset() {
            return Ok(());
        }
        // The new stamp voids the write-ahead log's entries for the batches that stay, too.
        self.sync_active().await.map_err(|error| self.judge(error))?;
        let segment = self.segment_at(to);
        let (resume, kept) = self.batches_before(&segment, to).await.map_err(|error| self.judge(error))?;
        // Half way, neither the old state nor the new describes the files.
        self.cut(&segment, resume, kept).await.map_err(|error| self.go_offline(error))
    }

    /// Where a scan of the segment may start, and the indexes of what stays.
    async fn batches_before(&self, segment: &Segment, to: Offset) -> Result<(Summary, Indexer), LogError> {
        let file = self.store.file(&self.dir, segment, Kind::Log).await?;
        let resume = self.resume_point(segment, to);
        let (mut scanner, mut kept) = (self.scanner_from(segment, &file, &resume), Indexer::resume(resume));
        let mut aborts = self.abort_finder(segment, resume.next).await?;
        let interval_bytes = self.config.get().index_interval_bytes;
        loop {
            let bytes = match scanner.step(STEP_BYTES).await? {
                Step::Batches(bytes) => bytes,
                Step::End => return Ok((resume, kept)),
                Step::Fault(_) if kept.summary.next == to => return Ok((resume, kept)),
                Step::Fault(damage) => return Err(self.damaged(segment, scanner.position, damage)),
            };
            for (batch, whole) in sound_batches(&bytes) {
                if batch.last_offset() >= to {
                    return Ok((resume, kept));
                }
                kept.observe(&batch, interval_bytes);
                aborts.observe(&batch, whole, &mut kept);
            }
        }
    }

    async fn cut(&self, segment: &Segment, resume: Summary, kept: Indexer) -> Result<(), LogError> {
        let (io, Summary { next: end, size_bytes, .. }) = (&self.store.io, kept.summary);
        let epochs_crc = self.state.borrow().epochs.crc_before(resume.next);
        self.update_checkpoint(|checkpoint| {
            checkpoint.renew_stamp(io);
            if checkpoint.recovery_point.base >= segment.base {
                (checkpoint.recovery_point, checkpoint.epochs_crc) = (resume, epochs_crc);
            }
            for offset in [&mut checkpoint.durable_end, &mut checkpoint.cleaned_end] {
                *offset = end.min(*offset);
            }
        })
        .await?;

        let active = Segment::known(&self.store, kept);
        active.files_stale.set(true);
        let dropped = self.end_with(&active);
        self.remove_snapshots_after(end).await?;
        for later in dropped.iter().skip(1).rev() {
            remove_segment(io, &self.dir, later.base).await?;
            io.sync_dir(&self.dir).await?;
        }
        io.remove(&Kind::Summary.path(&self.dir, active.base)).await?;
        io.sync_dir(&self.dir).await?;
        self.cut_active_file(&*self.store.file(&self.dir, &active, Kind::Log).await?, size_bytes).await?;
        self.lower_checkpoint_to_end().await?;
        let producers = self.producers_at(end).await?;
        self.state.borrow_mut().producers = producers;
        self.note_backlog(0);
        Ok(())
    }

    /// The last step of a truncation. A start inside a dropped batch may fall only once that batch is
    /// gone, or a crash would uncover its deleted records.
    pub(super) async fn lower_checkpoint_to_end(&self) -> Result<(), LogError> {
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
    fn end_with(&self, active: &Rc<Segment>) -> Vec<Rc<Segment>> {
        let (end, mut state) = (active.indexer().summary.next, self.state.borrow_mut());
        let place = state.place_of(active.base);
        let dropped: Vec<_> = state.segments.splice(place.., [active.clone()]).collect();
        dropped.iter().for_each(|segment| self.store.retire(segment));
        self.store.cache.borrow_mut().forget(self.id);
        (state.end, state.committed) = (end, state.committed.map(|committed| committed.min(end)));
        state.epochs.truncate(end);
        state.forget_markers_past_end();
        state.truncations += 1;
        dropped
    }
}
