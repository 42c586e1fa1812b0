//! The metadata log, replicated by Raft, and the image that it adds up to. One node is a quorum of one.
//!
//! A single task, the driver, owns Raft and the disk. Everyone else leaves it an input and reads its view.
//! Nothing is sent or applied before it is durable, so a restart never takes the image back.

mod driver;
mod error;
mod journal;
mod membership;
mod memory;
mod offline;
mod records;
mod state;
#[cfg(test)]
mod tests;
mod transport;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use driver::Driver;
pub use driver::SHORTEST_ELECTION;
pub use error::QuorumError;
use futures::future::select;
pub use journal::check_versions;
use journal::{Journal, RESERVE_BYTES};
use memory::Memory;
pub use offline::{StoppedQuorum, read_stored};
use state::{DiskId, encode_commands, new_disk_id, node_of};
#[cfg(any(test, fuzzing))]
pub use transport::fuzz;
use transport::{Outbox, RaftMessage};

use super::metadata::{Command, Image};
use super::peer::Trust;
use crate::config::{BrokerConfig, HostPort};
use crate::protocol::types::{NodeId, TopicId};
use crate::runtime::io::{Flag, Instant, Io, Signal, oneshot};
use crate::storage::log::{Log, Store};

/// No partition's folder can have this name, since those end in a number.
pub const FOLDER: &str = "ringlane-metadata";

const DEFAULT_NODE_ID: NodeId = NodeId(1);
const MAX_INPUTS: usize = 1024;
const HAND_OVER_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub node: NodeId,
    pub disk: u64,
    pub is_voter: bool,
    /// How many committed entries it lacks. Only the leader knows.
    pub lag: Option<u64>,
}

type Answer = oneshot::Sender<Result<(), QuorumError>>;

enum Input {
    RaftMessage(RaftMessage),
    Proposal { term: u64, data: Bytes, answer: Answer },
    HandOver,
}

#[derive(Default)]
struct View {
    image: Image,
    leader: Option<DiskId>,
    leading_term: Option<u64>,
    members: Vec<Member>,
    term: u64,
    committed: u64,
    failure: Option<QuorumError>,
}

pub struct Quorum {
    /// Raised when the image or the leader changes, and on failure.
    pub changed: Signal,
    io: Io,
    config: Arc<BrokerConfig>,
    trust: Trust,
    disk: DiskId,
    peer_address: Option<HostPort>,
    log: Rc<Log>,
    view: RefCell<View>,
    inputs: RefCell<Vec<Input>>,
    has_input: Signal,
    /// Where members say that they listen.
    addresses: RefCell<BTreeMap<DiskId, HostPort>>,
    started: Instant,
    /// Tells this process's heartbeats from those of an earlier one.
    incarnation: [u8; 8],
    /// When this node sent the last heartbeat that each member has answered.
    followed_at: RefCell<BTreeMap<DiskId, Instant>>,
    outboxes: RefCell<BTreeMap<HostPort, Rc<Outbox>>>,
    /// Whether messages arrived, by their receiver and by whether they were snapshots.
    deliveries: RefCell<BTreeMap<(DiskId, bool), bool>>,
    closing: Flag,
    stopped: Flag,
}

impl Quorum {
    /// Returns without waiting for a leader, with the image as this node last knew it.
    pub async fn start(
        io: &Io,
        store: &Rc<Store>,
        trust: Trust,
        peer_address: Option<HostPort>,
    ) -> Result<Rc<Self>, QuorumError> {
        let config = trust.config.clone();
        let (mut journal, stored) = Journal::open(io, store, &config.data_dir).await?;
        let node =
            stored.as_ref().map(|memory| node_of(memory.disk)).or(config.node_id).unwrap_or(DEFAULT_NODE_ID);
        if let Some(given) = config.node_id.filter(|&given| given != node) {
            return Err(QuorumError::WrongNode { stored: node, given });
        }
        let is_new = stored.is_none();
        let mut memory =
            stored.unwrap_or_else(|| Memory { disk: new_disk_id(io, node), ..Memory::default() });
        let lists_no_other = config.voters.iter().all(|(voter, _)| *voter == node);
        let founds_alone = memory.is_empty() && lists_no_other;
        if founds_alone {
            memory.format(new_cluster_id(io), &[(node, memory.disk)])?;
        }
        if is_new || founds_alone {
            journal.write_base(&mut memory).await?;
        }
        let is_listed = config.voters.is_empty() || config.voters.iter().any(|(voter, _)| *voter == node);
        if !is_listed && memory.state.is_alone(memory.disk) {
            tracing::warn!(
                "{:?} holds a cluster of one, so this node does not join the listed voters. To join them, \
                 give it an empty data directory",
                config.data_dir
            );
        }
        if lists_no_other && memory.state.voters.iter().any(|&voter| node_of(voter) != node) {
            tracing::warn!(
                "this node's cluster has other voters, but --voters names none of them. If {:?} is ever \
                 emptied, this node will found a second cluster. Restart it with every voter in --voters",
                config.data_dir
            );
        }
        let quorum = Rc::new(Self {
            changed: Signal::default(),
            io: io.clone(),
            config,
            trust,
            disk: memory.disk,
            peer_address,
            log: journal.log.clone(),
            view: RefCell::default(),
            inputs: RefCell::default(),
            has_input: Signal::default(),
            addresses: RefCell::default(),
            started: io.now(),
            incarnation: (io.random() as u64).to_be_bytes(),
            followed_at: RefCell::default(),
            outboxes: RefCell::default(),
            deliveries: RefCell::default(),
            closing: Flag::default(),
            stopped: Flag::default(),
        });
        io.spawn("quorum", Driver::new(quorum.clone(), journal, memory)?.run());
        Ok(quorum)
    }

    pub fn node_id(&self) -> NodeId {
        node_of(self.disk)
    }

    pub fn disk_id(&self) -> u64 {
        self.disk
    }

    /// Committed, and applied here.
    pub fn image(&self) -> Image {
        self.view.borrow().image.clone()
    }

    pub fn leader(&self) -> Option<(NodeId, Option<HostPort>)> {
        let leader = self.view.borrow().leader?;
        Some((node_of(leader), self.address_of(leader)))
    }

    /// The term in which this node leads, once its image holds all that earlier leaders committed.
    pub fn leading_term(&self) -> Option<u64> {
        self.view.borrow().leading_term
    }

    /// When most voters were last known to follow this node, if no other can have been elected since.
    /// Unlike the rest of the view, it stays true while the driver waits for its disk.
    pub fn confirmed_at(&self) -> Option<Instant> {
        let (view, followed_at, now) = (self.view.borrow(), self.followed_at.borrow(), self.io.now());
        let voters = view.members.iter().filter(|member| member.is_voter);
        let time_of =
            |it: &Member| if it.disk == self.disk { Some(now) } else { followed_at.get(&it.disk).copied() };
        let mut times: Vec<_> = voters.map(time_of).collect();
        times.sort_unstable();
        let at = view.leading_term.and(*times.get(times.len().checked_sub(1)? / 2)?)?;
        (now - at < SHORTEST_ELECTION).then_some(at)
    }

    /// The other voters whose addresses are known.
    pub fn other_voters(&self) -> Vec<(NodeId, HostPort)> {
        let others = self.members().into_iter().filter(|member| member.is_voter && member.disk != self.disk);
        others.filter_map(|member| Some((member.node, self.address_of(member.disk)?))).collect()
    }

    /// The term that this node is in, and the last index that it knows to be committed.
    pub fn position(&self) -> (u64, u64) {
        let view = self.view.borrow();
        (view.term, view.committed)
    }

    pub fn members(&self) -> Vec<Member> {
        self.view.borrow().members.clone()
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log
    }

    /// An error once this node can take no further part.
    pub fn health(&self) -> Result<(), QuorumError> {
        match self.view.borrow().failure.clone() {
            Some(failure) => Err(failure),
            None if self.closing.is_set() => Ok(()),
            None => Ok(self.log.health()?),
        }
    }

    /// Tops up the reserve for a full disk. Changes that take space should be refused without it.
    pub async fn has_room(&self) -> bool {
        self.log.reserve(RESERVE_BYTES, false).await.is_ok()
    }

    /// Commits all of `commands` or none, and returns once they are applied here. It needs no time-out:
    /// a leader that cannot commit steps down. Only after [`QuorumError::Unknown`] may they still apply.
    pub async fn propose(&self, commands: Vec<Command>) -> Result<(), QuorumError> {
        let term = self.leading_term().ok_or(QuorumError::NotLeader)?;
        let (answer, answered) = oneshot::channel();
        if !self.enqueue(Input::Proposal { term, data: encode_commands(&commands), answer }) {
            return Err(QuorumError::NotLeader);
        }
        answered.await.unwrap_or(Err(QuorumError::Unknown))
    }

    /// If this node leads, lets another voter take over, which saves the others an election's wait.
    pub async fn hand_over(&self) {
        let leader = || self.view.borrow().leader;
        let has_heir = self.members().iter().any(|member| member.is_voter && member.disk != self.disk);
        if leader() == Some(self.disk) && has_heir && self.enqueue(Input::HandOver) {
            let has_passed = || leader().is_some_and(|leader| leader != self.disk);
            self.io.timeout(HAND_OVER_PATIENCE, self.changed.until(has_passed)).await;
        }
    }

    pub async fn close(&self) -> Result<(), QuorumError> {
        self.closing.set();
        self.has_input.raise();
        self.stopped.wait().await;
        Ok(self.log.close().await?)
    }

    /// Whether the driver will see `input`.
    fn enqueue(&self, input: Input) -> bool {
        let mut inputs = self.inputs.borrow_mut();
        let is_taken = inputs.len() < MAX_INPUTS && !self.stopped.is_set();
        if is_taken {
            inputs.push(input);
            self.has_input.raise();
        }
        is_taken
    }

    async fn until_closing(&self, work: impl Future<Output = ()>) {
        select(pin!(self.closing.wait()), pin!(work)).await;
    }
}

fn new_cluster_id(io: &Io) -> String {
    TopicId::from_random(io.random()).to_string()
}
