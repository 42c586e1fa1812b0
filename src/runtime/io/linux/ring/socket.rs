//! A socket whose bytes go through the ring.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use io_uring::opcode;
use io_uring::types::Fd;
use socket2::Socket;

use super::zero_copy::{REPORT_USAGE, ZeroCopy};
use super::{OnDrop, Operation, Ring};
use crate::runtime::io::linux::wait::{Direction, must_retry};

pub(in crate::runtime::io::linux) struct RingSocket {
    ring: Rc<Ring>,
    /// Each operation has a clone, so the descriptor's number is not reused before the kernel has read it.
    pub socket: Rc<Socket>,
    /// Outlives the future that started it, so that a cancelled read loses nothing.
    reading: RefCell<Option<Reading>>,
    pub zero_copy: Rc<ZeroCopy>,
    /// Whether closing the socket discards what it has not sent. After an ordinary close, a peer that never reads
    /// would keep a zero-copy send going for minutes. After `kill -9` that would also keep the ring, and with it
    /// the data directory's lock.
    resets_on_close: Cell<bool>,
}

enum Reading {
    Receiving(Operation<(BytesMut, Rc<Socket>)>),
    /// Older kernels do not wait on a non-blocking socket by themselves.
    Polling(Operation<Rc<Socket>>),
}

/// A `msghdr`, with all that it points to.
struct Message {
    header: libc::msghdr,
    _slices: Vec<libc::iovec>,
    _chunks: Vec<Bytes>,
    _socket: Rc<Socket>,
}

impl RingSocket {
    pub fn new(ring: Rc<Ring>, socket: Socket) -> Self {
        Self {
            ring,
            socket: Rc::new(socket),
            reading: RefCell::default(),
            zero_copy: Rc::default(),
            resets_on_close: Cell::new(false),
        }
    }

    fn fd(&self) -> Fd {
        Fd(self.socket.as_raw_fd())
    }

    pub fn is_reading(&self) -> bool {
        self.reading.borrow().is_some()
    }

    pub async fn ready(&self, direction: Direction) -> io::Result<()> {
        self.start_poll(direction).await.0.map(drop)
    }

    fn start_poll(&self, direction: Direction) -> Operation<Rc<Socket>> {
        let events = if direction == Direction::Read { libc::POLLIN } else { libc::POLLOUT };
        let poll = opcode::PollAdd::new(self.fd(), events as u32).build();
        // SAFETY: the entry holds only the socket's descriptor.
        unsafe { self.ring.start(poll, self.socket.clone(), OnDrop::Cancel) }
    }

    /// Lends the spare capacity of `buffer` to the kernel, and joins the two again once bytes have arrived.
    pub fn poll_read(&self, cx: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>> {
        let reading = &mut *self.reading.borrow_mut();
        loop {
            match reading.get_or_insert_with(|| self.start_receive(buffer)) {
                Reading::Receiving(operation) => {
                    let (result, (mut filled, _)) = ready!(operation.poll_unpin(cx));
                    *reading = None;
                    // SAFETY: the kernel wrote this many bytes.
                    unsafe { filled.set_len(*result.as_ref().unwrap_or(&0)) };
                    buffer.unsplit(filled);
                    match result {
                        Err(error) if must_retry(&error) => {
                            *reading = Some(Reading::Polling(self.start_poll(Direction::Read)));
                        }
                        result => return Poll::Ready(result),
                    }
                }
                Reading::Polling(operation) => {
                    let (result, _) = ready!(operation.poll_unpin(cx));
                    *reading = None;
                    result?;
                }
            }
        }
    }

    fn start_receive(&self, buffer: &mut BytesMut) -> Reading {
        // A read of no bytes would look like the end of the stream.
        buffer.reserve(1);
        let mut spare = buffer.split_off(buffer.len());
        let len = u32::try_from(spare.capacity()).unwrap_or(u32::MAX);
        let receive =
            opcode::Recv::new(self.fd(), spare.spare_capacity_mut().as_mut_ptr().cast(), len).build();
        // SAFETY: the entry points into `spare`, whose bytes do not move with it.
        Reading::Receiving(unsafe { self.ring.start(receive, (spare, self.socket.clone()), OnDrop::Cancel) })
    }

    pub async fn write(&self, chunks: &[Bytes]) -> io::Result<usize> {
        if let Some(prefix) = self.zero_copy.choose(chunks) {
            match self.send_without_copy(prefix).await {
                Err(error) if ZeroCopy::is_refusal(&error) => {}
                result => return result,
            }
        }
        let mut message = self.message(chunks);
        loop {
            let send =
                opcode::SendMsg::new(self.fd(), &raw const message.header).flags(libc::MSG_NOSIGNAL as u32);
            let result;
            // SAFETY: the entry points into the boxed message, which owns the rest.
            (result, message) = unsafe { self.ring.start(send.build(), message, OnDrop::Cancel) }.await;
            match result {
                Err(error) if must_retry(&error) => self.ready(Direction::Write).await?,
                result => return result,
            }
        }
    }

    async fn send_without_copy(&self, chunks: Vec<Bytes>) -> io::Result<usize> {
        if !self.resets_on_close.replace(true) {
            self.socket.set_linger(Some(Duration::ZERO))?;
        }
        let message = self.message(&chunks);
        let send = opcode::SendMsgZc::new(self.fd(), &raw const message.header)
            .flags(libc::MSG_NOSIGNAL as u32)
            .ioprio(REPORT_USAGE);
        // SAFETY: the entry points into the boxed message. The chunks are kept until the notification as well.
        let operation = unsafe { self.ring.start(send.build(), message, OnDrop::Cancel) };
        operation.on_notification(self.zero_copy.hold(chunks));
        operation.await.0
    }

    fn message(&self, chunks: &[Bytes]) -> Box<Message> {
        let chunks = chunks.to_vec();
        let slice =
            |chunk: &Bytes| libc::iovec { iov_base: chunk.as_ptr().cast_mut().cast(), iov_len: chunk.len() };
        let mut slices: Vec<_> = chunks.iter().map(slice).collect();
        // SAFETY: the structure is plain numbers and pointers, for which zero is valid.
        let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
        (header.msg_iov, header.msg_iovlen) = (slices.as_mut_ptr(), slices.len() as _);
        Box::new(Message { header, _slices: slices, _chunks: chunks, _socket: self.socket.clone() })
    }
}

impl Drop for RingSocket {
    fn drop(&mut self) {
        if self.resets_on_close.get() && !self.zero_copy.is_pending() {
            let _ = self.socket.set_linger(None);
        }
    }
}
