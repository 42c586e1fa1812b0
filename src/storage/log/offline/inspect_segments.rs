//! The inspection of the segments, by the same rules as recovery.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::inspection::{FlawedSegment, Hole};
use super::{
    Inspection, OfflineDisk, OfflineError, OffsetConstraints, SegmentPiece, SegmentWalker, Severity,
};
use crate::protocol::record::TransactionMarker;
use crate::protocol::types::Offset;
use crate::storage::log::MAX_UNSYNCED_BYTES;
use crate::storage::log::checkpoint::Checkpoint;
use crate::storage::log::file_names::FileKind;
use crate::storage::log::segment::indexer::SegmentIndexer;

impl Inspection {
    pub(super) async fn check_segments(
        &mut self,
        disk: &OfflineDisk,
        segments: &[(Offset, PathBuf)],
    ) -> Result<(), OfflineError> {
        let Checkpoint { start, durable_end, recovery_point, .. } = self.checkpoint;
        // Segments that lie wholly before the log start offset are only waiting to be deleted.
        let live = &segments[segments.partition_point(|(base, _)| *base <= start).saturating_sub(1)..];
        let first = live.first().map_or(durable_end.max(start), |(base, _)| *base);
        self.offsets = start..first;
        self.is_end_lost = live.is_empty() && !self.checkpoint.is_closed;
        if first > start {
            self.report_missing(disk, &FileKind::Log.path(&self.dir, start), None, start..first)?;
            self.holes.push(Hole { offsets: start..first, leader_epoch: self.last_epoch });
        }
        for (index, (base, path)) in live.iter().enumerate() {
            self.check_segment(disk, *base, path, live.get(index + 1).map(|(following, _)| *following))
                .await?;
        }
        self.is_end_lost |= !self.checkpoint.is_closed
            && segments.last().is_some_and(|(base, _)| *base < recovery_point.base);
        if self.worst < Severity::Damage && !segments.iter().any(|(base, _)| *base == recovery_point.base) {
            let path = FileKind::Log.path(&self.dir, recovery_point.base);
            self.add_finding(Severity::Damage, &path, None, "the segment is missing".into());
        }
        self.note_open_transactions("is still open; read_committed consumers stop there");
        Ok(())
    }

    async fn check_segment(
        &mut self,
        disk: &OfflineDisk,
        base: Offset,
        path: &Path,
        following: Option<Offset>,
    ) -> Result<(), OfflineError> {
        let Checkpoint { durable_end, gaps_end, recovery_point, .. } = self.checkpoint;
        let order = OffsetConstraints::of_segment(base, following, gaps_end);
        let (mut walk, mut seen) =
            (SegmentWalker::open_own(disk, path, order).await?, SegmentIndexer::new(base));
        let (mut seen_at_point, leader_epoch) = (seen.summary, self.last_epoch);
        let (mut is_flawed, mut follows_damage, mut is_torn, mut first_bad_position) =
            (false, false, false, None);
        while let Some(piece) = walk.next_piece()? {
            let next = seen.summary.next;
            let may_be_unsynced = following.is_none() && next >= durable_end;
            match piece {
                SegmentPiece::Batch { position, header, bytes } => {
                    if header.base_offset > next && follows_damage {
                        self.record_lost_offsets(disk, next..header.base_offset)?;
                    } else if header.base_offset > next.max(gaps_end) {
                        self.report_missing(disk, path, Some(position), next..header.base_offset)?;
                        is_flawed = true;
                    }
                    if self.expectation.admits(header.leader_epoch) {
                        self.last_epoch = header.leader_epoch;
                    } else {
                        let problem = format!("leader epoch {} is past the partition's", header.leader_epoch);
                        self.add_finding(Severity::Damage, path, Some(position), problem);
                        is_flawed = true;
                    }
                    seen.observe(&header, u64::MAX);
                    let marker = TransactionMarker::parse(&header, bytes);
                    marker.into_iter().for_each(|it| {
                        self.lost_markers.note_marker(header.producer_id, header.base_offset, it.is_commit)
                    });
                    self.producers.record(&header, marker, 0);
                    if seen.summary.size_bytes <= recovery_point.size_bytes {
                        seen_at_point = seen.summary;
                    }
                    (self.batches, follows_damage) = (self.batches + 1, false);
                }
                SegmentPiece::Zeros { span }
                    if following.is_none() && (may_be_unsynced || follows_damage) =>
                {
                    let problem =
                        format!("{} bytes of preallocation, which start-up cuts", span.end - span.start);
                    self.add_finding(Severity::Note, path, Some(span.start), problem);
                }
                SegmentPiece::Zeros { span } => {
                    self.add_finding(Severity::Damage, path, Some(span.start), "only zeros follow".into());
                    (is_flawed, follows_damage, is_torn) = (true, true, false);
                }
                SegmentPiece::Bad { span, damage } => {
                    is_torn = may_be_unsynced
                        && span.end - *first_bad_position.get_or_insert(span.start) <= MAX_UNSYNCED_BYTES;
                    if is_torn {
                        let problem = format!(
                            "a torn tail ({damage}); start-up cuts the log here and keeps the rest aside"
                        );
                        self.add_finding(Severity::AutoRepairable, path, Some(span.start), problem);
                    } else {
                        self.add_finding(Severity::Damage, path, Some(span.start), damage.to_string());
                    }
                    self.bad_bytes += span.end - span.start;
                    (is_flawed, follows_damage) = (true, true);
                }
            }
        }

        let (mut next, size_bytes) = (seen.summary.next, seen.summary.size_bytes);
        let end = following.unwrap_or(durable_end.max(next));
        // If this is a `.swap` file, the derived files beside it describe the old segment.
        let has_derived_files = path == FileKind::Log.path(&self.dir, base);
        let sealed = self.stored_summary(disk, base, following)?.filter(|_| has_derived_files);
        let is_whole = !is_flawed && sealed.is_none_or(|sealed| sealed.size_bytes == size_bytes);
        if is_whole && following.is_some() {
            // Compaction may have removed the last batches. The summary knows where the next segment began.
            next = match sealed {
                Some(sealed) => sealed.next.clamp(next, end),
                None if end <= gaps_end => end,
                None => next,
            };
        }
        if next < end {
            match follows_damage {
                true => self.record_lost_offsets(disk, next..end)?,
                false => self.report_missing(disk, path, Some(size_bytes), next..end)?,
            }
            self.holes.push(Hole { offsets: next..end, leader_epoch: self.last_epoch });
        } else if !is_flawed && has_derived_files && base < recovery_point.base {
            self.check_sealed(disk, path, sealed, seen.summary, end)?;
        } else if !is_flawed && has_derived_files && base == recovery_point.base {
            self.check_against(disk, path, recovery_point, seen_at_point)?;
        }
        // A torn write was never acknowledged, but without a checkpoint any damage looks like one.
        let ends_in_damage = next < end || follows_damage && (!is_torn || self.checkpoint.sequence == 0);
        self.is_end_lost |= following.is_none() && ends_in_damage && !self.checkpoint.is_closed;
        self.offsets.end = end;
        self.flawed.extend(is_flawed.then_some(FlawedSegment { base, order, leader_epoch }));
        Ok(())
    }

    fn report_missing(
        &mut self,
        disk: &OfflineDisk,
        path: &Path,
        position: Option<u64>,
        offsets: Range<Offset>,
    ) -> Result<(), OfflineError> {
        let problem = format!("offsets {} to {} are missing", offsets.start, offsets.end.0 - 1);
        self.add_finding(Severity::Damage, path, position, problem);
        self.record_lost_offsets(disk, offsets)
    }

    fn note_open_transactions(&mut self, remark: &str) {
        for (first, producer) in self.producers.open_transactions().collect::<Vec<_>>() {
            let problem =
                format!("the transaction that producer {producer} began at offset {first} {remark}");
            self.add_finding(Severity::Note, &self.dir.clone(), None, problem);
        }
    }

    fn record_lost_offsets(
        &mut self,
        disk: &OfflineDisk,
        offsets: Range<Offset>,
    ) -> Result<(), OfflineError> {
        self.load_aborted(disk)?;
        self.lost_markers.note_hole(&mut self.producers, &offsets);
        let risk = match offsets.end <= self.lost_markers.known_until {
            true => "",
            false => ". If that was its marker, it will share the outcome of its producer's next transaction",
        };
        self.note_open_transactions(&format!(
            "may have lost records or its marker at offset {}{risk}",
            offsets.start
        ));
        let start = offsets.start.max(self.checkpoint.start);
        match self.lost.last_mut() {
            _ if start >= offsets.end => {}
            Some(last) if last.end == start => last.end = offsets.end,
            _ => self.lost.push(start..offsets.end),
        }
        Ok(())
    }
}
