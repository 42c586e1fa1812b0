//! DescribeConfigs: a topic's settings, or the broker's, which are read-only.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::Context;
use super::config_resource::{Resource, find};
use super::refusal::{Refusal, status};
use crate::config::Described;
use crate::types::ErrorCode;

/// A result lists every setting, so a small request that repeats a name could ask for a huge reply. One
/// request gets as many descriptions as the broker has partitions, which covers all topics, and this many more.
const SPARE_DESCRIPTIONS: usize = 1000;

pub async fn handle(ctx: &Context, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let mut allowed = ctx.shard.router.borrow().image().partition_count() + SPARE_DESCRIPTIONS;
    let (mut results, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    for resource in &request.resources {
        let described = match allowed {
            0 => Err(ErrorCode::PolicyViolation.into()),
            _ => describe(ctx, resource, &request).inspect(|_| allowed -= 1),
        };
        let (code, message) = status(&described);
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
    ctx: &Context,
    resource: &DescribeConfigsResource,
    request: &DescribeConfigsRequest,
) -> Result<Vec<DescribeConfigsResourceResult>, Refusal> {
    let config = &ctx.shard.config;
    let (settings, read_only) = match find(ctx, (resource.resource_type, &resource.resource_name))? {
        Resource::Topic(route) => (config.topic_defaults.describe(&route.topic.settings), false),
        Resource::Broker(node) => (config.describe(node), true),
        Resource::Cluster => (Vec::new(), true),
    };
    let keys = resource.configuration_keys.as_deref().unwrap_or_default();
    let is_wanted =
        |setting: &Described| keys.is_empty() || keys.iter().any(|key| key.as_str() == setting.name);
    Ok(settings
        .into_iter()
        .filter(is_wanted)
        .map(|setting| entry(setting, request).with_read_only(read_only))
        .collect())
}

fn entry(setting: Described, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let entry = DescribeConfigsResourceResult::default()
        .with_name(setting.name.into())
        .with_config_source(setting.source.code())
        .with_config_type(setting.type_code())
        .with_documentation(request.include_documentation.then(|| setting.help().into()));
    let synonyms = setting.synonyms.into_iter().filter(|_| request.include_synonyms).map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(synonym.name.into())
            .with_value(Some(synonym.value.into()))
            .with_source(synonym.source.code())
    });
    entry.with_value(Some(setting.value.into())).with_synonyms(synonyms.collect())
}
