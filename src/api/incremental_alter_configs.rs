//! IncrementalAlterConfigs: changes some of the settings of a topic or of brokers, all of them or none.

use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{ApiKey, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::Context;
use super::config_resource::{Resource, configure, find_to_alter, invalid, required};
use super::refusal::{Refusal, repeated, status};
use crate::config::{Edit, Operation, TopicOverrides};
use crate::protocol::types::ErrorCode;

pub async fn handle(
    ctx: &Context,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let repeated = repeated(request.resources.iter().map(|each| (each.resource_type, &each.resource_name)));
    let (mut responses, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    for resource in &request.resources {
        let (kind, name) = (resource.resource_type, &resource.resource_name);
        let keys = resource.configs.iter().map(|config| &config.name);
        let (code, message) =
            status(
                &match find_to_alter(ctx, ApiKey::IncrementalAlterConfigs, (kind, name), &repeated, keys) {
                    Ok(found) => alter(ctx, found, &resource.configs, request.validate_only).await,
                    Err(refusal) => Err(refusal),
                },
            );
        let response =
            AlterConfigsResourceResponse::default().with_resource_type(kind).with_resource_name(name.clone());
        responses.push(response.with_error_code(code).with_error_message(message));
        pacer.pace().await;
    }
    IncrementalAlterConfigsResponse::default().with_responses(responses)
}

async fn alter(
    ctx: &Context,
    resource: Resource,
    configs: &[AlterableConfig],
    validate_only: bool,
) -> Result<(), Refusal> {
    let is_topic = matches!(resource, Resource::Topic(_));
    let edits = configs.iter().map(|config| parse(config, is_topic)).collect::<Result<Vec<_>, _>>()?;
    let defaults = &ctx.shard.live().topic_defaults;
    let edit = |own: &mut TopicOverrides| edits.iter().cloned().for_each(|edit| edit.apply(own, defaults));
    configure(ctx, resource, edit, validate_only).await
}

fn parse(config: &AlterableConfig, is_topic: bool) -> Result<Edit, Refusal> {
    let value = || required(&config.name, &config.value);
    let operation = match config.config_operation {
        0 => Operation::Set(value()?),
        1 => Operation::Delete,
        2 => Operation::Append(value()?),
        3 => Operation::Subtract(value()?),
        other => {
            return Err(invalid(format!("operation {other} is none of SET, DELETE, APPEND and SUBTRACT")));
        }
    };
    Edit::new(&config.name, operation, is_topic)
        .map_err(|error| Refusal::new(ErrorCode::InvalidConfig, error))
}
