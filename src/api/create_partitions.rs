//! CreatePartitions: more partitions for a topic.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{ApiKey, CreatePartitionsRequest, CreatePartitionsResponse};

use super::Context;
use super::create_topics::nodes;
use super::refusal::{Refusal, repeated, status};
use crate::cluster::controller::Request;
use crate::shard::TopicRef;

pub async fn handle(ctx: &Context, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let repeated = repeated(request.topics.iter().map(|topic| &topic.name));
    let mut results = Vec::new();
    for topic in &request.topics {
        let (code, message) = status(&match repeated.contains(&topic.name) {
            true => Err(Refusal::named_twice()),
            false => grow(ctx, topic, request.validate_only).await,
        });
        let result = CreatePartitionsTopicResult::default().with_name(topic.name.clone());
        results.push(result.with_error_code(code).with_error_message(message));
    }
    CreatePartitionsResponse::default().with_results(results)
}

async fn grow(ctx: &Context, topic: &CreatePartitionsTopic, validate_only: bool) -> Result<(), Refusal> {
    let route = ctx.route(ApiKey::CreatePartitions, &TopicRef::Name(topic.name.0.clone()))?;
    let (id, count) = (route.topic.id, usize::try_from(topic.count).unwrap_or(0));
    let given =
        topic.assignments.as_ref().map(|new| new.iter().map(|each| nodes(&each.broker_ids)).collect());
    ctx.submit(Request::GrowTopic { id, count, given, validate_only }).await?;
    Ok(())
}
