//! The task that runs Raft: it takes inputs and ticks, then writes, sends and applies, in that order.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use raft::eraftpb::{Entry, EntryType, Message, MessageType};
use raft::{RawNode, SnapshotStatus, StateRole};

use super::journal::Journal;
use super::membership::Contacts;
use super::memory::Memory;
use super::state::{State, membership_change, node_of};
use super::transport::RaftMessage;
use super::{Answer, Input, Member, Quorum, QuorumError};

const TICK: Duration = Duration::from_millis(50);
const HEARTBEAT_TICKS: usize = 2;
const ELECTION_TICKS: std::ops::Range<usize> = 10..19;
/// No voter stands, or votes for another, sooner than this after it has heard its leader.
pub const SHORTEST_ELECTION: Duration = TICK.saturating_mul(ELECTION_TICKS.start as u32 - 1);
const MAX_MESSAGE_BYTES: u64 = 1 << 20;
const MAX_MESSAGES_IN_FLIGHT: usize = 64;
/// What an entry's write takes beyond its data, with the write that commits it.
const ENTRY_OVERHEAD_BYTES: u64 = 512;
const FULL_DISK_RETRY: Duration = Duration::from_millis(250);

pub struct Driver {
    pub(super) quorum: Rc<Quorum>,
    pub(super) raft: RawNode<Memory>,
    pub(super) journal: Journal,
    pub(super) contacts: Contacts,
    /// Proposals by their index, each with its term.
    pending: BTreeMap<u64, (u64, Answer)>,
    /// The last entry whose proposer was told that its fate is unknown.
    doubtful: u64,
    election_ticks: usize,
}

pub fn new_raft(memory: Memory) -> Result<RawNode<Memory>, QuorumError> {
    let config = raft::Config {
        id: memory.disk,
        applied: memory.state.index,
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
    RawNode::new(&config, memory, &slog::Logger::root(slog::Discard, slog::o!()))
        .map_err(QuorumError::unreadable)
}

impl Driver {
    pub fn new(quorum: Rc<Quorum>, journal: Journal, memory: Memory) -> Result<Self, QuorumError> {
        let driver = Self {
            contacts: Contacts::new(quorum.io.now()),
            quorum,
            raft: new_raft(memory)?,
            journal,
            pending: BTreeMap::new(),
            doubtful: 0,
            election_ticks: ELECTION_TICKS.start,
        };
        driver.publish();
        Ok(driver)
    }

    pub async fn run(mut self) {
        let failure = self.drive().await.err().filter(|error| !error.is_out_of_room());
        self.quorum.stopped.set();
        self.quorum.view.borrow_mut().failure = failure;
        self.withdraw();
    }

    pub(super) fn state(&self) -> &State {
        &self.raft.store().state
    }

    pub(super) fn is_leader(&self) -> bool {
        self.raft.raft.state == StateRole::Leader
    }

    pub(super) fn leading_term(&self) -> Option<u64> {
        let (term, state) = (self.raft.raft.term, self.state());
        (self.is_leader() && state.term == term && state.index >= self.doubtful).then_some(term)
    }

    /// A learner never stands, so Raft would let it believe in a dead leader for ever.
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
                self.take(input).await?;
            }
            // A new controller grants no lease until its heartbeats are answered.
            if self.is_leader() && !was_leader {
                self.raft.ping();
            }
            self.take_deliveries();
            if io.now() >= next_tick {
                next_tick = io.now() + TICK;
                self.tick();
            }
            if !self.is_leader() && self.state().is_sole_voter(quorum.disk) {
                let _ = self.raft.campaign();
            }
            self.found_cluster().await?;
            self.reconcile();
            while self.raft.has_ready() {
                self.advance().await?;
            }
            self.publish();
            self.journal.compact_if_due(self.raft.mut_store()).await?;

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
        // Raft draws its own jitter from the thread, which a simulation could not replay.
        if self.raft.raft.election_elapsed == 0 {
            let jitter = self.quorum.io.random() % ELECTION_TICKS.len() as u128;
            self.election_ticks = ELECTION_TICKS.start + jitter as usize;
        }
        self.raft.raft.set_randomized_election_timeout(self.election_ticks);
        self.raft.tick();
        self.plead();
    }

    async fn take(&mut self, input: Input) -> Result<(), QuorumError> {
        match input {
            Input::RaftMessage(RaftMessage::Raft(message)) => {
                let last = self.raft.raft.raft_log.last_index();
                let is_current = message.term >= self.raft.raft.term;
                if message.msg_type == MessageType::MsgHeartbeat && is_current && message.commit > last {
                    return Err(QuorumError::LostEntries { last, known: message.commit });
                }
                self.note_contact(message.from);
                // It refuses only what does not concern it, such as an answer from a former member.
                let _ = self.raft.step(*message);
            }
            Input::RaftMessage(RaftMessage::MembershipRequest(plea)) => self.hear(plea),
            Input::Proposal { term, data, answer } => match self.propose(term, data).await {
                Ok(index) => drop(self.pending.insert(index, (term, answer))),
                Err(error) if error.is_out_of_room() && self.give_way() => {
                    drop(answer.send(Err(QuorumError::NotLeader)));
                }
                Err(error) => drop(answer.send(Err(error))),
            },
            Input::HandOver => self.hand_over(),
        }
        Ok(self.journal.log.health()?)
    }

    async fn propose(&mut self, term: u64, data: Bytes) -> Result<u64, QuorumError> {
        if self.leading_term() != Some(term) {
            return Err(QuorumError::NotLeader);
        }
        // An entry cannot be taken back, so its room is made sure of first, out of the reserve if need be.
        let needed_bytes = data.len() as u64 + ENTRY_OVERHEAD_BYTES;
        if !self.journal.top_up(needed_bytes).await? {
            self.journal.log.reserve(needed_bytes, true).await?;
        }
        self.raft.propose(Vec::new(), data.into()).map_err(|_| QuorumError::NotLeader)?;
        Ok(self.raft.raft.raft_log.last_index())
    }

    fn take_deliveries(&mut self) {
        for ((to, is_snapshot), has_arrived) in self.quorum.deliveries.take() {
            match (is_snapshot, has_arrived) {
                (true, true) => self.raft.report_snapshot(to, SnapshotStatus::Finish),
                (true, false) => self.raft.report_snapshot(to, SnapshotStatus::Failure),
                (false, _) => self.raft.report_unreachable(to),
            }
        }
    }

    async fn advance(&mut self) -> Result<(), QuorumError> {
        let mut ready = self.raft.ready();
        let (memory, has_snapshot) = (self.raft.mut_store(), !ready.snapshot().is_empty());
        if has_snapshot {
            memory.restore(State::from_snapshot(ready.snapshot())?);
        }
        ready.entries().iter().try_for_each(|entry| memory.append(entry.clone()))?;
        if let Some(hard_state) = ready.hs() {
            memory.hard_state = hard_state.clone();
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
            // Replay knows that a sole voter has committed the commands that it has written.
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

    /// Writes these entries and the hard state, or else a base. On a full disk it waits for room.
    pub(super) async fn persist(&mut self, entries: Option<&[Entry]>) -> Result<(), QuorumError> {
        loop {
            let written = match entries {
                Some(entries) => self.journal.write(entries, &self.raft.store().hard_state).await,
                None => self.journal.write_base(self.raft.mut_store()).await,
            };
            if !written.as_ref().is_err_and(QuorumError::is_out_of_room) || self.quorum.closing.is_set() {
                return written;
            }
            self.withdraw();
            self.quorum.until_closing(self.quorum.io.sleep(FULL_DISK_RETRY)).await;
        }
    }

    fn send(&self, mut messages: Vec<Message>) {
        // Raft walks its members in hash order.
        messages.sort_by_key(|message| message.to);
        for mut message in messages {
            self.quorum.stamp(&mut message);
            #[cfg(test)]
            self.quorum.io.perhaps_repeat({
                let (quorum, message) = (self.quorum.clone(), Box::new(message.clone()));
                async move { quorum.send_to(message.to, RaftMessage::Raft(message)) }
            });
            self.quorum.send_to(message.to, RaftMessage::Raft(Box::new(message)));
        }
    }

    fn apply(&mut self, entries: &[Entry]) -> Result<(), QuorumError> {
        let mut answers = Vec::new();
        for entry in entries {
            let outcome = self.raft.mut_store().state.apply(entry)?;
            if let Some(change) = membership_change(entry)? {
                self.raft.apply_conf_change(&change).map_err(QuorumError::unreadable)?;
            }
            if let Some((term, answer)) = self.pending.remove(&entry.index) {
                let is_ours = term == entry.term;
                answers.push((
                    answer,
                    if is_ours { outcome.map_err(Into::into) } else { Err(QuorumError::NotLeader) },
                ));
            }
        }
        self.publish();
        answers.into_iter().for_each(|(answer, outcome)| drop(answer.send(outcome)));
        // Dropping an answer says that the outcome is unknown.
        let term = self.is_leader().then_some(self.raft.raft.term);
        self.pending.retain(|_, (proposed_in, _)| Some(*proposed_in) == term);
        Ok(())
    }

    fn publish(&self) {
        let (raft, state, mut view) = (&self.raft.raft, self.state(), self.quorum.view.borrow_mut());
        let member = |disk| Member {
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
                None => tracing::info!("the metadata quorum has no leader that this node can hear"),
            }
        }
        if (leader, leading_term, state.image.version())
            != (view.leader, view.leading_term, view.image.version())
        {
            (view.leader, view.leading_term, view.image) = (leader, leading_term, state.image.clone());
            self.quorum.changed.raise();
        }
    }

    /// Lets nobody wait for a driver that cannot go on.
    fn withdraw(&mut self) {
        if let Some((index, _)) = self.pending.last_key_value() {
            self.doubtful = *index;
        }
        self.pending.clear();
        for input in self.quorum.inputs.take() {
            if let Input::Proposal { answer, .. } = input {
                let _ = answer.send(Err(QuorumError::NotLeader));
            }
        }
        let mut view = self.quorum.view.borrow_mut();
        (view.leader, view.leading_term) = (None, None);
        self.quorum.changed.raise();
    }
}
