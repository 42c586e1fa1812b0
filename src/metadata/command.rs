//! The changes that the metadata log holds, and their stored form.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::MetadataError;
use crate::config::TopicOverrides;
use crate::types::{LeaderEpoch, NodeId, ProducerId, TopicId, TopicName};

/// Raise this with any change that an older broker would misread.
const VERSION: u64 = 1;

/// The names of variants and fields are the stored format. `replicas` has a list for each new partition,
/// with its leader first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Command {
    Format {
        cluster_id: String,
        node_id: NodeId,
    },
    CreateTopic {
        name: TopicName,
        id: TopicId,
        replicas: Vec<Vec<NodeId>>,
        settings: TopicOverrides,
    },
    CreatePartitions {
        id: TopicId,
        replicas: Vec<Vec<NodeId>>,
    },
    DeleteTopic {
        id: TopicId,
    },
    /// Replaces all of the topic's own settings.
    ConfigureTopic {
        id: TopicId,
        settings: TopicOverrides,
    },
    /// Gives each of the topic's partitions at least this epoch.
    RaiseLeaderEpoch {
        id: TopicId,
        epoch: LeaderEpoch,
    },
    /// Every id below `next` may have been handed out.
    ReserveProducerIds {
        next: ProducerId,
    },
}

#[derive(Serialize, Deserialize)]
struct Stored<C> {
    version: u64,
    command: C,
}

/// All that every format, past and future, has in common.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

impl Command {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(&Stored { version: VERSION, command: self }).expect("JSON can hold any command")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, MetadataError> {
        let Versioned { version } = from_json(bytes)?;
        if version > VERSION {
            return Err(MetadataError::NewerVersion { found: version, supported: VERSION });
        }
        from_json(bytes).map(|stored: Stored<Self>| stored.command)
    }
}

fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, MetadataError> {
    serde_json::from_slice(bytes).map_err(|error| MetadataError::Unreadable(error.to_string()))
}
