//! FindCoordinator: the leader of the partition that holds a group or a transactional id.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{ApiKey, BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::metadata;
use crate::api::shared::advertised_leaders::AdvertisedLeaders;
use crate::api::shared::item_error::ItemError;
use crate::api::{AclResource, ConnectionContext};
use crate::coordinator::{self, state_machine::partition_for};
use crate::protocol::types::{ErrorCode, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

const BATCHED_SINCE: i16 = 4;
const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub async fn handle(
    ctx: &ConnectionContext,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let keys = if version < BATCHED_SINCE { vec![request.key] } else { request.coordinator_keys };
    let (mut found, mut failure, mut pacer) = (Vec::new(), None, ctx.shard.io.pacer());
    let leaders = AdvertisedLeaders::for_client(ctx).await;
    for key in keys {
        let outcome = match &failure {
            // Without a controller, each remaining key would delay the response by another timeout.
            Some(error) => Err(ItemError::clone(error)),
            None => find(ctx, request.key_type, &key, &leaders, &mut failure).await,
        };
        let absent = |error: ItemError| {
            let coordinator = Coordinator::default().with_node_id(BrokerId(-1)).with_port(-1);
            coordinator.with_error_code(error.code.code()).with_error_message(error.message)
        };
        found.push(outcome.unwrap_or_else(absent).with_key(key));
        pacer.pace().await;
    }
    let is_cut_off = failure.is_some() && ctx.services.replicas.lacks_lease();
    ctx.should_disconnect.update(|is| is || is_cut_off || ctx.shard.is_metadata_stale.get());
    let response = FindCoordinatorResponse::default();
    match found.pop_if(|_| version < BATCHED_SINCE) {
        Some(only) => response
            .with_error_code(only.error_code)
            .with_error_message(only.error_message)
            .with_node_id(only.node_id)
            .with_host(only.host)
            .with_port(only.port),
        None => response.with_coordinators(found),
    }
}

async fn find(
    ctx: &ConnectionContext,
    kind: i8,
    key: &StrBytes,
    leaders: &AdvertisedLeaders<'_>,
    failure: &mut Option<ItemError>,
) -> Result<Coordinator, ItemError> {
    let unavailable = |cause: &str| ItemError::new(ErrorCode::CoordinatorNotAvailable, cause);
    let (name, target) = match kind {
        GROUP => (OFFSETS_TOPIC, AclResource::Group(key)),
        TRANSACTION => (TRANSACTIONS_TOPIC, AclResource::TransactionalId(key)),
        _ => return Err(unavailable("this broker has no such coordinator")),
    };
    ctx.authorize(ApiKey::FindCoordinator, target)?;
    let topic = coordinator::ensure_state_topic(&ctx.shard, name).await;
    let topic = topic.map_err(|refused| {
        failure.insert(unavailable(&format!("cannot create {name}: {refused}"))).clone()
    })?;
    let broker = leaders
        .leader_of(&topic, partition_for(key, topic.partitions.len()))
        .and_then(|node| metadata::describe_broker(ctx, node));
    let broker = broker.ok_or_else(|| unavailable(&format!("its partition of {name} has no leader")))?;
    Ok(Coordinator::default()
        .with_error_message(None)
        .with_node_id(broker.node_id)
        .with_host(broker.host)
        .with_port(broker.port))
}
