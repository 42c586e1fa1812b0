//! A change to one partition's state, and the invariants that are restored after every change.
//!
//! Every replica in the ISR or among the eligible leader replicas holds all records below the high watermark.
//! This holds because the high watermark does not advance while the ISR is below its minimum size.

use super::log_ends::LogEndReports;
use crate::cluster::metadata::{BrokerState, Image, PartitionState, ReplicaDefaults, Topic};
use crate::config::TopicConfig;
use crate::protocol::types::{NodeId, PartitionKey};

/// A partition's state while it is being changed, with everything that the decisions depend on.
pub struct PartitionChange<'a> {
    pub key: PartitionKey,
    pub topic: &'a Topic,
    /// Resolved with the controller's defaults, which may differ from those of the replicas' nodes.
    pub config: &'a TopicConfig,
    pub image: &'a Image,
    pub log_ends: &'a LogEndReports,
    pub state: PartitionState,
    pub raises_leader_epoch: bool,
}

impl PartitionChange<'_> {
    pub fn is_active(&self, node: NodeId) -> bool {
        self.broker_is(node, BrokerState::Active)
    }

    pub fn config_with_defaults(&self, defaults: ReplicaDefaults) -> TopicConfig {
        defaults.apply(&self.topic.settings, self.image.policy(), *self.config)
    }

    /// Uses the leader's own `min.insync.replicas`, since the leader advances the high watermark.
    pub fn has_min_isr(&self) -> bool {
        let leader = self.state.leader.and_then(|node| self.image.broker(node));
        leader.is_some_and(|it| {
            self.state.isr.len() >= self.state.min_isr(&self.config_with_defaults(it.defaults))
        })
    }

    pub fn set_leader(&mut self, leader: Option<NodeId>) {
        self.raises_leader_epoch |= self.state.leader != leader;
        self.state.leader = leader;
    }

    /// The removed replicas become eligible leader replicas, until `reconcile` finds the ISR at its minimum
    /// size.
    pub fn remove_from_isr(&mut self, leaving: &[NodeId]) {
        let state = &mut self.state;
        let mut left: Vec<_> = state.isr.extract_if(.., |node| leaving.contains(node)).collect();
        // The last replica to leave has the most records beyond the high watermark, so it is listed first.
        left.sort_by_key(|node| Some(*node) != state.leader);
        state.eligible.splice(..0, left);
        if state.leader.is_some_and(|leader| leaving.contains(&leader)) {
            self.set_leader(None);
        }
    }

    /// Returns whether the node was in the ISR or eligible.
    pub fn remove_from_isr_and_elr(&mut self, node: NodeId) -> bool {
        self.remove_from_isr(&[node]);
        self.state.eligible.extract_if(.., |each| *each == node).count() > 0
    }

    /// Removes unavailable brokers from the ISR, elects a leader if there is none, and clears the eligible
    /// leader replicas once the ISR has its minimum size.
    pub fn reconcile(&mut self) {
        // A stopping or degraded leader stays until another replica can take over. A degraded leader cannot
        // expand the ISR, so an eligible replica may take over from it too.
        let is_degraded = self.state.leader.is_some_and(|node| self.broker_is(node, BrokerState::Degraded));
        let mut successors = self.state.isr.iter().chain(self.state.eligible.iter().filter(|_| is_degraded));
        let has_successor = successors.any(|node| self.is_active(*node));
        let must_leave = |node: &NodeId| {
            self.broker_is(*node, BrokerState::Fenced) || (has_successor && !self.is_active(*node))
        };
        let leaving: Vec<_> = self.state.isr.iter().copied().filter(must_leave).collect();
        self.remove_from_isr(&leaving);
        if self.state.leader.is_none() {
            self.elect();
        }
        if self.has_min_isr() {
            self.state.eligible.clear();
            // The ISR commits records without the inactive replicas, so no election needs to wait for them.
            let awaited = self.state.last_known.iter().copied().filter(|node| self.is_active(*node));
            self.state.last_known = awaited.collect();
            self.state.last_known_behind = self.state.last_known.clone();
        }
        self.state.last_known_behind.retain(|node| self.state.last_known.contains(node));
    }

    pub fn broker_is(&self, node: NodeId, state: BrokerState) -> bool {
        self.image.broker(node).is_some_and(|broker| broker.state == state)
    }
}
