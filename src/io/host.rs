//! What start-up asks of the host before there is a shard. These calls block.

use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::{FileError, ThreadOptions};

const LOCK_FILE: &str = ".lock";
const LAST_WRITES_PATIENCE: Duration = Duration::from_secs(30);
const LOCK_RETRY: Duration = Duration::from_millis(2);

/// The CPUs in this thread's affinity mask.
pub fn allowed_cpus() -> Vec<usize> {
    // SAFETY: an all-zero set is valid, the call gets its true size, and every index is inside it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &raw mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

/// How many CPUs the process can keep busy, by its affinity and its cgroup's quota.
pub fn usable_cpu_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Differs for each start of the kernel, so it tells whether the page cache has survived. If the kernel
/// does not say, it differs for each call, which is the safe side.
pub fn boot_id() -> u128 {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let now = || SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
    uuid::Uuid::parse_str(text.trim()).map_or_else(|_| now(), |id| id.as_u128())
}

pub fn name() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/hostname").ok().map(|name| name.trim().to_owned())
}

pub(super) fn pin_this_thread(cpu: usize) -> io::Result<()> {
    if cpu >= libc::CPU_SETSIZE as usize {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // SAFETY: an all-zero set is valid, `cpu` is inside it, and the call gets its true size.
    let status = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &raw const set)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Raises the soft limit on open files to the hard one, and returns the limit now in force.
pub fn raise_open_file_limit() -> usize {
    let mut limit = libc::rlimit { rlim_cur: 1024, rlim_max: 1024 };
    // SAFETY: both calls get a pointer to a live `rlimit`.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit);
        let raised = libc::rlimit { rlim_cur: limit.rlim_max, ..limit };
        if libc::setrlimit(libc::RLIMIT_NOFILE, &raw const raised) == 0 {
            limit = raised;
        }
    }
    usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX)
}

/// Keeps other processes out of a data directory until it is dropped.
pub struct DirLock {
    owner: fs::File,
    /// A killed process's io_uring writes can outlive it, and would land on top of its successor's.
    /// So each ring holds this second lock, and the successor waits for it.
    writers: Arc<fs::File>,
    /// Whether the directory's file system takes O_DIRECT.
    pub direct_io: bool,
}

impl DirLock {
    /// For a thread that works in this directory.
    pub fn thread_options(&self) -> ThreadOptions {
        let held_during_io = Some(self.writers.clone());
        ThreadOptions { direct_io: self.direct_io, held_during_io, ..Default::default() }
    }
}

impl Drop for DirLock {
    /// Closing is not enough while a child of this process, between `fork` and `exec`, has a copy.
    fn drop(&mut self) {
        let _ = self.owner.unlock();
    }
}

/// Makes `dir` if it is missing, and locks it. `None`: another process holds it.
pub fn lock_dir(dir: &Path) -> Result<Option<DirLock>, FileError> {
    create_dir_durably(dir).map_err(FileError::on("create", dir))?;
    let path = dir.join(LOCK_FILE);
    let file =
        OpenOptions::new().create(true).append(true).open(&path).map_err(FileError::on("open", &path))?;
    let writers = fs::File::open(dir).map_err(FileError::on("open", dir))?;
    let is_locked = lock(&file, Duration::ZERO)
        .and_then(|is_owner| Ok(is_owner && lock(&writers, LAST_WRITES_PATIENCE)?));
    if !is_locked.map_err(FileError::on("lock", dir))? {
        return Ok(None);
    }
    let direct = OpenOptions::new().read(true).custom_flags(libc::O_DIRECT).open(&path);
    Ok(Some(DirLock { owner: file, writers: Arc::new(writers), direct_io: direct.is_ok() }))
}

fn lock(file: &fs::File, patience: Duration) -> io::Result<bool> {
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if started.elapsed() >= patience => return Ok(false),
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
