//! Who belongs to the quorum.
//!
//! A node without a leader pleads with everyone it knows. If all the listed voters plead that they are
//! empty, the lowest founds a cluster. Otherwise the leader takes the node in as a learner, and brings
//! Raft's membership into line with the image's voters, one change at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raft::eraftpb::{ConfChange, ConfChangeType};

use super::driver::{Driver, new_raft};
use super::state::{DiskId, node_of};
use super::transport::{MembershipRequest, RaftMessage};
use super::{QuorumError, new_cluster_id};
use crate::protocol::types::NodeId;
use crate::runtime::io::Instant;

const PLEA_INTERVAL: Duration = Duration::from_millis(100);
/// A member that has been silent for this long counts as down, and a plea as withdrawn.
const SILENCE: Duration = Duration::from_secs(1);
/// A learner that is no broker is dropped after this long a silence. It can always join again.
const ABSENCE: Duration = Duration::from_secs(30);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// If every disk is full, the lead must come to rest, so that a deletion can get through.
const GIVE_WAY_INTERVAL: Duration = Duration::from_secs(10);
const MAX_PLEAS: usize = 1024;

pub struct Contacts {
    /// When this node last did not lead, and so had no reason to hear from everyone.
    listening_since: Instant,
    heard: BTreeMap<DiskId, Instant>,
    pleas: BTreeMap<DiskId, (Instant, MembershipRequest)>,
    next_plea: Instant,
    next_warning: Instant,
    next_giving_way: Instant,
}

impl Contacts {
    pub fn new(now: Instant) -> Self {
        let (heard, pleas) = Default::default();
        Self {
            listening_since: now,
            heard,
            pleas,
            next_plea: now,
            next_warning: now + 2 * SILENCE,
            next_giving_way: now,
        }
    }
}

impl Driver {
    pub(super) fn note_contact(&mut self, disk: DiskId) {
        if self.raft.raft.prs().get(disk).is_some() {
            self.contacts.heard.insert(disk, self.quorum.io.now());
        }
    }

    pub(super) fn plead(&mut self) {
        let (quorum, now) = (self.quorum.clone(), self.quorum.io.now());
        if self.leader().is_some() || self.state().is_sole_voter(quorum.disk) || now < self.contacts.next_plea
        {
            return;
        }
        self.contacts.next_plea = now + PLEA_INTERVAL;
        let plea = MembershipRequest {
            disk: quorum.disk,
            address: quorum.peer_address.clone(),
            founders: self.raft.store().is_empty().then(|| self.listed_voters()),
            is_forwarded: false,
        };
        let listed = quorum.config.voters.iter().filter(|(node, _)| *node != quorum.node_id());
        let known = self.state().voters.iter().filter(|&&disk| disk != quorum.disk);
        let addresses: BTreeSet<_> = listed
            .map(|(_, address)| address.clone())
            .chain(known.filter_map(|&disk| quorum.address_of(disk)))
            .collect();
        addresses
            .into_iter()
            .for_each(|address| quorum.post(address, RaftMessage::MembershipRequest(plea.clone())));
    }

    pub(super) fn hear(&mut self, plea: MembershipRequest) {
        match self.leader().filter(|&leader| leader != self.quorum.disk) {
            Some(_) if plea.is_forwarded => {}
            Some(leader) => self.quorum.send_to(
                leader,
                RaftMessage::MembershipRequest(MembershipRequest { is_forwarded: true, ..plea }),
            ),
            None if self.contacts.pleas.len() >= MAX_PLEAS || plea.disk == raft::INVALID_ID => {}
            None => drop(self.contacts.pleas.insert(plea.disk, (self.quorum.io.now(), plea))),
        }
    }

    /// Founds a new cluster, if this node is the lowest of the listed voters and all of them are empty.
    pub(super) async fn found_cluster(&mut self) -> Result<(), QuorumError> {
        let (now, own) = (self.quorum.io.now(), (self.quorum.node_id(), self.quorum.disk));
        self.contacts.pleas.retain(|_, (at, _)| now - *at < SILENCE);
        if !self.raft.store().is_empty() || self.leader().is_some() {
            return Ok(());
        }
        let listed = self.listed_voters();
        let agreeing =
            self.contacts.pleas.values().filter(|(_, plea)| plea.founders.as_ref() == Some(&listed));
        let mut disks: BTreeMap<_, _> =
            agreeing.map(|(_, plea)| (node_of(plea.disk), plea.disk)).chain([own]).collect();
        disks.retain(|node, _| listed.contains(node));
        if listed.first() != Some(&own.0) || disks.len() < listed.len() {
            if self.is_warning_due() {
                tracing::warn!(
                    "waiting to join a cluster. A new one forms once all its voters are up, with the same --voters"
                );
            }
            return Ok(());
        }
        let hard_state = self.raft.raft.hard_state();
        let mut memory = std::mem::take(self.raft.mut_store());
        memory.hard_state = hard_state;
        memory.format(new_cluster_id(&self.quorum.io), &Vec::from_iter(disks))?;
        self.raft = new_raft(memory)?;
        self.persist(None).await?;
        let _ = self.raft.campaign();
        Ok(())
    }

    /// On the leader, proposes the next change of Raft's membership, if one is due and none is under way.
    pub(super) fn reconcile(&mut self) {
        if self.leading_term().is_none() {
            self.contacts.listening_since = self.quorum.io.now();
            return;
        }
        let raft = &self.raft.raft;
        self.contacts.heard.retain(|&disk, _| raft.prs().get(disk).is_some());
        if raft.has_pending_conf() || raft.lead_transferee.is_some() {
            return;
        }
        match self.admission().or_else(|| self.next_change()) {
            // A leader does not demote itself; its heir will.
            Some((_, disk)) if disk == self.quorum.disk => self.hand_over(),
            Some((change_type, disk)) => {
                let change = ConfChange { change_type, node_id: disk, ..ConfChange::default() };
                if self.raft.propose_conf_change(Vec::new(), change).is_ok() {
                    let role = match change_type {
                        ConfChangeType::AddNode => "a voter",
                        ConfChangeType::AddLearnerNode => "a learner",
                        ConfChangeType::RemoveNode => "no member",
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

    pub(super) fn hand_over(&mut self) {
        let state = self.state();
        let heir = (state.voters.iter().copied())
            .filter(|&disk| disk != self.quorum.disk && self.is_up(disk))
            // Among equals the lead goes round, so that two with full disks do not keep it between them.
            .max_by_key(|&disk| {
                let is_active = state.image.broker(node_of(disk)).is_some_and(|broker| broker.is_active());
                (
                    state.image.voters().contains(&node_of(disk)),
                    is_active,
                    self.matched(disk),
                    disk < self.quorum.disk,
                )
            });
        if let Some(heir) = heir.filter(|_| self.is_leader()) {
            self.raft.transfer_leader(heir);
        }
    }

    /// For a leader without room for an entry. Tells whether another voter is taking over, which is of use
    /// only if the others can commit without this one.
    pub(super) fn give_way(&mut self) -> bool {
        let (now, voters) = (self.quorum.io.now(), &self.state().voters);
        let others_up = voters.iter().filter(|&&disk| disk != self.quorum.disk && self.is_up(disk)).count();
        if 2 * others_up > voters.len() && now >= self.contacts.next_giving_way {
            tracing::warn!(
                "the disk has no room for the metadata, so this node hands the controller's role over"
            );
            self.contacts.next_giving_way = now + GIVE_WAY_INTERVAL;
            self.hand_over();
        }
        self.raft.raft.lead_transferee.is_some()
    }

    /// A newcomer becomes a learner, once any earlier disk of its node has fallen silent and been dropped.
    fn admission(&mut self) -> Option<(ConfChangeType, DiskId)> {
        let mut twin = None;
        for &disk in self.contacts.pleas.keys().filter(|&&disk| self.raft.raft.prs().get(disk).is_none()) {
            match self.state().members().find(|&member| node_of(member) == node_of(disk)) {
                None => return Some((ConfChangeType::AddLearnerNode, disk)),
                Some(old) if self.silence_of(old) >= SILENCE => {
                    return Some((ConfChangeType::RemoveNode, old));
                }
                Some(old) if old == self.quorum.disk || self.silence_of(old) < PLEA_INTERVAL => {
                    twin = Some(old)
                }
                Some(_) => {}
            }
        }
        if let Some(disk) = twin.filter(|_| self.is_warning_due()) {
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
        let is_gone = |disk| state.image.broker(node_of(disk)).is_none() && self.silence_of(disk) >= ABSENCE;
        let (voters, learners) = (state.voters.iter().copied(), state.learners.iter().copied());
        let promotions = learners.clone().filter(|&disk| is_wanted(disk) && is_caught_up(disk));
        let demotions = voters.filter(|&disk| !is_wanted(disk) && can_be_spared(disk));
        (promotions.map(|disk| (ConfChangeType::AddNode, disk)))
            .chain(demotions.map(|disk| (ConfChangeType::AddLearnerNode, disk)))
            .chain(learners.filter(|&disk| is_gone(disk)).map(|disk| (ConfChangeType::RemoveNode, disk)))
            .next()
    }

    fn listed_voters(&self) -> Vec<NodeId> {
        self.quorum.config.voters.iter().map(|(node, _)| *node).collect()
    }

    fn matched(&self, disk: DiskId) -> u64 {
        self.raft.raft.prs().get(disk).map_or(0, |progress| progress.matched)
    }

    /// Whether the member is known to be up. One that is not may not have had the time to answer yet.
    fn is_up(&self, disk: DiskId) -> bool {
        let heard = self.contacts.heard.get(&disk);
        disk == self.quorum.disk || heard.is_some_and(|&at| self.quorum.io.now() - at < SILENCE)
    }

    fn silence_of(&self, disk: DiskId) -> Duration {
        let since = self.contacts.listening_since;
        let heard = self.contacts.heard.get(&disk).map_or(since, |&at| at.max(since));
        if disk == self.quorum.disk { Duration::ZERO } else { self.quorum.io.now() - heard }
    }

    fn is_warning_due(&mut self) -> bool {
        let now = self.quorum.io.now();
        let is_due = now >= self.contacts.next_warning;
        if is_due {
            self.contacts.next_warning = now + WARNING_INTERVAL;
        }
        is_due
    }
}
