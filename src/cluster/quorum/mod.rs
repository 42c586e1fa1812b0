//! The metadata quorum: the metadata log, replicated by Raft, and the image built from it. A single node is a
//! quorum of one.
//!
//! One task, the driver, owns Raft and the disk. Other tasks queue inputs for it and read the view that it
//! publishes. Nothing is sent or applied before it is durable, so a restart never reverts the image.

mod applied_state;
mod driver;
mod error;
mod membership;
mod membership_tracker;
mod metadata_log;
mod offline;
mod raft_storage;
mod records;
#[cfg(test)]
mod tests;
mod transport;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use applied_state::{DiskId, encode_commands, new_disk_id, node_of};
use bytes::Bytes;
pub use driver::MIN_ELECTION_TIMEOUT;
use driver::RaftDriver;
pub use error::QuorumError;
use futures::future::select;
pub use metadata_log::check_versions;
use metadata_log::{MetadataLog, RESERVE_BYTES};
pub use offline::{OfflineQuorum, found_cluster, read_newest_image, read_stored_image};
use raft_storage::RaftStorage;
#[cfg(any(test, fuzzing))]
pub use transport::fuzz;
use transport::{Outbox, RaftMessage};

use super::metadata::{Image, MetadataCommand};
use super::peer::PeerSecurity;
use crate::config::{BrokerConfig, HostPort};
use crate::protocol::types::{NodeId, TopicId};
use crate::runtime::io::{Flag, Instant, Io, Signal, oneshot};
use crate::storage::log::{Log, LogManager};

/// The metadata log's directory. No partition directory can have this name, since those end in a number.
pub const METADATA_DIR: &str = "ringlane-metadata";

pub const DEFAULT_NODE_ID: NodeId = NodeId(1);
const MAX_INPUTS: usize = 1024;
const LEADERSHIP_TRANSFER_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuorumMember {
    pub node: NodeId,
    pub disk: u64,
    pub is_voter: bool,
    /// How many committed entries the member lacks. Known only on the leader.
    pub lag: Option<u64>,
}

type ProposalResponder = oneshot::Sender<Result<(), QuorumError>>;

enum DriverInput {
    RaftMessage(RaftMessage),
    Proposal { term: u64, data: Bytes, responder: ProposalResponder },
    TransferLeadership,
}

#[derive(Default)]
struct QuorumView {
    image: Image,
    leader: Option<DiskId>,
    leading_term: Option<u64>,
    members: Vec<QuorumMember>,
    term: u64,
    committed: u64,
    failure: Option<QuorumError>,
}

pub struct Quorum {
    /// Raised when the image or the leader changes, and on failure.
    pub changed: Signal,
    io: Io,
    config: Arc<BrokerConfig>,
    security: PeerSecurity,
    disk: DiskId,
    peer_address: Option<HostPort>,
    log: Rc<Log>,
    view: RefCell<QuorumView>,
    inputs: RefCell<Vec<DriverInput>>,
    has_input: Signal,
    /// The peer addresses that members have reported for themselves.
    addresses: RefCell<BTreeMap<DiskId, HostPort>>,
    /// The node that has answered at each of the bootstrap servers.
    bootstrap_nodes: RefCell<BTreeMap<HostPort, NodeId>>,
    started: Instant,
    /// Tells this process's heartbeats from those of an earlier one.
    incarnation: [u8; 8],
    /// For each member, the send time of the latest heartbeat that it has acknowledged.
    heartbeat_acked_at: RefCell<BTreeMap<DiskId, Instant>>,
    outboxes: RefCell<BTreeMap<HostPort, Rc<Outbox>>>,
    /// Whether messages were delivered, keyed by the receiver and by whether the message was a snapshot.
    deliveries: RefCell<BTreeMap<(DiskId, bool), bool>>,
    closing: Flag,
    stopped: Flag,
}

impl Quorum {
    /// Returns without waiting for a leader, with the image as this node last knew it.
    pub async fn start(
        io: &Io,
        log_manager: &Rc<LogManager>,
        security: PeerSecurity,
        peer_address: Option<HostPort>,
    ) -> Result<Rc<Self>, QuorumError> {
        let config = security.config.clone();
        let (mut metadata_log, stored) = MetadataLog::open(io, log_manager, &config.data_dir).await?;
        let node = stored
            .as_ref()
            .map(|storage| node_of(storage.disk))
            .or(config.node_id)
            .unwrap_or(DEFAULT_NODE_ID);
        if let Some(given) = config.node_id.filter(|&given| given != node) {
            return Err(QuorumError::WrongNode { stored: node, given });
        }
        let is_new = stored.is_none();
        let mut storage =
            stored.unwrap_or_else(|| RaftStorage { disk: new_disk_id(io, node), ..RaftStorage::default() });
        let lists_no_other =
            config.bootstrap_servers.is_empty() && config.voters.iter().all(|(voter, _)| *voter == node);
        let bootstraps_alone = storage.is_empty() && lists_no_other;
        if bootstraps_alone {
            storage.format(new_cluster_id(io), &[(node, storage.disk)])?;
        }
        if is_new || bootstraps_alone {
            metadata_log.write_checkpoint(&mut storage).await?;
        }
        let is_listed = config.voters.is_empty() || config.voters.iter().any(|(voter, _)| *voter == node);
        if !is_listed && storage.state.is_alone(storage.disk) {
            tracing::warn!(
                "{:?} holds a cluster of one, so this node does not join the listed voters. To join them, \
                 give it an empty data directory",
                config.data_dir
            );
        }
        if lists_no_other && storage.state.voters.iter().any(|&voter| node_of(voter) != node) {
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
            security,
            disk: storage.disk,
            peer_address,
            log: metadata_log.log.clone(),
            view: RefCell::default(),
            inputs: RefCell::default(),
            has_input: Signal::default(),
            addresses: RefCell::default(),
            bootstrap_nodes: RefCell::default(),
            started: io.now(),
            incarnation: (io.random() as u64).to_be_bytes(),
            heartbeat_acked_at: RefCell::default(),
            outboxes: RefCell::default(),
            deliveries: RefCell::default(),
            closing: Flag::default(),
            stopped: Flag::default(),
        });
        io.spawn("quorum", RaftDriver::new(quorum.clone(), metadata_log, storage)?.run());
        Ok(quorum)
    }

    pub fn node_id(&self) -> NodeId {
        node_of(self.disk)
    }

    pub fn disk_id(&self) -> u64 {
        self.disk
    }

    /// The image of all committed entries that this node has applied.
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

    /// The last time at which a majority of voters was known to follow this node, provided that no other
    /// leader can have been elected since. Unlike the rest of the view, this stays correct while the driver
    /// waits for its disk.
    pub fn leadership_confirmed_at(&self) -> Option<Instant> {
        let (view, heartbeat_acked_at, now) =
            (self.view.borrow(), self.heartbeat_acked_at.borrow(), self.io.now());
        let voters = view.members.iter().filter(|member| member.is_voter);
        let time_of = |it: &QuorumMember| {
            if it.disk == self.disk { Some(now) } else { heartbeat_acked_at.get(&it.disk).copied() }
        };
        let mut times: Vec<_> = voters.map(time_of).collect();
        times.sort_unstable();
        let at = view.leading_term.and(*times.get(times.len().checked_sub(1)? / 2)?)?;
        (now - at < MIN_ELECTION_TIMEOUT).then_some(at)
    }

    /// The other voters whose addresses are known.
    pub fn other_voters(&self) -> Vec<(NodeId, HostPort)> {
        let others = self.members().into_iter().filter(|member| member.is_voter && member.disk != self.disk);
        others.filter_map(|member| Some((member.node, self.address_of(member.disk)?))).collect()
    }

    /// The term that this node is in, and the last index that it knows to be committed.
    pub fn term_and_commit_index(&self) -> (u64, u64) {
        let view = self.view.borrow();
        (view.term, view.committed)
    }

    pub fn members(&self) -> Vec<QuorumMember> {
        self.view.borrow().members.clone()
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log
    }

    /// Fails once this node can no longer take part in the quorum.
    pub fn health(&self) -> Result<(), QuorumError> {
        match self.view.borrow().failure.clone() {
            Some(failure) => Err(failure),
            None if self.closing.is_set() => Ok(()),
            None => Ok(self.log.health()?),
        }
    }

    /// Refills the full-disk reserve. If that fails, changes that need disk space should be refused.
    pub async fn has_disk_space(&self) -> bool {
        self.log.reserve(RESERVE_BYTES, false).await.is_ok()
    }

    /// Commits all of `commands` or none, and returns once they are applied here. No timeout is needed, since
    /// a leader that cannot commit steps down. [`QuorumError::ResultUnknown`] is the only error after which
    /// the commands may still take effect.
    pub async fn propose(&self, commands: Vec<MetadataCommand>) -> Result<(), QuorumError> {
        let term = self.leading_term().ok_or(QuorumError::NotLeader)?;
        let (responder, response) = oneshot::channel();
        if !self.enqueue(DriverInput::Proposal { term, data: encode_commands(&commands), responder }) {
            return Err(QuorumError::NotLeader);
        }
        response.await.unwrap_or(Err(QuorumError::ResultUnknown))
    }

    /// If this node leads, transfers Raft leadership to another voter, so that the others need not wait for
    /// an election timeout.
    pub async fn transfer_leadership(&self) {
        let leader = || self.view.borrow().leader;
        let has_successor = self.members().iter().any(|member| member.is_voter && member.disk != self.disk);
        if leader() == Some(self.disk) && has_successor && self.enqueue(DriverInput::TransferLeadership) {
            let has_transferred = || leader().is_some_and(|leader| leader != self.disk);
            self.io.timeout(LEADERSHIP_TRANSFER_TIMEOUT, self.changed.until(has_transferred)).await;
        }
    }

    pub async fn close(&self) -> Result<(), QuorumError> {
        self.closing.set();
        self.has_input.raise();
        self.stopped.wait().await;
        Ok(self.log.close().await?)
    }

    /// Whether the driver will see `input`.
    fn enqueue(&self, input: DriverInput) -> bool {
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

pub fn new_cluster_id(io: &Io) -> String {
    TopicId::from_random(io.random()).to_string()
}
