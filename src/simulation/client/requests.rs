//! What all requests share: versions, timeouts, topic names, and which error codes a client tolerates.

use std::fmt::Display;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, ProduceRequest, TopicName};
use kafka_protocol::protocol::StrBytes;

use crate::protocol::record::BatchBuilder;
use crate::protocol::types::ErrorCode;
use crate::simulation::history::DATA_LOST;
use crate::simulation::plan::TopicPartition;

pub const PRODUCE_VERSION: i16 = 7;
/// How long a broker may hold a Produce or Fetch request.
pub const BROKER_TIMEOUT_MS: i32 = 1000;

pub fn topic_name(topic: &'static str) -> TopicName {
    TopicName(topic.into())
}

/// Returns `None` for a retriable error. Panics on any other error, since the application would see it.
pub fn check_error_code(code: i16, who: impl Display, asked: &str) -> Option<()> {
    let Some(error) = ErrorCode::try_from_code(code) else { return Some(()) };
    let means_loss = matches!(error, ErrorCode::OutOfOrderSequenceNumber | ErrorCode::OffsetOutOfRange);
    assert!(!means_loss, "{DATA_LOST}: {who} answers {asked} with {error:?}");
    assert!(error.is_retriable(), "{who} answers {asked} with {error:?}");
    None
}

pub fn produce_request(partition: TopicPartition, batch: BatchBuilder, acks: i16) -> ProduceRequest {
    let data = PartitionProduceData::default()
        .with_index(partition.index as i32)
        .with_records(Some(batch.finish().unwrap().into_bytes()));
    let data =
        TopicProduceData::default().with_name(topic_name(partition.topic)).with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(acks).with_timeout_ms(BROKER_TIMEOUT_MS).with_topic_data(vec![data])
}

/// From a client that is no member of the group.
pub fn commit_request(
    group: StrBytes,
    partition: TopicPartition,
    offset: i64,
    metadata: String,
) -> OffsetCommitRequest {
    let wanted = OffsetCommitRequestPartition::default()
        .with_partition_index(partition.index as i32)
        .with_committed_offset(offset)
        .with_committed_metadata(Some(metadata.into()));
    let wanted = OffsetCommitRequestTopic::default()
        .with_name(topic_name(partition.topic))
        .with_partitions(vec![wanted]);
    OffsetCommitRequest::default()
        .with_group_id(GroupId(group))
        .with_generation_id_or_member_epoch(-1)
        .with_topics(vec![wanted])
}
