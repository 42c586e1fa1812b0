//! When each broker was last heard from. Only the acting controller knows, and nothing of it is stored.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::cluster::metadata::{BrokerState, Image};
use crate::protocol::types::NodeId;

pub struct Sessions {
    timeout: Duration,
    heard_at: BTreeMap<NodeId, Instant>,
    checked_at: Instant,
}

impl Sessions {
    pub fn new(timeout: Duration, image: &Image, now: Instant) -> Self {
        Self { timeout, heard_at: image.brokers().map(|broker| (broker.id, now)).collect(), checked_at: now }
    }

    pub fn renew(&mut self, node: NodeId, now: Instant) {
        self.heard_at.insert(node, now);
    }

    pub fn backdate(&mut self, node: NodeId, since: Instant) {
        self.heard_at.entry(node).and_modify(|heard_at| *heard_at = since.min(*heard_at));
    }

    pub fn is_live(&self, node: NodeId, now: Instant) -> bool {
        self.heard_at.get(&node).is_some_and(|heard_at| now.duration_since(*heard_at) < self.timeout)
    }

    /// The brokers to fence.
    pub fn expire(&mut self, image: &Image, now: Instant) -> Vec<NodeId> {
        // A controller that stood still could hear nobody, so one pause costs at most half a session.
        let excused = now.duration_since(self.checked_at).saturating_sub(self.timeout / 2);
        self.checked_at = now;
        self.heard_at.retain(|node, heard_at| {
            *heard_at = now.min(*heard_at + excused);
            image.broker(*node).is_some()
        });
        // The only broker is this process.
        if image.brokers().nth(1).is_none() {
            return Vec::new();
        }
        let unfenced = image.brokers().filter(|broker| broker.state != BrokerState::Fenced);
        unfenced.map(|broker| broker.id).filter(|node| !self.is_live(*node, now)).collect()
    }
}
