//! IncrementalAlterConfigs: changes some of a topic's settings, all of them or none, or the move rate.

use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::config_resource::{Resource, configure_topic, find, invalid, required, topic_to_alter};
use super::refusal::{Refusal, repeated, status};
use super::{Context, move_rate};
use crate::config::{Edit, Operation, TopicOverrides};
use crate::types::{ErrorCode, TopicId};

pub async fn handle(
    ctx: &Context,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let repeated = repeated(request.resources.iter().map(|each| (each.resource_type, &each.resource_name)));
    let (mut responses, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    for resource in &request.resources {
        let (kind, name) = (resource.resource_type, &resource.resource_name);
        let keys = resource.configs.iter().map(|config| &config.name);
        let is_cluster =
            matches!(find(ctx, (kind, name)), Ok(Resource::Cluster)) && !repeated.contains(&(kind, name));
        let (code, message) = status(&match &resource.configs[..] {
            [rate] if is_cluster && rate.name.as_str() == move_rate::NAME => {
                move_rate::alter(ctx, rate, request.validate_only).await
            }
            configs => match topic_to_alter(ctx, (kind, name), &repeated, keys) {
                Ok(id) => alter(ctx, id, configs, request.validate_only).await,
                Err(refusal) => Err(refusal),
            },
        });
        let response =
            AlterConfigsResourceResponse::default().with_resource_type(kind).with_resource_name(name.clone());
        responses.push(response.with_error_code(code).with_error_message(message));
        pacer.pace().await;
    }
    IncrementalAlterConfigsResponse::default().with_responses(responses)
}

async fn alter(
    ctx: &Context,
    id: TopicId,
    configs: &[AlterableConfig],
    validate_only: bool,
) -> Result<(), Refusal> {
    let edits = configs.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    let defaults = &ctx.shard.config.topic_defaults;
    let edit = |own: &mut TopicOverrides| edits.iter().cloned().for_each(|edit| edit.apply(own, defaults));
    configure_topic(ctx, id, edit, validate_only).await
}

fn parse(config: &AlterableConfig) -> Result<Edit, Refusal> {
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
    Edit::new(&config.name, operation).map_err(|error| Refusal::new(ErrorCode::InvalidConfig, error))
}
