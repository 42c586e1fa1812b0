//! ListGroups: the groups that this node coordinates.

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ApiKey, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use crate::api::{AclResource, ConnectionContext};
use crate::coordinator::group::{GroupCoordinator, GroupOverview};
use crate::shard::ShardGone;

/// More than there are states or types. It bounds the work for each group.
const MAX_FILTERS: usize = 32;

pub async fn handle(
    ctx: &ConnectionContext,
    request: ListGroupsRequest,
) -> Result<ListGroupsResponse, ShardGone> {
    let passes = |filter: &[StrBytes], word: &str| {
        filter.is_empty()
            || filter.iter().take(MAX_FILTERS).any(|wanted| wanted.trim().eq_ignore_ascii_case(word))
    };
    let list = move |groups: &GroupCoordinator| {
        let is_wanted = |group: &GroupOverview| {
            passes(&request.states_filter, group.state) && passes(&request.types_filter, group.type_name)
        };
        groups.list().filter(is_wanted).map(describe).collect::<Vec<_>>()
    };
    let mut response = ListGroupsResponse::default();
    let (sees_all, mut pacer) =
        (ctx.is_authorized(ApiKey::ListGroups, AclResource::Cluster), ctx.shard.io.pacer());
    let is_visible = |group: &ListedGroup| {
        sees_all || ctx.is_authorized(ApiKey::ListGroups, AclResource::Group(&group.group_id))
    };
    for found in ctx.services.coordinators.inspect_all(list).await? {
        match found {
            Ok(groups) => response.groups.extend(groups.into_iter().filter(is_visible)),
            Err(code) => response.error_code = code.code(),
        }
        pacer.pace().await;
    }
    Ok(response)
}

fn describe(group: GroupOverview) -> ListedGroup {
    ListedGroup::default()
        .with_group_id(StrBytes::from_string(group.id).into())
        .with_protocol_type(group.protocol_type.into())
        .with_group_state(group.state.into())
        .with_group_type(group.type_name.into())
}
