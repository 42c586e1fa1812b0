//! The messages between transaction coordinators and partition leaders.

use serde::{Deserialize, Serialize};

use crate::protocol::types::{LeaderEpoch, PartitionKey, ProducerIdAndEpoch};
use crate::replication::transaction_verification::CoordinatorPosition;

#[derive(Clone, Serialize, Deserialize)]
pub enum TransactionRpc {
    Verify(VerifyRequest),
    WriteMarkers(WriteMarkersRequest),
}

/// An error code for each partition of the request. A verification also returns the coordinator's position.
#[derive(Serialize, Deserialize)]
pub struct TransactionRpcResponse {
    pub codes: Vec<i16>,
    pub position: Option<CoordinatorPosition>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct VerifyRequest {
    pub id: String,
    pub producer: ProducerIdAndEpoch,
    pub partitions: Vec<PartitionKey>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MarkerSpec {
    pub producer: ProducerIdAndEpoch,
    pub is_commit: bool,
    pub position: CoordinatorPosition,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct WriteMarkersRequest {
    pub spec: MarkerSpec,
    /// The partitions, each with the leader epoch for which the marker is meant.
    pub targets: Vec<(PartitionKey, LeaderEpoch)>,
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    crate::cluster::peer::assert_round_trip::<Vec<(u64, TransactionRpc)>>(bytes);
    crate::cluster::peer::assert_round_trip::<Vec<(u64, Option<TransactionRpcResponse>)>>(bytes);
}
