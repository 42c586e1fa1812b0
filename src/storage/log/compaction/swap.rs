//! Replaces a group of segments with the compacted file that was made from them.
//!
//! | Files found at startup | Meaning                        | Action              |
//! |-------------------------|--------------------------------|---------------------|
//! | `<base>.cleaned`        | a draft, perhaps unfinished    | remove it           |
//! | `<base>.<end>.swap`     | whole, durable and decided on  | finish the exchange |
//!
//! The rename from the first to the second is the commit point, so a crash leaves the old segments or
//! the new one, never a mix.

use std::path::{Path, PathBuf};

use super::SealedSegment;
use crate::protocol::types::Offset;
use crate::runtime::io::{DirEntry, FileError, Io};
use crate::storage::log::file_names::FileKind;
use crate::storage::log::partition_dir::remove_segment;
use crate::storage::log::segment::Segment;
use crate::storage::log::segment::indexer::SegmentIndexer;
use crate::storage::log::segment::offset_epoch_check::OffsetEpochAnomalies;
use crate::storage::log::{Log, LogError};

const DRAFT: &str = "cleaned";
const SWAP: &str = "swap";

pub fn draft_path(dir: &Path, base: Offset) -> PathBuf {
    FileKind::Log.path(dir, base).with_extension(DRAFT)
}

fn swap_path(dir: &Path, base: Offset, end: Offset) -> PathBuf {
    FileKind::Log.path(dir, base).with_extension(format!("{end}.{SWAP}"))
}

/// The first offset that the file stands for, and the one after its last.
pub fn parse_swap(name: &str) -> Option<(Offset, Offset)> {
    let (base, end) = name.strip_suffix(SWAP)?.strip_suffix('.')?.split_once('.')?;
    Some((Offset(base.parse().ok()?), Offset(end.parse().ok()?)))
}

/// Cleans up or finishes a compaction that a crash interrupted, and says whether there was one.
pub async fn finish_interrupted_compaction(
    io: &Io,
    dir: &Path,
    entries: &[DirEntry],
) -> Result<bool, FileError> {
    let mut was_interrupted = false;
    for entry in entries {
        if let Some((base, end)) = parse_swap(&entry.name) {
            let old =
                entries.iter().filter_map(|entry| FileKind::parse(&entry.name)).map(|(_, offset)| offset);
            let mut old: Vec<_> = old.filter(|offset| (base..end).contains(offset)).collect();
            old.dedup();
            exchange(io, dir, &old, base, end).await?;
        } else if Path::new(&entry.name).extension().is_some_and(|extension| extension == DRAFT) {
            io.remove(&dir.join(&entry.name)).await?;
        } else {
            continue;
        }
        was_interrupted = true;
    }
    Ok(was_interrupted)
}

/// The directory syncs make the steps reach the disk in this order.
async fn exchange(io: &Io, dir: &Path, old: &[Offset], base: Offset, end: Offset) -> Result<(), FileError> {
    io.sync_dir(dir).await?;
    for &offset in old {
        remove_segment(io, dir, offset).await?;
    }
    io.sync_dir(dir).await?;
    io.rename(&swap_path(dir, base, end), &FileKind::Log.path(dir, base)).await?;
    io.sync_dir(dir).await
}

impl Log {
    /// `indexer` describes the draft, which is complete and synced. No tombstone or marker was purged from
    /// `purged_end` on.
    pub(super) async fn swap(
        &self,
        group: &[SealedSegment],
        mut indexer: SegmentIndexer,
        lacks_markers: bool,
        purged_end: Offset,
        truncations: u64,
    ) -> Result<(), LogError> {
        let (io, base, end) = (&self.manager.io, group[0].1.base, group[group.len() - 1].1.next);
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        self.check_unchanged(group, truncations)?;
        self.sync_previous_run().await?;
        if self.holds_before(purged_end) {
            return Err(LogError::Closed);
        }
        let known = self.state.borrow().checkpoint;
        if known.gaps_end < end || known.purged_before < purged_end {
            self.update_checkpoint(|checkpoint| {
                checkpoint.gaps_end = known.gaps_end.max(end);
                checkpoint.purged_before = known.purged_before.max(purged_end);
            })
            .await?;
        }
        if lacks_markers {
            // A rebuild from one of these snapshots could leave a transaction open forever.
            self.discard_snapshots(|offset| offset < end).await?;
        }
        io.rename(&draft_path(&self.dir, base), &swap_path(&self.dir, base, end)).await?;

        // Readers that meet a retired segment wait for `maintenance_lock`, and then find the new one.
        group.iter().for_each(|(segment, _)| self.manager.retire(segment));
        let old: Vec<_> = group.iter().map(|(segment, _)| segment.base).collect();
        exchange(io, &self.dir, &old, base, end).await.map_err(|error| self.go_offline(error.into()))?;

        indexer.seal(
            end,
            group.iter().filter_map(|(_, summary)| summary.sealed_ms).max().unwrap_or(io.wall_ms()),
        );
        let segment = Segment::with_indexer(self.manager.new_id(), indexer);
        segment.are_files_stale.set(true);
        segment.verified_anomalies.set(OffsetEpochAnomalies { has_gap: true, has_unexpected_epoch: false });
        self.add_checkpoint_backlog(0);
        {
            let mut state = self.state.borrow_mut();
            let index = state.segment_list_index(base);
            state.segments.splice(index..index + group.len(), [segment.clone()]);
            state.replacements += 1;
        }
        self.manager.cache.borrow_mut().forget_before(self.id, end);
        self.write_sealed_files(&segment).await?;
        segment.are_files_stale.set(false);
        Ok(())
    }
}
