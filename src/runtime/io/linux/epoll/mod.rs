//! The reactor for hosts that deny io_uring. Sockets wait on epoll, and files use a thread pool.

mod socket;

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Token};
use slab::Slab;
pub(super) use socket::EpollSocket;

use super::tasks::Inbox;
use super::thread_pool::ThreadPool;
use super::wait::Sleep;

/// The most events from one system call. The rest come with the next.
const MAX_EVENTS: usize = 256;
/// The most reads, writes and syncs that one shard has in the kernel at once. Threads start as they are needed.
const MAX_DISK_THREADS: usize = 32;
const INBOX: Token = Token(usize::MAX);

pub(super) struct Epoll {
    poll: RefCell<mio::Poll>,
    events: RefCell<Events>,
    /// By token, and then for reading and for writing.
    sockets: RefCell<Slab<[Readiness; 2]>>,
    pub(super) disk_pool: ThreadPool,
}

#[derive(Default)]
struct Readiness {
    /// Events are edge-triggered, so this stays set until a call finds that the socket is not ready.
    is_ready: bool,
    is_closed: bool,
    waker: Option<Waker>,
}

impl Readiness {
    fn update(&mut self, is_ready: bool, is_closed: bool) {
        self.is_closed |= is_closed;
        if is_ready || is_closed {
            self.is_ready = true;
            self.waker.take().into_iter().for_each(Waker::wake);
        }
    }
}

impl Epoll {
    pub(super) fn new(inbox: &Inbox) -> io::Result<Rc<Self>> {
        let poll = mio::Poll::new()?;
        // Each write to an eventfd is an edge, so it never has to be read.
        poll.registry().register(&mut SourceFd(&inbox.eventfd()), INBOX, Interest::READABLE)?;
        Ok(Rc::new(Self {
            poll: RefCell::new(poll),
            events: RefCell::new(Events::with_capacity(MAX_EVENTS)),
            sockets: RefCell::default(),
            disk_pool: ThreadPool::new("disk", MAX_DISK_THREADS)?,
        }))
    }

    pub(super) fn wait(&self, sleep: Sleep) {
        let timeout = match sleep {
            Sleep::Not => Some(Duration::ZERO),
            Sleep::Until(deadline) => deadline.map(|at| at.saturating_duration_since(Instant::now())),
        };
        if let Err(error) = self.poll.borrow_mut().poll(&mut self.events.borrow_mut(), timeout) {
            assert_eq!(error.kind(), io::ErrorKind::Interrupted, "epoll failed: {error}");
        }
    }

    pub(super) fn deliver_events(&self) {
        let (events, mut sockets) = (self.events.borrow(), self.sockets.borrow_mut());
        for event in events.iter() {
            if let Some([read, write]) = sockets.get_mut(event.token().0) {
                read.update(event.is_readable(), event.is_read_closed() || event.is_error());
                write.update(event.is_writable(), event.is_write_closed() || event.is_error());
            }
        }
    }
}
