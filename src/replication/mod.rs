//! The rules by which a partition's replicas agree: the in-sync set, the high watermark, where to truncate.

mod divergence;
mod leadership;
#[cfg(test)]
mod tests;

pub use divergence::{EpochEnd, Tail, divergence, truncation_point};
pub use leadership::{FollowerReport, Leadership};

/// Faults that the simulation must be able to catch.
#[cfg(test)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlantedBug {
    TruncateToHighWatermark,
    CountUnsyncedData,
    SkipEpochCheck,
    /// A coordinator acts on records that are not committed.
    TrustUncommittedState,
    /// A producer that a partition does not know may start with any batch.
    AcceptAnyFirstSequence,
    LeadWithoutLease,
    IgnoreSickDisk,
    OutrunJoiningFollower,
    KeepStaleReplica,
    ReuseLostOffsets,
    LeadWithWipedCopy,
    /// A group coordinator that loads offsets takes them for those of whichever topic has their name.
    KeepOffsetsOfDeletedTopics,
}
