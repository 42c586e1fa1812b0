//! Why a command cannot be read or applied.

use crate::protocol::types::{ErrorCode, FeatureLevel, ProducerId, TopicId, TopicName};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MetadataError {
    #[error("the metadata cannot be read: {0:?}")]
    Unreadable(String),
    #[error(
        "the metadata has format {found}, and this ringlane reads up to {supported}; run a newer ringlane"
    )]
    NewerVersion { found: u64, supported: u64 },
    #[error(
        "this needs feature level {needed}, and the cluster is at {current}. The level rises once every node runs a newer ringlane"
    )]
    LevelTooLow { needed: FeatureLevel, current: FeatureLevel },
    #[error("the metadata already belongs to cluster {0:?}")]
    AlreadyFormatted(String),
    #[error("topic '{0}' already exists")]
    TopicExists(TopicName),
    #[error("topic '{name}' collides with the existing topic '{existing}': '.' and '_' count as the same")]
    NameCollides { name: TopicName, existing: TopicName },
    #[error("topic id {0} is reserved or has been used")]
    TopicIdTaken(TopicId),
    #[error("no topic has the id {0}")]
    UnknownTopicId(TopicId),
    #[error("the topic has no partition {0}")]
    UnknownPartition(i32),
    #[error("the cluster needs at least one voter")]
    NoVoters,
    #[error("at least one partition must be added, and a topic has at most {}", i32::MAX)]
    PartitionCount,
    #[error("partition {0} needs at least one replica, each a different node with an id from 0")]
    Replicas(usize),
    #[error("producer ids below {current} are handed out already, so the next cannot be {next}")]
    ProducerIdsReused { current: ProducerId, next: ProducerId },
}

impl MetadataError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::TopicExists(_) => ErrorCode::TopicAlreadyExists,
            Self::NameCollides { .. } => ErrorCode::InvalidTopicException,
            Self::UnknownTopicId(_) => ErrorCode::UnknownTopicId,
            Self::UnknownPartition(_) => ErrorCode::UnknownTopicOrPartition,
            Self::NoVoters | Self::LevelTooLow { .. } => ErrorCode::InvalidRequest,
            Self::PartitionCount => ErrorCode::InvalidPartitions,
            Self::Replicas(_) => ErrorCode::InvalidReplicaAssignment,
            Self::Unreadable(_)
            | Self::NewerVersion { .. }
            | Self::AlreadyFormatted(_)
            | Self::TopicIdTaken(_)
            | Self::ProducerIdsReused { .. } => ErrorCode::UnknownServerError,
        }
    }
}
