//! CreatePartitions: adds partitions to a topic.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{ApiKey, CreatePartitionsRequest, CreatePartitionsResponse};

use super::create_topics::node_ids;
use crate::api::ConnectionContext;
use crate::api::shared::item_error::{ItemError, code_and_message, duplicates};
use crate::cluster::controller::ControllerRequest;
use crate::shard::TopicRef;

pub async fn handle(ctx: &ConnectionContext, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let duplicates = duplicates(request.topics.iter().map(|topic| &topic.name));
    let mut results = Vec::new();
    for topic in &request.topics {
        let (code, message) = code_and_message(&match duplicates.contains(&topic.name) {
            true => Err(ItemError::duplicate()),
            false => add_partitions(ctx, topic, request.validate_only).await,
        });
        let result = CreatePartitionsTopicResult::default().with_name(topic.name.clone());
        results.push(result.with_error_code(code).with_error_message(message));
    }
    CreatePartitionsResponse::default().with_results(results)
}

async fn add_partitions(
    ctx: &ConnectionContext,
    topic: &CreatePartitionsTopic,
    validate_only: bool,
) -> Result<(), ItemError> {
    let route = ctx.authorized_route(ApiKey::CreatePartitions, &TopicRef::Name(topic.name.0.clone()))?;
    let (id, count) = (route.topic.id, usize::try_from(topic.count).unwrap_or(0));
    let given =
        topic.assignments.as_ref().map(|new| new.iter().map(|each| node_ids(&each.broker_ids)).collect());
    ctx.submit_to_controller(ControllerRequest::CreatePartitions { id, count, given, validate_only }).await?;
    Ok(())
}
