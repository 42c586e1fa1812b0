//! Admin requests: creating topics, deleting records, reassigning partitions and electing leaders.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, CreateTopicsRequest, DeleteRecordsRequest, ElectLeadersRequest,
};

use super::context::SimClients;
use super::metadata::MetadataCache;
use super::requests::topic_name;
use crate::cluster::metadata::PartitionState;
use crate::protocol::types::NodeId;
use crate::simulation::plan::{COMPACTED_TOPIC, DELETE_RETENTION, TopicPartition, TopicPlan};

pub fn partition_state(clients: &SimClients, partition: TopicPartition) -> Option<PartitionState> {
    clients.image.borrow().topic(partition.topic).map(|topic| topic.partitions[partition.index].clone())
}

/// Spawns an admin task. The run does not end until the task has finished.
pub fn spawn_admin_task(clients: &Rc<SimClients>, task: impl AsyncFnOnce(&Rc<SimClients>) + 'static) {
    clients.running_admin_tasks.update(|count| count + 1);
    let clients = clients.clone();
    clients.io.clone().spawn("operator", async move {
        task(&clients).await;
        clients.running_admin_tasks.update(|count| count - 1);
    });
}

pub fn create_topics_request(topics: impl Iterator<Item = TopicPlan>) -> CreateTopicsRequest {
    let wanted = |topic: TopicPlan| {
        let mut settings =
            Vec::from_iter(topic.min_in_sync.map(|it| ("min.insync.replicas", it.to_string())));
        if topic.name == COMPACTED_TOPIC {
            settings.extend([
                ("cleanup.policy", "compact".to_owned()),
                ("delete.retention.ms", DELETE_RETENTION.as_millis().to_string()),
                ("min.cleanable.dirty.ratio", "0.01".to_owned()),
                ("segment.bytes", "500".to_owned()),
            ]);
        }
        let setting = |(key, value): (&'static str, String)| {
            CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into()))
        };
        CreatableTopic::default()
            .with_name(topic_name(topic.name))
            .with_num_partitions(topic.partitions as i32)
            .with_replication_factor(topic.replicas as i16)
            .with_configs(settings.into_iter().map(setting).collect())
    };
    CreateTopicsRequest::default().with_topics(topics.map(wanted).collect())
}

pub fn delete_records(clients: &Rc<SimClients>, partition: TopicPartition) {
    let Some(before) = clients.history.borrow_mut().allow_deletion(partition) else { return };
    let wanted =
        DeleteRecordsPartition::default().with_partition_index(partition.index as i32).with_offset(before.0);
    let wanted =
        DeleteRecordsTopic::default().with_name(topic_name(partition.topic)).with_partitions(vec![wanted]);
    let (request, clients) = (DeleteRecordsRequest::default().with_topics(vec![wanted]), clients.clone());
    clients.io.clone().spawn("operator", async move {
        MetadataCache::new(&clients).find_leader(&clients, partition).await.0.call(1, &request).await;
    });
}

/// Starts a reassignment, or cancels one if `target` is `None`. The request is not retried.
pub async fn reassign(clients: &SimClients, partition: TopicPartition, target: Option<&[NodeId]>) {
    let wanted = ReassignablePartition::default()
        .with_partition_index(partition.index as i32)
        .with_replicas(target.map(|nodes| nodes.iter().map(|node| node.0.into()).collect()));
    let wanted =
        ReassignableTopic::default().with_name(topic_name(partition.topic)).with_partitions(vec![wanted]);
    clients
        .call_any_broker(0, &AlterPartitionReassignmentsRequest::default().with_topics(vec![wanted]))
        .await;
}

pub fn elect_leaders_request(partition: TopicPartition, is_unclean: bool) -> ElectLeadersRequest {
    let wanted = TopicPartitions::default()
        .with_topic(topic_name(partition.topic))
        .with_partitions(vec![partition.index as i32]);
    ElectLeadersRequest::default()
        .with_election_type(is_unclean.into())
        .with_topic_partitions(Some(vec![wanted]))
}

pub async fn make_leader(clients: &SimClients, partition: TopicPartition, node: NodeId) {
    while let Some(mut state) = partition_state(clients, partition)
        && (state.leader, state.replicas[0]) != (Some(node), node)
    {
        state.replicas.sort_by_key(|each| *each != node);
        reassign(clients, partition, Some(&state.replicas)).await;
        clients.call_any_broker(1, &elect_leaders_request(partition, false)).await;
        clients.io.sleep(Duration::from_millis(100)).await;
    }
}
