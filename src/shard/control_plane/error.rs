//! Why a data directory cannot be opened or closed.

use std::path::PathBuf;

use crate::cluster::quorum::{self, QuorumError};
use crate::runtime::io::FileError;
use crate::shard::ShardGone;
use crate::storage::log::LogError;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{} was written by Apache Kafka and cannot be served in place. Choose another --data-dir, and fill it with `ringlane import`", .0.display())]
    KafkaDirectory(PathBuf),
    #[error("{} holds partitions but no {}. Restore that directory, or choose another --data-dir", .0.display(), quorum::METADATA_DIR)]
    NoMetadata(PathBuf),
    #[error("a restore into {0:?} has not finished. Run `ringlane restore` again")]
    UnfinishedRestore(PathBuf),
    #[error(transparent)]
    WrongNode(QuorumError),
    #[error("{0}. Fix the disk, or restore the data directory")]
    Metadata(QuorumError),
    #[error("{0}. {remedy}", remedy = .0.remedy())]
    Versions(LogError),
    #[error("cannot replay the write-ahead log: {0}. {remedy}", remedy = .0.remedy())]
    Wal(LogError),
    #[error("the users in {} cannot be added: {}. Delete the file, and run `ringlane user add` again", .0.display(), .1)]
    BootstrapUsers(PathBuf, String),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Gone(#[from] ShardGone),
}

impl From<QuorumError> for OpenError {
    fn from(error: QuorumError) -> Self {
        match error {
            QuorumError::WrongNode { .. } | QuorumError::Superseded(_) => Self::WrongNode(error),
            _ => Self::Metadata(error),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CloseError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Metadata(#[from] QuorumError),
    #[error(transparent)]
    Gone(#[from] ShardGone),
}
