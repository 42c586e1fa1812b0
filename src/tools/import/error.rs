//! The errors that stop an import. Problems that it can skip go into its report instead.

use std::io;
use std::path::PathBuf;

use crate::cluster::quorum::QuorumError;
use crate::config::ConfigError;
use crate::runtime::io::FileError;
use crate::storage::log::LogError;
use crate::storage::log::offline::{KAFKA_META_PROPERTIES, OfflineError};

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("{0:?} has no {KAFKA_META_PROPERTIES}; name one of the directories in Kafka's log.dirs")]
    NotKafkas(PathBuf),
    #[error("Kafka is running in {0:?}; stop it first")]
    KafkaIsRunning(PathBuf),
    #[error("{0:?} is, or lies inside, a Kafka log directory; choose another --data-dir")]
    InsideKafkas(PathBuf),
    #[error("{data_dir:?} belongs to another cluster, {cluster_id:?}; choose a new --data-dir")]
    OtherCluster { data_dir: PathBuf, cluster_id: String },
    #[error("cannot write {path:?}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
    /// One of Kafka's files cannot be read or imported.
    #[error(transparent)]
    Source(OfflineError),
    /// The indexes and checkpoint of a copied partition cannot be written.
    #[error(transparent)]
    Adopt(OfflineError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Quorum(#[from] QuorumError),
}

impl From<OfflineError> for ImportError {
    fn from(error: OfflineError) -> Self {
        Self::Source(error)
    }
}
