//! DeleteTopics, by name or by id.

use std::sync::Arc;

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{ApiKey, DeleteTopicsRequest, DeleteTopicsResponse};
use kafka_protocol::protocol::StrBytes;

use super::Context;
use super::old_versions::known_code;
use super::refusal::{Refusal, repeated, status};
use crate::cluster::controller::Request;
use crate::cluster::metadata::Topic;
use crate::protocol::types::{ErrorCode, TopicId};
use crate::shard::TopicRef;

pub async fn handle(ctx: &Context, request: DeleteTopicsRequest, version: i16) -> DeleteTopicsResponse {
    let by_name =
        request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let topics: Vec<_> = by_name.chain(request.topics).collect();
    let repeated = repeated(topics.iter().map(|topic| (&topic.name, topic.topic_id)));
    let (mut responses, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    for topic in &topics {
        let deleted = match repeated.contains(&(&topic.name, topic.topic_id)) {
            true => Err(Refusal::named_twice()),
            false => delete(ctx, topic, version).await,
        };
        let (code, message) = status(&deleted);
        let (name, id) = match deleted {
            Ok(deleted) => (Some(StrBytes::from_string(deleted.name.to_string()).into()), deleted.id.0),
            Err(_) => (topic.name.clone(), topic.topic_id),
        };
        let response = DeletableTopicResult::default().with_name(name).with_topic_id(id);
        responses.push(response.with_error_code(code).with_error_message(message));
        pacer.pace().await;
    }
    DeleteTopicsResponse::default().with_responses(responses)
}

async fn delete(ctx: &Context, topic: &DeleteTopicState, version: i16) -> Result<Arc<Topic>, Refusal> {
    if !ctx.shard.live().delete_topics {
        let code = known_code(ApiKey::DeleteTopics, version, ErrorCode::TopicDeletionDisabled);
        return Err(Refusal::new(code, "delete.topic.enable is false"));
    }
    let named = match (&topic.name, topic.topic_id.is_nil()) {
        (Some(name), true) => TopicRef::Name(name.0.clone()),
        (None, false) => TopicRef::Id(TopicId(topic.topic_id)),
        _ => return Err(Refusal::new(ErrorCode::InvalidRequest, "give either a topic's name or its id")),
    };
    let topic = ctx.route(ApiKey::DeleteTopics, &named)?.topic.clone();
    ctx.submit(Request::DeleteTopic { id: topic.id }).await?;
    Ok(topic)
}
