//! ConsumerGroupHeartbeat (KIP-848): responds once the member's epoch and assignment are committed.

use std::rc::Rc;

use futures::FutureExt;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ApiKey, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;

use super::{client_host, client_label, submit};
use crate::api::shared::item_error::{ItemError, invalid_request};
use crate::api::{AclResource, ConnectionContext};
use crate::config::Assignor;
use crate::coordinator::CoordinatorContext;
use crate::coordinator::group::{
    ConsumerHeartbeat, ConsumerHeartbeatResponse, GroupCoordinator, JOIN_EPOCH, STATIC_LEAVE_EPOCH,
    TopicPattern, group_by_topic_id,
};
use crate::protocol::types::{
    Error, ErrorCode, FeatureLevel, KafkaFeature, PartitionKey, TopicId, TopicName,
};
use crate::protocol::wire::RequestHead;

const API: ApiKey = ApiKey::ConsumerGroupHeartbeat;
const OWN_MEMBER_ID_SINCE: i16 = 1;
const UNCHANGED: i32 = -1;

pub async fn handle(
    ctx: &ConnectionContext,
    request: ConsumerGroupHeartbeatRequest,
    head: &RequestHead,
) -> impl Future<Output = ConsumerGroupHeartbeatResponse> + use<> {
    let submitted = async {
        ctx.authorize(API, AclResource::Group(&request.group_id))?;
        let heartbeat = read(ctx, &request, head).await?;
        let member_id = StrBytes::from_string(heartbeat.member_id.clone());
        let outcome =
            submit(ctx, API, &request.group_id, |coordinator, id| serve(coordinator, id, heartbeat));
        Ok::<_, ItemError>((member_id, outcome.await))
    };
    let submitted = submitted.await;
    let outcome = async move {
        let (member_id, outcome) = submitted?;
        Ok(describe(outcome.await??).with_member_id(Some(member_id)))
    };
    outcome.map(|outcome| {
        outcome.unwrap_or_else(|ItemError { code, message }| {
            ConsumerGroupHeartbeatResponse::default().with_error_code(code.code()).with_error_message(message)
        })
    })
}

async fn serve(
    coordinator: Rc<CoordinatorContext<GroupCoordinator>>,
    id: String,
    mut heartbeat: ConsumerHeartbeat,
) -> Result<Result<ConsumerHeartbeatResponse, Error>, ErrorCode> {
    if let Err(code) = coordinator.check_writable() {
        return coordinator
            .step(|groups, step| groups.keep_consumer_alive(&id, &heartbeat, step))
            .map(Ok)
            .ok_or(code);
    }
    if let Some(text) = coordinator.step(|groups, _| groups.unresolved_pattern(&id, &heartbeat)) {
        let image = coordinator.shard.router.borrow().image().clone();
        let resolved = coordinator.shard.io.compute(move || TopicPattern::resolve(text, image));
        match coordinator.while_active(resolved).await? {
            Ok(pattern) => heartbeat.resolved_pattern = Some(pattern),
            Err(error) => return Ok(Err(error)),
        }
    }
    coordinator.read(move |groups, step| Ok(groups.consumer_heartbeat(&id, heartbeat, step))).await
}

fn check(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Result<(), ItemError> {
    let is_join = request.member_epoch == JOIN_EPOCH;
    let is_empty = |text: &Option<StrBytes>| text.as_ref().is_some_and(|text| text.is_empty());
    let has_subscription =
        request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let problem = if request.group_id.is_empty() {
        "the group id is empty"
    } else if request.member_id.is_empty() && (version >= OWN_MEMBER_ID_SINCE || !is_join) {
        "the member id is empty"
    } else if is_empty(&request.instance_id) || is_empty(&request.rack_id) {
        "an instance id or a rack id may be null, but not empty"
    } else if request.member_epoch < STATIC_LEAVE_EPOCH {
        "the member epoch is below -2"
    } else if request.member_epoch == STATIC_LEAVE_EPOCH && request.instance_id.is_none() {
        "only a member with an instance id can leave with epoch -2"
    } else if request.rebalance_timeout_ms < UNCHANGED || is_join && request.rebalance_timeout_ms == UNCHANGED
    {
        "the rebalance timeout is missing or negative"
    } else if is_join && !request.topic_partitions.as_ref().is_some_and(Vec::is_empty) {
        "a member that joins must send an empty list of partitions"
    } else if is_join && !has_subscription {
        "a member that joins must send topics or a pattern"
    } else {
        return Ok(());
    };
    Err(invalid_request(problem))
}

async fn read(
    ctx: &ConnectionContext,
    request: &ConsumerGroupHeartbeatRequest,
    head: &RequestHead,
) -> Result<ConsumerHeartbeat, ItemError> {
    check(request, head.version)?;
    // A new cluster is at the first level for a moment, so this has to be an error that clients retry.
    let level = ctx.shard.router.borrow().image().require_feature_level(FeatureLevel::SECOND);
    level.map_err(|error| ItemError::new(ErrorCode::CoordinatorNotAvailable, error))?;
    if ctx.shard.router.borrow().image().level_of(KafkaFeature::Group) == 0 {
        let problem = "group.version is 0, which turns the consumer group protocol off";
        return Err(ItemError::new(ErrorCode::UnsupportedVersion, problem));
    }
    let offered = |name: &StrBytes| {
        Assignor::named(name).filter(|&it| ctx.shard.config.groups.consumer.offers(it)).ok_or_else(|| {
            ItemError::new(
                ErrorCode::UnsupportedAssignor,
                format!("{name:?} is not among group.consumer.assignors"),
            )
        })
    };
    let text = |text: &Option<StrBytes>| text.as_ref().map(ToString::to_string);
    let mut heartbeat = ConsumerHeartbeat {
        member_id: match request.member_id.is_empty() {
            true => TopicId::from_random(ctx.shard.io.random()).to_string(),
            false => request.member_id.to_string(),
        },
        epoch: request.member_epoch,
        instance_id: text(&request.instance_id),
        rack_id: text(&request.rack_id),
        client_id: client_label(head.client_id.as_deref().unwrap_or_default()),
        client_host: client_host(ctx),
        rebalance_timeout_ms: Some(request.rebalance_timeout_ms).filter(|&ms| ms != UNCHANGED),
        topics: request.subscribed_topic_names.as_ref().map(|_| Default::default()),
        pattern: text(&request.subscribed_topic_regex),
        assignor: request.server_assignor.as_ref().map(offered).transpose()?,
        owned: request.topic_partitions.as_ref().map(|_| Default::default()),
        viewer: ctx.topic_viewer(),
        resolved_pattern: None,
    };
    let mut pacer = ctx.shard.io.pacer();
    for name in request.subscribed_topic_names.iter().flatten() {
        ctx.authorize(API, AclResource::Topic(name))?;
        // A name that no topic can have is like that of a topic which does not exist yet.
        heartbeat.topics.get_or_insert_default().extend(TopicName::new(name).ok());
        pacer.pace().await;
    }
    for topic in request.topic_partitions.iter().flatten() {
        for &index in &topic.partitions {
            heartbeat
                .owned
                .get_or_insert_default()
                .insert(PartitionKey { topic: TopicId(topic.topic_id), index });
            pacer.pace().await;
        }
    }
    Ok(heartbeat)
}

fn describe(response: ConsumerHeartbeatResponse) -> ConsumerGroupHeartbeatResponse {
    let assignment = response.assignment.map(|partitions| {
        let topics = group_by_topic_id(&partitions).into_iter();
        let topics = topics
            .map(|(id, indexes)| TopicPartitions::default().with_topic_id(id.0).with_partitions(indexes));
        Assignment::default().with_topic_partitions(topics.collect())
    });
    ConsumerGroupHeartbeatResponse::default()
        .with_member_epoch(response.epoch)
        .with_heartbeat_interval_ms(response.heartbeat_interval_ms)
        .with_assignment(assignment)
}
