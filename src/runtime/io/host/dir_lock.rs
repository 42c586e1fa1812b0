//! Locks a data directory, and detects whether ringlane or Kafka is using one.

use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{disk_space, supports_direct_io};
use crate::runtime::io::linux::SpaceReserve;
use crate::runtime::io::{FileError, ThreadOptions};

const LOCK_FILE: &str = ".lock";
const PREVIOUS_WRITES_TIMEOUT: Duration = Duration::from_secs(30);
const LOCK_RETRY: Duration = Duration::from_millis(2);

/// Whether a process holds a POSIX record lock on `path`, which is the kind that Kafka takes. The lock is
/// only queried, because taking it could stop Kafka from starting.
pub fn has_record_lock(path: &Path) -> io::Result<bool> {
    let file = match fs::File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        other => other?,
    };
    // SAFETY: an all-zero `flock` is valid, and stands for the whole file. The call gets a pointer to it.
    let (status, lock) = unsafe {
        let mut lock = libc::flock { l_type: libc::F_WRLCK as _, ..std::mem::zeroed() };
        (libc::fcntl(file.as_raw_fd(), libc::F_GETLK, &raw mut lock), lock)
    };
    if status == 0 { Ok(i32::from(lock.l_type) != libc::F_UNLCK) } else { Err(io::Error::last_os_error()) }
}

/// Whether Kafka or ringlane is running in `dir`. For ringlane this tries the lock on the directory itself. A
/// starting broker waits for that lock, so the probe cannot make it fail.
pub fn is_in_use(dir: &Path) -> bool {
    has_record_lock(&dir.join(LOCK_FILE)).unwrap_or(false)
        || fs::File::open(dir).is_ok_and(|dir| matches!(dir.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Keeps other processes out of a data directory until it is dropped.
pub struct DirLock {
    owner: fs::File,
    /// A second lock, on the directory itself. A killed process's io_uring writes can outlive it and would
    /// overwrite the next process's data. Each ring therefore holds this lock, and the next process waits for
    /// it.
    writers: Arc<fs::File>,
    /// Whether the directory's file system supports O_DIRECT.
    pub direct_io: bool,
    reserve: Option<Arc<SpaceReserve>>,
}

impl DirLock {
    /// The options for a shard thread that uses this directory.
    pub fn thread_options(&self) -> ThreadOptions {
        let held_during_io = Some(self.writers.clone());
        ThreadOptions {
            direct_io: self.direct_io,
            held_during_io,
            reserve: self.reserve.clone(),
            ..Default::default()
        }
    }
}

impl Drop for DirLock {
    /// Unlocks explicitly. Closing the file would keep the lock while a child process, between `fork` and
    /// `exec`, has a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.owner.unlock();
    }
}

/// Creates `dir` if it is missing, and locks it. Returns `None` if another process holds the lock.
pub fn lock_dir(dir: &Path) -> Result<Option<DirLock>, FileError> {
    create_dir_durably(dir).map_err(FileError::on("create", dir))?;
    let path = dir.join(LOCK_FILE);
    let file = OpenOptions::new()
        .create(true)
        .append(true)
        .custom_flags(libc::O_NOFOLLOW)
        .open(&path)
        .map_err(FileError::on("open", &path))?;
    let writers = fs::File::open(dir).map_err(FileError::on("open", dir))?;
    chown_to_dir_owner(&writers, &file);
    let is_locked = lock(&file, Duration::ZERO)
        .and_then(|is_owner| Ok(is_owner && lock(&writers, PREVIOUS_WRITES_TIMEOUT)?));
    if !is_locked.map_err(FileError::on("lock", dir))? {
        return Ok(None);
    }
    let reserve =
        disk_space(dir).is_ok_and(|space| space.copies_on_write).then(|| Arc::new(SpaceReserve::of(dir)));
    Ok(Some(DirLock { owner: file, writers: Arc::new(writers), direct_io: supports_direct_io(dir), reserve }))
}

/// Gives a new, empty file that root created to the directory's owner, so that the broker's user can open it.
/// Other users cannot change a file's owner, and do not need to.
pub fn chown_to_dir_owner(dir: &fs::File, file: &fs::File) {
    if let (Ok(dir), Ok(own)) = (dir.metadata(), file.metadata())
        && own.uid() == 0
        && own.nlink() == 1
        && own.len() == 0
    {
        drop(fchown(file, Some(dir.uid()), Some(dir.gid())));
    }
}

fn lock(file: &fs::File, timeout: Duration) -> io::Result<bool> {
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if started.elapsed() >= timeout => return Ok(false),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_RETRY),
        }
    }
}

fn create_dir_durably(dir: &Path) -> io::Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    let parent = dir.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    create_dir_durably(parent)?;
    fs::create_dir_all(dir)?;
    fs::File::open(parent)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_the_descriptor_does_not_keep_a_dropped_lock() {
        let dir = tempfile::tempdir().unwrap();
        let lock = lock_dir(dir.path()).unwrap().unwrap();
        let _inherited = lock.owner.try_clone().unwrap();
        assert!(lock_dir(dir.path()).unwrap().is_none());
        drop(lock);
        assert!(lock_dir(dir.path()).unwrap().is_some());
    }
}
