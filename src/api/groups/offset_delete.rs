//! OffsetDelete: a group's offsets in topics that none of its members reads.

use std::collections::BTreeSet;

use futures::FutureExt;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{ApiKey, OffsetDeleteRequest, OffsetDeleteResponse};

use super::{existing, submit};
use crate::api::{Context, Target};
use crate::protocol::types::ErrorCode;
use crate::protocol::types::code_of;

pub async fn handle(
    ctx: &Context,
    request: OffsetDeleteRequest,
) -> impl Future<Output = OffsetDeleteResponse> + use<> {
    let (image, mut doomed) = (ctx.shard.router.borrow().image().clone(), BTreeSet::new());
    let topics = request.topics.into_iter().map(|topic| {
        let permitted = ctx.permit(ApiKey::OffsetDelete, Target::Topic(&topic.name));
        let partitions = topic.partitions.iter().map(|it| {
            let found = permitted
                .and_then(|()| existing(&image, &topic.name, it.partition_index))
                .map(|(partition, _)| doomed.insert(partition));
            OffsetDeleteResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(code_of(&found))
        });
        OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    let mut topics: Vec<_> = topics.collect();
    let outcome = submit(ctx, ApiKey::OffsetDelete, &request.group_id, |tenure, id| {
        tenure.write(move |groups, step| groups.delete_offsets(&id, &doomed, step))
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
