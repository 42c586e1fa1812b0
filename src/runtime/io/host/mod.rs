//! What start-up and reports ask of the host. These calls may block, so a shard that is serving
//! makes none but [`cpu_time_of_this_thread`].

mod memory;

use std::ffi::CString;
use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

pub use memory::usable_memory_bytes;

use super::linux::Reserve;
use super::{AlignedBuf, BLOCK_BYTES, FileError, ThreadOptions};

const LOCK_FILE: &str = ".lock";
const LAST_WRITES_PATIENCE: Duration = Duration::from_secs(30);
const MAX_SMALL_FILE_BYTES: u64 = 4 << 20;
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

/// Settings, certificates and the like. A path that leads to an endless device is an error.
pub fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if fs::File::open(path)?.take(MAX_SMALL_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64
        > MAX_SMALL_FILE_BYTES
    {
        return Err(io::Error::other(format!("it has more than {MAX_SMALL_FILE_BYTES} bytes")));
    }
    Ok(bytes)
}

#[derive(Clone, Copy)]
pub struct DiskSpace {
    pub total_bytes: u64,
    pub used_bytes: u64,
    pub free_bytes: u64,
    /// Whether even writing over a block takes free space.
    pub copies_on_write: bool,
    /// Whether the file system lives in memory, so that no sync means anything.
    pub is_volatile: bool,
}

pub fn disk_space(dir: &Path) -> io::Result<DiskSpace> {
    const TMPFS: u64 = 0x0102_1994;
    const RAMFS: u64 = 0x8584_58f6;
    const BTRFS: u64 = 0x9123_683e;
    const ZFS: u64 = 0x2fc1_2fc1;
    const BCACHEFS: u64 = 0xca45_1a4e;
    let path = CString::new(dir.as_os_str().as_bytes())?;
    // SAFETY: an all-zero `statfs` is valid, and the call gets a terminated string and a pointer to that.
    let (status, facts) = unsafe {
        let mut facts: libc::statfs = std::mem::zeroed();
        (libc::statfs(path.as_ptr(), &raw mut facts), facts)
    };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    let [total_bytes, used_bytes, free_bytes] =
        [facts.f_blocks, facts.f_blocks.saturating_sub(facts.f_bfree), facts.f_bavail]
            .map(|blocks| blocks * facts.f_frsize as u64);
    let is_of = |kinds: &[u64]| kinds.contains(&(facts.f_type as u64));
    let (copies_on_write, is_volatile) = (is_of(&[BTRFS, ZFS, BCACHEFS]), is_of(&[TMPFS, RAMFS]));
    Ok(DiskSpace { total_bytes, used_bytes, free_bytes, copies_on_write, is_volatile })
}

pub fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    kibibytes.parse::<u64>().ok().map(|count| count << 10)
}

pub fn cpu_time_of_this_thread() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call gets a pointer to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// `None` means no limit.
pub fn locked_memory_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call gets a pointer to a live `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &raw mut limit) };
    Some(limit.rlim_cur).filter(|&bytes| bytes != libc::RLIM_INFINITY)
}

/// By a write, since a disk whose sectors are larger than a block lets such a file be opened.
pub fn takes_direct_io(dir: &Path) -> bool {
    let (path, mut block) =
        (dir.join(format!(".direct-{}", std::process::id())), AlignedBuf::with_capacity(BLOCK_BYTES));
    block.extend_from_slice(&[0; BLOCK_BYTES]);
    let flags = libc::O_DIRECT | libc::O_NOFOLLOW;
    let opened = OpenOptions::new().write(true).create(true).truncate(false).custom_flags(flags).open(&path);
    drop(fs::remove_file(&path));
    let written = opened.and_then(|file| file.write_all_at(&block.freeze_padded(), 0));
    !written.is_err_and(|error| error.kind() == io::ErrorKind::InvalidInput)
}

/// Whether a process holds `path` by the kind of lock that Java takes. Taking it could keep that from starting.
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

/// Whether Kafka or ringlane runs in `dir`. The lock that is tried is the one for which a start waits.
pub fn is_in_use(dir: &Path) -> bool {
    has_record_lock(&dir.join(LOCK_FILE)).unwrap_or(false)
        || fs::File::open(dir).is_ok_and(|dir| matches!(dir.try_lock_shared(), Err(TryLockError::WouldBlock)))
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

/// From Linux 6.12, a thread with a shorter slice than the running one takes the core as soon as it wakes. So
/// a helper that shares the shard's core delays no request. It gets no more of the core's time for that.
pub(super) fn ask_for_prompt_turns() {
    /// Shorter than any that the kernel gives by default.
    const SLICE_NS: u64 = 400_000;
    // SAFETY: the structure is plain numbers, for which zero is valid.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    let size = size_of_val(&attributes) as u32;
    // SAFETY: both calls get a pointer to a structure of the stated size. Failure changes nothing.
    unsafe {
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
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
    reserve: Option<Arc<Reserve>>,
}

impl DirLock {
    /// For a thread that works in this directory.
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
    /// Closing is not enough while a child of this process, between `fork` and `exec`, has a copy.
    fn drop(&mut self) {
        let _ = self.owner.unlock();
    }
}

/// Makes `dir` if it is missing, and locks it. `None`: another process holds it.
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
    give_to_owner_of(&writers, &file);
    let is_locked = lock(&file, Duration::ZERO)
        .and_then(|is_owner| Ok(is_owner && lock(&writers, LAST_WRITES_PATIENCE)?));
    if !is_locked.map_err(FileError::on("lock", dir))? {
        return Ok(None);
    }
    let reserve =
        disk_space(dir).is_ok_and(|space| space.copies_on_write).then(|| Arc::new(Reserve::of(dir)));
    Ok(Some(DirLock { owner: file, writers: Arc::new(writers), direct_io: takes_direct_io(dir), reserve }))
}

/// So that the broker's user can use a file that root made. Anyone else may not give a file away, and need not.
pub fn give_to_owner_of(dir: &fs::File, file: &fs::File) {
    if let (Ok(dir), Ok(own)) = (dir.metadata(), file.metadata())
        && own.uid() == 0
        && own.nlink() == 1
        && own.len() == 0
    {
        drop(fchown(file, Some(dir.uid()), Some(dir.gid())));
    }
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
