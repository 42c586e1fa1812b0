//! A producer, a consumer and a queue worker for ringlane or Apache Kafka. Calls block; they need no io_uring and no async runtime.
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

// The layers, lowest first. Each uses only those before it.
mod error;
mod threads;

mod network;

mod bootstrap;

mod requests;

mod scan;

mod admin;
mod leader_cache;

mod consumer;
mod producer;
mod worker;

#[cfg(test)]
mod mock;

pub(crate) use admin::groups::{GroupDescription, GroupSummary};
pub(crate) use admin::lag::PartitionLag;
pub(crate) use admin::log_dirs::{DiskUse, LogDirs};
pub(crate) use admin::offset_reset::{Clamped, OffsetChange, ResetTarget};
pub(crate) use admin::placement::PartitionPlacement;
pub(crate) use admin::quotas::QuotaEntity;
pub(crate) use admin::registry::{
    Refusal, RegistryClient, RegistryFailure, SchemaVersion, escaped, is_refusal,
};
pub(crate) use admin::security::SaltedPassword;
pub(crate) use admin::settings::SettingsOwner;
pub(crate) use admin::share_groups::{GroupPosition, GroupPositions};
pub(crate) use admin::topics::{NewTopic, TopicChange, TopicDescription, TopicSummary};
pub use bootstrap::Client;
pub use consumer::offset_store::{FileOffsetStore, OffsetStore};
pub use consumer::{Batch, Consumer, ConsumerBuilder, ConsumerStats, GroupProtocol, StartPosition};
pub(crate) use error::ClientError;
pub(crate) use network::connection::{BrokerConnection, PendingRequest, RequestSender, ResponseReceiver};
pub(crate) use network::options::ConnectOptions;
pub(crate) use producer::BorrowedRecord;
pub use producer::partitioner::Partitioner;
pub use producer::{Delivery, Producer, ProducerBuilder};
pub(crate) use requests::cluster_client::{ClusterClient, ProducerIdentity};
pub(crate) use requests::fetch::{FetchLimits, MAX_INFLATED_BYTES, OffsetSpec};
pub use requests::produce::Acks;
pub(crate) use requests::produce::{PartitionBatch, PendingProduce};
pub(crate) use requests::topic::{ByTopic, PartitionName, TopicMetadata};
pub(crate) use scan::filter::{RecordFilter, json_member, unquoted};
pub(crate) use scan::{ScanRange, TopicScanner};
pub use worker::{Job, Outcome, Worker, WorkerBuilder, WorkerStats};

pub use crate::protocol::record::Codec as Compression;
