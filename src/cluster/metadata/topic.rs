//! A topic, and the replicas, leader and ISR of each of its partitions. The serde names are the stored
//! format.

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
    /// The partition epoch, which rises with every change to this state.
    pub epoch: u32,
    /// Includes the leader. Empty if there is no leader.
    pub isr: Vec<NodeId>,
    /// The eligible leader replicas (ELR, KIP-966): outside the ISR, but sure to hold every record below the
    /// high watermark.
    pub eligible: Vec<NodeId>,
    /// The last known ELR: replicas that would be eligible but may have lost data. If no other candidate is
    /// left, the one with the longest log is elected.
    pub last_known: Vec<NodeId>,
    /// The replicas in `last_known` that may lack records which were acknowledged after they left the ISR.
    #[serde(rename = "outpaced", default, skip_serializing_if = "Vec::is_empty")]
    pub last_known_behind: Vec<NodeId>,
    /// The leader epoch of the last unclean election. Offsets from before it are not used again.
    #[serde(rename = "lost_before", default, skip_serializing_if = "Option::is_none")]
    pub unclean_election_epoch: Option<LeaderEpoch>,
    #[serde(rename = "moving")]
    pub reassignment: Option<Reassignment>,
    /// The version of the image in which the partition was created.
    pub created_at: u64,
}

/// A reassignment under way. Until it ends, the partition's replicas are those of both lists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reassignment {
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
            last_known_behind: Vec::new(),
            unclean_election_epoch: None,
            reassignment: None,
            created_at,
            replicas,
        }
    }

    /// Whether no replica is left that could hold every acknowledged record.
    pub fn is_lost(&self) -> bool {
        self.isr.is_empty() && self.eligible.is_empty() && self.last_known.is_empty()
    }

    /// The replicas before any reassignment in progress.
    pub fn original_replicas(&self) -> &[NodeId] {
        self.reassignment.as_ref().map_or(&self.replicas, |it| &it.original)
    }

    /// Whether `node` has a replica outside the ISR. One that a reassignment adds does not count.
    pub fn is_out_of_sync(&self, node: NodeId) -> bool {
        self.original_replicas().contains(&node) && !self.isr.contains(&node)
    }

    /// Whether `node` can safely start with an empty log: another node leads, or `node` is an adding replica
    /// that no election depends on.
    pub fn can_start_empty(&self, node: NodeId) -> bool {
        let is_listed = self.eligible.contains(&node) || self.last_known.contains(&node);
        self.leader.map_or(!is_listed && !self.original_replicas().contains(&node), |leader| leader != node)
    }

    /// The replicas after any reassignment in progress.
    pub fn target_replicas(&self) -> &[NodeId] {
        self.reassignment.as_ref().map_or(&self.replicas, |it| &it.target)
    }

    /// The ISR size below which the high watermark does not advance. Adding replicas do not raise it, since
    /// otherwise a reassignment would block writes to a partition with few replicas.
    pub fn min_isr(&self, config: &TopicConfig) -> usize {
        let replicas = self.original_replicas().len();
        config.min_insync_replicas.unwrap_or(default_min_isr(replicas)).min(replicas)
    }
}
