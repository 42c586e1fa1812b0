//! The requests that nodes send to the controller, and its responses.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::cluster::metadata::{MetadataError, PolicyChange, ReplicaDefaults};
use crate::config::{self, ConfigError, HostPort, TopicOverrides};
use crate::protocol::types::{
    ErrorCode, FeatureLevel, LeaderEpoch, NodeId, Offset, PartitionKey, TopicId, TopicName,
};

/// The order of variants and fields is the peer protocol: a new request goes last, with a new feature level.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ControllerRequest {
    Register(BrokerRegistration),
    Heartbeat {
        node: NodeId,
        incarnation: u128,
    },
    /// Controlled shutdown: moves the node's leaderships to other replicas before it stops.
    ControlledShutdown {
        node: NodeId,
        incarnation: u128,
    },
    /// Safe to repeat with the same id.
    CreateTopic {
        name: TopicName,
        id: TopicId,
        placement: ReplicaAssignment,
        settings: TopicOverrides,
        validate_only: bool,
    },
    /// `count` is the new total, and `given` has the replicas of the new partitions only.
    CreatePartitions {
        id: TopicId,
        count: usize,
        given: Option<Vec<Vec<NodeId>>>,
        validate_only: bool,
    },
    /// Replaces the topic's overrides, if they still equal `expected`.
    ConfigureTopic {
        id: TopicId,
        expected: TopicOverrides,
        settings: TopicOverrides,
    },
    DeleteTopic {
        id: TopicId,
    },
    AllocateProducerIds,
    AlterIsr {
        node: NodeId,
        broker_epoch: u64,
        changes: Vec<IsrChange>,
    },
    /// The node's replicas of these partitions are damaged.
    ReportDamagedReplicas {
        node: NodeId,
        incarnation: u128,
        keys: Vec<PartitionKey>,
    },
    /// Sent by the last known replicas of leaderless partitions. Each entry holds the partition, its leader
    /// epoch, the last epoch in the node's log, and that log's end offset.
    ReportLogEnds {
        node: NodeId,
        incarnation: u128,
        ends: Vec<(PartitionKey, LeaderEpoch, Option<LeaderEpoch>, Offset)>,
    },
    ElectLeaders {
        unclean: bool,
        keys: Vec<PartitionKey>,
    },
    /// `None` cancels a reassignment.
    Reassign(Vec<(PartitionKey, Option<Vec<NodeId>>)>),
    SetMoveRate(Option<u64>),
    AddVoter(NodeId),
    RemoveVoter(NodeId),
    /// The changes are applied atomically.
    ChangePolicy(Vec<PolicyChange>),
    /// The heartbeat of a node whose disk is full or unresponsive.
    DegradedHeartbeat {
        node: NodeId,
        incarnation: u128,
    },
}

impl ReplicaAssignment {
    pub fn partitions_and_replicas(&self) -> (usize, usize) {
        match self {
            Self::Automatic { partitions, replicas } => (*partitions, *replicas),
            Self::Manual(lists) => (lists.len(), lists.first().map_or(0, Vec::len)),
        }
    }
}

impl ControllerRequest {
    /// Whether this is an admin request. Clients can send any number of those, and a failover needs none of
    /// them.
    pub fn is_administrative(&self) -> bool {
        matches!(
            self,
            Self::CreateTopic { .. }
                | Self::CreatePartitions { .. }
                | Self::ConfigureTopic { .. }
                | Self::DeleteTopic { .. }
                | Self::Reassign(_)
                | Self::SetMoveRate(_)
                | Self::ChangePolicy(_)
        )
    }

    pub fn creates_partitions(&self) -> bool {
        matches!(self, Self::CreateTopic { .. } | Self::CreatePartitions { .. })
    }

    /// Whether the response waits until every active broker acts on the change.
    pub fn must_propagate(&self) -> bool {
        match self {
            Self::ChangePolicy(changes) => !changes.is_empty(),
            other => matches!(other, Self::ConfigureTopic { .. }),
        }
    }

    /// The lowest feature level at which controllers understand this request.
    pub fn required_level(&self) -> FeatureLevel {
        let level = match self {
            Self::Register(_)
            | Self::Heartbeat { .. }
            | Self::ControlledShutdown { .. }
            | Self::CreatePartitions { .. }
            | Self::DeleteTopic { .. }
            | Self::AllocateProducerIds
            | Self::AlterIsr { .. }
            | Self::ReportDamagedReplicas { .. }
            | Self::ReportLogEnds { .. }
            | Self::ElectLeaders { .. }
            | Self::Reassign(_)
            | Self::SetMoveRate(_)
            | Self::AddVoter(_)
            | Self::RemoveVoter(_) => None,
            Self::CreateTopic { settings, .. } | Self::ConfigureTopic { settings, .. } => {
                settings.iter().map(|(key, value)| config::topic_setting_level(key, value)).max()
            }
            Self::ChangePolicy(changes) => changes.iter().map(PolicyChange::required_level).max(),
            Self::DegradedHeartbeat { .. } => Some(FeatureLevel::SECOND),
        };
        level.unwrap_or_default()
    }

    /// The node and incarnation whose session this request starts or renews.
    pub fn session(&self) -> Option<(NodeId, u128)> {
        match *self {
            Self::Register(BrokerRegistration { node, incarnation, .. })
            | Self::Heartbeat { node, incarnation }
            | Self::DegradedHeartbeat { node, incarnation } => Some((node, incarnation)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerRegistration {
    pub node: NodeId,
    pub incarnation: u128,
    pub disk: u64,
    pub boot: u128,
    /// Whether the node's previous process synced everything that it wrote.
    pub stopped_cleanly: bool,
    pub client: HostPort,
    pub listeners: BTreeMap<String, HostPort>,
    pub peer: Option<HostPort>,
    pub rack: Option<String>,
    pub defaults: ReplicaDefaults,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplicaAssignment {
    Automatic { partitions: usize, replicas: usize },
    Manual(Vec<Vec<NodeId>>),
}

/// A leader's request to expand or shrink one partition's ISR, like Kafka's AlterPartition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrChange {
    pub key: PartitionKey,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: u32,
    /// Each member with its broker epoch.
    pub isr: Vec<(NodeId, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ControllerResponse {
    Done,
    ProducerIds(Range<i64>),
    /// One result per partition for `AlterIsr`, `ElectLeaders` and `Reassign`, in the request's order.
    PerPartition(Vec<Result<(), ControllerError>>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ControllerError {
    pub code: i16,
    pub message: String,
}

impl ControllerError {
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self { code: code.code(), message: message.to_string() }
    }

    pub fn code(&self) -> ErrorCode {
        ErrorCode::try_from_code(self.code).unwrap_or(ErrorCode::UnknownServerError)
    }
}

impl From<MetadataError> for ControllerError {
    fn from(error: MetadataError) -> Self {
        Self::new(error.code(), error)
    }
}

impl From<ConfigError> for ControllerError {
    fn from(error: ConfigError) -> Self {
        Self::new(ErrorCode::InvalidConfig, error)
    }
}
