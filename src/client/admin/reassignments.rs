//! Listing, starting, cancelling and throttling partition reassignments.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, IncrementalAlterConfigsRequest,
    ListPartitionReassignmentsRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::placement::node_ids;
use super::settings::setting_change;
use crate::client::{ClientError, ClusterClient, PartitionName};
use crate::protocol::types::NodeId;

const REASSIGNMENTS_PER_REQUEST: usize = 1000;

impl ClusterClient {
    /// The partitions that are being reassigned, with the target replicas of each.
    pub fn list_reassignments(&mut self) -> Result<BTreeMap<PartitionName, Vec<NodeId>>, ClientError> {
        let request =
            ListPartitionReassignmentsRequest::default().with_timeout_ms(self.options.broker_timeout_ms());
        let response = self.reconnecting(|cluster| {
            let response = cluster.bootstrap.call(&request)?;
            ClientError::check(response.error_code, response.error_message.as_ref(), || {
                "listing the reassignments".into()
            })?;
            Ok(response)
        })?;
        let mut moves = BTreeMap::new();
        for topic in response.topics {
            for mut each in topic.partitions {
                each.replicas.retain(|replica| !each.removing_replicas.contains(replica));
                let name = PartitionName { topic: topic.name.to_string(), partition: each.partition_index };
                moves.insert(name, node_ids(&each.replicas));
            }
        }
        Ok(moves)
    }

    /// Starts each reassignment, or cancels it for `None`. Returns the errors of those that failed; the
    /// others proceed.
    pub fn reassign(
        &mut self,
        moves: &[(&PartitionName, Option<&[NodeId]>)],
    ) -> Result<Vec<ClientError>, ClientError> {
        let mut errors = Vec::new();
        for chunk in moves.chunks(REASSIGNMENTS_PER_REQUEST) {
            let topics = chunk.chunk_by(|a, b| a.0.topic == b.0.topic).map(|of_topic| {
                let partitions = of_topic.iter().map(|(name, target)| {
                    let replicas = target.map(|target| target.iter().map(|node| BrokerId(node.0)).collect());
                    ReassignablePartition::default()
                        .with_partition_index(name.partition)
                        .with_replicas(replicas)
                });
                ReassignableTopic::default()
                    .with_name(StrBytes::from(of_topic[0].0.topic.clone()).into())
                    .with_partitions(partitions.collect())
            });
            let request = AlterPartitionReassignmentsRequest::default()
                .with_timeout_ms(self.options.broker_timeout_ms())
                .with_topics(topics.collect());
            let response = self.bootstrap.call(&request)?;
            ClientError::check(response.error_code, response.error_message.as_ref(), || {
                "reassigning".into()
            })?;
            for topic in &response.responses {
                errors.extend(topic.partitions.iter().filter_map(|each| {
                    let name =
                        PartitionName { topic: topic.name.to_string(), partition: each.partition_index };
                    ClientError::check(each.error_code, each.error_message.as_ref(), || {
                        format!("reassigning {name}")
                    })
                    .err()
                }));
            }
        }
        Ok(errors)
    }

    /// Limits how fast each node copies the replicas that are reassigned to it. `None` removes the limit.
    pub fn set_reassignment_throttle(&mut self, bytes_per_second: Option<u64>) -> Result<(), ClientError> {
        const BROKER: i8 = 4;
        let rate = bytes_per_second.map(|rate| rate.to_string());
        let config = setting_change("follower.replication.throttled.rate".to_owned(), rate);
        let all_brokers =
            AlterConfigsResource::default().with_resource_type(BROKER).with_configs(vec![config]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![all_brokers]);
        self.retrying(|cluster| {
            cluster.bootstrap.call(&request)?.responses.iter().try_for_each(|each| {
                ClientError::check(each.error_code, each.error_message.as_ref(), || {
                    "setting the reassignment throttle".into()
                })
            })
        })
    }
}
