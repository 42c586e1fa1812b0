//! The vocabulary that every other module shares.

mod error;
mod feature_level;
mod ids;
mod messages;
#[cfg(test)]
mod planted_bug;
mod topic_name;

pub use error::Error;
pub use feature_level::{FeatureLevel, LevelRange};
pub use ids::{LeaderEpoch, NodeId, Offset, PartitionKey, Producer, ProducerId, ShardId, TopicId};
/// Kafka's error codes.
pub use kafka_protocol::ResponseError as ErrorCode;
pub use messages::{PartitionOffset, Record, StoredRecord};
#[cfg(test)]
pub use planted_bug::PlantedBug;
pub use topic_name::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, TopicName, TopicNameError};

/// Kafka's value for "this record or reply has no time".
pub const NO_TIMESTAMP: i64 = -1;

/// A partition as clients and journals name it.
pub type TopicPartition = (TopicName, i32);

/// An `error_code` on the wire.
pub fn code_of<T>(result: &Result<T, ErrorCode>) -> i16 {
    result.as_ref().err().map_or(0, ErrorCode::code)
}

/// Each topic's partition numbers. Those of one topic must come together.
pub fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
) -> Vec<(&'a TopicName, Vec<i32>)> {
    let partitions = Vec::from_iter(partitions);
    let topics = partitions.chunk_by(|one, other| one.0 == other.0);
    topics.map(|topic| (&topic[0].0, topic.iter().map(|(_, index)| *index).collect())).collect()
}
