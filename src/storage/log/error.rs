//! The errors of a log, and their Kafka error codes.

use std::path::PathBuf;

use crate::protocol::record::BatchError;
use crate::protocol::types::{ErrorCode, LeaderEpoch, Offset, TopicId};
use crate::runtime::io::FileError;
use crate::runtime::io::bucket::{BucketError, BucketErrorKind};
use crate::storage::producer_state::SequenceError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LogError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{} is damaged at byte {position}: {damage}", path.display())]
    Damaged { path: PathBuf, position: u64, damage: Damage },
    #[error("{} has format version {version}, which only a newer ringlane can read", path.display())]
    NewerFormat { path: PathBuf, version: u64 },
    #[error("{} is missing, or its partition.metadata lacks the topic's id, {expected}", dir.display())]
    WrongDirectory { dir: PathBuf, expected: TopicId },
    #[error("{} has no valid checkpoint, which is needed to tell whether the .wal files' batches belong in it", .0.display())]
    NoCheckpoint(PathBuf),
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error("the partition is closed")]
    Closed,
    #[error("offset {offset} is outside the log, which runs from {start} to {end}")]
    OutOfRange { offset: Offset, start: Offset, end: Offset },
    #[error("a batch of {batch_bytes} bytes does not fit segment.bytes={segment_bytes}")]
    LargerThanSegment { batch_bytes: usize, segment_bytes: u64 },
    #[error("leader epoch {found} is older than the log's, {latest}")]
    OldEpoch { found: LeaderEpoch, latest: LeaderEpoch },
    #[error("the partition has no offsets left")]
    OffsetsUsedUp,
    #[error(transparent)]
    Sequence(#[from] SequenceError),
    #[error("the records of the batch at offset {0} cannot be read: {1}")]
    Unreadable(Offset, BatchError),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Damage {
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("found offset {found} where {expected} was expected")]
    OutOfOrder { expected: Offset, found: Offset },
    #[error("records from offset {0} on are missing")]
    Missing(Offset),
    #[error("its length or checksum differs from what was recorded")]
    Changed,
    #[error("a finished write there has changed, and may hold this partition's records")]
    Frame { is_restorable: bool },
}

impl LogError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::File(_)
            | Self::Bucket(_)
            | Self::Damaged { .. }
            | Self::NewerFormat { .. }
            | Self::WrongDirectory { .. }
            | Self::NoCheckpoint(_) => ErrorCode::KafkaStorageError,
            Self::Closed | Self::OldEpoch { .. } => ErrorCode::NotLeaderOrFollower,
            Self::OutOfRange { .. } => ErrorCode::OffsetOutOfRange,
            Self::LargerThanSegment { .. } => ErrorCode::RecordListTooLarge,
            Self::OffsetsUsedUp => ErrorCode::InvalidRecord,
            Self::Sequence(error) => error.code(),
            Self::Unreadable(..) => ErrorCode::CorruptMessage,
        }
    }

    /// What an operator can do about a partition that this error took offline.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Damaged { .. } | Self::WrongDirectory { .. } | Self::NoCheckpoint(_) => {
                "Unless the broker rebuilds it from another replica, restore the directory, or stop the broker and run `ringlane log repair` on the data directory"
            }
            Self::NewerFormat { .. } => "Run the newer ringlane",
            _ => "Fix the disk and restart the broker",
        }
    }

    /// Whether the disk or the descriptor table is full, so that a later try may work.
    pub fn is_out_of_space(&self) -> bool {
        matches!(self, Self::File(error) if error.is_resource_exhausted())
    }

    /// Whether the records are on their way from the bucket.
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Bucket(error) if error.kind == BucketErrorKind::Pending)
    }

    /// Whether the log's files can no longer be trusted.
    pub fn is_fatal(&self) -> bool {
        match self {
            Self::File(error) => !error.is_resource_exhausted(),
            Self::Damaged { .. }
            | Self::NewerFormat { .. }
            | Self::WrongDirectory { .. }
            | Self::NoCheckpoint(_) => true,
            _ => false,
        }
    }
}
