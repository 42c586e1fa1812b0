//! A shard's share of `memory.limit.bytes`, divided so that no use can starve another.

use std::pin::pin;

use futures::future::{Either, select};

use crate::runtime::io::{Permit, Semaphore};

const SMALL_READS: usize = 4;

pub struct Budget {
    /// Frames, from their first byte until their request is done.
    pub requests: Semaphore,
    /// Replies, and the buffers that they keep alive, until the socket has taken them.
    pub replies: Semaphore,
    /// Turns at reading for a small reply, which is done without waiting for `replies`.
    pub small_reads: Semaphore,
    /// One request at a time may exceed `requests`, or half-read frames could wait on each other for ever.
    overdraft: Semaphore,
    pub(super) cache_bytes: usize,
    pub(super) session_bytes: usize,
}

/// The memory that one request holds.
pub struct Charge {
    pub permit: Permit,
    overdraft: Option<Permit>,
}

impl Charge {
    /// Lets another request exceed the budget, though this one's memory still counts.
    pub fn end_overdraft(&mut self) {
        self.overdraft = None;
    }
}

impl Budget {
    pub(super) fn new(bytes: usize) -> Self {
        let sixteenth = bytes / 16;
        Self {
            requests: Semaphore::new(4 * sixteenth),
            replies: Semaphore::new(4 * sixteenth),
            small_reads: Semaphore::new(SMALL_READS),
            overdraft: Semaphore::new(1),
            // Two sixteenths are left for what the allocator keeps beside all this.
            cache_bytes: 5 * sixteenth,
            session_bytes: sixteenth,
        }
    }

    /// The most that one fetch may ask for, so that a slow reader leaves room for others.
    pub fn fetch_bytes(&self) -> usize {
        self.replies.capacity() / 8
    }

    /// Whether anyone is waiting for memory.
    pub fn is_short(&self) -> bool {
        self.requests.has_waiters() || self.replies.has_waiters()
    }

    pub fn empty_charge(&self) -> Charge {
        Charge { permit: self.requests.overdraw(0), overdraft: None }
    }

    /// Waits until `charge` can be raised to `bytes`.
    pub async fn raise(&self, charge: &mut Charge, bytes: usize) {
        if charge.overdraft.is_none() {
            let more = self.requests.acquire(bytes - charge.permit.units());
            if let Either::Right((turn, _)) = select(pin!(more), pin!(self.overdraft.acquire(1))).await {
                charge.overdraft = Some(turn);
            }
        }
        charge.permit.resize(bytes);
    }
}
