//! Files on Linux. Reads, writes and syncs go through the reactor. Directory operations and truncation run on
//! the blocking pool.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::{fs, io};

use bytes::{Buf, Bytes};

use super::disk::Descriptor;
use super::thread_pool::ThreadPool;
use super::{Linux, SpaceReserve, gradual_delete};
use crate::runtime::io::{Access, AlignedBuf, DirEntry, align_down, align_up};

pub struct File {
    descriptor: Rc<Descriptor>,
    blocking_pool: Rc<ThreadPool>,
    reserve: Option<Arc<SpaceReserve>>,
    is_direct: bool,
    is_dir: bool,
    #[cfg(test)]
    tap: Option<crate::runtime::io::Tap>,
}

impl File {
    pub(in crate::runtime::io) async fn read_at(&self, position: u64, len: usize) -> io::Result<Bytes> {
        let end = position + len as u64;
        let (start, end) =
            if self.is_direct { (align_down(position), align_up(end)) } else { (position, end) };
        let wanted = (end - start) as usize;
        let (mut buffer, mut filled) = (AlignedBuf::with_capacity(wanted), 0);
        while filled < wanted {
            let count;
            (count, buffer) = self.descriptor.read(start + filled as u64, buffer, wanted - filled).await?;
            filled += count;
            // A direct read stops inside a block only at the end of the file.
            if count == 0 || (self.is_direct && align_down(filled as u64) != filled as u64) {
                break;
            }
        }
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
            let count = match self.descriptor.write(position, bytes.clone(), durably).await {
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
        self.descriptor.sync(self.is_dir).await
    }

    pub(in crate::runtime::io) async fn allocate(
        &self,
        position: u64,
        len: u64,
        may_use_reserve: bool,
    ) -> io::Result<()> {
        refill(self.reserve.as_ref().filter(|_| !may_use_reserve), &self.blocking_pool).await?;
        loop {
            match self.descriptor.fallocate(0, position, len).await {
                Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => return Ok(()),
                Err(error) if may_use_reserve => self.release_reserve(error).await?,
                other => return other,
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
        Box::pin(self.blocking_pool.start(move || reserve.release())).await.then_some(()).ok_or(error)
    }

    pub(in crate::runtime::io) async fn clear(&self, position: u64, len: u64) -> io::Result<()> {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        match self.descriptor.fallocate(mode, position, len).await {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                let file = self.descriptor.file().clone();
                let cut = move || {
                    file.metadata()
                        .and_then(|old| file.set_len(position).and_then(|()| file.set_len(old.len())))
                };
                self.blocking_pool.start(cut).await
            }
            other => other,
        }
    }

    pub(in crate::runtime::io) async fn set_len(&self, len: u64) -> io::Result<()> {
        let file = self.descriptor.file().clone();
        self.blocking_pool.start(move || file.set_len(len)).await
    }
}

async fn refill(reserve: Option<&Arc<SpaceReserve>>, blocking_pool: &ThreadPool) -> io::Result<()> {
    match reserve.filter(|reserve| !reserve.is_complete()).cloned() {
        Some(reserve) => Box::pin(blocking_pool.start(move || reserve.refill())).await,
        None => Ok(()),
    }
}

impl Linux {
    pub(in crate::runtime::io) fn is_space_reserve_complete(&self) -> bool {
        self.options.reserve.as_ref().is_none_or(|reserve| reserve.is_complete())
    }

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
        self.open_with(path, mode | direct | create).await
    }

    pub(in crate::runtime::io) async fn open_dir(&self, path: &Path) -> io::Result<File> {
        self.open_with(path, libc::O_RDONLY | libc::O_DIRECTORY).await
    }

    async fn open_with(&self, path: &Path, flags: i32) -> io::Result<File> {
        Ok(File {
            descriptor: Descriptor::open(&self.reactor, path, flags).await?,
            blocking_pool: self.blocking_pool.clone(),
            reserve: self.options.reserve.clone(),
            is_direct: flags & libc::O_DIRECT != 0,
            is_dir: flags & libc::O_DIRECTORY != 0,
            #[cfg(test)]
            tap: self.tap(),
        })
    }

    pub(in crate::runtime::io) async fn create_dir(&self, path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        self.blocking_pool.start(move || fs::create_dir(path)).await
    }

    pub(in crate::runtime::io) async fn list_dir(&self, path: &Path) -> io::Result<Vec<DirEntry>> {
        let path = path.to_owned();
        self.blocking_pool
            .start(move || {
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
        self.blocking_pool.start(move || gradual_delete::rename(&from, &to)).await
    }

    pub(in crate::runtime::io) async fn is_exclusive(&self, path: &Path) -> io::Result<bool> {
        let path = path.to_owned();
        self.blocking_pool.start(move || gradual_delete::is_exclusive(&path)).await
    }

    pub(in crate::runtime::io) async fn remove(&self, path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        self.blocking_pool.start(move || gradual_delete::remove(&path)).await
    }
}
