//! The system calls on an open file, made through the ring or on the epoll reactor's threads.

use std::ffi::CString;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use io_uring::types::{Fd, FsyncFlags, Timespec};
use io_uring::{opcode, squeue};

use super::reactor::Reactor;
use super::ring::{OnDrop, Ring};
use super::wait::must_retry;
use crate::runtime::io::AlignedBuf;

/// The most that one read or write asks of the kernel.
const MAX_TRANSFER_BYTES: usize = 1 << 30;
/// EAGAIN and EINTR are not disk errors. If they persist, the disk counts as hung.
const RETRY_AFTER: Duration = Duration::from_millis(1);
const FILE_MODE: u32 = 0o644;

pub(super) struct Descriptor {
    /// `None` only while it is dropped.
    file: Option<Arc<fs::File>>,
    reactor: Reactor,
}

impl Drop for Descriptor {
    /// Closing a deleted file frees its blocks, which is too slow for the shard's thread.
    fn drop(&mut self) {
        match (&self.reactor, self.file.take().and_then(Arc::into_inner)) {
            (_, None) => {}
            (Reactor::Ring(ring), Some(file)) => {
                let close = opcode::Close::new(Fd(file.into_raw_fd())).build().flags(squeue::Flags::ASYNC);
                // SAFETY: the entry holds only the descriptor, which nothing else owns now.
                drop(unsafe { ring.start(close, ring.closes.overdraw(1), OnDrop::Finish) });
            }
            (Reactor::Epoll(epoll), Some(file)) => drop(epoll.disk_pool.start(move || drop(file))),
        }
    }
}

impl Descriptor {
    pub(super) async fn open(reactor: &Reactor, path: &Path, flags: i32) -> io::Result<Rc<Self>> {
        let file = match reactor {
            Reactor::Ring(ring) => {
                drop(ring.closes.acquire(1).await);
                let name = CString::new(path.as_os_str().as_bytes())?;
                let open = opcode::OpenAt::new(Fd(libc::AT_FDCWD), name.as_ptr());
                let open = open.flags(flags | libc::O_CLOEXEC).mode(FILE_MODE).build();
                // SAFETY: the entry points into `name`, whose bytes do not move with it.
                let fd = unsafe { run_on_ring(ring, open, name, OnDrop::CloseResult) }.await.0?;
                // SAFETY: the descriptor is new, and nothing else owns it.
                unsafe { fs::File::from_raw_fd(fd as i32) }
            }
            Reactor::Epoll(epoll) => {
                let (path, mut options) = (path.to_owned(), OpenOptions::new());
                let is_writable = flags & libc::O_ACCMODE == libc::O_RDWR;
                options.read(true).write(is_writable).custom_flags(flags).mode(FILE_MODE);
                epoll.disk_pool.start(move || options.open(path)).await?
            }
        };
        Ok(Rc::new(Self { file: Some(Arc::new(file)), reactor: reactor.clone() }))
    }

    pub(super) fn file(&self) -> &Arc<fs::File> {
        self.file.as_ref().expect("the file is open until it is dropped")
    }

    /// Runs one operation, given both as a ring entry and as a system call that returns -1 on failure.
    ///
    /// # Safety
    /// `entry` may refer only to this file and to memory that `buffer` owns.
    async unsafe fn run<T: Send + 'static>(
        self: &Rc<Self>,
        mut buffer: T,
        entry: impl FnOnce(Fd, &mut T) -> squeue::Entry,
        call: impl Fn(i32, &mut T) -> isize + Send + 'static,
    ) -> (io::Result<usize>, T) {
        match &self.reactor {
            Reactor::Ring(ring) => {
                let entry = entry(Fd(self.file().as_raw_fd()), &mut buffer);
                // SAFETY: the descriptor is kept with the buffer until the operation ends.
                let (result, (buffer, _)) =
                    unsafe { run_on_ring(ring, entry, (buffer, self.clone()), OnDrop::Finish) }.await;
                (result, buffer)
            }
            Reactor::Epoll(epoll) => {
                let file = self.file().clone();
                let work = move || loop {
                    let status = call(file.as_raw_fd(), &mut buffer);
                    match usize::try_from(status).map_err(|_| io::Error::last_os_error()) {
                        Err(error) if must_retry(&error) => std::thread::sleep(RETRY_AFTER),
                        result => return (result, buffer),
                    }
                };
                epoll.disk_pool.start(work).await
            }
        }
    }

    /// Appends at most `len` bytes to `buffer`, and returns their number.
    pub(super) async fn read(
        self: &Rc<Self>,
        position: u64,
        buffer: AlignedBuf,
        len: usize,
    ) -> io::Result<(usize, AlignedBuf)> {
        let len = len.min(buffer.spare_bytes()).min(MAX_TRANSFER_BYTES);
        let entry = |fd, buffer: &mut AlignedBuf| {
            opcode::Read::new(fd, buffer.spare_mut_ptr(), len as u32).offset(position).build()
        };
        let call = move |fd, buffer: &mut AlignedBuf| {
            // SAFETY: the buffer has this much spare capacity.
            unsafe { libc::pread(fd, buffer.spare_mut_ptr().cast(), len, position as libc::off_t) }
        };
        // SAFETY: the entry points into the buffer's spare capacity, which does not move with it.
        let (result, mut buffer) = unsafe { self.run(buffer, entry, call) }.await;
        let count = result?;
        // SAFETY: the kernel wrote this many bytes.
        unsafe { buffer.set_len(buffer.as_ref().len() + count) };
        Ok((count, buffer))
    }

    /// Writes a prefix of `bytes`, and returns its length.
    pub(super) async fn write(
        self: &Rc<Self>,
        position: u64,
        bytes: Bytes,
        durably: bool,
    ) -> io::Result<usize> {
        let (len, flags) = (bytes.len().min(MAX_TRANSFER_BYTES), if durably { libc::RWF_DSYNC } else { 0 });
        let entry = |fd, bytes: &mut Bytes| {
            opcode::Write::new(fd, bytes.as_ptr(), len as u32).offset(position).rw_flags(flags).build()
        };
        let call = move |fd, bytes: &mut Bytes| {
            let slice = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: len };
            // SAFETY: the call reads one slice, which lies inside `bytes`.
            let write =
                |flags| unsafe { libc::pwritev2(fd, &raw const slice, 1, position as libc::off_t, flags) };
            let written = write(flags);
            if written >= 0 || io::Error::last_os_error().raw_os_error() != Some(libc::EOPNOTSUPP) {
                return written;
            }
            // Some sandboxes, such as gVisor, refuse the flag.
            let written = write(0);
            // SAFETY: the call takes no pointer.
            if written >= 0 && unsafe { libc::fdatasync(fd) } != 0 { -1 } else { written }
        };
        // SAFETY: the entry reads from `bytes`, which is immutable and does not move with its handle.
        unsafe { self.run(bytes, entry, call) }.await.0
    }

    /// Without `with_metadata`, this is `fdatasync`.
    pub(super) async fn sync(self: &Rc<Self>, with_metadata: bool) -> io::Result<()> {
        let flags = if with_metadata { FsyncFlags::empty() } else { FsyncFlags::DATASYNC };
        let entry = |fd, (): &mut ()| opcode::Fsync::new(fd).flags(flags).build();
        // SAFETY: neither call takes a pointer.
        let call = move |fd, (): &mut ()| unsafe {
            (if with_metadata { libc::fsync(fd) } else { libc::fdatasync(fd) }) as isize
        };
        // SAFETY: the entry holds no pointer.
        unsafe { self.run((), entry, call) }.await.0.map(drop)
    }

    pub(super) async fn fallocate(self: &Rc<Self>, mode: i32, position: u64, len: u64) -> io::Result<()> {
        let entry = |fd, (): &mut ()| opcode::Fallocate::new(fd, len).offset(position).mode(mode).build();
        // SAFETY: the call takes no pointer.
        let call = move |fd, (): &mut ()| unsafe {
            libc::fallocate(fd, mode, position as libc::off_t, len as libc::off_t) as isize
        };
        // SAFETY: the entry holds no pointer.
        unsafe { self.run((), entry, call) }.await.0.map(drop)
    }
}

/// # Safety
/// As for [`Ring::start`].
pub(super) async unsafe fn run_on_ring<T: 'static>(
    ring: &Rc<Ring>,
    entry: squeue::Entry,
    mut resources: T,
    on_drop: OnDrop,
) -> (io::Result<usize>, T) {
    loop {
        let result;
        // SAFETY: the caller vouches for the entry.
        (result, resources) = unsafe { ring.start(entry.clone(), resources, on_drop) }.await;
        if !result.as_ref().is_err_and(must_retry) {
            return (result, resources);
        }
        let delay = Box::new(Timespec::from(RETRY_AFTER));
        // SAFETY: the entry points into the box.
        drop(
            unsafe { ring.start(opcode::Timeout::new(&raw const *delay).build(), delay, OnDrop::Cancel) }
                .await,
        );
    }
}
