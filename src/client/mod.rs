//! A Kafka-protocol client on blocking sockets: it needs no io_uring and no async runtime.
//!
//! A [`Connection`] carries pipelined requests to one broker, and a [`Cluster`] finds topics and
//! their leaders. Neither retries a produce or a fetch: that policy belongs to the caller. Requests
//! about groups are safe to repeat, and follow their coordinator until the time-out.

mod admin;
mod cluster;
mod connection;
mod coordinator;
mod error;
mod fetch;
mod group_offsets;
mod groups;
#[cfg(test)]
mod mock;
mod produce;
mod topic;
mod topics;

pub use admin::{PartitionName, Placement};
pub use cluster::{Cluster, NewTopic, ProducerIdentity};
pub use connection::{Connection, Limits, Pending, Receiver, Sender};
pub use error::ClientError;
pub use fetch::{Boundary, FetchLimits};
pub use groups::Group;
pub use produce::{Acks, PartitionBatch, PendingProduce};
pub use topic::Topic;
pub use topics::{TopicChange, TopicLayout};
