//! File and directory operations, on either backend. A change is durable only after a sync or a durable
//! write.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;

use super::file_types::SYNC;
use super::{Access, BLOCK_BYTES, Backend, DirEntry, FileError, Io, linux};
use crate::runtime::metrics::Counter;

pub struct File {
    handle: Handle,
    path: PathBuf,
    io: Io,
}

enum Handle {
    Linux(linux::File),
    #[cfg(test)]
    Sim(super::sim::File),
}

impl File {
    /// Returns fewer than `len` bytes only at the end of the file.
    pub async fn read_at(&self, position: u64, len: usize) -> Result<Bytes, FileError> {
        dispatch!(Handle, &self.handle, file => file.read_at(position, len).await)
            .inspect(|bytes| self.io.metrics().add(Counter::DiskReadBytes, bytes.len()))
            .map_err(FileError::on("read", &self.path))
    }

    pub async fn write_at(&self, position: u64, bytes: Bytes) -> Result<(), FileError> {
        self.write(position, bytes, false).await
    }

    /// Writes as with O_DSYNC: on return these bytes are durable. Earlier writes to the file are not synced.
    pub async fn write_durably_at(&self, position: u64, bytes: Bytes) -> Result<(), FileError> {
        let (took, written) = self.timed(self.write(position, bytes, true)).await;
        self.io.0.write_stalls.observe(took);
        written
    }

    async fn write(&self, position: u64, bytes: Bytes, durably: bool) -> Result<(), FileError> {
        self.io.metrics().add(Counter::DiskWrittenBytes, bytes.len());
        dispatch!(Handle, &self.handle, file => file.write_at(position, bytes, durably).await)
            .map_err(FileError::on("write", &self.path))
    }

    /// Puts the contents and the length on stable storage.
    pub async fn sync(&self) -> Result<(), FileError> {
        let sync = async { dispatch!(Handle, &self.handle, file => file.sync().await) };
        self.timed(sync).await.1.map_err(FileError::on(SYNC, &self.path))
    }

    async fn timed<T>(&self, sync: impl Future<Output = T>) -> (Duration, T) {
        let (started, outcome) = (self.io.now(), sync.await);
        let took = self.io.now() - started;
        self.io.metrics().time_sync(took);
        (took, outcome)
    }

    /// Reserves zeroed space, lengthening the file. Does nothing where that is not supported.
    pub async fn allocate(&self, position: u64, len: u64) -> Result<(), FileError> {
        self.allocate_with_reserve(position, len, false).await
    }

    /// Like [`Self::allocate`]. With `may_use_reserve`, it may use the space that is reserved for deletions
    /// on a copy-on-write file system.
    pub async fn allocate_with_reserve(
        &self,
        position: u64,
        len: u64,
        may_use_reserve: bool,
    ) -> Result<(), FileError> {
        dispatch!(Handle, &self.handle, file => file.allocate(position, len, may_use_reserve).await)
            .map_err(FileError::on("reserve space in", &self.path))
    }

    /// Zeroes a range and keeps the file's length. If the file system cannot punch holes, everything after
    /// the range is zeroed too.
    pub async fn clear(&self, position: u64, len: u64) -> Result<(), FileError> {
        dispatch!(Handle, &self.handle, file => file.clear(position, len).await)
            .map_err(FileError::on("clear", &self.path))
    }

    pub async fn set_len(&self, len: u64) -> Result<(), FileError> {
        dispatch!(Handle, &self.handle, file => file.set_len(len).await)
            .map_err(FileError::on("truncate", &self.path))
    }
}

impl Io {
    pub async fn open(&self, path: &Path, access: Access) -> Result<File, FileError> {
        self.open_file(path, access, false).await.map_err(FileError::on("open", path))
    }

    /// Opens the file, and creates it if it is missing. An existing file keeps its contents.
    pub async fn create(&self, path: &Path, access: Access) -> Result<File, FileError> {
        self.open_file(path, access, true).await.map_err(FileError::on("create", path))
    }

    async fn open_file(&self, path: &Path, access: Access, create: bool) -> io::Result<File> {
        let handle = match &self.0.backend {
            Backend::Linux(linux) => Handle::Linux(linux.open(path, access, create).await?),
            #[cfg(test)]
            Backend::Sim(sim) => Handle::Sim(sim.open(path, access, create).await?),
        };
        Ok(File { handle, path: path.to_owned(), io: self.clone() })
    }

    /// The first `max_bytes` of a file, or `None` if it does not exist.
    pub async fn read_file(&self, path: &Path, max_bytes: usize) -> Result<Option<Bytes>, FileError> {
        let file = match self.open(path, Access::ReadOnly).await {
            Err(error) if error.is_not_found() => return Ok(None),
            other => other?,
        };
        let mut len = max_bytes.min(BLOCK_BYTES);
        loop {
            let bytes = file.read_at(0, len).await?;
            if bytes.len() < len || len == max_bytes {
                return Ok(Some(bytes));
            }
            len = max_bytes.min(len * 16);
        }
    }

    /// Replaces a file's contents and syncs them. This is not atomic, and a new file's directory entry still
    /// needs `sync_dir`.
    pub async fn write_file(&self, path: &Path, contents: Bytes) -> Result<(), FileError> {
        let file = self.create(path, Access::Buffered).await?;
        let len = contents.len() as u64;
        file.write_at(0, contents).await?;
        file.set_len(len).await?;
        file.sync().await
    }

    /// Fails while the space reserve of a copy-on-write file system is partly used and cannot be refilled.
    pub async fn check_free_space(&self, path: &Path) -> Result<(), FileError> {
        dispatch!(Backend, &self.0.backend, backend => backend.check_free_space().await)
            .map_err(FileError::on("write to", path))
    }

    /// Of the file system that holds `dir`.
    pub async fn used_and_free_bytes(&self, dir: &Path) -> io::Result<(u64, u64)> {
        #[cfg(test)]
        if let Backend::Sim(sim) = &self.0.backend {
            return Ok(sim.used_and_free_bytes());
        }
        let dir = dir.to_owned();
        self.compute_report(move || super::host::disk_space(&dir).map(|it| (it.used_bytes, it.free_bytes)))
            .await
    }

    /// How many of this shard's durable writes have taken far longer than usual.
    pub fn write_stall_count(&self) -> u64 {
        self.0.write_stalls.count.get()
    }

    /// Whether [`Self::check_free_space`] has nothing to do.
    pub fn is_space_reserve_complete(&self) -> bool {
        dispatch!(Backend, &self.0.backend, backend => backend.is_space_reserve_complete())
    }

    pub async fn create_dir(&self, path: &Path) -> Result<(), FileError> {
        dispatch!(Backend, &self.0.backend, backend => backend.create_dir(path).await)
            .map_err(FileError::on("create", path))
    }

    /// The entries, in name order.
    pub async fn list_dir(&self, path: &Path) -> Result<Vec<DirEntry>, FileError> {
        dispatch!(Backend, &self.0.backend, backend => backend.list_dir(path).await)
            .map_err(FileError::on("list", path))
    }

    /// Makes the directory's entries durable: those created, renamed and removed.
    pub async fn sync_dir(&self, path: &Path) -> Result<(), FileError> {
        let dir = match &self.0.backend {
            Backend::Linux(linux) => linux.open_dir(path).await.map(Handle::Linux),
            #[cfg(test)]
            Backend::Sim(sim) => sim.open_dir(path).await.map(Handle::Sim),
        };
        File { handle: dir.map_err(FileError::on("open", path))?, path: path.to_owned(), io: self.clone() }
            .sync()
            .await
    }

    pub async fn rename(&self, from: &Path, to: &Path) -> Result<(), FileError> {
        dispatch!(Backend, &self.0.backend, backend => backend.rename(from, to).await)
            .map_err(FileError::on("rename", from))
    }

    /// Whether the file has no other name, and nobody has it open. False if that cannot be found out.
    pub async fn is_exclusive(&self, path: &Path) -> Result<bool, FileError> {
        dispatch!(Backend, &self.0.backend, backend => backend.is_exclusive(path).await)
            .map_err(FileError::on("open", path))
    }

    /// Removes a file, or a directory recursively. A missing path is not an error.
    pub async fn remove(&self, path: &Path) -> Result<(), FileError> {
        match dispatch!(Backend, &self.0.backend, backend => backend.remove(path).await) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other.map_err(FileError::on("remove", path)),
        }
    }
}
