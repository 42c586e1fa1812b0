//! A durable, thread-per-core message broker that speaks Kafka's protocol.
//!
//! [`Broker`] runs one inside this process, and its [`Handle`] calls it with no socket.
//! [`client`] has a producer and a consumer, for that broker or any other.
#![warn(missing_docs)]

// Each module may use only those listed before it; `tests/module_order.rs` holds that.
mod types;

mod config;

mod metrics;

mod record;

mod wire;

mod auth;

mod quota;

mod metadata;

mod producer;

mod replication;

mod journal;

mod group;

mod txn;

mod controller;

mod io;

mod log;

mod peer;

mod quorum;

mod partition;

mod shard;

mod blocks;

mod coordinator;

mod api;

mod operation;

mod server;

pub mod client;

mod embed;

mod import;

mod bench;

mod cli;

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;

pub use blocks::{AppendError, Block};
#[doc(hidden)]
pub use cli::run as run_command;
pub use embed::storage::{AppendListener, CommitListener, LogReader, LogStorage, PartitionStorage};
pub use embed::{Broker, Builder, Call, Handle, TransactionalProducer};
pub use operation::{
    Fetch, Fetched, JoinGroup, Membership, Metadata, NewTopic, NodeInfo, PartitionInfo, TopicInfo,
};
pub use types::{Error, PartitionOffset, Record, StoredRecord};
