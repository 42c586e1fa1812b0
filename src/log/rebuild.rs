//! Checking a segment's derived files when they are first needed, and making them anew from its batches.

use std::ops::Range;

use bytes::Bytes;

use super::aborts::AbortFinder;
use super::cache::Cursor;
use super::error::Damage;
use super::names::Kind;
use super::scan::{Expected, STEP_BYTES, Scanner, Step, offset_limit_of, sound_batches};
use super::segment::Segment;
use super::summary::{Indexer, Summary};
use super::{Log, LogError};
use crate::io::{BLOCK_BYTES, File};
use crate::record::BatchHeader;
use crate::types::Offset;

impl Log {
    /// Where the next segment starts; `None` for the active one.
    pub(super) fn sealed_at(&self, segment: &Segment) -> Option<Offset> {
        let state = self.state.borrow();
        state.segments.get(state.place_of(segment.base) + 1).map(|next| next.base)
    }

    pub(super) fn damaged(&self, segment: &Segment, position: u64, damage: Damage) -> LogError {
        LogError::Damaged { path: Kind::Log.path(&self.dir, segment.base), position, damage }
    }

    /// A scanner over the whole of a segment as it is now.
    pub(super) fn scanner<'a>(&self, segment: &Segment, file: &'a File) -> Scanner<'a> {
        Scanner {
            file,
            position: 0,
            end_position: segment.size_bytes(),
            expected: Expected::StartsAt(segment.base),
            offset_limit: offset_limit_of(segment.base)
                .min(self.sealed_at(segment).unwrap_or(Offset(i64::MAX))),
            gaps_end: self.state.borrow().checkpoint.gaps_end,
        }
    }

    /// The furthest boundary of the segment, up to `offset`, that is known without an index.
    pub(super) fn resume_point(&self, segment: &Segment, offset: Offset) -> Summary {
        let point = self.state.borrow().checkpoint.recovery_point;
        if point.base == segment.base && point.next <= offset { point } else { Summary::empty(segment.base) }
    }

    /// A scanner over what follows the part that `from` describes.
    pub(super) fn scanner_from<'a>(&self, segment: &Segment, file: &'a File, from: &Summary) -> Scanner<'a> {
        Scanner {
            position: from.size_bytes,
            expected: Expected::StartsAt(from.next),
            ..self.scanner(segment, file)
        }
    }

    /// Shows `observe` every batch from `offset` on. Nothing may change the log meanwhile.
    pub(super) async fn replay_from(
        &self,
        offset: Offset,
        mut observe: impl FnMut(&BatchHeader),
    ) -> Result<(), LogError> {
        self.replay_range(offset..self.end_offset(), |header, _| observe(header)).await
    }

    /// Shows `observe` the batches that start in `range`. Only appends may change the log meanwhile.
    pub(super) async fn replay_range(
        &self,
        range: Range<Offset>,
        mut observe: impl FnMut(&BatchHeader, &[u8]),
    ) -> Result<(), LogError> {
        let segments = self.state.borrow().segments.clone();
        let first = self.state.borrow().place_of(range.start);
        for segment in segments[first..].iter().take_while(|it| it.base.max(range.start) < range.end) {
            let file = self.store.file(&self.dir, segment, Kind::Log).await?;
            let mut scanner = self.scanner_from(segment, &file, &self.resume_point(segment, range.start));
            while let Some(bytes) = self.next_batches(segment, &mut scanner, STEP_BYTES).await? {
                for (header, batch) in sound_batches(&bytes) {
                    if range.contains(&header.base_offset) {
                        observe(&header, batch);
                    }
                    // During recovery, what follows may be torn.
                    if header.next_offset() >= range.end {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    /// A step of a scan in which any fault is damage. `None` at the end.
    pub(super) async fn next_batches(
        &self,
        segment: &Segment,
        scanner: &mut Scanner<'_>,
        wanted_bytes: usize,
    ) -> Result<Option<Bytes>, LogError> {
        let deferred = self.deferred_run_from(Cursor { segment: segment.id, position: scanner.position });
        if let Some(run) = deferred.filter(|_| scanner.position < scanner.end_position) {
            (scanner.position, scanner.expected) = (run.end.position, Expected::StartsAt(run.next));
            return Ok(Some(run.buffer));
        }
        match scanner.step_within(self.filed_bytes(segment), wanted_bytes).await? {
            Step::Batches(bytes) => Ok(Some(bytes)),
            Step::End => Ok(None),
            Step::Fault(damage) => Err(self.damaged(segment, scanner.position, damage)),
        }
    }

    pub(super) async fn summary_of(&self, segment: &Segment) -> Result<Summary, LogError> {
        if let Some(summary) = segment.summary() {
            return Ok(summary);
        }
        let _upkeep = self.upkeep.acquire(1).await;
        self.load_summary(segment).await
    }

    /// The caller holds `upkeep`.
    pub(super) async fn load_summary(&self, segment: &Segment) -> Result<Summary, LogError> {
        if segment.is_retired() {
            return Err(LogError::Closed);
        }
        if let Some(summary) = segment.summary() {
            return Ok(summary);
        }
        let file = self.store.io.read_file(&Kind::Summary.path(&self.dir, segment.base), BLOCK_BYTES).await?;
        match file.and_then(|file| Summary::from_file(&file)).filter(|summary| summary.base == segment.base) {
            None => self.reindex(segment).await?,
            Some(summary) if summary.size_bytes != segment.size_bytes() => {
                return Err(self.damaged(
                    segment,
                    summary.size_bytes.min(segment.size_bytes()),
                    Damage::Changed,
                ));
            }
            Some(summary) if Some(summary.next) != self.sealed_at(segment) => {
                return Err(self.damaged(segment, summary.size_bytes, Damage::Missing(summary.next)));
            }
            Some(summary) => segment.set_indexer(Indexer::resume(summary)),
        }
        Ok(segment.indexer().summary)
    }

    pub(super) async fn trust_indexes(&self, segment: &Segment) -> Result<(), LogError> {
        if segment.indexes_trusted.get() {
            return Ok(());
        }
        let _upkeep = self.upkeep.acquire(1).await;
        self.load_summary(segment).await?;
        if !segment.indexes_trusted.get() && !self.indexes_match(segment).await? {
            self.reindex(segment).await?;
        }
        segment.indexes_trusted.set(true);
        Ok(())
    }

    /// Reads the whole segment and replaces its indexes. The caller holds `upkeep`.
    pub(super) async fn reindex(&self, segment: &Segment) -> Result<(), LogError> {
        let indexer = loop {
            let had_aborts = self.may_have_aborts(segment);
            let indexer = self.read_through(segment, self.abort_finder(segment, segment.base).await?).await?;
            // An append may have brought the first.
            if had_aborts == self.may_have_aborts(segment) {
                break indexer;
            }
        };
        self.state.borrow_mut().replacements += 1;
        tracing::warn!("rebuilt the indexes of {}", Kind::Log.path(&self.dir, segment.base).display());
        segment.set_indexer(indexer);
        segment.files_stale.set(true);
        self.store.forget_indexes(segment);
        self.note_backlog(0);
        Ok(())
    }

    /// Checks every batch, catching up with appends, and returns the indexes that they call for.
    pub(super) async fn read_through(
        &self,
        segment: &Segment,
        mut aborts: AbortFinder,
    ) -> Result<Indexer, LogError> {
        let file = self.store.file(&self.dir, segment, Kind::Log).await?;
        let (mut scanner, mut indexer) =
            (self.scanner(segment, &file), Indexer::resume(Summary::empty(segment.base)));
        let interval_bytes = self.config.get().index_interval_bytes;
        while scanner.position < segment.size_bytes() {
            scanner.end_position = segment.size_bytes();
            let bytes = self.next_batches(segment, &mut scanner, STEP_BYTES).await?.unwrap_or_default();
            for (header, batch) in sound_batches(&bytes) {
                indexer.observe(&header, interval_bytes);
                aborts.observe(&header, batch, &mut indexer);
            }
        }
        if let Some(next) = self.sealed_at(segment) {
            if indexer.summary.next != next && next > scanner.gaps_end {
                return Err(self.damaged(segment, scanner.position, Damage::Missing(indexer.summary.next)));
            }
            indexer.seal(
                next,
                segment.summary().and_then(|known| known.sealed_ms).unwrap_or(self.store.io.wall_ms()),
            );
        }
        match segment.summary() {
            Some(known) if !known.has_same_batches(&indexer.summary) => {
                Err(self.damaged(segment, 0, Damage::Changed))
            }
            _ => Ok(indexer),
        }
    }
}
