//! Reads an open log's batches in order, bypassing the caches: first from the files, then from the write buffer.

use std::ops::Range;

use bytes::Bytes;

use crate::protocol::record::BatchHeader;
use crate::protocol::types::Offset;
use crate::runtime::io::File;
use crate::storage::log::error::Damage;
use crate::storage::log::file_names::FileKind;
use crate::storage::log::manager::batch_cache::SegmentPosition;
use crate::storage::log::segment::Segment;
use crate::storage::log::segment::scanner::{
    BatchScanner, ExpectedOffset, STEP_BYTES, ScanStep, offset_limit_of, verified_batches,
};
use crate::storage::log::segment::summary::SegmentSummary;
use crate::storage::log::{Log, LogError};

impl Log {
    /// Where the next segment starts; `None` for the active one.
    pub(in crate::storage) fn next_segment_base(&self, segment: &Segment) -> Option<Offset> {
        let state = self.state.borrow();
        state.segments.get(state.segment_list_index(segment.base) + 1).map(|next| next.base)
    }

    pub(in crate::storage) fn damaged(&self, segment: &Segment, position: u64, damage: Damage) -> LogError {
        LogError::Damaged { path: FileKind::Log.path(&self.dir, segment.base), position, damage }
    }

    /// A scanner over the whole of a segment as it is now.
    pub(in crate::storage) fn scanner<'a>(&self, segment: &Segment, file: &'a File) -> BatchScanner<'a> {
        BatchScanner {
            file,
            position: 0,
            end_position: segment.size_bytes(),
            expected: ExpectedOffset::StartsAt(segment.base),
            offset_limit: offset_limit_of(segment.base)
                .min(self.next_segment_base(segment).unwrap_or(Offset(i64::MAX))),
            gaps_end: self.state.borrow().checkpoint.gaps_end,
        }
    }

    /// The furthest batch boundary in the segment, up to `offset`, that is known without an index.
    pub(in crate::storage) fn resume_point(&self, segment: &Segment, offset: Offset) -> SegmentSummary {
        let point = self.state.borrow().checkpoint.recovery_point;
        if point.base == segment.base && point.next <= offset {
            point
        } else {
            SegmentSummary::empty(segment.base)
        }
    }

    /// A scanner over what follows the part that `from` describes.
    pub(in crate::storage) fn scanner_from<'a>(
        &self,
        segment: &Segment,
        file: &'a File,
        from: &SegmentSummary,
    ) -> BatchScanner<'a> {
        BatchScanner {
            position: from.size_bytes,
            expected: ExpectedOffset::StartsAt(from.next),
            ..self.scanner(segment, file)
        }
    }

    /// Calls `observe` with the batches that start in `range`. Only appends may change the log meanwhile.
    pub(in crate::storage) async fn replay_range(
        &self,
        range: Range<Offset>,
        mut observe: impl FnMut(&BatchHeader, &[u8]),
    ) -> Result<(), LogError> {
        let segments = self.state.borrow().segments.clone();
        let first = self.state.borrow().segment_list_index(range.start);
        for segment in segments[first..].iter().take_while(|it| it.base.max(range.start) < range.end) {
            let file = self.manager.segment_file(&self.dir, segment, FileKind::Log).await?;
            let mut scanner = self.scanner_from(segment, &file, &self.resume_point(segment, range.start));
            while let Some(bytes) = self.next_batches(segment, &mut scanner, STEP_BYTES).await? {
                for (header, batch) in verified_batches(&bytes) {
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

    /// The next batches of a scan, or `None` at its end. Any fault is reported as damage.
    pub(in crate::storage) async fn next_batches(
        &self,
        segment: &Segment,
        scanner: &mut BatchScanner<'_>,
        wanted_bytes: usize,
    ) -> Result<Option<Bytes>, LogError> {
        let write_buffer =
            self.buffered_run_from(SegmentPosition { segment: segment.id, position: scanner.position });
        if let Some(run) = write_buffer.filter(|_| scanner.position < scanner.end_position) {
            (scanner.position, scanner.expected) = (run.end.position, ExpectedOffset::StartsAt(run.next));
            return Ok(Some(run.buffer));
        }
        match scanner.step_within(self.flushed_bytes(segment), wanted_bytes).await? {
            ScanStep::Batches(bytes) => Ok(Some(bytes)),
            ScanStep::End => Ok(None),
            ScanStep::Fault(damage) => Err(self.damaged(segment, scanner.position, damage)),
        }
    }
}
