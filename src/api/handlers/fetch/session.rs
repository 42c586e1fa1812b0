//! Applies a Fetch request to its fetch session to get the partitions to read, and records the results in the
//! session.

use std::rc::Rc;

use kafka_protocol::messages::{ApiKey, FetchRequest, TopicName};
use uuid::Uuid;

use super::PartitionResult;
use crate::api::Services;
use crate::protocol::types::{ErrorCode, LeaderEpoch, Offset, TopicId};
use crate::protocol::wire::WireError;
use crate::shard::{FetchSessionRequest, PartitionToFetch, ShardGone, Sharded, TopicRef};

const TOPIC_IDS_SINCE: i16 = 13;
/// Longer than any valid topic name.
const MAX_NAME_BYTES: usize = 255;

pub fn non_negative(bytes: i32) -> usize {
    usize::try_from(bytes).unwrap_or(0)
}

/// Rejects overlong topic names. A name is copied and compared for each partition, so a long one could cost
/// gigabytes.
pub fn check_topic_name_lengths(request: &FetchRequest, version: i16) -> Result<(), WireError> {
    let forgotten = request.forgotten_topics_data.iter().map(|topic| topic.topic.len());
    let mut lengths = request.topics.iter().map(|topic| topic.topic.len()).chain(forgotten);
    lengths.find(|&length| length > MAX_NAME_BYTES).map_or(Ok(()), |length| {
        let cause = format!("a topic name has {length} bytes, which is longer than any valid name");
        Err(WireError::Decode { api: ApiKey::Fetch, version, cause })
    })
}

/// The response's session id, and the partitions to read.
pub async fn begin(
    services: &Rc<Services>,
    request: FetchRequest,
    version: i16,
) -> Result<Result<(i32, Vec<PartitionToFetch>), ErrorCode>, ShardGone> {
    let uses_topic_ids = version >= TOPIC_IDS_SINCE;
    let named = |name: &TopicName, id: Uuid| {
        if uses_topic_ids { TopicRef::Id(TopicId(id)) } else { TopicRef::Name(name.0.clone()) }
    };
    let wanted = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| PartitionToFetch {
            topic: named(&topic.topic, topic.topic_id),
            index: partition.partition,
            offset: Offset(partition.fetch_offset),
            max_bytes: non_negative(partition.partition_max_bytes),
            leader_epoch: LeaderEpoch(partition.current_leader_epoch),
        })
    });
    let forgotten = request.forgotten_topics_data.iter();
    let forgotten = forgotten
        .flat_map(|topic| topic.partitions.iter().map(|&index| (named(&topic.topic, topic.topic_id), index)));
    let request = FetchSessionRequest {
        id: request.session_id,
        epoch: request.session_epoch,
        uses_topic_ids,
        partitions: wanted.collect(),
        forgotten: forgotten.collect(),
    };
    let home = services.shard.fetch_sessions.borrow().owner_of(request.id);
    services
        .call(home, |home| {
            home.shard.fetch_sessions.borrow_mut().begin(
                request,
                home.shard.io.now(),
                home.shard.io.random() as u32,
            )
        })
        .await
}

/// Returns, for each partition, whether the response must include it.
pub async fn finish(
    services: &Rc<Services>,
    session_id: i32,
    wanted: &[PartitionToFetch],
    outcomes: &[PartitionResult],
) -> Result<Vec<bool>, ShardGone> {
    let results = wanted.iter().zip(outcomes).map(|(wanted, outcome)| match outcome {
        Ok(fetched) => (wanted.clone(), Some(fetched.position), fetched.records.size_bytes > 0),
        Err(_) => (wanted.clone(), None, false),
    });
    let (home, results) = (services.shard.fetch_sessions.borrow().owner_of(session_id), results.collect());
    services.call(home, move |home| home.shard.fetch_sessions.borrow_mut().finish(session_id, results)).await
}
