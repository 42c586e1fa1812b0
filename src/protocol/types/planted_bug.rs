//! Bugs that a test can switch on, to prove that the simulation finds them.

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
