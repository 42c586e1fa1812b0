//! A shard's share of `memory.limit.bytes`, divided into pools so that no use of memory can starve another.

use std::pin::pin;

use futures::future::{Either, select};

use crate::runtime::io::{Permit, Semaphore};

const MAX_SMALL_READS: usize = 4;

pub struct MemoryBudget {
    /// Memory for request frames, held from a frame's first byte until its request is done.
    pub requests: Semaphore,
    /// Memory for responses and the buffers that they keep alive, held until the socket has taken them.
    pub responses: Semaphore,
    /// Limits concurrent reads for small responses, which do not wait for `responses`.
    pub small_reads: Semaphore,
    /// Lets one request at a time exceed `requests`. Otherwise partly read frames could wait for each other
    /// forever.
    overdraft: Semaphore,
    pub(super) cache_bytes: usize,
    pub(super) session_bytes: usize,
    /// For uploads to the bucket, and as much again for downloads.
    pub transfer_bytes: usize,
}

/// The memory that one request holds.
pub struct MemoryCharge {
    pub permit: Permit,
    overdraft: Option<Permit>,
}

impl MemoryCharge {
    /// Lets another request exceed the budget, though this one's memory still counts.
    pub fn end_overdraft(&mut self) {
        self.overdraft = None;
    }
}

impl MemoryBudget {
    pub(super) fn new(bytes: usize, has_bucket: bool) -> Self {
        let transfer_bytes = if has_bucket { bytes / 10 } else { 0 };
        let sixteenth = (bytes - 2 * transfer_bytes) / 16;
        Self {
            requests: Semaphore::new(4 * sixteenth),
            responses: Semaphore::new(4 * sixteenth),
            small_reads: Semaphore::new(MAX_SMALL_READS),
            overdraft: Semaphore::new(1),
            // The remaining two sixteenths are left for the allocator's overhead.
            cache_bytes: 5 * sixteenth,
            session_bytes: sixteenth,
            transfer_bytes,
        }
    }

    /// The most that one fetch may ask for, so that a slow consumer leaves memory for others.
    pub fn max_fetch_bytes(&self) -> usize {
        self.responses.capacity() / 8
    }

    /// The most that the states of share groups' records may borrow from the caches.
    pub fn max_share_state_bytes(&self) -> usize {
        self.cache_bytes / 4 * 3
    }

    /// Whether any request or response is waiting for memory.
    pub fn has_waiters(&self) -> bool {
        self.requests.has_waiters() || self.responses.has_waiters()
    }

    pub fn empty_charge(&self) -> MemoryCharge {
        MemoryCharge { permit: self.requests.overdraw(0), overdraft: None }
    }

    /// Waits until `charge` can be raised to `bytes`.
    pub async fn grow_charge(&self, charge: &mut MemoryCharge, bytes: usize) {
        if charge.overdraft.is_none() {
            let more = self.requests.acquire(bytes - charge.permit.units());
            if let Either::Right((permit, _)) = select(pin!(more), pin!(self.overdraft.acquire(1))).await {
                charge.overdraft = Some(permit);
            }
        }
        charge.permit.resize(bytes);
    }
}
