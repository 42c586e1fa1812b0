//! The broker lifecycle: registration, heartbeats, controlled shutdown and fencing. Also adds and removes
//! voters.

use std::collections::BTreeSet;
use std::time::Instant;

use super::draft::MetadataDraft;
use super::partition_change::PartitionChange;
use super::sessions::BrokerSessions;
use super::{BrokerRegistration, ControllerError};
use crate::cluster::metadata::{
    Broker, BrokerState, CONTROLLER_ONLY_HOST, MetadataCommand, PartitionState, ReplicaDefaults, ReplicaRole,
};
use crate::config::Durability;
use crate::protocol::types::{ErrorCode, NodeId};

/// The data that a node may have lost since its previous registration.
#[derive(Clone, Copy, PartialEq)]
enum DataLoss {
    Nothing,
    /// Unsynced writes. Holds the previous process's defaults, which say whether it synced its writes.
    PageCache(ReplicaDefaults),
    Disk,
}

impl MetadataDraft<'_> {
    pub fn register(
        &mut self,
        new: BrokerRegistration,
        sessions: &mut BrokerSessions,
        now: Instant,
    ) -> Result<(), ControllerError> {
        let BrokerRegistration {
            node,
            incarnation,
            disk,
            boot,
            stopped_cleanly,
            client,
            listeners,
            peer,
            rack,
            defaults,
        } = new;
        if node.0 < 0 {
            return Err(ControllerError::new(
                ErrorCode::InvalidRequest,
                format!("the node id {node} is negative"),
            ));
        }
        if client.host == CONTROLLER_ONLY_HOST
            && self.image.replica_count(node, ReplicaRole::CurrentReplica) > 0
        {
            let message = format!(
                "node {node} holds replicas, so process.roles needs broker until they are moved away"
            );
            return Err(ControllerError::new(ErrorCode::InvalidRequest, message));
        }
        let lost = match self.image.broker(node) {
            Some(old) if old.incarnation == incarnation => {
                return self.heartbeat(node, incarnation, BrokerState::Active, sessions, now);
            }
            Some(old) if old.disk != disk => {
                if old.state != BrokerState::Fenced && sessions.is_live(node, now) {
                    let message = format!(
                        "node {node} is running with another data directory, at {:?}. Stop it, or choose another node.id",
                        old.client.to_string()
                    );
                    return Err(ControllerError::new(ErrorCode::DuplicateBrokerRegistration, message));
                }
                DataLoss::Disk
            }
            Some(old) if old.boot != boot && !stopped_cleanly => DataLoss::PageCache(old.defaults),
            _ => DataLoss::Nothing,
        };
        sessions.renew(node, now);
        if self.image.broker(node).is_some() && self.image.brokers().nth(1).is_some() {
            self.log_ends.note_start(node, now);
        }
        let (epoch, state) = (self.image.version(), BrokerState::Active);
        self.push(MetadataCommand::SetBroker(Broker {
            id: node,
            epoch,
            incarnation,
            disk,
            boot,
            client,
            listeners,
            peer,
            rack,
            state,
            defaults,
        }));
        self.edit_all(|partition| partition.on_broker_restart(node, lost));
        Ok(())
    }

    pub fn heartbeat(
        &mut self,
        node: NodeId,
        incarnation: u128,
        state: BrokerState,
        sessions: &mut BrokerSessions,
        now: Instant,
    ) -> Result<(), ControllerError> {
        self.change_state(node, incarnation, state, |from| from != BrokerState::Stopping)?;
        sessions.renew(node, now);
        Ok(())
    }

    pub fn start_controlled_shutdown(
        &mut self,
        node: NodeId,
        incarnation: u128,
    ) -> Result<(), ControllerError> {
        self.change_state(node, incarnation, BrokerState::Stopping, |from| from != BrokerState::Fenced)
    }

    /// The caller must reconcile the partitions afterwards.
    pub fn fence(&mut self, nodes: &[NodeId]) {
        for node in nodes {
            if let Some(broker) = self.image.broker(*node).cloned() {
                tracing::warn!(
                    "node {node} sent no heartbeat within broker.session.timeout.ms, and is fenced"
                );
                self.push(MetadataCommand::SetBroker(Broker { state: BrokerState::Fenced, ..broker }));
            }
        }
    }

    /// Removes the fenced brokers that hold no replica and are not voters.
    pub fn remove_unused_brokers(&mut self) {
        let fenced = self.image.brokers().filter(|broker| broker.state == BrokerState::Fenced);
        let mut unused: BTreeSet<_> =
            fenced.map(|broker| broker.id).filter(|node| !self.image.voters().contains(node)).collect();
        self.flush();
        unused.retain(|node| self.image.replica_count(*node, ReplicaRole::CurrentReplica) == 0);
        unused.into_iter().for_each(|node| self.push(MetadataCommand::RemoveBroker(node)));
    }

    pub fn add_voter(&mut self, node: NodeId) -> Result<(), ControllerError> {
        if self.image.voters().contains(&node) {
            return Ok(());
        }
        if self.image.broker(node).is_none_or(|broker| !broker.is_active()) {
            let message = format!("node {node} is not a running broker of this cluster. Start it first");
            return Err(ControllerError::new(ErrorCode::BrokerIdNotRegistered, message));
        }
        self.try_push(MetadataCommand::SetVoters(self.image.voters().iter().copied().chain([node]).collect()))
    }

    pub fn remove_voter(&mut self, node: NodeId) -> Result<(), ControllerError> {
        if !self.image.voters().contains(&node) {
            return Err(ControllerError::new(
                ErrorCode::VoterNotFound,
                format!("node {node} is not a voter"),
            ));
        }
        let rest: Vec<_> = self.image.voters().iter().copied().filter(|voter| *voter != node).collect();
        let brokers = rest.iter().filter_map(|voter| self.image.broker(*voter));
        let running = brokers.filter(|broker| broker.is_active()).count();
        if !rest.is_empty() && running * 2 <= rest.len() {
            let message = format!(
                "without node {node}, {running} of {} voters would be running, which is not a majority",
                rest.len()
            );
            return Err(ControllerError::new(ErrorCode::InvalidRequest, message));
        }
        self.try_push(MetadataCommand::SetVoters(rest))
    }

    pub fn registered_broker(&self, node: NodeId, incarnation: u128) -> Result<&Broker, ControllerError> {
        self.image.broker(node).filter(|broker| broker.incarnation == incarnation).ok_or_else(|| {
            ControllerError::new(
                ErrorCode::StaleBrokerEpoch,
                format!("this process of node {node} is not registered"),
            )
        })
    }

    fn change_state(
        &mut self,
        node: NodeId,
        incarnation: u128,
        to: BrokerState,
        may_leave: impl Fn(BrokerState) -> bool,
    ) -> Result<(), ControllerError> {
        let broker = self.registered_broker(node, incarnation)?;
        if broker.state != to && may_leave(broker.state) {
            self.try_push(MetadataCommand::SetBroker(Broker { state: to, ..broker.clone() }))?;
            self.reconcile_all();
        }
        Ok(())
    }
}

impl PartitionChange<'_> {
    fn on_broker_restart(&mut self, node: NodeId, lost: DataLoss) {
        let may_have_lost_tail = matches!(lost, DataLoss::PageCache(old)
            if self.topic.durability(&self.config_with_defaults(old)) == Durability::Write);
        match lost {
            DataLoss::Disk => {
                self.remove_from_isr_and_elr(node);
                let PartitionState { isr, eligible, last_known, last_known_behind, .. } = &mut self.state;
                last_known.retain(|each| *each != node);
                // Those lack acknowledged records, so that only an unclean election may choose them.
                if isr.is_empty()
                    && eligible.is_empty()
                    && last_known.iter().all(|it| last_known_behind.contains(it))
                {
                    last_known.clear();
                }
            }
            // A sole replica keeps leading. A new epoch tells its readers where offsets may have been used again.
            _ if self.state.replicas == [node] => {
                self.raises_leader_epoch |= may_have_lost_tail && self.state.leader.is_some();
            }
            _ if may_have_lost_tail => {
                if self.remove_from_isr_and_elr(node) {
                    self.state.last_known.push(node);
                }
            }
            DataLoss::PageCache(_) | DataLoss::Nothing => self.remove_from_isr(&[node]),
        }
    }
}
