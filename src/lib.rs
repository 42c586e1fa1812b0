//! A durable, thread-per-core message broker that speaks Kafka's protocol.
//!
//! [`Broker`] runs a broker inside this process, and its [`Handle`] calls that broker without a socket.
//! [`client`] has a producer and a consumer, which work with an embedded broker or a remote one.
#![warn(missing_docs)]
// The lower layers contain code that only the CLI uses. The default build, with `cli`, still finds dead code.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

// The layers, lowest first. Each may use only those before it, which `tests/module_order.rs` checks.
mod protocol;

mod config;

mod security;

mod runtime;

mod storage;

mod cluster;

mod replication;

mod shard;

mod coordinator;

mod archive;

mod registry;

mod api;

mod server;

pub mod client;

mod console;

mod embed;

#[cfg(feature = "cli")]
mod tools;

#[cfg(test)]
mod simulation;

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;

pub use embed::blocks::{AppendError, Block};
pub use embed::storage::{AppendListener, CommitListener, LogReader, LogStorage, PartitionStorage};
pub use embed::{Broker, Builder, Call, Handle, TransactionalProducer};
pub use protocol::types::{Error, PartitionOffset, Record, StoredRecord};
pub use server::operation::{
    Fetch, Fetched, JoinGroup, Membership, Metadata, NewTopic, NodeInfo, PartitionInfo, TopicInfo,
};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use tools::cli::run as run_command;
