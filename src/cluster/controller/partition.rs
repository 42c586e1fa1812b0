//! The rules that hold for a partition after every change.
//!
//! Each replica in the ISR or among the eligible holds everything below the high watermark. That works
//! because the high watermark stands still while the ISR is below its minimum.

use super::elections::LogEnds;
use crate::cluster::metadata::{BrokerState, Image, PartitionState, ReplicaDefaults, Topic};
use crate::config::TopicConfig;
use crate::protocol::types::{NodeId, PartitionKey};

/// A partition that is being changed, with all that its rules depend on.
pub struct Partition<'a> {
    pub key: PartitionKey,
    pub topic: &'a Topic,
    /// By the controller's defaults, which need not be the replicas'.
    pub config: &'a TopicConfig,
    pub image: &'a Image,
    pub log_ends: &'a LogEnds,
    pub state: PartitionState,
    pub raises_leader_epoch: bool,
}

impl Partition<'_> {
    pub fn is_active(&self, node: NodeId) -> bool {
        self.broker_is(node, BrokerState::Active)
    }

    pub fn config_under(&self, defaults: ReplicaDefaults) -> TopicConfig {
        defaults.apply(&self.topic.settings, self.image.policy(), *self.config)
    }

    /// By the leader's own minimum, since it is the leader that moves the high watermark.
    pub fn has_min_isr(&self) -> bool {
        let leader = self.state.leader.and_then(|node| self.image.broker(node));
        leader.is_some_and(|it| self.state.isr.len() >= self.state.min_isr(&self.config_under(it.defaults)))
    }

    pub fn set_leader(&mut self, leader: Option<NodeId>) {
        self.raises_leader_epoch |= self.state.leader != leader;
        self.state.leader = leader;
    }

    /// Those who leave become eligible, until `settle` finds that enough are left.
    pub fn leave_isr(&mut self, leaving: &[NodeId]) {
        let state = &mut self.state;
        let mut left: Vec<_> = state.isr.extract_if(.., |node| leaving.contains(node)).collect();
        // The latest to leave has the most records beyond the high watermark, so it comes first.
        left.sort_by_key(|node| Some(*node) != state.leader);
        state.eligible.splice(..0, left);
        if state.leader.is_some_and(|leader| leaving.contains(&leader)) {
            self.set_leader(None);
        }
    }

    /// Ends the node's place in the ISR and its eligibility. Tells whether it had either.
    pub fn forfeit(&mut self, node: NodeId) -> bool {
        self.leave_isr(&[node]);
        self.state.eligible.extract_if(.., |each| *each == node).count() > 0
    }

    /// Takes those out of the ISR who cannot stay, fills a vacant leadership, and ends eligibility once
    /// the ISR has its minimum.
    pub fn settle(&mut self) {
        // A stopping or degraded leader goes on for as long as nobody can take over. A degraded one cannot
        // bring an eligible replica into the ISR, so it gives way to that too.
        let is_degraded = self.state.leader.is_some_and(|node| self.broker_is(node, BrokerState::Degraded));
        let mut successors = self.state.isr.iter().chain(self.state.eligible.iter().filter(|_| is_degraded));
        let has_successor = successors.any(|node| self.is_active(*node));
        let must_leave = |node: &NodeId| {
            self.broker_is(*node, BrokerState::Fenced) || (has_successor && !self.is_active(*node))
        };
        let leaving: Vec<_> = self.state.isr.iter().copied().filter(must_leave).collect();
        self.leave_isr(&leaving);
        if self.state.leader.is_none() {
            self.elect();
        }
        if self.has_min_isr() {
            self.state.eligible.clear();
            // The ISR moves on without them, so no election need wait for their return.
            let awaited = self.state.last_known.iter().copied().filter(|node| self.is_active(*node));
            self.state.last_known = awaited.collect();
            self.state.outpaced = self.state.last_known.clone();
        }
        self.state.outpaced.retain(|node| self.state.last_known.contains(node));
    }

    pub fn broker_is(&self, node: NodeId, state: BrokerState) -> bool {
        self.image.broker(node).is_some_and(|broker| broker.state == state)
    }
}
