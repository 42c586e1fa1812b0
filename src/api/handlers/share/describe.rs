//! ShareGroupDescribe: a share group's epoch, and each member's subscription and assignment.

use std::collections::BTreeSet;

use kafka_protocol::messages::share_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{ApiKey, ShareGroupDescribeRequest, ShareGroupDescribeResponse};

use crate::api::handlers::groups::submit;
use crate::api::shared::item_error::ItemError;
use crate::api::shared::partition_state::wire_topic_name;
use crate::api::{AclResource, ConnectionContext};
use crate::cluster::metadata::Image;
use crate::coordinator::group::{SHARE_ASSIGNOR, ShareMemberDetails, group_by_topic_id};
use crate::protocol::types::ErrorCode;

const API: ApiKey = ApiKey::ShareGroupDescribe;

pub async fn handle(
    ctx: &ConnectionContext,
    request: ShareGroupDescribeRequest,
) -> ShareGroupDescribeResponse {
    let (mut groups, mut seen, mut pacer) = (Vec::new(), BTreeSet::new(), ctx.shard.io.pacer());
    for name in request.group_ids.into_iter().filter(|name| seen.insert(name.clone())) {
        let mut group = describe(ctx, &name).await.unwrap_or_else(|ItemError { code, message }| {
            DescribedGroup::default().with_error_code(code.code()).with_error_message(message)
        });
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = ctx.authorized_operations(AclResource::Group(&name));
        }
        groups.push(group.with_group_id(name));
        pacer.pace().await;
    }
    ShareGroupDescribeResponse::default().with_groups(groups)
}

async fn describe(ctx: &ConnectionContext, name: &str) -> Result<DescribedGroup, ItemError> {
    let group = submit(ctx, API, name, |coordinator, id| {
        coordinator.read(move |groups, _| Ok(groups.describe_share_group(&id)))
    });
    let group = group
        .await
        .await?
        .ok_or_else(|| ItemError::new(ErrorCode::GroupIdNotFound, "there is no such share group"))?;
    let topics: BTreeSet<_> = group.members.iter().flat_map(|member| &member.record.topics).collect();
    if !topics.into_iter().all(|topic| ctx.is_authorized(API, AclResource::Topic(topic))) {
        let problem = "the group reads a topic that this client may not describe";
        return Err(ItemError::new(ErrorCode::TopicAuthorizationFailed, problem));
    }
    let image = ctx.shard.router.borrow().image().clone();
    Ok(DescribedGroup::default()
        .with_group_state(group.state.into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.epoch)
        .with_assignor_name(SHARE_ASSIGNOR.into())
        .with_members(group.members.into_iter().map(|member| describe_member(member, &image)).collect()))
}

fn describe_member(
    ShareMemberDetails { id, epoch, record, assignment }: ShareMemberDetails,
    image: &Image,
) -> Member {
    let topics = group_by_topic_id(&assignment).into_iter().filter_map(|(id, indexes)| {
        let topic = TopicPartitions::default().with_topic_name(wire_topic_name(&image.topic_by_id(id)?.name));
        Some(topic.with_topic_id(id.0).with_partitions(indexes))
    });
    Member::default()
        .with_assignment(Assignment::default().with_topic_partitions(topics.collect()))
        .with_subscribed_topic_names(record.topics.iter().map(|name| wire_topic_name(name)).collect())
        .with_member_id(id.into())
        .with_member_epoch(epoch)
        .with_rack_id(record.rack_id.map(Into::into))
        .with_client_id(record.client_id.into())
        .with_client_host(record.client_host.into())
}
