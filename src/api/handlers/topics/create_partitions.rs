//! CreatePartitions: adds partitions to a topic.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{ApiKey, CreatePartitionsRequest, CreatePartitionsResponse};

use super::create_topics::node_ids;
use crate::api::ConnectionContext;
use crate::api::shared::item_error::{ItemError, code_and_message, duplicates};
use crate::api::shared::mutation_quota::MutationQuota;
use crate::cluster::controller::ControllerRequest;
use crate::protocol::wire::RequestHead;
use crate::shard::TopicRef;

const STRICT_QUOTA_SINCE: i16 = 3;

pub async fn handle(
    ctx: &ConnectionContext,
    request: CreatePartitionsRequest,
    head: &RequestHead,
) -> CreatePartitionsResponse {
    let duplicates = duplicates(request.topics.iter().map(|topic| &topic.name));
    let (mut results, mut quota) = (Vec::new(), MutationQuota::of(ctx, head, STRICT_QUOTA_SINCE));
    for topic in &request.topics {
        let (code, message) = code_and_message(&match duplicates.contains(&topic.name) {
            true => Err(ItemError::duplicate()),
            false => add_partitions(ctx, topic, request.validate_only, &mut quota).await,
        });
        let result = CreatePartitionsTopicResult::default().with_name(topic.name.clone());
        results.push(result.with_error_code(code).with_error_message(message));
    }
    CreatePartitionsResponse::default().with_results(results).with_throttle_time_ms(quota.throttle_time_ms)
}

async fn add_partitions(
    ctx: &ConnectionContext,
    topic: &CreatePartitionsTopic,
    validate_only: bool,
    quota: &mut MutationQuota,
) -> Result<(), ItemError> {
    let route = ctx.authorized_route(ApiKey::CreatePartitions, &TopicRef::Name(topic.name.0.clone()))?;
    let (id, count) = (route.topic.id, usize::try_from(topic.count).unwrap_or(0));
    let given =
        topic.assignments.as_ref().map(|new| new.iter().map(|each| node_ids(&each.broker_ids)).collect());
    if !validate_only {
        quota.check(ctx).await?;
    }
    ctx.submit_to_controller(ControllerRequest::CreatePartitions { id, count, given, validate_only }).await?;
    if !validate_only {
        quota.charge(ctx, count.saturating_sub(route.topic.partitions.len())).await;
    }
    Ok(())
}
