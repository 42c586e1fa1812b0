//! DescribeConfigs: a topic's settings, a group's, this broker's, or those that were set for all brokers.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{ApiKey, DescribeConfigsRequest, DescribeConfigsResponse};

use crate::api::ConnectionContext;
use crate::api::shared::config_resource::{ConfigResource, find_resource};
use crate::api::shared::item_error::{ItemError, code_and_message};
use crate::api::shared::log_level;
use crate::config::{BrokerConfig, DescribedSetting, StoredSettings};
use crate::protocol::types::ErrorCode;

/// A result lists every setting, so a small request that repeats a name could cause a huge response. A
/// request may therefore describe as many resources as the cluster has partitions, which covers all topics,
/// plus this many.
const EXTRA_DESCRIPTIONS: usize = 1000;
/// More settings than a topic has. A broker's description counts as one more for every this many settings.
const SETTINGS_PER_DESCRIPTION: usize = 50;

pub async fn handle(ctx: &ConnectionContext, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let mut remaining = ctx.shard.router.borrow().image().partition_count() + EXTRA_DESCRIPTIONS;
    let (mut results, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    for resource in &request.resources {
        let described = match remaining {
            0 => Err(ErrorCode::PolicyViolation.into()),
            _ => describe(ctx, resource, &request).inspect(|all| {
                remaining = remaining.saturating_sub(1 + all.len() / SETTINGS_PER_DESCRIPTION)
            }),
        };
        let (code, message) = code_and_message(&described);
        results.push(
            DescribeConfigsResult::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name.clone())
                .with_error_code(code)
                .with_error_message(message)
                .with_configs(described.unwrap_or_default()),
        );
        pacer.pace().await;
    }
    DescribeConfigsResponse::default().with_results(results)
}

fn describe(
    ctx: &ConnectionContext,
    resource: &DescribeConfigsResource,
    request: &DescribeConfigsRequest,
) -> Result<Vec<DescribeConfigsResourceResult>, ItemError> {
    let image = ctx.shard.router.borrow().image().clone();
    let settings =
        match find_resource(ctx, ApiKey::DescribeConfigs, (resource.resource_type, &resource.resource_name))?
        {
            ConfigResource::Topic(route) => {
                let replicas = route.topic.partitions.first().map_or(0, |it| it.original_replicas().len());
                ctx.shard.dynamic_settings().topic_defaults.describe(&route.topic.settings, replicas)
            }
            ConfigResource::Broker(node) => {
                let stored = StoredSettings {
                    cluster: image.settings_of(None),
                    ..image.policy().stored_for(Some(node))
                };
                ctx.shard.config.describe(node, &stored, ctx.shard.planned_broker_count())
            }
            ConfigResource::Cluster => BrokerConfig::describe_cluster(&image.settings_of(None)),
            ConfigResource::Logger => log_level::describe(ctx),
            ConfigResource::Group(id) => {
                ctx.shard.config.groups.describe(image.policy().group_settings.get(&id))
            }
        };
    let keys = resource.configuration_keys.as_deref().unwrap_or_default();
    let is_wanted =
        |setting: &DescribedSetting| keys.is_empty() || keys.iter().any(|key| key.as_str() == setting.name);
    Ok(settings.into_iter().filter(is_wanted).map(|setting| entry(setting, request)).collect())
}

fn entry(setting: DescribedSetting, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let entry = DescribeConfigsResourceResult::default()
        .with_name(setting.name.to_string().into())
        .with_config_source(setting.source.code())
        .with_config_type(setting.type_code)
        .with_read_only(setting.is_read_only)
        .with_is_sensitive(setting.is_sensitive())
        .with_documentation(request.include_documentation.then(|| setting.help.into()));
    let synonyms = setting.synonyms.into_iter().filter(|_| request.include_synonyms).map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(synonym.name.into_owned().into())
            .with_value(synonym.value.map(Into::into))
            .with_source(synonym.source.code())
    });
    entry.with_value(setting.value.map(Into::into)).with_synonyms(synonyms.collect())
}
