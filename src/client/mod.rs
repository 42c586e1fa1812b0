//! A producer and a consumer for ringlane or Apache Kafka. Calls block; they need no io_uring and no async runtime.
//!
//! [`Client::new`] reaches a cluster over TCP, and [`Handle::client`](crate::Handle::client) a broker in this process.
//!
//! ```
//! use std::time::Duration;
//!
//! use ringlane::Record;
//! use ringlane::client::FileOffsetStore;
//!
//! # let (data, offsets) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! # let broker = ringlane::Broker::builder(data.path()).start().wait()?;
//! # let client = broker.handle().client();
//! let producer = client.producer("orders").connect()?;
//! producer.send(&Record::new("two apples").key("ada"))?;
//! producer.flush()?;
//!
//! let store = FileOffsetStore::open(&offsets)?;
//! let mut consumer = client.consumer("orders").offset_store(store).until_end(true).connect()?;
//! while !consumer.is_finished() {
//!     consumer.process(Duration::from_secs(1), |batch| {
//!         println!("{:?}", batch.records);
//!         Ok::<(), ringlane::Error>(())
//!     })?;
//! }
//! assert_eq!(consumer.stats().records, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Below the public face, a `Connection` carries pipelined requests to one broker, and a `Cluster` finds topics,
// leaders and coordinators. Neither retries a produce or a fetch, so the load tool can time each one as it is.

mod admin;
mod cluster;
mod connection;
mod consumer;
mod coordinator;
mod directory;
mod elections;
mod entry;
mod error;
mod fetch;
mod group_offsets;
mod groups;
mod leaders;
mod log_dirs;
mod login;
mod membership;
#[cfg(test)]
mod mock;
mod offset_store;
mod partitioner;
mod policy;
mod produce;
mod producer;
mod threads;
mod tls;
mod topics;
mod transport;

pub(crate) use admin::{PartitionName, Placement};
pub(crate) use cluster::{Cluster, ProducerIdentity};
pub(crate) use connection::{Connection, Pending, Receiver, Sender};
pub use consumer::{Batch, Consumer, ConsumerBuilder, ConsumerStats, StartPosition};
pub use entry::Client;
pub(crate) use error::ClientError;
pub(crate) use fetch::{Boundary, FetchLimits};
pub(crate) use groups::Group;
pub(crate) use leaders::Topic;
pub(crate) use log_dirs::DiskUse;
pub use offset_store::{FileOffsetStore, OffsetStore};
pub use partitioner::Partitioner;
pub(crate) use policy::SaltedPassword;
pub use produce::Acks;
pub(crate) use produce::{PartitionBatch, PendingProduce};
pub(crate) use producer::Draft;
pub use producer::{Delivery, Producer, ProducerBuilder};
pub(crate) use topics::{NewTopic, TopicChange, TopicLayout};
pub(crate) use transport::ConnectOptions;

pub use crate::protocol::record::Codec as Compression;
