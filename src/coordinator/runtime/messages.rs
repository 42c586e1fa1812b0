//! The messages between transaction coordinators and partition leaders. The order of the variants is the wire
//! format.

use serde::{Deserialize, Serialize};

use crate::protocol::types::{LeaderEpoch, PartitionKey, ProducerIdAndEpoch};
use crate::replication::transaction_verification::CoordinatorPosition;

#[derive(Clone, Serialize, Deserialize)]
pub enum TransactionRpc {
    Verify(VerifyRequest),
    WriteMarkers(WriteMarkersRequest),
    /// Like `Verify`, but first adds the partitions to the transaction. From the second feature level.
    AddPartitions(VerifyRequest),
    /// Precedes an operator's abort. From the second feature level.
    Fence {
        state_partition: i32,
        producer: ProducerIdAndEpoch,
    },
}

/// An error code for each partition of the request. A verification also returns the coordinator's position. The
/// default, without codes, means that the node could not answer.
#[derive(Default, Serialize, Deserialize)]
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
