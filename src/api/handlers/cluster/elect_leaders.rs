//! ElectLeaders: elects the preferred replica or, in an unclean election, any live replica.

use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ApiKey, ElectLeadersRequest, ElectLeadersResponse};

use crate::api::shared::controller_requests::{find_partition, submit_each};
use crate::api::shared::item_error::code_and_message;
use crate::api::shared::partition_state::wire_topic_name;
use crate::api::{AclResource, ConnectionContext};
use crate::cluster::controller::ControllerRequest;
use crate::cluster::metadata::Image;
use crate::protocol::types::{ErrorCode, error_code_of};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;
const ERROR_CODE_SINCE: i16 = 1;

pub async fn handle(
    ctx: &ConnectionContext,
    request: ElectLeadersRequest,
    version: i16,
) -> ElectLeadersResponse {
    if ![PREFERRED, UNCLEAN].contains(&request.election_type) {
        return ElectLeadersResponse::default().with_error_code(ErrorCode::InvalidRequest.code());
    }
    let (image, unclean) = (ctx.shard.router.borrow().image().clone(), request.election_type == UNCLEAN);
    let is_for_all = request.topic_partitions.is_none();
    let authorized = ctx.authorize(ApiKey::ElectLeaders, AclResource::Cluster);
    let topics = request
        .topic_partitions
        .or_else(|| authorized.ok().map(|()| every_partition(&image)))
        .unwrap_or_default();
    let items = topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|&index| {
            authorized?;
            find_partition(&image, &topic.topic, index).map(|(key, _)| key)
        })
    });
    let mut outcomes =
        submit_each(ctx, items.collect(), |keys| ControllerRequest::ElectLeaders { unclean, keys })
            .await
            .into_iter();
    let results = topics.into_iter().map(|topic| {
        let results = topic.partitions.into_iter().zip(&mut outcomes).map(|(index, outcome)| {
            let (code, message) = code_and_message(&outcome);
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code)
                .with_error_message(message)
        });
        // The response to a request for all partitions lists only those that needed an election.
        let results =
            results.filter(|result| !is_for_all || result.error_code != ErrorCode::ElectionNotNeeded.code());
        ReplicaElectionResult::default().with_topic(topic.topic).with_partition_result(results.collect())
    });
    let code = if version >= ERROR_CODE_SINCE { error_code_of(&authorized) } else { 0 };
    ElectLeadersResponse::default().with_error_code(code).with_replica_election_results(results.collect())
}

fn every_partition(image: &Image) -> Vec<TopicPartitions> {
    let topics = image.topics().map(|topic| {
        TopicPartitions::default()
            .with_topic(wire_topic_name(&topic.name))
            .with_partitions((0..).take(topic.partitions.len()).collect())
    });
    topics.collect()
}
