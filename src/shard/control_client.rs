//! How any shard reaches the control plane, which runs on the control shard alone.

use futures::SinkExt;
use futures::lock::Mutex;

use super::mailbox::ShardGone;
use crate::cluster::controller::{ControllerError, ControllerRequest, ControllerResponse};
use crate::cluster::quorum::QuorumMember;
use crate::protocol::types::{ErrorCode, NodeId, ProducerId, ShardId};
use crate::runtime::io::{Io, mpsc, oneshot};
use crate::runtime::metrics::Counter;

/// The shard that runs the control plane and accepts connections.
pub const CONTROL_SHARD: ShardId = ShardId(0);

const MAILBOX_CAPACITY: usize = 1024;

/// Each message is documented at the method of [`ControlClient`] that sends it.
pub(super) enum ControlMessage {
    Submit(Box<ControllerRequest>, oneshot::Sender<Result<ControllerResponse, ControllerError>>),
    NewProducerId(oneshot::Sender<Result<ProducerId, ControllerError>>),
    DescribeQuorum(oneshot::Sender<QuorumStatus>),
    SuspectFullDisk,
    ReserveReassignmentBytes(oneshot::Sender<Option<u64>>),
    ReportReassignmentBytes { rate: u64, copied_bytes: usize },
}

/// The metadata quorum as this node knows it.
pub struct QuorumStatus {
    pub controller: Option<NodeId>,
    pub term: u64,
    pub commit_index: u64,
    pub members: Vec<QuorumMember>,
}

/// The sending end of the control plane's mailbox.
#[derive(Clone)]
pub struct ControlAddress(mpsc::Sender<ControlMessage>);

/// Messages wait here until the control plane has opened the metadata.
pub struct ControlMailbox(pub(super) mpsc::Receiver<ControlMessage>);

pub fn control_mailbox() -> (ControlAddress, ControlMailbox) {
    let (sender, receiver) = mpsc::channel(MAILBOX_CAPACITY);
    (ControlAddress(sender), ControlMailbox(receiver))
}

/// One shard's handle to the control plane.
pub struct ControlClient {
    io: Io,
    shard_id: ShardId,
    /// The mutex only queues this shard's own tasks for the sender; no other thread sees it.
    address: Mutex<ControlAddress>,
}

impl ControlClient {
    pub(super) fn new(io: Io, shard_id: ShardId, address: ControlAddress) -> Self {
        Self { io, shard_id, address: Mutex::new(address) }
    }

    /// Sends a request to the controller, and returns once every shard of this node has the metadata image
    /// that shows the result. A request that creates or deletes partitions also waits for their directories.
    /// After REQUEST_TIMED_OUT the request may still take effect.
    pub async fn submit(&self, request: ControllerRequest) -> Result<ControllerResponse, ControllerError> {
        self.ask(|response| ControlMessage::Submit(Box::new(request), response)).await?
    }

    pub async fn new_producer_id(&self) -> Result<ProducerId, ControllerError> {
        self.ask(ControlMessage::NewProducerId).await?
    }

    pub async fn describe_quorum(&self) -> Result<QuorumStatus, ShardGone> {
        self.ask(ControlMessage::DescribeQuorum).await
    }

    /// Asks for a check of the disk's free space, after a log ran out of space.
    pub(super) async fn suspect_full_disk(&self) -> Result<(), ShardGone> {
        self.send(ControlMessage::SuspectFullDisk).await
    }

    /// Waits until the reassignment throttle allows one more fetch. Returns the throttle's rate, if one is
    /// set.
    pub(super) async fn reserve_reassignment_bytes(&self) -> Result<Option<u64>, ShardGone> {
        self.ask(ControlMessage::ReserveReassignmentBytes).await
    }

    /// Replaces a reservation made at `rate` with the number of bytes that the fetch returned.
    pub(super) async fn report_reassignment_bytes(
        &self,
        rate: u64,
        copied_bytes: usize,
    ) -> Result<(), ShardGone> {
        self.send(ControlMessage::ReportReassignmentBytes { rate, copied_bytes }).await
    }

    async fn ask<T>(
        &self,
        message: impl FnOnce(oneshot::Sender<T>) -> ControlMessage,
    ) -> Result<T, ShardGone> {
        let (sender, response) = oneshot::channel();
        self.send(message(sender)).await?;
        response.await.map_err(|_| ShardGone)
    }

    async fn send(&self, message: ControlMessage) -> Result<(), ShardGone> {
        self.io.metrics().add(Counter::CrossShardMessages, usize::from(self.shard_id != CONTROL_SHARD));
        self.address.lock().await.0.feed(message).await.map_err(|_| ShardGone)
    }
}

impl From<ShardGone> for ControllerError {
    fn from(gone: ShardGone) -> Self {
        Self::new(ErrorCode::RequestTimedOut, gone)
    }
}
