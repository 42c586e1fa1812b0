//! A file system in memory that keeps only its promises, and the faults that a test can plan for it.
//!
//! Every operation is a numbered step. It takes effect at one moment and completes at a later one; a
//! sync covers the steps that had completed when it took effect.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::contents::{Change, Contents};
use super::executor::Chance;
use super::names::{Inode, Names, ROOT};
use crate::runtime::io::{BLOCK_BYTES, DirEntry};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Op {
    Open,
    List,
    Read,
    Create,
    Write,
    DurableWrite,
    Allocate,
    SetLen,
    Sync,
    SyncDir,
    Rename,
    Remove,
}

impl Op {
    pub fn only_looks(self) -> bool {
        matches!(self, Self::Open | Self::List | Self::Read)
    }

    pub fn syncs(self) -> bool {
        matches!(self, Self::DurableWrite | Self::Sync | Self::SyncDir)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub op: Op,
    pub path: PathBuf,
    pub bytes_read: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The step takes effect and the node stops before it completes. The test then kills it or cuts its power.
    Halt,
    /// The step fails with EIO. A write may have landed in part; a sync drops the file's unsynced changes.
    Eio,
    /// From this step on there is no free space, until [`Disk::set_capacity`].
    Full,
    /// The step reports success without making anything durable.
    IgnoreSync,
}

#[derive(Clone, Default)]
pub struct Disk {
    pub(super) names: Names,
    /// What is not here is a directory. Shared, so that a copy of a disk is cheap.
    files: BTreeMap<Inode, Rc<Contents>>,
    last_inode: Inode,
    capacity_bytes: Option<usize>,
    steps: Vec<Step>,
    faults: BTreeMap<usize, Fault>,
    is_halted: bool,
    pub(super) short_of_descriptors_in: Option<PathBuf>,
    pub(super) sync_delay: Duration,
    pub(super) slow_paths: Option<(String, Duration)>,
    /// Steps that have taken effect and not completed.
    pub(super) unfinished: Vec<usize>,
    /// The blocks of each write in flight.
    pub(super) writing: Vec<(Inode, Range<usize>)>,
}

/// For tests. Changes made here are durable at once, and are not steps.
impl Disk {
    /// Every step so far. Its length is the number of the next.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn plan(&mut self, step: usize, fault: Fault) {
        self.faults.insert(step, fault);
    }

    pub fn cancel_plans(&mut self) {
        self.faults.clear();
    }

    pub fn set_capacity(&mut self, capacity_bytes: Option<usize>) {
        self.capacity_bytes = capacity_bytes;
    }

    /// Opening anything in this folder fails with EMFILE.
    pub fn refuse_descriptors_in(&mut self, dir: Option<PathBuf>) {
        self.short_of_descriptors_in = dir;
    }

    /// Each sync takes up to this much longer.
    pub fn set_sync_delay(&mut self, longest: Duration) {
        self.sync_delay = longest;
    }

    /// Each step on a path that begins with this text takes this much longer.
    pub fn slow_down(&mut self, paths: Option<(&str, Duration)>) {
        self.slow_paths = paths.map(|(prefix, delay)| (prefix.to_owned(), delay));
    }

    pub fn used_bytes(&self) -> usize {
        self.bytes_under(ROOT)
    }

    pub fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let entry = |(name, inode): (&String, Inode)| {
            let len = self.files.get(&inode).map(|file| file.len() as u64);
            DirEntry { name: name.clone(), is_dir: len.is_none(), size_bytes: len.unwrap_or(0) }
        };
        Ok(self.names.children(self.names.find(dir)?).map(entry).collect())
    }

    pub fn contents(&self, path: &Path) -> Option<Vec<u8>> {
        Some(self.files.get(&self.names.find(path).ok()?)?.read(0..usize::MAX))
    }

    /// Makes or replaces a file.
    pub fn put(&mut self, path: &Path, bytes: Vec<u8>) {
        let inode = self.names.find(path).unwrap_or_else(|_| {
            let name = self.names.name_of(path).expect("the directory exists");
            self.last_inode += 1;
            self.names.relink(usize::MAX, self.last_inode, None, Some(name.clone()));
            self.names.make_durable(name.0, |step| step == usize::MAX);
            self.last_inode
        });
        self.files.insert(inode, Rc::new(Contents::stable(bytes)));
    }

    pub fn delete(&mut self, path: &Path) {
        self.rename(usize::MAX, path, None).expect("the file exists");
        self.names.make_durable(self.names.name_of(path).unwrap().0, |step| step == usize::MAX);
    }

    pub fn flip_bit(&mut self, path: &Path, bit: usize) {
        let mut bytes = self.contents(path).expect("the file exists");
        bytes[bit / 8] ^= 1 << (bit % 8);
        self.put(path, bytes);
    }
}

impl Disk {
    pub(super) fn is_halted(&self) -> bool {
        self.is_halted
    }

    pub(super) fn forget_process(&mut self) {
        self.is_halted = false;
        self.unfinished.clear();
        self.writing.clear();
    }

    pub(super) fn lose_power(&mut self, chance: &mut Chance) {
        // The extremes are likely in life, and would be rare by even odds for each piece.
        let odds = |chance: &mut Chance| *[0.0, 0.5, 0.5, 0.9, 1.0].choose(chance).unwrap();
        self.names.settle(odds(chance), chance);
        for file in self.files.values_mut().filter(|file| !file.is_settled()) {
            Rc::make_mut(file).settle(odds(chance), chance);
        }
    }

    pub(super) fn begin_step(&mut self, op: Op, path: PathBuf) -> (usize, Option<Fault>) {
        let step = self.steps.len();
        self.steps.push(Step { op, path, bytes_read: 0 });
        self.unfinished.push(step);
        let fault = self.faults.remove(&step);
        self.is_halted |= fault == Some(Fault::Halt);
        if fault == Some(Fault::Full) {
            self.capacity_bytes = Some(self.used_bytes());
        }
        (step, fault)
    }

    fn bytes_under(&self, inode: Inode) -> usize {
        match self.files.get(&inode) {
            Some(file) => file.len().next_multiple_of(BLOCK_BYTES),
            None => self.names.children(inode).map(|(_, child)| self.bytes_under(child)).sum(),
        }
    }

    fn free_bytes(&self) -> usize {
        self.capacity_bytes.map_or(usize::MAX, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    pub(super) fn is_file(&self, inode: Inode) -> bool {
        self.files.contains_key(&inode)
    }

    pub(super) fn file(&mut self, inode: Inode) -> &mut Contents {
        Rc::make_mut(self.files.get_mut(&inode).expect("a directory is only synced"))
    }

    pub(super) fn create(
        &mut self,
        step: usize,
        path: &Path,
        is_dir: bool,
        chance: &mut Chance,
    ) -> io::Result<Inode> {
        match self.names.find(path) {
            Ok(inode) if !is_dir && self.is_file(inode) => return Ok(inode),
            Ok(_) => return Err(ErrorKind::AlreadyExists.into()),
            Err(_) => {}
        }
        let name = self.names.name_of(path)?;
        // A new name needs a block only sometimes.
        if self.free_bytes() < BLOCK_BYTES && chance.random() {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        self.last_inode += 1;
        if !is_dir {
            self.files.insert(self.last_inode, Rc::default());
        }
        self.names.relink(step, self.last_inode, None, Some(name));
        Ok(self.last_inode)
    }

    /// With no `to`, a removal.
    pub(super) fn rename(&mut self, step: usize, from: &Path, to: Option<&Path>) -> io::Result<()> {
        let inode = self.names.find(from)?;
        let target = to.and_then(|to| self.names.find(to).ok()).filter(|target| *target != inode);
        if target.is_some_and(|target| self.names.children(target).next().is_some()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        if to.is_none() {
            // A tree goes one name at a time.
            for entry in self.list(from)? {
                self.rename(step, &from.join(entry.name), None)?;
            }
        }
        let (from, to) = (self.names.name_of(from)?, to.map(|to| self.names.name_of(to)).transpose()?);
        self.names.relink(step, inode, Some(from), to);
        Ok(())
    }

    pub(super) fn read(&mut self, step: usize, inode: Inode, range: Range<usize>) -> Bytes {
        let bytes = self.files[&inode].read(range);
        self.steps[step].bytes_read = bytes.len();
        bytes.into()
    }

    /// What does not fit is left out, and is an error.
    pub(super) fn change(&mut self, step: usize, inode: Inode, change: Change) -> io::Result<()> {
        let free_bytes = self.free_bytes() / BLOCK_BYTES * BLOCK_BYTES;
        let file = self.file(inode);
        let limit = file.len().next_multiple_of(BLOCK_BYTES).saturating_add(free_bytes);
        let part = match change {
            Change::Write { position, bytes } if position + bytes.len() > limit => {
                (position < limit).then(|| Change::Write { position, bytes: bytes.slice(..limit - position) })
            }
            Change::Grow(len) if len > limit => Some(Change::Grow(limit)),
            whole => {
                file.change(step, whole);
                return Ok(());
            }
        };
        part.into_iter().for_each(|part| file.change(step, part));
        Err(io::Error::from_raw_os_error(libc::ENOSPC))
    }
}
