//! The task that runs Raft. It handles inputs and ticks, and then writes, sends and applies, in that order.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use raft::eraftpb::{Entry, EntryType, Message, MessageType};
use raft::{RawNode, SnapshotStatus, StateRole};

use super::applied_state::{AppliedState, membership_change, node_of};
use super::membership_tracker::MembershipTracker;
use super::metadata_log::MetadataLog;
use super::raft_storage::RaftStorage;
use super::transport::RaftMessage;
use super::{DriverInput, ProposalResponder, Quorum, QuorumError, QuorumMember};

const TICK: Duration = Duration::from_millis(50);
const HEARTBEAT_TICKS: usize = 2;
const ELECTION_TICKS: std::ops::Range<usize> = 10..19;
/// After hearing from its leader, a voter neither starts an election nor grants a vote for at least this
/// long.
pub const MIN_ELECTION_TIMEOUT: Duration = TICK.saturating_mul(ELECTION_TICKS.start as u32 - 1);
const MAX_MESSAGE_BYTES: u64 = 1 << 20;
const MAX_MESSAGES_IN_FLIGHT: usize = 64;
/// The disk space that an entry needs beyond its data, including the write that commits it.
const ENTRY_OVERHEAD_BYTES: u64 = 512;
const FULL_DISK_RETRY: Duration = Duration::from_millis(250);

pub struct RaftDriver {
    pub(super) quorum: Rc<Quorum>,
    pub(super) raft: RawNode<RaftStorage>,
    pub(super) metadata_log: MetadataLog,
    pub(super) membership: MembershipTracker,
    /// Proposals by their index, each with its term.
    pending: BTreeMap<u64, (u64, ProposalResponder)>,
    /// The index of the last entry whose proposer was told that the result is unknown.
    last_unknown_index: u64,
    election_ticks: usize,
    /// The previous process may have just acknowledged a leader, which Raft does not remember.
    withholds_votes_until: Option<Instant>,
}

pub fn new_raft(storage: RaftStorage) -> Result<RawNode<RaftStorage>, QuorumError> {
    let config = raft::Config {
        id: storage.disk,
        applied: storage.state.index,
        heartbeat_tick: HEARTBEAT_TICKS,
        election_tick: ELECTION_TICKS.start,
        min_election_tick: ELECTION_TICKS.start,
        max_election_tick: ELECTION_TICKS.end,
        pre_vote: true,
        check_quorum: true,
        max_size_per_msg: MAX_MESSAGE_BYTES,
        max_inflight_msgs: MAX_MESSAGES_IN_FLIGHT,
        ..raft::Config::default()
    };
    RawNode::new(&config, storage, &slog::Logger::root(slog::Discard, slog::o!()))
        .map_err(QuorumError::unreadable)
}

impl RaftDriver {
    pub fn new(
        quorum: Rc<Quorum>,
        metadata_log: MetadataLog,
        storage: RaftStorage,
    ) -> Result<Self, QuorumError> {
        let (now, raft) = (quorum.io.now(), new_raft(storage)?);
        let driver = Self {
            withholds_votes_until: (raft.raft.term > 0).then(|| now + MIN_ELECTION_TIMEOUT),
            membership: MembershipTracker::new(now),
            quorum,
            raft,
            metadata_log,
            pending: BTreeMap::new(),
            last_unknown_index: 0,
            election_ticks: ELECTION_TICKS.start,
        };
        driver.publish_view();
        Ok(driver)
    }

    pub async fn run(mut self) {
        let failure = self.drive().await.err().filter(|error| !error.is_out_of_space());
        self.quorum.stopped.set();
        self.quorum.view.borrow_mut().failure = failure;
        self.fail_waiters();
    }

    pub(super) fn state(&self) -> &AppliedState {
        &self.raft.store().state
    }

    pub(super) fn is_leader(&self) -> bool {
        self.raft.raft.state == StateRole::Leader
    }

    pub(super) fn leading_term(&self) -> Option<u64> {
        let (term, state) = (self.raft.raft.term, self.state());
        (self.is_leader() && state.term == term && state.index >= self.last_unknown_index).then_some(term)
    }

    /// Ignores a leader that has been silent for an election timeout. A learner never starts an election, so
    /// Raft alone would report a dead leader forever.
    pub(super) fn leader(&self) -> Option<u64> {
        let raft = &self.raft.raft;
        Some(raft.leader_id)
            .filter(|&id| id != raft::INVALID_ID && raft.election_elapsed < ELECTION_TICKS.end)
    }

    async fn drive(&mut self) -> Result<(), QuorumError> {
        let quorum = self.quorum.clone();
        let (io, mut next_tick) = (&quorum.io, quorum.io.now());
        while !quorum.closing.is_set() {
            let was_leader = self.is_leader();
            for input in quorum.inputs.take() {
                self.handle_input(input).await?;
            }
            // Send heartbeats at once, since a new controller grants no lease until they are acknowledged.
            if self.is_leader() && !was_leader {
                self.raft.ping();
            }
            self.report_deliveries();
            if io.now() >= next_tick {
                next_tick = io.now() + TICK;
                self.tick();
            }
            if !self.is_leader() && self.state().is_sole_voter(quorum.disk) {
                let _ = self.raft.campaign();
            }
            self.maybe_bootstrap_cluster().await?;
            self.reconcile_membership();
            while self.raft.has_ready() {
                self.handle_ready().await?;
            }
            self.publish_view();
            self.metadata_log.checkpoint_if_due(self.raft.mut_store()).await?;

            let has_work = || !quorum.inputs.borrow().is_empty() || quorum.closing.is_set();
            if self.is_leader() && self.state().is_alone(quorum.disk) {
                quorum.has_input.until(has_work).await;
            } else {
                io.timeout(next_tick.saturating_duration_since(io.now()), quorum.has_input.until(has_work))
                    .await;
            }
        }
        Ok(())
    }

    fn tick(&mut self) {
        // raft-rs takes its jitter from a thread-local generator, which a simulation could not replay.
        if self.raft.raft.election_elapsed == 0 {
            let jitter = self.quorum.io.random() % ELECTION_TICKS.len() as u128;
            self.election_ticks = ELECTION_TICKS.start + jitter as usize;
        }
        self.raft.raft.set_randomized_election_timeout(self.election_ticks);
        self.raft.tick();
        self.request_membership();
    }

    async fn handle_input(&mut self, input: DriverInput) -> Result<(), QuorumError> {
        match input {
            DriverInput::RaftMessage(RaftMessage::Raft(message)) => {
                let last = self.raft.raft.raft_log.last_index();
                let is_current = message.term >= self.raft.raft.term;
                if message.msg_type == MessageType::MsgHeartbeat && is_current && message.commit > last {
                    return Err(QuorumError::LostEntries { last, known: message.commit });
                }
                let log = &self.raft.raft.raft_log;
                if message.msg_type == MessageType::MsgAppend
                    && is_current
                    && message.index <= log.committed
                    && log.term(message.index).is_ok_and(|term| term != 0 && term != message.log_term)
                {
                    return Err(QuorumError::Diverged(message.index));
                }
                self.record_contact(message.from);
                if !self.withholds_vote(&message) {
                    // Raft rejects only irrelevant messages, such as a response from a former member.
                    let _ = self.raft.step(*message);
                }
            }
            DriverInput::RaftMessage(RaftMessage::MembershipRequest(request)) => {
                self.on_membership_request(request)
            }
            DriverInput::Proposal { term, data, responder } => match self.propose(term, data).await {
                Ok(index) => drop(self.pending.insert(index, (term, responder))),
                Err(error) if error.is_out_of_space() && self.transfer_leadership_on_full_disk() => {
                    drop(responder.send(Err(QuorumError::NotLeader)));
                }
                Err(error) => drop(responder.send(Err(error))),
            },
            DriverInput::TransferLeadership => self.transfer_leadership(),
        }
        Ok(self.metadata_log.log.health()?)
    }

    /// A leader that hands over has given up its claim.
    fn withholds_vote(&self, message: &raft::eraftpb::Message) -> bool {
        matches!(message.msg_type, MessageType::MsgRequestVote | MessageType::MsgRequestPreVote)
            && message.context != raft::CAMPAIGN_TRANSFER
            && Some(self.quorum.io.now()) < self.withholds_votes_until
    }

    async fn propose(&mut self, term: u64, data: Bytes) -> Result<u64, QuorumError> {
        if self.leading_term() != Some(term) {
            return Err(QuorumError::NotLeader);
        }
        // A proposed entry cannot be withdrawn, so its disk space is reserved first, from the full-disk
        // reserve if necessary.
        let needed_bytes = data.len() as u64 + ENTRY_OVERHEAD_BYTES;
        if !self.metadata_log.try_reserve(needed_bytes).await? {
            self.metadata_log.log.reserve(needed_bytes, true).await?;
        }
        self.raft.propose(Vec::new(), data.into()).map_err(|_| QuorumError::NotLeader)?;
        Ok(self.raft.raft.raft_log.last_index())
    }

    fn report_deliveries(&mut self) {
        for ((to, is_snapshot), has_arrived) in self.quorum.deliveries.take() {
            match (is_snapshot, has_arrived) {
                (true, true) => self.raft.report_snapshot(to, SnapshotStatus::Finish),
                (true, false) => self.raft.report_snapshot(to, SnapshotStatus::Failure),
                (false, _) => self.raft.report_unreachable(to),
            }
        }
    }

    async fn handle_ready(&mut self) -> Result<(), QuorumError> {
        let mut ready = self.raft.ready();
        let (storage, has_snapshot) = (self.raft.mut_store(), !ready.snapshot().is_empty());
        if has_snapshot {
            storage.restore(AppliedState::from_snapshot(ready.snapshot())?);
        }
        ready.entries().iter().try_for_each(|entry| storage.append(entry.clone()))?;
        if let Some(hard_state) = ready.hs() {
            storage.hard_state = hard_state.clone();
        }
        if has_snapshot {
            self.persist(None).await?;
        } else if ready.hs().is_some() || !ready.entries().is_empty() {
            self.persist(Some(ready.entries())).await?;
        }
        self.send([ready.take_messages(), ready.take_persisted_messages()].concat());
        self.apply(&ready.take_committed_entries())?;

        let mut rest = self.raft.advance_append(ready);
        let committed = rest.take_committed_entries();
        if let Some(commit) = rest.commit_index() {
            self.raft.mut_store().hard_state.commit = commit;
            // A sole voter need not write the commit index: replay treats all its written commands as
            // committed.
            let is_implied = self.state().is_sole_voter(self.quorum.disk)
                && committed.iter().all(|entry| entry.entry_type == EntryType::EntryNormal);
            if !is_implied {
                self.persist(Some(&[])).await?;
            }
        }
        self.send(rest.take_messages());
        self.apply(&committed)?;
        self.raft.advance_apply();
        Ok(())
    }

    /// Writes these entries and the hard state, or with `None` a checkpoint. On a full disk it waits for free
    /// space.
    pub(super) async fn persist(&mut self, entries: Option<&[Entry]>) -> Result<(), QuorumError> {
        loop {
            let written = match entries {
                Some(entries) => self.metadata_log.write(entries, &self.raft.store().hard_state).await,
                None => self.metadata_log.write_checkpoint(self.raft.mut_store()).await,
            };
            if !written.as_ref().is_err_and(QuorumError::is_out_of_space) || self.quorum.closing.is_set() {
                return written;
            }
            self.fail_waiters();
            self.quorum.until_closing(self.quorum.io.sleep(FULL_DISK_RETRY)).await;
        }
    }

    fn send(&self, mut messages: Vec<Message>) {
        // raft-rs iterates over its members in hash order. Sorting keeps simulations deterministic.
        messages.sort_by_key(|message| message.to);
        for mut message in messages {
            self.quorum.timestamp_heartbeat(&mut message);
            #[cfg(test)]
            self.quorum.io.maybe_duplicate({
                let (quorum, message) = (self.quorum.clone(), Box::new(message.clone()));
                async move { quorum.send_to(message.to, RaftMessage::Raft(message)) }
            });
            self.quorum.send_to(message.to, RaftMessage::Raft(Box::new(message)));
        }
    }

    fn apply(&mut self, entries: &[Entry]) -> Result<(), QuorumError> {
        let mut responses = Vec::new();
        for entry in entries {
            let outcome = self.raft.mut_store().state.apply(entry)?;
            if let Some(change) = membership_change(entry)? {
                self.raft.apply_conf_change(&change).map_err(QuorumError::unreadable)?;
            }
            if let Some((term, responder)) = self.pending.remove(&entry.index) {
                let is_ours = term == entry.term;
                responses.push((
                    responder,
                    if is_ours { outcome.map_err(Into::into) } else { Err(QuorumError::NotLeader) },
                ));
            }
        }
        self.publish_view();
        responses.into_iter().for_each(|(responder, outcome)| drop(responder.send(outcome)));
        // Dropping a responder tells the proposer that the result is unknown.
        let term = self.is_leader().then_some(self.raft.raft.term);
        self.pending.retain(|_, (proposed_in, _)| Some(*proposed_in) == term);
        Ok(())
    }

    fn publish_view(&self) {
        let (raft, state, mut view) = (&self.raft.raft, self.state(), self.quorum.view.borrow_mut());
        let member = |disk| QuorumMember {
            node: node_of(disk),
            disk,
            is_voter: state.voters.contains(&disk),
            lag: (raft.prs().get(disk).filter(|_| self.is_leader()))
                .map(|progress| raft.raft_log.committed.saturating_sub(progress.matched)),
        };
        (view.term, view.committed) = (raft.term, raft.raft_log.committed);
        view.members = state.members().map(member).collect();
        let (leader, leading_term) = (self.leader(), self.leading_term());
        if leader != view.leader && !state.is_alone(self.quorum.disk) {
            match leader.map(node_of) {
                Some(node) => tracing::info!("node {node} leads the metadata quorum in term {}", raft.term),
                None => tracing::info!("the metadata quorum has no leader that this node can reach"),
            }
        }
        if (leader, leading_term, state.image.version())
            != (view.leader, view.leading_term, view.image.version())
        {
            (view.leader, view.leading_term, view.image) = (leader, leading_term, state.image.clone());
            self.quorum.changed.raise();
        }
    }

    /// Fails all proposals and clears the leader in the view, so that nobody waits for a driver that is
    /// stuck.
    fn fail_waiters(&mut self) {
        if let Some((index, _)) = self.pending.last_key_value() {
            self.last_unknown_index = *index;
        }
        self.pending.clear();
        for input in self.quorum.inputs.take() {
            if let DriverInput::Proposal { responder, .. } = input {
                let _ = responder.send(Err(QuorumError::NotLeader));
            }
        }
        let mut view = self.quorum.view.borrow_mut();
        (view.leader, view.leading_term) = (None, None);
        self.quorum.changed.raise();
    }
}
