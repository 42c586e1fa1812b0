//! A Kafka-protocol client on blocking sockets: it needs no io_uring and no async runtime.
//!
//! A [`Connection`] carries pipelined requests to one broker, and a [`Cluster`] finds topics and
//! their leaders. Neither retries a produce or a fetch: that policy belongs to the caller.

mod admin;
mod cluster;
mod connection;
mod error;
mod fetch;
#[cfg(test)]
mod mock;
mod produce;
mod topic;

pub use admin::{PartitionName, Placement};
pub use cluster::{Cluster, NewTopic, ProducerIdentity};
pub use connection::{Connection, Limits, Pending, Receiver, Sender};
pub use error::ClientError;
pub use fetch::{Boundary, FetchLimits};
pub use produce::{Acks, PartitionBatch, PendingProduce};
pub use topic::Topic;
