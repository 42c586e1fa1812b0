//! A shard's write-ahead files: which one is being written, and which may be overwritten.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use super::frame::{self, FrameKind, FrameLocation, FrameTrailer, WalEntry};
use crate::runtime::io::{Access, BLOCK_BYTES, DirEntry, File, FileError, Io};
use crate::storage::log::{Log, LogError};

const VERSION: u16 = 1;
pub const MAX_FILES: usize = 16;

pub fn path_of(dir: &Path, id: u64) -> PathBuf {
    dir.join(format!("{id:016x}.v{VERSION}.wal"))
}

/// The id and the format's version.
pub fn parse_name(name: &str) -> Option<(u64, u16)> {
    let (id, version) = name.strip_suffix(".wal")?.split_once(".v")?;
    Some((u64::from_str_radix(id, 16).ok().filter(|_| id.len() == 16)?, version.parse().ok()?))
}

/// Whether a data directory with these names in it has write-ahead files.
pub fn has_wal(mut names: impl Iterator<Item = String>) -> bool {
    names.any(|name| parse_name(&name).is_some())
}

/// Refuses a data directory whose `listing` has a write-ahead file of another version.
pub fn check_wal_versions(data_dir: &Path, listing: &[DirEntry]) -> Result<(), LogError> {
    listing.iter().try_for_each(|entry| match parse_name(&entry.name) {
        None | Some((_, VERSION)) => Ok(()),
        Some((_, version)) => {
            Err(LogError::NewerFormat { path: data_dir.join(&entry.name), version: version.into() })
        }
    })
}

pub struct WalFile {
    pub id: u64,
    pins: Cell<usize>,
    /// The logs to ask to release their pins when free files run short.
    pin_holders: RefCell<Vec<Weak<Log>>>,
    /// The file whose last frame this file's header records as durable.
    predecessor: Weak<WalFile>,
}

impl WalFile {
    /// The header is needed as long as the predecessor's last frame is, or damage there could look like a
    /// torn write.
    fn is_free(&self) -> bool {
        self.pins.get() == 0 && self.predecessor.upgrade().is_none_or(|file| file.pins.get() == 0)
    }
}

/// Keeps a file from being overwritten. A pin that is dropped without `release` keeps the file for the next start.
pub struct WalFilePin(Rc<WalFile>);

impl WalFilePin {
    pub(super) fn on(file: &Rc<WalFile>) -> Self {
        file.pins.update(|pins| pins + 1);
        Self(file.clone())
    }

    pub fn another(&self) -> Self {
        Self::on(&self.0)
    }

    pub fn file_id(&self) -> u64 {
        self.0.id
    }

    pub fn register_holder(&self, holder: Weak<Log>) {
        self.0.pin_holders.borrow_mut().push(holder);
    }

    pub fn release(self) {
        self.0.pins.update(|pins| pins - 1);
    }
}

/// The file that takes the next frame.
pub struct ActiveWalFile {
    pub wal_file: Rc<WalFile>,
    pub file: File,
    pub generation: u64,
    pub position: u64,
}

pub struct WalFilePool {
    io: Io,
    dir: PathBuf,
    pub file_bytes: u64,
    /// In the order in which they were last started.
    all: RefCell<Vec<Rc<WalFile>>>,
    pub last_durable: Cell<FrameLocation>,
}

impl WalFilePool {
    pub fn new(io: Io, dir: PathBuf, file_bytes: u64) -> Self {
        Self { io, dir, file_bytes, all: RefCell::default(), last_durable: Cell::default() }
    }

    pub fn trailer(&self, kind: FrameKind, generation: u64) -> FrameTrailer {
        FrameTrailer {
            kind,
            generation,
            last_durable: self.last_durable.get(),
            file_bytes: self.file_bytes as u32,
        }
    }

    /// Reuses a free file if there is one, since overwriting blocks is faster than filling new ones. `None`
    /// if all files are pinned.
    pub async fn start_next(&self) -> Result<Option<ActiveWalFile>, FileError> {
        let free = self.all.borrow_mut().extract_if(.., |file| file.is_free()).next();
        if free.is_none() && self.all.borrow().len() >= MAX_FILES {
            return Ok(None);
        }
        let id = free.as_ref().map_or_else(|| self.io.random() as u64, |file| file.id);
        let (path, generation) = (path_of(&self.dir, id), self.io.random() as u64);
        let kind = if free.is_some() { FrameKind::FileHeader } else { FrameKind::NewFileHeader };
        let header = frame::encode(id, &[] as &[WalEntry], self.trailer(kind, generation));
        let prepared = async {
            let file = self.io.create(&path, Access::Direct).await?;
            file.allocate(0, self.file_bytes).await?;
            if free.is_none() {
                // The header records this length, so set it even where the file system cannot preallocate.
                file.set_len(self.file_bytes).await?;
                file.sync().await?;
            }
            file.write_durably_at(0, header).await?;
            if free.is_none() {
                self.io.sync_dir(&self.dir).await?;
            }
            Ok(file)
        };
        match prepared.await {
            Ok(file) => {
                let (mut all, predecessor_id) = (self.all.borrow_mut(), self.last_durable.get().file_id);
                let predecessor =
                    all.iter().find(|it| it.id == predecessor_id).map(Rc::downgrade).unwrap_or_default();
                let wal_file =
                    Rc::new(WalFile { id, pins: Cell::new(0), pin_holders: RefCell::default(), predecessor });
                all.push(wal_file.clone());
                self.last_durable.set(FrameLocation { file_id: id, generation, position: 0 });
                Ok(Some(ActiveWalFile { wal_file, file, generation, position: BLOCK_BYTES as u64 }))
            }
            Err(error) => self.io.remove(&path).await.and(Err(error)),
        }
    }

    /// The logs that should release their pins now, so that half of the files stay free, each with the file's id.
    pub fn overdue_pin_holders(&self) -> Vec<(Weak<Log>, u64)> {
        let all = self.all.borrow();
        let free = MAX_FILES - all.iter().filter(|file| !file.is_free()).count();
        let old = all.iter().rev().skip(free.min(MAX_FILES / 2));
        old.flat_map(|file| file.pin_holders.take().into_iter().map(|log| (log, file.id))).collect()
    }

    /// This needs no sync, since replaying a free file changes no log.
    pub async fn remove_unpinned(&self) -> Result<(), FileError> {
        let free: Vec<_> = self.all.borrow_mut().extract_if(.., |file| file.is_free()).collect();
        for file in free {
            self.io.remove(&path_of(&self.dir, file.id)).await?;
        }
        Ok(())
    }
}
