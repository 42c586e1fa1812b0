//! The messages between the writer and the nodes. The order of variants and fields is the peer protocol.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::protocol::types::{LeaderEpoch, PartitionKey};
use crate::storage::bucket::RemoteLog;

/// ringlane's own tagged field of DescribeQuorum. In a request it is one byte, which is 1 to ask for a restore point.
/// In the response it is a [`BucketStatus`] as JSON.
pub const STATUS_TAG: i32 = 10_000;

#[derive(Clone, Serialize, Deserialize)]
pub enum ArchiveRpc {
    /// From the writer. A node ignores those of earlier Raft terms.
    Command { term: u64, command: Command },
    /// To the writer.
    Status { wants_point: bool },
}

#[derive(Serialize, Deserialize)]
pub enum ArchiveRpcResponse {
    Report(Report),
    Status(BucketStatus),
    Failed(String),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Command {
    Sync(BucketState),
    Cut(u64, CutStep),
    /// Asks for the drafts that build on this manifest. A cut other than the one named is given up.
    Collect {
        manifest: ManifestId,
        cut: Option<u64>,
    },
}

/// A manifest's origin and sequence.
pub type ManifestId = (u64, u64);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum BucketState {
    Unknown,
    /// It has no manifest.
    Empty,
    Owned(ManifestId),
    /// For a drill.
    ReadOnly(ManifestId),
    /// It is another cluster's.
    Foreign,
}

/// In the order in which they are taken.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum CutStep {
    /// Lets the high watermarks reach what was acknowledged with `acks=1`.
    AwaitHighWatermarks,
    HoldCommits,
    /// Groups come before the records, so that no position is past its partition's end.
    CutGroups,
    CutRecords {
        image_version: u64,
    },
    /// Ends the hold, and starts the uploads if the cut is whole.
    Release {
        is_whole: bool,
    },
}

/// Of one shard, one node or several.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// Someone lacks the manifest, or is still uploading for the cut.
    pub is_behind: bool,
    pub lag_bytes: u64,
    /// A manifest would let records leave a disk.
    pub wants_manifest: bool,
    pub has_history: bool,
    /// Of the objects that have been uploaded and are in no manifest yet.
    pub oldest_birth: Option<u64>,
    pub problem: Option<String>,
    /// The partitions for which the step is done.
    pub covered: Vec<PartitionKey>,
    pub drafts: Vec<(PartitionKey, LeaderEpoch, Arc<RemoteLog>)>,
}

impl Report {
    pub fn merge(mut self, other: Self) -> Self {
        self.is_behind |= other.is_behind;
        self.lag_bytes += other.lag_bytes;
        self.wants_manifest |= other.wants_manifest;
        self.has_history |= other.has_history;
        self.oldest_birth = self.oldest_birth.into_iter().chain(other.oldest_birth).min();
        self.problem = self.problem.or(other.problem);
        self.covered.extend(other.covered);
        self.drafts.extend(other.drafts);
        self
    }
}

/// Of the whole cluster.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BucketStatus {
    pub url: String,
    pub is_drill: bool,
    pub restore_point_ms: Option<i64>,
    pub restore_point_age_ms: Option<i64>,
    /// Of the records that a restore would lack.
    pub upload_lag_bytes: Option<u64>,
    pub problem: Option<String>,
    /// The writer that answers, or 0. Each counts its own cuts.
    pub writer: u64,
    pub cuts_begun: u64,
    /// The number of the last cut that has become a restore point.
    pub cuts_done: u64,
}

/// For one node's metrics.
pub struct NodeBucketStats {
    pub upload_lag_bytes: u64,
    /// Counted from the node's start while it knows of none. `None` in a drill.
    pub restore_point_age_ms: Option<i64>,
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    crate::cluster::peer::assert_round_trip::<Vec<(u64, ArchiveRpc)>>(bytes);
    crate::cluster::peer::assert_round_trip::<Vec<(u64, Option<ArchiveRpcResponse>)>>(bytes);
}
