//! DescribeProducers: a replica's producer state, including open transactions.

use std::rc::Rc;

use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{ApiKey, DescribeProducersRequest, DescribeProducersResponse};

use crate::api::ConnectionContext;
use crate::api::shared::item_error::duplicates;
use crate::api::shared::scatter_gather::ScatterGather;
use crate::protocol::types::{ErrorCode, PartitionKey};
use crate::replication::partition::PartitionError;
use crate::shard::{ReplicaManager, ShardGone, TopicRef};
use crate::storage::producer_state::ProducerDescription;

pub async fn handle(
    ctx: &ConnectionContext,
    request: DescribeProducersRequest,
) -> Result<DescribeProducersResponse, ShardGone> {
    let routes: Vec<_> = request
        .topics
        .iter()
        .map(|topic| ctx.authorized_route(ApiKey::DescribeProducers, &TopicRef::Name(topic.name.0.clone())))
        .collect();
    // Duplicates are rejected. Otherwise every four bytes of the request could add a whole list to the
    // response.
    let known = routes
        .iter()
        .zip(&request.topics)
        .filter_map(|(route, topic)| Some((route.as_ref().ok()?.topic.id, topic)));
    let duplicates = duplicates(
        known.flat_map(|(id, topic)| topic.partition_indexes.iter().map(move |&index| (id, index))),
    );
    let (mut queries, mut topics) = (ScatterGather::new(), Vec::new());
    for (route, topic) in routes.iter().zip(&request.topics) {
        let mut partitions = Vec::new();
        for &index in &topic.partition_indexes {
            let mut response = PartitionResponse::default().with_partition_index(index);
            let located =
                route.clone().and_then(|route| match duplicates.contains(&(route.topic.id, index)) {
                    true => Err(ErrorCode::InvalidRequest),
                    false => route.locate_replica(index),
                });
            match located {
                Ok(located) => queries.add((topics.len(), partitions.len()), located, ()),
                Err(code) => response.error_code = code.code(),
            }
            partitions.push(response);
        }
        topics.push(TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions));
    }
    for (slot, result) in queries.run(ctx, |replicas, key, ()| list(replicas, key)).await? {
        let response = &mut topics[slot.0].partitions[slot.1];
        match result {
            Ok(producers) => response.active_producers = producers,
            Err(error) => response.error_code = error.code().code(),
        }
    }
    Ok(DescribeProducersResponse::default().with_topics(topics))
}

async fn list(replicas: Rc<ReplicaManager>, key: PartitionKey) -> Result<Vec<ProducerState>, PartitionError> {
    Ok(replicas.partition(key)?.log()?.producers().into_iter().map(state_of).collect())
}

fn state_of(producer: ProducerDescription) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence)
        .with_last_timestamp(producer.last_timestamp)
        .with_coordinator_epoch(producer.coordinator_epoch)
        .with_current_txn_start_offset(producer.open_since.map_or(-1, |first| first.0))
}
