//! Facts about the host, and process-wide limits, for start-up and monitoring. These calls may block, so a
//! running shard may only call [`cpu_time_of_this_thread`] directly.

mod ca_bundle;
mod dir_lock;
mod memory;

use std::ffi::CString;
use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::SystemTime;

pub use ca_bundle::ca_file;
pub use dir_lock::{DirLock, chown_to_dir_owner, has_record_lock, is_in_use, lock_dir};
pub use memory::usable_memory_bytes;

pub use super::linux::scheduling::cpu_time_of_this_thread;
use super::{AlignedBuf, BLOCK_BYTES};

const MAX_SMALL_FILE_BYTES: u64 = 4 << 20;

/// Gives the calling thread, and those that it starts, only the CPU time that others leave.
pub fn yield_to_other_threads() {
    // SAFETY: neither call takes a pointer. A refusal leaves the priority as it was.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, libc::gettid().cast_unsigned(), 19) };
}

/// Waits for `work` on a thread with this much stack. The stack's memory is freed afterwards.
pub fn with_stack<T: Send>(stack_bytes: usize, work: impl FnOnce() -> T + Send) -> Result<T, String> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("schemas".to_owned()).stack_size(stack_bytes);
        let thread =
            builder.spawn_scoped(scope, work).map_err(|error| format!("cannot start a thread: {error}"))?;
        thread.join().map_err(|_| "it panicked".to_owned())
    })
}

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

/// Changes with each boot, so it shows whether the page cache has survived. If the kernel provides no boot
/// ID, each call returns a new value, which safely looks like a reboot.
pub fn boot_id() -> u128 {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let now = || SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
    uuid::Uuid::parse_str(text.trim()).map_or_else(|_| now(), |id| id.as_u128())
}

pub fn hostname() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/hostname").ok().map(|name| name.trim().to_owned())
}

/// Reads a configuration file, certificate or similar. The size is limited, so an endless device such as
/// `/dev/zero` gives an error.
pub fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if fs::File::open(path)?.take(MAX_SMALL_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64
        > MAX_SMALL_FILE_BYTES
    {
        return Err(io::Error::other(format!("it has more than {MAX_SMALL_FILE_BYTES} bytes")));
    }
    Ok(bytes)
}

/// For a path that came in a request. Opening a pipe would block the thread for ever.
pub fn read_regular_file(path: &Path) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    read_small_file(path)
}

#[derive(Clone, Copy)]
pub struct DiskSpace {
    pub total_bytes: u64,
    pub used_bytes: u64,
    pub free_bytes: u64,
    /// Whether the file system is copy-on-write, so that even an overwrite needs free space.
    pub copies_on_write: bool,
    /// Whether the file system is held in memory, so that a sync makes nothing durable.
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
    let (status, stats) = unsafe {
        let mut stats: libc::statfs = std::mem::zeroed();
        (libc::statfs(path.as_ptr(), &raw mut stats), stats)
    };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    let [total_bytes, used_bytes, free_bytes] =
        [stats.f_blocks, stats.f_blocks.saturating_sub(stats.f_bfree), stats.f_bavail]
            .map(|blocks| blocks * stats.f_frsize as u64);
    let is_of = |kinds: &[u64]| kinds.contains(&(stats.f_type as u64));
    let (copies_on_write, is_volatile) = (is_of(&[BTRFS, ZFS, BCACHEFS]), is_of(&[TMPFS, RAMFS]));
    Ok(DiskSpace { total_bytes, used_bytes, free_bytes, copies_on_write, is_volatile })
}

pub fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    kibibytes.parse::<u64>().ok().map(|count| count << 10)
}

/// `None` means no limit.
pub fn locked_memory_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call gets a pointer to a live `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &raw mut limit) };
    Some(limit.rlim_cur).filter(|&bytes| bytes != libc::RLIM_INFINITY)
}

/// Tests with a real write, because opening with O_DIRECT succeeds even on a disk whose sectors are larger
/// than [`BLOCK_BYTES`].
pub fn supports_direct_io(dir: &Path) -> bool {
    let (path, mut block) =
        (dir.join(format!(".direct-{}", std::process::id())), AlignedBuf::with_capacity(BLOCK_BYTES));
    block.extend_from_slice(&[0; BLOCK_BYTES]);
    let flags = libc::O_DIRECT | libc::O_NOFOLLOW;
    let opened = OpenOptions::new().write(true).create(true).truncate(false).custom_flags(flags).open(&path);
    drop(fs::remove_file(&path));
    let written = opened.and_then(|file| file.write_all_at(&block.freeze_padded(), 0));
    !written.is_err_and(|error| error.kind() == io::ErrorKind::InvalidInput)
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
