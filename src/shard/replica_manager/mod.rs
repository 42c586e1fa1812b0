//! One shard's replicas: opening them, giving them their roles, replicating them, and their periodic work.

mod backlog;
mod fetch_protocol;
mod fetcher;
pub(super) mod folders;
mod inventory;
mod leader_hints;
mod maintenance;
mod opening;
mod producer_expiry;
mod replica_fetch;
mod roles;
mod supervision;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub(super) use fetch_protocol::PARTITION_BYTES;
#[cfg(any(test, fuzzing))]
pub use fetch_protocol::fuzz;
pub use inventory::Replica;
pub use leader_hints::Doubts;
pub(super) use roles::Update;

use super::{Mailbox, Outboxes, Shard, Sharded};
use crate::protocol::types::PartitionKey;
use crate::replication::partition::{Partition, SessionLease};
use crate::runtime::io::Semaphore;
use crate::storage::log::{LogError, Store, StoreLimits, Unreplayed, Wal, WalLimits};

const MAX_LOGS_AT_ONCE: usize = 16;

pub struct ReplicaManager {
    pub shard: Rc<Shard>,
    pub store: Rc<Store>,
    wal: Rc<Wal>,
    /// What the start left of an earlier process's write-ahead logs.
    pub(super) unreplayed: RefCell<Rc<Unreplayed>>,
    /// How many logs are opened, flushed or closed at once, so that their syncs overlap.
    logs_at_once: usize,
    partitions: RefCell<BTreeMap<PartitionKey, Rc<Partition>>>,
    backlog: backlog::Backlog,
    /// Held while a deleted folder is removed. That can take a helper thread for minutes, and segment rolls need one.
    removing: Semaphore,
    /// Once the metadata knows this process.
    pub(super) broker_epoch: Cell<Option<u64>>,
    pub(super) lease: Rc<SessionLease>,
    feeds: fetcher::Feeds,
    is_altering_isr: Cell<bool>,
    healings: RefCell<BTreeMap<PartitionKey, supervision::Healing>>,
    /// The partitions whose loss has been logged.
    lost: RefCell<BTreeSet<PartitionKey>>,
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
        let limits = StoreLimits { cache_bytes: shard.budget.cache_bytes, open_files: shard.open_files };
        let wal_limits =
            WalLimits { size_bytes: config.wal_bytes, max_append_bytes: config.wal_append_bytes };
        let logs_at_once = (limits.open_files / 16).clamp(1, MAX_LOGS_AT_ONCE);
        mailbox.start(io, |outboxes| Self {
            shard: shard.clone(),
            wal: Wal::new(io.clone(), config.data_dir.clone(), wal_limits),
            store: Store::new(io.clone(), limits),
            unreplayed: RefCell::default(),
            logs_at_once,
            partitions: RefCell::default(),
            backlog: backlog::Backlog::new(logs_at_once),
            removing: Semaphore::new(1),
            broker_epoch: Cell::default(),
            lease: Rc::default(),
            feeds: fetcher::Feeds::default(),
            is_altering_isr: Cell::default(),
            healings: RefCell::default(),
            lost: RefCell::default(),
            outboxes,
        })
    }

    /// A partition that this shard owns. A topic may be deleted while a request is on its way here.
    pub fn partition(&self, key: PartitionKey) -> Result<Rc<Partition>, LogError> {
        self.partitions.borrow().get(&key).cloned().ok_or(LogError::Closed)
    }

    pub(super) fn all_partitions(&self) -> Vec<Rc<Partition>> {
        self.partitions.borrow().values().cloned().collect()
    }
}
