//! One shard's replicas: opening them, giving them their roles, replicating them, and their periodic work.

mod alter_isr;
mod backlog;
pub(super) mod directories;
mod fetch_protocol;
mod fetch_responses;
mod fetch_server;
mod fetcher;
mod inventory;
mod leaderless;
mod lifecycle;
mod maintenance;
mod producer_expiry;
mod rebuild;
mod roles;
mod segment_reuse;
mod unconfirmed_leaders;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub(super) use fetch_protocol::MAX_PARTITION_FETCH_BYTES;
#[cfg(any(test, fuzzing))]
pub use fetch_protocol::fuzz;
use futures::future::LocalBoxFuture;
pub use inventory::ReplicaStatus;
pub(super) use roles::ImageUpdate;

use super::{Mailbox, Outboxes, Shard, Sharded};
use crate::protocol::types::PartitionKey;
use crate::replication::partition::{AppendLoop, Partition, SessionLease};
use crate::runtime::io::Semaphore;
use crate::storage::bucket::BucketReader;
use crate::storage::log::{
    Log, LogError, LogManager, LogManagerLimits, RetentionHold, UnreplayedPartitions, Wal, WalLimits,
};

const MAX_LOGS_AT_ONCE: usize = 16;

/// What retention must leave of each partition.
pub type RetentionHolds = Box<dyn Fn(PartitionKey) -> RetentionHold>;
/// Gives `None` if the holds cannot be known now.
type FindRetentionHolds = Box<dyn Fn() -> LocalBoxFuture<'static, Option<RetentionHolds>>>;

pub struct ReplicaManager {
    pub shard: Rc<Shard>,
    pub log_manager: Rc<LogManager>,
    wal: Rc<Wal>,
    append_loop: Rc<AppendLoop>,
    /// The parts of the previous process's write-ahead logs that startup could not replay.
    pub(super) unreplayed_wal: RefCell<Rc<UnreplayedPartitions>>,
    /// How many logs are opened, flushed or closed at once, so that their syncs overlap.
    logs_at_once: usize,
    partitions: RefCell<BTreeMap<PartitionKey, Rc<Partition>>>,
    backlog: backlog::DirectoryBacklog,
    /// Held while a deleted directory is removed. A removal can occupy a helper thread for minutes, and
    /// segment rolls need helper threads too.
    removal_lock: Semaphore,
    /// This process's broker epoch. It is `None` until the metadata shows its registration.
    pub(super) broker_epoch: Cell<Option<u64>>,
    pub(super) lease: Rc<SessionLease>,
    fetchers: fetcher::ReplicaFetchers,
    is_altering_isr: Cell<bool>,
    rebuilds: RefCell<BTreeMap<PartitionKey, rebuild::RebuildState>>,
    /// The partitions whose data loss has already been logged.
    logged_as_lost: RefCell<BTreeSet<PartitionKey>>,
    /// The coordinators set this. Nothing expires before they have.
    pub find_retention_holds: OnceCell<FindRetentionHolds>,
    outboxes: Outboxes<Self>,
}

impl Sharded for ReplicaManager {
    fn outboxes(&self) -> &Outboxes<Self> {
        &self.outboxes
    }
}

impl ReplicaManager {
    pub fn start(shard: &Rc<Shard>, mailbox: Mailbox<Self>) -> Rc<Self> {
        let (io, config) = (&shard.io, &shard.config);
        let limits = LogManagerLimits { cache_bytes: shard.budget.cache_bytes, open_files: shard.open_files };
        let wal_limits =
            WalLimits { size_bytes: config.wal_bytes, max_append_bytes: config.wal_append_bytes };
        let logs_at_once = (limits.open_files / 16).clamp(1, MAX_LOGS_AT_ONCE);
        let wal = Wal::new(io.clone(), config.data_dir.clone(), wal_limits);
        let log_manager = LogManager::new(io.clone(), limits);
        if let Some(bucket) = shard.bucket.clone() {
            log_manager.bucket.get_or_init(|| BucketReader::new(bucket, shard.budget.transfer_bytes));
        }
        mailbox.start(io, |outboxes| Self {
            shard: shard.clone(),
            append_loop: AppendLoop::start(io, wal.clone()),
            wal,
            log_manager,
            unreplayed_wal: RefCell::default(),
            logs_at_once,
            partitions: RefCell::default(),
            backlog: backlog::DirectoryBacklog::new(logs_at_once),
            removal_lock: Semaphore::new(1),
            broker_epoch: Cell::default(),
            lease: Rc::default(),
            fetchers: fetcher::ReplicaFetchers::default(),
            is_altering_isr: Cell::default(),
            rebuilds: RefCell::default(),
            logged_as_lost: RefCell::default(),
            find_retention_holds: OnceCell::new(),
            outboxes,
        })
    }

    /// A partition that this shard owns. A topic may be deleted while a request is on its way here.
    pub fn partition(&self, key: PartitionKey) -> Result<Rc<Partition>, LogError> {
        self.partitions.borrow().get(&key).cloned().ok_or(LogError::Closed)
    }

    /// The partitions whose logs are in service.
    pub fn open_partitions(&self) -> Vec<(PartitionKey, Rc<Partition>, Rc<Log>)> {
        let partitions = self.partitions.borrow();
        partitions.iter().filter_map(|(&key, it)| Some((key, it.clone(), it.log().ok()?.clone()))).collect()
    }

    pub(super) fn all_partitions(&self) -> Vec<Rc<Partition>> {
        self.partitions.borrow().values().cloned().collect()
    }
}
