//! Replication between brokers. Each shard has a link to each leader that it follows.
//!
//! The follower sends a position for each partition, and the leader answers each once, when it has
//! news. Partitions do not wait for each other, and an idle one costs no messages.

mod following;
mod leading;
mod supervision;
mod throttle;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use following::Feeds;
pub(super) use supervision::Healing;

use crate::partition::{News, Position};

/// Each side speaks at least this often, and gives a link up when no byte has arrived for `SILENCE`.
const KEEP_ALIVE: Duration = Duration::from_millis(500);
const SILENCE: Duration = Duration::from_secs(3);
const MAX_POSITIONS: usize = 4096;
/// The most that one answer brings, or one batch if that is more.
const PARTITION_BYTES: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
struct Fetch {
    broker_epoch: u64,
    positions: Vec<Position>,
}

/// The batches follow as the payload, in the same order.
type Answers = Vec<(Position, News)>;

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    crate::peer::reread::<Fetch>(bytes);
    crate::peer::reread::<Answers>(bytes);
}
