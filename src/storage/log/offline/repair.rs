//! Repairs what an inspection has found.
//!
//! First the recovery point is moved back to the first segment, so that no derived file is trusted any more.
//! Each later step replaces one whole file, after the bytes that it drops are durable elsewhere. So after an
//! interruption the broker finds either damage or a valid log, and a new inspection finds what is left to do.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::inspection::{DirState, FlawedSegment};
use super::rebuild::{DRAFT, derive_files, fill_segments, write_id};
use super::{Inspection, OfflineDisk, OfflineError, SegmentPiece, SegmentWalker};
use crate::config::TopicConfig;
use crate::protocol::record::VerifiedBatch;
use crate::protocol::types::Offset;
use crate::runtime::io::{Access, File, FileError, Io};
use crate::storage::log::checkpoint::Checkpoint;
use crate::storage::log::file_names::FileKind;
use crate::storage::log::leader_epochs::LeaderEpochCache;
use crate::storage::log::segment::scanner::STEP_BYTES;
use crate::storage::log::segment::summary::SegmentSummary;
use crate::storage::log::{STRAY_SUFFIX, compaction, create_partition_dir, unique_sibling_path};

impl Inspection {
    /// Returns where the removed bytes are kept. The caller holds the data directory's lock.
    pub async fn repair(
        &self,
        disk: &OfflineDisk,
        config: TopicConfig,
    ) -> Result<Vec<PathBuf>, OfflineError> {
        let (io, dir) = (&disk.io, &*self.dir);
        if matches!(self.dir_state, DirState::Missing | DirState::OfAnotherTopic) {
            return self.replace_dir(io).await;
        }
        compaction::finish_interrupted_compaction(io, dir, &io.list_dir(dir).await?).await?;
        let has_no_segment = disk.segments(dir).await?.is_empty();
        let checkpoint = Checkpoint {
            sequence: self.checkpoint.sequence + 1,
            durable_end: self.offsets.end,
            durable_crc: 0,
            recovery_point: SegmentSummary::empty(self.first_live_base(disk).await?),
            epochs_crc: LeaderEpochCache::default().crc_before(self.offsets.start),
            wal_nonce: 0,
            has_lost_records: self.skips_offsets(),
            ..self.checkpoint
        };
        checkpoint.store(io, dir).await?;
        io.sync_dir(dir).await?;

        let mut kept = Vec::new();
        for flawed in &self.flawed {
            self.rewrite(disk, flawed, &mut kept).await?;
        }
        for hole in &self.holes {
            fill_segments(io, dir, hole.offsets.clone(), |part| {
                self.lost_markers.fill(part, hole.leader_epoch)
            })
            .await?;
        }
        if has_no_segment || self.holes.last().is_some_and(|hole| hole.offsets.end == self.offsets.end) {
            io.create(&FileKind::Log.path(dir, self.offsets.end), Access::Buffered).await?;
        }
        for snapshot in &self.bad_snapshots {
            io.remove(snapshot).await?;
        }
        // Later snapshots may know of markers that the log no longer has.
        for entry in io.list_dir(dir).await? {
            if let Some((FileKind::Snapshot, offset)) = FileKind::parse(&entry.name)
                && self.lost.first().is_some_and(|lost| offset > lost.start)
            {
                io.remove(&dir.join(&entry.name)).await?;
            }
        }
        if let Some(topic) = self.expectation.topic {
            write_id(io, dir, topic).await?;
        }
        io.sync_dir(dir).await?;
        // Elections compare the replicas' ends, so empty batches must not make this one look longer.
        let lost_end =
            self.lost.last().filter(|it| self.expectation.is_replicated && it.end == self.offsets.end);
        derive_files(disk, dir, config, lost_end.map_or(self.offsets.end, |lost| lost.start)).await?;
        Ok(kept)
    }

    /// The base offset of the segment that holds the log start offset, or that will be created for it.
    async fn first_live_base(&self, disk: &OfflineDisk) -> Result<Offset, OfflineError> {
        let (start, segments) = (self.offsets.start, disk.segments(&self.dir).await?);
        Ok(segments.iter().map(|(base, _)| *base).rfind(|&base| base <= start).unwrap_or(start))
    }

    async fn replace_dir(&self, io: &Io) -> Result<Vec<PathBuf>, OfflineError> {
        let topic = self.expectation.topic.ok_or_else(|| OfflineError::unusable(&self.dir, "is missing"))?;
        let (draft, mut kept) = (self.dir.with_file_name(DRAFT), Vec::new());
        io.remove(&draft).await?;
        create_partition_dir(io, &draft, topic).await?;
        Checkpoint { has_lost_records: true, ..Checkpoint::starting_at(Offset(0)) }.store(io, &draft).await?;
        if self.dir_state == DirState::OfAnotherTopic {
            let aside = unique_sibling_path(io, &self.dir, STRAY_SUFFIX);
            io.rename(&self.dir, &aside).await?;
            kept.push(aside);
        }
        io.rename(&draft, &self.dir).await?;
        io.sync_dir(&self.dir.join("..")).await?;
        Ok(kept)
    }

    /// Keeps the valid batches, and fills each range of lost offsets between them.
    async fn rewrite(
        &self,
        disk: &OfflineDisk,
        flawed: &FlawedSegment,
        kept: &mut Vec<PathBuf>,
    ) -> Result<(), OfflineError> {
        let (io, path) = (&disk.io, FileKind::Log.path(&self.dir, flawed.base));
        let mut walk = SegmentWalker::open_own(disk, &path, flawed.order).await?;
        let mut draft = DraftFile::create(io, path.with_extension(DRAFT)).await?;
        let (mut next, mut epoch, mut follows_damage) = (flawed.base, flawed.leader_epoch, false);
        while let Some(piece) = walk.next_piece()? {
            match piece {
                SegmentPiece::Batch { header, bytes, .. } => {
                    if header.base_offset > next
                        && (follows_damage || header.base_offset > flawed.order.gaps_end)
                    {
                        draft.write(&self.lost_markers.fill(next..header.base_offset, epoch)).await?;
                    }
                    if self.expectation.admits(header.leader_epoch) {
                        epoch = header.leader_epoch;
                    }
                    let mut batch = VerifiedBatch::split_replicated(&mut bytes.to_vec().into())
                        .expect("the walker has checked it");
                    batch.assign_offsets(header.base_offset, epoch);
                    draft.write(&batch.into_bytes()).await?;
                    (next, follows_damage) = (header.next_offset(), false);
                }
                SegmentPiece::Bad { span, .. } => {
                    kept.push(save_removed_bytes(io, &mut walk, &path, span).await?);
                    follows_damage = true;
                }
                SegmentPiece::Zeros { .. } => {}
            }
        }
        io.sync_dir(&self.dir).await?;
        draft.finish_as(io, &path).await?;
        // The new file has no stale contents, and its empty batches have no timestamp.
        io.sync_dir(&self.dir).await?;
        Ok(io.remove(&FileKind::Reused.path(&self.dir, flawed.base)).await?)
    }
}

/// Saves the bytes in `span` to a `.removed` file. Its name has their checksum, so a rerun writes the same
/// file and a later repair a different one.
async fn save_removed_bytes(
    io: &Io,
    walk: &mut SegmentWalker,
    segment: &Path,
    span: Range<u64>,
) -> Result<PathBuf, OfflineError> {
    let (mut draft, mut crc) =
        (DraftFile::create(io, segment.with_extension(format!("removed.{DRAFT}"))).await?, 0);
    for position in span.clone().step_by(STEP_BYTES) {
        let bytes = walk.bytes_at(position, STEP_BYTES.min((span.end - position) as usize))?;
        crc = crc32c::crc32c_append(crc, bytes);
        draft.write(bytes).await?;
    }
    let path = segment.with_extension(format!("{}-{crc:08x}.removed", span.start));
    draft.finish_as(io, &path).await?;
    Ok(path)
}

/// A file that gets its real name once it is whole and durable.
struct DraftFile {
    file: File,
    path: PathBuf,
    written_bytes: u64,
    pending: Vec<u8>,
}

impl DraftFile {
    async fn create(io: &Io, path: PathBuf) -> Result<Self, FileError> {
        io.remove(&path).await?;
        Ok(Self {
            file: io.create(&path, Access::Buffered).await?,
            path,
            written_bytes: 0,
            pending: Vec::new(),
        })
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), FileError> {
        self.pending.extend_from_slice(bytes);
        if self.pending.len() >= STEP_BYTES { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<(), FileError> {
        let (position, bytes) = (self.written_bytes, std::mem::take(&mut self.pending));
        self.written_bytes += bytes.len() as u64;
        self.file.write_at(position, bytes.into()).await
    }

    async fn finish_as(mut self, io: &Io, path: &Path) -> Result<(), FileError> {
        self.flush().await?;
        self.file.sync().await?;
        io.rename(&self.path, path).await
    }
}
