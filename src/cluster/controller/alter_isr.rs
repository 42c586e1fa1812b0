//! Commits the ISR changes that nodes request: a leader expands or shrinks its ISR, or a replica reports that
//! its log is damaged. The leader's side is `replication::isr`.

use std::collections::BTreeSet;

use super::draft::MetadataDraft;
use super::partition_change::PartitionChange;
use super::{ControllerError, IsrChange};
use crate::protocol::types::{ErrorCode, NodeId, PartitionKey};

impl MetadataDraft<'_> {
    pub fn alter_isr(
        &mut self,
        node: NodeId,
        broker_epoch: u64,
        changes: &[IsrChange],
    ) -> Result<Vec<Result<(), ControllerError>>, ControllerError> {
        if self.image.broker(node).is_none_or(|broker| broker.epoch != broker_epoch) {
            let message = format!("node {node} is not registered with epoch {broker_epoch}");
            return Err(ControllerError::new(ErrorCode::StaleBrokerEpoch, message));
        }
        Ok(changes.iter().map(|change| self.edit(change.key, |it| it.alter_isr(node, change))).collect())
    }

    pub fn on_replica_damaged(
        &mut self,
        node: NodeId,
        incarnation: u128,
        keys: &[PartitionKey],
    ) -> Result<(), ControllerError> {
        self.registered_broker(node, incarnation)?;
        keys.iter().for_each(|key| self.log_ends.remove(*key, node));
        self.edit_each(keys.iter().copied(), |partition| partition.on_replica_damaged(node));
        Ok(())
    }
}

impl PartitionChange<'_> {
    fn alter_isr(&mut self, leader: NodeId, change: &IsrChange) -> Result<(), ControllerError> {
        self.validate_isr_change(leader, change)?;
        let isr: Vec<_> = change.isr.iter().map(|(node, _)| *node).collect();
        let leaving: Vec<_> = self.state.isr.iter().copied().filter(|node| !isr.contains(node)).collect();
        self.remove_from_isr(&leaving);
        self.state.eligible.retain(|node| !isr.contains(node));
        self.state.last_known.retain(|node| !isr.contains(node));
        self.state.isr = isr;
        if self.has_min_isr() {
            self.state.last_known.clear();
        }
        // The partition epoch rises even if the ISR is unchanged: the leader waits for a newer state, and
        // older requests must fail.
        self.state.epoch = self.state.epoch.wrapping_add(1);
        Ok(())
    }

    fn validate_isr_change(&self, leader: NodeId, change: &IsrChange) -> Result<(), ControllerError> {
        let state = &self.state;
        if (state.leader, state.leader_epoch) != (Some(leader), change.leader_epoch) {
            let message = format!(
                "node {leader} is not the leader in the current leader epoch, {}",
                state.leader_epoch
            );
            return Err(ControllerError::new(ErrorCode::FencedLeaderEpoch, message));
        }
        if change.partition_epoch != state.epoch {
            let message = format!("the partition epoch is {}, not {}", state.epoch, change.partition_epoch);
            return Err(ControllerError::new(ErrorCode::InvalidUpdateVersion, message));
        }
        let members: BTreeSet<_> =
            change.isr.iter().map(|(node, _)| *node).filter(|node| state.replicas.contains(node)).collect();
        if members.len() < change.isr.len() || !members.contains(&leader) {
            let message =
                "an ISR must include the leader, and may list only the partition's replicas, each once";
            return Err(ControllerError::new(ErrorCode::InvalidRequest, message));
        }
        // A member that restarted has already left the ISR, so only joining replicas can have a stale broker
        // epoch.
        for &(node, epoch) in change.isr.iter().filter(|(node, _)| !state.isr.contains(node)) {
            if !self.is_active(node) || self.image.broker(node).is_some_and(|broker| broker.epoch != epoch) {
                let message =
                    format!("node {node} is fenced or stopping, or has restarted since it caught up");
                return Err(ControllerError::new(ErrorCode::IneligibleReplica, message));
            }
        }
        Ok(())
    }

    fn on_replica_damaged(&mut self, node: NodeId) {
        if !self.state.replicas.contains(&node) {
            return;
        }
        // A new leader epoch makes the leader forget this replica's old log end, which could otherwise get
        // the replica back into the ISR.
        self.raises_leader_epoch |= self.state.leader.is_some();
        let had_everything = self.remove_from_isr_and_elr(node);
        let state = &mut self.state;
        // Unless unclean elections are allowed, only a replica that was sent every acknowledged record can
        // replace the damaged one.
        let can_replace = |other: &NodeId| {
            *other != node && (self.config.unclean_election || !state.last_known_behind.contains(other))
        };
        if !state.isr.is_empty() || !state.eligible.is_empty() || state.last_known.iter().any(can_replace) {
            state.last_known.retain(|each| *each != node);
        } else if had_everything {
            state.last_known.push(node);
        }
    }
}
