//! The changes that the metadata log holds, and their stored form.

use serde::{Deserialize, Serialize};

use super::{Broker, BrokerState, MetadataError, PartitionState, PolicyChange, stored};
use crate::config::{self, TopicOverrides};
use crate::protocol::types::{FeatureLevel, LeaderEpoch, NodeId, ProducerId, TopicId, TopicName};

/// The names of variants and fields are the stored format. `replicas` has a list for each new partition,
/// with its leader first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum MetadataCommand {
    /// Bootstraps a cluster. Only its result is stored, as the first snapshot.
    Format {
        cluster_id: String,
        voters: Vec<NodeId>,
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
    /// Replaces all of the topic's overrides.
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
    SetBroker(Broker),
    RemoveBroker(NodeId),
    SetPartitions {
        id: TopicId,
        changed: Vec<(i32, PartitionState)>,
    },
    /// Sets the desired voters. The quorum's leader then changes Raft's membership to match.
    SetVoters(Vec<NodeId>),
    /// The reassignment throttle for adding replicas, in bytes per second.
    SetMoveRate(Option<u64>),
    ChangePolicy(Vec<PolicyChange>),
    /// Never lowers the feature level.
    RaiseFeatureLevel(FeatureLevel),
    /// See [`super::Lineage::bucket_writers`].
    SetBucketWriters(Vec<u64>),
}

#[derive(Serialize, Deserialize)]
struct VersionedCommand<C> {
    version: u64,
    command: C,
}

impl MetadataCommand {
    /// The lowest feature level at which nodes understand this command.
    pub fn required_level(&self) -> FeatureLevel {
        let level = match self {
            Self::Format { .. }
            | Self::CreatePartitions { .. }
            | Self::DeleteTopic { .. }
            | Self::RaiseLeaderEpoch { .. }
            | Self::ReserveProducerIds { .. }
            | Self::RemoveBroker(_)
            | Self::SetVoters(_)
            | Self::SetMoveRate(_) => None,
            Self::CreateTopic { settings, .. } | Self::ConfigureTopic { settings, .. } => {
                settings.iter().map(|(key, value)| config::topic_setting_level(key, value)).max()
            }
            Self::SetBroker(broker) => {
                (broker.state == BrokerState::Degraded).then_some(FeatureLevel::SECOND)
            }
            Self::SetPartitions { changed, .. } => changed
                .iter()
                .find_map(|(_, state)| state.unclean_election_epoch)
                .map(|_| FeatureLevel::SECOND),
            Self::ChangePolicy(changes) => changes.iter().map(PolicyChange::required_level).max(),
            Self::SetBucketWriters(_) => Some(FeatureLevel::SECOND),
            Self::RaiseFeatureLevel(level) => Some(*level),
        };
        level.unwrap_or_default()
    }

    pub fn encode(&self) -> Vec<u8> {
        stored::encode(&VersionedCommand {
            version: stored::version_at(self.required_level()),
            command: self,
        })
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, MetadataError> {
        stored::decode(bytes).map(|stored: VersionedCommand<Self>| stored.command)
    }
}
