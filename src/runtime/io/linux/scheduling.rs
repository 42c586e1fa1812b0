//! The CPU affinity, the time slice and the CPU time of a shard's thread and its helpers.

use std::io;
use std::time::Duration;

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

pub fn cpu_time_of_this_thread() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call stores one `timespec` through the pointer; on failure the time stays 0.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Asks the scheduler for a short time slice. From Linux 6.12, a waking thread preempts a running thread that
/// has a longer slice, so a pool thread on the shard's core does not delay requests. The shard's share of CPU
/// time stays the same.
pub(super) fn request_short_time_slice() {
    /// Shorter than any default time slice.
    const SLICE_NS: u64 = 400_000;
    set_time_slice(SLICE_NS, libc::SCHED_OTHER);
}

/// For a thread that works in the background and yields often. It preempts no shard, and every shard preempts it. A
/// yield forfeits the rest of the slice, so a longer one would starve it beside a busy shard.
pub(in crate::runtime::io) fn run_in_background() {
    const SLICE_NS: u64 = 800_000;
    set_time_slice(SLICE_NS, libc::SCHED_BATCH);
}

/// 0 stands for the default. A policy that the operator chose stays as it is.
fn set_time_slice(slice_ns: u64, policy: libc::c_int) {
    // SAFETY: the structure is plain numbers, for which zero is valid.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    let size = size_of_val(&attributes) as u32;
    // SAFETY: both calls get a pointer to a structure of the stated size. Failure changes nothing.
    unsafe {
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            (attributes.sched_runtime, attributes.sched_policy) = (slice_ns, policy as u32);
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// Where a shard's helper threads run. They would otherwise inherit its core and its short time slice.
#[derive(Clone, Copy)]
pub(super) struct HelperPlacement(libc::cpu_set_t);

impl HelperPlacement {
    pub(super) fn of_this_thread() -> Self {
        // SAFETY: an all-zero set is valid, and the call gets its true size.
        unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            libc::sched_getaffinity(0, size_of_val(&set), &raw mut set);
            Self(set)
        }
    }

    pub(super) fn apply(&self) {
        // SAFETY: the call gets the set's true size. Failure changes nothing.
        unsafe { libc::sched_setaffinity(0, size_of_val(&self.0), &raw const self.0) };
        set_time_slice(0, libc::SCHED_OTHER);
    }
}
