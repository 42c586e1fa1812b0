//! The write-ahead files that a crash has left, and which logs the damage in them may have cost batches.

use std::fmt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::contents::{Contents, Flaw};
use super::files;
use super::frame::{self, Entry, Place, Role, Trailer};
use crate::protocol::record;
use crate::protocol::types::Offset;
use crate::runtime::io::{Access, BLOCK_BYTES, DirEntry, FileError, Io, align_up};
use crate::storage::log::LogError;
use crate::storage::log::checkpoint::Checkpoint;

#[derive(Clone, Default)]
pub struct Leftovers {
    data_dir: PathBuf,
    /// Each one's id and size.
    pub files: Vec<(u64, u64)>,
    /// The frames that the labels vouch for.
    pub durable: Vec<Place>,
}

/// A log that may lack batches, if `entry` counts for it.
pub struct Suspect {
    pub entry: Entry,
    /// Of the bad frame.
    pub position: usize,
    /// Whether `entry` is the very one that was written.
    pub is_restored: bool,
}

/// A bad frame.
pub struct WalFinding {
    pub path: PathBuf,
    pub position: u64,
    pub problem: String,
    /// The folders that a start takes offline for it.
    pub affected: Vec<PathBuf>,
}

impl fmt::Display for Flaw {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Torn => "a torn write, which is passed over",
            Self::Restored => "a write that is wrong in one bit, which is put right",
            Self::Flipped => "a finished write has a flipped bit",
            Self::Damaged(_) => "a finished write is damaged",
        })
    }
}

impl Leftovers {
    /// `listing` is the data directory's.
    pub async fn list(io: &Io, data_dir: &Path, listing: &[DirEntry]) -> Result<Self, FileError> {
        let files = listing.iter().filter_map(|it| Some((files::parse_name(&it.name)?.0, it.size_bytes)));
        let mut all = Self { data_dir: data_dir.to_owned(), files: files.collect(), durable: Vec::new() };
        for &(id, _) in &all.files {
            let block = io.read_file(&all.path_of(id), BLOCK_BYTES).await?.unwrap_or_default();
            let label = Contents::of(id, &block, &[]).frames.remove(&0).and_then(|frame| frame.trailer);
            all.durable.extend(label.map(|trailer| trailer.last_durable));
        }
        Ok(all)
    }

    pub fn path_of(&self, id: u64) -> PathBuf {
        files::path_of(&self.data_dir, id)
    }

    pub fn dir_of(&self, entry: &Entry) -> PathBuf {
        self.data_dir.join(&*String::from_utf8_lossy(&entry.folder))
    }

    pub async fn read(&self, io: &Io, id: u64) -> Result<Contents, FileError> {
        let size_bytes = self.files.iter().find(|(each, _)| *each == id).map_or(0, |(_, size)| *size);
        let file = io.open(&self.path_of(id), Access::ReadOnly).await?;
        // Suspects may have been added since it was listed.
        let mut len = size_bytes as usize + BLOCK_BYTES;
        loop {
            let bytes = file.read_at(0, len).await?;
            if bytes.len() < len {
                return Ok(Contents::of(id, &bytes, &self.durable));
            }
            len *= 2;
        }
    }

    pub async fn suspects(&self, io: &Io, contents: &Contents) -> Result<Vec<Suspect>, LogError> {
        let (mut suspects, mut has_all) = (Vec::new(), false);
        for (&position, flaw) in &contents.flaws {
            let entries = match (flaw, &contents.suspects) {
                (Flaw::Flipped, _) => contents.frames[&position].entries.clone(),
                (Flaw::Torn | Flaw::Restored, _) => continue,
                (Flaw::Damaged(_), _) if has_all => continue,
                (Flaw::Damaged(_), Some(recorded)) => {
                    has_all = true;
                    recorded.clone()
                }
                (Flaw::Damaged(entries), None) => {
                    let mut named: Vec<_> = entries.iter().flatten().map(doubted).collect();
                    if entries.is_none() || !self.are_current(io, &named).await {
                        has_all = true;
                        named.extend(self.every_open_log(io).await?);
                    }
                    named
                }
            };
            let is_restored = matches!(flaw, Flaw::Flipped);
            suspects.extend(entries.into_iter().map(|entry| Suspect { entry, position, is_restored }));
        }
        Ok(suspects)
    }

    /// A stamp that its folder has proves both.
    async fn are_current(&self, io: &Io, entries: &[Entry]) -> bool {
        for entry in entries {
            let checkpoint = Checkpoint::load(io, &self.dir_of(entry)).await;
            if !checkpoint.is_ok_and(|found| found.is_some_and(|it| it.wal_stamp == entry.stamp)) {
                return false;
            }
        }
        true
    }

    async fn every_open_log(&self, io: &Io) -> Result<Vec<Entry>, LogError> {
        let is_numbered = |name: &str| name.rsplit_once('-').is_some_and(|(_, it)| it.parse::<u32>().is_ok());
        let mut logs = Vec::new();
        for folder in
            io.list_dir(&self.data_dir).await?.into_iter().filter(|it| it.is_dir && is_numbered(&it.name))
        {
            let checkpoint = match Checkpoint::load(io, &self.data_dir.join(&folder.name)).await {
                Err(LogError::NewerFormat { .. }) => continue,
                other => other?,
            };
            if checkpoint.is_none_or(|it| !it.is_closed) {
                logs.push(without_batches(folder.name.into(), checkpoint.map_or(0, |it| it.wal_stamp)));
            }
        }
        Ok(logs)
    }

    /// Adds the suspects to their file. A later start could not tell them from logs that were healed since.
    pub async fn record(&self, io: &Io, id: u64, suspects: &[Suspect]) -> Result<(), FileError> {
        let entries: Vec<_> =
            suspects.iter().filter(|it| !it.is_restored).map(|it| it.entry.clone()).collect();
        let size_bytes = self.files.iter().find(|(each, _)| *each == id).map_or(0, |(_, size)| *size);
        let trailer =
            Trailer { role: Role::Suspects, generation: 0, last_durable: Place::default(), file_bytes: 0 };
        let file = io.open(&self.path_of(id), Access::Direct).await?;
        file.write_durably_at(align_up(size_bytes), frame::encode(id, &entries, trailer)).await
    }
}

fn without_batches(folder: Bytes, stamp: u64) -> Entry {
    Entry { folder, stamp, segment: Offset(-1), position: 0, next: Offset(i64::MAX), batches: Bytes::new() }
}

/// Its end is believed only if its last batch says the same.
fn doubted(entry: &Entry) -> Entry {
    let last = record::batches(&entry.batches).map_while(Result::ok).last();
    let unknown = without_batches(Bytes::copy_from_slice(&entry.folder), entry.stamp);
    let is_confirmed = last.is_some_and(|(header, _)| header.next_offset() == entry.next);
    if is_confirmed { Entry { next: entry.next, ..unknown } } else { unknown }
}

/// Reads every write-ahead file of a data directory, and changes nothing.
pub async fn verify_wal(io: &Io, data_dir: &Path) -> Result<Vec<WalFinding>, LogError> {
    let listing = io.list_dir(data_dir).await?;
    super::check_wal_versions(data_dir, &listing)?;
    let (all, mut findings) = (Leftovers::list(io, data_dir, &listing).await?, Vec::new());
    for &(id, _) in &all.files {
        let contents = match all.read(io, id).await {
            // A running broker has removed it.
            Err(error) if error.is_not_found() => continue,
            other => other?,
        };
        let suspects = all.suspects(io, &contents).await?;
        for (&position, flaw) in &contents.flaws {
            let mut affected = Vec::new();
            for Suspect { entry, .. } in suspects.iter().filter(|it| it.position == position) {
                let dir = all.dir_of(entry);
                let checkpoint = Checkpoint::load(io, &dir).await.ok().flatten();
                affected.extend(checkpoint.is_some_and(|it| it.needs(entry)).then_some(dir));
            }
            affected.sort();
            affected.dedup();
            let (path, position) = (all.path_of(id), position as u64);
            findings.push(WalFinding { path, position, problem: flaw.to_string(), affected });
        }
    }
    Ok(findings)
}
