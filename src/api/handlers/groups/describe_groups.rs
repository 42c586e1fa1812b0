//! DescribeGroups: each group's state, members and assignments.

use std::collections::BTreeSet;

use futures::FutureExt;
use futures::future::join_all;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{ApiKey, DescribeGroupsRequest, DescribeGroupsResponse};

use super::submit;
use crate::api::{AclResource, ConnectionContext};
use crate::coordinator::group::GroupDetails;
use crate::protocol::types::ErrorCode;

const NOT_FOUND_SINCE: i16 = 6;

pub async fn handle(
    ctx: &ConnectionContext,
    request: DescribeGroupsRequest,
    version: i16,
) -> impl Future<Output = DescribeGroupsResponse> + use<> {
    let (mut outcomes, mut seen, mut pacer) = (Vec::new(), BTreeSet::new(), ctx.shard.io.pacer());
    for name in request.groups.into_iter().filter(|name| seen.insert(name.clone())) {
        let operations = request
            .include_authorized_operations
            .then(|| ctx.authorized_operations(AclResource::Group(&name)));
        let outcome = submit(ctx, ApiKey::DescribeGroups, &name, |coordinator, id| {
            coordinator.read(move |groups, _| Ok(groups.describe(&id)))
        });
        outcomes.push(outcome.await.map(move |outcome| {
            let dead = DescribedGroup::default().with_group_state("Dead".into());
            let mut group = match outcome {
                Ok(Some(group)) => describe(group),
                Ok(None) if version < NOT_FOUND_SINCE => dead,
                Ok(None) => dead.with_error_code(ErrorCode::GroupIdNotFound.code()),
                Err(code) => DescribedGroup::default().with_error_code(code.code()),
            };
            if let Some(operations) = operations.filter(|_| group.error_code == 0) {
                group.authorized_operations = operations;
            }
            group.with_group_id(name)
        }));
        pacer.pace().await;
    }
    join_all(outcomes).map(|groups| DescribeGroupsResponse::default().with_groups(groups))
}

fn describe(group: GroupDetails) -> DescribedGroup {
    let members = group.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(member.id.into())
            .with_group_instance_id(member.instance_id.map(Into::into))
            .with_client_id(member.client_id.into())
            .with_client_host(member.client_host.into())
            .with_member_metadata(member.metadata)
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(group.state.into())
        .with_protocol_type(group.protocol_type.into())
        .with_protocol_data(group.protocol.into())
        .with_members(members.collect())
}
