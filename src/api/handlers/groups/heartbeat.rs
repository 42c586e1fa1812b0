//! Heartbeat: keeps a member's session alive, and tells it of a rebalance. It never waits for the disk.

use std::future::ready;

use futures::FutureExt;
use kafka_protocol::messages::{ApiKey, HeartbeatRequest, HeartbeatResponse};

use super::{member, submit};
use crate::api::ConnectionContext;
use crate::protocol::types::{ErrorCode, error_code_of};

pub async fn handle(
    ctx: &ConnectionContext,
    request: HeartbeatRequest,
) -> impl Future<Output = HeartbeatResponse> + use<> {
    let (member, generation) =
        (member(&request.member_id, &request.group_instance_id), request.generation_id);
    let outcome = submit(ctx, ApiKey::Heartbeat, &request.group_id, move |coordinator, id| {
        ready(coordinator.step(|groups, step| groups.heartbeat(&id, &member, generation, step)))
    });
    outcome.await.map(|outcome| match outcome {
        // Every session timeout restarts when loading ends, so the member loses nothing.
        Err(ErrorCode::CoordinatorLoadInProgress) => HeartbeatResponse::default(),
        outcome => HeartbeatResponse::default().with_error_code(error_code_of(&outcome)),
    })
}
