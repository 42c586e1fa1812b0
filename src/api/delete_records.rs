//! DeleteRecords: moves a partition's start forward. The new start is durable before the reply.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse, TopicName};

use super::Context;
use crate::log::LogError;
use crate::partition::PartitionError;
use crate::shard::{Shard, ShardGone, TopicRef};
use crate::types::{ErrorCode, LeaderEpoch, Offset, PartitionKey, ShardId};

const THE_END: Offset = Offset(-1);
const ANY_EPOCH: LeaderEpoch = LeaderEpoch(-1);
/// On each owner, for each request.
const PARTITIONS_AT_ONCE: usize = 16;

/// A topic's place in the reply, and a partition's place in that.
type Place = (usize, usize);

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
    let mut by_owner = BTreeMap::<ShardId, Vec<(Place, PartitionKey, Offset)>>::new();
    let mut topics = Vec::new();
    for (name, offsets) in wanted {
        let route = ctx.shard.router.borrow().route(&TopicRef::Name(name.0.clone()));
        let mut partitions = Vec::new();
        for (index, before) in offsets {
            let routed = route.clone().and_then(|route| {
                let (owner, key) = route.locate(index, ANY_EPOCH)?;
                if !route.config.delete {
                    return Err(ErrorCode::PolicyViolation);
                }
                if before < THE_END {
                    return Err(ErrorCode::OffsetOutOfRange);
                }
                by_owner.entry(owner).or_default().push(((topics.len(), partitions.len()), key, before));
                Ok(())
            });
            let result =
                DeleteRecordsPartitionResult::default().with_partition_index(index).with_low_watermark(-1);
            partitions.push(result.with_error_code(routed.err().map_or(0, |code| code.code())));
        }
        topics.push(DeleteRecordsTopicResult::default().with_name(name.clone()).with_partitions(partitions));
    }
    let asked =
        by_owner.into_iter().map(|(owner, cuts)| ctx.shard.ask(owner, |shard| delete_all(shard, cuts)));
    for (place, outcome) in try_join_all(asked).await?.into_iter().flatten() {
        let result = &mut topics[place.0].partitions[place.1];
        match outcome {
            Ok(start) => result.low_watermark = start.0,
            Err(error) => result.error_code = error.code().code(),
        }
    }
    Ok(DeleteRecordsResponse::default().with_topics(topics))
}

async fn delete_all(
    shard: Rc<Shard>,
    cuts: Vec<(Place, PartitionKey, Offset)>,
) -> Vec<(Place, Result<Offset, PartitionError>)> {
    let shard = &shard;
    let deletions = stream::iter(cuts)
        .map(|(place, key, before)| async move { (place, delete(shard, key, before).await) });
    deletions.buffer_unordered(PARTITIONS_AT_ONCE).collect().await
}

async fn delete(shard: &Shard, key: PartitionKey, before: Offset) -> Result<Offset, PartitionError> {
    let partition = shard.partition(key)?;
    let log = partition.log()?;
    let end = partition.settled_high_watermark()?;
    if before > end {
        return Err(LogError::OutOfRange { offset: before, start: log.start_offset(), end }.into());
    }
    let start = log.delete_records(if before == THE_END { end } else { before }).await?;
    // A waiting fetch may now be out of range.
    partition.changed.raise();
    Ok(start)
}
