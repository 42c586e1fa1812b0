//! Metadata: the brokers, and the topics that were asked for, which may be created on the way.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Context, create_topics};
use crate::metadata::Topic;
use crate::shard::TopicRef;
use crate::types::{ErrorCode, TopicId, TopicName};

const TOPIC_IDS_SINCE: i16 = 12;
/// Without ACLs a client may do everything. These are Kafka's bits for a topic and for the cluster.
const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

pub async fn handle(ctx: &Context, request: MetadataRequest, version: i16) -> MetadataResponse {
    let (mut topics, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    // Version 0 has no null, and asks for every topic with an empty list.
    match request.topics.filter(|named| version > 0 || !named.is_empty()) {
        None => {
            let image = ctx.shard.router.borrow().image().clone();
            for topic in image.topics() {
                topics.push(describe(topic));
                pacer.pace().await;
            }
        }
        Some(named) => {
            let may_create = request.allow_auto_topic_creation && ctx.shard.config.auto_create_topics;
            let mut seen = BTreeSet::new();
            for topic in named
                .into_iter()
                .map(|topic| topic_ref(topic, version))
                .filter(|topic| seen.insert(topic.clone()))
            {
                topics.push(
                    find(ctx, &topic, may_create)
                        .await
                        .map_or_else(|code| missing(topic, code), |found| describe(&found)),
                );
                pacer.pace().await;
            }
        }
    }
    if request.include_topic_authorized_operations {
        topics.iter_mut().for_each(|topic| topic.topic_authorized_operations = TOPIC_OPERATIONS);
    }
    let mut response = describe_cluster(ctx).with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    response
}

fn topic_ref(topic: MetadataRequestTopic, version: i16) -> TopicRef {
    if version >= TOPIC_IDS_SINCE && !topic.topic_id.is_nil() {
        return TopicRef::Id(TopicId(topic.topic_id));
    }
    TopicRef::Name(topic.name.unwrap_or_default().0)
}

async fn find(ctx: &Context, topic: &TopicRef, may_create: bool) -> Result<Arc<Topic>, ErrorCode> {
    let look_up = || ctx.shard.router.borrow().route(topic).map(|route| route.topic.clone());
    let (Err(unknown), TopicRef::Name(name)) = (look_up(), topic) else { return look_up() };
    TopicName::new(name).map_err(|_| ErrorCode::InvalidTopicException)?;
    if !may_create {
        return Err(unknown);
    }
    match create_topics::create(ctx, &create_topics::by_default(name.clone()), false).await {
        Err(refusal) if refusal.code == ErrorCode::InvalidTopicException => Err(refusal.code),
        Err(refusal) if refusal.code != ErrorCode::TopicAlreadyExists => {
            tracing::warn!("topic {name} was not created: {}", refusal.message.unwrap_or_default());
            Err(unknown)
        }
        _ => look_up(),
    }
}

fn describe_cluster(ctx: &Context) -> MetadataResponse {
    let router = ctx.shard.router.borrow();
    let node = BrokerId(router.node_id().0);
    let broker = MetadataResponseBroker::default()
        .with_node_id(node)
        .with_host(ctx.advertised.host.clone().into())
        .with_port(ctx.advertised.port.into())
        .with_rack(ctx.shard.config.rack.clone().map(StrBytes::from));
    let cluster_id = router.image().cluster_id().map(|id| id.to_owned().into());
    MetadataResponse::default()
        .with_brokers(vec![broker])
        .with_cluster_id(cluster_id)
        .with_controller_id(node)
}

fn describe(topic: &Topic) -> MetadataResponseTopic {
    let partitions = (0..).zip(&topic.partitions).map(|(index, state)| {
        let replicas: Vec<_> = state.replicas.iter().map(|node| BrokerId(node.0)).collect();
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(BrokerId(state.leader.map_or(-1, |leader| leader.0)))
            .with_leader_epoch(state.leader_epoch.0)
            .with_isr_nodes(replicas.clone())
            .with_replica_nodes(replicas)
    });
    let name = StrBytes::from_string(topic.name.to_string());
    MetadataResponseTopic::default()
        .with_name(Some(name.into()))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.name.is_internal())
        .with_partitions(partitions.collect())
}

fn missing(topic: TopicRef, code: ErrorCode) -> MetadataResponseTopic {
    let response = MetadataResponseTopic::default().with_error_code(code.code());
    match topic {
        TopicRef::Name(name) => response.with_name(Some(name.into())),
        TopicRef::Id(id) => response.with_name(None).with_topic_id(id.0),
    }
}
