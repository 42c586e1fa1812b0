//! Limits the number of short-lived connections from clients that may not have authenticated.
//!
//! A new connection is always admitted, and evicts an old one if necessary. Otherwise idle connections could
//! lock out all other clients.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::acceptor;
use crate::runtime::io::{Permit, Semaphore, oneshot, unless};
use crate::shard::Shard;

pub struct PreAuthLimit {
    name: &'static str,
    capacity: usize,
    slots: Semaphore,
    /// Oldest first. Dropping a sender ends its connection.
    connections: Vec<(SocketAddr, oneshot::Sender<()>)>,
}

pub struct PreAuthSlot {
    permit: Permit,
    evicted: oneshot::Receiver<()>,
}

impl PreAuthLimit {
    /// One address may have half of `capacity`.
    pub fn new(name: &'static str, capacity: usize) -> Self {
        let capacity = capacity.max(2);
        Self { name, capacity, slots: Semaphore::new(capacity), connections: Vec::new() }
    }

    /// Admits a connection. If its address has used its share, evicts that address's oldest connection.
    /// Otherwise, if all slots are taken, evicts the oldest connection of the address that has the most.
    pub async fn enter(&mut self, shard: &Shard, peer: SocketAddr) -> PreAuthSlot {
        self.connections.retain(|(_, connection)| !connection.is_canceled());
        let mut counts = BTreeMap::<_, usize>::new();
        self.connections.iter().for_each(|(connection, _)| *counts.entry(connection.ip()).or_default() += 1);
        let (most, share) = (counts.values().max(), self.capacity / 2);
        let victim = if counts.get(&peer.ip()) == Some(&share) {
            self.connections
                .iter()
                .position(|(connection, _)| connection.ip() == peer.ip())
                .map(|at| (at, share))
        } else if self.connections.len() == self.capacity {
            let oldest =
                self.connections.iter().position(|(connection, _)| counts.get(&connection.ip()) == most);
            oldest.map(|at| (at, self.capacity))
        } else {
            None
        };
        if let Some((at, limit)) = victim {
            acceptor::report_refused(shard, self.connections.remove(at).0, self.name, limit);
        }
        // An evicted connection keeps its descriptor until its task has run, so wait for that.
        let permit = self.slots.acquire(1).await;
        let (evict, evicted) = oneshot::channel();
        self.connections.push((peer, evict));
        PreAuthSlot { permit, evicted }
    }
}

impl PreAuthSlot {
    /// Runs `work` while holding the slot. Returns `None` if the connection is evicted first.
    pub async fn hold_during<T>(self, work: impl Future<Output = T>) -> Option<T> {
        let outcome = unless(self.evicted, work).await;
        drop(self.permit);
        outcome
    }
}
