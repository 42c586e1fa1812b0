//! OffsetForLeaderEpoch: where an epoch ends in the leader's log, by which a consumer detects a truncation.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{ApiKey, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::Context;
use crate::partition::PartitionError;
use crate::shard::{Shard, ShardGone, TopicRef};
use crate::types::{LeaderEpoch, Offset, PartitionKey, ShardId};

/// A topic's place in the reply, and a partition's place in that.
type Place = (usize, usize);

pub async fn handle(
    ctx: &Context,
    request: OffsetForLeaderEpochRequest,
) -> Result<OffsetForLeaderEpochResponse, ShardGone> {
    let mut by_owner = BTreeMap::<ShardId, Vec<(Place, PartitionKey, LeaderEpoch)>>::new();
    let mut topics = Vec::new();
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
                Ok((owner, key)) => {
                    by_owner.entry(owner).or_default().push((place, key, LeaderEpoch(asked.leader_epoch)))
                }
                Err(code) => answer.error_code = code.code(),
            }
            partitions.push(answer);
        }
        topics
            .push(OffsetForLeaderTopicResult::default().with_topic(topic.topic).with_partitions(partitions));
    }
    let asked = by_owner
        .into_iter()
        .map(|(owner, queries)| ctx.shard.ask(owner, |shard| look_up_all(shard, queries)));
    for (place, result) in try_join_all(asked).await?.into_iter().flatten() {
        let answer = &mut topics[place.0].partitions[place.1];
        match result {
            Ok(Some((epoch, end))) => (answer.leader_epoch, answer.end_offset) = (epoch.0, end.0),
            Ok(None) => {}
            Err(error) => answer.error_code = error.code().code(),
        }
    }
    Ok(OffsetForLeaderEpochResponse::default().with_topics(topics))
}

async fn look_up_all(
    shard: Rc<Shard>,
    queries: Vec<(Place, PartitionKey, LeaderEpoch)>,
) -> Vec<(Place, Result<Option<(LeaderEpoch, Offset)>, PartitionError>)> {
    let (mut results, mut pacer) = (Vec::with_capacity(queries.len()), shard.io.pacer());
    for (place, key, epoch) in queries {
        results.push((
            place,
            shard
                .partition(key)
                .map_err(PartitionError::from)
                .and_then(|partition| partition.end_of_epoch(epoch)),
        ));
        pacer.pace().await;
    }
    results
}
