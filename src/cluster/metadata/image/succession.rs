//! A cluster of one that takes the place of another, after a restore or the loss of a majority.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Image;
use super::changes::TopicChangeHistory;
use crate::cluster::metadata::{PartitionState, Topic};
use crate::protocol::types::{FeatureLevel, LeaderEpoch, NodeId, ProducerId};

/// The old cluster may have gone on for a while. Clients that knew it then must find every number higher.
pub const LEADER_EPOCH_MARGIN: i32 = 10_000;
const PRODUCER_ID_MARGIN: i64 = 1 << 32;

/// Where a cluster comes from, and its claim to a bucket. The names of the fields are the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lineage {
    /// Nodes of this cluster are told to stop.
    pub former_cluster_id: Option<String>,
    /// Whether its bucket may be taken over. A restore has taken one already.
    pub inherits_bucket: bool,
    /// The bucket is this cluster's if one of these wrote its last manifest.
    pub bucket_writers: Vec<u64>,
    /// The manifest by which a drill reads the bucket. It never writes there.
    pub drill_manifest: Option<u64>,
}

impl Lineage {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

pub struct Succession {
    pub cluster_id: String,
    pub node: NodeId,
    pub lineage: Lineage,
    /// From 1. It multiplies the margins, since an earlier successor of the same image has used them.
    pub generation: u32,
}

impl Image {
    /// A partition that `may_lack_records` skips the offsets that it may have had, and gets a directory if it has none.
    pub fn successor(
        &self,
        succession: Succession,
        may_lack_records: impl Fn(&PartitionState) -> bool,
    ) -> Self {
        let Succession { cluster_id, node, lineage, generation } = succession;
        let mut image = Self {
            version: self.version + 1,
            feature_level: FeatureLevel::LATEST,
            cluster_id: Some(cluster_id.into()),
            lineage: Arc::new(lineage),
            voters: Arc::new([node].into()),
            move_bytes_per_second: self.move_bytes_per_second,
            policy: self.policy.clone(),
            next_producer_id: ProducerId(
                self.next_producer_id.0.saturating_add(PRODUCER_ID_MARGIN * i64::from(generation)),
            ),
            deleted: self.deleted.clone(),
            deletion_order: self.deletion_order.clone(),
            ..Self::default()
        };
        let margin = LEADER_EPOCH_MARGIN.saturating_mul(generation.cast_signed());
        let take_over = |old: &PartitionState| {
            let (leader_epoch, is_lacking) =
                (LeaderEpoch(old.leader_epoch.0.saturating_add(margin)), may_lack_records(old));
            let has_copy = old.isr.contains(&node) || old.eligible.contains(&node);
            PartitionState {
                leader_epoch,
                epoch: old.epoch.wrapping_add(1),
                unclean_election_epoch: is_lacking.then_some(leader_epoch),
                ..PartitionState::new(
                    vec![node],
                    if is_lacking && !has_copy { self.version + 1 } else { old.created_at },
                )
            }
        };
        for topic in self.topics() {
            image.add(Topic {
                partitions: topic.partitions.iter().map(take_over).collect(),
                ..Topic::clone(topic)
            });
        }
        image.changes = TopicChangeHistory::since(image.version);
        image
    }
}
