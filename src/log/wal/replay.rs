//! After a crash, putting what the write-ahead files hold into the segments, before any log is opened.
//!
//! Entries name their folders, so the number of shards may have changed. A log that was written to gets a
//! new stamp, since its own recovery may then cut it: whatever becomes of the files, they are void for it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures::{StreamExt, stream};

use super::files::{self, VERSION};
use super::frame::{self, Entry};
use crate::io::{Access, DirEntry, FileError, Io};
use crate::log::checkpoint::Checkpoint;
use crate::log::error::Damage;
use crate::log::folder::segment_bases;
use crate::log::names::Kind;
use crate::log::{LogError, check_folder_versions};
use crate::types::Offset;

const FOLDERS_AT_ONCE: usize = 16;

/// Folders that could not take their entries, and the files that are kept for them.
#[derive(Clone, Default)]
pub struct Unreplayed {
    data_dir: PathBuf,
    /// Each one's id and size.
    files: Vec<(u64, u64)>,
    folders: BTreeMap<PathBuf, LogError>,
}

struct Target {
    checkpoint: Checkpoint,
    /// The base of its last segment, once an entry counts. All before that one were synced when they were sealed.
    active: Option<Offset>,
}

type Targets = BTreeMap<PathBuf, Result<Target, LogError>>;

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
    let files =
        listing.iter().filter_map(|entry| Some((files::parse_name(&entry.name)?.0, entry.size_bytes)));
    let mut left =
        Unreplayed { data_dir: data_dir.to_owned(), files: files.collect(), folders: BTreeMap::new() };
    for (dir, error) in left.replay(io, None).await? {
        if dir.file_name().is_some_and(|name| is_wanted(&name.to_string_lossy())) {
            tracing::warn!("the .wal files are kept for {}: {error}", dir.display());
            left.folders.insert(dir, error);
        }
    }
    if left.folders.is_empty() {
        for (id, _) in left.files.drain(..) {
            io.remove(&files::path_of(data_dir, id)).await?;
        }
    }
    Ok(left)
}

impl Unreplayed {
    pub fn failure(&self, dir: &Path) -> Option<&LogError> {
        self.folders.get(dir)
    }

    /// A log may be opened only once this has succeeded for its folder.
    pub async fn catch_up(&self, io: &Io, dir: &Path) -> Result<(), LogError> {
        if self.failure(dir).is_none() {
            return Ok(());
        }
        self.replay(io, Some(dir)).await?.pop().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Returns the folders that failed.
    async fn replay(&self, io: &Io, only: Option<&Path>) -> Result<Vec<(PathBuf, LogError)>, LogError> {
        let mut targets = Targets::new();
        for &(id, size_bytes) in &self.files {
            let mut by_folder = self.read(io, id, size_bytes).await?;
            by_folder.retain(|dir, _| only.is_none_or(|only| only == dir));
            let work: Vec<_> =
                by_folder.into_iter().map(|(dir, it)| (targets.remove(&dir), dir, it)).collect();
            let write = async |(known, dir, entries): (Option<_>, PathBuf, Vec<Entry>)| {
                let target = apply(io, &dir, known, entries).await;
                (dir, target)
            };
            targets.extend(
                stream::iter(work).map(write).buffer_unordered(FOLDERS_AT_ONCE).collect::<Vec<_>>().await,
            );
        }
        let failure = async |(dir, target): (PathBuf, _)| Some((finish(io, &dir, target).await.err()?, dir));
        let failures: Vec<_> =
            stream::iter(targets).map(failure).buffer_unordered(FOLDERS_AT_ONCE).collect().await;
        Ok(failures.into_iter().flatten().map(|(error, dir)| (dir, error)).collect())
    }

    async fn read(
        &self,
        io: &Io,
        id: u64,
        size_bytes: u64,
    ) -> Result<BTreeMap<PathBuf, Vec<Entry>>, FileError> {
        let path = files::path_of(&self.data_dir, id);
        let contents =
            frame::decode(id, &io.open(&path, Access::Direct).await?.read_at(0, size_bytes as usize).await?);
        for position in contents.bad_frames {
            tracing::warn!("passed over a torn or damaged write in {} at byte {position}", path.display());
        }
        let mut by_name = BTreeMap::<Bytes, Vec<Entry>>::new();
        contents.entries.into_iter().for_each(|it| by_name.entry(it.folder.clone()).or_default().push(it));
        let named =
            |(name, entries): (Bytes, _)| (self.data_dir.join(&*String::from_utf8_lossy(&name)), entries);
        Ok(by_name.into_iter().map(named).collect())
    }
}

/// Writes a folder's entries of one file to its active segment. `known` is what earlier files gave.
async fn apply(
    io: &Io,
    dir: &Path,
    known: Option<Result<Target, LogError>>,
    mut entries: Vec<Entry>,
) -> Result<Target, LogError> {
    let Target { checkpoint, active } = match known {
        Some(known) => known?,
        None => {
            let missing = || LogError::NoCheckpoint(dir.to_owned());
            check_folder_versions(io, dir).await?;
            Target { checkpoint: Checkpoint::load(io, dir).await?.ok_or_else(missing)?, active: None }
        }
    };
    entries.retain(|entry| entry.stamp == checkpoint.wal_stamp && entry.next > checkpoint.durable_end);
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
    Ok(Target { checkpoint, active })
}

/// Syncs what was written, and only then voids the entries.
async fn finish(io: &Io, dir: &Path, target: Result<Target, LogError>) -> Result<(), LogError> {
    let Target { mut checkpoint, active: Some(active) } = target? else { return Ok(()) };
    io.open(&Kind::Log.path(dir, active), Access::Buffered).await?.sync().await?;
    checkpoint.sequence += 1;
    checkpoint.renew_stamp(io);
    Ok(checkpoint.store(io, dir).await?)
}
