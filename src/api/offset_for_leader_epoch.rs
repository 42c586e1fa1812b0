//! OffsetForLeaderEpoch: where an epoch ends in the leader's log, by which a consumer detects a truncation.

use std::rc::Rc;

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{ApiKey, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::Context;
use super::scatter_gather::ScatterGather;
use crate::protocol::types::{LeaderEpoch, Offset, PartitionKey};
use crate::replication::partition::PartitionError;
use crate::shard::ReplicaManager;
use crate::shard::{ShardGone, TopicRef};

pub async fn handle(
    ctx: &Context,
    request: OffsetForLeaderEpochRequest,
) -> Result<OffsetForLeaderEpochResponse, ShardGone> {
    let (mut errands, mut topics) = (ScatterGather::new(), Vec::new());
    for topic in request.topics {
        let route = ctx.route(ApiKey::OffsetForLeaderEpoch, &TopicRef::Name(topic.topic.0.clone()));
        let mut partitions = Vec::new();
        for asked in &topic.partitions {
            let mut answer = EpochEndOffset::default().with_partition(asked.partition);
            let place = (topics.len(), partitions.len());
            match route
                .clone()
                .and_then(|route| route.locate(asked.partition, LeaderEpoch(asked.current_leader_epoch)))
            {
                Ok(located) => errands.add(place, located, LeaderEpoch(asked.leader_epoch)),
                Err(code) => answer.error_code = code.code(),
            }
            partitions.push(answer);
        }
        topics
            .push(OffsetForLeaderTopicResult::default().with_topic(topic.topic).with_partitions(partitions));
    }
    for (place, result) in errands.run(ctx, look_up).await? {
        let answer = &mut topics[place.0].partitions[place.1];
        match result {
            Ok(Some((epoch, end))) => (answer.leader_epoch, answer.end_offset) = (epoch.0, end.0),
            Ok(None) => {}
            Err(error) => answer.error_code = error.code().code(),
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
