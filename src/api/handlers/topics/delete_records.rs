//! DeleteRecords: advances a partition's log start offset. The response waits until the new offset is durable
//! on every replica that can be elected.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, stream};
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{ApiKey, DeleteRecordsRequest, DeleteRecordsResponse, TopicName};

use crate::api::ConnectionContext;
use crate::api::shared::legacy_error_codes::code_for_version;
use crate::api::shared::scatter_gather::{ResponseSlot, ScatterGather};
use crate::protocol::types::{ErrorCode, LeaderEpoch, Offset, PartitionKey, error_code_of};
use crate::replication::partition::{Partition, PartitionError};
use crate::runtime::io::Instant;
use crate::shard::{ReplicaManager, ShardGone, TopicRef};

const HIGH_WATERMARK: Offset = Offset(-1);
const ANY_EPOCH: LeaderEpoch = LeaderEpoch(-1);
/// The limit for one request on one shard.
const MAX_CONCURRENT_PARTITIONS: usize = 16;

pub async fn handle(
    ctx: &ConnectionContext,
    request: DeleteRecordsRequest,
) -> Result<DeleteRecordsResponse, ShardGone> {
    // As in Kafka, a partition that is named twice gets one result, for the last offset given.
    let mut wanted = BTreeMap::<&TopicName, BTreeMap<i32, Offset>>::new();
    for topic in &request.topics {
        let offsets = topic.partitions.iter().map(|each| (each.partition_index, Offset(each.offset)));
        wanted.entry(&topic.name).or_default().extend(offsets);
    }
    let (mut queries, mut topics) = (ScatterGather::new(), Vec::new());
    for (name, offsets) in wanted {
        let route = ctx.authorized_route(ApiKey::DeleteRecords, &TopicRef::Name(name.0.clone()));
        let mut partitions = Vec::new();
        for (index, before) in offsets {
            let routed = route.clone().and_then(|route| {
                let located = route.locate(index, ANY_EPOCH)?;
                if route.config.compact && !route.config.delete {
                    return Err(ErrorCode::PolicyViolation);
                }
                if before < HIGH_WATERMARK {
                    return Err(ErrorCode::OffsetOutOfRange);
                }
                queries.add((topics.len(), partitions.len()), located, before);
                Ok(())
            });
            let result =
                DeleteRecordsPartitionResult::default().with_partition_index(index).with_low_watermark(-1);
            partitions.push(result.with_error_code(error_code_of(&routed)));
        }
        topics.push(DeleteRecordsTopicResult::default().with_name(name.clone()).with_partitions(partitions));
    }
    let deadline = ctx.shard.io.now() + Duration::from_millis(request.timeout_ms.try_into().unwrap_or(0));
    let deleted = queries.run_by_owner(ctx, move |replicas, targets| delete_all(replicas, targets, deadline));
    for (slot, outcome) in deleted.await? {
        let DeleteRecordsTopicResult { name, partitions, .. } = &mut topics[slot.0];
        let result = &mut partitions[slot.1];
        match outcome {
            Ok(start) => {
                let partition = format_args!("{}-{}", name.as_str(), result.partition_index);
                ctx.log_change(format_args!("deleted the records of {partition} before offset {start}"));
                result.low_watermark = start.0;
            }
            Err(error) => result.error_code = code_for_version(ApiKey::DeleteRecords, 0, error.code()).code(),
        }
    }
    Ok(DeleteRecordsResponse::default().with_topics(topics))
}

async fn delete_all(
    replicas: Rc<ReplicaManager>,
    targets: Vec<(ResponseSlot, PartitionKey, Offset)>,
    deadline: Instant,
) -> Vec<(ResponseSlot, Result<Offset, PartitionError>)> {
    let replicas = &replicas;
    let deletions = stream::iter(targets)
        .map(|(slot, key, before)| async move { (slot, delete(replicas, key, before).await) });
    // Start every deletion before waiting for any, so that a slow follower delays no other partition.
    let deleted: Vec<_> = deletions.buffer_unordered(MAX_CONCURRENT_PARTITIONS).collect().await;
    let (mut outcomes, mut pacer) = (Vec::new(), replicas.shard.io.pacer());
    for (slot, deleted) in deleted {
        let outcome = match deleted {
            Ok((partition, start)) => partition.await_deletion(start, deadline).await.map(|()| start),
            Err(error) => Err(error),
        };
        outcomes.push((slot, outcome));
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
    let start = partition.delete_records(Some(before).filter(|&before| before != HIGH_WATERMARK)).await?;
    Ok((partition, start))
}
