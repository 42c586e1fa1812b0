//! Broker sessions: the time of each broker's last heartbeat. Only the active controller has them, and they
//! are not stored.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::cluster::metadata::{BrokerState, Image};
use crate::protocol::types::NodeId;

pub struct BrokerSessions {
    timeout: Duration,
    last_heartbeat: BTreeMap<NodeId, Instant>,
    checked_at: Instant,
}

impl BrokerSessions {
    pub fn new(timeout: Duration, image: &Image, now: Instant) -> Self {
        Self {
            timeout,
            last_heartbeat: image.brokers().map(|broker| (broker.id, now)).collect(),
            checked_at: now,
        }
    }

    pub fn renew(&mut self, node: NodeId, now: Instant) {
        self.last_heartbeat.insert(node, now);
    }

    pub fn backdate(&mut self, node: NodeId, since: Instant) {
        self.last_heartbeat
            .entry(node)
            .and_modify(|last_heartbeat| *last_heartbeat = since.min(*last_heartbeat));
    }

    pub fn is_live(&self, node: NodeId, now: Instant) -> bool {
        self.last_heartbeat
            .get(&node)
            .is_some_and(|last_heartbeat| now.duration_since(*last_heartbeat) < self.timeout)
    }

    /// Returns the brokers to fence.
    pub fn expire(&mut self, image: &Image, now: Instant) -> Vec<NodeId> {
        // A paused controller receives no heartbeats, so one pause counts for at most half a session timeout.
        let paused_for = now.duration_since(self.checked_at).saturating_sub(self.timeout / 2);
        self.checked_at = now;
        self.last_heartbeat.retain(|node, last_heartbeat| {
            *last_heartbeat = now.min(*last_heartbeat + paused_for);
            image.broker(*node).is_some()
        });
        // A sole broker is this process itself, so it is never fenced.
        if image.brokers().nth(1).is_none() {
            return Vec::new();
        }
        let unfenced = image.brokers().filter(|broker| broker.state != BrokerState::Fenced);
        unfenced.map(|broker| broker.id).filter(|node| !self.is_live(*node, now)).collect()
    }
}
