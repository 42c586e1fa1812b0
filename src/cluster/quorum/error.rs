//! The metadata quorum's errors, and their Kafka error codes.

use crate::cluster::metadata::MetadataError;
use crate::protocol::record::BatchError;
use crate::protocol::types::{ErrorCode, NodeId};
use crate::runtime::io::FileError;
use crate::storage::log::LogError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum QuorumError {
    #[error("the metadata log failed: {0}")]
    Log(#[from] LogError),
    #[error("the metadata log holds a bad batch: {0}")]
    Batch(#[from] BatchError),
    #[error("the metadata log cannot be read: {0}")]
    Unreadable(String),
    #[error(
        "the data directory belongs to node {stored}, but node.id is {given}. Set node.id={stored}, or leave it out"
    )]
    WrongNode { stored: NodeId, given: NodeId },
    #[error(
        "the metadata log ends at entry {last}, though this node once held entry {known}. Start it on an empty \
         data directory, and it will copy everything from the others"
    )]
    LostEntries { last: u64, known: u64 },
    #[error(
        "the controller lacks the committed metadata entry {0}, so another voter was restored from an older copy. Once \
         the other nodes have every partition, start this one on an empty data directory"
    )]
    Diverged(u64),
    #[error("the data directory is part of a cluster of several nodes, and cannot be changed offline")]
    NotSingleNode,
    #[error(
        "this node's cluster has been recovered or restored without it, as cluster {0:?}. Keep its data directory if \
         it may have records that the new cluster lacks. To join that cluster, start on an empty one"
    )]
    Superseded(String),
    /// Nothing was applied.
    #[error(transparent)]
    Refused(#[from] MetadataError),
    /// Nothing was applied, or ever will be.
    #[error("this node does not lead the metadata quorum")]
    NotLeader,
    #[error("the metadata quorum lost its leader, so the change may or may not take effect")]
    ResultUnknown,
}

impl QuorumError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Refused(error) => error.code(),
            Self::NotLeader => ErrorCode::NotController,
            Self::ResultUnknown => ErrorCode::RequestTimedOut,
            _ => ErrorCode::KafkaStorageError,
        }
    }

    pub(super) fn unreadable(cause: impl ToString) -> Self {
        Self::Unreadable(cause.to_string())
    }

    pub(super) fn is_out_of_space(&self) -> bool {
        matches!(self, Self::Log(error) if error.is_out_of_space())
    }
}

impl From<FileError> for QuorumError {
    fn from(error: FileError) -> Self {
        Self::Log(error.into())
    }
}
