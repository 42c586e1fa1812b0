//! An in-memory file system that guarantees durability only for what was synced, and the faults that a test
//! can inject into it.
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
use super::directory_tree::{DirectoryTree, Inode, ROOT};
use super::executor::SimRng;
use crate::runtime::io::{BLOCK_BYTES, DirEntry};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DiskOp {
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

impl DiskOp {
    pub fn is_read_only(self) -> bool {
        matches!(self, Self::Open | Self::List | Self::Read)
    }

    pub fn syncs(self) -> bool {
        matches!(self, Self::DurableWrite | Self::Sync | Self::SyncDir)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiskStep {
    pub op: DiskOp,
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
    pub(super) tree: DirectoryTree,
    /// An inode that is not in this map is a directory. The contents are shared, so cloning a disk is cheap.
    files: BTreeMap<Inode, Rc<Contents>>,
    last_inode: Inode,
    capacity_bytes: Option<usize>,
    steps: Vec<DiskStep>,
    faults: BTreeMap<usize, Fault>,
    is_halted: bool,
    pub(super) emfile_dir: Option<PathBuf>,
    pub(super) sync_delay: Duration,
    pub(super) slow_paths: Option<(String, Duration)>,
    /// Steps that have taken effect and not completed.
    pub(super) unfinished: Vec<usize>,
    /// The blocks of each write in flight.
    pub(super) writing: Vec<(Inode, Range<usize>)>,
}

/// The interface for tests. Changes made through it are durable at once, and do not count as steps.
impl Disk {
    /// All steps so far. The length is the number of the next step.
    pub fn steps(&self) -> &[DiskStep] {
        &self.steps
    }

    pub fn schedule_fault(&mut self, step: usize, fault: Fault) {
        self.faults.insert(step, fault);
    }

    pub fn clear_faults(&mut self) {
        self.faults.clear();
    }

    pub fn set_capacity(&mut self, capacity_bytes: Option<usize>) {
        self.capacity_bytes = capacity_bytes;
    }

    /// Makes every open in this directory fail with EMFILE.
    pub fn refuse_descriptors_in(&mut self, dir: Option<PathBuf>) {
        self.emfile_dir = dir;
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
        Ok(self.tree.children(self.tree.find(dir)?).map(entry).collect())
    }

    pub fn contents(&self, path: &Path) -> Option<Vec<u8>> {
        Some(self.files.get(&self.tree.find(path).ok()?)?.read(0..usize::MAX))
    }

    /// Makes or replaces a file.
    pub fn put(&mut self, path: &Path, bytes: Vec<u8>) {
        let inode = self.tree.find(path).unwrap_or_else(|_| {
            let name = self.tree.name_of(path).expect("the directory exists");
            self.last_inode += 1;
            self.tree.relink(usize::MAX, self.last_inode, None, Some(name.clone()));
            self.tree.make_durable(name.0, |step| step == usize::MAX);
            self.last_inode
        });
        self.files.insert(inode, Rc::new(Contents::stable(bytes)));
    }

    pub fn delete(&mut self, path: &Path) {
        self.rename(usize::MAX, path, None).expect("the file exists");
        self.tree.make_durable(self.tree.name_of(path).unwrap().0, |step| step == usize::MAX);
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

    pub(super) fn lose_power(&mut self, rng: &mut SimRng) {
        // Losing everything or nothing is common on real disks, but would be rare if each piece had even
        // odds.
        let odds = |rng: &mut SimRng| *[0.0, 0.5, 0.5, 0.9, 1.0].choose(rng).unwrap();
        self.tree.crash(odds(rng), rng);
        for file in self.files.values_mut().filter(|file| !file.is_synced()) {
            Rc::make_mut(file).crash(odds(rng), rng);
        }
    }

    pub(super) fn begin_step(&mut self, op: DiskOp, path: PathBuf) -> (usize, Option<Fault>) {
        let step = self.steps.len();
        self.steps.push(DiskStep { op, path, bytes_read: 0 });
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
            None => self.tree.children(inode).map(|(_, child)| self.bytes_under(child)).sum(),
        }
    }

    pub(super) fn free_bytes(&self) -> usize {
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
        rng: &mut SimRng,
    ) -> io::Result<Inode> {
        match self.tree.find(path) {
            Ok(inode) if !is_dir && self.is_file(inode) => return Ok(inode),
            Ok(_) => return Err(ErrorKind::AlreadyExists.into()),
            Err(_) => {}
        }
        let name = self.tree.name_of(path)?;
        // A new name needs a block only sometimes.
        if self.free_bytes() < BLOCK_BYTES && rng.random() {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        self.last_inode += 1;
        if !is_dir {
            self.files.insert(self.last_inode, Rc::default());
        }
        self.tree.relink(step, self.last_inode, None, Some(name));
        Ok(self.last_inode)
    }

    /// If `to` is `None`, removes `from`.
    pub(super) fn rename(&mut self, step: usize, from: &Path, to: Option<&Path>) -> io::Result<()> {
        let inode = self.tree.find(from)?;
        let target = to.and_then(|to| self.tree.find(to).ok()).filter(|target| *target != inode);
        if target.is_some_and(|target| self.tree.children(target).next().is_some()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        if to.is_none() {
            // A directory tree is removed one entry at a time.
            for entry in self.list(from)? {
                self.rename(step, &from.join(entry.name), None)?;
            }
        }
        let (from, to) = (self.tree.name_of(from)?, to.map(|to| self.tree.name_of(to)).transpose()?);
        self.tree.relink(step, inode, Some(from), to);
        Ok(())
    }

    pub(super) fn read(&mut self, step: usize, inode: Inode, range: Range<usize>) -> Bytes {
        let bytes = self.files[&inode].read(range);
        self.steps[step].bytes_read = bytes.len();
        bytes.into()
    }

    /// If the disk fills up, applies the part that fits and returns ENOSPC.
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
