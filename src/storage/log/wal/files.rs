//! A shard's write-ahead files: which one is being written, and which may be written over.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use super::frame::{self, Place, Role, Trailer};
use crate::runtime::io::{Access, BLOCK_BYTES, File, FileError, Io};
use crate::storage::log::Log;

pub const VERSION: u16 = 1;
pub const MAX_FILES: usize = 16;

pub fn path_of(dir: &Path, id: u64) -> PathBuf {
    dir.join(format!("{id:016x}.v{VERSION}.wal"))
}

/// The id and the format's version.
pub fn parse_name(name: &str) -> Option<(u64, u16)> {
    let (id, version) = name.strip_suffix(".wal")?.split_once(".v")?;
    Some((u64::from_str_radix(id, 16).ok().filter(|_| id.len() == 16)?, version.parse().ok()?))
}

pub struct WalFile {
    pub id: u64,
    claims: Cell<usize>,
    /// Whom to ask for their claims when files are short.
    claimants: RefCell<Vec<Weak<Log>>>,
    /// The file whose last frame this one's label vouches for.
    predecessor: Weak<WalFile>,
}

impl WalFile {
    /// Its label is needed for as long as that frame is, or damage there could pass for a torn write.
    fn is_free(&self) -> bool {
        self.claims.get() == 0 && self.predecessor.upgrade().is_none_or(|file| file.claims.get() == 0)
    }
}

/// Keeps a file from being written over. One that is dropped unreleased keeps it for the next start.
pub struct Claim(Rc<WalFile>);

impl Claim {
    pub(super) fn on(file: &Rc<WalFile>) -> Self {
        file.claims.update(|claims| claims + 1);
        Self(file.clone())
    }

    pub fn file_id(&self) -> u64 {
        self.0.id
    }

    pub fn sign(&self, claimant: Weak<Log>) {
        self.0.claimants.borrow_mut().push(claimant);
    }

    pub fn release(self) {
        self.0.claims.update(|claims| claims - 1);
    }
}

/// The file that takes the next frame.
pub struct Current {
    pub known: Rc<WalFile>,
    pub file: File,
    pub generation: u64,
    pub position: u64,
}

pub struct Files {
    io: Io,
    dir: PathBuf,
    pub file_bytes: u64,
    /// By when each was last started.
    all: RefCell<Vec<Rc<WalFile>>>,
    pub last_durable: Cell<Place>,
}

impl Files {
    pub fn new(io: Io, dir: PathBuf, file_bytes: u64) -> Self {
        Self { io, dir, file_bytes, all: RefCell::default(), last_durable: Cell::default() }
    }

    pub fn trailer(&self, role: Role, generation: u64) -> Trailer {
        Trailer {
            role,
            generation,
            last_durable: self.last_durable.get(),
            file_bytes: self.file_bytes as u32,
        }
    }

    /// An old file if one is free, since writing over blocks is faster than filling new ones. `None` if all
    /// are claimed.
    pub async fn start_next(&self) -> Result<Option<Current>, FileError> {
        let free = self.all.borrow_mut().extract_if(.., |file| file.is_free()).next();
        if free.is_none() && self.all.borrow().len() >= MAX_FILES {
            return Ok(None);
        }
        let id = free.as_ref().map_or_else(|| self.io.random() as u64, |file| file.id);
        let (path, generation) = (path_of(&self.dir, id), self.io.random() as u64);
        let role = if free.is_some() { Role::Label } else { Role::FirstLabel };
        let label = frame::encode(id, &[], self.trailer(role, generation));
        let prepared = async {
            let file = self.io.create(&path, Access::Direct).await?;
            file.allocate(0, self.file_bytes).await?;
            if free.is_none() {
                // The label promises this length, also where nothing can be allocated.
                file.set_len(self.file_bytes).await?;
                file.sync().await?;
            }
            file.write_durably_at(0, label).await?;
            if free.is_none() {
                self.io.sync_dir(&self.dir).await?;
            }
            Ok(file)
        };
        match prepared.await {
            Ok(file) => {
                let (mut all, vouched_for) = (self.all.borrow_mut(), self.last_durable.get().file_id);
                let predecessor =
                    all.iter().find(|it| it.id == vouched_for).map(Rc::downgrade).unwrap_or_default();
                let known =
                    Rc::new(WalFile { id, claims: Cell::new(0), claimants: RefCell::default(), predecessor });
                all.push(known.clone());
                self.last_durable.set(Place { file_id: id, generation, position: 0 });
                Ok(Some(Current { known, file, generation, position: BLOCK_BYTES as u64 }))
            }
            Err(error) => self.io.remove(&path).await.and(Err(error)),
        }
    }

    /// The logs that should give up their claims now, so that half of the files stay free, each with that file's id.
    pub fn overdue(&self) -> Vec<(Weak<Log>, u64)> {
        let all = self.all.borrow();
        let free = MAX_FILES - all.iter().filter(|file| !file.is_free()).count();
        let old = all.iter().rev().skip(free.min(MAX_FILES / 2));
        old.flat_map(|file| file.claimants.take().into_iter().map(|log| (log, file.id))).collect()
    }

    /// Needs no sync: nothing in such a file can change a log.
    pub async fn remove_unclaimed(&self) -> Result<(), FileError> {
        let free: Vec<_> = self.all.borrow_mut().extract_if(.., |file| file.is_free()).collect();
        for file in free {
            self.io.remove(&path_of(&self.dir, file.id)).await?;
        }
        Ok(())
    }
}
