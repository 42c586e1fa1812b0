//! DeleteTopics, by name or by id.

use std::sync::Arc;

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{ApiKey, DeleteTopicsRequest, DeleteTopicsResponse};

use crate::api::ConnectionContext;
use crate::api::shared::item_error::{ItemError, code_and_message, duplicates, invalid_request};
use crate::api::shared::legacy_error_codes::code_for_version;
use crate::api::shared::mutation_quota::MutationQuota;
use crate::api::shared::partition_state::wire_topic_name;
use crate::cluster::controller::ControllerRequest;
use crate::cluster::metadata::Topic;
use crate::protocol::types::{ErrorCode, TopicId};
use crate::protocol::wire::RequestHead;
use crate::shard::TopicRef;

const STRICT_QUOTA_SINCE: i16 = 5;

pub async fn handle(
    ctx: &ConnectionContext,
    request: DeleteTopicsRequest,
    head: &RequestHead,
) -> DeleteTopicsResponse {
    let mut quota = MutationQuota::of(ctx, head, STRICT_QUOTA_SINCE);
    let by_name =
        request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let topics: Vec<_> = by_name.chain(request.topics).collect();
    let duplicates = duplicates(topics.iter().map(|topic| (&topic.name, topic.topic_id)));
    let (mut responses, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    for topic in &topics {
        let deleted = match duplicates.contains(&(&topic.name, topic.topic_id)) {
            true => Err(ItemError::duplicate()),
            false => delete(ctx, topic, head.version, &mut quota).await,
        };
        let (code, message) = code_and_message(&deleted);
        let (name, id) = match deleted {
            Ok(deleted) => (Some(wire_topic_name(&deleted.name)), deleted.id.0),
            Err(_) => (topic.name.clone(), topic.topic_id),
        };
        let response = DeletableTopicResult::default().with_name(name).with_topic_id(id);
        responses.push(response.with_error_code(code).with_error_message(message));
        pacer.pace().await;
    }
    DeleteTopicsResponse::default().with_responses(responses).with_throttle_time_ms(quota.throttle_time_ms)
}

async fn delete(
    ctx: &ConnectionContext,
    topic: &DeleteTopicState,
    version: i16,
    quota: &mut MutationQuota,
) -> Result<Arc<Topic>, ItemError> {
    if !ctx.shard.dynamic_settings().delete_topics {
        let code = code_for_version(ApiKey::DeleteTopics, version, ErrorCode::TopicDeletionDisabled);
        return Err(ItemError::new(code, "delete.topic.enable is false"));
    }
    let named = match (&topic.name, topic.topic_id.is_nil()) {
        (Some(name), true) => TopicRef::Name(name.0.clone()),
        (None, false) => TopicRef::Id(TopicId(topic.topic_id)),
        _ => return Err(invalid_request("give either a topic's name or its id")),
    };
    let topic = ctx.authorized_route(ApiKey::DeleteTopics, &named)?.topic.clone();
    if ctx.holds_schemas(&topic) {
        let message = "the schema registry would give its ids out again; restart without --registry-listen to delete its topic";
        return Err(invalid_request(message));
    }
    quota.check(ctx).await?;
    ctx.submit_to_controller(ControllerRequest::DeleteTopic { id: topic.id }).await?;
    quota.charge(ctx, topic.partitions.len()).await;
    Ok(topic)
}
