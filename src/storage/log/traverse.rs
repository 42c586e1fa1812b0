//! Going through an open log's batches in order, past its caches: from the files, and then those that are deferred.

use std::ops::Range;

use bytes::Bytes;

use super::cache::Cursor;
use super::error::Damage;
use super::names::Kind;
use super::scan::{Expected, STEP_BYTES, Scanner, Step, offset_limit_of, sound_batches};
use super::segment::Segment;
use super::summary::Summary;
use super::{Log, LogError};
use crate::protocol::record::BatchHeader;
use crate::protocol::types::Offset;
use crate::runtime::io::File;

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
}
