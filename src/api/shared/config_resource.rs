//! Resolves the resource that a config request names, and holds the logic that AlterConfigs and
//! IncrementalAlterConfigs share.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

use super::item_error::{ItemError, duplicates, invalid_request};
use super::{broker_settings, group_settings, log_level};
use crate::api::{AclResource, ConnectionContext};
use crate::cluster::controller::{ControllerError, ControllerRequest};
use crate::config::{TopicOverrides, ignored_topic_settings};
use crate::protocol::types::{ErrorCode, NodeId, TopicId, TopicName};
use crate::shard::{Route, TopicRef};

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const BROKER_LOGGER: i8 = 8;
pub const GROUP: i8 = 32;
/// An attempt fails only when another client's change was applied first.
const MAX_ATTEMPTS: usize = 100;

/// A resource's type and name, as a request gives them.
pub type ResourceKey<'a> = (i8, &'a StrBytes);

pub enum ConfigResource {
    Topic(Arc<Route>),
    Broker(NodeId),
    /// The dynamic settings that apply to all brokers.
    Cluster,
    /// This broker's log level.
    Logger,
    Group(String),
}

pub fn find_resource(
    ctx: &ConnectionContext,
    api: ApiKey,
    (kind, name): ResourceKey,
) -> Result<ConfigResource, ItemError> {
    let guarded = match kind {
        TOPIC => AclResource::Topic(name),
        GROUP => AclResource::Group(name),
        _ => AclResource::Cluster,
    };
    ctx.authorize(api, guarded)?;
    let router = ctx.shard.router.borrow();
    let node = router.node_id();
    match kind {
        TOPIC => {
            let legal = TopicName::new(name)?;
            let route = router.route(&TopicRef::Name(name.clone()));
            route
                .map(ConfigResource::Topic)
                .map_err(|code| ItemError::new(code, format!("topic '{legal}' does not exist")))
        }
        BROKER if name.is_empty() => Ok(ConfigResource::Cluster),
        BROKER if name.parse() == Ok(node.0) => Ok(ConfigResource::Broker(node)),
        BROKER_LOGGER if name.parse() == Ok(node.0) => Ok(ConfigResource::Logger),
        BROKER | BROKER_LOGGER => Err(invalid_request(format!("this is broker {node}, not {name:?}"))),
        GROUP if name.is_empty() => Err(invalid_request("the group id is empty")),
        GROUP => Ok(ConfigResource::Group(name.to_string())),
        _ => Err(invalid_request(format!(
            "only topics, brokers, loggers and groups have settings here, not resources of type {kind}"
        ))),
    }
}

/// `duplicate_resources` holds the resources that the request names twice, and `keys` the settings to change.
pub fn find_to_alter<'a>(
    ctx: &ConnectionContext,
    api: ApiKey,
    resource: ResourceKey,
    duplicate_resources: &BTreeSet<ResourceKey>,
    keys: impl Iterator<Item = &'a StrBytes>,
) -> Result<ConfigResource, ItemError> {
    if duplicate_resources.contains(&resource) {
        return Err(ItemError::duplicate());
    }
    if let Some(key) = duplicates(keys).first() {
        return Err(invalid_request(format!("the request names {key:?} more than once")));
    }
    find_resource(ctx, api, resource)
}

pub async fn configure(
    ctx: &ConnectionContext,
    resource: ConfigResource,
    edit: impl Fn(&mut TopicOverrides),
    validate_only: bool,
) -> Result<(), ItemError> {
    match resource {
        ConfigResource::Topic(route) => configure_topic(ctx, route.topic.id, edit, validate_only).await,
        ConfigResource::Broker(node) => {
            broker_settings::configure(ctx, Some(node), edit, validate_only).await
        }
        ConfigResource::Cluster => broker_settings::configure(ctx, None, edit, validate_only).await,
        ConfigResource::Logger => log_level::configure(ctx, edit, validate_only),
        ConfigResource::Group(id) => group_settings::configure(ctx, &id, edit, validate_only).await,
    }
}

/// Changes a topic's overrides. If a concurrent change is applied first, `edit` runs again on the result.
async fn configure_topic(
    ctx: &ConnectionContext,
    id: TopicId,
    edit: impl Fn(&mut TopicOverrides),
    validate_only: bool,
) -> Result<(), ItemError> {
    let current = || {
        let route = ctx.shard.router.borrow().route(&TopicRef::Id(id));
        route.map(|route| route.topic.clone()).map_err(|_| ErrorCode::UnknownTopicOrPartition)
    };
    for _ in 0..MAX_ATTEMPTS {
        let topic = current()?;
        let mut settings = topic.settings.clone();
        edit(&mut settings);
        let resolve =
            |settings| ctx.shard.config.topic_defaults.resolve(settings).map_err(ControllerError::from);
        if resolve(&settings)?.delete && ctx.holds_schemas(&topic) && !resolve(&topic.settings)?.delete {
            return Err(invalid_request(
                "the schema registry would lose schemas; its topic needs cleanup.policy=compact",
            ));
        }
        if validate_only {
            return Ok(());
        }
        let ignored = ignored_topic_settings(&settings);
        match ctx
            .submit_to_controller(ControllerRequest::ConfigureTopic {
                id,
                expected: topic.settings.clone(),
                settings,
            })
            .await
        {
            Ok(_) => {
                ignored.iter().for_each(|warning| tracing::warn!("topic {}: {warning}", topic.name));
                return Ok(());
            }
            Err(refused)
                if refused.code() != ErrorCode::RequestTimedOut && current()?.settings != topic.settings => {}
            Err(refused) => return Err(refused.into()),
        }
    }
    Err(ItemError::new(ErrorCode::RequestTimedOut, "other clients keep changing this topic's settings"))
}

pub fn required_value(key: &StrBytes, value: &Option<StrBytes>) -> Result<String, ItemError> {
    value.as_deref().map(str::to_owned).ok_or_else(|| invalid_request(format!("{key:?} has no value")))
}
