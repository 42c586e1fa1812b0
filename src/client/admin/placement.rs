//! The leader, replicas and ISR of each partition.

use std::collections::BTreeMap;

use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{BrokerId, MetadataRequest};
use serde::Serialize;

use crate::client::{ClientError, ClusterClient, PartitionName};
use crate::protocol::types::NodeId;

#[derive(Serialize)]
pub struct PartitionPlacement {
    pub leader: Option<NodeId>,
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    /// On a node that is down, or whose disk has failed.
    #[serde(skip)]
    pub offline: Vec<NodeId>,
}

impl PartitionPlacement {
    pub(in crate::client) fn of(partition: &MetadataResponsePartition) -> Self {
        let (replicas, isr) = (node_ids(&partition.replica_nodes), node_ids(&partition.isr_nodes));
        Self {
            leader: known_node(partition.leader_id),
            replicas,
            isr,
            offline: node_ids(&partition.offline_replicas),
        }
    }
}

impl ClusterClient {
    /// Every partition of every topic.
    pub fn placements(&mut self) -> Result<BTreeMap<PartitionName, PartitionPlacement>, ClientError> {
        let request = MetadataRequest::default().with_topics(None);
        let response = self.reconnecting(|cluster| cluster.bootstrap.call(&request))?;
        ClientError::check(response.error_code, None, || "listing the topics".into())?;
        let mut placements = BTreeMap::new();
        for topic in &response.topics {
            for each in &topic.partitions {
                let topic = topic.name.as_ref().map(|name| name.to_string()).unwrap_or_default();
                placements.insert(
                    PartitionName { topic, partition: each.partition_index },
                    PartitionPlacement::of(each),
                );
            }
        }
        Ok(placements)
    }
}

pub fn known_node(id: BrokerId) -> Option<NodeId> {
    (id.0 >= 0).then_some(NodeId(id.0))
}

pub fn node_ids(ids: &[BrokerId]) -> Vec<NodeId> {
    ids.iter().map(|id| NodeId(id.0)).collect()
}
