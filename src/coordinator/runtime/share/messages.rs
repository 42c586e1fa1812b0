//! The messages between the coordinators of share groups and partition leaders. The order of the variants is the
//! wire format.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::coordinator::group::{LoadedState, ShareHold, StatePages, StateVersion};
use crate::coordinator::share::StateUpdate;
use crate::protocol::types::{LeaderEpoch, Offset, PartitionKey};

#[derive(Clone, Serialize, Deserialize)]
pub enum ShareRpc {
    /// To the group's coordinator.
    State {
        group: Arc<str>,
        key: PartitionKey,
        request: StateRequest,
    },
    /// To the coordinator of this state partition.
    Holds {
        state_partition: i32,
    },
    /// To the leader of these partitions, as are the requests that follow.
    KeepLoaded(Vec<(String, PartitionKey)>),
    OffsetRanges(Vec<PartitionKey>),
    AppendDeadLetters(PartitionKey, Bytes),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum StateRequest {
    Load(LeaderEpoch),
    Pages { version: StateVersion, from_slot: u32 },
    Update(StateVersion, Option<StateUpdate>),
}

#[derive(Serialize, Deserialize)]
pub enum ShareRpcResponse {
    Done,
    Loaded(LoadedState),
    Pages(StatePages),
    Updated {
        is_short_of_memory: bool,
    },
    Holds(Vec<ShareHold>),
    /// The log start offset and the high watermark of each partition that is served.
    OffsetRanges(Vec<(PartitionKey, (Offset, Offset))>),
}

/// The error is Kafka's code.
pub type ShareRpcResult = Result<ShareRpcResponse, i16>;

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    crate::cluster::peer::assert_round_trip::<Vec<(u64, ShareRpc)>>(bytes);
    crate::cluster::peer::assert_round_trip::<Vec<(u64, Option<ShareRpcResult>)>>(bytes);
}
