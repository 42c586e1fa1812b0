//! Files on Linux. Reads, writes and syncs use io_uring. Directory operations and truncation run on the
//! blocking pool.

use std::ffi::CString;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::{fs, io};

use bytes::{Buf, Bytes};
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};

use super::blocking_pool::BlockingPool;
use super::ring::Ring;
use super::{Linux, SpaceReserve, gradual_delete};
use crate::runtime::io::{Access, AlignedBuf, DirEntry, align_down, align_up};

/// The most that one read or write asks of the kernel.
const MAX_TRANSFER_BYTES: usize = 1 << 30;

pub struct File {
    descriptor: Rc<Descriptor>,
    blocking_pool: BlockingPool,
    reserve: Option<Arc<SpaceReserve>>,
    is_direct: bool,
    sync_flags: FsyncFlags,
    #[cfg(test)]
    tap: Option<crate::runtime::io::Tap>,
}

struct Descriptor {
    file: Option<Arc<fs::File>>,
    ring: Rc<Ring>,
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // Closing a deleted file frees its blocks, which is too slow for the shard's thread.
        if let Some(file) = self.file.take().and_then(Arc::into_inner) {
            let close = opcode::Close::new(Fd(file.into_raw_fd())).build().flags(squeue::Flags::ASYNC);
            // SAFETY: the entry holds only the descriptor, which nothing else owns now.
            unsafe { self.ring.run_detached(close) };
        }
    }
}

impl File {
    fn file(&self) -> &Arc<fs::File> {
        self.descriptor.file.as_ref().expect("the file is open until it is dropped")
    }

    fn fd(&self) -> Fd {
        Fd(self.file().as_raw_fd())
    }

    /// # Safety
    /// `entry` may refer only to this file and to memory that `buffer` owns.
    async unsafe fn run<T: 'static>(&self, entry: squeue::Entry, buffer: T) -> io::Result<(usize, T)> {
        // SAFETY: the descriptor is kept with the buffer until the operation ends.
        let (result, (buffer, _)) =
            unsafe { self.descriptor.ring.run(entry, (buffer, self.descriptor.clone())) }.await;
        Ok((result?, buffer))
    }

    pub(in crate::runtime::io) async fn read_at(&self, position: u64, len: usize) -> io::Result<Bytes> {
        let end = position + len as u64;
        let (start, end) =
            if self.is_direct { (align_down(position), align_up(end)) } else { (position, end) };
        let wanted = (end - start) as usize;
        let (mut buffer, mut filled) = (AlignedBuf::with_capacity(wanted), 0);
        while filled < wanted {
            let step = (wanted - filled).min(MAX_TRANSFER_BYTES) as u32;
            let read = opcode::Read::new(self.fd(), buffer.as_mut_ptr().wrapping_add(filled), step);
            let count;
            // SAFETY: the read goes to `filled..filled + step`, inside the buffer's capacity.
            (count, buffer) = unsafe { self.run(read.offset(start + filled as u64).build(), buffer) }.await?;
            filled += count;
            // A direct read stops inside a block only at the end of the file.
            if count == 0 || (self.is_direct && align_down(filled as u64) != filled as u64) {
                break;
            }
        }
        // SAFETY: the kernel wrote the first `filled` bytes.
        unsafe { buffer.set_len(filled) };
        let bytes = Bytes::from_owner(buffer);
        #[cfg(test)]
        self.tap.iter().for_each(|tap| tap.saw_disk_buffer(&bytes));
        let skip = (position - start) as usize;
        Ok(bytes.slice(skip.min(filled)..(skip + len).min(filled)))
    }

    pub(in crate::runtime::io) async fn write_at(
        &self,
        mut position: u64,
        mut bytes: Bytes,
        durably: bool,
    ) -> io::Result<()> {
        #[cfg(test)]
        self.tap.iter().for_each(|tap| tap.saw_disk_buffer(&bytes));
        while !bytes.is_empty() {
            let write =
                opcode::Write::new(self.fd(), bytes.as_ptr(), bytes.len().min(MAX_TRANSFER_BYTES) as u32)
                    .offset(position)
                    .rw_flags(if durably { libc::RWF_DSYNC } else { 0 });
            let (written, held) = (write.build(), (bytes, self.descriptor.clone()));
            let outcome;
            // SAFETY: the write reads from `bytes`, which is immutable and does not move with its handle.
            (outcome, (bytes, _)) = unsafe { self.descriptor.ring.run(written, held) }.await;
            let count = match outcome {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => count,
                Err(error) => self.release_reserve(error).await.map(|()| 0)?,
            };
            bytes.advance(count);
            position += count as u64;
        }
        Ok(())
    }

    pub(in crate::runtime::io) async fn sync(&self) -> io::Result<()> {
        // SAFETY: the entry holds no pointer.
        unsafe { self.run(opcode::Fsync::new(self.fd()).flags(self.sync_flags).build(), ()) }.await.map(drop)
    }

    pub(in crate::runtime::io) async fn allocate(
        &self,
        position: u64,
        len: u64,
        may_use_reserve: bool,
    ) -> io::Result<()> {
        refill(self.reserve.as_ref().filter(|_| !may_use_reserve), &self.blocking_pool).await?;
        loop {
            // SAFETY: the entry holds no pointer.
            match unsafe { self.run(opcode::Fallocate::new(self.fd(), len).offset(position).build(), ()) }
                .await
            {
                Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => return Ok(()),
                Err(error) if may_use_reserve => self.release_reserve(error).await?,
                other => return other.map(drop),
            }
        }
    }

    /// If `error` says that the disk is full, frees one file of the space reserve so that the caller can
    /// retry. Returns `error` if nothing was freed.
    async fn release_reserve(&self, error: io::Error) -> io::Result<()> {
        let Some(reserve) = self.reserve.clone().filter(|_| error.kind() == io::ErrorKind::StorageFull)
        else {
            return Err(error);
        };
        Box::pin(self.blocking_pool.run(move || reserve.release())).await.then_some(()).ok_or(error)
    }

    pub(in crate::runtime::io) async fn clear(&self, position: u64, len: u64) -> io::Result<()> {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        let punch = opcode::Fallocate::new(self.fd(), len).offset(position).mode(mode).build();
        // SAFETY: the entry holds no pointer.
        match unsafe { self.run(punch, ()) }.await {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                let file = self.file().clone();
                let cut = move || {
                    file.metadata()
                        .and_then(|old| file.set_len(position).and_then(|()| file.set_len(old.len())))
                };
                self.blocking_pool.run(cut).await
            }
            other => other.map(drop),
        }
    }

    pub(in crate::runtime::io) async fn set_len(&self, len: u64) -> io::Result<()> {
        let file = self.file().clone();
        self.blocking_pool.run(move || file.set_len(len)).await
    }
}

async fn refill(reserve: Option<&Arc<SpaceReserve>>, blocking_pool: &BlockingPool) -> io::Result<()> {
    match reserve.filter(|reserve| !reserve.is_complete()).cloned() {
        Some(reserve) => Box::pin(blocking_pool.run(move || reserve.refill())).await,
        None => Ok(()),
    }
}

impl Linux {
    pub(in crate::runtime::io) async fn check_free_space(&self) -> io::Result<()> {
        refill(self.options.reserve.as_ref(), &self.blocking_pool).await
    }

    pub(in crate::runtime::io) async fn open(
        &self,
        path: &Path,
        access: Access,
        create: bool,
    ) -> io::Result<File> {
        let direct = if access == Access::Direct && self.options.direct_io { libc::O_DIRECT } else { 0 };
        let create = if create { libc::O_CREAT } else { 0 };
        let mode = if access == Access::ReadOnly { libc::O_RDONLY } else { libc::O_RDWR };
        self.open_with(path, mode | direct | create, FsyncFlags::DATASYNC).await
    }

    pub(in crate::runtime::io) async fn open_dir(&self, path: &Path) -> io::Result<File> {
        self.open_with(path, libc::O_RDONLY | libc::O_DIRECTORY, FsyncFlags::empty()).await
    }

    async fn open_with(&self, path: &Path, flags: i32, sync_flags: FsyncFlags) -> io::Result<File> {
        let name = CString::new(path.as_os_str().as_bytes())?;
        let open =
            opcode::OpenAt::new(Fd(libc::AT_FDCWD), name.as_ptr()).flags(flags | libc::O_CLOEXEC).mode(0o644);
        let ring = self.ring.clone();
        // Runs as a separate task, so that a cancelled caller does not leak the descriptor.
        let opening = glommio::spawn_local(async move {
            // SAFETY: the entry points into `name`, whose bytes do not move with it.
            let fd = unsafe { ring.run(open.build(), name) }.await.0?;
            // SAFETY: the descriptor is new, and nothing else owns it.
            let file = unsafe { fs::File::from_raw_fd(fd as i32) };
            io::Result::Ok(Descriptor { file: Some(Arc::new(file)), ring })
        });
        Ok(File {
            descriptor: Rc::new(opening.detach().await.ok_or(io::ErrorKind::Interrupted)??),
            blocking_pool: self.blocking_pool.clone(),
            reserve: self.options.reserve.clone(),
            is_direct: flags & libc::O_DIRECT != 0,
            sync_flags,
            #[cfg(test)]
            tap: self.tap(),
        })
    }

    pub(in crate::runtime::io) async fn create_dir(&self, path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        self.run_blocking(move || fs::create_dir(path)).await
    }

    pub(in crate::runtime::io) async fn list_dir(&self, path: &Path) -> io::Result<Vec<DirEntry>> {
        let path = path.to_owned();
        self.run_blocking(move || {
            let mut entries = Vec::new();
            for entry in fs::read_dir(path)? {
                let entry = entry?;
                // Uses the path to follow symbolic links, since a directory may have been moved and linked
                // back.
                let details = match fs::metadata(entry.path()) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    other => other?,
                };
                let name = entry.file_name().to_string_lossy().into_owned();
                entries.push(DirEntry { name, is_dir: details.is_dir(), size_bytes: details.len() });
            }
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(entries)
        })
        .await
    }

    pub(in crate::runtime::io) async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (from.to_owned(), to.to_owned());
        self.run_blocking(move || gradual_delete::rename(&from, &to)).await
    }

    pub(in crate::runtime::io) async fn remove(&self, path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        self.run_blocking(move || gradual_delete::remove(&path)).await
    }
}
