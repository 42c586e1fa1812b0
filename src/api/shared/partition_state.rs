//! A topic's name and a partition's leader and replicas, as a client is told them.

use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{BrokerId, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::advertised_leaders::AdvertisedLeaders;
use crate::api::ConnectionContext;
use crate::cluster::metadata::{BrokerState, Image, Topic};
use crate::protocol::types::{ErrorCode, NodeId};

pub fn describe_partition(
    ctx: &ConnectionContext,
    topic: &Topic,
    index: usize,
    leaders: &AdvertisedLeaders,
) -> MetadataResponsePartition {
    let (router, state) = (ctx.shard.router.borrow(), &topic.partitions[index]);
    let image = router.image();
    let has_listener =
        |node| image.broker(node).is_some_and(|it| it.address_for(ctx.client.listener.as_deref()).is_some());
    let leader = leaders.leader_of(topic, index).filter(|&leader| is_live(image, leader));
    let cause = match leader.is_none_or(has_listener) {
        true => ErrorCode::LeaderNotAvailable,
        false => ErrorCode::ListenerNotFound,
    };
    let leader = leader.filter(|&leader| has_listener(leader) && !router.is_opening_as_leader(state));
    // Kafka reports the replicas of a failed log directory as offline in the same way.
    let is_offline = |node: &&NodeId| match image.broker(**node).map(|broker| broker.state) {
        None | Some(BrokerState::Fenced) => true,
        Some(BrokerState::Degraded) => !state.isr.contains(node),
        Some(BrokerState::Active | BrokerState::Stopping) => false,
    };
    MetadataResponsePartition::default()
        .with_error_code(leader.map_or(cause.code(), |_| 0))
        .with_partition_index(index as i32)
        .with_leader_id(BrokerId(leader.map_or(-1, |leader| leader.0)))
        .with_leader_epoch(state.leader_epoch.0)
        .with_isr_nodes(broker_ids(&state.isr))
        .with_replica_nodes(broker_ids(&state.replicas))
        .with_offline_replicas(broker_ids(state.replicas.iter().filter(is_offline)))
}

pub fn is_live(image: &Image, node: NodeId) -> bool {
    image.broker(node).is_some_and(|broker| broker.state != BrokerState::Fenced)
}

pub fn broker_ids<'a>(nodes: impl IntoIterator<Item = &'a NodeId>) -> Vec<BrokerId> {
    nodes.into_iter().map(|node| BrokerId(node.0)).collect()
}

pub fn wire_topic_name(name: &str) -> TopicName {
    StrBytes::from_string(name.to_owned()).into()
}
