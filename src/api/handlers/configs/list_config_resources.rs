//! ListConfigResources (KIP-1142): the topics, the brokers and their loggers, and the groups that have settings of their own.

use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ApiKey, ListConfigResourcesRequest, ListConfigResourcesResponse};

use crate::api::shared::config_resource::{BROKER, BROKER_LOGGER, GROUP, TOPIC};
use crate::api::shared::partition_state::is_live;
use crate::api::{AclResource, ConnectionContext};
use crate::protocol::types::ErrorCode;

/// ringlane has no such resources.
const CLIENT_METRICS: i8 = 16;
/// Version 0 lists only the subscriptions to client metrics.
const TYPES_SINCE: i16 = 1;

pub async fn handle(
    ctx: &ConnectionContext,
    request: ListConfigResourcesRequest,
    version: i16,
) -> ListConfigResourcesResponse {
    let (types, mut response) = (request.resource_types, ListConfigResourcesResponse::default());
    if let Err(code) = ctx.authorize(ApiKey::ListConfigResources, AclResource::Cluster) {
        return response.with_error_code(code.code());
    }
    if !types.iter().all(|kind| [TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP].contains(kind)) {
        return response.with_error_code(ErrorCode::UnsupportedVersion.code());
    }
    let (image, mut pacer) = (ctx.shard.router.borrow().image().clone(), ctx.shard.io.pacer());
    let is_wanted = |kind| version >= TYPES_SINCE && (types.is_empty() || types.contains(&kind));
    let [groups, topics] = [GROUP, TOPIC].map(is_wanted);
    let groups = image.policy().group_settings.keys().take_while(|_| groups).map(|id| (GROUP, id.clone()));
    let brokers = [BROKER_LOGGER, BROKER].into_iter().filter(|&kind| is_wanted(kind)).flat_map(|kind| {
        image.data_brokers().filter(|it| is_live(&image, it.id)).map(move |it| (kind, it.id.to_string()))
    });
    let topics = image.topics().take_while(|_| topics).map(|topic| (TOPIC, topic.name.to_string()));
    for (kind, name) in groups.chain(brokers).chain(topics) {
        let resource = ConfigResource::default().with_resource_type(kind).with_resource_name(name.into());
        response.config_resources.push(resource);
        pacer.pace().await;
    }
    response
}
