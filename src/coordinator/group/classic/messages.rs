//! The requests and responses of the classic group protocol, independent of their wire versions.

use bytes::Bytes;

use crate::protocol::types::ErrorCode;

/// A member as a request names it.
#[derive(Clone, Debug, Default)]
pub struct MemberRef {
    pub id: String,
    pub instance_id: Option<String>,
}

#[derive(Clone, Debug)]
pub struct MemberSummary {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub metadata: Bytes,
    pub assignment: Bytes,
}

#[derive(Clone, Default)]
pub struct JoinRequest {
    pub member: MemberRef,
    /// The id that the member gets if it has none yet.
    pub new_member_id: String,
    /// Whether a new member must join again with its assigned id before it counts (KIP-394).
    pub requires_known_member_id: bool,
    /// Whether a static leader can be told to skip the assignment (KIP-814).
    pub can_skip_assignment: bool,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocol_type: String,
    pub protocols: Vec<(String, Bytes)>,
}

#[derive(Debug)]
pub struct JoinResponse {
    pub member_id: String,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub skip_assignment: bool,
    /// Empty unless this member is the leader.
    pub members: Vec<MemberSummary>,
}

#[derive(Debug, PartialEq)]
pub enum JoinError {
    /// The new member must join again with this id.
    MemberIdRequired(String),
    Refused(ErrorCode),
}

impl From<ErrorCode> for JoinError {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

#[derive(Default)]
pub struct SyncRequest {
    pub member: MemberRef,
    pub generation: i32,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// The assignments by member id. Only the leader sends them.
    pub assignments: Vec<(String, Bytes)>,
}

#[derive(Debug, PartialEq)]
pub struct SyncResponse {
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub assignment: Bytes,
}
