//! File operations as events. One that has started goes on even if its future is dropped, as in the kernel.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use rand::Rng;

use super::Process;
use super::contents::Change;
use super::directory_tree::Inode;
use super::disk::{Disk, DiskOp, Fault};
use super::executor::SimRng;
use crate::runtime::io::{Access, BLOCK_BYTES, DirEntry, oneshot};

/// What an operation sees as it takes effect.
struct OpContext<'a> {
    disk: &'a mut Disk,
    rng: &'a mut SimRng,
    step: usize,
    must_fail: bool,
}

impl OpContext<'_> {
    fn check(&self) -> io::Result<()> {
        if self.must_fail { Err(io::Error::from_raw_os_error(libc::EIO)) } else { Ok(()) }
    }
}

impl Process {
    async fn operate<T: 'static>(
        &self,
        op: DiskOp,
        path: &Path,
        effect: impl FnOnce(OpContext) -> io::Result<T> + 'static,
    ) -> io::Result<T> {
        self.operate_on(None, op, path, effect, |_| ()).await
    }

    fn submit(&self, op: DiskOp, operation: impl FnOnce() + 'static) {
        let node_faults = self.node_faults.clone();
        self.world.soon(self.id, move || {
            if let Some(held) = node_faults.held.borrow_mut().as_mut().filter(|_| !op.is_read_only()) {
                return held.push(Box::new(operation));
            }
            operation();
        });
    }

    /// If `op` syncs, its success makes changes to `inode` durable. `finish` runs whatever the outcome.
    async fn operate_on<T: 'static>(
        &self,
        inode: Option<Inode>,
        op: DiskOp,
        path: &Path,
        effect: impl FnOnce(OpContext) -> io::Result<T> + 'static,
        finish: impl FnOnce(&mut Disk) + 'static,
    ) -> io::Result<T> {
        let ((done, outcome), this, path) = (oneshot::channel(), self.clone(), path.to_owned());
        self.submit(op, move || {
            let (shared_disk, mut disk) = (this.disk.clone(), this.disk.borrow_mut());
            let slow =
                disk.slow_paths.as_ref().filter(|(prefix, _)| path.to_string_lossy().starts_with(prefix));
            let slowness = slow.map(|(_, delay)| *delay).unwrap_or_default();
            let (step, fault) = disk.begin_step(op, path);
            let (must_fail, unfinished) = (fault == Some(Fault::Eio), disk.unfinished.clone());
            let result = effect(OpContext { disk: &mut disk, rng: &mut this.world.rng(), step, must_fail });
            let covers = move |other| match op {
                DiskOp::DurableWrite => other == step,
                _ => other < step && !unfinished.contains(&other),
            };
            let mut delay = this.world.short_delay() + slowness;
            if op.syncs() && !disk.sync_delay.is_zero() {
                delay += disk.sync_delay.mul_f64(this.world.rng().random());
            }
            this.world.after(this.id, delay, move || {
                let mut disk = shared_disk.borrow_mut();
                match inode.filter(|_| op.syncs() && result.is_ok() && fault != Some(Fault::IgnoreSync)) {
                    Some(dir) if op == DiskOp::SyncDir => disk.tree.make_durable(dir, covers),
                    Some(file) => disk.file(file).make_durable(covers),
                    None => {}
                }
                disk.unfinished.retain(|other| *other != step);
                finish(&mut disk);
                drop(done.send(result));
            });
        });
        outcome.await.expect("a process that has ended is not polled")
    }

    pub(in crate::runtime::io) async fn open(
        &self,
        path: &Path,
        access: Access,
        create: bool,
    ) -> io::Result<File> {
        let name = path.to_owned();
        let opened = self.operate(if create { DiskOp::Create } else { DiskOp::Open }, path, move |at| {
            at.check()?;
            if at.disk.emfile_dir.as_ref().is_some_and(|dir| name.starts_with(dir)) {
                return Err(io::Error::from_raw_os_error(libc::EMFILE));
            }
            if create { at.disk.create(at.step, &name, false, at.rng) } else { at.disk.tree.find(&name) }
        });
        let inode = opened.await?;
        let open_count = self.open_files.borrow_mut().entry(inode).or_default().clone();
        Ok(File { inode, open_count, process: self.clone(), path: path.to_owned(), access })
    }

    pub(in crate::runtime::io) async fn is_exclusive(&self, path: &Path) -> io::Result<bool> {
        let file = self.open(path, Access::ReadOnly, false).await?;
        // One for the map, and one for this file.
        Ok(Rc::strong_count(&file.open_count) == 2)
    }

    pub(in crate::runtime::io) async fn open_dir(&self, path: &Path) -> io::Result<File> {
        self.open(path, Access::Buffered, false).await
    }

    /// The simulated disk is not copy-on-write, so it has no space reserve.
    pub(in crate::runtime::io) fn is_space_reserve_complete(&self) -> bool {
        true
    }

    pub(in crate::runtime::io) async fn check_free_space(&self) -> io::Result<()> {
        Ok(())
    }

    pub(in crate::runtime::io) async fn create_dir(&self, path: &Path) -> io::Result<()> {
        let name = path.to_owned();
        let create =
            move |at: OpContext| at.check().and_then(|()| at.disk.create(at.step, &name, true, at.rng));
        self.operate(DiskOp::Create, path, create).await.map(drop)
    }

    pub(in crate::runtime::io) async fn list_dir(&self, path: &Path) -> io::Result<Vec<DirEntry>> {
        let name = path.to_owned();
        self.operate(DiskOp::List, path, move |at| at.check().and_then(|()| at.disk.list(&name))).await
    }

    pub(in crate::runtime::io) async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (old, new) = (from.to_owned(), to.to_owned());
        let rename = move |at: OpContext| at.check().and_then(|()| at.disk.rename(at.step, &old, Some(&new)));
        self.operate(DiskOp::Rename, from, rename).await
    }

    pub(in crate::runtime::io) async fn remove(&self, path: &Path) -> io::Result<()> {
        let name = path.to_owned();
        let remove = move |at: OpContext| at.check().and_then(|()| at.disk.rename(at.step, &name, None));
        self.operate(DiskOp::Remove, path, remove).await
    }
}

pub struct File {
    process: Process,
    inode: Inode,
    /// Shared by the process's open files of this inode.
    open_count: Rc<()>,
    path: PathBuf,
    access: Access,
}

impl File {
    pub(in crate::runtime::io) async fn read_at(&self, position: u64, len: usize) -> io::Result<Bytes> {
        let (inode, range) = (self.inode, position as usize..position as usize + len);
        let read = move |at: OpContext| at.check().map(|()| at.disk.read(at.step, inode, range));
        self.process.operate(DiskOp::Read, &self.path, read).await
    }

    pub(in crate::runtime::io) async fn write_at(
        &self,
        position: u64,
        bytes: Bytes,
        durably: bool,
    ) -> io::Result<()> {
        let (inode, position) = (self.inode, position as usize);
        if bytes.is_empty() {
            return Ok(());
        }
        let is_aligned =
            [position, bytes.len(), bytes.as_ptr().addr()].iter().all(|n| n.is_multiple_of(BLOCK_BYTES));
        if self.access == Access::Direct && !is_aligned {
            return Err(ErrorKind::InvalidInput.into());
        }
        let blocks = position / BLOCK_BYTES..(position + bytes.len()).div_ceil(BLOCK_BYTES);
        {
            let writing = &mut self.process.disk.borrow_mut().writing;
            let is_clash = writing
                .iter()
                .any(|(file, other)| *file == inode && other.start < blocks.end && blocks.start < other.end);
            assert!(!is_clash, "two writes to one block of {} are in flight", self.path.display());
            writing.push((inode, blocks.clone()));
        }
        let write = move |at: OpContext| {
            let blocks = bytes.len().div_ceil(BLOCK_BYTES);
            let landed = if at.must_fail { at.rng.random_range(0..=blocks) } else { blocks };
            if landed > 0 {
                let bytes = bytes.slice(..bytes.len().min(landed * BLOCK_BYTES));
                at.disk.change(at.step, inode, Change::Write { position, bytes })?;
            }
            at.check()
        };
        let finish = move |disk: &mut Disk| disk.writing.retain(|other| *other != (inode, blocks.clone()));
        let op = if durably { DiskOp::DurableWrite } else { DiskOp::Write };
        self.process.operate_on(Some(inode), op, &self.path, write, finish).await
    }

    pub(in crate::runtime::io) async fn sync(&self) -> io::Result<()> {
        let inode = self.inode;
        let op = if self.process.disk.borrow().is_file(inode) { DiskOp::Sync } else { DiskOp::SyncDir };
        let sync = move |at: OpContext| {
            if at.must_fail && op == DiskOp::Sync {
                at.disk.file(inode).crash(0.0, at.rng);
            }
            at.check()
        };
        self.process.operate_on(Some(inode), op, &self.path, sync, |_| ()).await
    }

    pub(in crate::runtime::io) async fn allocate(
        &self,
        position: u64,
        len: u64,
        _may_use_reserve: bool,
    ) -> io::Result<()> {
        self.resize(DiskOp::Allocate, Change::Grow((position + len) as usize)).await
    }

    pub(in crate::runtime::io) async fn clear(&self, position: u64, len: u64) -> io::Result<()> {
        let (position, bytes) = (position as usize, vec![0; len as usize].into());
        self.resize(DiskOp::Allocate, Change::Write { position, bytes }).await
    }

    pub(in crate::runtime::io) async fn set_len(&self, len: u64) -> io::Result<()> {
        self.resize(DiskOp::SetLen, Change::SetLen(len as usize)).await
    }

    async fn resize(&self, op: DiskOp, change: Change) -> io::Result<()> {
        let inode = self.inode;
        let resize = move |at: OpContext| at.check().and_then(|()| at.disk.change(at.step, inode, change));
        self.process.operate(op, &self.path, resize).await
    }
}
