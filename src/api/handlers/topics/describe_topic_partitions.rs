//! DescribeTopicPartitions (KIP-966): the partitions of topics with their eligible leaders, a page at a time.

use std::collections::BTreeSet;
use std::ops::Range;

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as Partition,
    DescribeTopicPartitionsResponseTopic as DescribedTopic,
};
use kafka_protocol::messages::{ApiKey, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use crate::api::shared::advertised_leaders::AdvertisedLeaders;
use crate::api::shared::partition_state::{broker_ids, describe_partition, wire_topic_name};
use crate::api::{AclResource, ConnectionContext};
use crate::cluster::metadata::Topic;
use crate::protocol::types::{ErrorCode, TopicName};

const API: ApiKey = ApiKey::DescribeTopicPartitions;

pub async fn handle(
    ctx: &ConnectionContext,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let named: BTreeSet<&str> = request.topics.iter().map(|topic| &**topic.name).collect();
    let (first_topic, first_index) =
        request.cursor.as_ref().map_or(("", 0), |it| (&**it.topic_name, it.partition_index));
    let mut response = DescribeTopicPartitionsResponse::default();
    if first_index < 0 || request.cursor.is_some() && !named.is_empty() && !named.contains(first_topic) {
        return response
            .with_topics(named.iter().map(|name| refused(name, ErrorCode::InvalidRequest)).collect());
    }
    let (leaders, mut pacer) = (AdvertisedLeaders::for_client(ctx).await, ctx.shard.io.pacer());
    let is_stale = ctx.shard.is_metadata_stale.get();
    ctx.should_disconnect.update(|is| is || is_stale);
    let image = ctx.shard.router.borrow().image().clone();
    let all = named.is_empty().then(|| image.topics_from(first_topic).map(|topic| &*topic.name));
    let asked_for = usize::try_from(request.response_partition_limit).unwrap_or(0);
    let mut room = asked_for.clamp(1, ctx.shard.config.page_max_partitions);
    for name in all.into_iter().flatten().chain(named.range(first_topic..).copied()) {
        pacer.pace().await;
        let found = ctx.authorize(API, AclResource::Topic(name)).and_then(|()| {
            TopicName::new(name).map_err(|_| ErrorCode::InvalidTopicException)?;
            let missing =
                if is_stale { ErrorCode::LeaderNotAvailable } else { ErrorCode::UnknownTopicOrPartition };
            image.topic(name).ok_or(missing)
        });
        let topic = match found {
            Ok(topic) => topic,
            Err(code) => {
                response.topics.extend((!named.is_empty()).then(|| refused(name, code)));
                continue;
            }
        };
        let start = if name == first_topic { topic.partitions.len().min(first_index as usize) } else { 0 };
        let end = topic.partitions.len().min(start + room);
        response.topics.extend((room > 0).then(|| describe(ctx, topic, start..end, &leaders)));
        room -= end - start;
        if end < topic.partitions.len() {
            let cursor =
                Cursor::default().with_topic_name(wire_topic_name(name)).with_partition_index(end as i32);
            return response.with_next_cursor(Some(cursor));
        }
    }
    response
}

fn describe(
    ctx: &ConnectionContext,
    topic: &Topic,
    indexes: Range<usize>,
    leaders: &AdvertisedLeaders,
) -> DescribedTopic {
    let partitions = indexes.map(|index| {
        let (described, state) = (describe_partition(ctx, topic, index, leaders), &topic.partitions[index]);
        // As in Kafka, only the leader's id shows that there is none.
        Partition::default()
            .with_partition_index(described.partition_index)
            .with_leader_id(described.leader_id)
            .with_leader_epoch(described.leader_epoch)
            .with_replica_nodes(described.replica_nodes)
            .with_isr_nodes(described.isr_nodes)
            .with_offline_replicas(described.offline_replicas)
            .with_eligible_leader_replicas(Some(broker_ids(&state.eligible)))
            .with_last_known_elr(Some(broker_ids(&state.last_known)))
    });
    DescribedTopic::default()
        .with_name(Some(wire_topic_name(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.name.is_internal())
        .with_partitions(partitions.collect())
        .with_topic_authorized_operations(ctx.authorized_operations(AclResource::Topic(&topic.name)))
}

fn refused(name: &str, code: ErrorCode) -> DescribedTopic {
    DescribedTopic::default().with_name(Some(wire_topic_name(name))).with_error_code(code.code())
}
