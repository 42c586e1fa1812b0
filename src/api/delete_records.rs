//! DeleteRecords: moves a partition's start forward. The new start is durable on every in-sync
//! replica before the reply.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, stream};
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{ApiKey, DeleteRecordsRequest, DeleteRecordsResponse, TopicName};

use super::Context;
use super::old_versions::known_code;
use super::scatter_gather::{Place, ScatterGather};
use crate::protocol::types::{ErrorCode, LeaderEpoch, Offset, PartitionKey};
use crate::replication::partition::{Partition, PartitionError};
use crate::runtime::io::Instant;
use crate::shard::ReplicaManager;
use crate::shard::{ShardGone, TopicRef};

const THE_END: Offset = Offset(-1);
const ANY_EPOCH: LeaderEpoch = LeaderEpoch(-1);
/// On each owner, for each request.
const PARTITIONS_AT_ONCE: usize = 16;

pub async fn handle(
    ctx: &Context,
    request: DeleteRecordsRequest,
) -> Result<DeleteRecordsResponse, ShardGone> {
    // As in Kafka, a partition that is named twice gets one answer, for its last offset.
    let mut wanted = BTreeMap::<&TopicName, BTreeMap<i32, Offset>>::new();
    for topic in &request.topics {
        let offsets = topic.partitions.iter().map(|each| (each.partition_index, Offset(each.offset)));
        wanted.entry(&topic.name).or_default().extend(offsets);
    }
    let (mut errands, mut topics) = (ScatterGather::new(), Vec::new());
    for (name, offsets) in wanted {
        let route = ctx.route(ApiKey::DeleteRecords, &TopicRef::Name(name.0.clone()));
        let mut partitions = Vec::new();
        for (index, before) in offsets {
            let routed = route.clone().and_then(|route| {
                let located = route.locate(index, ANY_EPOCH)?;
                if route.config.compact && !route.config.delete {
                    return Err(ErrorCode::PolicyViolation);
                }
                if before < THE_END {
                    return Err(ErrorCode::OffsetOutOfRange);
                }
                errands.add((topics.len(), partitions.len()), located, before);
                Ok(())
            });
            let result =
                DeleteRecordsPartitionResult::default().with_partition_index(index).with_low_watermark(-1);
            partitions.push(result.with_error_code(routed.err().map_or(0, |code| code.code())));
        }
        topics.push(DeleteRecordsTopicResult::default().with_name(name.clone()).with_partitions(partitions));
    }
    let deadline = ctx.shard.io.now() + Duration::from_millis(request.timeout_ms.try_into().unwrap_or(0));
    let deleted = errands.run_by_owner(ctx, move |replicas, cuts| delete_all(replicas, cuts, deadline));
    for (place, outcome) in deleted.await? {
        let DeleteRecordsTopicResult { name, partitions, .. } = &mut topics[place.0];
        let result = &mut partitions[place.1];
        match outcome {
            Ok(start) => {
                let partition = format_args!("{}-{}", name.as_str(), result.partition_index);
                ctx.log_change(format_args!("deleted the records of {partition} before offset {start}"));
                result.low_watermark = start.0;
            }
            Err(error) => result.error_code = known_code(ApiKey::DeleteRecords, 0, error.code()).code(),
        }
    }
    Ok(DeleteRecordsResponse::default().with_topics(topics))
}

async fn delete_all(
    replicas: Rc<ReplicaManager>,
    cuts: Vec<(Place, PartitionKey, Offset)>,
    deadline: Instant,
) -> Vec<(Place, Result<Offset, PartitionError>)> {
    let replicas = &replicas;
    let deletions = stream::iter(cuts)
        .map(|(place, key, before)| async move { (place, delete(replicas, key, before).await) });
    // All are under way before any is waited for, so a slow follower holds no other partition up.
    let deleted: Vec<_> = deletions.buffer_unordered(PARTITIONS_AT_ONCE).collect().await;
    let (mut outcomes, mut pacer) = (Vec::new(), replicas.shard.io.pacer());
    for (place, deleted) in deleted {
        let outcome = match deleted {
            Ok((partition, start)) => partition.await_deletion(start, deadline).await.map(|()| start),
            Err(error) => Err(error),
        };
        outcomes.push((place, outcome));
        pacer.pace().await;
    }
    outcomes
}

async fn delete(
    replicas: &ReplicaManager,
    key: PartitionKey,
    before: Offset,
) -> Result<(Rc<Partition>, Offset), PartitionError> {
    let partition = replicas.partition(key)?;
    let start = partition.delete_records(Some(before).filter(|&before| before != THE_END)).await?;
    Ok((partition, start))
}
