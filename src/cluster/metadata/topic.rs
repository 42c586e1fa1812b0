//! A topic, and who holds each of its partitions.

use serde::{Deserialize, Serialize};

use crate::config::{Durability, TopicConfig, TopicOverrides, default_min_isr};
use crate::protocol::types::{LeaderEpoch, NodeId, TopicId, TopicName};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topic {
    pub name: TopicName,
    pub id: TopicId,
    pub settings: TopicOverrides,
    pub partitions: Vec<PartitionState>,
}

impl Topic {
    /// Internal topics always sync, whatever the settings say.
    pub fn durability(&self, config: &TopicConfig) -> Durability {
        if self.name.is_internal() { Durability::Fsync } else { config.durability }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PartitionState {
    /// The preferred leader is first.
    pub replicas: Vec<NodeId>,
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    /// Rises with every change.
    pub epoch: u32,
    /// Holds the leader, and is empty without one.
    pub isr: Vec<NodeId>,
    /// Outside the ISR, yet sure to hold everything below the high watermark.
    pub eligible: Vec<NodeId>,
    /// Would be eligible, but may have lost data. If nobody else is left, the longest log of these leads.
    pub last_known: Vec<NodeId>,
    /// Those of `last_known` that may lack records which were acknowledged after they left the ISR.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outpaced: Vec<NodeId>,
    /// The leader epoch of the last unclean election. Offsets from before it are not used again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_before: Option<LeaderEpoch>,
    pub moving: Option<Move>,
    /// The version of the first image that holds it.
    pub created_at: u64,
}

/// A reassignment under way. Until it ends, the partition's replicas are those of both lists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Move {
    pub target: Vec<NodeId>,
    pub original: Vec<NodeId>,
}

impl PartitionState {
    /// All replicas are in sync, and the first leads.
    pub fn new(replicas: Vec<NodeId>, created_at: u64) -> Self {
        Self {
            leader: replicas.first().copied(),
            leader_epoch: LeaderEpoch(0),
            epoch: 0,
            isr: replicas.clone(),
            eligible: Vec::new(),
            last_known: Vec::new(),
            outpaced: Vec::new(),
            lost_before: None,
            moving: None,
            created_at,
            replicas,
        }
    }

    /// Whether no replica is left that could hold every acknowledged record.
    pub fn is_lost(&self) -> bool {
        self.isr.is_empty() && self.eligible.is_empty() && self.last_known.is_empty()
    }

    /// The replicas, as they were before any move that is under way.
    pub fn original_replicas(&self) -> &[NodeId] {
        self.moving.as_ref().map_or(&self.replicas, |moving| &moving.original)
    }

    /// Whether `node` loses nothing that is wanted by starting empty: another leads, or a move has only begun to fill it.
    pub fn lets_start_afresh(&self, node: NodeId) -> bool {
        let is_listed = self.eligible.contains(&node) || self.last_known.contains(&node);
        self.leader.map_or(!is_listed && !self.original_replicas().contains(&node), |leader| leader != node)
    }

    /// The replicas, as they will be after any move that is under way.
    pub fn target_replicas(&self) -> &[NodeId] {
        self.moving.as_ref().map_or(&self.replicas, |moving| &moving.target)
    }

    /// With a smaller ISR the high watermark stands still. Replicas that a move is still adding do not
    /// raise it, or a move would stop the writes to a partition that has few.
    pub fn min_isr(&self, config: &TopicConfig) -> usize {
        let replicas = self.original_replicas().len();
        config.min_insync_replicas.unwrap_or(default_min_isr(replicas)).min(replicas)
    }
}
