//! Putting a compacted file in the place of the segments that it came from.
//!
//! | Files found at start-up | Meaning                        | Action              |
//! |-------------------------|--------------------------------|---------------------|
//! | `<base>.cleaned`        | a draft, perhaps unfinished    | remove it           |
//! | `<base>.<end>.swap`     | whole, durable and decided on  | finish the exchange |
//!
//! The rename from the first to the second is the commit point, so a crash leaves the old segments or
//! the new one, never a mix.

use std::path::{Path, PathBuf};

use super::Sealed;
use crate::protocol::types::Offset;
use crate::runtime::io::{DirEntry, FileError, Io};
use crate::storage::log::folder::remove_segment;
use crate::storage::log::names::Kind;
use crate::storage::log::placement::Oddities;
use crate::storage::log::segment::Segment;
use crate::storage::log::summary::Indexer;
use crate::storage::log::{Log, LogError};

const DRAFT: &str = "cleaned";
const SWAP: &str = "swap";

pub fn draft_path(dir: &Path, base: Offset) -> PathBuf {
    Kind::Log.path(dir, base).with_extension(DRAFT)
}

fn swap_path(dir: &Path, base: Offset, end: Offset) -> PathBuf {
    Kind::Log.path(dir, base).with_extension(format!("{end}.{SWAP}"))
}

/// The first offset that the file stands for, and the one after its last.
pub fn parse_swap(name: &str) -> Option<(Offset, Offset)> {
    let (base, end) = name.strip_suffix(SWAP)?.strip_suffix('.')?.split_once('.')?;
    Some((Offset(base.parse().ok()?), Offset(end.parse().ok()?)))
}

/// Deals with what a crash left of a compaction, and says whether there was anything.
pub async fn finish_interrupted(io: &Io, dir: &Path, entries: &[DirEntry]) -> Result<bool, FileError> {
    let mut was_interrupted = false;
    for entry in entries {
        if let Some((base, end)) = parse_swap(&entry.name) {
            let old = entries.iter().filter_map(|entry| Kind::parse(&entry.name)).map(|(_, offset)| offset);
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

/// Each sync keeps the step after it from reaching the disk before the step before it.
async fn exchange(io: &Io, dir: &Path, old: &[Offset], base: Offset, end: Offset) -> Result<(), FileError> {
    io.sync_dir(dir).await?;
    for &offset in old {
        remove_segment(io, dir, offset).await?;
    }
    io.sync_dir(dir).await?;
    io.rename(&swap_path(dir, base, end), &Kind::Log.path(dir, base)).await?;
    io.sync_dir(dir).await
}

impl Log {
    /// `indexer` describes the draft, which is whole and durable. It lacks no tombstone or marker from
    /// `purged_end` on.
    pub(super) async fn swap(
        &self,
        group: &[Sealed],
        mut indexer: Indexer,
        lacks_markers: bool,
        purged_end: Offset,
        truncations: u64,
    ) -> Result<(), LogError> {
        let (io, base, end) = (&self.store.io, group[0].1.base, group[group.len() - 1].1.next);
        let _upkeep = self.upkeep.acquire(1).await;
        self.check_unchanged(group, truncations)?;
        self.sync_inherited().await?;
        if self.state.borrow().holds_before(purged_end) {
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
            // A replay from one of these might wait for ever for a transaction's end.
            self.discard_snapshots(|offset| offset < end).await?;
        }
        io.rename(&draft_path(&self.dir, base), &swap_path(&self.dir, base, end)).await?;

        // Readers who meet a retired segment wait for `upkeep`, and then find the new one.
        group.iter().for_each(|(segment, _)| self.store.retire(segment));
        let old: Vec<_> = group.iter().map(|(segment, _)| segment.base).collect();
        exchange(io, &self.dir, &old, base, end).await.map_err(|error| self.go_offline(error.into()))?;

        indexer.seal(
            end,
            group.iter().filter_map(|(_, summary)| summary.sealed_ms).max().unwrap_or(io.wall_ms()),
        );
        let segment = Segment::known(&self.store, indexer);
        segment.files_stale.set(true);
        segment.oddities.set(Oddities { has_gap: true, has_stray_epoch: false });
        self.note_backlog(0);
        {
            let mut state = self.state.borrow_mut();
            let place = state.place_of(base);
            state.segments.splice(place..place + group.len(), [segment.clone()]);
            state.replacements += 1;
        }
        self.store.cache.borrow_mut().forget_before(self.id, end);
        self.write_sealed_files(&segment).await?;
        segment.files_stale.set(false);
        Ok(())
    }
}
