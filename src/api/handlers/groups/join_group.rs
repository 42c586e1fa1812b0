//! JoinGroup: responds when every member has joined, or the rebalance timeout has passed.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{ApiKey, JoinGroupRequest, JoinGroupResponse};
use uuid::Builder;

use super::{await_rebalance, client_host, client_label, member, submit, unless_closing};
use crate::api::ConnectionContext;
use crate::coordinator::group::{JoinError, JoinRequest, JoinResponse};
use crate::protocol::types::ErrorCode;
use crate::protocol::wire::RequestHead;
use crate::runtime::io::oneshot;

const REBALANCE_TIMEOUT_SINCE: i16 = 1;
const MEMBER_ID_REQUIRED_SINCE: i16 = 4;
const NULL_PROTOCOL_SINCE: i16 = 7;
const SKIP_ASSIGNMENT_SINCE: i16 = 9;

pub async fn handle(
    ctx: &Rc<ConnectionContext>,
    request: JoinGroupRequest,
    head: &RequestHead,
) -> impl Future<Output = JoinGroupResponse> + use<> {
    let version = head.version;
    let client_id = client_label(head.client_id.as_deref().unwrap_or_default());
    let unique = Builder::from_random_bytes(ctx.shard.io.random().to_be_bytes()).into_uuid();
    let join = JoinRequest {
        member: member(&request.member_id, &request.group_instance_id),
        new_member_id: format!(
            "{}-{unique}",
            client_label(request.group_instance_id.as_deref().unwrap_or(&client_id))
        ),
        requires_known_member_id: version >= MEMBER_ID_REQUIRED_SINCE,
        can_skip_assignment: version >= SKIP_ASSIGNMENT_SINCE,
        client_id,
        client_host: client_host(ctx),
        session_timeout_ms: request.session_timeout_ms,
        rebalance_timeout_ms: match version {
            REBALANCE_TIMEOUT_SINCE.. => request.rebalance_timeout_ms,
            _ => request.session_timeout_ms,
        },
        protocol_type: request.protocol_type.to_string(),
        protocols: request
            .protocols
            .iter()
            .map(|it| (it.name.to_string(), Bytes::copy_from_slice(&it.metadata)))
            .collect(),
    };
    let (ctx, known_id) = (ctx.clone(), join.member.id.clone());
    let outcome = submit(&ctx, ApiKey::JoinGroup, &request.group_id, move |coordinator, id| {
        let (waiter, receiver) = oneshot::channel();
        // A rebalance ends in a record of the whole group, and only joins can keep causing rebalances.
        match coordinator.has_room() {
            true => coordinator.step(|groups, step| groups.join(&id, join, waiter, step)),
            false => drop(waiter.send(Err(ErrorCode::CoordinatorNotAvailable.into()))),
        }
        await_rebalance(coordinator, receiver)
    });
    let outcome = outcome.await;
    async move {
        let (code, member_id) =
            match unless_closing(&ctx, outcome).await.unwrap_or_else(|code| Err(code.into())) {
                Ok(joined) => return describe(joined),
                Err(JoinError::MemberIdRequired(id)) => (ErrorCode::MemberIdRequired, id),
                Err(JoinError::Refused(code)) => (code, known_id),
            };
        JoinGroupResponse::default()
            .with_error_code(code.code())
            .with_member_id(member_id.into())
            .with_protocol_name((version < NULL_PROTOCOL_SINCE).then(Default::default))
    }
}

fn describe(joined: JoinResponse) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(member.id.into())
            .with_group_instance_id(member.instance_id.map(Into::into))
            .with_metadata(member.metadata)
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(joined.protocol_type.into()))
        .with_protocol_name(Some(joined.protocol.into()))
        .with_leader(joined.leader.into())
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(joined.member_id.into())
        .with_members(members.collect())
}
