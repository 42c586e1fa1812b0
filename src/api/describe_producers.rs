//! DescribeProducers: what a partition's leader remembers of its producers and their transactions.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{ApiKey, DescribeProducersRequest, DescribeProducersResponse};

use super::Context;
use super::refusal::repeated;
use crate::partition::PartitionError;
use crate::producer::Described;
use crate::shard::{Shard, ShardGone, TopicRef};
use crate::types::{ErrorCode, LeaderEpoch, PartitionKey, ShardId};

const ANY_EPOCH: LeaderEpoch = LeaderEpoch(-1);

/// A topic's place in the reply, and a partition's place in that.
type Place = (usize, usize);

pub async fn handle(
    ctx: &Context,
    request: DescribeProducersRequest,
) -> Result<DescribeProducersResponse, ShardGone> {
    let routes: Vec<_> = request
        .topics
        .iter()
        .map(|topic| ctx.route(ApiKey::DescribeProducers, &TopicRef::Name(topic.name.0.clone())))
        .collect();
    // Four bytes of a request would otherwise buy a whole list, again and again.
    let known = routes
        .iter()
        .zip(&request.topics)
        .filter_map(|(route, topic)| Some((route.as_ref().ok()?.topic.id, topic)));
    let repeated =
        repeated(known.flat_map(|(id, topic)| topic.partition_indexes.iter().map(move |&index| (id, index))));
    let mut by_owner = BTreeMap::<ShardId, Vec<(Place, PartitionKey)>>::new();
    let mut topics = Vec::new();
    for (route, topic) in routes.iter().zip(&request.topics) {
        let mut partitions = Vec::new();
        for &index in &topic.partition_indexes {
            let mut answer = PartitionResponse::default().with_partition_index(index);
            let located = route.clone().and_then(|route| match repeated.contains(&(route.topic.id, index)) {
                true => Err(ErrorCode::InvalidRequest),
                false => route.locate(index, ANY_EPOCH),
            });
            match located {
                Ok((owner, key)) => {
                    by_owner.entry(owner).or_default().push(((topics.len(), partitions.len()), key))
                }
                Err(code) => answer.error_code = code.code(),
            }
            partitions.push(answer);
        }
        topics.push(TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions));
    }
    let asked = by_owner.into_iter().map(|(owner, keys)| ctx.shard.ask(owner, |shard| list_all(shard, keys)));
    for (place, result) in try_join_all(asked).await?.into_iter().flatten() {
        let answer = &mut topics[place.0].partitions[place.1];
        match result {
            Ok(producers) => answer.active_producers = producers,
            Err(error) => answer.error_code = error.code().code(),
        }
    }
    Ok(DescribeProducersResponse::default().with_topics(topics))
}

async fn list_all(
    shard: Rc<Shard>,
    keys: Vec<(Place, PartitionKey)>,
) -> Vec<(Place, Result<Vec<ProducerState>, PartitionError>)> {
    let (mut results, mut pacer) = (Vec::with_capacity(keys.len()), shard.io.pacer());
    for (place, key) in keys {
        results.push((place, list(&shard, key)));
        pacer.pace().await;
    }
    results
}

fn list(shard: &Shard, key: PartitionKey) -> Result<Vec<ProducerState>, PartitionError> {
    let partition = shard.partition(key)?;
    partition.leader_epoch()?;
    Ok(partition.log()?.producers().into_iter().map(state_of).collect())
}

fn state_of(producer: Described) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence)
        .with_last_timestamp(producer.last_timestamp)
        .with_coordinator_epoch(producer.coordinator_epoch)
        .with_current_txn_start_offset(producer.open_since.map_or(-1, |first| first.0))
}
