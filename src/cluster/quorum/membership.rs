//! Quorum membership: bootstrapping a cluster, admitting nodes, changing voters and transferring Raft
//! leadership.
//!
//! A node without a leader sends a membership request to every node that it knows. If all listed voters
//! report that they are empty, the one with the lowest id bootstraps a cluster. Otherwise the leader admits
//! the node as a learner, and changes Raft's membership to match the image's voters, one change at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raft::eraftpb::{ConfChange, ConfChangeType};

use super::applied_state::{DiskId, node_of};
use super::driver::{RaftDriver, new_raft};
use super::transport::{MembershipRequest, RaftMessage};
use super::{QuorumError, new_cluster_id};
use crate::protocol::types::NodeId;

const REQUEST_INTERVAL: Duration = Duration::from_millis(100);
/// A member that has been silent for this long counts as down. Membership requests expire after the same
/// time.
const MEMBER_TIMEOUT: Duration = Duration::from_secs(1);
/// A learner that is not a registered broker is removed after this much silence. It can always join again.
const LEARNER_TIMEOUT: Duration = Duration::from_secs(30);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// Limits transfers: if every disk is full, Raft leadership must stay somewhere long enough to commit a
/// deletion.
const FULL_DISK_TRANSFER_INTERVAL: Duration = Duration::from_secs(10);
const MAX_MEMBERSHIP_REQUESTS: usize = 1024;

impl RaftDriver {
    pub(super) fn record_contact(&mut self, disk: DiskId) {
        if self.raft.raft.prs().get(disk).is_some() {
            self.membership.last_heard.insert(disk, self.quorum.io.now());
        }
    }

    pub(super) fn request_membership(&mut self) {
        let (quorum, now) = (self.quorum.clone(), self.quorum.io.now());
        if self.leader().is_some()
            || self.state().is_sole_voter(quorum.disk)
            || now < self.membership.next_request
        {
            return;
        }
        self.membership.next_request = now + REQUEST_INTERVAL;
        let request = MembershipRequest {
            disk: quorum.disk,
            address: quorum.peer_address.clone(),
            bootstrap_voters: self.listed_voters().filter(|_| self.raft.store().is_empty()),
            is_forwarded: false,
        };
        let listed = quorum.config.voters.iter().filter(|(node, _)| *node != quorum.node_id());
        let known = self.state().voters.iter().filter(|&&disk| disk != quorum.disk);
        let addresses: BTreeSet<_> = listed
            .map(|(_, address)| address.clone())
            .chain(quorum.config.bootstrap_servers.iter().cloned())
            .chain(known.filter_map(|&disk| quorum.address_of(disk)))
            .collect();
        addresses.into_iter().for_each(|address| {
            quorum.send_to_address(address, RaftMessage::MembershipRequest(request.clone()))
        });
    }

    pub(super) fn on_membership_request(&mut self, request: MembershipRequest) {
        match self.leader().filter(|&leader| leader != self.quorum.disk) {
            Some(_) if request.is_forwarded => {}
            Some(leader) => self.quorum.send_to(
                leader,
                RaftMessage::MembershipRequest(MembershipRequest { is_forwarded: true, ..request }),
            ),
            None if self.membership.requests.len() >= MAX_MEMBERSHIP_REQUESTS
                || request.disk == raft::INVALID_ID => {}
            None => drop(self.membership.requests.insert(request.disk, (self.quorum.io.now(), request))),
        }
    }

    /// Bootstraps a new cluster, if this node has the lowest id of the listed voters and all of them are
    /// empty.
    pub(super) async fn maybe_bootstrap_cluster(&mut self) -> Result<(), QuorumError> {
        let (now, own) = (self.quorum.io.now(), (self.quorum.node_id(), self.quorum.disk));
        self.membership.requests.retain(|_, (at, _)| now - *at < MEMBER_TIMEOUT);
        if !self.raft.store().is_empty() || self.leader().is_some() {
            return Ok(());
        }
        let listed = self.listed_voters().unwrap_or_default();
        let agreeing = self
            .membership
            .requests
            .values()
            .filter(|(_, request)| request.bootstrap_voters.as_ref() == Some(&listed));
        let mut disks: BTreeMap<_, _> =
            agreeing.map(|(_, request)| (node_of(request.disk), request.disk)).chain([own]).collect();
        disks.retain(|node, _| listed.contains(node));
        if listed.first() != Some(&own.0) || disks.len() < listed.len() {
            if self.is_warning_due() {
                let condition = match self.quorum.config.bootstrap_servers.is_empty() {
                    true => "with the same --voters",
                    false => {
                        "and each of controller.quorum.bootstrap.servers is the advertised address of just one"
                    }
                };
                tracing::warn!(
                    "waiting to join a cluster. A new one forms once all its voters are up, {condition}"
                );
            }
            return Ok(());
        }
        let hard_state = self.raft.raft.hard_state();
        let mut storage = std::mem::take(self.raft.mut_store());
        storage.hard_state = hard_state;
        storage.format(new_cluster_id(&self.quorum.io), &Vec::from_iter(disks))?;
        self.raft = new_raft(storage)?;
        self.persist(None).await?;
        let _ = self.raft.campaign();
        Ok(())
    }

    /// On the leader, proposes the next change of Raft's membership, if one is due and none is under way.
    pub(super) fn reconcile_membership(&mut self) {
        if self.leading_term().is_none() {
            self.membership.leading_since = self.quorum.io.now();
            return;
        }
        let raft = &self.raft.raft;
        self.membership.last_heard.retain(|&disk, _| raft.prs().get(disk).is_some());
        if raft.has_pending_conf() || raft.lead_transferee.is_some() {
            return;
        }
        match self.next_admission().or_else(|| self.next_change()) {
            // A leader does not demote itself. It transfers leadership, and its successor demotes it.
            Some((_, disk)) if disk == self.quorum.disk => self.transfer_leadership(),
            Some((change_type, disk)) => {
                let change = ConfChange { change_type, node_id: disk, ..ConfChange::default() };
                if self.raft.propose_conf_change(Vec::new(), change).is_ok() {
                    let role = match change_type {
                        ConfChangeType::AddNode => "a voter",
                        ConfChangeType::AddLearnerNode => "a learner",
                        ConfChangeType::RemoveNode => "a non-member",
                    };
                    tracing::info!(
                        "node {} (disk {disk:x}) becomes {role} of the metadata quorum",
                        node_of(disk)
                    );
                }
            }
            None => {}
        }
    }

    pub(super) fn transfer_leadership(&mut self) {
        let state = self.state();
        let successor = (state.voters.iter().copied())
            .filter(|&disk| disk != self.quorum.disk && self.is_up(disk))
            // Ties rotate through the voters, so that two with full disks do not pass leadership back and
            // forth.
            .max_by_key(|&disk| {
                let is_active = state.image.broker(node_of(disk)).is_some_and(|broker| broker.is_active());
                (
                    state.image.voters().contains(&node_of(disk)),
                    is_active,
                    self.matched(disk),
                    disk < self.quorum.disk,
                )
            });
        if let Some(successor) = successor.filter(|_| self.is_leader()) {
            self.raft.transfer_leader(successor);
        }
    }

    /// For a leader without disk space for an entry. Returns whether another voter is taking over. A transfer
    /// helps only if the other voters can commit without this one.
    pub(super) fn transfer_leadership_on_full_disk(&mut self) -> bool {
        let (now, voters) = (self.quorum.io.now(), &self.state().voters);
        let others_up = voters.iter().filter(|&&disk| disk != self.quorum.disk && self.is_up(disk)).count();
        if 2 * others_up > voters.len() && now >= self.membership.next_full_disk_transfer {
            tracing::warn!(
                "the disk has no space for the metadata log, so this node hands the controller role to another voter"
            );
            self.membership.next_full_disk_transfer = now + FULL_DISK_TRANSFER_INTERVAL;
            self.transfer_leadership();
        }
        self.raft.raft.lead_transferee.is_some()
    }

    /// A new node becomes a learner. If a member has the same node id and another disk id, that member must
    /// first go silent and be removed.
    fn next_admission(&mut self) -> Option<(ConfChangeType, DiskId)> {
        let mut duplicate = None;
        for &disk in self.membership.requests.keys().filter(|&&disk| self.raft.raft.prs().get(disk).is_none())
        {
            match self.state().members().find(|&member| node_of(member) == node_of(disk)) {
                None => return Some((ConfChangeType::AddLearnerNode, disk)),
                Some(old) if self.silence_of(old) >= MEMBER_TIMEOUT => {
                    return Some((ConfChangeType::RemoveNode, old));
                }
                Some(old) if old == self.quorum.disk || self.silence_of(old) < REQUEST_INTERVAL => {
                    duplicate = Some(old)
                }
                Some(_) => {}
            }
        }
        if let Some(disk) = duplicate.filter(|_| self.is_warning_due()) {
            tracing::warn!("a second node asks to join as node {}, which is running", node_of(disk));
        }
        None
    }

    fn next_change(&self) -> Option<(ConfChangeType, DiskId)> {
        let state = self.state();
        let is_wanted = |disk| state.image.voters().contains(&node_of(disk));
        let is_caught_up = |disk| self.is_up(disk) && self.matched(disk) >= state.index;
        let can_be_spared = |disk| {
            let up = state.voters.iter().filter(|&&other| other != disk && self.is_up(other)).count();
            2 * up > state.voters.len() - 1
        };
        let is_gone =
            |disk| state.image.broker(node_of(disk)).is_none() && self.silence_of(disk) >= LEARNER_TIMEOUT;
        let (voters, learners) = (state.voters.iter().copied(), state.learners.iter().copied());
        let promotions = learners.clone().filter(|&disk| is_wanted(disk) && is_caught_up(disk));
        let demotions = voters.filter(|&disk| !is_wanted(disk) && can_be_spared(disk));
        (promotions.map(|disk| (ConfChangeType::AddNode, disk)))
            .chain(demotions.map(|disk| (ConfChangeType::AddLearnerNode, disk)))
            .chain(learners.filter(|&disk| is_gone(disk)).map(|disk| (ConfChangeType::RemoveNode, disk)))
            .next()
    }

    /// In id order. `None` until every bootstrap server has said which node it is. An address that several nodes
    /// share, such as a load balancer's, must not make each of them the only voter.
    fn listed_voters(&self) -> Option<Vec<NodeId>> {
        let (quorum, answers) = (&self.quorum, self.quorum.bootstrap_nodes.borrow());
        let (listed, servers) = (&quorum.config.voters, &quorum.config.bootstrap_servers);
        let asked = servers.iter().map(|server| answers.get(server).copied());
        let voters =
            listed.iter().map(|(node, _)| Some(*node)).chain(asked).collect::<Option<BTreeSet<_>>>()?;
        let may_be_shared = match &servers[..] {
            [only] => voters.contains(&quorum.node_id()) && quorum.peer_address.as_ref() != Some(only),
            _ => voters.len() < servers.len(),
        };
        (!may_be_shared).then(|| Vec::from_iter(voters))
    }

    fn matched(&self, disk: DiskId) -> u64 {
        self.raft.raft.prs().get(disk).map_or(0, |progress| progress.matched)
    }

    /// Whether the member is known to be up. `false` may also mean that it has not had time to respond yet.
    fn is_up(&self, disk: DiskId) -> bool {
        let last_heard = self.membership.last_heard.get(&disk);
        disk == self.quorum.disk || last_heard.is_some_and(|&at| self.quorum.io.now() - at < MEMBER_TIMEOUT)
    }

    fn silence_of(&self, disk: DiskId) -> Duration {
        let since = self.membership.leading_since;
        let last_heard = self.membership.last_heard.get(&disk).map_or(since, |&at| at.max(since));
        if disk == self.quorum.disk { Duration::ZERO } else { self.quorum.io.now() - last_heard }
    }

    fn is_warning_due(&mut self) -> bool {
        let now = self.quorum.io.now();
        let is_due = now >= self.membership.next_warning;
        if is_due {
            self.membership.next_warning = now + WARNING_INTERVAL;
        }
        is_due
    }
}
