//! OffsetDelete: deletes a group's offsets for topics that none of its members subscribes to.

use std::collections::BTreeSet;

use futures::FutureExt;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{ApiKey, OffsetDeleteRequest, OffsetDeleteResponse};

use super::{existing_partition, submit};
use crate::api::{AclResource, ConnectionContext};
use crate::protocol::types::{ErrorCode, error_code_of};

pub async fn handle(
    ctx: &ConnectionContext,
    request: OffsetDeleteRequest,
) -> impl Future<Output = OffsetDeleteResponse> + use<> {
    let (image, mut to_delete) = (ctx.shard.router.borrow().image().clone(), BTreeSet::new());
    let topics = request.topics.into_iter().map(|topic| {
        let authorized = ctx.authorize(ApiKey::OffsetDelete, AclResource::Topic(&topic.name));
        let partitions = topic.partitions.iter().map(|it| {
            let found = authorized
                .and_then(|()| existing_partition(&image, &topic.name, it.partition_index))
                .map(|(partition, _)| to_delete.insert(partition));
            OffsetDeleteResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(error_code_of(&found))
        });
        OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    let mut topics: Vec<_> = topics.collect();
    let outcome = submit(ctx, ApiKey::OffsetDelete, &request.group_id, |coordinator, id| {
        coordinator.write(move |groups, step| groups.delete_offsets(&id, &to_delete, step))
    });
    outcome.await.map(move |outcome| match outcome {
        Ok(in_use) => {
            let kept = topics
                .iter_mut()
                .filter(|topic| in_use.contains(&**topic.name))
                .flat_map(|topic| &mut topic.partitions);
            kept.filter(|it| it.error_code == 0)
                .for_each(|it| it.error_code = ErrorCode::GroupSubscribedToTopic.code());
            OffsetDeleteResponse::default().with_topics(topics)
        }
        Err(code) => OffsetDeleteResponse::default().with_error_code(code.code()),
    })
}
