//! One member of a group.

use std::time::Instant;

use bytes::Bytes;

use super::{JoinError, JoinResponse, MemberSummary, ResponseSender, SyncResponse};
use crate::coordinator::group::millis;
use crate::protocol::types::ErrorCode;

/// The approximate size of a member without its strings, in memory and in the group's record.
pub(super) const OVERHEAD_BYTES: usize = 128;

#[derive(Default)]
pub(super) struct Member {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// The supported protocols with their metadata, the most preferred first.
    pub protocols: Vec<(String, Bytes)>,
    pub assignment: Bytes,
    /// `None` while the log is being replayed.
    pub last_heartbeat: Option<Instant>,
    pub awaiting_join: Option<ResponseSender<JoinResponse, JoinError>>,
    pub awaiting_sync: Option<ResponseSender<SyncResponse>>,
    pub is_sync_pending: bool,
    /// Lower for members that joined earlier.
    pub join_order: u64,
}

impl Member {
    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }

    /// The session does not expire while the member waits for a response, since it cannot send heartbeats
    /// then.
    pub fn session_deadline(&self) -> Option<Instant> {
        let last_heartbeat =
            self.last_heartbeat.filter(|_| self.awaiting_join.is_none() && self.awaiting_sync.is_none())?;
        Some(last_heartbeat + millis(self.session_timeout_ms))
    }

    /// The member's size without its assignment.
    pub fn size_bytes(&self, id: &str) -> usize {
        let protocols =
            self.protocols.iter().map(|(name, metadata)| OVERHEAD_BYTES + name.len() + metadata.len());
        let names = id.len() + self.instance_id.as_ref().map_or(0, String::len) + self.client_id.len();
        OVERHEAD_BYTES + names + protocols.sum::<usize>()
    }

    pub fn fail_waiting_requests(&mut self, code: ErrorCode) {
        // Send errors are ignored throughout: a member that has disconnected is removed when its session
        // expires.
        if let Some(waiter) = self.awaiting_join.take() {
            drop(waiter.send(Err(code.into())));
        }
        if let Some(waiter) = self.awaiting_sync.take() {
            drop(waiter.send(Err(code)));
        }
    }

    /// Without a protocol, the metadata and the assignment have no meaning, and are left empty.
    pub fn view(&self, id: &str, protocol: Option<&str>) -> MemberSummary {
        MemberSummary {
            id: id.to_owned(),
            instance_id: self.instance_id.clone(),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            metadata: protocol.and_then(|protocol| self.metadata(protocol)).cloned().unwrap_or_default(),
            assignment: protocol.map(|_| self.assignment.clone()).unwrap_or_default(),
        }
    }
}
