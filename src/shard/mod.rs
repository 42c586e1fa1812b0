//! A shard is one thread, and nothing that it owns is touched by another. Shards send each other work through
//! mailboxes.
//!
//! - [`Shard`] is what all parts of one thread share: settings, the memory budget and a copy of the metadata.
//! - [`ReplicaManager`] owns the thread's partitions, and replicates them.
//! - [`ControlPlane`] exists on the control shard alone. It runs Raft, and applies the metadata to all
//!   shards.

mod control_client;
mod control_plane;
mod cpu_load;
mod fetch_sessions;
mod mailbox;
mod memory_budget;
mod replica_manager;
mod router;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use control_client::{
    CONTROL_SHARD, ControlAddress, ControlClient, ControlMailbox, QuorumStatus, control_mailbox,
};
pub use control_plane::{
    AdvertisedNode, BOOTSTRAP_USERS_FILE, ControlPlane, DiskFault, OPENED_VERSION_FILE, OpenError,
    SUPERSEDED_FILE, UNFINISHED_RESTORE_FILE, check_versions,
};
pub use fetch_sessions::{
    BegunFetch, DetachedSession, FetchConditions, FetchSessionRequest, FetchSessions, FetchWakeup,
    FetchedState, NO_SESSION, PartitionToFetch,
};
pub use mailbox::{Mailbox, MailboxAddress, Outboxes, ShardGone, Sharded};
pub use memory_budget::{MemoryBudget, MemoryCharge};
#[cfg(any(test, fuzzing))]
pub use replica_manager::fuzz;
pub use replica_manager::{ReplicaManager, ReplicaStatus, RetentionHolds};
pub use router::{Route, Router, TopicRef};

use crate::cluster::peer::{LinkPurpose, PeerDestination, PeerHello, PeerSecurity};
use crate::config::{BrokerConfig, DynamicConfig, MovedTlsFiles};
use crate::protocol::record::Inflater;
use crate::protocol::types::{NodeId, ShardId};
use crate::runtime::io::bucket::{Bucket, BucketClient};
use crate::runtime::io::host::read_regular_file;
use crate::runtime::io::identity_provider::ProviderKeys;
use crate::runtime::io::{Flag, Io, Signal};
use crate::runtime::log_level::SetLogLevel;
use crate::security::quota::QuotaBuckets;
use crate::security::tls::{TlsError, TlsStore};

/// The shortest pause of a periodic task, so that a setting of 0 does not cause a busy loop.
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

/// The parameters with which every shard starts.
#[derive(Clone)]
pub struct ShardSetup {
    pub config: Arc<BrokerConfig>,
    pub tls_store: TlsStore,
    pub provider_keys: ProviderKeys,
    pub bucket: Option<BucketClient>,
    pub set_log_level: Option<SetLogLevel>,
    pub shard_count: usize,
    pub control: ControlAddress,
    /// How many files the logs of the whole process may keep open.
    pub open_files: usize,
    /// Ends the process with this message.
    pub fail: Arc<dyn Fn(String) + Send + Sync>,
    #[cfg(test)]
    pub planted_bug: Option<crate::protocol::types::PlantedBug>,
}

/// This node's id, and the random incarnation that tells this process from the node's earlier ones.
#[derive(Clone, Copy, Default)]
pub struct NodeIdentity {
    pub node: NodeId,
    pub incarnation: u128,
}

pub struct Shard {
    pub id: ShardId,
    /// How many shards the process has.
    pub count: usize,
    pub io: Io,
    pub config: Arc<BrokerConfig>,
    pub tls_store: TlsStore,
    pub provider_keys: ProviderKeys,
    pub set_log_level: Option<SetLogLevel>,
    pub bucket: Option<Bucket>,
    pub budget: MemoryBudget,
    pub cpu_load: cpu_load::CpuLoad,
    pub control: ControlClient,
    /// The token buckets of the quotas whose keys map to this shard.
    pub quota_buckets: RefCell<QuotaBuckets>,
    pub router: RefCell<Router>,
    pub fetch_sessions: RefCell<FetchSessions>,
    pub inflater: RefCell<Inflater>,
    /// Set when the broker begins to stop.
    pub stopping: Flag,
    /// Raised when the metadata image changes, when the role of a coordinator's state partition changes, and
    /// when replicas have been opened or replaced.
    pub roles_changed: Signal,
    /// Whether this node's metadata has lagged behind the controller's for a whole session timeout, as
    /// happens when this node's disk hangs.
    pub is_metadata_stale: Cell<bool>,
    dynamic_settings: RefCell<Rc<DynamicConfig>>,
    identity: Cell<NodeIdentity>,
    /// How many files this shard's logs may keep open.
    open_files: usize,
    fail: Arc<dyn Fn(String) + Send + Sync>,
    #[cfg(test)]
    pub planted_bug: Option<crate::protocol::types::PlantedBug>,
}

impl Shard {
    pub fn new(id: ShardId, io: Io, setup: ShardSetup) -> Rc<Self> {
        let ShardSetup {
            config,
            tls_store,
            provider_keys,
            set_log_level,
            shard_count: count,
            control,
            open_files,
            fail,
            ..
        } = setup;
        let budget = MemoryBudget::new(
            config
                .memory_limit_bytes
                .map_or(crate::config::DEFAULT_SHARD_MEMORY_BYTES, |bytes| bytes / count),
            setup.bucket.is_some(),
        );
        let sessions =
            FetchSessions::new(id, count, config.fetch_session_slots.div_ceil(count), budget.session_bytes);
        Rc::new(Self {
            id,
            count,
            control: ControlClient::new(io.clone(), id, control),
            cpu_load: cpu_load::CpuLoad::new(io.clone()),
            bucket: setup.bucket.map(|client| Bucket::new(io.clone(), client)),
            io,
            dynamic_settings: RefCell::new(Rc::new(config.dynamic(&Default::default()))),
            config,
            tls_store,
            provider_keys,
            set_log_level,
            budget,
            quota_buckets: RefCell::default(),
            router: RefCell::default(),
            fetch_sessions: RefCell::new(sessions),
            inflater: RefCell::default(),
            stopping: Flag::default(),
            roles_changed: Signal::default(),
            is_metadata_stale: Cell::new(false),
            identity: Cell::default(),
            open_files: open_files / count,
            fail,
            #[cfg(test)]
            planted_bug: setup.planted_bug,
        })
    }

    pub fn identity(&self) -> NodeIdentity {
        self.identity.get()
    }

    /// The current values of the dynamic settings.
    pub fn dynamic_settings(&self) -> Rc<DynamicConfig> {
        self.dynamic_settings.borrow().clone()
    }

    pub fn peer_security(&self) -> PeerSecurity {
        PeerSecurity { config: self.config.clone(), tls_store: self.tls_store.clone() }
    }

    /// Reads the listeners' files on a helper thread.
    pub async fn load_tls(&self, store: TlsStore, moved: &MovedTlsFiles) -> Result<(), TlsError> {
        let (config, moved) = (self.config.clone(), moved.clone());
        self.io.compute_report(move || store.load(&config, &moved, &read_regular_file)).await
    }

    pub fn planned_broker_count(&self) -> usize {
        self.router.borrow().image().planned_broker_count(self.config.groups.state_topic.replicas)
    }

    /// How to connect to `node`, if the metadata has its peer address.
    pub fn peer_destination(&self, node: NodeId, purpose: LinkPurpose) -> Option<PeerDestination> {
        let router = self.router.borrow();
        let cluster_id = router.image().cluster_id().map(str::to_owned);
        let address = router.image().broker(node)?.peer.clone()?;
        Some(PeerDestination {
            address,
            hello: PeerHello { cluster_id, node: self.identity().node, purpose },
        })
    }

    /// Runs `work` after `delay`, and then with `pause` between runs, until the broker stops.
    pub fn repeat<F: Future<Output = ()> + 'static>(
        self: &Rc<Self>,
        name: &'static str,
        delay: Duration,
        pause: Duration,
        work: impl Fn() -> F + 'static,
    ) {
        let shard = self.clone();
        self.io.spawn(name, async move {
            let mut wait = delay;
            while shard.io.timeout(wait, shard.stopping.wait()).await.is_none() {
                work().await;
                wait = pause.max(SHORTEST_PERIOD);
            }
        });
    }
}
