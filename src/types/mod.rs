//! The vocabulary that every other module shares.

mod ids;
mod topic_name;

pub use ids::{LeaderEpoch, NodeId, Offset, PartitionKey, ProducerId, ShardId, TopicId};
/// Kafka's error codes.
pub use kafka_protocol::ResponseError as ErrorCode;
pub use topic_name::{OFFSETS_TOPIC, TopicName, TopicNameError};

/// Kafka's value for "this record or reply has no time".
pub const NO_TIMESTAMP: i64 = -1;
