//! A few places for connections that should be brief, and whose callers may be anyone.
//!
//! A newcomer always gets a place. If it were refused, those who came first and stay silent could shut out all others.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::acceptor;
use crate::runtime::io::unless;
use crate::runtime::io::{Permit, Semaphore, oneshot};
use crate::shard::Shard;

pub struct PreAuthLimit {
    name: &'static str,
    capacity: usize,
    places: Semaphore,
    /// Oldest first. Dropping a sender ends its connection.
    guests: Vec<(SocketAddr, oneshot::Sender<()>)>,
}

pub struct Place {
    permit: Permit,
    dismissed: oneshot::Receiver<()>,
}

impl PreAuthLimit {
    /// One address may have half of `capacity`.
    pub fn new(name: &'static str, capacity: usize) -> Self {
        let capacity = capacity.max(2);
        Self { name, capacity, places: Semaphore::new(capacity), guests: Vec::new() }
    }

    /// Makes room by closing the oldest connection of the address that has the most.
    pub async fn enter(&mut self, shard: &Shard, peer: SocketAddr) -> Place {
        self.guests.retain(|(_, guest)| !guest.is_canceled());
        let mut counts = BTreeMap::<_, usize>::new();
        self.guests.iter().for_each(|(guest, _)| *counts.entry(guest.ip()).or_default() += 1);
        let (most, share) = (counts.values().max(), self.capacity / 2);
        let leaving = if counts.get(&peer.ip()) == Some(&share) {
            self.guests.iter().position(|(guest, _)| guest.ip() == peer.ip()).map(|at| (at, share))
        } else if self.guests.len() == self.capacity {
            let oldest = self.guests.iter().position(|(guest, _)| counts.get(&guest.ip()) == most);
            oldest.map(|at| (at, self.capacity))
        } else {
            None
        };
        if let Some((at, limit)) = leaving {
            acceptor::note_refusal(shard, self.guests.remove(at).0, self.name, limit);
        }
        // One that was dismissed has its descriptor until its task has run.
        let permit = self.places.acquire(1).await;
        let (dismiss, dismissed) = oneshot::channel();
        self.guests.push((peer, dismiss));
        Place { permit, dismissed }
    }
}

impl Place {
    /// `None` if the place went to a newcomer first.
    pub async fn keep_for<T>(self, work: impl Future<Output = T>) -> Option<T> {
        let outcome = unless(self.dismissed, work).await;
        drop(self.permit);
        outcome
    }
}
