//! AlterShareGroupOffsets and DeleteShareGroupOffsets, for a share group without members.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition as AlteredPartition,
    AlterShareGroupOffsetsResponseTopic as AlteredTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic as DeletedTopic;
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse, ApiKey, DeleteShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsResponse,
};

use super::admit;
use crate::api::ConnectionContext;
use crate::api::handlers::groups::submit;
use crate::api::shared::item_error::{ItemError, code_and_message, invalid_request};
use crate::protocol::types::{ErrorCode, PartitionKey, TopicId};
use crate::shard::TopicRef;

pub async fn alter(
    ctx: &ConnectionContext,
    request: AlterShareGroupOffsetsRequest,
) -> AlterShareGroupOffsetsResponse {
    const API: ApiKey = ApiKey::AlterShareGroupOffsets;
    let altered = async {
        admit(ctx, API, &request.group_id)?;
        let (mut topics, mut starts, mut pacer) = (Vec::new(), BTreeMap::new(), ctx.shard.io.pacer());
        for wanted in request.topics {
            let route = ctx.authorized_route(API, &TopicRef::Name(wanted.topic_name.0.clone()));
            let id = route.as_ref().map_or(TopicId::default(), |route| route.topic.id);
            let mut topic = AlteredTopic::default().with_topic_name(wanted.topic_name).with_topic_id(id.0);
            for partition in wanted.partitions {
                let index = partition.partition_index;
                let checked = match &route {
                    Err(code) => Err(ItemError::from(*code)),
                    Ok(route) if !(0..route.owners.len() as i32).contains(&index) => {
                        Err(ErrorCode::UnknownTopicOrPartition.into())
                    }
                    Ok(_) if partition.start_offset < 0 => {
                        Err(invalid_request("the start offset is negative"))
                    }
                    Ok(_) => Ok(starts.insert(PartitionKey { topic: id, index }, partition.start_offset)),
                };
                let (code, message) = code_and_message(&checked);
                topic.partitions.push(
                    AlteredPartition::default()
                        .with_partition_index(index)
                        .with_error_code(code)
                        .with_error_message(message),
                );
                pacer.pace().await;
            }
            topics.push(topic);
        }
        let reset = submit(ctx, API, &request.group_id, |coordinator, id| {
            coordinator
                .write(move |groups, step| Ok(groups.reset_share_offsets(&id, &Vec::from_iter(starts), step)))
        });
        reset.await.await??;
        Ok(topics)
    };
    let altered: Result<_, ItemError> = altered.await;
    let (code, message) = code_and_message(&altered);
    AlterShareGroupOffsetsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_responses(altered.unwrap_or_default())
}

pub async fn delete(
    ctx: &ConnectionContext,
    request: DeleteShareGroupOffsetsRequest,
) -> DeleteShareGroupOffsetsResponse {
    const API: ApiKey = ApiKey::DeleteShareGroupOffsets;
    let deleted = async {
        admit(ctx, API, &request.group_id)?;
        let (mut topics, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
        for wanted in request.topics {
            let id = ctx
                .authorized_route(API, &TopicRef::Name(wanted.topic_name.0.clone()))
                .map(|route| route.topic.id);
            topics.push((wanted.topic_name, id));
            pacer.pace().await;
        }
        let ids = topics.iter().filter_map(|(_, id)| id.ok()).collect();
        let found = submit(ctx, API, &request.group_id, |coordinator, id| {
            coordinator.write(move |groups, step| Ok(groups.delete_share_offsets(&id, &ids, step)))
        });
        let found = found.await.await??;
        let describe = |(name, id): (_, Result<TopicId, ErrorCode>)| {
            let unread = || {
                ItemError::new(ErrorCode::UnknownTopicOrPartition, "the group has no offsets in this topic")
            };
            let (code, message) = code_and_message(
                &id.map_err(ItemError::from).and_then(|id| found.get(&id).ok_or_else(unread)),
            );
            DeletedTopic::default()
                .with_topic_name(name)
                .with_topic_id(id.unwrap_or_default().0)
                .with_error_code(code)
                .with_error_message(message)
        };
        Ok(topics.into_iter().map(describe).collect())
    };
    let deleted: Result<Vec<_>, ItemError> = deleted.await;
    let (code, message) = code_and_message(&deleted);
    DeleteShareGroupOffsetsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_responses(deleted.unwrap_or_default())
}
