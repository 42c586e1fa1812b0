//! After a crash, copies the write-ahead files' batches into the segments, before any log is opened.
//!
//! Entries name their partition directories, so the number of shards may have changed. A log that was written
//! to gets a new nonce, because its own recovery may then truncate it: the files no longer apply to it, even
//! if they are kept. A log that may have had batches in a damaged frame keeps its nonce, and so fails at
//! every start until it is replaced or repaired.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use futures::{StreamExt, stream};

use super::contents::FrameFlaw;
use super::files::check_wal_versions;
use super::frame::WalEntry;
use super::leftovers::{LeftoverWalFiles, SuspectLog};
use crate::protocol::record::HEADER_BYTES;
use crate::protocol::types::Offset;
use crate::runtime::io::{Access, DirEntry, Io};
use crate::storage::log::checkpoint::Checkpoint;
use crate::storage::log::error::Damage;
use crate::storage::log::file_names::FileKind;
use crate::storage::log::partition_dir::segment_bases;
use crate::storage::log::segment::stale::StaleContents;
use crate::storage::log::{LogError, check_partition_dir_versions};

const DIRS_AT_ONCE: usize = 16;

/// The partition directories whose replay failed, and the write-ahead files that are kept for them.
#[derive(Clone, Default)]
pub struct UnreplayedPartitions {
    files: LeftoverWalFiles,
    dirs: BTreeMap<PathBuf, ReplayFailure>,
}

#[derive(Clone)]
struct ReplayFailure {
    error: LogError,
    /// Set if a damaged frame is the cause. The partition stays offline as long as it has this nonce.
    nonce: Option<u64>,
}

struct ReplayTarget {
    checkpoint: Checkpoint,
    /// The base offset of the last segment, once an entry is needed. Earlier segments were synced when sealed.
    active: Option<Offset>,
    /// The offset after the batches that were written.
    end: Offset,
    /// Set if the last segment has a reused file.
    terminator: Option<Terminator>,
    /// The worst of the damaged frames that it may have had batches in.
    damage: Option<LogError>,
}

/// The zeros that must follow the last batch in a reused file.
#[derive(Default)]
struct Terminator {
    position: u64,
    /// Whether an entry was written over the previous terminator. Otherwise the file had all entries already, and
    /// may have later batches too.
    is_needed: bool,
}

type ReplayTargets = BTreeMap<PathBuf, Result<ReplayTarget, LogError>>;

/// What one file has for one directory.
#[derive(Default)]
struct PartitionEntries {
    entries: Vec<WalEntry>,
    suspects: Vec<SuspectLog>,
}

/// Which directories a replay is for.
#[derive(Clone, Copy)]
enum ReplayScope<'a> {
    All,
    One(&'a Path),
    /// These directories get all valid entries, and lose the rest.
    Salvage(&'a BTreeSet<PathBuf>),
}

/// `listing` is the listing of the data directory. The files are removed, unless the replay failed for a
/// directory for which `is_wanted` holds.
pub async fn replay_wal(
    io: &Io,
    data_dir: &Path,
    listing: &[DirEntry],
    is_wanted: impl Fn(&str) -> bool,
) -> Result<UnreplayedPartitions, LogError> {
    check_wal_versions(data_dir, listing)?;
    let files = LeftoverWalFiles::list(io, data_dir, listing).await?;
    let (failures, damaged) = replay(io, &files, ReplayScope::All).await?;
    let mut left = UnreplayedPartitions { files, dirs: BTreeMap::new() };
    for (dir, failure) in failures {
        if dir.file_name().is_some_and(|name| is_wanted(&name.to_string_lossy())) {
            tracing::warn!("the .wal files are kept for {}: {}", dir.display(), failure.error);
            left.dirs.insert(dir, failure);
        }
    }
    if left.dirs.is_empty() {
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

impl UnreplayedPartitions {
    pub fn failure(&self, dir: &Path) -> Option<&LogError> {
        self.dirs.get(dir).map(|failure| &failure.error)
    }

    /// Whether [`Self::salvage`] can act on the directory, and if so, whether it then has all its batches.
    pub fn is_restorable(&self, dir: &Path) -> Option<bool> {
        is_restorable(self.failure(dir)?)
    }

    /// A log may be opened only once this has succeeded for its directory.
    pub async fn ensure_replayed(&self, io: &Io, dir: &Path) -> Result<(), LogError> {
        match self.dirs.get(dir) {
            None => Ok(()),
            // Every partition may be in this state, so the files are not read again for each.
            Some(ReplayFailure { error, nonce: Some(nonce) }) => match Checkpoint::load(io, dir).await? {
                Some(replaced) if replaced.wal_nonce != *nonce => Ok(()),
                _ => Err(error.clone()),
            },
            Some(_) => self.replay(io, ReplayScope::One(dir)).await,
        }
    }

    /// Writes all valid entries to partitions that damaged frames keep offline. They need a repair afterwards.
    pub async fn salvage(&self, io: &Io, dirs: &BTreeSet<PathBuf>) -> Result<(), LogError> {
        if dirs.is_empty() { Ok(()) } else { self.replay(io, ReplayScope::Salvage(dirs)).await }
    }

    async fn replay(&self, io: &Io, scope: ReplayScope<'_>) -> Result<(), LogError> {
        replay(io, &self.files, scope).await?.0.pop().map_or(Ok(()), |(_, failure)| Err(failure.error))
    }
}

fn is_restorable(error: &LogError) -> Option<bool> {
    match error {
        LogError::Damaged { damage: Damage::Frame { is_restorable }, .. } => Some(*is_restorable),
        _ => None,
    }
}

/// Returns the directories that failed, and the files that have lost a frame to damage.
async fn replay(
    io: &Io,
    files: &LeftoverWalFiles,
    scope: ReplayScope<'_>,
) -> Result<(Vec<(PathBuf, ReplayFailure)>, Vec<u64>), LogError> {
    let (mut targets, mut damaged) = (ReplayTargets::new(), Vec::new());
    for &(id, _) in &files.files {
        let (mut by_dir, is_damaged) = read(io, files, id, scope).await?;
        damaged.extend(is_damaged.then_some(id));
        by_dir.retain(|dir, _| match scope {
            ReplayScope::All => true,
            ReplayScope::One(only) => only == dir,
            ReplayScope::Salvage(dirs) => dirs.contains(dir),
        });
        let work: Vec<_> = by_dir.into_iter().map(|(dir, it)| (targets.remove(&dir), dir, it)).collect();
        let write = async |(known, dir, partition_entries): (Option<_>, PathBuf, PartitionEntries)| {
            let target = apply(io, &dir, known, &files.path_of(id), partition_entries).await;
            (dir, target)
        };
        targets
            .extend(stream::iter(work).map(write).buffer_unordered(DIRS_AT_ONCE).collect::<Vec<_>>().await);
    }
    let failure = async |(dir, target): (PathBuf, Result<ReplayTarget, LogError>)| {
        let nonce = target.as_ref().ok().and_then(|it| it.damage.as_ref().and(Some(it.checkpoint.wal_nonce)));
        let error = finish(io, &dir, target, scope).await.err()?;
        Some((dir, ReplayFailure { error, nonce }))
    };
    let failures: Vec<_> = stream::iter(targets).map(failure).buffer_unordered(DIRS_AT_ONCE).collect().await;
    Ok((failures.into_iter().flatten().collect(), damaged))
}

/// Groups a file's entries by directory, and says whether the file has lost a frame to damage.
async fn read(
    io: &Io,
    files: &LeftoverWalFiles,
    id: u64,
    scope: ReplayScope<'_>,
) -> Result<(BTreeMap<PathBuf, PartitionEntries>, bool), LogError> {
    let contents = files.read(io, id).await?;
    let suspects = files.suspects(io, &contents).await?;
    let is_damaged = contents.flaws.values().any(|flaw| matches!(flaw, FrameFlaw::Damaged(_)));
    if matches!(scope, ReplayScope::All) {
        for (position, flaw) in &contents.flaws {
            tracing::warn!("{} at byte {position}: {flaw}", files.path_of(id).display());
        }
        if is_damaged && contents.suspects.is_none() {
            // If this fails, the next start only suspects more logs than it needs to.
            files.record_suspects(io, id, &suspects).await.unwrap_or_else(|error| tracing::warn!("{error}"));
        }
    }
    let mut by_name = BTreeMap::<_, (PathBuf, PartitionEntries)>::new();
    let new = |entry: &WalEntry| (files.dir_of(entry), PartitionEntries::default());
    for entry in contents.frames.into_values().flat_map(|frame| frame.entries) {
        by_name.entry(entry.dir_name.clone()).or_insert_with(|| new(&entry)).1.entries.push(entry);
    }
    for it in suspects {
        by_name.entry(it.entry.dir_name.clone()).or_insert_with(|| new(&it.entry)).1.suspects.push(it);
    }
    Ok((by_name.into_values().collect(), is_damaged))
}

/// Writes a directory's entries from the file `source` to its active segment. `known` is the result of
/// earlier files.
async fn apply(
    io: &Io,
    dir: &Path,
    known: Option<Result<ReplayTarget, LogError>>,
    source: &Path,
    PartitionEntries { mut entries, suspects }: PartitionEntries,
) -> Result<ReplayTarget, LogError> {
    let ReplayTarget { checkpoint, active, end, mut terminator, mut damage } = match known {
        Some(known) => known?,
        None => {
            let missing = || LogError::NoCheckpoint(dir.to_owned());
            check_partition_dir_versions(io, dir).await?;
            let checkpoint = Checkpoint::load(io, dir).await?.ok_or_else(missing)?;
            ReplayTarget {
                checkpoint,
                active: None,
                end: checkpoint.durable_end,
                terminator: None,
                damage: None,
            }
        }
    };
    for suspect in suspects.iter().filter(|suspect| suspect.entry.is_needed_by(&checkpoint)) {
        if damage.as_ref().and_then(is_restorable).is_none_or(|so_far| so_far && !suspect.is_restored) {
            let (path, position) = (source.to_owned(), suspect.position as u64);
            let frame = Damage::Frame { is_restorable: suspect.is_restored };
            damage = Some(LogError::Damaged { path, position, damage: frame });
        }
    }
    entries.retain(|entry| entry.is_needed_by(&checkpoint));
    let active = match active {
        None if !entries.is_empty() => {
            let last = segment_bases(io, dir).await?.pop();
            if let Some(base) = last {
                terminator = StaleContents::load(io, dir, base).await?.map(|_| Terminator::default());
            }
            last
        }
        known => known,
    };
    if let Some(&WalEntry { segment, .. }) = entries.iter().find(|entry| Some(entry.segment) > active) {
        let path = FileKind::Log.path(dir, segment);
        return Err(LogError::Damaged { path, position: 0, damage: Damage::Missing(segment) });
    }
    entries.retain(|entry| Some(entry.segment) == active);
    if let Some(first) = entries.first() {
        let file = io.open(&FileKind::Log.path(dir, first.segment), Access::Buffered).await?;
        for stretch in entries.chunk_by(|a, b| a.position + a.batches.len() as u64 == b.position) {
            let pieces: Vec<_> = stretch.iter().map(|entry| &entry.batches[..]).collect();
            let (start, bytes) = (stretch[0].position, pieces.concat());
            if let Some(terminator) = &mut terminator {
                let old = file.read_at(start, bytes.len()).await?;
                let head_at =
                    |entry: &WalEntry| old.iter().skip((entry.position - start) as usize).take(HEADER_BYTES);
                terminator.is_needed |= stretch.iter().any(|entry| head_at(entry).all(|&byte| byte == 0));
                terminator.position = terminator.position.max(start + bytes.len() as u64);
            }
            file.write_at(start, bytes.into()).await?;
        }
    }
    let end = entries.iter().map(|entry| entry.next).fold(end, Offset::max);
    Ok(ReplayTarget { checkpoint, active, end, terminator, damage })
}

/// Syncs what was written, and only then invalidates the entries by renewing the nonce.
async fn finish(
    io: &Io,
    dir: &Path,
    target: Result<ReplayTarget, LogError>,
    scope: ReplayScope<'_>,
) -> Result<(), LogError> {
    let ReplayTarget { mut checkpoint, active, end, terminator, damage } = target?;
    // After damage, the last entry may be among those that are lost.
    let terminator = terminator.filter(|it| it.is_needed && damage.is_none());
    match damage {
        Some(damage) if matches!(scope, ReplayScope::Salvage(_)) => {
            checkpoint.has_lost_records |= is_restorable(&damage) != Some(true);
            // Otherwise recovery could mistake the batches after a hole for a torn tail.
            (checkpoint.durable_end, checkpoint.durable_crc) = (end, 0);
        }
        Some(damage) => return Err(damage),
        None if active.is_none() => return Ok(()),
        None => {}
    }
    if let Some(active) = active {
        let file = io.open(&FileKind::Log.path(dir, active), Access::Buffered).await?;
        if let Some(Terminator { position, .. }) = terminator {
            let len = file.read_at(position, HEADER_BYTES).await?.len();
            file.write_at(position, vec![0; len].into()).await?;
        }
        file.sync().await?;
    }
    checkpoint.sequence += 1;
    checkpoint.renew_wal_nonce(io);
    Ok(checkpoint.store(io, dir).await?)
}
