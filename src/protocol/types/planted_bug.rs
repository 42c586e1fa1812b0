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
    /// A new leader takes a producer's sequence gap as final at once.
    RefuseOvertakingBatch,
    LeadWithoutLease,
    /// A follower shows consumers its whole log.
    ReadPastFollowerHighWatermark,
    IgnoreDiskFault,
    /// A leader never waits for a follower that is catching up to join the ISR.
    OutrunJoiningFollower,
    /// A follower keeps its log although it missed the removal of tombstones.
    KeepStaleReplica,
    ReuseLostOffsets,
    /// A replica that has just started may lead before its log has been compared with another.
    TrustRestartedReplica,
    /// The only replica of a partition may lead although it has lost its data.
    LeadWithWipedCopy,
    /// A group coordinator applies the offsets that it loads to any topic of the same name, even a re-created
    /// one.
    KeepOffsetsOfDeletedTopics,
    /// A share partition's new leader releases the records that its predecessor has given out.
    ForgetInheritedLocks,
    /// Workers are answered before the share partition's state is stored.
    AnswerWorkersEarly,
    /// A registration is answered once the leader has it.
    AnswerRegistrationsEarly,
    /// Transactions go on committing while a restore point is cut.
    CommitDuringCut,
    /// The sweep also deletes objects that are newer than the oldest restore point.
    SweepPastFloor,
}
