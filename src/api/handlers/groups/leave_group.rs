//! LeaveGroup: by a member itself, or by an operator for static members.

use futures::FutureExt;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{ApiKey, LeaveGroupRequest, LeaveGroupResponse};

use super::{member, submit};
use crate::api::ConnectionContext;
use crate::coordinator::group::MemberRef;
use crate::protocol::types::{ErrorCode, error_code_of};

const BATCHED_SINCE: i16 = 3;

pub async fn handle(
    ctx: &ConnectionContext,
    request: LeaveGroupRequest,
    version: i16,
) -> impl Future<Output = LeaveGroupResponse> + use<> {
    let leaving: Vec<_> = match version {
        BATCHED_SINCE.. => {
            request.members.iter().map(|it| member(&it.member_id, &it.group_instance_id)).collect()
        }
        _ => vec![member(&request.member_id, &None)],
    };
    let outcome = submit(ctx, ApiKey::LeaveGroup, &request.group_id, move |coordinator, id| {
        coordinator.read(move |groups, step| {
            if id.is_empty() {
                return Err(ErrorCode::InvalidGroupId);
            }
            let outcomes = groups.leave(&id, &leaving, step);
            let member_response = |(member, outcome): (MemberRef, _)| {
                MemberResponse::default()
                    .with_error_code(error_code_of(&outcome))
                    .with_member_id(member.id.into())
                    .with_group_instance_id(member.instance_id.map(Into::into))
            };
            Ok(leaving.into_iter().zip(outcomes).map(member_response).collect::<Vec<_>>())
        })
    });
    outcome.await.map(move |outcome| match outcome {
        Ok(members) if version >= BATCHED_SINCE => LeaveGroupResponse::default().with_members(members),
        Ok(members) => LeaveGroupResponse::default().with_error_code(members[0].error_code),
        Err(code) => LeaveGroupResponse::default().with_error_code(code.code()),
    })
}
