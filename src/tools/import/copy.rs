//! Copies one partition's batches into a staging directory, and checks each batch on the way.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::source::KafkaLogDir;
use super::{ImportError, ImportProgress};
use crate::config::TopicConfig;
use crate::protocol::record::BatchHeader;
use crate::protocol::types::{LeaderEpoch, NO_TIMESTAMP, Offset, ProducerId, TopicId};
use crate::storage::log::offline::{
    self, OfflineDisk, OfflineError, OffsetConstraints, OffsetExtent, SegmentPiece, SegmentWalker,
};

const WRITE_BYTES: usize = 1 << 20;

/// What was found while copying a partition.
pub struct CopiedPartition {
    pub extent: OffsetExtent,
    pub greatest_epoch: LeaderEpoch,
    pub greatest_producer: ProducerId,
    pub last_stable_offset: Offset,
    /// The first range of offsets after the log start that no batch covers.
    pub first_gap: Option<Range<Offset>>,
    /// Offsets that Kafka had synced, and that the last segment lacks.
    pub lost_tail: Option<Range<Offset>>,
    pub torn_tail: Option<OfflineError>,
    segments: Vec<CopiedSegment>,
}

struct CopiedSegment {
    next: Offset,
    size_bytes: u64,
    max_timestamp: i64,
}

pub struct PartitionCopier<'a> {
    pub disk: &'a OfflineDisk,
    pub source: &'a KafkaLogDir,
    pub progress: &'a dyn Fn(ImportProgress),
}

impl PartitionCopier<'_> {
    /// Writes a complete log to `staging`. An [`ImportError::Source`] affects only this partition.
    pub async fn copy(
        &self,
        dir_name: &str,
        staging: &Path,
        id: TopicId,
        config: TopicConfig,
    ) -> Result<CopiedPartition, ImportError> {
        let (io, dir) = (&self.disk.io, self.source.dir.join(dir_name));
        let segments = self.segments(&dir, id).await?;
        let first = segments.first().ok_or_else(|| OfflineError::unusable(&dir, "holds no segment"))?.0;
        let start = self.source.log_start_offsets.get(dir_name).map_or(first, |&start| start.max(first));
        let segments = &segments[segments.partition_point(|(base, _)| *base <= start) - 1..];
        let synced_end = self.source.recovery_points.get(dir_name).copied().unwrap_or_default();

        io.remove(staging).await?;
        io.create_dir(staging).await?;
        let mut copied = CopiedPartition::starting(segments[0].0, start);
        for (index, (base, path)) in segments.iter().enumerate() {
            let following = segments.get(index + 1).map(|(following, _)| *following);
            let walk = SegmentWalker::open(
                self.disk,
                path,
                OffsetConstraints::of_segment(*base, following, Offset(i64::MAX)),
            )?;
            copied.open_segment(*base);
            let tail_damage = self.copy_segment(
                walk,
                path,
                &staging.join(path.file_name().unwrap_or_default()),
                &mut copied,
            )?;
            // Kafka would also truncate such a tail at its next start.
            let may_be_torn =
                following.is_none() && !self.source.stopped_cleanly && copied.extent.end >= synced_end;
            match tail_damage {
                Some(tail_damage) if !may_be_torn => return Err(tail_damage.into()),
                tail_damage => copied.torn_tail = tail_damage,
            }
        }

        // Never reuse an offset that Kafka has assigned.
        let (extent, end) = (&mut copied.extent, synced_end.max(start));
        if extent.end < end {
            offline::write_empty_segments(io, staging, extent.end..end, extent.leader_epoch).await?;
            copied.lost_tail = (end > start).then_some(extent.end.max(start)..end);
            extent.end = end;
        }
        copied.last_stable_offset = offline::adopt_segments(self.disk, staging, id, extent, config)
            .await
            .map_err(ImportError::Adopt)?;
        Ok(copied)
    }

    async fn segments(&self, dir: &Path, id: TopicId) -> Result<Vec<(Offset, PathBuf)>, OfflineError> {
        if !dir.is_dir() {
            return Err(OfflineError::unusable(
                dir,
                "is missing; it may be in another log directory, or on another broker",
            ));
        }
        if let Some(found) = self.disk.topic_id_of(dir)?.filter(|found| *found != id) {
            return Err(OfflineError::unusable(dir, format!("has the id {found}, but the topic's is {id}")));
        }
        if self.disk.io.list_dir(dir).await?.iter().any(|entry| entry.name.ends_with(".log.swap")) {
            return Err(OfflineError::unusable(
                dir,
                "is in the middle of a compaction; start and stop Kafka to finish it",
            ));
        }
        self.disk.segments(dir).await
    }

    /// Returns the damage at the end of the file, if any. Damage that is followed by a valid batch is an error.
    fn copy_segment(
        &self,
        mut walk: SegmentWalker,
        from: &Path,
        to: &Path,
        copied: &mut CopiedPartition,
    ) -> Result<Option<OfflineError>, ImportError> {
        let failed = |cause: io::Error| ImportError::Write { path: to.to_owned(), cause };
        let (mut out, mut tail_damage) =
            (BufWriter::with_capacity(WRITE_BYTES, File::create(to).map_err(failed)?), None);
        while let Some(piece) = walk.next_piece()? {
            match piece {
                SegmentPiece::Batch { header, bytes, .. } => {
                    if let Some(damage) = tail_damage {
                        return Err(ImportError::Source(damage));
                    }
                    out.write_all(bytes).map_err(failed)?;
                    copied.observe(&header);
                    (self.progress)(ImportProgress::Read { bytes: bytes.len() as u64 });
                }
                SegmentPiece::Bad { span, damage } => {
                    if walk.is_old_format(span.start)? {
                        let problem = format!("cannot be imported from byte {} on: {damage}", span.start);
                        return Err(OfflineError::unusable(from, problem).into());
                    }
                    tail_damage = Some(OfflineError::unusable(
                        from,
                        format!("is damaged at byte {}: {damage}", span.start),
                    ));
                }
                SegmentPiece::Zeros { .. } => {}
            }
        }
        out.flush().and_then(|()| out.get_ref().sync_all()).map_err(failed)?;
        Ok(tail_damage)
    }
}

impl CopiedPartition {
    fn starting(first_base: Offset, start: Offset) -> Self {
        Self {
            extent: OffsetExtent {
                first_base,
                start,
                end: first_base,
                gaps_end: first_base,
                leader_epoch: LeaderEpoch(0),
            },
            greatest_epoch: LeaderEpoch(0),
            greatest_producer: ProducerId(-1),
            last_stable_offset: start,
            first_gap: None,
            lost_tail: None,
            torn_tail: None,
            segments: Vec::new(),
        }
    }

    fn open_segment(&mut self, base: Offset) {
        self.skip_to(base);
        self.segments.push(CopiedSegment { next: base, size_bytes: 0, max_timestamp: NO_TIMESTAMP });
    }

    fn skip_to(&mut self, offset: Offset) {
        if offset > self.extent.end {
            if offset > self.extent.start {
                self.first_gap.get_or_insert(self.extent.end.max(self.extent.start)..offset);
            }
            (self.extent.end, self.extent.gaps_end) = (offset, offset);
        }
    }

    fn observe(&mut self, header: &BatchHeader) {
        self.skip_to(header.base_offset);
        (self.extent.end, self.extent.leader_epoch) = (header.next_offset(), header.leader_epoch);
        self.greatest_epoch = self.greatest_epoch.max(header.leader_epoch);
        self.greatest_producer = self.greatest_producer.max(header.producer_id);
        let segment = self.segments.last_mut().expect("a segment is opened before its batches");
        segment.next = header.next_offset();
        segment.size_bytes += header.size_bytes as u64;
        segment.max_timestamp = segment.max_timestamp.max(header.max_timestamp);
    }

    /// The offset below which retention would delete every record now, or `None` if it would delete nothing.
    pub fn expired_before(&self, config: &TopicConfig, now_ms: i64) -> Option<Offset> {
        let mut left_bytes: u64 = self.segments.iter().map(|segment| segment.size_bytes).sum();
        let expired = self.segments.iter().filter(|segment| segment.size_bytes > 0).take_while(|segment| {
            left_bytes -= segment.size_bytes;
            let is_old = |ms| segment.max_timestamp >= 0 && now_ms - segment.max_timestamp > ms;
            config.retention_ms.is_some_and(is_old)
                || config.retention_bytes.is_some_and(|bytes| left_bytes >= bytes)
        });
        expired.last().map(|segment| segment.next).filter(|&next| config.delete && next > self.extent.start)
    }
}
