//! AlterConfigs: replaces all of a topic's overrides, or all of the brokers' dynamic settings.

use kafka_protocol::messages::alter_configs_request::AlterableConfig;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse, ApiKey};

use crate::api::ConnectionContext;
use crate::api::shared::config_resource::{ConfigResource, configure, find_to_alter, required_value};
use crate::api::shared::item_error::{ItemError, code_and_message, duplicates};
use crate::config::TopicOverrides;

pub async fn handle(ctx: &ConnectionContext, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let duplicates =
        duplicates(request.resources.iter().map(|each| (each.resource_type, &each.resource_name)));
    let (mut responses, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    for resource in &request.resources {
        let (kind, name) = (resource.resource_type, &resource.resource_name);
        let keys = resource.configs.iter().map(|config| &config.name);
        let (code, message) =
            code_and_message(
                &match find_to_alter(ctx, ApiKey::AlterConfigs, (kind, name), &duplicates, keys) {
                    Ok(found) => replace(ctx, found, &resource.configs, request.validate_only).await,
                    Err(error) => Err(error),
                },
            );
        let response =
            AlterConfigsResourceResponse::default().with_resource_type(kind).with_resource_name(name.clone());
        responses.push(response.with_error_code(code).with_error_message(message));
        pacer.pace().await;
    }
    AlterConfigsResponse::default().with_responses(responses)
}

async fn replace(
    ctx: &ConnectionContext,
    resource: ConfigResource,
    configs: &[AlterableConfig],
    validate_only: bool,
) -> Result<(), ItemError> {
    let settings = configs
        .iter()
        .map(|config| Ok((config.name.to_string(), required_value(&config.name, &config.value)?)));
    let settings = settings.collect::<Result<TopicOverrides, ItemError>>()?;
    configure(ctx, resource, |overrides| overrides.clone_from(&settings), validate_only).await
}
