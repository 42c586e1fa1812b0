//! AlterPartitionReassignments: starts, changes or cancels the reassignment of partitions.

use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, ApiKey, TopicName,
};

use crate::api::shared::controller_requests::{find_partition, submit_each};
use crate::api::shared::item_error::{ItemError, code_and_message};
use crate::api::{AclResource, ConnectionContext};
use crate::cluster::controller::ControllerRequest;
use crate::cluster::metadata::Image;
use crate::protocol::types::{ErrorCode, NodeId, PartitionKey};

pub async fn handle(
    ctx: &ConnectionContext,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    if let Err(code) = ctx.authorize(ApiKey::AlterPartitionReassignments, AclResource::Cluster) {
        return AlterPartitionReassignmentsResponse::default().with_error_code(code.code());
    }
    let (image, may_resize) =
        (ctx.shard.router.borrow().image().clone(), request.allow_replication_factor_change);
    let items = request.topics.iter().flat_map(|topic| {
        topic
            .partitions
            .iter()
            .map(|partition| parse_reassignment(&image, &topic.name, partition, may_resize))
    });
    let mut outcomes = submit_each(ctx, items.collect(), ControllerRequest::Reassign).await.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            let (code, message) = code_and_message(&outcome);
            ReassignablePartitionResponse::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    AlterPartitionReassignmentsResponse::default()
        .with_error_message(None)
        .with_allow_replication_factor_change(may_resize)
        .with_responses(topics.collect())
}

fn parse_reassignment(
    image: &Image,
    topic: &TopicName,
    partition: &ReassignablePartition,
    may_resize: bool,
) -> Result<(PartitionKey, Option<Vec<NodeId>>), ItemError> {
    let (key, state) = find_partition(image, topic, partition.partition_index)?;
    let target: Option<Vec<_>> =
        partition.replicas.as_ref().map(|ids| ids.iter().map(|id| NodeId(id.0)).collect());
    let count = state.target_replicas().len();
    if !may_resize && target.as_ref().is_some_and(|target| target.len() != count) {
        let why =
            format!("the partition has {count} replica(s), and the request forbids a change of that number");
        return Err(ItemError::new(ErrorCode::InvalidReplicationFactor, why));
    }
    Ok((key, target))
}
