//! OffsetForLeaderEpoch: where an epoch ends in the leader's log, by which a consumer detects a truncation.

use std::rc::Rc;

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{ApiKey, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use crate::api::ConnectionContext;
use crate::api::shared::scatter_gather::ScatterGather;
use crate::protocol::types::{LeaderEpoch, Offset, PartitionKey};
use crate::replication::partition::PartitionError;
use crate::shard::{ReplicaManager, ShardGone, TopicRef};

pub async fn handle(
    ctx: &ConnectionContext,
    request: OffsetForLeaderEpochRequest,
) -> Result<OffsetForLeaderEpochResponse, ShardGone> {
    let (mut queries, mut topics) = (ScatterGather::new(), Vec::new());
    for topic in request.topics {
        let route =
            ctx.authorized_route(ApiKey::OffsetForLeaderEpoch, &TopicRef::Name(topic.topic.0.clone()));
        let mut partitions = Vec::new();
        for asked in &topic.partitions {
            let mut response = EpochEndOffset::default().with_partition(asked.partition);
            let slot = (topics.len(), partitions.len());
            match route
                .clone()
                .and_then(|route| route.locate(asked.partition, LeaderEpoch(asked.current_leader_epoch)))
            {
                Ok(located) => queries.add(slot, located, LeaderEpoch(asked.leader_epoch)),
                Err(code) => response.error_code = code.code(),
            }
            partitions.push(response);
        }
        topics
            .push(OffsetForLeaderTopicResult::default().with_topic(topic.topic).with_partitions(partitions));
    }
    for (slot, result) in queries.run(ctx, look_up).await? {
        let response = &mut topics[slot.0].partitions[slot.1];
        match result {
            Ok(Some((epoch, end))) => (response.leader_epoch, response.end_offset) = (epoch.0, end.0),
            Ok(None) => {}
            Err(error) => response.error_code = error.code().code(),
        }
    }
    Ok(OffsetForLeaderEpochResponse::default().with_topics(topics))
}

async fn look_up(
    replicas: Rc<ReplicaManager>,
    key: PartitionKey,
    epoch: LeaderEpoch,
) -> Result<Option<(LeaderEpoch, Offset)>, PartitionError> {
    replicas.partition(key)?.end_of_epoch(epoch)
}
