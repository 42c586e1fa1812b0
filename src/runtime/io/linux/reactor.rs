//! The choice between the ring and epoll.

use std::rc::Rc;

use super::epoll::Epoll;
use super::ring::Ring;

/// What a shard's sockets and files wait on.
#[derive(Clone)]
pub(super) enum Reactor {
    Ring(Rc<Ring>),
    Epoll(Rc<Epoll>),
}

impl Reactor {
    /// Blocks until every read and write has ended.
    pub(super) fn drain(&self) {
        match self {
            Self::Ring(ring) => ring.drain(),
            Self::Epoll(epoll) => epoll.disk_pool.join(),
        }
    }
}
