//! Changes to the ISR that nodes ask for: a leader's, and those of a replica that found damage.

use std::collections::BTreeSet;

use super::draft::Draft;
use super::partition::Partition;
use super::{IsrChange, Refused};
use crate::protocol::types::{ErrorCode, NodeId, PartitionKey};

impl Draft<'_> {
    pub fn alter_isr(
        &mut self,
        node: NodeId,
        broker_epoch: u64,
        changes: &[IsrChange],
    ) -> Result<Vec<Result<(), Refused>>, Refused> {
        if self.image.broker(node).is_none_or(|broker| broker.epoch != broker_epoch) {
            let message = format!("node {node} is not registered with epoch {broker_epoch}");
            return Err(Refused::new(ErrorCode::StaleBrokerEpoch, message));
        }
        Ok(changes.iter().map(|change| self.edit(change.key, |it| it.alter_isr(node, change))).collect())
    }

    pub fn damaged(&mut self, node: NodeId, incarnation: u128, keys: &[PartitionKey]) -> Result<(), Refused> {
        self.registered(node, incarnation)?;
        keys.iter().for_each(|key| self.log_ends.forget(*key, node));
        self.edit_each(keys.iter().copied(), |partition| partition.damaged(node));
        Ok(())
    }
}

impl Partition<'_> {
    fn alter_isr(&mut self, leader: NodeId, change: &IsrChange) -> Result<(), Refused> {
        self.check_change(leader, change)?;
        let isr: Vec<_> = change.isr.iter().map(|(node, _)| *node).collect();
        let leaving: Vec<_> = self.state.isr.iter().copied().filter(|node| !isr.contains(node)).collect();
        self.leave_isr(&leaving);
        self.state.eligible.retain(|node| !isr.contains(node));
        self.state.last_known.retain(|node| !isr.contains(node));
        self.state.isr = isr;
        if self.has_min_isr() {
            self.state.last_known.clear();
        }
        // Even if the set is the same: the leader waits for a newer state, and older requests must fail.
        self.state.epoch = self.state.epoch.wrapping_add(1);
        Ok(())
    }

    fn check_change(&self, leader: NodeId, change: &IsrChange) -> Result<(), Refused> {
        let state = &self.state;
        if (state.leader, state.leader_epoch) != (Some(leader), change.leader_epoch) {
            let message =
                format!("node {leader} is not the leader of the present epoch, {}", state.leader_epoch);
            return Err(Refused::new(ErrorCode::FencedLeaderEpoch, message));
        }
        if change.epoch != state.epoch {
            let message = format!("the partition's epoch is {}, not {}", state.epoch, change.epoch);
            return Err(Refused::new(ErrorCode::InvalidUpdateVersion, message));
        }
        let members: BTreeSet<_> =
            change.isr.iter().map(|(node, _)| *node).filter(|node| state.replicas.contains(node)).collect();
        if members.len() < change.isr.len() || !members.contains(&leader) {
            let message = "an ISR holds the leader, and only replicas, each once";
            return Err(Refused::new(ErrorCode::InvalidRequest, message));
        }
        // A member that restarted has left the ISR, so only those who join can have a stale epoch.
        for &(node, epoch) in change.isr.iter().filter(|(node, _)| !state.isr.contains(node)) {
            if !self.is_active(node) || self.image.broker(node).is_some_and(|broker| broker.epoch != epoch) {
                let message =
                    format!("node {node} is fenced or stopping, or has restarted since it caught up");
                return Err(Refused::new(ErrorCode::IneligibleReplica, message));
            }
        }
        Ok(())
    }

    fn damaged(&mut self, node: NodeId) {
        if !self.state.replicas.contains(&node) {
            return;
        }
        // The leader must forget how far this replica had come, or it might admit it on that ground.
        self.raises_leader_epoch |= self.state.leader.is_some();
        let had_everything = self.forfeit(node);
        let state = &mut self.state;
        // Unless the operator allows a loss, it gives way only to one that was sent every acknowledged record.
        let can_stand_in = |other: &NodeId| {
            *other != node && (self.config.unclean_election || !state.outpaced.contains(other))
        };
        if !state.isr.is_empty() || !state.eligible.is_empty() || state.last_known.iter().any(can_stand_in) {
            state.last_known.retain(|each| *each != node);
        } else if had_everything {
            state.last_known.push(node);
        }
    }
}
