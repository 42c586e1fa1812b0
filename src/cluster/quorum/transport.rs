//! Sends and receives Raft messages between quorum members. Any message may be lost or arrive twice.
//!
//! Each address has its own queue and connection. A batch of messages is acknowledged before the next is
//! sent, which distinguishes a dead connection from an idle one.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use protobuf::Message as _;
use raft::eraftpb::{Message, MessageType};
use serde::{Deserialize, Serialize};

use super::QuorumError;
use super::applied_state::{DiskId, node_of};
use super::{DriverInput, Quorum, records};
use crate::cluster::peer::{
    HandshakeError, Link, LinkPurpose, PeerDestination, PeerError, PeerHello, RpcClient, RpcError,
};
use crate::config::HostPort;
use crate::protocol::types::NodeId;
use crate::runtime::io::Signal;

const MAX_QUEUED_MESSAGES: usize = 256;
const MAX_QUEUED_BYTES: usize = 16 << 20;
const MAX_ADDRESSES: usize = 4096;
/// How long to wait for a batch's acknowledgement. One millisecond is added per KiB.
const ACK_TIMEOUT: Duration = Duration::from_secs(1);
const INITIAL_BACKOFF: Duration = Duration::from_millis(20);
/// Below the election timeout, so that a restarted node hears from its leader before it starts an election.
const MAX_BACKOFF: Duration = Duration::from_millis(200);
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Sent by a node without a leader to every node that it knows.
#[derive(Clone, Serialize, Deserialize)]
pub struct MembershipRequest {
    pub disk: DiskId,
    pub address: Option<HostPort>,
    /// Set by a node that has no cluster yet: the voters with which it would bootstrap one.
    pub bootstrap_voters: Option<Vec<NodeId>>,
    pub is_forwarded: bool,
}

pub enum RaftMessage {
    Raft(Box<Message>),
    MembershipRequest(MembershipRequest),
}

/// The Raft messages follow as the frame's payload.
#[derive(Serialize, Deserialize)]
struct MessageBatch {
    from: DiskId,
    address: Option<HostPort>,
    membership_requests: Vec<MembershipRequest>,
    message_bytes: Vec<usize>,
}

#[derive(Default)]
pub struct Outbox {
    queued: RefCell<VecDeque<RaftMessage>>,
    filled: Signal,
}

impl RaftMessage {
    fn size_bytes(&self) -> usize {
        match self {
            Self::Raft(message) => message.compute_size() as usize,
            Self::MembershipRequest(_) => 0,
        }
    }
}

impl Quorum {
    /// Prefers the address that the member itself reported, then its last registration, then `--voters`,
    /// which may be out of date. If `--voters` is the newest, membership requests still go there, and the
    /// member then reports its address.
    pub(super) fn address_of(&self, disk: DiskId) -> Option<HostPort> {
        let node = node_of(disk);
        let listed = self.config.voters.iter().find(|(voter, address)| *voter == node && address.port != 0);
        (self.addresses.borrow().get(&disk).cloned())
            .or_else(|| self.view.borrow().image.broker(node)?.peer.clone())
            .or_else(|| listed.map(|(_, address)| address.clone()))
    }

    pub(super) fn send_to(self: &Rc<Self>, disk: DiskId, outgoing: RaftMessage) {
        match self.address_of(disk) {
            Some(address) => self.send_to_address(address, outgoing),
            None => self.record_delivery(&outgoing, false),
        }
    }

    pub(super) fn send_to_address(self: &Rc<Self>, address: HostPort, outgoing: RaftMessage) {
        let mut outboxes = self.outboxes.borrow_mut();
        let outbox = outboxes.entry(address.clone()).or_insert_with(|| {
            let outbox = Rc::<Outbox>::default();
            self.io.spawn("quorum link", self.clone().run_sender(address, outbox.clone()));
            outbox
        });
        let mut queued = outbox.queued.borrow_mut();
        if queued.len() >= MAX_QUEUED_MESSAGES
            || queued.iter().map(RaftMessage::size_bytes).sum::<usize>() >= MAX_QUEUED_BYTES
        {
            return self.record_delivery(&outgoing, false);
        }
        queued.push_back(outgoing);
        outbox.filled.raise();
    }

    /// Receives a peer's messages until its connection closes.
    pub async fn serve(&self, link: Link, hello: PeerHello) {
        let served = async {
            while let Some(Ok((batch, payload))) = self.io.timeout(2 * IDLE_TIMEOUT, link.receive()).await {
                let MessageBatch { membership_requests, .. } = &batch;
                // A node that knows only addresses learns the voters' ids from this.
                let own_id =
                    (!membership_requests.is_empty()).then(|| self.node_id().0.to_be_bytes().to_vec().into());
                if self.receive_batch(&hello, batch, payload).is_none() {
                    return tracing::warn!(
                        "closing the connection from node {}: its Raft messages are malformed, or from another node or cluster",
                        hello.node
                    );
                }
                if !matches!(
                    self.io.timeout(ACK_TIMEOUT, link.send(&(), Vec::from_iter(own_id))).await,
                    Some(Ok(()))
                ) {
                    return;
                }
            }
        };
        self.until_closing(served).await;
    }

    fn receive_batch(&self, hello: &PeerHello, batch: MessageBatch, mut payload: Bytes) -> Option<()> {
        // This node may have joined a cluster since it accepted the connection.
        let is_other_cluster = matches!(
            (hello.cluster_id.as_deref(), self.view.borrow().image.cluster_id()),
            (Some(theirs), Some(ours)) if theirs != ours
        );
        if is_other_cluster || node_of(batch.from) != hello.node {
            return None;
        }
        self.record_address(batch.from, batch.address);
        for request in batch.membership_requests {
            if request.disk == self.disk {
                continue;
            }
            self.record_address(request.disk, request.address.clone());
            self.enqueue(DriverInput::RaftMessage(RaftMessage::MembershipRequest(request)));
        }
        for size_bytes in batch.message_bytes {
            let bytes = (size_bytes <= payload.len()).then(|| payload.split_to(size_bytes))?;
            let message = Message::parse_from_bytes(&bytes).ok()?;
            // Other messages are addressed to an earlier data directory of this node.
            if message.to == self.disk && message.from == batch.from {
                self.record_heartbeat_response(&message);
                self.enqueue(DriverInput::RaftMessage(RaftMessage::Raft(Box::new(message))));
            }
        }
        Some(())
    }

    /// A heartbeat carries its send time, which the response echoes. The arrival time would prove nothing: a
    /// response may have waited in a socket while another leader was elected.
    pub(super) fn timestamp_heartbeat(&self, message: &mut Message) {
        if message.msg_type == MessageType::MsgHeartbeat {
            let uptime_us = (self.io.now() - self.started).as_micros() as u64;
            message.context = [self.incarnation, uptime_us.to_be_bytes()].concat().into();
        }
    }

    pub(super) fn record_heartbeat_response(&self, message: &Message) {
        let (view, mut heartbeat_acked_at) = (self.view.borrow(), self.heartbeat_acked_at.borrow_mut());
        if message.msg_type == MessageType::MsgHeartbeatResponse
            && message.term == view.term
            && let Some(uptime_us) = message.context.strip_prefix(&self.incarnation)
            && let Ok(uptime_us) = uptime_us.try_into().map(u64::from_be_bytes)
            && let Some(sent_at) = self.started.checked_add(Duration::from_micros(uptime_us))
        {
            let latest = heartbeat_acked_at.entry(message.from).or_insert(sent_at);
            *latest = sent_at.max(*latest);
            heartbeat_acked_at.retain(|&disk, _| view.members.iter().any(|member| member.disk == disk));
        }
    }

    fn record_address(&self, disk: DiskId, address: Option<HostPort>) {
        let mut addresses = self.addresses.borrow_mut();
        if addresses.len() >= MAX_ADDRESSES {
            addresses.clear();
        }
        addresses.extend(address.map(|address| (disk, address)));
    }

    /// Raft must be told of every lost message, and of whether each snapshot arrived.
    fn record_delivery(&self, outgoing: &RaftMessage, has_arrived: bool) {
        let RaftMessage::Raft(message) = outgoing else { return };
        let is_snapshot = message.msg_type == MessageType::MsgSnapshot;
        if is_snapshot || !has_arrived {
            self.deliveries.borrow_mut().insert((message.to, is_snapshot), has_arrived);
        }
    }

    async fn run_sender(self: Rc<Self>, address: HostPort, outbox: Rc<Outbox>) {
        let delivering = async {
            let client = RpcClient::new(&self.io, self.security.clone(), 1, ACK_TIMEOUT);
            let (mut backoff, mut last_failure) = (INITIAL_BACKOFF, None);
            let has_messages = || !outbox.queued.borrow().is_empty();
            while self.io.timeout(IDLE_TIMEOUT, outbox.filled.until(has_messages)).await.is_some() {
                let (queued, was_open) = (outbox.queued.take(), client.has_idle_link(&address));
                let mut sent = self.send_batch(&address, &client, &queued).await;
                if sent.is_err() && was_open {
                    // The peer may have restarted since the last batch.
                    sent = self.send_batch(&address, &client, &queued).await;
                }
                queued.iter().for_each(|outgoing| self.record_delivery(outgoing, sent.is_ok()));
                if let Err(RpcError::NotSent(PeerError::Refused(HandshakeError::Superseded(successor)))) =
                    &sent
                {
                    self.view.borrow_mut().failure = Some(QuorumError::Superseded(successor.clone()));
                    self.changed.raise();
                }
                let failure = sent.err().map(|error| error.to_string());
                match &failure {
                    None => backoff = INITIAL_BACKOFF,
                    Some(cause) => {
                        if failure != last_failure {
                            tracing::warn!(
                                "cannot reach the peer at {address}, and will keep trying: {cause}"
                            );
                        }
                        outbox
                            .queued
                            .take()
                            .iter()
                            .for_each(|outgoing| self.record_delivery(outgoing, false));
                        self.io.sleep(backoff).await;
                        backoff = MAX_BACKOFF.min(2 * backoff);
                    }
                }
                last_failure = failure;
            }
        };
        self.until_closing(delivering).await;
        self.outboxes.borrow_mut().remove(&address);
    }

    async fn send_batch(
        &self,
        address: &HostPort,
        client: &RpcClient,
        queued: &VecDeque<RaftMessage>,
    ) -> Result<(), RpcError> {
        let (mut membership_requests, mut messages) = (Vec::new(), Vec::<Bytes>::new());
        for outgoing in queued {
            match outgoing {
                RaftMessage::Raft(message) => messages.push(records::encode(&**message).into()),
                RaftMessage::MembershipRequest(request) => membership_requests.push(request.clone()),
            }
        }
        let message_bytes: Vec<_> = messages.iter().map(Bytes::len).collect();
        let timeout = ACK_TIMEOUT + Duration::from_millis(message_bytes.iter().sum::<usize>() as u64 >> 10);
        let batch = MessageBatch {
            from: self.disk,
            address: self.peer_address.clone(),
            membership_requests,
            message_bytes,
        };
        let cluster_id = self.image().cluster_id().map(str::to_owned);
        let hello = PeerHello { cluster_id, node: self.node_id(), purpose: LinkPurpose::Raft };
        let to = PeerDestination { address: address.clone(), hello };
        let sent = self.io.timeout(timeout, client.call::<()>(&to, &batch, messages)).await;
        let ((), their_id) = sent.unwrap_or(Err(RpcError::NoResponse(PeerError::Silent(timeout))))?;
        if let Ok(id) = their_id[..].try_into()
            && self.config.bootstrap_servers.contains(address)
        {
            self.bootstrap_nodes.borrow_mut().insert(address.clone(), NodeId(i32::from_be_bytes(id)));
        }
        Ok(())
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    crate::cluster::peer::assert_round_trip::<MessageBatch>(bytes);
    drop(Message::parse_from_bytes(bytes));
}
