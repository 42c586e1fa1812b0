//! SyncGroup: responds when the group leader's assignment is committed.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, SyncGroupRequest, SyncGroupResponse};

use super::{await_rebalance, member, submit, unless_closing};
use crate::api::ConnectionContext;
use crate::coordinator::group::SyncRequest;
use crate::protocol::types::ErrorCode;
use crate::runtime::io::oneshot;

pub async fn handle(
    ctx: &Rc<ConnectionContext>,
    request: SyncGroupRequest,
) -> impl Future<Output = SyncGroupResponse> + use<> {
    let assignments = request.assignments.iter();
    let sync = SyncRequest {
        member: member(&request.member_id, &request.group_instance_id),
        generation: request.generation_id,
        protocol_type: request.protocol_type.map(|name| name.to_string()),
        protocol: request.protocol_name.map(|name| name.to_string()),
        assignments: assignments
            .map(|it| (it.member_id.to_string(), Bytes::copy_from_slice(&it.assignment)))
            .collect(),
    };
    let outcome = submit(ctx, ApiKey::SyncGroup, &request.group_id, move |coordinator, id| {
        let (waiter, receiver) = oneshot::channel();
        coordinator.step(|groups, step| groups.sync(&id, sync, waiter, step));
        await_rebalance(coordinator, receiver)
    });
    let (ctx, outcome) = (ctx.clone(), outcome.await);
    async move {
        match unless_closing(&ctx, outcome).await.flatten() {
            Ok(synced) => SyncGroupResponse::default()
                .with_protocol_type(Some(synced.protocol_type.into()))
                .with_protocol_name(synced.protocol.map(Into::into))
                .with_assignment(synced.assignment),
            // The Java client treats this code as fatal in a SyncGroup response.
            Err(ErrorCode::CoordinatorLoadInProgress) => {
                SyncGroupResponse::default().with_error_code(ErrorCode::RebalanceInProgress.code())
            }
            Err(code) => SyncGroupResponse::default().with_error_code(code.code()),
        }
    }
}
