//! This node's part in the cluster's metadata. It runs on the control shard.
//!
//! Requests go to the controller, which runs on the Raft leader. Their results come back to every node as a
//! new metadata image, which is published to all of the node's shards, one image at a time.

mod bootstrap_users;
mod broker_session;
mod catch_up;
mod controller_rpc;
mod controller_service;
mod disk_health;
mod error;
mod mailbox_handler;
mod metadata_publisher;
mod propagation;
mod reassignment_throttle;
mod startup;
mod submit;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use futures::lock::Mutex;

use super::{ReplicaManager, Shard};
use crate::cluster::controller::Controller;
use crate::cluster::peer::RpcClient;
use crate::cluster::quorum::{Quorum, QuorumError};
use crate::config::{BrokerConfig, HostPort};
use crate::protocol::types::{FeatureLevel, FeatureLevelRange, NodeId};
use crate::runtime::io::{Flag, Instant, Io, Semaphore, Signal, unless};

pub use bootstrap_users::BOOTSTRAP_USERS_FILE;
pub use disk_health::DiskFault;
pub use error::OpenError;
pub use metadata_publisher::OPENED_VERSION_FILE;
pub use startup::{SUPERSEDED_FILE, UNFINISHED_RESTORE_FILE, check_versions};

/// What a node tells the cluster about its host and its release.
#[derive(Clone, Debug)]
pub struct AdvertisedNode {
    pub client: HostPort,
    pub listeners: BTreeMap<String, HostPort>,
    pub peer: Option<HostPort>,
    /// Changes each time that the host boots.
    pub boot_id: u128,
    pub levels: FeatureLevelRange,
}

pub struct ControlPlane {
    shard: Rc<Shard>,
    /// The control shard's replica manager. The other shards are reached through its mailboxes.
    replicas: Rc<ReplicaManager>,
    io: Io,
    config: Arc<BrokerConfig>,
    quorum: Rc<Quorum>,
    advertised: AdvertisedNode,
    /// Whether the previous process synced all that it had written.
    stopped_cleanly: bool,
    /// The controller and its term, if this node is or was the Raft leader.
    controller: RefCell<Option<(u64, Controller)>>,
    /// Held from a decision until its commands are applied, so that the next decision sees them.
    decision_lock: Semaphore,
    /// Held by an administrative request while it waits for `decision_lock`, so that a failover waits behind
    /// at most one such request.
    admin_lock: Semaphore,
    /// Held while the shards apply an image.
    publish_lock: Semaphore,
    /// The version of the image that every shard has applied, and by which it has given up roles. It follows
    /// Raft however slow the partitions' disk work is. It is `None` until startup has opened the partitions.
    published_version: Cell<Option<u64>>,
    /// Held while the shards delete, create and open replicas.
    directories_lock: Semaphore,
    /// The version of the last image for which the shards have deleted, created and opened replicas.
    directories_version: Cell<u64>,
    /// Raised when `published_version` or `directories_version` changes.
    version_changed: Signal,
    rpc: RpcClient,
    /// Administrative requests have their own connections, so that they cannot use up those that a failover
    /// needs.
    admin_rpc: RpcClient,
    publisher: metadata_publisher::PublisherState,
    propagation: propagation::Propagation,
    reassignment_throttle: reassignment_throttle::ReassignmentThrottle,
    disk: disk_health::DiskHealth,
    /// Which other node last responded as the controller, and when.
    last_controller_response: Cell<Option<(NodeId, Instant)>>,
    /// The highest feature level that a controller has reported. A node whose disk hangs cannot learn it from
    /// the metadata.
    reported_feature_level: Cell<FeatureLevel>,
    /// When the controller last confirmed this process's session.
    last_heartbeat: Cell<Option<Instant>>,
    /// The unused rest of this process's block of producer ids. A restart skips these ids.
    producer_ids: Mutex<Range<i64>>,
    has_been_in_sync: Cell<bool>,
    registered: Flag,
    session_ended: Flag,
    closing: Flag,
}

impl ControlPlane {
    pub fn quorum(&self) -> &Rc<Quorum> {
        &self.quorum
    }

    fn feature_level(&self) -> FeatureLevel {
        self.quorum.image().feature_level().max(self.reported_feature_level.get())
    }

    pub fn cluster_id(&self) -> Option<String> {
        self.quorum.image().cluster_id().map(str::to_owned)
    }

    /// Whether the partitions are open, so that followers can be served.
    pub fn has_recovered(&self) -> bool {
        self.published_version.get().is_some() && !self.closing.is_set()
    }

    /// Runs `task` in the background until the node closes.
    pub fn spawn(self: &Rc<Self>, name: &'static str, task: impl Future<Output = ()> + 'static) {
        let (control, task) = (self.clone(), Box::pin(task));
        self.io.spawn(name, async move { unless(control.closing.wait(), task).await.unwrap_or(()) });
    }

    async fn flush_metadata_log(self: Rc<Self>) {
        let log = self.quorum.log();
        if log.is_checkpoint_due() {
            drop(log.checkpoint_if_due().await);
        }
        if let Some(error) = log.health().err().filter(|_| !self.shard.stopping.is_set()) {
            (self.shard.fail)(format!("the metadata log failed: {error}. Restore the data directory"));
        }
    }

    async fn watch_quorum_health(self: Rc<Self>) {
        self.quorum.changed.until(|| self.quorum.health().is_err()).await;
        if let Err(error) = self.quorum.health() {
            let QuorumError::Superseded(successor) = &error else {
                return (self.shard.fail)(format!("{error}. Fix the disk and start again"));
            };
            if let Err(error) = self.write_marker(SUPERSEDED_FILE, successor.clone().into()).await {
                tracing::warn!("{error}");
            }
            (self.shard.fail)(error.to_string());
        }
    }
}
