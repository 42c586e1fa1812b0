//! ConsumerGroupDescribe: a consumer group's epochs, and each member's subscription, assignment and target.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::join_all;
use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{ApiKey, ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::submit;
use crate::api::shared::item_error::ItemError;
use crate::api::shared::partition_state::wire_topic_name;
use crate::api::{AclResource, ConnectionContext};
use crate::cluster::metadata::Image;
use crate::coordinator::group::{ConsumerDetails, ConsumerGroupDetails, Partitions, group_by_topic_id};
use crate::protocol::types::ErrorCode;

const API: ApiKey = ApiKey::ConsumerGroupDescribe;
const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

pub async fn handle(
    ctx: &Rc<ConnectionContext>,
    request: ConsumerGroupDescribeRequest,
) -> impl Future<Output = ConsumerGroupDescribeResponse> + use<> {
    let (mut outcomes, mut seen, mut pacer) = (Vec::new(), BTreeSet::new(), ctx.shard.io.pacer());
    for name in request.group_ids.into_iter().filter(|name| seen.insert(name.clone())) {
        let outcome = submit(ctx, API, &name, |coordinator, id| {
            coordinator.read(move |groups, _| Ok(groups.describe_consumer_group(&id)))
        });
        let (outcome, ctx, with_operations) =
            (outcome.await, ctx.clone(), request.include_authorized_operations);
        outcomes.push(outcome.map(move |outcome| {
            let described = outcome.map_err(ItemError::from).and_then(|group| describe(&ctx, group));
            let mut group = described.unwrap_or_else(|ItemError { code, message }| {
                DescribedGroup::default().with_error_code(code.code()).with_error_message(message)
            });
            if with_operations && group.error_code == 0 {
                group.authorized_operations = ctx.authorized_operations(AclResource::Group(&name));
            }
            group.with_group_id(name)
        }));
        pacer.pace().await;
    }
    join_all(outcomes).map(|groups| ConsumerGroupDescribeResponse::default().with_groups(groups))
}

fn describe(
    ctx: &ConnectionContext,
    group: Option<ConsumerGroupDetails>,
) -> Result<DescribedGroup, ItemError> {
    let group =
        group.ok_or_else(|| ItemError::new(ErrorCode::GroupIdNotFound, "there is no such consumer group"))?;
    let image = ctx.shard.router.borrow().image().clone();
    let members: Vec<_> = group.members.into_iter().map(|member| describe_member(member, &image)).collect();
    let assignments = members.iter().flat_map(|member| [&member.assignment, &member.target_assignment]);
    let topics: BTreeSet<_> =
        assignments.flat_map(|it| &it.topic_partitions).map(|it| &it.topic_name).collect();
    if !topics.into_iter().all(|topic| ctx.is_authorized(API, AclResource::Topic(topic))) {
        let problem = "the group reads a topic that this client may not describe";
        return Err(ItemError::new(ErrorCode::TopicAuthorizationFailed, problem));
    }
    Ok(DescribedGroup::default()
        .with_group_state(group.state.into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.assignment_epoch)
        .with_assignor_name(group.assignor.name().into())
        .with_members(members))
}

fn describe_member(
    ConsumerDetails { id, profile, epoch, assigned, target }: ConsumerDetails,
    image: &Image,
) -> Member {
    let assignment = |partitions: &Partitions| {
        let topics = group_by_topic_id(partitions).into_iter().filter_map(|(id, indexes)| {
            let topic =
                TopicPartitions::default().with_topic_name(wire_topic_name(&image.topic_by_id(id)?.name));
            Some(topic.with_topic_id(id.0).with_partitions(indexes))
        });
        Assignment::default().with_topic_partitions(topics.collect())
    };
    Member::default()
        .with_member_id(id.into())
        .with_instance_id(profile.instance_id.map(Into::into))
        .with_rack_id(profile.rack_id.map(Into::into))
        .with_member_epoch(epoch)
        .with_client_id(profile.client_id.into())
        .with_client_host(profile.client_host.into())
        .with_subscribed_topic_names(profile.topics.iter().map(|name| wire_topic_name(name)).collect())
        .with_subscribed_topic_regex(Some(profile.pattern.unwrap_or_default().into()))
        .with_assignment(assignment(&assigned))
        .with_target_assignment(assignment(&target))
        .with_member_type(if profile.classic.is_some() { CLASSIC_MEMBER } else { CONSUMER_MEMBER })
}
