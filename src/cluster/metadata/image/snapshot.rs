//! Snapshots: a whole image as JSON, which replaces the commands that produced it. The field names are the
//! stored format.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Image, Lineage, TopicChangeHistory};
use crate::cluster::metadata::{Broker, MetadataError, PolicyChange, Topic, stored};
use crate::protocol::types::{FeatureLevel, NodeId, ProducerId, TopicId};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Snapshot<T> {
    version: u64,
    commands_applied: u64,
    #[serde(default, skip_serializing_if = "FeatureLevel::is_first")]
    feature_level: FeatureLevel,
    cluster_id: Option<String>,
    #[serde(default, skip_serializing_if = "Lineage::is_empty")]
    lineage: Lineage,
    voters: BTreeSet<NodeId>,
    brokers: Vec<Broker>,
    move_bytes_per_second: Option<u64>,
    next_producer_id: ProducerId,
    topics: Vec<T>,
    /// Oldest first.
    deleted: Vec<TopicId>,
    #[serde(default)]
    policy: Vec<PolicyChange>,
}

impl Image {
    pub fn encode(&self) -> Vec<u8> {
        stored::encode(&Snapshot::<&Topic> {
            version: stored::version_at(self.feature_level),
            commands_applied: self.version,
            feature_level: self.feature_level,
            cluster_id: self.cluster_id().map(str::to_owned),
            lineage: self.lineage().clone(),
            voters: self.voters().clone(),
            brokers: self.brokers().cloned().collect(),
            move_bytes_per_second: self.move_bytes_per_second,
            next_producer_id: self.next_producer_id,
            topics: self.topics().map(Arc::as_ref).collect(),
            deleted: self.deletion_order.iter().copied().collect(),
            policy: self.policy.changes(),
        })
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, MetadataError> {
        let snapshot: Snapshot<Topic> = stored::decode(bytes)?;
        let mut image = Self {
            version: snapshot.commands_applied,
            feature_level: snapshot.feature_level,
            cluster_id: snapshot.cluster_id.map(Arc::from),
            lineage: Arc::new(snapshot.lineage),
            voters: Arc::new(snapshot.voters),
            brokers: snapshot.brokers.into_iter().map(|broker| (broker.id, broker)).collect(),
            move_bytes_per_second: snapshot.move_bytes_per_second,
            next_producer_id: snapshot.next_producer_id,
            deleted: snapshot.deleted.iter().copied().collect(),
            deletion_order: snapshot.deleted.into_iter().collect(),
            ..Self::default()
        };
        snapshot.topics.into_iter().for_each(|topic| image.add(topic));
        image.changes = TopicChangeHistory::since(image.version);
        snapshot.policy.iter().for_each(|change| Arc::make_mut(&mut image.policy).apply(change));
        Ok(image)
    }
}
