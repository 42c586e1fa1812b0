//! DescribeShareGroupOffsets: where a share group stands in each partition, and how much it has left to do.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestTopic as WantedTopic;
use kafka_protocol::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup as DescribedGroup,
    DescribeShareGroupOffsetsResponsePartition as DescribedPartition,
    DescribeShareGroupOffsetsResponseTopic as DescribedTopic,
};
use kafka_protocol::messages::{ApiKey, DescribeShareGroupOffsetsResponse};

use super::admit;
use crate::api::handlers::groups::submit;
use crate::api::shared::item_error::ItemError;
use crate::api::shared::partition_state::wire_topic_name;
use crate::api::{AclResource, ConnectionContext, EncodedResponse, FatalRequestError};
use crate::coordinator::group::group_by_topic_id;
use crate::coordinator::share::ShareSummary;
use crate::protocol::types::{Offset, PartitionKey, TopicId, error_code_of};
use crate::protocol::wire::{self, DescribeShareOffsetsV1, RequestHead, ShareBacklog};

const API: ApiKey = ApiKey::DescribeShareGroupOffsets;

pub async fn handle(
    ctx: &ConnectionContext,
    request: DescribeShareOffsetsV1,
    head: &RequestHead,
) -> Result<EncodedResponse, FatalRequestError> {
    let (mut groups, mut seen, mut pacer) = (Vec::new(), BTreeSet::new(), ctx.shard.io.pacer());
    for wanted in request.base.groups.into_iter().filter(|it| seen.insert(it.group_id.clone())) {
        let group = match describe(ctx, &wanted.group_id, wanted.topics).await {
            Ok(topics) => DescribedGroup::default().with_topics(topics),
            Err(ItemError { code, message }) => {
                DescribedGroup::default().with_error_code(code.code()).with_error_message(message)
            }
        };
        groups.push(group.with_group_id(wanted.group_id));
        pacer.pace().await;
    }
    let response =
        DescribeShareGroupOffsetsResponse::default().with_throttle_time_ms(ctx.request_throttle_ms.get());
    let frame = wire::encode_share_offsets(head, &response.with_groups(groups))?;
    Ok(EncodedResponse { permit: ctx.shard.budget.responses.overdraw(frame.size_bytes()), frame })
}

async fn describe(
    ctx: &ConnectionContext,
    group: &str,
    wanted: Option<Vec<WantedTopic>>,
) -> Result<Vec<DescribedTopic>, ItemError> {
    admit(ctx, API, group)?;
    let positions = submit(ctx, API, group, |coordinator, id| {
        coordinator.read(move |groups, _| Ok(groups.share_positions(&id)))
    });
    let positions = BTreeMap::from_iter(positions.await.await?);
    let ranges = ctx.services.coordinators.offset_ranges(positions.keys().copied()).await;
    let image = ctx.shard.router.borrow().image().clone();
    let all = || {
        let topics = group_by_topic_id(positions.keys()).into_iter().filter_map(|(id, indexes)| {
            let name = &image
                .topic_by_id(id)
                .filter(|it| ctx.is_authorized(API, AclResource::Topic(&it.name)))?
                .name;
            Some(WantedTopic::default().with_topic_name(wire_topic_name(name)).with_partitions(indexes))
        });
        topics.collect()
    };
    let (mut topics, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    for WantedTopic { topic_name, partitions, .. } in wanted.unwrap_or_else(all) {
        let authorized = ctx.authorize(API, AclResource::Topic(&topic_name));
        let topic = image
            .topic(&topic_name)
            .filter(|_| authorized.is_ok())
            .map_or(TopicId::default(), |topic| topic.id);
        let mut described = DescribedTopic::default().with_topic_name(topic_name).with_topic_id(topic.0);
        for index in partitions {
            let (key, mut partition) =
                (PartitionKey { topic, index }, DescribedPartition::default().with_partition_index(index));
            (partition.start_offset, partition.leader_epoch) = (-1, -1);
            partition.error_code = error_code_of(&authorized);
            if let Some((summary, state)) = positions.get(&key).zip(image.partition(key)) {
                (partition.start_offset, partition.leader_epoch) = (summary.start, state.leader_epoch.0);
                backlog(summary, ranges.get(&key)).add_to(&mut partition);
            }
            described.partitions.push(partition);
            pacer.pace().await;
        }
        topics.push(described);
    }
    Ok(topics)
}

fn backlog(
    ShareSummary { end, counts, problem, .. }: &ShareSummary,
    range: Option<&(Offset, Offset)>,
) -> ShareBacklog {
    ShareBacklog {
        lag: range.map(|(start, high_watermark)| {
            counts.total() + (high_watermark.0 - start.0.max(*end)).max(0) as u64
        }),
        in_flight: counts.acquired,
        waiting: counts.waiting,
        dead_letters: counts.dead_letters,
        problem: problem.clone(),
    }
}
