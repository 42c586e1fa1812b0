//! The messages by which followers fetch from leaders. Each shard has a *main link* to each leader that it
//! follows.
//!
//! The follower sends one fetch request for each partition, and the leader responds to each once, when it has
//! something new. Partitions do not wait for each other, and an idle partition costs no messages.
//!
//! The leader serves a link on the shard that owns its first partition. For partitions that its other shards own,
//! it sends [`OwnerHints`], and the follower opens a *direct link* to each of those shards. Hints follow the batches
//! in a response's payload, and a direct link names its shard in its first payload. A release without direct links
//! ignores the former, and so never sends the latter.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::protocol::types::PartitionKey;
use crate::replication::partition::{ReplicaFetchRequest, ReplicaFetchResponse};

/// Each side sends a message at least this often.
pub(super) const KEEP_ALIVE_INTERVAL: Duration = Duration::from_millis(500);
/// Each side closes the connection when no byte has arrived for this long.
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(3);
pub(super) const MAX_REQUESTS_PER_MESSAGE: usize = 4096;
/// The most record data in one partition's response, unless a single batch is larger.
pub const MAX_PARTITION_FETCH_BYTES: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct FetchRequestBatch {
    pub broker_epoch: u64,
    pub requests: Vec<ReplicaFetchRequest>,
}

/// Each response with its request. The record batches follow as the payload, in the same order.
pub(super) type FetchResponseBatch = Vec<(ReplicaFetchRequest, ReplicaFetchResponse)>;

#[derive(Serialize, Deserialize)]
pub(super) struct OwnerHints {
    /// How many replication links all of the follower's shards together may have to this leader.
    pub max_links: usize,
    /// Partitions of this link that another shard owns, each with that shard.
    pub owners: Vec<(PartitionKey, usize)>,
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    crate::cluster::peer::assert_round_trip::<OwnerHints>(bytes);
    crate::cluster::peer::assert_round_trip::<FetchRequestBatch>(bytes);
    crate::cluster::peer::assert_round_trip::<FetchResponseBatch>(bytes);
}
