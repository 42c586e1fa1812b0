//! The vocabulary that every other module shares.

mod ids;
mod topic_name;

pub use ids::{LeaderEpoch, NodeId, Offset, PartitionKey, Producer, ProducerId, ShardId, TopicId};
/// Kafka's error codes.
pub use kafka_protocol::ResponseError as ErrorCode;
pub use topic_name::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, TopicName, TopicNameError};

/// Kafka's value for "this record or reply has no time".
pub const NO_TIMESTAMP: i64 = -1;

/// A partition as clients and journals name it.
pub type TopicPartition = (TopicName, i32);

/// An `error_code` on the wire.
pub fn code_of<T>(result: &Result<T, ErrorCode>) -> i16 {
    result.as_ref().err().map_or(0, ErrorCode::code)
}
