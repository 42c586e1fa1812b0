//! A fair (FIFO) semaphore for one shard, used for memory budgets and as a lock.
//!
//! Unlike glommio's, it runs under the simulator, and it can be overdrawn.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

#[derive(Clone)]
pub struct Semaphore(Rc<RefCell<State>>);

struct State {
    capacity: usize,
    taken: usize,
    next_ticket: u64,
    queue: BTreeMap<u64, Waker>,
}

impl State {
    fn has_space_for(&self, units: usize) -> bool {
        self.taken == 0 || self.taken + units <= self.capacity
    }

    fn wake_first(&self) {
        if let Some((_, waker)) = self.queue.first_key_value() {
            waker.wake_by_ref();
        }
    }
}

impl Semaphore {
    pub fn new(capacity: usize) -> Self {
        Self(Rc::new(RefCell::new(State { capacity, taken: 0, next_ticket: 0, queue: BTreeMap::new() })))
    }

    pub fn capacity(&self) -> usize {
        self.0.borrow().capacity
    }

    pub fn taken(&self) -> usize {
        self.0.borrow().taken
    }

    pub fn is_exhausted(&self) -> bool {
        self.0.borrow().taken >= self.capacity()
    }

    pub fn has_waiters(&self) -> bool {
        !self.0.borrow().queue.is_empty()
    }

    /// Waits for `units`. A request for more than the capacity is granted once no other permit is held.
    pub async fn acquire(&self, units: usize) -> Permit {
        let mut entry = QueueEntry { semaphore: self, ticket: None };
        poll_fn(|cx| {
            let mut state = self.0.borrow_mut();
            let is_first =
                state.queue.first_key_value().is_none_or(|(first, _)| Some(*first) == entry.ticket);
            if is_first && state.has_space_for(units) {
                return Poll::Ready(());
            }
            let ticket = *entry.ticket.get_or_insert(state.next_ticket);
            state.next_ticket += 1;
            state.queue.insert(ticket, cx.waker().clone());
            Poll::Pending
        })
        .await;
        self.overdraw(units)
    }

    /// Like [`Self::acquire`], if that would not wait.
    pub fn try_acquire(&self, units: usize) -> Option<Permit> {
        let is_free = !self.has_waiters() && self.0.borrow().has_space_for(units);
        is_free.then(|| self.overdraw(units))
    }

    /// Takes `units` at once, beyond the capacity if need be.
    pub fn overdraw(&self, units: usize) -> Permit {
        self.0.borrow_mut().taken += units;
        Permit { semaphore: self.clone(), units }
    }
}

struct QueueEntry<'a> {
    semaphore: &'a Semaphore,
    ticket: Option<u64>,
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            let mut state = self.semaphore.0.borrow_mut();
            state.queue.remove(&ticket);
            if state.queue.is_empty() && state.capacity == 1 {
                // An emptied tree keeps its root node, and each partition has several such locks.
                state.queue = BTreeMap::new();
            }
            state.wake_first();
        }
    }
}

/// Gives its units back when dropped.
pub struct Permit {
    semaphore: Semaphore,
    units: usize,
}

impl Permit {
    pub fn units(&self) -> usize {
        self.units
    }

    /// Changes the permit's size without waiting, to account for resources that are already in use.
    pub fn resize(&mut self, units: usize) {
        let mut state = self.semaphore.0.borrow_mut();
        state.taken = state.taken - self.units + units;
        if units < self.units {
            state.wake_first();
        }
        self.units = units;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_small_request_does_not_overtake_a_large_one() {
        let semaphore = Semaphore::new(10);
        let held = semaphore.overdraw(6);
        let (mut large, mut small) = (Box::pin(semaphore.acquire(8)), Box::pin(semaphore.acquire(1)));
        assert!((&mut large).now_or_never().is_none());
        assert!((&mut small).now_or_never().is_none());
        drop(held);
        assert!((&mut small).now_or_never().is_none());
        let _large = (&mut large).now_or_never().unwrap();
        assert!(small.now_or_never().is_some());
    }

    #[test]
    fn a_cancelled_waiter_leaves_the_queue() {
        let semaphore = Semaphore::new(10);
        let _held = semaphore.overdraw(6);
        assert!(semaphore.acquire(8).now_or_never().is_none());
        assert!(semaphore.acquire(4).now_or_never().is_some());
    }

    #[test]
    fn more_than_the_capacity_is_granted_alone() {
        let semaphore = Semaphore::new(10);
        let _all = semaphore.acquire(50).now_or_never().unwrap();
        assert!(semaphore.acquire(1).now_or_never().is_none());
    }
}
