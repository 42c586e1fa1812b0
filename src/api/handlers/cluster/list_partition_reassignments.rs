//! ListPartitionReassignments: the reassignments in progress. Unknown partitions are left out, as in Kafka.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    ApiKey, ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use crate::api::shared::partition_state::{broker_ids, wire_topic_name};
use crate::api::{AclResource, ConnectionContext};
use crate::cluster::metadata::PartitionState;
use crate::protocol::types::NodeId;

pub async fn handle(
    ctx: &ConnectionContext,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    if let Err(code) = ctx.authorize(ApiKey::ListPartitionReassignments, AclResource::Cluster) {
        return ListPartitionReassignmentsResponse::default().with_error_code(code.code());
    }
    let mut named = BTreeMap::<&str, BTreeSet<i32>>::new();
    for topic in request.topics.iter().flatten() {
        named.entry(&topic.name).or_default().extend(&topic.partition_indexes);
    }
    let image = ctx.shard.router.borrow().image().clone();
    let (mut topics, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    for topic in image.topics() {
        let is_wanted = |index| {
            request.topics.is_none() || named.get(&*topic.name).is_some_and(|all| all.contains(&index))
        };
        let wanted = (0..).zip(&topic.partitions).filter(|(index, _)| is_wanted(*index));
        let moving: Vec<_> = wanted.filter_map(|(index, state)| describe(index, state)).collect();
        if !moving.is_empty() {
            topics.push(
                OngoingTopicReassignment::default()
                    .with_name(wire_topic_name(&topic.name))
                    .with_partitions(moving),
            );
        }
        pacer.pace().await;
    }
    ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics)
}

fn describe(index: i32, state: &PartitionState) -> Option<OngoingPartitionReassignment> {
    let moving = state.reassignment.as_ref()?;
    let except = |nodes: &[NodeId], others: &[NodeId]| -> Vec<_> {
        broker_ids(nodes.iter().filter(|node| !others.contains(node)))
    };
    let removing = except(&state.replicas, &moving.target);
    // The target comes first, so that its order can be read from the response.
    let replicas = [except(&moving.target, &[]), removing.clone()].concat();
    let ongoing = OngoingPartitionReassignment::default().with_partition_index(index).with_replicas(replicas);
    Some(
        ongoing
            .with_adding_replicas(except(&moving.target, &moving.original))
            .with_removing_replicas(removing),
    )
}
