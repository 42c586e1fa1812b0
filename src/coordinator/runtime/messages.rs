//! What transaction coordinators and partitions' leaders send each other.

use serde::{Deserialize, Serialize};

use crate::protocol::types::{LeaderEpoch, PartitionKey, Producer};
use crate::replication::transaction_verification::Stamp;

#[derive(Clone, Serialize, Deserialize)]
pub enum Call {
    Verify(Question),
    Mark(Markers),
}

/// An error code for each partition of the call; a verification has a stamp too.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub codes: Vec<i16>,
    pub stamp: Option<Stamp>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    pub id: String,
    pub producer: Producer,
    pub partitions: Vec<PartitionKey>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Verdict {
    pub producer: Producer,
    pub is_commit: bool,
    pub stamp: Stamp,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Markers {
    pub verdict: Verdict,
    /// Each with the leader epoch for which it is meant.
    pub targets: Vec<(PartitionKey, LeaderEpoch)>,
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    crate::cluster::peer::reread::<Vec<(u64, Call)>>(bytes);
    crate::cluster::peer::reread::<Vec<(u64, Option<Answer>)>>(bytes);
}
