//! After a crash, putting what the write-ahead files hold into the segments, before any log is opened.
//!
//! Entries name their folders, so the number of shards may have changed. A log that was written to gets a
//! new stamp, since its own recovery may then cut it: whatever becomes of the files, they are void for it.
//! A log that may have had batches in a damaged frame keeps its stamp, and so fails at every start until it
//! is replaced or repaired.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use futures::{StreamExt, stream};

use super::contents::Flaw;
use super::files::{self, VERSION};
use super::frame::Entry;
use super::leftovers::{Leftovers, Suspect};
use crate::protocol::types::Offset;
use crate::runtime::io::{Access, DirEntry, Io};
use crate::storage::log::checkpoint::Checkpoint;
use crate::storage::log::error::Damage;
use crate::storage::log::folder::segment_bases;
use crate::storage::log::names::Kind;
use crate::storage::log::{LogError, check_folder_versions};

const FOLDERS_AT_ONCE: usize = 16;

/// Folders that could not take their entries, and the files that are kept for them.
#[derive(Clone, Default)]
pub struct Unreplayed {
    files: Leftovers,
    folders: BTreeMap<PathBuf, Failure>,
}

#[derive(Clone)]
struct Failure {
    error: LogError,
    /// For a folder that a damaged frame keeps offline for as long as it has this stamp.
    stamp: Option<u64>,
}

struct Target {
    checkpoint: Checkpoint,
    /// The base of its last segment, once an entry counts. All before that one were synced when they were sealed.
    active: Option<Offset>,
    /// The offset after the batches that were written.
    end: Offset,
    /// The worst of the damaged frames that it may have had batches in.
    damage: Option<LogError>,
}

type Targets = BTreeMap<PathBuf, Result<Target, LogError>>;

/// What one file has for one folder.
#[derive(Default)]
struct Share {
    entries: Vec<Entry>,
    suspects: Vec<Suspect>,
}

/// Which folders a replay is for.
#[derive(Clone, Copy)]
enum Scope<'a> {
    All,
    One(&'a Path),
    /// These take what is sound, and give up the rest.
    Salvage(&'a BTreeSet<PathBuf>),
}

/// Whether a data directory with these names in it has write-ahead files.
pub fn has_wal(mut names: impl Iterator<Item = String>) -> bool {
    names.any(|name| files::parse_name(&name).is_some())
}

/// Refuses a data directory whose `listing` has a write-ahead file of another version.
pub fn check_wal_versions(data_dir: &Path, listing: &[DirEntry]) -> Result<(), LogError> {
    listing.iter().try_for_each(|entry| match files::parse_name(&entry.name) {
        None | Some((_, VERSION)) => Ok(()),
        Some((_, version)) => {
            Err(LogError::NewerFormat { path: data_dir.join(&entry.name), version: version.into() })
        }
    })
}

/// `listing` is the data directory's. The files go, unless a folder for which `is_wanted` holds failed.
pub async fn replay_wal(
    io: &Io,
    data_dir: &Path,
    listing: &[DirEntry],
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Unreplayed, LogError> {
    check_wal_versions(data_dir, listing)?;
    let files = Leftovers::list(io, data_dir, listing).await?;
    let (failures, damaged) = replay(io, &files, Scope::All).await?;
    let mut left = Unreplayed { files, folders: BTreeMap::new() };
    for (dir, failure) in failures {
        if dir.file_name().is_some_and(|name| is_wanted(&name.to_string_lossy())) {
            tracing::warn!("the .wal files are kept for {}: {}", dir.display(), failure.error);
            left.folders.insert(dir, failure);
        }
    }
    if left.folders.is_empty() {
        for (id, _) in std::mem::take(&mut left.files.files) {
            let path = left.files.path_of(id);
            match damaged.contains(&id) {
                true => io.rename(&path, &path.with_extension("wal.removed")).await?,
                false => io.remove(&path).await?,
            }
        }
    }
    Ok(left)
}

impl Unreplayed {
    pub fn failure(&self, dir: &Path) -> Option<&LogError> {
        self.folders.get(dir).map(|failure| &failure.error)
    }

    /// Whether [`Self::salvage`] can act on the folder, and if so, whether it then has all its batches.
    pub fn is_restorable(&self, dir: &Path) -> Option<bool> {
        is_restorable(self.failure(dir)?)
    }

    /// A log may be opened only once this has succeeded for its folder.
    pub async fn catch_up(&self, io: &Io, dir: &Path) -> Result<(), LogError> {
        match self.folders.get(dir) {
            None => Ok(()),
            // Every folder may be among these, so the files are not read again for each.
            Some(Failure { error, stamp: Some(stamp) }) => match Checkpoint::load(io, dir).await? {
                Some(replaced) if replaced.wal_stamp != *stamp => Ok(()),
                _ => Err(error.clone()),
            },
            Some(_) => self.replay(io, Scope::One(dir)).await,
        }
    }

    /// Writes all that is sound to folders that damaged frames keep offline. They need a repair afterwards.
    pub async fn salvage(&self, io: &Io, dirs: &BTreeSet<PathBuf>) -> Result<(), LogError> {
        if dirs.is_empty() { Ok(()) } else { self.replay(io, Scope::Salvage(dirs)).await }
    }

    async fn replay(&self, io: &Io, scope: Scope<'_>) -> Result<(), LogError> {
        replay(io, &self.files, scope).await?.0.pop().map_or(Ok(()), |(_, failure)| Err(failure.error))
    }
}

fn is_restorable(error: &LogError) -> Option<bool> {
    match error {
        LogError::Damaged { damage: Damage::Frame { is_restorable }, .. } => Some(*is_restorable),
        _ => None,
    }
}

/// Returns the folders that failed, and the files that have lost a frame to damage.
async fn replay(
    io: &Io,
    files: &Leftovers,
    scope: Scope<'_>,
) -> Result<(Vec<(PathBuf, Failure)>, Vec<u64>), LogError> {
    let (mut targets, mut damaged) = (Targets::new(), Vec::new());
    for &(id, _) in &files.files {
        let (mut shares, is_damaged) = read(io, files, id, scope).await?;
        damaged.extend(is_damaged.then_some(id));
        shares.retain(|dir, _| match scope {
            Scope::All => true,
            Scope::One(only) => only == dir,
            Scope::Salvage(dirs) => dirs.contains(dir),
        });
        let work: Vec<_> = shares.into_iter().map(|(dir, it)| (targets.remove(&dir), dir, it)).collect();
        let write = async |(known, dir, share): (Option<_>, PathBuf, Share)| {
            let target = apply(io, &dir, known, &files.path_of(id), share).await;
            (dir, target)
        };
        targets.extend(
            stream::iter(work).map(write).buffer_unordered(FOLDERS_AT_ONCE).collect::<Vec<_>>().await,
        );
    }
    let failure = async |(dir, target): (PathBuf, Result<Target, LogError>)| {
        let stamp = target.as_ref().ok().and_then(|it| it.damage.as_ref().and(Some(it.checkpoint.wal_stamp)));
        let error = finish(io, &dir, target, scope).await.err()?;
        Some((dir, Failure { error, stamp }))
    };
    let failures: Vec<_> =
        stream::iter(targets).map(failure).buffer_unordered(FOLDERS_AT_ONCE).collect().await;
    Ok((failures.into_iter().flatten().collect(), damaged))
}

/// Also says whether the file has lost a frame to damage.
async fn read(
    io: &Io,
    files: &Leftovers,
    id: u64,
    scope: Scope<'_>,
) -> Result<(BTreeMap<PathBuf, Share>, bool), LogError> {
    let contents = files.read(io, id).await?;
    let suspects = files.suspects(io, &contents).await?;
    let is_damaged = contents.flaws.values().any(|flaw| matches!(flaw, Flaw::Damaged(_)));
    if matches!(scope, Scope::All) {
        for (position, flaw) in &contents.flaws {
            tracing::warn!("{} at byte {position}: {flaw}", files.path_of(id).display());
        }
        if is_damaged && contents.suspects.is_none() {
            // Without the record, the next start only suspects more.
            files.record(io, id, &suspects).await.unwrap_or_else(|error| tracing::warn!("{error}"));
        }
    }
    let mut by_name = BTreeMap::<_, (PathBuf, Share)>::new();
    let new = |entry: &Entry| (files.dir_of(entry), Share::default());
    for entry in contents.frames.into_values().flat_map(|frame| frame.entries) {
        by_name.entry(entry.folder.clone()).or_insert_with(|| new(&entry)).1.entries.push(entry);
    }
    for it in suspects {
        by_name.entry(it.entry.folder.clone()).or_insert_with(|| new(&it.entry)).1.suspects.push(it);
    }
    Ok((by_name.into_values().collect(), is_damaged))
}

/// Writes a folder's share of the file at `source` to its active segment. `known` is what earlier files gave.
async fn apply(
    io: &Io,
    dir: &Path,
    known: Option<Result<Target, LogError>>,
    source: &Path,
    Share { mut entries, suspects }: Share,
) -> Result<Target, LogError> {
    let Target { checkpoint, active, end, mut damage } = match known {
        Some(known) => known?,
        None => {
            let missing = || LogError::NoCheckpoint(dir.to_owned());
            check_folder_versions(io, dir).await?;
            let checkpoint = Checkpoint::load(io, dir).await?.ok_or_else(missing)?;
            Target { checkpoint, active: None, end: checkpoint.durable_end, damage: None }
        }
    };
    for suspect in suspects.iter().filter(|suspect| checkpoint.needs(&suspect.entry)) {
        if damage.as_ref().and_then(is_restorable).is_none_or(|so_far| so_far && !suspect.is_restored) {
            let (path, position) = (source.to_owned(), suspect.position as u64);
            let frame = Damage::Frame { is_restorable: suspect.is_restored };
            damage = Some(LogError::Damaged { path, position, damage: frame });
        }
    }
    entries.retain(|entry| checkpoint.needs(entry));
    let active = match active {
        None if !entries.is_empty() => segment_bases(io, dir).await?.pop(),
        known => known,
    };
    if let Some(&Entry { segment, .. }) = entries.iter().find(|entry| Some(entry.segment) > active) {
        let path = Kind::Log.path(dir, segment);
        return Err(LogError::Damaged { path, position: 0, damage: Damage::Missing(segment) });
    }
    entries.retain(|entry| Some(entry.segment) == active);
    if let Some(first) = entries.first() {
        let file = io.open(&Kind::Log.path(dir, first.segment), Access::Buffered).await?;
        for stretch in entries.chunk_by(|a, b| a.position + a.batches.len() as u64 == b.position) {
            let pieces: Vec<_> = stretch.iter().map(|entry| &entry.batches[..]).collect();
            file.write_at(stretch[0].position, pieces.concat().into()).await?;
        }
    }
    let end = entries.iter().map(|entry| entry.next).fold(end, Offset::max);
    Ok(Target { checkpoint, active, end, damage })
}

/// Syncs what was written, and only then voids the entries.
async fn finish(
    io: &Io,
    dir: &Path,
    target: Result<Target, LogError>,
    scope: Scope<'_>,
) -> Result<(), LogError> {
    let Target { mut checkpoint, active, end, damage } = target?;
    match damage {
        Some(damage) if matches!(scope, Scope::Salvage(_)) => {
            checkpoint.has_lost_records |= is_restorable(&damage) != Some(true);
            // So that recovery cannot take the batches behind a hole for a torn tail.
            (checkpoint.durable_end, checkpoint.durable_crc) = (end, 0);
        }
        Some(damage) => return Err(damage),
        None if active.is_none() => return Ok(()),
        None => {}
    }
    if let Some(active) = active {
        io.open(&Kind::Log.path(dir, active), Access::Buffered).await?.sync().await?;
    }
    checkpoint.sequence += 1;
    checkpoint.renew_stamp(io);
    Ok(checkpoint.store(io, dir).await?)
}
