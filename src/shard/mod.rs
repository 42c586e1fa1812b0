//! A shard: one thread's partitions, its share of the memory, and its view of the metadata.
//!
//! Nothing in a [`Shard`] is touched by another thread. Others send it work through its mailbox.

mod assignment;
mod backlog;
mod budget;
mod control;
mod doubts;
mod fetch_sessions;
mod folders;
mod inventory;
mod mailbox;
mod opening;
mod producer_expiry;
mod replicas;
mod roles;
mod router;
mod upkeep;

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

pub use assignment::OPENED_FILE;
pub use budget::{Budget, Charge};
pub use control::{Announced, Control, DiskFault, FIRST_USERS_FILE, OpenError, check_versions, unless};
pub use doubts::Doubts;
pub use fetch_sessions::{FetchSessions, Position, SessionRequest, Wanted};
pub use inventory::Replica;
pub use mailbox::{Address, Mailbox, ShardGone, mailbox};
#[cfg(any(test, fuzzing))]
pub use replicas::fuzz;
pub use router::{Route, Router, TopicRef};

use crate::auth::tls::Keyring;
use crate::config::{BrokerConfig, Live};
use crate::io::{Flag, Io, Semaphore, Signal};
use crate::log::{Log, LogError, Store, StoreLimits, Unreplayed, Wal, WalLimits};
use crate::partition::{Partition, SessionLease};
use crate::peer::Trust;
use crate::quota::Buckets;
use crate::record::Inflater;
use crate::types::{NodeId, PartitionKey, ShardId};

/// The shard that keeps the metadata log and accepts connections.
pub const LEAD: ShardId = ShardId(0);
const MAX_LOGS_AT_ONCE: usize = 16;

/// What every shard is told when it starts.
#[derive(Clone)]
pub struct Setup {
    pub config: Arc<BrokerConfig>,
    pub keyring: Keyring,
    pub addresses: Vec<Address>,
    /// For the whole process's logs.
    pub open_files: usize,
    /// Ends the process with this message.
    pub fail: Arc<dyn Fn(String) + Send + Sync>,
    #[cfg(test)]
    pub planted_bug: Option<crate::replication::PlantedBug>,
}

/// Which node this is, and which of its processes.
#[derive(Clone, Copy, Default)]
pub struct Identity {
    pub node: NodeId,
    pub incarnation: u128,
}

pub struct Shard {
    pub id: ShardId,
    pub io: Io,
    pub config: Arc<BrokerConfig>,
    pub keyring: Keyring,
    pub budget: Budget,
    /// The quotas' debts whose keys lead to this shard.
    pub buckets: RefCell<Buckets>,
    pub router: RefCell<Router>,
    pub fetch_sessions: RefCell<FetchSessions>,
    pub inflater: RefCell<Inflater>,
    /// Set when the broker begins to stop.
    pub stopping: Flag,
    /// Raised when the image or a journal's role changes, and when replicas have been opened or replaced.
    pub reassigned: Signal,
    /// Whether the controller has had newer metadata for a whole session, as it has once this node's disk hangs.
    pub is_behind: Cell<bool>,
    live: RefCell<Rc<Live>>,
    /// The coordinators. They are a module above this one, so their type cannot be named here.
    layer: OnceCell<Rc<dyn Any>>,
    pub store: Rc<Store>,
    wal: Rc<Wal>,
    /// What the start left of an earlier process's write-ahead logs.
    unreplayed: RefCell<Rc<Unreplayed>>,
    /// How many logs are opened, flushed or closed at once, so that their syncs overlap.
    logs_at_once: usize,
    partitions: RefCell<BTreeMap<PartitionKey, Rc<Partition>>>,
    backlog: backlog::Backlog,
    /// Held while a deleted folder is removed. That can take a helper thread for minutes, and segment rolls need one.
    removing: Semaphore,
    identity: Cell<Identity>,
    /// Once the metadata knows this process.
    broker_epoch: Cell<Option<u64>>,
    lease: Rc<SessionLease>,
    feeds: replicas::Feeds,
    is_altering_isr: Cell<bool>,
    healings: RefCell<BTreeMap<PartitionKey, replicas::Healing>>,
    /// The partitions whose loss has been logged.
    lost: RefCell<BTreeSet<PartitionKey>>,
    /// Only the lead shard uses it.
    assignment: assignment::Assignment,
    #[cfg(test)]
    planted_bug: Option<crate::replication::PlantedBug>,
    outboxes: Vec<mailbox::Outbox>,
    /// Only the lead shard has these two.
    control: OnceCell<Rc<Control>>,
    metadata_log: OnceCell<Rc<Log>>,
    fail: Arc<dyn Fn(String) + Send + Sync>,
}

impl Shard {
    pub fn start(id: ShardId, io: Io, setup: Setup, mailbox: Mailbox) -> Rc<Self> {
        let Setup { config, keyring, addresses, open_files, fail, .. } = setup;
        let count = addresses.len();
        let budget =
            Budget::new(config.memory_limit_bytes.map_or(crate::config::SHARD_BYTES, |bytes| bytes / count));
        let limits = StoreLimits { cache_bytes: budget.cache_bytes, open_files: open_files / count };
        let sessions =
            FetchSessions::new(id, count, config.fetch_session_slots.div_ceil(count), budget.session_bytes);
        let wal_limits =
            WalLimits { size_bytes: config.wal_bytes, max_append_bytes: config.wal_append_bytes };
        let logs_at_once = (limits.open_files / 16).clamp(1, MAX_LOGS_AT_ONCE);
        let shard = Rc::new(Self {
            wal: Wal::new(io.clone(), config.data_dir.clone(), wal_limits),
            unreplayed: RefCell::default(),
            id,
            logs_at_once,
            store: Store::new(io.clone(), limits),
            io,
            live: RefCell::new(Rc::new(config.live(&Default::default()))),
            config,
            keyring,
            budget,
            buckets: RefCell::default(),
            router: RefCell::default(),
            fetch_sessions: RefCell::new(sessions),
            inflater: RefCell::default(),
            stopping: Flag::default(),
            reassigned: Signal::default(),
            is_behind: Cell::new(false),
            layer: OnceCell::new(),
            partitions: RefCell::default(),
            backlog: backlog::Backlog::new(logs_at_once),
            removing: Semaphore::new(1),
            identity: Cell::default(),
            broker_epoch: Cell::default(),
            lease: Rc::default(),
            feeds: replicas::Feeds::default(),
            is_altering_isr: Cell::default(),
            healings: RefCell::default(),
            lost: RefCell::default(),
            assignment: Default::default(),
            #[cfg(test)]
            planted_bug: setup.planted_bug,
            outboxes: addresses.into_iter().map(mailbox::Outbox::new).collect(),
            control: OnceCell::new(),
            metadata_log: OnceCell::new(),
            fail,
        });
        shard.io.spawn("mailbox", shard.clone().serve(mailbox));
        shard
    }

    pub fn identity(&self) -> Identity {
        self.identity.get()
    }

    /// The settings that requests can change, as they are now.
    pub fn live(&self) -> Rc<Live> {
        self.live.borrow().clone()
    }

    pub fn trust(&self) -> Trust {
        Trust { config: self.config.clone(), keyring: self.keyring.clone() }
    }

    pub fn layer<T: Default + 'static>(&self) -> Rc<T> {
        self.layer.get_or_init(|| Rc::new(T::default())).clone().downcast().expect("a shard has one layer")
    }

    pub fn shard_ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.outboxes.len()).map(ShardId)
    }

    /// A partition that this shard owns. A topic may be deleted while a request is on its way here.
    pub fn partition(&self, key: PartitionKey) -> Result<Rc<Partition>, LogError> {
        self.partitions.borrow().get(&key).cloned().ok_or(LogError::Closed)
    }

    fn all_partitions(&self) -> Vec<Rc<Partition>> {
        self.partitions.borrow().values().cloned().collect()
    }
}
