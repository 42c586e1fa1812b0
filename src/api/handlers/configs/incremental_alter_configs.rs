//! IncrementalAlterConfigs: changes individual settings of a topic, a group or brokers. Each resource's changes
//! apply all or none.

use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{ApiKey, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use crate::api::ConnectionContext;
use crate::api::shared::config_resource::{ConfigResource, configure, find_to_alter, required_value};
use crate::api::shared::item_error::{ItemError, code_and_message, duplicates, invalid_request};
use crate::config::{EditOperation, SettingEdit, TopicOverrides};
use crate::protocol::types::ErrorCode;

pub async fn handle(
    ctx: &ConnectionContext,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let duplicates =
        duplicates(request.resources.iter().map(|each| (each.resource_type, &each.resource_name)));
    let (mut responses, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    for resource in &request.resources {
        let (kind, name) = (resource.resource_type, &resource.resource_name);
        let keys = resource.configs.iter().map(|config| &config.name);
        let (code, message) = code_and_message(&match find_to_alter(
            ctx,
            ApiKey::IncrementalAlterConfigs,
            (kind, name),
            &duplicates,
            keys,
        ) {
            Ok(found) => alter(ctx, found, &resource.configs, request.validate_only).await,
            Err(error) => Err(error),
        });
        let response =
            AlterConfigsResourceResponse::default().with_resource_type(kind).with_resource_name(name.clone());
        responses.push(response.with_error_code(code).with_error_message(message));
        pacer.pace().await;
    }
    IncrementalAlterConfigsResponse::default().with_responses(responses)
}

async fn alter(
    ctx: &ConnectionContext,
    resource: ConfigResource,
    configs: &[AlterableConfig],
    validate_only: bool,
) -> Result<(), ItemError> {
    let edits = configs.iter().map(|config| parse(config, &resource)).collect::<Result<Vec<_>, _>>()?;
    let defaults = &ctx.shard.dynamic_settings().topic_defaults;
    let edit = |overrides: &mut TopicOverrides| {
        edits.iter().cloned().for_each(|edit| edit.apply(overrides, defaults))
    };
    configure(ctx, resource, edit, validate_only).await
}

fn parse(config: &AlterableConfig, resource: &ConfigResource) -> Result<SettingEdit, ItemError> {
    let value = || required_value(&config.name, &config.value);
    let operation = match config.config_operation {
        0 => EditOperation::Set(value()?),
        1 => EditOperation::Delete,
        2 | 3 if matches!(resource, ConfigResource::Group(_)) => {
            return Err(ItemError::new(ErrorCode::InvalidConfig, "no setting of a group is a list"));
        }
        2 => EditOperation::Append(value()?),
        3 => EditOperation::Subtract(value()?),
        other => {
            return Err(invalid_request(format!(
                "operation {other} is none of SET, DELETE, APPEND and SUBTRACT"
            )));
        }
    };
    SettingEdit::new(&config.name, operation, matches!(resource, ConfigResource::Topic(_)))
        .map_err(|error| ItemError::new(ErrorCode::InvalidConfig, error))
}
