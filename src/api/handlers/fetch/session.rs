//! Applies a Fetch request to its fetch session to get the partitions to read, and records the results in the
//! session.

use std::rc::Rc;

use futures::future::try_join_all;
use kafka_protocol::messages::{ApiKey, FetchRequest, TopicName};
use uuid::Uuid;

use super::{
    FetchOperation, PartitionResult, ReadsByShard, offsets_of, partition_read, served, watches_by_shard,
};
use crate::api::Services;
use crate::protocol::types::{ErrorCode, LeaderEpoch, Offset, TopicId};
use crate::protocol::wire::WireError;
use crate::shard::{
    BegunFetch, FetchConditions, FetchSessionRequest, FetchedState, NO_SESSION, PartitionToFetch, ShardGone,
    Sharded, TopicRef,
};
use crate::storage::log::IsolationLevel;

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

pub async fn begin(
    services: &Rc<Services>,
    request: FetchRequest,
    version: i16,
) -> Result<Result<BegunFetch, ErrorCode>, ShardGone> {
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
        conditions: FetchConditions {
            metadata_version: services.shard.router.borrow().image().version(),
            isolation: IsolationLevel::of_level(request.isolation_level),
        },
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

impl FetchOperation {
    /// Adds the session's quiet partitions that have changed to those that this fetch reads.
    pub(super) async fn add_changed_partitions(&mut self) -> Result<(), ShardGone> {
        let (services, id) = (&self.ctx.services, self.session_id);
        if id != NO_SESSION {
            let home = services.shard.fetch_sessions.borrow().owner_of(id);
            let changed =
                services.call(home, move |home| home.shard.fetch_sessions.borrow_mut().activate_changed(id));
            self.wanted.extend(changed.await?);
        }
        Ok(())
    }

    /// Records the results in the session, and has the partitions that became quiet watched. Returns, for each
    /// partition, whether the response must include it.
    pub(super) async fn update_session(
        &self,
        reads: &ReadsByShard,
        outcomes: &[PartitionResult],
    ) -> Result<Vec<bool>, ShardGone> {
        let (services, id) = (&self.ctx.services, self.session_id);
        if id == NO_SESSION {
            return Ok(vec![true; outcomes.len()]);
        }
        let states = self.wanted.iter().zip(outcomes).map(|(wanted, outcome)| FetchedState {
            key: (wanted.topic.clone(), wanted.index),
            offsets: served(outcome).map(|fetched| fetched.position),
            has_records: outcome.as_ref().is_ok_and(|fetched| fetched.records.size_bytes > 0),
            is_caught_up: served(outcome).is_some_and(|fetched| wanted.offset >= fetched.end),
        });
        let (home, states) = (services.shard.fetch_sessions.borrow().owner_of(id), states.collect());
        let mut verdicts = services
            .call(home, move |home| home.shard.fetch_sessions.borrow_mut().finish(id, states))
            .await?;
        // This waits, so that a write which is acknowledged after the response finds the watches in place.
        let watches = watches_by_shard(reads, &offsets_of(outcomes), |index| verdicts[index].watch.take());
        let start = |(owner, watches)| {
            services.replicas.call(owner, |replicas| partition_read::watch(replicas, watches))
        };
        try_join_all(watches.into_iter().map(start)).await?;
        Ok(verdicts.iter().map(|verdict| verdict.must_report).collect())
    }
}
