//! Whose settings a request means, and the rules that both ways of altering them share.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

use super::refusal::{Refusal, repeated};
use super::{Context, Target, broker_settings};
use crate::cluster::controller::{Refused, Request};
use crate::config::{TopicOverrides, ignored_topic_settings};
use crate::protocol::types::{ErrorCode, NodeId, TopicId, TopicName};
use crate::shard::{Route, TopicRef};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
/// Each failed attempt means that another client's change got through.
const MAX_ATTEMPTS: usize = 100;

/// A resource's type and name, as a request gives them.
pub type Named<'a> = (i8, &'a StrBytes);

pub enum Resource {
    Topic(Arc<Route>),
    Broker(NodeId),
    /// What has been set for all brokers while they ran.
    Cluster,
}

pub fn find(ctx: &Context, api: ApiKey, (kind, name): Named) -> Result<Resource, Refusal> {
    ctx.permit(api, if kind == TOPIC { Target::Topic(name) } else { Target::Cluster })?;
    let router = ctx.shard.router.borrow();
    let node = router.node_id();
    match kind {
        TOPIC => {
            let legal = TopicName::new(name)?;
            let route = router.route(&TopicRef::Name(name.clone()));
            route
                .map(Resource::Topic)
                .map_err(|code| Refusal::new(code, format!("topic '{legal}' does not exist")))
        }
        BROKER if name.is_empty() => Ok(Resource::Cluster),
        BROKER if name.parse() == Ok(node.0) => Ok(Resource::Broker(node)),
        BROKER => Err(invalid(format!("this is broker {node}, not {name:?}"))),
        _ => {
            Err(invalid(format!("only topics and brokers have settings here, not resources of type {kind}")))
        }
    }
}

/// `named_twice` holds the resources that the request repeats, and `keys` are the settings to change.
pub fn find_to_alter<'a>(
    ctx: &Context,
    api: ApiKey,
    resource: Named,
    named_twice: &BTreeSet<Named>,
    keys: impl Iterator<Item = &'a StrBytes>,
) -> Result<Resource, Refusal> {
    if named_twice.contains(&resource) {
        return Err(Refusal::named_twice());
    }
    if let Some(key) = repeated(keys).first() {
        return Err(invalid(format!("the request names {key:?} more than once")));
    }
    find(ctx, api, resource)
}

pub async fn configure(
    ctx: &Context,
    resource: Resource,
    edit: impl Fn(&mut TopicOverrides),
    validate_only: bool,
) -> Result<(), Refusal> {
    match resource {
        Resource::Topic(route) => configure_topic(ctx, route.topic.id, edit, validate_only).await,
        Resource::Broker(node) => broker_settings::configure(ctx, Some(node), edit, validate_only).await,
        Resource::Cluster => broker_settings::configure(ctx, None, edit, validate_only).await,
    }
}

/// Changes a topic's own settings. If another change comes between, `edit` is applied to its outcome.
async fn configure_topic(
    ctx: &Context,
    id: TopicId,
    edit: impl Fn(&mut TopicOverrides),
    validate_only: bool,
) -> Result<(), Refusal> {
    let current = || {
        let route = ctx.shard.router.borrow().route(&TopicRef::Id(id));
        route.map(|route| route.topic.clone()).map_err(|_| ErrorCode::UnknownTopicOrPartition)
    };
    for _ in 0..MAX_ATTEMPTS {
        let topic = current()?;
        let mut settings = topic.settings.clone();
        edit(&mut settings);
        ctx.shard.config.topic_defaults.resolve(&settings).map_err(Refused::from)?;
        if validate_only {
            return Ok(());
        }
        let ignored = ignored_topic_settings(&settings);
        match ctx.submit(Request::ConfigureTopic { id, expected: topic.settings.clone(), settings }).await {
            Ok(_) => {
                ignored.iter().for_each(|warning| tracing::warn!("topic {}: {warning}", topic.name));
                return Ok(());
            }
            Err(refused)
                if refused.code() != ErrorCode::RequestTimedOut && current()?.settings != topic.settings => {}
            Err(refused) => return Err(refused.into()),
        }
    }
    Err(Refusal::new(ErrorCode::RequestTimedOut, "other clients keep changing this topic's settings"))
}

pub fn required(key: &StrBytes, value: &Option<StrBytes>) -> Result<String, Refusal> {
    value.as_deref().map(str::to_owned).ok_or_else(|| invalid(format!("{key:?} has no value")))
}

pub fn invalid(message: impl ToString) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}
