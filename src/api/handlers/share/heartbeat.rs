//! ShareGroupHeartbeat: responds once the member and the group's epoch are committed.

use std::collections::BTreeSet;

use futures::FutureExt;
use kafka_protocol::messages::share_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ApiKey, ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;

use super::{admit, check_member_id, invalid_request};
use crate::api::handlers::groups::{client_host, client_label, submit};
use crate::api::shared::item_error::ItemError;
use crate::api::{AclResource, ConnectionContext};
use crate::coordinator::group::{
    JOIN_EPOCH, LEAVE_EPOCH, ShareHeartbeat, ShareHeartbeatResponse, group_by_topic_id,
};
use crate::protocol::types::{TopicId, TopicName};
use crate::protocol::wire::RequestHead;

const API: ApiKey = ApiKey::ShareGroupHeartbeat;

pub async fn handle(
    ctx: &ConnectionContext,
    request: ShareGroupHeartbeatRequest,
    head: &RequestHead,
) -> impl Future<Output = ShareGroupHeartbeatResponse> + use<> {
    let submitted = async {
        let heartbeat = read(ctx, &request, head).await?;
        let member_id = StrBytes::from_string(heartbeat.member_id.clone());
        let outcome = submit(ctx, API, &request.group_id, |coordinator, id| {
            coordinator.step(|groups, step| groups.renew_share_session(&id, &heartbeat.member_id, step));
            coordinator.write(move |groups, step| Ok(groups.share_heartbeat(&id, heartbeat, step)))
        });
        Ok::<_, ItemError>((member_id, outcome.await))
    };
    let submitted = submitted.await;
    let outcome = async move {
        let (member_id, outcome) = submitted?;
        Ok(describe(outcome.await??).with_member_id(Some(member_id)))
    };
    outcome.map(|outcome| {
        outcome.unwrap_or_else(|ItemError { code, message }| {
            ShareGroupHeartbeatResponse::default().with_error_code(code.code()).with_error_message(message)
        })
    })
}

async fn read(
    ctx: &ConnectionContext,
    request: &ShareGroupHeartbeatRequest,
    head: &RequestHead,
) -> Result<ShareHeartbeat, ItemError> {
    admit(ctx, API, &request.group_id)?;
    check_member_id(&request.member_id)?;
    let problem = if request.rack_id.as_ref().is_some_and(|rack| rack.is_empty()) {
        Some("a rack id may be null, but not empty")
    } else if request.member_epoch < LEAVE_EPOCH {
        Some("the member epoch is below -1")
    } else if request.member_epoch == JOIN_EPOCH
        && request.subscribed_topic_names.as_ref().is_none_or(Vec::is_empty)
    {
        Some("a member that joins must send its topics")
    } else {
        None
    };
    problem.map_or(Ok(()), |problem| Err(invalid_request(problem)))?;
    let (mut topics, mut pacer) = (BTreeSet::new(), ctx.shard.io.pacer());
    for name in request.subscribed_topic_names.iter().flatten() {
        ctx.authorize(API, AclResource::Topic(name))?;
        // A name that no topic can have is like that of a topic which does not exist yet.
        topics.extend(TopicName::new(name).ok());
        pacer.pace().await;
    }
    Ok(ShareHeartbeat {
        member_id: request.member_id.to_string(),
        epoch: request.member_epoch,
        rack_id: request.rack_id.as_deref().map(client_label),
        client_id: client_label(head.client_id.as_deref().unwrap_or_default()),
        client_host: client_host(ctx),
        topics: request.subscribed_topic_names.is_some().then_some(topics),
    })
}

fn describe(response: ShareHeartbeatResponse) -> ShareGroupHeartbeatResponse {
    let topic =
        |(id, indexes): (TopicId, _)| TopicPartitions::default().with_topic_id(id.0).with_partitions(indexes);
    let assignment = response.assignment.map(|all| group_by_topic_id(&all).into_iter().map(topic).collect());
    ShareGroupHeartbeatResponse::default()
        .with_member_epoch(response.epoch)
        .with_heartbeat_interval_ms(response.heartbeat_interval_ms)
        .with_assignment(assignment.map(|topics| Assignment::default().with_topic_partitions(topics)))
}
