//! One member of a group.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{JoinError, Joined, Synced, Waiter};
use crate::protocol::types::ErrorCode;

/// About what a member takes beside its strings, in memory and in the group's record.
pub(super) const OVERHEAD_BYTES: usize = 128;

/// A member as a request names it.
#[derive(Clone, Debug, Default)]
pub struct MemberRef {
    pub id: String,
    pub instance: Option<String>,
}

#[derive(Clone, Debug)]
pub struct MemberView {
    pub id: String,
    pub instance: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub metadata: Bytes,
    pub assignment: Bytes,
}

#[derive(Default)]
pub(super) struct Member {
    pub instance: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// The most preferred first, each with its metadata.
    pub protocols: Vec<(String, Bytes)>,
    pub assignment: Bytes,
    /// `None` while the log is being replayed.
    pub heard_at: Option<Instant>,
    pub joining: Option<Waiter<Joined, JoinError>>,
    pub syncing: Option<Waiter<Synced>>,
    pub owes_sync: bool,
    /// Lower for those that joined earlier.
    pub seniority: u64,
}

impl Member {
    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }

    /// A member that waits for an answer cannot send heartbeats.
    pub fn session_end(&self) -> Option<Instant> {
        let heard_at = self.heard_at.filter(|_| self.joining.is_none() && self.syncing.is_none())?;
        Some(heard_at + millis(self.session_timeout_ms))
    }

    /// Without its assignment.
    pub fn size_bytes(&self, id: &str) -> usize {
        let protocols =
            self.protocols.iter().map(|(name, metadata)| OVERHEAD_BYTES + name.len() + metadata.len());
        let names = id.len() + self.instance.as_ref().map_or(0, String::len) + self.client_id.len();
        OVERHEAD_BYTES + names + protocols.sum::<usize>()
    }

    pub fn turn_away(&mut self, code: ErrorCode) {
        // Here and elsewhere, a member that has stopped listening is found out by its session.
        if let Some(waiter) = self.joining.take() {
            drop(waiter.send(Err(code.into())));
        }
        if let Some(waiter) = self.syncing.take() {
            drop(waiter.send(Err(code)));
        }
    }

    /// Without a protocol, neither metadata nor assignment has a meaning.
    pub fn view(&self, id: &str, protocol: Option<&str>) -> MemberView {
        MemberView {
            id: id.to_owned(),
            instance: self.instance.clone(),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            metadata: protocol.and_then(|protocol| self.metadata(protocol)).cloned().unwrap_or_default(),
            assignment: protocol.map(|_| self.assignment.clone()).unwrap_or_default(),
        }
    }
}

pub(super) fn millis(count: i32) -> Duration {
    Duration::from_millis(count.max(0) as u64)
}
