//! CreateTopics, and the rules that automatic creation shares with it.

use std::time::Duration;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{ApiKey, BrokerId, CreateTopicsRequest, CreateTopicsResponse};
use kafka_protocol::protocol::StrBytes;

use crate::api::shared::item_error::{ItemError, code_and_message, duplicates, invalid_request};
use crate::api::shared::mutation_quota::MutationQuota;
use crate::api::{AclResource, ConnectionContext};
use crate::cluster::controller::{ControllerRequest, ReplicaAssignment};
use crate::config::{TopicOverrides, ignored_topic_settings};
use crate::protocol::types::{ErrorCode, NodeId, TopicId, TopicName};
use crate::protocol::wire::RequestHead;
use crate::shard::Shard;

const STRICT_QUOTA_SINCE: i16 = 6;
const USE_DEFAULT: i16 = -1;
/// Each result lists every setting, so a small request could cause a huge response.
const MAX_TOPICS: usize = 10_000;
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(3);

pub struct CreatedTopic {
    id: TopicId,
    partitions: usize,
    replicas: usize,
    settings: TopicOverrides,
}

pub async fn handle(
    ctx: &ConnectionContext,
    request: CreateTopicsRequest,
    head: &RequestHead,
) -> CreateTopicsResponse {
    let mut quota = MutationQuota::of(ctx, head, STRICT_QUOTA_SINCE);
    let duplicates = duplicates(request.topics.iter().map(|topic| &topic.name));
    let (mut results, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    for topic in &request.topics {
        let created = match duplicates.contains(&topic.name) {
            _ if request.topics.len() > MAX_TOPICS => Err(ErrorCode::PolicyViolation.into()),
            true => Err(ItemError::duplicate()),
            false => {
                async {
                    ctx.authorize_topic_creation(&topic.name)?;
                    create(ctx, topic, request.validate_only, &mut quota).await
                }
                .await
            }
        };
        results.push(describe(ctx, &topic.name, created).with_name(topic.name.clone()));
        pacer.pace().await;
    }
    CreateTopicsResponse::default().with_topics(results).with_throttle_time_ms(quota.throttle_time_ms)
}

/// A topic with the broker's defaults.
pub fn with_defaults(name: StrBytes) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(name.into())
        .with_num_partitions(USE_DEFAULT.into())
        .with_replication_factor(USE_DEFAULT)
}

pub async fn create(
    ctx: &ConnectionContext,
    topic: &CreatableTopic,
    validate_only: bool,
    quota: &mut MutationQuota,
) -> Result<CreatedTopic, ItemError> {
    let name = TopicName::new(&topic.name)?;
    if name.is_internal() {
        return Err(invalid_request("this name is reserved for the broker's own use"));
    }
    let (settings, planned) =
        (settings_of(topic)?, placement_of(ctx, topic, ctx.shard.planned_broker_count())?);
    if !validate_only {
        quota.check(ctx).await?;
    }
    await_voters(&ctx.shard, planned.partitions_and_replicas().1).await;
    // Voters that hold no replicas say nothing of how many brokers there will be.
    let placement = placement_of(ctx, topic, ctx.shard.router.borrow().image().planned_broker_count(1))?;
    let (partitions, replicas) = placement.partitions_and_replicas();
    let id = TopicId::from_random(ctx.shard.io.random());
    let request = ControllerRequest::CreateTopic {
        name: name.clone(),
        id,
        placement,
        settings: settings.clone(),
        validate_only,
    };
    ctx.submit_to_controller(request).await?;
    if validate_only {
        return Ok(CreatedTopic { id: TopicId::default(), partitions, replicas, settings });
    }
    quota.charge(ctx, partitions).await;
    ignored_topic_settings(&settings).iter().for_each(|warning| tracing::warn!("topic {name}: {warning}"));
    Ok(CreatedTopic { id, partitions, replicas, settings })
}

/// Waits for enough brokers. Just after a cluster starts, a voter that should get a replica may still be
/// registering.
async fn await_voters(shard: &Shard, replicas: usize) {
    let are_registered =
        || shard.router.borrow().image().data_brokers().count() >= replicas.min(shard.planned_broker_count());
    shard.io.timeout(REGISTRATION_TIMEOUT, shard.roles_changed.until(are_registered)).await;
}

fn settings_of(topic: &CreatableTopic) -> Result<TopicOverrides, ItemError> {
    let setting = |name: &StrBytes, value: &Option<StrBytes>| match value {
        Some(value) => Ok((name.to_string(), value.to_string())),
        None => Err(ItemError::new(ErrorCode::InvalidConfig, format!("{name:?} has no value"))),
    };
    topic.configs.iter().map(|config| setting(&config.name, &config.value)).collect()
}

fn placement_of(
    ctx: &ConnectionContext,
    topic: &CreatableTopic,
    brokers: usize,
) -> Result<ReplicaAssignment, ItemError> {
    let (config, count, replicas) =
        (ctx.shard.dynamic_settings(), topic.num_partitions, topic.replication_factor);
    if topic.assignments.is_empty() {
        let replicas = match replicas {
            USE_DEFAULT => config.default_replicas(brokers),
            1.. => replicas as usize,
            _ => {
                return Err(ItemError::new(
                    ErrorCode::InvalidReplicationFactor,
                    "a topic needs at least one replica",
                ));
            }
        };
        let count = if count == i32::from(USE_DEFAULT) { config.default_partitions } else { count };
        let partitions = usize::try_from(count).ok().filter(|&count| count > 0).ok_or_else(|| {
            ItemError::new(ErrorCode::InvalidPartitions, "a topic needs at least one partition")
        })?;
        return Ok(ReplicaAssignment::Automatic { partitions, replicas });
    }
    if (count, replicas) != (USE_DEFAULT.into(), USE_DEFAULT) {
        let message = "with an assignment, the partition count and the replication factor must be -1";
        return Err(invalid_request(message));
    }
    let mut assignments: Vec<_> = topic.assignments.iter().collect();
    assignments.sort_by_key(|assignment| assignment.partition_index);
    if !assignments.iter().map(|assignment| assignment.partition_index).eq(0..assignments.len() as i32) {
        return Err(ItemError::new(
            ErrorCode::InvalidReplicaAssignment,
            "partitions must be numbered from 0, without gaps",
        ));
    }
    Ok(ReplicaAssignment::Manual(
        assignments.iter().map(|assignment| node_ids(&assignment.broker_ids)).collect(),
    ))
}

pub fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}

fn describe(
    ctx: &ConnectionContext,
    name: &str,
    created: Result<CreatedTopic, ItemError>,
) -> CreatableTopicResult {
    let (code, message) = code_and_message(&created);
    let result = CreatableTopicResult::default().with_error_code(code).with_error_message(message);
    let Ok(CreatedTopic { id, partitions, replicas, settings }) = created else { return result };
    let result = result.with_topic_id(id.0);
    if !ctx.is_authorized(ApiKey::DescribeConfigs, AclResource::Topic(name)) {
        return result.with_topic_config_error_code(ErrorCode::TopicAuthorizationFailed.code());
    }
    let configs = ctx.shard.dynamic_settings().topic_defaults.describe(&settings, replicas).into_iter().map(
        |setting| {
            CreatableTopicConfigs::default()
                .with_name(setting.name.to_string().into())
                .with_value(setting.value.map(Into::into))
                .with_config_source(setting.source.code())
        },
    );
    result
        .with_num_partitions(partitions as i32)
        .with_replication_factor(replicas as i16)
        .with_configs(Some(configs.collect()))
}
