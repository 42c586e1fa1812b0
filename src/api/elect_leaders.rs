//! ElectLeaders: gives partitions to their preferred replicas or, uncleanly, to any that is alive.

use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use kafka_protocol::protocol::StrBytes;

use super::Context;
use super::partition_orders::{find, submit};
use super::refusal::status;
use crate::controller::Request;
use crate::metadata::Image;
use crate::types::ErrorCode;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

pub async fn handle(ctx: &Context, request: ElectLeadersRequest) -> ElectLeadersResponse {
    if ![PREFERRED, UNCLEAN].contains(&request.election_type) {
        return ElectLeadersResponse::default().with_error_code(ErrorCode::InvalidRequest.code());
    }
    let (image, unclean) = (ctx.shard.router.borrow().image().clone(), request.election_type == UNCLEAN);
    let names_none = request.topic_partitions.is_none();
    let topics = request.topic_partitions.unwrap_or_else(|| every_partition(&image));
    let orders = topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|&index| find(&image, &topic.topic, index).map(|(key, _)| key))
    });
    let mut outcomes =
        submit(ctx, orders.collect(), |keys| Request::Elect { unclean, keys }).await.into_iter();
    let results = topics.into_iter().map(|topic| {
        let results = topic.partitions.into_iter().zip(&mut outcomes).map(|(index, outcome)| {
            let (code, message) = status(&outcome);
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code)
                .with_error_message(message)
        });
        // A request for all partitions hears only of those that needed an election.
        let results =
            results.filter(|result| !names_none || result.error_code != ErrorCode::ElectionNotNeeded.code());
        ReplicaElectionResult::default().with_topic(topic.topic).with_partition_result(results.collect())
    });
    ElectLeadersResponse::default().with_replica_election_results(results.collect())
}

fn every_partition(image: &Image) -> Vec<TopicPartitions> {
    let topics = image.topics().map(|topic| {
        TopicPartitions::default()
            .with_topic(StrBytes::from(topic.name.to_string()).into())
            .with_partitions((0..).take(topic.partitions.len()).collect())
    });
    topics.collect()
}
