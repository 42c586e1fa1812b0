//! Carrying letters between members. Any letter may be lost or arrive twice.
//!
//! Each address has a queue and a link of its own. A parcel of letters is acknowledged before the next
//! goes out, which is how a dead link is told from a quiet one.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use protobuf::Message as _;
use raft::eraftpb::{Message, MessageType};
use serde::{Deserialize, Serialize};

use super::state::{DiskId, node_of};
use super::{Input, Quorum, records};
use crate::cluster::peer::{Destination, Hello, Link, PeerError, Purpose, RpcClient, RpcError};
use crate::config::HostPort;
use crate::protocol::types::NodeId;
use crate::runtime::io::Signal;

const MAX_QUEUED_LETTERS: usize = 256;
const MAX_QUEUED_BYTES: usize = 16 << 20;
const MAX_ADDRESSES: usize = 4096;
/// For a parcel to be acknowledged, with a millisecond more for each kibibyte.
const PATIENCE: Duration = Duration::from_secs(1);
const FIRST_BACK_OFF: Duration = Duration::from_millis(20);
/// Below the election time-out, so that a restarted node hears its leader before it stands itself.
const LONGEST_BACK_OFF: Duration = Duration::from_millis(200);
const IDLE_LINK: Duration = Duration::from_secs(30);

/// What a node without a leader tells everyone it knows.
#[derive(Clone, Serialize, Deserialize)]
pub struct MembershipRequest {
    pub disk: DiskId,
    pub address: Option<HostPort>,
    /// From a node without a cluster: the voters that it would found one with.
    pub founders: Option<Vec<NodeId>>,
    pub is_forwarded: bool,
}

pub enum RaftMessage {
    Raft(Box<Message>),
    MembershipRequest(MembershipRequest),
}

/// Raft's messages follow as the payload.
#[derive(Serialize, Deserialize)]
struct Parcel {
    from: DiskId,
    address: Option<HostPort>,
    pleas: Vec<MembershipRequest>,
    message_bytes: Vec<usize>,
}

#[derive(Default)]
pub struct Outbox {
    letters: RefCell<VecDeque<RaftMessage>>,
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
    /// The member's own word comes first, then its last registration, then `--voters`, which may be old.
    /// Where `--voters` is the newer, pleas still go there, and bring the member's word.
    pub(super) fn address_of(&self, disk: DiskId) -> Option<HostPort> {
        let node = node_of(disk);
        let listed = self.config.voters.iter().find(|(voter, address)| *voter == node && address.port != 0);
        (self.addresses.borrow().get(&disk).cloned())
            .or_else(|| self.view.borrow().image.broker(node)?.peer.clone())
            .or_else(|| listed.map(|(_, address)| address.clone()))
    }

    pub(super) fn send_to(self: &Rc<Self>, disk: DiskId, letter: RaftMessage) {
        match self.address_of(disk) {
            Some(address) => self.post(address, letter),
            None => self.report(&letter, false),
        }
    }

    pub(super) fn post(self: &Rc<Self>, address: HostPort, letter: RaftMessage) {
        let mut outboxes = self.outboxes.borrow_mut();
        let outbox = outboxes.entry(address.clone()).or_insert_with(|| {
            let outbox = Rc::<Outbox>::default();
            self.io.spawn("quorum link", self.clone().deliver(address, outbox.clone()));
            outbox
        });
        let mut letters = outbox.letters.borrow_mut();
        if letters.len() >= MAX_QUEUED_LETTERS
            || letters.iter().map(RaftMessage::size_bytes).sum::<usize>() >= MAX_QUEUED_BYTES
        {
            return self.report(&letter, false);
        }
        letters.push_back(letter);
        outbox.filled.raise();
    }

    /// Takes a peer's letters until its link ends.
    pub async fn serve(&self, link: Link, hello: Hello) {
        let served = async {
            while let Some(Ok((parcel, payload))) = self.io.timeout(2 * IDLE_LINK, link.receive()).await {
                if self.unpack(&hello, parcel, payload).is_none() {
                    return tracing::warn!("closing a link from node {}: its letters are unfit", hello.node);
                }
                if !matches!(self.io.timeout(PATIENCE, link.send(&(), Vec::new())).await, Some(Ok(()))) {
                    return;
                }
            }
        };
        self.until_closing(served).await;
    }

    fn unpack(&self, hello: &Hello, parcel: Parcel, mut payload: Bytes) -> Option<()> {
        // This node may have joined a cluster since it took the link.
        let is_stranger = matches!(
            (hello.cluster_id.as_deref(), self.view.borrow().image.cluster_id()),
            (Some(theirs), Some(ours)) if theirs != ours
        );
        if is_stranger || node_of(parcel.from) != hello.node {
            return None;
        }
        self.note_address(parcel.from, parcel.address);
        for plea in parcel.pleas {
            self.note_address(plea.disk, plea.address.clone());
            self.enqueue(Input::RaftMessage(RaftMessage::MembershipRequest(plea)));
        }
        for size_bytes in parcel.message_bytes {
            let bytes = (size_bytes <= payload.len()).then(|| payload.split_to(size_bytes))?;
            let message = Message::parse_from_bytes(&bytes).ok()?;
            // Others are meant for a disk that this node had before.
            if message.to == self.disk && message.from == parcel.from {
                self.note_answer(&message);
                self.enqueue(Input::RaftMessage(RaftMessage::Raft(Box::new(message))));
            }
        }
        Some(())
    }

    /// A heartbeat carries the time of its sending, which its answer repeats. The time of arrival would
    /// prove nothing: an answer may have waited in a socket while another leader was elected.
    pub(super) fn stamp(&self, message: &mut Message) {
        if message.msg_type == MessageType::MsgHeartbeat {
            let uptime_us = (self.io.now() - self.started).as_micros() as u64;
            message.context = [self.incarnation, uptime_us.to_be_bytes()].concat().into();
        }
    }

    pub(super) fn note_answer(&self, message: &Message) {
        let (view, mut followed_at) = (self.view.borrow(), self.followed_at.borrow_mut());
        if message.msg_type == MessageType::MsgHeartbeatResponse
            && message.term == view.term
            && let Some(uptime_us) = message.context.strip_prefix(&self.incarnation)
            && let Ok(uptime_us) = uptime_us.try_into().map(u64::from_be_bytes)
            && let Some(sent_at) = self.started.checked_add(Duration::from_micros(uptime_us))
        {
            let latest = followed_at.entry(message.from).or_insert(sent_at);
            *latest = sent_at.max(*latest);
            followed_at.retain(|&disk, _| view.members.iter().any(|member| member.disk == disk));
        }
    }

    fn note_address(&self, disk: DiskId, address: Option<HostPort>) {
        let mut addresses = self.addresses.borrow_mut();
        if addresses.len() >= MAX_ADDRESSES {
            addresses.clear();
        }
        addresses.extend(address.map(|address| (disk, address)));
    }

    /// Raft must hear of every loss, and of a snapshot's fate either way.
    fn report(&self, letter: &RaftMessage, has_arrived: bool) {
        let RaftMessage::Raft(message) = letter else { return };
        let is_snapshot = message.msg_type == MessageType::MsgSnapshot;
        if is_snapshot || !has_arrived {
            self.deliveries.borrow_mut().insert((message.to, is_snapshot), has_arrived);
        }
    }

    async fn deliver(self: Rc<Self>, address: HostPort, outbox: Rc<Outbox>) {
        let delivering = async {
            let client = RpcClient::new(&self.io, self.trust.clone(), 1, PATIENCE);
            let (mut back_off, mut last_trouble) = (FIRST_BACK_OFF, None);
            let has_letters = || !outbox.letters.borrow().is_empty();
            while self.io.timeout(IDLE_LINK, outbox.filled.until(has_letters)).await.is_some() {
                let (letters, was_open) = (outbox.letters.take(), client.has_idle_link());
                let mut sent = self.send_parcel(&address, &client, &letters).await;
                if sent.is_err() && was_open {
                    // The peer may have restarted since the last parcel.
                    sent = self.send_parcel(&address, &client, &letters).await;
                }
                letters.iter().for_each(|letter| self.report(letter, sent.is_ok()));
                let trouble = sent.err().map(|error| error.to_string());
                match &trouble {
                    None => back_off = FIRST_BACK_OFF,
                    Some(cause) => {
                        if trouble != last_trouble {
                            tracing::warn!(
                                "cannot reach the peer at {address}, and will keep trying: {cause}"
                            );
                        }
                        outbox.letters.take().iter().for_each(|letter| self.report(letter, false));
                        self.io.sleep(back_off).await;
                        back_off = LONGEST_BACK_OFF.min(2 * back_off);
                    }
                }
                last_trouble = trouble;
            }
        };
        self.until_closing(delivering).await;
        self.outboxes.borrow_mut().remove(&address);
    }

    async fn send_parcel(
        &self,
        address: &HostPort,
        client: &RpcClient,
        letters: &VecDeque<RaftMessage>,
    ) -> Result<(), RpcError> {
        let (mut pleas, mut messages) = (Vec::new(), Vec::<Bytes>::new());
        for letter in letters {
            match letter {
                RaftMessage::Raft(message) => messages.push(records::encode(&**message).into()),
                RaftMessage::MembershipRequest(plea) => pleas.push(plea.clone()),
            }
        }
        let message_bytes: Vec<_> = messages.iter().map(Bytes::len).collect();
        let patience = PATIENCE + Duration::from_millis(message_bytes.iter().sum::<usize>() as u64 >> 10);
        let parcel = Parcel { from: self.disk, address: self.peer_address.clone(), pleas, message_bytes };
        let cluster_id = self.image().cluster_id().map(str::to_owned);
        let hello = Hello { cluster_id, node: self.node_id(), purpose: Purpose::Raft };
        let to = Destination { address: address.clone(), hello };
        let sent = self.io.timeout(patience, client.call::<()>(&to, &parcel, messages)).await;
        sent.unwrap_or(Err(RpcError::Unanswered(PeerError::Silent(patience)))).map(drop)
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    crate::cluster::peer::reread::<Parcel>(bytes);
    drop(Message::parse_from_bytes(bytes));
}
