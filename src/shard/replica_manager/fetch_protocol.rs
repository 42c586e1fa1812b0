//! The messages by which followers fetch from leaders. Each shard has a link to each leader that it follows.
//!
//! The follower sends one fetch request for each partition, and the leader answers each once, when it has
//! something new. Partitions do not wait for each other, and an idle one costs no messages.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::replication::partition::{Position, ReplicaFetchResponse};

/// Each side speaks at least this often, and gives a link up when no byte has arrived for `SILENCE`.
pub const KEEP_ALIVE: Duration = Duration::from_millis(500);
pub const SILENCE: Duration = Duration::from_secs(3);
pub const MAX_POSITIONS: usize = 4096;
/// The most that one answer brings, or one batch if that is more.
pub const PARTITION_BYTES: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
pub struct Fetch {
    pub broker_epoch: u64,
    pub positions: Vec<Position>,
}

/// The batches follow as the payload, in the same order.
pub type Answers = Vec<(Position, ReplicaFetchResponse)>;

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    crate::cluster::peer::reread::<Fetch>(bytes);
    crate::cluster::peer::reread::<Answers>(bytes);
}
