//! A broker's life: registration, heartbeats, a clean stop, fencing, and its vote.

use std::collections::BTreeSet;
use std::time::Instant;

use super::draft::Draft;
use super::partition::Partition;
use super::sessions::Sessions;
use super::{Refused, Registration};
use crate::cluster::metadata::{Broker, BrokerState, Command, Part, ReplicaDefaults};
use crate::config::Durability;
use crate::protocol::types::{ErrorCode, NodeId};

/// What went with a node's previous process.
#[derive(Clone, Copy, PartialEq)]
enum Lost {
    Nothing,
    /// With the defaults by which that process wrote.
    PageCache(ReplicaDefaults),
    Disk,
}

impl Draft<'_> {
    pub fn register(
        &mut self,
        new: Registration,
        sessions: &mut Sessions,
        now: Instant,
    ) -> Result<(), Refused> {
        let Registration {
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
            return Err(Refused::new(ErrorCode::InvalidRequest, format!("the node id {node} is negative")));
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
                    return Err(Refused::new(ErrorCode::DuplicateBrokerRegistration, message));
                }
                Lost::Disk
            }
            Some(old) if old.boot != boot && !stopped_cleanly => Lost::PageCache(old.defaults),
            _ => Lost::Nothing,
        };
        sessions.renew(node, now);
        let (epoch, state) = (self.image.version(), BrokerState::Active);
        self.push(Command::SetBroker(Broker {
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
        self.edit_all(|partition| partition.restarted(node, lost));
        Ok(())
    }

    pub fn heartbeat(
        &mut self,
        node: NodeId,
        incarnation: u128,
        state: BrokerState,
        sessions: &mut Sessions,
        now: Instant,
    ) -> Result<(), Refused> {
        self.change_state(node, incarnation, state, |from| from != BrokerState::Stopping)?;
        sessions.renew(node, now);
        Ok(())
    }

    pub fn stop(&mut self, node: NodeId, incarnation: u128) -> Result<(), Refused> {
        self.change_state(node, incarnation, BrokerState::Stopping, |from| from != BrokerState::Fenced)
    }

    /// The caller settles the partitions.
    pub fn fence(&mut self, nodes: &[NodeId]) {
        for node in nodes {
            if let Some(broker) = self.image.broker(*node).cloned() {
                tracing::warn!("node {node} has been silent for a whole session, and is fenced");
                self.push(Command::SetBroker(Broker { state: BrokerState::Fenced, ..broker }));
            }
        }
    }

    pub fn forget_unused_brokers(&mut self) {
        let fenced = self.image.brokers().filter(|broker| broker.state == BrokerState::Fenced);
        let mut unused: BTreeSet<_> =
            fenced.map(|broker| broker.id).filter(|node| !self.image.voters().contains(node)).collect();
        self.flush();
        unused.retain(|node| self.image.count_of(*node, Part::Holder) == 0);
        unused.into_iter().for_each(|node| self.push(Command::RemoveBroker(node)));
    }

    pub fn add_voter(&mut self, node: NodeId) -> Result<(), Refused> {
        if self.image.voters().contains(&node) {
            return Ok(());
        }
        if self.image.broker(node).is_none_or(|broker| !broker.is_active()) {
            let message = format!("node {node} is not a running broker of this cluster. Start it first");
            return Err(Refused::new(ErrorCode::BrokerIdNotRegistered, message));
        }
        self.try_push(Command::SetVoters(self.image.voters().iter().copied().chain([node]).collect()))
    }

    pub fn remove_voter(&mut self, node: NodeId) -> Result<(), Refused> {
        if !self.image.voters().contains(&node) {
            return Err(Refused::new(ErrorCode::VoterNotFound, format!("node {node} is not a voter")));
        }
        let rest: Vec<_> = self.image.voters().iter().copied().filter(|voter| *voter != node).collect();
        let brokers = rest.iter().filter_map(|voter| self.image.broker(*voter));
        let running = brokers.filter(|broker| broker.is_active()).count();
        if !rest.is_empty() && running * 2 <= rest.len() {
            let message = format!(
                "without node {node}, {running} of {} voters would be running, which is no majority",
                rest.len()
            );
            return Err(Refused::new(ErrorCode::InvalidRequest, message));
        }
        self.try_push(Command::SetVoters(rest))
    }

    pub fn registered(&self, node: NodeId, incarnation: u128) -> Result<&Broker, Refused> {
        self.image.broker(node).filter(|broker| broker.incarnation == incarnation).ok_or_else(|| {
            Refused::new(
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
    ) -> Result<(), Refused> {
        let broker = self.registered(node, incarnation)?;
        if broker.state != to && may_leave(broker.state) {
            self.try_push(Command::SetBroker(Broker { state: to, ..broker.clone() }))?;
            self.settle_all();
        }
        Ok(())
    }
}

impl Partition<'_> {
    fn restarted(&mut self, node: NodeId, lost: Lost) {
        match lost {
            Lost::Disk => {
                self.forfeit(node);
                self.state.last_known.retain(|each| *each != node);
            }
            // Whatever a sole replica has left is all there is, and it has no follower to tell.
            _ if self.state.replicas == [node] => {}
            Lost::PageCache(old) if self.topic.durability(&self.config_under(old)) == Durability::Write => {
                if self.forfeit(node) {
                    self.state.last_known.push(node);
                }
            }
            Lost::PageCache(_) | Lost::Nothing => self.leave_isr(&[node]),
        }
    }
}
