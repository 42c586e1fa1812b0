//! A socket that is read and written by system calls, when epoll says that it is ready.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use mio::unix::SourceFd;
use mio::{Interest, Token};
use socket2::Socket;

use super::{Epoll, Readiness};
use crate::runtime::io::linux::wait::Direction;

pub(in crate::runtime::io::linux) struct EpollSocket {
    epoll: Rc<Epoll>,
    key: usize,
    pub socket: Socket,
}

impl EpollSocket {
    pub fn new(epoll: Rc<Epoll>, socket: Socket) -> io::Result<Self> {
        let (key, both) = (epoll.sockets.borrow().vacant_key(), Interest::READABLE | Interest::WRITABLE);
        epoll.poll.borrow().registry().register(&mut SourceFd(&socket.as_raw_fd()), Token(key), both)?;
        epoll.sockets.borrow_mut().insert(Default::default());
        Ok(Self { epoll, key, socket })
    }

    fn with<T>(&self, direction: Direction, access: impl FnOnce(&mut Readiness) -> T) -> T {
        access(&mut self.epoll.sockets.borrow_mut()[self.key][direction as usize])
    }

    fn poll_ready(&self, cx: &Context<'_>, direction: Direction) -> Poll<()> {
        self.with(direction, |readiness| {
            if readiness.is_ready {
                return Poll::Ready(());
            }
            readiness.waker = Some(cx.waker().clone());
            Poll::Pending
        })
    }

    /// Waits for the next event. Call it after a system call has found the socket not ready.
    pub async fn ready(&self, direction: Direction) {
        self.with(direction, |readiness| readiness.is_ready = false);
        poll_fn(|cx| self.poll_ready(cx, direction)).await;
    }

    pub fn poll_read(&self, cx: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.poll_ready(cx, Direction::Read));
            // A read of no bytes would look like the end of the stream.
            buffer.reserve(1);
            let result = self.socket.recv(buffer.spare_capacity_mut());
            // SAFETY: `recv` initialised this many bytes of the spare capacity.
            unsafe { buffer.set_len(buffer.len() + result.as_ref().unwrap_or(&0)) };
            match result {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.with(Direction::Read, |readiness| readiness.is_ready = false);
                }
                result => {
                    // A short read has emptied the socket, so the next one need not try before an event.
                    let is_full = buffer.len() == buffer.capacity();
                    self.with(Direction::Read, |readiness| {
                        readiness.is_ready = is_full || readiness.is_closed
                    });
                    return Poll::Ready(result);
                }
            }
        }
    }

    pub async fn write(&self, chunks: &[Bytes]) -> io::Result<usize> {
        let slices: Vec<_> = chunks.iter().map(|chunk| IoSlice::new(chunk)).collect();
        loop {
            match self.socket.send_vectored_with_flags(&slices, libc::MSG_NOSIGNAL) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.ready(Direction::Write).await,
                result => return result,
            }
        }
    }
}

impl Drop for EpollSocket {
    fn drop(&mut self) {
        // Closing is not enough, since another shard may have a duplicate of the descriptor.
        let _ = self.epoll.poll.borrow().registry().deregister(&mut SourceFd(&self.socket.as_raw_fd()));
        self.epoll.sockets.borrow_mut().remove(self.key);
    }
}
