//! The write-ahead files that a crash has left, and which logs may have lost batches to damage in them.

use std::fmt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::contents::{FrameFlaw, WalFileContents};
use super::files;
use super::frame::{self, FrameKind, FrameLocation, FrameTrailer, WalEntry};
use crate::protocol::record;
use crate::protocol::types::Offset;
use crate::runtime::io::{Access, BLOCK_BYTES, DirEntry, FileError, Io, align_up};
use crate::storage::log::LogError;
use crate::storage::log::checkpoint::Checkpoint;

#[derive(Clone, Default)]
pub struct LeftoverWalFiles {
    data_dir: PathBuf,
    /// Each file's id and size.
    pub files: Vec<(u64, u64)>,
    /// The frames that the file headers record as durable.
    pub durable: Vec<FrameLocation>,
}

/// A log that may have lost batches, if it still needs `entry`.
pub struct SuspectLog {
    pub entry: WalEntry,
    /// The position of the bad frame.
    pub position: usize,
    /// Whether `entry` was restored to exactly what was written.
    pub is_restored: bool,
}

/// A bad frame.
pub struct WalFinding {
    pub path: PathBuf,
    pub position: u64,
    pub problem: String,
    /// The partition directories that a start takes offline because of this frame.
    pub affected: Vec<PathBuf>,
}

impl fmt::Display for FrameFlaw {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Torn => "a torn write, which is ignored",
            Self::Restored => "a write that is wrong in one bit, which is corrected",
            Self::Flipped => "a finished write has a flipped bit",
            Self::Damaged(_) => "a finished write is damaged",
        })
    }
}

impl LeftoverWalFiles {
    /// `listing` is the listing of the data directory.
    pub async fn list(io: &Io, data_dir: &Path, listing: &[DirEntry]) -> Result<Self, FileError> {
        let files = listing.iter().filter_map(|it| Some((files::parse_name(&it.name)?.0, it.size_bytes)));
        let mut all = Self { data_dir: data_dir.to_owned(), files: files.collect(), durable: Vec::new() };
        for &(id, _) in &all.files {
            let block = io.read_file(&all.path_of(id), BLOCK_BYTES).await?.unwrap_or_default();
            let header =
                WalFileContents::of(id, &block, &[]).frames.remove(&0).and_then(|frame| frame.trailer);
            all.durable.extend(header.map(|trailer| trailer.last_durable));
        }
        Ok(all)
    }

    pub fn path_of(&self, id: u64) -> PathBuf {
        files::path_of(&self.data_dir, id)
    }

    fn listed_bytes(&self, id: u64) -> u64 {
        self.files.iter().find(|(each, _)| *each == id).map_or(0, |(_, size)| *size)
    }

    pub fn dir_of(&self, entry: &WalEntry) -> PathBuf {
        self.data_dir.join(&*String::from_utf8_lossy(&entry.dir_name))
    }

    pub async fn read(&self, io: &Io, id: u64) -> Result<WalFileContents, FileError> {
        let size_bytes = self.listed_bytes(id);
        let file = io.open(&self.path_of(id), Access::ReadOnly).await?;
        // A frame of suspects may have been appended since the file was listed.
        let mut len = size_bytes as usize + BLOCK_BYTES;
        loop {
            let bytes = file.read_at(0, len).await?;
            if bytes.len() < len {
                return Ok(WalFileContents::of(id, &bytes, &self.durable));
            }
            len *= 2;
        }
    }

    pub async fn suspects(&self, io: &Io, contents: &WalFileContents) -> Result<Vec<SuspectLog>, LogError> {
        let (mut suspects, mut has_all) = (Vec::new(), false);
        for (&position, flaw) in &contents.flaws {
            let entries = match (flaw, &contents.suspects) {
                (FrameFlaw::Flipped, _) => contents.frames[&position].entries.clone(),
                (FrameFlaw::Torn | FrameFlaw::Restored, _) => continue,
                (FrameFlaw::Damaged(_), _) if has_all => continue,
                (FrameFlaw::Damaged(_), Some(recorded)) => {
                    has_all = true;
                    recorded.clone()
                }
                (FrameFlaw::Damaged(entries), None) => {
                    let mut named: Vec<_> = entries.iter().flatten().map(from_damaged_frame).collect();
                    if entries.is_none() || !self.have_current_nonces(io, &named).await {
                        has_all = true;
                        named.extend(self.every_open_log(io).await?);
                    }
                    named
                }
            };
            let is_restored = matches!(flaw, FrameFlaw::Flipped);
            suspects.extend(entries.into_iter().map(|entry| SuspectLog { entry, position, is_restored }));
        }
        Ok(suspects)
    }

    /// Whether each entry's nonce is the one in its directory's checkpoint, which shows that both fields are
    /// intact.
    async fn have_current_nonces(&self, io: &Io, entries: &[WalEntry]) -> bool {
        for entry in entries {
            let checkpoint = Checkpoint::load(io, &self.dir_of(entry)).await;
            if !checkpoint.is_ok_and(|found| found.is_some_and(|it| it.wal_nonce == entry.nonce)) {
                return false;
            }
        }
        true
    }

    async fn every_open_log(&self, io: &Io) -> Result<Vec<WalEntry>, LogError> {
        let is_numbered = |name: &str| name.rsplit_once('-').is_some_and(|(_, it)| it.parse::<u32>().is_ok());
        let mut logs = Vec::new();
        for dir in
            io.list_dir(&self.data_dir).await?.into_iter().filter(|it| it.is_dir && is_numbered(&it.name))
        {
            let checkpoint = match Checkpoint::load(io, &self.data_dir.join(&dir.name)).await {
                Err(LogError::NewerFormat { .. }) => continue,
                other => other?,
            };
            if checkpoint.is_none_or(|it| !it.is_closed) {
                logs.push(without_batches(dir.name.into(), checkpoint.map_or(0, |it| it.wal_nonce)));
            }
        }
        Ok(logs)
    }

    /// Appends the suspects to the damaged file. Otherwise a later start would also suspect replicas that
    /// were rebuilt since.
    pub async fn record_suspects(&self, io: &Io, id: u64, suspects: &[SuspectLog]) -> Result<(), FileError> {
        let entries: Vec<_> =
            suspects.iter().filter(|it| !it.is_restored).map(|it| it.entry.clone()).collect();
        let size_bytes = self.listed_bytes(id);
        let trailer = FrameTrailer {
            kind: FrameKind::Suspects,
            generation: 0,
            last_durable: FrameLocation::default(),
            file_bytes: 0,
        };
        let file = io.open(&self.path_of(id), Access::Direct).await?;
        file.write_durably_at(align_up(size_bytes), frame::encode(id, &entries, trailer)).await
    }
}

fn without_batches(dir_name: Bytes, nonce: u64) -> WalEntry {
    WalEntry {
        dir_name,
        nonce,
        segment: Offset(-1),
        position: 0,
        next: Offset(i64::MAX),
        batches: Bytes::new(),
    }
}

/// An entry from a damaged frame, without its batches. Its end offset is kept only if its last batch agrees.
fn from_damaged_frame(entry: &WalEntry) -> WalEntry {
    let last = record::batches(&entry.batches).map_while(Result::ok).last();
    let unknown = without_batches(Bytes::copy_from_slice(&entry.dir_name), entry.nonce);
    let is_confirmed = last.is_some_and(|(header, _)| header.next_offset() == entry.next);
    if is_confirmed { WalEntry { next: entry.next, ..unknown } } else { unknown }
}

/// Reads every write-ahead file of a data directory, and changes nothing.
pub async fn verify_wal(io: &Io, data_dir: &Path) -> Result<Vec<WalFinding>, LogError> {
    let listing = io.list_dir(data_dir).await?;
    files::check_wal_versions(data_dir, &listing)?;
    let (all, mut findings) = (LeftoverWalFiles::list(io, data_dir, &listing).await?, Vec::new());
    for &(id, _) in &all.files {
        let contents = match all.read(io, id).await {
            // A running broker has removed it.
            Err(error) if error.is_not_found() => continue,
            other => other?,
        };
        let suspects = all.suspects(io, &contents).await?;
        for (&position, flaw) in &contents.flaws {
            let mut affected = Vec::new();
            for SuspectLog { entry, .. } in suspects.iter().filter(|it| it.position == position) {
                let dir = all.dir_of(entry);
                let checkpoint = Checkpoint::load(io, &dir).await.ok().flatten();
                affected.extend(checkpoint.is_some_and(|it| entry.is_needed_by(&it)).then_some(dir));
            }
            affected.sort();
            affected.dedup();
            let (path, position) = (all.path_of(id), position as u64);
            findings.push(WalFinding { path, position, problem: flaw.to_string(), affected });
        }
    }
    Ok(findings)
}
