//! The two ends of a connection, and a listening port. They hold plain data, so that they may cross
//! shards as the kernel's do; the network moves the bytes between them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use futures::FutureExt;

/// How many unread bytes a connection holds before the writer must wait.
const WINDOW_BYTES: usize = 64 << 10;

/// State that tasks wait on.
pub(super) struct Watched<T>(Mutex<(T, Vec<Waker>)>);

impl<T> Watched<T> {
    pub fn new(state: T) -> Arc<Self> {
        Arc::new(Self(Mutex::new((state, Vec::new()))))
    }

    fn lock(&self) -> MutexGuard<'_, (T, Vec<Waker>)> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn look<R>(&self, look: impl FnOnce(&mut T) -> R) -> R {
        look(&mut self.lock().0)
    }

    /// Like [`Self::look`], and also wakes the waiting tasks.
    pub fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let (state, wakers) = &mut *self.lock();
        wakers.drain(..).for_each(Waker::wake);
        change(state)
    }

    pub async fn until(&self, condition: impl Fn(&T) -> bool) {
        poll_fn(|cx| self.poll_until(cx, &condition)).await;
    }

    fn poll_until(&self, cx: &Context<'_>, condition: impl Fn(&T) -> bool) -> Poll<()> {
        let (state, wakers) = &mut *self.lock();
        if condition(state) {
            return Poll::Ready(());
        }
        if !wakers.iter().any(|waker| waker.will_wake(cx.waker())) {
            wakers.push(cx.waker().clone());
        }
        Poll::Pending
    }
}

#[derive(Default)]
pub(super) struct End {
    /// Written here, and still on the way.
    pub outgoing: BytesMut,
    pub arrived: BytesMut,
    /// No more will be written here.
    pub is_finished: bool,
    /// The other end's FIN has arrived.
    pub is_eof: bool,
    pub is_closed: bool,
    pub is_reset: bool,
    /// Nothing from this end arrives any more.
    pub is_blackholed: bool,
}

impl End {
    fn is_readable(&self) -> bool {
        !self.arrived.is_empty() || self.is_eof || self.is_reset
    }

    pub fn close(&mut self) {
        (self.is_closed, self.is_finished) = (true, true);
        self.arrived.clear();
    }
}

pub(super) type Connection = Arc<Watched<[End; 2]>>;

pub struct Socket {
    pub(super) connection: Connection,
    pub(super) side: usize,
}

impl Socket {
    pub fn poll_read(&self, cx: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>> {
        ready!(self.connection.poll_until(cx, |ends| ends[self.side].is_readable()));
        buffer.reserve(1);
        let (read, was_full) = self.connection.look(|ends| {
            let (was_full, end) = (free_window(ends, 1 - self.side) == 0, &mut ends[self.side]);
            if end.arrived.is_empty() {
                return if end.is_reset { Err(ErrorKind::ConnectionReset) } else { Ok((0, false)) };
            }
            let count = end.arrived.len().min(buffer.capacity() - buffer.len());
            buffer.extend_from_slice(&end.arrived[..count]);
            end.arrived.advance(count);
            Ok((count, was_full))
        })?;
        if was_full {
            self.connection.change(|_| ());
        }
        Poll::Ready(Ok(read))
    }

    pub fn is_quiet(&self) -> bool {
        self.connection.look(|ends| !ends[self.side].is_readable())
    }

    pub fn write_now(&self, bytes: &[u8]) {
        drop(self.write(&[Bytes::copy_from_slice(bytes)]).now_or_never());
    }

    pub fn unread_bytes(&self) -> usize {
        self.connection.look(|ends| ends[self.side].arrived.len())
    }

    pub async fn write(&self, chunks: &[Bytes]) -> io::Result<usize> {
        let is_broken = |end: &End| end.is_reset || end.is_finished;
        self.connection.until(|ends| is_broken(&ends[self.side]) || free_window(ends, self.side) > 0).await;
        self.connection.change(|ends| {
            let (capacity, end, mut taken) = (free_window(ends, self.side), &mut ends[self.side], 0);
            if is_broken(end) {
                return Err(ErrorKind::BrokenPipe.into());
            }
            for chunk in chunks {
                let count = chunk.len().min(capacity - taken);
                end.outgoing.extend_from_slice(&chunk[..count]);
                taken += count;
            }
            Ok(taken)
        })
    }

    pub fn shutdown_write(&self) {
        self.connection.change(|ends| ends[self.side].is_finished = true);
    }
}

fn free_window(ends: &[End; 2], writer: usize) -> usize {
    WINDOW_BYTES - ends[writer].outgoing.len() - ends[1 - writer].arrived.len()
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.connection.change(|ends| ends[self.side].close());
    }
}

/// Connections that wait to be accepted, each with its peer's address.
pub(super) type Backlog = Watched<VecDeque<(Socket, SocketAddr)>>;

pub struct Port {
    pub(super) address: SocketAddr,
    pub(super) backlog: Arc<Backlog>,
}

impl Port {
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }

    pub fn close(self) {}

    pub async fn accept(&self) -> (Socket, SocketAddr) {
        self.backlog.until(|waiting| !waiting.is_empty()).await;
        self.backlog.look(VecDeque::pop_front).expect("it is not empty")
    }
}
