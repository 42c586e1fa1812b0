//! The requests that nodes send to the controller, and its responses.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::cluster::metadata::{Change, MetadataError, ReplicaDefaults};
use crate::config::{self, ConfigError, HostPort, TopicOverrides};
use crate::protocol::types::{
    ErrorCode, FeatureLevel, LeaderEpoch, NodeId, Offset, PartitionKey, TopicId, TopicName,
};

/// The order of variants and fields is the peer protocol: a new request goes last, with a new feature level.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
// RENAME: ControllerRequest
pub enum Request {
    Register(Registration),
    Heartbeat {
        node: NodeId,
        incarnation: u128,
    },
    /// Controlled shutdown: moves the node's leaderships to other replicas before it stops.
    // RENAME: ControlledShutdown
    Stop {
        node: NodeId,
        incarnation: u128,
    },
    /// Safe to repeat with the same id.
    CreateTopic {
        name: TopicName,
        id: TopicId,
        placement: Placement,
        settings: TopicOverrides,
        validate_only: bool,
    },
    /// `count` is the new total, and `given` has the replicas of the new partitions only.
    // RENAME: CreatePartitions
    GrowTopic {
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
    // RENAME: AllocateProducerIds
    ProducerIds,
    AlterIsr {
        node: NodeId,
        broker_epoch: u64,
        changes: Vec<IsrChange>,
    },
    /// The node's replicas of these partitions are damaged.
    // RENAME: ReportDamagedReplicas
    Damaged {
        node: NodeId,
        incarnation: u128,
        keys: Vec<PartitionKey>,
    },
    /// Sent by the last known replicas of leaderless partitions. Each entry holds the partition, its leader
    /// epoch, the last epoch in the node's log, and that log's end offset.
    // RENAME: ReportLogEnds
    LogEnds {
        node: NodeId,
        incarnation: u128,
        ends: Vec<(PartitionKey, LeaderEpoch, Option<LeaderEpoch>, Offset)>,
    },
    // RENAME: ElectLeaders
    Elect {
        unclean: bool,
        keys: Vec<PartitionKey>,
    },
    /// `None` cancels a reassignment.
    Reassign(Vec<(PartitionKey, Option<Vec<NodeId>>)>),
    SetMoveRate(Option<u64>),
    AddVoter(NodeId),
    RemoveVoter(NodeId),
    /// The changes are applied atomically.
    ChangePolicy(Vec<Change>),
    /// The heartbeat of a node whose disk is full or unresponsive.
    DegradedHeartbeat {
        node: NodeId,
        incarnation: u128,
    },
}

impl Request {
    /// Whether this is an admin request. Clients can send any number of those, and a failover needs none of
    /// them.
    pub fn is_administrative(&self) -> bool {
        matches!(
            self,
            Self::CreateTopic { .. }
                | Self::GrowTopic { .. }
                | Self::ConfigureTopic { .. }
                | Self::DeleteTopic { .. }
                | Self::Reassign(_)
                | Self::SetMoveRate(_)
                | Self::ChangePolicy(_)
        )
    }

    /// The lowest feature level at which controllers understand this request.
    // RENAME: required_level
    pub fn level(&self) -> FeatureLevel {
        let level = match self {
            Self::Register(_)
            | Self::Heartbeat { .. }
            | Self::Stop { .. }
            | Self::GrowTopic { .. }
            | Self::DeleteTopic { .. }
            | Self::ProducerIds
            | Self::AlterIsr { .. }
            | Self::Damaged { .. }
            | Self::LogEnds { .. }
            | Self::Elect { .. }
            | Self::Reassign(_)
            | Self::SetMoveRate(_)
            | Self::AddVoter(_)
            | Self::RemoveVoter(_) => None,
            Self::CreateTopic { settings, .. } | Self::ConfigureTopic { settings, .. } => {
                settings.iter().map(|(key, value)| config::level_of(key, value)).max()
            }
            Self::ChangePolicy(changes) => changes.iter().map(Change::level).max(),
            Self::DegradedHeartbeat { .. } => Some(FeatureLevel::SECOND),
        };
        level.unwrap_or_default()
    }

    /// The node and incarnation whose session this request starts or renews.
    pub fn session(&self) -> Option<(NodeId, u128)> {
        match *self {
            Self::Register(Registration { node, incarnation, .. })
            | Self::Heartbeat { node, incarnation }
            | Self::DegradedHeartbeat { node, incarnation } => Some((node, incarnation)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
// RENAME: BrokerRegistration
pub struct Registration {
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
// RENAME: ReplicaAssignment
pub enum Placement {
    // RENAME: Automatic
    Spread { partitions: usize, replicas: usize },
    // RENAME: Manual
    Given(Vec<Vec<NodeId>>),
}

/// A leader's request to expand or shrink one partition's ISR, like Kafka's AlterPartition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrChange {
    pub key: PartitionKey,
    pub leader_epoch: LeaderEpoch,
    // RENAME: partition_epoch
    pub epoch: u32,
    /// Each member with its broker epoch.
    pub isr: Vec<(NodeId, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
// RENAME: ControllerResponse
pub enum Reply {
    Done,
    ProducerIds(Range<i64>),
    /// One result per partition for `AlterIsr`, `ElectLeaders` and `Reassign`, in the request's order.
    // RENAME: PerPartition
    Each(Vec<Result<(), Refused>>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
// RENAME: ControllerError
pub struct Refused {
    pub code: i16,
    pub message: String,
}

impl Refused {
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self { code: code.code(), message: message.to_string() }
    }

    pub fn code(&self) -> ErrorCode {
        ErrorCode::try_from_code(self.code).unwrap_or(ErrorCode::UnknownServerError)
    }
}

impl From<MetadataError> for Refused {
    fn from(error: MetadataError) -> Self {
        Self::new(error.code(), error)
    }
}

impl From<ConfigError> for Refused {
    fn from(error: ConfigError) -> Self {
        Self::new(ErrorCode::InvalidConfig, error)
    }
}
