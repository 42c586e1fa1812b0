//! OffsetFetch: groups' committed offsets. A coordinator that is still loading returns an error, never "no
//! offset".

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::join_all;
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{ApiKey, OffsetFetchRequest, OffsetFetchResponse};

use super::submit;
use crate::api::shared::partition_state::wire_topic_name;
use crate::api::{AclResource, ConnectionContext};
use crate::coordinator::group::{CommittedOffset, GroupCoordinator};
use crate::protocol::types::error_code_of;
use crate::protocol::types::{ErrorCode, TopicName, group_by_topic};

const GROUP_ERROR_SINCE: i16 = 2;
const BATCHED_SINCE: i16 = 8;

pub async fn handle(
    ctx: &Rc<ConnectionContext>,
    request: OffsetFetchRequest,
    version: i16,
) -> impl Future<Output = OffsetFetchResponse> + use<> {
    let mut wanted = request.groups;
    if version < BATCHED_SINCE {
        let named = request.topics.map(|topics| {
            let convert = topics.into_iter().map(|it| {
                OffsetFetchRequestTopics::default()
                    .with_name(it.name)
                    .with_partition_indexes(it.partition_indexes)
            });
            convert.collect()
        });
        wanted.push(OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_topics(named));
    }
    // A duplicate group gets one result, so that a small request cannot cause a huge response.
    let mut seen = BTreeSet::new();
    wanted.retain(|group| seen.insert(group.group_id.clone()));
    let (mut outcomes, require_stable, mut pacer) =
        (Vec::new(), request.require_stable, ctx.shard.io.pacer());
    for OffsetFetchRequestGroup { group_id, topics, member_id, member_epoch, .. } in wanted {
        let named = topics.clone().filter(|_| version < GROUP_ERROR_SINCE).unwrap_or_default();
        let (client_ctx, names_topics) = (ctx.clone(), topics.is_some());
        let member_id = member_id.unwrap_or_default().to_string();
        let outcome = submit(ctx, ApiKey::OffsetFetch, &group_id, move |coordinator, id| {
            // Confirm leadership, because a consumer that resumed from a stale offset would process records
            // twice.
            let confirmed = if require_stable { coordinator.confirm_leadership() } else { Ok(()) };
            coordinator.read(move |groups, _| {
                confirmed.and_then(|()| groups.fence_offset_fetch(&id, &member_id, member_epoch))?;
                Ok(look_up(groups, &id, topics, require_stable))
            })
        });
        outcomes.push(outcome.await.map(move |outcome| {
            let group = OffsetFetchResponseGroup::default()
                .with_group_id(group_id)
                .with_error_code(error_code_of(&outcome));
            let outcome = outcome.map(|topics| hide_unauthorized(&client_ctx, topics, names_topics));
            group.with_topics(outcome.unwrap_or_else(|code| topic_responses(named, |_, _| Err(code))))
        }));
        pacer.pace().await;
    }
    join_all(outcomes).map(move |mut groups| match groups.pop_if(|_| version < BATCHED_SINCE) {
        Some(only) => unbatched(only),
        None => OffsetFetchResponse::default().with_groups(groups),
    })
}

/// An unauthorized topic gets an error if the request named it, and is otherwise left out.
fn hide_unauthorized(
    ctx: &ConnectionContext,
    mut topics: Vec<OffsetFetchResponseTopics>,
    were_named: bool,
) -> Vec<OffsetFetchResponseTopics> {
    topics.retain(|topic| {
        were_named || ctx.is_authorized(ApiKey::OffsetFetch, AclResource::Topic(&topic.name))
    });
    for topic in &mut topics {
        let Err(code) = ctx.authorize(ApiKey::OffsetFetch, AclResource::Topic(&topic.name)) else { continue };
        for partition in &mut topic.partitions {
            let refused =
                OffsetFetchResponsePartitions::default().with_partition_index(partition.partition_index);
            *partition = refused.with_committed_offset(-1).with_error_code(code.code());
        }
    }
    topics
}

fn look_up(
    groups: &GroupCoordinator,
    id: &str,
    named: Option<Vec<OffsetFetchRequestTopics>>,
    require_stable: bool,
) -> Vec<OffsetFetchResponseTopics> {
    let all = || {
        let topics = group_by_topic(groups.partitions_with_offsets(id)).into_iter().map(|(name, indexes)| {
            OffsetFetchRequestTopics::default()
                .with_name(wire_topic_name(name))
                .with_partition_indexes(indexes)
        });
        topics.collect()
    };
    topic_responses(named.unwrap_or_else(all), |topic, index| match topic {
        Some(topic) => groups.committed_offset(id, &(topic.clone(), index), require_stable),
        None => Ok(None),
    })
}

fn topic_responses<'a>(
    topics: Vec<OffsetFetchRequestTopics>,
    committed: impl Fn(Option<&TopicName>, i32) -> Result<Option<&'a CommittedOffset>, ErrorCode>,
) -> Vec<OffsetFetchResponseTopics> {
    let mut seen = BTreeSet::new();
    let topics = topics.into_iter().map(|topic| {
        let name = TopicName::new(&topic.name).ok();
        let indexes =
            topic.partition_indexes.into_iter().filter(|&index| seen.insert((topic.name.clone(), index)));
        let partitions = indexes.map(|index| {
            let found = committed(name.as_ref(), index);
            let partition = OffsetFetchResponsePartitions::default()
                .with_partition_index(index)
                .with_error_code(error_code_of(&found));
            match found {
                Ok(Some(committed)) => partition
                    .with_committed_offset(committed.offset)
                    .with_committed_leader_epoch(committed.leader_epoch)
                    .with_metadata(Some(committed.metadata.clone().into())),
                _ => partition.with_committed_offset(-1),
            }
        });
        OffsetFetchResponseTopics::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    topics.collect()
}

fn unbatched(group: OffsetFetchResponseGroup) -> OffsetFetchResponse {
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|it| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_committed_offset(it.committed_offset)
                .with_committed_leader_epoch(it.committed_leader_epoch)
                .with_metadata(it.metadata)
                .with_error_code(it.error_code)
        });
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_error_code(group.error_code).with_topics(topics.collect())
}
