//! A group's committed offsets.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest};
use kafka_protocol::protocol::StrBytes;

use super::coordinator::{group_id, omitted};
use super::group_membership::Generation;
use crate::client::{ClientError, ClusterClient, PartitionName};
use crate::protocol::types::{ErrorCode, Offset};

const BATCHED_SINCE: i16 = 8;
const STABLE_SINCE: i16 = 7;
const NO_GENERATION: i32 = -1;
/// A request becomes one batch of the coordinator's log, whose size is limited.
const OFFSETS_PER_REQUEST: usize = 1000;

impl ClusterClient {
    /// Empty for a group that does not exist.
    pub fn committed_offsets(&mut self, group: &str) -> Result<BTreeMap<PartitionName, Offset>, ClientError> {
        self.fetch_offsets(group, false)
    }

    /// With `stable`, waits until no open transaction has a pending offset for the group.
    pub(in crate::client) fn fetch_offsets(
        &mut self,
        group: &str,
        stable: bool,
    ) -> Result<BTreeMap<PartitionName, Offset>, ClientError> {
        let check =
            |code| ClientError::check(code, None, || format!("fetching the offsets of group {group:?}"));
        self.with_coordinator(group, |connection, _| {
            let mut offsets = BTreeMap::new();
            let mut add = |topic: &str, partition, offset, code| {
                if offset >= 0 {
                    offsets.insert(PartitionName { topic: topic.to_owned(), partition }, Offset(offset));
                }
                check(code)
            };
            let version = connection.sender.version::<OffsetFetchRequest>()?;
            let request =
                OffsetFetchRequest::default().with_require_stable(stable && version >= STABLE_SINCE);
            if version >= BATCHED_SINCE {
                let wanted =
                    OffsetFetchRequestGroup::default().with_group_id(group_id(group)).with_topics(None);
                let mut response = connection.call(&request.with_groups(vec![wanted]))?;
                let found = response.groups.pop().ok_or_else(|| omitted(connection, group))?;
                check(found.error_code)?;
                for topic in &found.topics {
                    for it in &topic.partitions {
                        add(&topic.name, it.partition_index, it.committed_offset, it.error_code)?;
                    }
                }
            } else {
                let request = request.with_group_id(group_id(group)).with_topics(None);
                let response = connection.call(&request)?;
                check(response.error_code)?;
                for topic in &response.topics {
                    for it in &topic.partitions {
                        add(&topic.name, it.partition_index, it.committed_offset, it.error_code)?;
                    }
                }
            }
            Ok(offsets)
        })
    }

    /// Refused while the group has members. After an error, some of the offsets may be committed.
    pub fn commit_offsets(
        &mut self,
        group: &str,
        offsets: &[(&PartitionName, Offset)],
    ) -> Result<(), ClientError> {
        self.commit_as_member(group, None, offsets)
    }

    pub(in crate::client) fn commit_as_member(
        &mut self,
        group: &str,
        member: Option<&Generation>,
        offsets: &[(&PartitionName, Offset)],
    ) -> Result<(), ClientError> {
        for chunk in offsets.chunks(OFFSETS_PER_REQUEST) {
            let topics = chunk.chunk_by(|one, other| one.0.topic == other.0.topic).map(|of_topic| {
                let partitions = of_topic.iter().map(|(name, offset)| {
                    OffsetCommitRequestPartition::default()
                        .with_partition_index(name.partition)
                        .with_committed_offset(offset.0)
                });
                OffsetCommitRequestTopic::default()
                    .with_name(StrBytes::from(of_topic[0].0.topic.clone()).into())
                    .with_partitions(partitions.collect())
            });
            let request = OffsetCommitRequest::default()
                .with_group_id(group_id(group))
                .with_generation_id_or_member_epoch(member.map_or(NO_GENERATION, |member| member.id))
                .with_member_id(member.map(|member| member.member_id.clone()).unwrap_or_default())
                .with_topics(topics.collect());
            self.with_coordinator(group, |connection, _| {
                for topic in connection.call(&request)?.topics {
                    for it in &topic.partitions {
                        check_change("committing", &topic.name, it.partition_index, it.error_code)?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Refused for a topic to which a member subscribes. After an error, some of the offsets may be deleted.
    pub fn delete_offsets(&mut self, group: &str, partitions: &[PartitionName]) -> Result<(), ClientError> {
        for chunk in partitions.chunks(OFFSETS_PER_REQUEST) {
            let topics = chunk.chunk_by(|one, other| one.topic == other.topic).map(|of_topic| {
                let partitions = of_topic
                    .iter()
                    .map(|name| OffsetDeleteRequestPartition::default().with_partition_index(name.partition));
                OffsetDeleteRequestTopic::default()
                    .with_name(StrBytes::from(of_topic[0].topic.clone()).into())
                    .with_partitions(partitions.collect())
            });
            let request =
                OffsetDeleteRequest::default().with_group_id(group_id(group)).with_topics(topics.collect());
            self.with_coordinator(group, |connection, _| {
                let response = connection.call(&request)?;
                // An earlier attempt whose response was lost may have deleted the last offset, and the group
                // with it.
                if response.error_code != ErrorCode::GroupIdNotFound.code() {
                    ClientError::check(response.error_code, None, || {
                        format!("deleting offsets of group {group:?}")
                    })?;
                }
                for topic in response.topics {
                    for it in &topic.partitions {
                        check_change("deleting", &topic.name, it.partition_index, it.error_code)?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

fn check_change(verb: &str, topic: &str, partition: i32, code: i16) -> Result<(), ClientError> {
    ClientError::check(code, None, || {
        format!("{verb} the offset of {}", PartitionName { topic: topic.to_owned(), partition })
    })
}
