//! AlterConfigs: replaces all of a topic's own settings, or all that were set for running brokers.

use kafka_protocol::messages::alter_configs_request::AlterableConfig;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse, ApiKey};

use super::Context;
use super::config_resource::{Resource, configure, find_to_alter, required};
use super::refusal::{Refusal, repeated, status};
use crate::config::TopicOverrides;

pub async fn handle(ctx: &Context, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let repeated = repeated(request.resources.iter().map(|each| (each.resource_type, &each.resource_name)));
    let (mut responses, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    for resource in &request.resources {
        let (kind, name) = (resource.resource_type, &resource.resource_name);
        let keys = resource.configs.iter().map(|config| &config.name);
        let (code, message) =
            status(&match find_to_alter(ctx, ApiKey::AlterConfigs, (kind, name), &repeated, keys) {
                Ok(found) => replace(ctx, found, &resource.configs, request.validate_only).await,
                Err(refusal) => Err(refusal),
            });
        let response =
            AlterConfigsResourceResponse::default().with_resource_type(kind).with_resource_name(name.clone());
        responses.push(response.with_error_code(code).with_error_message(message));
        pacer.pace().await;
    }
    AlterConfigsResponse::default().with_responses(responses)
}

async fn replace(
    ctx: &Context,
    resource: Resource,
    configs: &[AlterableConfig],
    validate_only: bool,
) -> Result<(), Refusal> {
    let settings =
        configs.iter().map(|config| Ok((config.name.to_string(), required(&config.name, &config.value)?)));
    let settings = settings.collect::<Result<TopicOverrides, Refusal>>()?;
    configure(ctx, resource, |own| own.clone_from(&settings), validate_only).await
}
