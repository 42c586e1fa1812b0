//! Metadata: the brokers and the requested topics. It may auto-create topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{MetadataResponseBroker, MetadataResponseTopic};
use kafka_protocol::messages::{ApiKey, BrokerId, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::StrBytes;

use super::topics::create_topics;
use crate::api::shared::advertised_leaders::AdvertisedLeaders;
use crate::api::shared::legacy_error_codes::code_for_version;
use crate::api::shared::mutation_quota::MutationQuota;
use crate::api::shared::partition_state::{describe_partition, is_live, wire_topic_name};
use crate::api::{AclResource, ConnectionContext, delegated_address};
use crate::cluster::metadata::Topic;
use crate::coordinator;
use crate::protocol::types::{ErrorCode, NodeId, TopicId, TopicName};
use crate::protocol::wire::RequestHead;
use crate::shard::TopicRef;

const OFFLINE_REPLICAS_SINCE: i16 = 5;
const TOPIC_IDS_SINCE: i16 = 12;

pub async fn handle(
    ctx: &ConnectionContext,
    request: MetadataRequest,
    head: &RequestHead,
) -> MetadataResponse {
    // Metadata has no error for an exceeded quota.
    let (version, mut quota) = (head.version, MutationQuota::of(ctx, head, i16::MAX));
    let (mut topics, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    let leaders = &AdvertisedLeaders::for_client(ctx).await;
    ctx.should_disconnect.update(|is| is || ctx.shard.is_metadata_stale.get());
    // Version 0 has no null, and asks for every topic with an empty list.
    match request.topics.filter(|named| version > 0 || !named.is_empty()) {
        None => {
            let image = ctx.shard.router.borrow().image().clone();
            for topic in image.topics() {
                if ctx.is_authorized(ApiKey::Metadata, AclResource::Topic(&topic.name)) {
                    topics.push(describe(ctx, topic, leaders, version));
                }
                pacer.pace().await;
            }
        }
        Some(named) => {
            let mut may_create =
                request.allow_auto_topic_creation && ctx.shard.dynamic_settings().auto_create_topics;
            let mut seen = BTreeSet::new();
            for topic in named
                .into_iter()
                .map(|topic| topic_ref(topic, version))
                .filter(|topic| seen.insert(topic.clone()))
            {
                topics.push(find(ctx, &topic, &mut may_create, &mut quota).await.map_or_else(
                    |code| missing(topic, code),
                    |found| describe(ctx, &found, leaders, version),
                ));
                pacer.pace().await;
            }
        }
    }
    for topic in topics.iter_mut().filter(|_| request.include_topic_authorized_operations) {
        topic.topic_authorized_operations =
            topic.name.as_ref().map_or(0, |name| ctx.authorized_operations(AclResource::Topic(name)));
        pacer.pace().await;
    }
    let mut response =
        describe_cluster(ctx).with_topics(topics).with_throttle_time_ms(quota.throttle_time_ms);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = ctx.authorized_operations(AclResource::Cluster);
    }
    response
}

fn topic_ref(topic: MetadataRequestTopic, version: i16) -> TopicRef {
    if version >= TOPIC_IDS_SINCE && !topic.topic_id.is_nil() {
        return TopicRef::Id(TopicId(topic.topic_id));
    }
    TopicRef::Name(topic.name.unwrap_or_default().0)
}

async fn find(
    ctx: &ConnectionContext,
    topic: &TopicRef,
    may_create: &mut bool,
    quota: &mut MutationQuota,
) -> Result<Arc<Topic>, ErrorCode> {
    let look_up = || ctx.authorized_route(ApiKey::Metadata, topic).map(|route| route.topic.clone());
    let (unknown, name) = match (look_up(), topic) {
        (Err(unknown @ ErrorCode::UnknownTopicOrPartition), TopicRef::Name(name)) => (unknown, name),
        (found, _) => return found,
    };
    TopicName::new(name).map_err(|_| ErrorCode::InvalidTopicException)?;
    if ctx.shard.is_metadata_stale.get() {
        return Err(ErrorCode::LeaderNotAvailable);
    }
    if !*may_create {
        return Err(unknown);
    }
    ctx.authorize_topic_creation(name)?;
    let created = match ctx.shard.config.state_topic(name) {
        Some(_) => coordinator::ensure_state_topic(&ctx.shard, name).await.map(drop).map_err(Into::into),
        None => create_topics::create(ctx, &create_topics::with_defaults(name.clone()), false, quota)
            .await
            .map(drop),
    };
    match created {
        Err(error) if error.code == ErrorCode::InvalidTopicException => Err(error.code),
        Err(error) if error.code != ErrorCode::TopicAlreadyExists => {
            tracing::warn!("topic {name} was not created: {}", error.message.unwrap_or_default());
            // Without a controller, each remaining topic would delay the response by another timeout.
            *may_create = error.code != ErrorCode::RequestTimedOut;
            ctx.should_disconnect.update(|is| is || !*may_create);
            Err(unknown)
        }
        _ => look_up(),
    }
}

pub fn describe_cluster(ctx: &ConnectionContext) -> MetadataResponse {
    let router = ctx.shard.router.borrow();
    let (image, node) = (router.image(), router.node_id());
    let brokers = image.data_brokers().filter_map(|broker| describe_broker(ctx, broker.id));
    // Any node accepts admin requests, so name this one, which the client can reach, unless its metadata is
    // stale.
    let active = image.data_brokers().filter(|broker| broker.is_active());
    let controller = active
        .map(|broker| broker.id)
        .min_by_key(|id| (*id != node) != ctx.shard.is_metadata_stale.get())
        .unwrap_or(node);
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(image.cluster_id().map(|id| id.to_owned().into()))
        .with_controller_id(BrokerId(controller.0))
}

/// `None` for another node that is down, or that lacks the client's listener.
pub fn describe_broker(ctx: &ConnectionContext, node: NodeId) -> Option<MetadataResponseBroker> {
    let router = ctx.shard.router.borrow();
    let is_own = node == router.node_id();
    let broker = router.image().broker(node).filter(|_| is_own || is_live(router.image(), node))?;
    let address =
        if is_own { &ctx.client.advertised } else { broker.address_for(ctx.client.listener.as_deref())? };
    let address = if ctx.client.is_delegated { &delegated_address(node) } else { address };
    let described = MetadataResponseBroker::default()
        .with_node_id(BrokerId(node.0))
        .with_host(address.host.clone().into())
        .with_port(address.port.into())
        .with_rack(broker.rack.clone().map(StrBytes::from));
    Some(described)
}

fn describe(
    ctx: &ConnectionContext,
    topic: &Topic,
    leaders: &AdvertisedLeaders,
    version: i16,
) -> MetadataResponseTopic {
    let partitions = (0..topic.partitions.len()).map(|index| {
        let mut partition = describe_partition(ctx, topic, index, leaders);
        if let Some(code) = ErrorCode::try_from_code(partition.error_code) {
            partition.error_code = code_for_version(ApiKey::Metadata, version, code).code();
        }
        partition.offline_replicas.retain(|_| version >= OFFLINE_REPLICAS_SINCE);
        partition
    });
    MetadataResponseTopic::default()
        .with_name(Some(wire_topic_name(&topic.name)))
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
