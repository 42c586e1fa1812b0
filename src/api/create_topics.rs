//! CreateTopics, and the rules that automatic creation shares with it.

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{BrokerId, CreateTopicsRequest, CreateTopicsResponse};
use kafka_protocol::protocol::StrBytes;

use super::Context;
use super::refusal::{Refusal, repeated, status};
use crate::config::TopicOverrides;
use crate::types::{ErrorCode, TopicId, TopicName};

const USE_DEFAULT: i16 = -1;
/// Each result lists every setting, so a small request could ask for a huge reply.
const MAX_TOPICS: usize = 10_000;

pub struct Created {
    id: TopicId,
    partitions: usize,
    settings: TopicOverrides,
}

pub async fn handle(ctx: &Context, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let repeated = repeated(request.topics.iter().map(|topic| &topic.name));
    let (mut results, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    for topic in &request.topics {
        let created = match repeated.contains(&topic.name) {
            _ if request.topics.len() > MAX_TOPICS => Err(ErrorCode::PolicyViolation.into()),
            true => Err(Refusal::named_twice()),
            false => create(ctx, topic, request.validate_only).await,
        };
        results.push(describe(ctx, created).with_name(topic.name.clone()));
        pacer.pace().await;
    }
    CreateTopicsResponse::default().with_topics(results)
}

/// A topic with the broker's defaults.
pub fn by_default(name: StrBytes) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(name.into())
        .with_num_partitions(USE_DEFAULT.into())
        .with_replication_factor(USE_DEFAULT)
}

pub async fn create(ctx: &Context, topic: &CreatableTopic, validate_only: bool) -> Result<Created, Refusal> {
    let name = TopicName::new(&topic.name)?;
    if name.is_internal() {
        return Err(Refusal::new(
            ErrorCode::InvalidRequest,
            "this name is reserved for the broker's own use",
        ));
    }
    let (settings, partitions) = (settings_of(topic)?, partitions_of(ctx, topic)?);
    let own = settings.clone();
    let id = ctx
        .shard
        .control(async move |control| control.create_topic(name, partitions, own, validate_only).await)
        .await?;
    Ok(Created { id: if validate_only { TopicId::default() } else { id }, partitions, settings })
}

fn settings_of(topic: &CreatableTopic) -> Result<TopicOverrides, Refusal> {
    let setting = |name: &StrBytes, value: &Option<StrBytes>| match value {
        Some(value) => Ok((name.to_string(), value.to_string())),
        None => Err(Refusal::new(ErrorCode::InvalidConfig, format!("{name:?} has no value"))),
    };
    topic.configs.iter().map(|config| setting(&config.name, &config.value)).collect()
}

fn partitions_of(ctx: &Context, topic: &CreatableTopic) -> Result<usize, Refusal> {
    let (config, count, replicas) = (&ctx.shard.config, topic.num_partitions, topic.replication_factor);
    if topic.assignments.is_empty() {
        let replicas = if replicas == USE_DEFAULT { config.default_replicas } else { replicas };
        if replicas != 1 {
            let message = format!("the replication factor is {replicas}, and the cluster has one broker");
            return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message));
        }
        let count = if count == i32::from(USE_DEFAULT) { config.default_partitions } else { count };
        let count = usize::try_from(count).ok().filter(|&count| count > 0);
        return count.ok_or_else(|| {
            Refusal::new(ErrorCode::InvalidPartitions, "a topic needs at least one partition")
        });
    }
    if (count, replicas) != (USE_DEFAULT.into(), USE_DEFAULT) {
        let message = "with an assignment, the partition count and the replication factor must be -1";
        return Err(Refusal::new(ErrorCode::InvalidRequest, message));
    }
    let mut indexes: Vec<_> = topic.assignments.iter().map(|assignment| assignment.partition_index).collect();
    indexes.sort_unstable();
    if !indexes.iter().copied().eq(0..indexes.len() as i32) {
        return Err(Refusal::new(
            ErrorCode::InvalidReplicaAssignment,
            "partitions must be numbered from 0, without gaps",
        ));
    }
    topic.assignments.iter().try_for_each(|assignment| check_replicas(ctx, &assignment.broker_ids))?;
    Ok(indexes.len())
}

pub fn check_replicas(ctx: &Context, replicas: &[BrokerId]) -> Result<(), Refusal> {
    let node = ctx.shard.router.borrow().node_id();
    if replicas == [BrokerId(node.0)] {
        return Ok(());
    }
    Err(Refusal::new(ErrorCode::InvalidReplicaAssignment, format!("the cluster's only broker is {node}")))
}

fn describe(ctx: &Context, created: Result<Created, Refusal>) -> CreatableTopicResult {
    let (code, message) = status(&created);
    let result = CreatableTopicResult::default().with_error_code(code).with_error_message(message);
    let Ok(Created { id, partitions, settings }) = created else { return result };
    let configs = ctx.shard.config.topic_defaults.describe(&settings).into_iter().map(|setting| {
        CreatableTopicConfigs::default()
            .with_name(setting.name.into())
            .with_value(Some(setting.value.into()))
            .with_config_source(setting.source.code())
    });
    result
        .with_topic_id(id.0)
        .with_num_partitions(partitions as i32)
        .with_replication_factor(1)
        .with_configs(Some(configs.collect()))
}
