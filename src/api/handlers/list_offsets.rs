//! ListOffsets: a partition's start, its end, or the first record at a time.

use std::rc::Rc;

use futures::StreamExt;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ApiKey, ListOffsetsResponse};

use crate::api::ConnectionContext;
use crate::api::shared::item_error::duplicates;
use crate::api::shared::legacy_error_codes::code_for_version;
use crate::api::shared::scatter_gather::ScatterGather;
use crate::config::RemoteStorage;
use crate::protocol::types::{ErrorCode, LeaderEpoch, NO_TIMESTAMP, Offset, PartitionKey, error_code_of};
use crate::protocol::wire::{ListOffsetsResponseV11, ListOffsetsV11};
use crate::replication::partition::PartitionError;
use crate::shard::{ReplicaManager, ShardGone, TopicRef};
use crate::storage::log::{IsolationLevel, TimestampAndOffset};

const LEADER_EPOCH_SINCE: i16 = 4;
/// Of one request on each shard.
const MAX_BUCKET_LOOK_UPS: usize = 8;

#[derive(Clone, Copy)]
enum Query {
    End,
    Start,
    LatestTime,
    /// The first offset on the leader's disk.
    LocalStart,
    /// The last offset of the history in the bucket.
    LastTiered,
    /// The first offset that is yet to join that history.
    FirstPendingUpload,
    Time(i64),
}

impl Query {
    fn parse(timestamp: i64, version: i16) -> Result<Self, ErrorCode> {
        match (timestamp, version) {
            (0.., _) => Ok(Self::Time(timestamp)),
            (-1, _) => Ok(Self::End),
            (-2, _) => Ok(Self::Start),
            (-4, 8..) => Ok(Self::LocalStart),
            (-3, 7..) => Ok(Self::LatestTime),
            (-5, 9..) => Ok(Self::LastTiered),
            (-6, 11..) => Ok(Self::FirstPendingUpload),
            _ => Err(ErrorCode::UnsupportedVersion),
        }
    }
}

pub async fn handle(
    ctx: &ConnectionContext,
    ListOffsetsV11 { base: request, .. }: ListOffsetsV11,
    version: i16,
) -> Result<ListOffsetsResponseV11, ShardGone> {
    let routes: Vec<_> = request
        .topics
        .iter()
        .map(|topic| ctx.authorized_route(ApiKey::ListOffsets, &TopicRef::Name(topic.name.0.clone())))
        .collect();
    let known = routes
        .iter()
        .zip(&request.topics)
        .filter_map(|(route, topic)| Some((route.as_ref().ok()?.topic.id, topic)));
    let duplicates = duplicates(
        known.flat_map(|(id, topic)| topic.partitions.iter().map(move |each| (id, each.partition_index))),
    );
    let (mut queries, mut topics) = (ScatterGather::new(), Vec::new());
    for (route, topic) in routes.iter().zip(&request.topics) {
        let mut partitions = Vec::new();
        for partition in &topic.partitions {
            let (index, slot) = (partition.partition_index, (topics.len(), partitions.len()));
            let routed = route.clone().and_then(|route| {
                if duplicates.contains(&(route.topic.id, index)) {
                    return Err(ErrorCode::InvalidRequest);
                }
                let located = route.locate(index, LeaderEpoch(partition.current_leader_epoch))?;
                queries.add(slot, located, Query::parse(partition.timestamp, version)?);
                Ok(())
            });
            let code = error_code_of(&routed);
            partitions.push(
                ListOffsetsPartitionResponse::default().with_partition_index(index).with_error_code(code),
            );
        }
        topics.push(
            ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions),
        );
    }
    let isolation = IsolationLevel::of_level(request.isolation_level);
    let found = queries.run_by_owner(ctx, async move |replicas, queries| {
        let at_once = if replicas.shard.bucket.is_some() { MAX_BUCKET_LOOK_UPS } else { 1 };
        let each = async |(slot, key, query)| (slot, look_up(replicas.clone(), key, query, isolation).await);
        replicas.shard.io.paced(queries).map(each).buffer_unordered(at_once).collect().await
    });
    for (slot, result) in found.await? {
        let response = &mut topics[slot.0].partitions[slot.1];
        match result {
            Ok(Some(found)) => {
                (response.offset, response.timestamp) = (found.offset.0, found.timestamp);
                response.leader_epoch = if version >= LEADER_EPOCH_SINCE { found.leader_epoch.0 } else { -1 };
            }
            Ok(None) => {}
            Err(error) => {
                response.error_code = code_for_version(ApiKey::ListOffsets, version, error.code()).code()
            }
        }
    }
    Ok(ListOffsetsResponse::default().with_topics(topics).into())
}

async fn look_up(
    replicas: Rc<ReplicaManager>,
    key: PartitionKey,
    query: Query,
    isolation: IsolationLevel,
) -> Result<Option<TimestampAndOffset>, PartitionError> {
    let partition = replicas.partition(key)?;
    let (log, max_inflated_bytes) = (partition.log()?, replicas.shard.config.max_inflated_bytes);
    let leader_epoch = partition.leader_epoch()?;
    let at = |offset: Offset, leader_epoch| {
        Ok(Some(TimestampAndOffset { offset, timestamp: NO_TIMESTAMP, leader_epoch }))
    };
    let at_record = |offset| at(offset, log.epoch_at(offset).unwrap_or(leader_epoch));
    let end = || partition.caught_up_high_watermark().map(|_| log.visible_end(isolation));
    let found = match query {
        Query::End => {
            let end = end()?;
            partition.confirm_read(leader_epoch).await?;
            return at(end, leader_epoch);
        }
        Query::Start => return at_record(log.start_offset()),
        Query::LocalStart => return at_record(log.local_start_offset()),
        Query::LastTiered => {
            let end = log.remote().map(|remote| remote.history.end()).filter(|&end| end > log.start_offset());
            return end.map_or(Ok(None), |end| at_record(Offset(end.0 - 1)));
        }
        Query::FirstPendingUpload => {
            let first = log.remote().map_or(Offset(0), |it| it.history_end()).max(log.start_offset());
            let is_known =
                log.config().remote_storage == RemoteStorage::Tiered && first >= log.local_start_offset();
            return if is_known { at_record(first) } else { Ok(None) };
        }
        Query::LatestTime => log.offset_of_max_timestamp(max_inflated_bytes).await?,
        Query::Time(timestamp) => log.offset_for_timestamp(timestamp, max_inflated_bytes).await?,
    };
    let end = end()?;
    partition.confirm_read(leader_epoch).await?;
    Ok(found.filter(|found| found.offset < end))
}
