//! Where a share group stands in its partitions, and moving it.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequest,
};
use kafka_protocol::protocol::StrBytes;

use crate::client::requests::coordinator::{group_id, omitted};
use crate::client::requests::topic::wire_name;
use crate::client::{ClientError, ClusterClient, PartitionName};
use crate::protocol::types::{Offset, TopicName};
use crate::protocol::wire::ShareBacklog;

pub struct GroupPosition {
    /// Every record before it is finished.
    pub start: Offset,
    /// `None` in a consumer group, and from Apache Kafka.
    pub backlog: Option<ShareBacklog>,
}

pub type GroupPositions = BTreeMap<PartitionName, GroupPosition>;

impl ClusterClient {
    /// A consumer group's committed offsets, or a share group's start offsets.
    pub fn group_positions(
        &mut self,
        group: &str,
        is_share_group: bool,
    ) -> Result<GroupPositions, ClientError> {
        if is_share_group {
            return self.share_positions(group);
        }
        let committed = self.committed_offsets(group)?.into_iter();
        Ok(committed.map(|(name, start)| (name, GroupPosition { start, backlog: None })).collect())
    }

    /// The partitions in which the group has started.
    pub fn share_positions(&mut self, group: &str) -> Result<GroupPositions, ClientError> {
        let wanted =
            DescribeShareGroupOffsetsRequestGroup::default().with_group_id(group_id(group)).with_topics(None);
        let request = DescribeShareGroupOffsetsRequest::default().with_groups(vec![wanted]);
        let check = |code, message: Option<&StrBytes>| {
            ClientError::check(code, message, || format!("fetching the offsets of share group {group:?}"))
        };
        self.with_coordinator(group, |connection, _| {
            let found = connection.call(&request)?.groups.pop().ok_or_else(|| omitted(connection, group))?;
            check(found.error_code, found.error_message.as_ref())?;
            let mut positions = BTreeMap::new();
            for topic in &found.topics {
                for partition in &topic.partitions {
                    check(partition.error_code, partition.error_message.as_ref())?;
                    let name = PartitionName {
                        topic: topic.topic_name.to_string(),
                        partition: partition.partition_index,
                    };
                    let position = GroupPosition {
                        start: Offset(partition.start_offset),
                        backlog: ShareBacklog::of(partition),
                    };
                    positions.extend((position.start.0 >= 0).then_some((name, position)));
                }
            }
            Ok(positions)
        })
    }

    /// Creates the group if needed, and is refused while it has members.
    pub fn reset_share_offsets(
        &mut self,
        group: &str,
        offsets: &[(&PartitionName, Offset)],
    ) -> Result<(), ClientError> {
        let topics = offsets.chunk_by(|one, other| one.0.topic == other.0.topic).map(|of_topic| {
            let partitions = of_topic.iter().map(|(name, offset)| {
                AlterShareGroupOffsetsRequestPartition::default()
                    .with_partition_index(name.partition)
                    .with_start_offset(offset.0)
            });
            AlterShareGroupOffsetsRequestTopic::default()
                .with_topic_name(StrBytes::from(of_topic[0].0.topic.clone()).into())
                .with_partitions(partitions.collect())
        });
        let request = AlterShareGroupOffsetsRequest::default()
            .with_group_id(group_id(group))
            .with_topics(topics.collect());
        self.with_coordinator(group, |connection, _| {
            let response = connection.call(&request)?;
            let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
            let mut errors = [(response.error_code, &response.error_message)]
                .into_iter()
                .chain(partitions.map(|it| (it.error_code, &it.error_message)));
            errors.try_for_each(|(code, message)| {
                ClientError::check(code, message.as_ref(), || format!("resetting share group {group:?}"))
            })
        })
    }

    pub fn delete_share_offsets<'a>(
        &mut self,
        group: &str,
        topics: impl Iterator<Item = &'a TopicName>,
    ) -> Result<(), ClientError> {
        let topics = topics
            .map(|topic| DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(wire_name(topic)));
        let request = DeleteShareGroupOffsetsRequest::default()
            .with_group_id(group_id(group))
            .with_topics(topics.collect());
        self.with_coordinator(group, |connection, _| {
            let response = connection.call(&request)?;
            let mut errors = [(response.error_code, &response.error_message)]
                .into_iter()
                .chain(response.responses.iter().map(|it| (it.error_code, &it.error_message)));
            errors.try_for_each(|(code, message)| {
                ClientError::check(code, message.as_ref(), || {
                    format!("deleting offsets of share group {group:?}")
                })
            })
        })
    }
}
