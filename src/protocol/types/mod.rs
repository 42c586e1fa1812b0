//! The basic types that every other module shares.

mod error;
mod feature_level;
mod ids;
mod kafka_feature;
mod messages;
mod name_pattern;
#[cfg(test)]
mod planted_bug;
mod topic_name;

pub use error::Error;
pub use feature_level::{FeatureLevel, FeatureLevelRange};
pub use ids::{LeaderEpoch, NodeId, Offset, PartitionKey, ProducerId, ProducerIdAndEpoch, ShardId, TopicId};
pub use kafka_feature::KafkaFeature;
/// Kafka's error codes.
pub use kafka_protocol::ResponseError as ErrorCode;
pub use messages::{PartitionOffset, Record, StoredRecord};
pub use name_pattern::NamePattern;
#[cfg(test)]
pub use planted_bug::PlantedBug;
pub use topic_name::{OFFSETS_TOPIC, SCHEMAS_TOPIC, TRANSACTIONS_TOPIC, TopicName, TopicNameError};

/// Kafka's value for a missing timestamp.
pub const NO_TIMESTAMP: i64 = -1;

/// A partition by topic name and index, as clients and the coordinators' state topics identify it.
pub type TopicPartition = (TopicName, i32);

/// The `error_code` to send for `result`: 0 on success.
pub fn error_code_of<T>(result: &Result<T, ErrorCode>) -> i16 {
    result.as_ref().err().map_or(0, ErrorCode::code)
}

/// Groups partition indexes by topic. The partitions of one topic must be adjacent.
pub fn group_by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
) -> Vec<(&'a TopicName, Vec<i32>)> {
    let partitions = Vec::from_iter(partitions);
    let topics = partitions.chunk_by(|one, other| one.0 == other.0);
    topics.map(|topic| (&topic[0].0, topic.iter().map(|(_, index)| *index).collect())).collect()
}
