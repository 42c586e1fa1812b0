//! This node's part in the cluster's metadata, on the lead shard.
//!
//! Requests go to the controller, which runs wherever Raft leads. Their results come back to every node
//! as a new image, which is published to all its shards, one image at a time.

mod assignment;
mod calls;
mod disk;
mod error;
mod first_users;
mod messages;
mod move_throttle;
mod service;
mod session;
mod start;
mod submit;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::lock::Mutex;

use super::{ReplicaManager, Shard};
use crate::cluster::controller::Controller;
use crate::cluster::peer::RpcClient;
use crate::cluster::quorum::Quorum;
use crate::config::{BrokerConfig, HostPort};
use crate::protocol::types::{FeatureLevel, LevelRange, NodeId};
use crate::runtime::io::unless;
use crate::runtime::io::{Flag, Instant, Io, Semaphore, Signal};

pub use assignment::OPENED_FILE;
pub use disk::DiskFault;
pub use error::OpenError;
pub use first_users::FIRST_USERS_FILE;
pub use start::check_versions;

const RETRY_FOLDERS_AFTER: Duration = Duration::from_secs(1);

/// What a node tells the cluster about its host and its release.
#[derive(Clone, Debug)]
pub struct Announced {
    pub client: HostPort,
    pub listeners: BTreeMap<String, HostPort>,
    pub peer: Option<HostPort>,
    /// Differs for each start of the kernel.
    pub boot: u128,
    pub levels: LevelRange,
}

pub struct ControlPlane {
    shard: Rc<Shard>,
    /// The control shard's, through which all the others are reached.
    replicas: Rc<ReplicaManager>,
    io: Io,
    config: Arc<BrokerConfig>,
    quorum: Rc<Quorum>,
    announced: Announced,
    /// Whether the process before this one synced all that it had written.
    stopped_cleanly: bool,
    /// The controller of the term in which this node leads.
    controller: RefCell<Option<(u64, Controller)>>,
    /// Held from a decision until its commands are applied, so that the next one sees them.
    deciding: Semaphore,
    /// Held by an administrative request while it waits for `deciding`, so that a failover waits for one at most.
    administering: Semaphore,
    /// Held while the shards take an image.
    publishing: Semaphore,
    /// The version of the image that every shard has, and by which it has given up roles. It follows Raft
    /// whatever the partitions' disk work does. `None` until the start has opened the partitions.
    published: Cell<Option<u64>>,
    /// Held while the shards delete, make and open replicas.
    updating_folders: Semaphore,
    /// The version of the last image for which they have done that.
    folders_version: Cell<u64>,
    /// Raised when either version moves.
    has_published: Signal,
    links: RpcClient,
    /// Administrative requests have their own, so that they cannot use up those that a failover needs.
    admin_links: RpcClient,
    assignment: assignment::Assignment,
    move_throttle: move_throttle::Throttle,
    disk: disk::DiskWatch,
    /// Which other node last answered as the controller, and when.
    last_answer: Cell<Option<(NodeId, Instant)>>,
    /// The highest that a controller has named. A node whose disk hangs cannot learn it from the metadata.
    told_level: Cell<FeatureLevel>,
    /// When the controller last confirmed this process's session.
    last_heartbeat: Cell<Option<Instant>>,
    /// Reserved for this process, and unused. A restart skips them.
    producer_ids: Mutex<Range<i64>>,
    registered: Flag,
    left: Flag,
    closing: Flag,
}

impl ControlPlane {
    pub fn quorum(&self) -> &Rc<Quorum> {
        &self.quorum
    }

    fn feature_level(&self) -> FeatureLevel {
        self.quorum.image().feature_level().max(self.told_level.get())
    }

    pub fn cluster_id(&self) -> Option<String> {
        self.quorum.image().cluster_id().map(str::to_owned)
    }

    /// Whether the partitions are open, so that followers can be served.
    pub fn has_recovered(&self) -> bool {
        self.published.get().is_some() && !self.closing.is_set()
    }

    /// Runs `task` in the background until the node closes.
    pub fn spawn(self: &Rc<Self>, name: &'static str, task: impl Future<Output = ()> + 'static) {
        let (control, task) = (self.clone(), Box::pin(task));
        self.io.spawn(name, async move { unless(control.closing.wait(), task).await.unwrap_or(()) });
    }

    /// Images that come while one is being published are taken as one.
    async fn publish_for_ever(self: Rc<Self>) {
        let is_behind = || Some(self.quorum.image().version()) != self.published.get();
        while unless(self.closing.wait(), self.quorum.changed.until(is_behind)).await.is_some() {
            let _publishing = self.publishing.acquire(1).await;
            let image = self.quorum.image();
            if self.closing.is_set() || self.apply_image(&image).await.is_err() {
                return;
            }
            self.published.set(Some(image.version()));
            self.has_published.raise();
        }
    }

    /// Follows behind the published image, as fast as the disk allows.
    async fn update_folders_for_ever(self: Rc<Self>) {
        let is_behind = || self.published.get() > Some(self.folders_version.get());
        loop {
            let is_incomplete = self.assignment.is_incomplete.get();
            let pause = if is_incomplete { RETRY_FOLDERS_AFTER } else { Duration::MAX };
            unless(self.closing.wait(), self.io.timeout(pause, self.has_published.until(is_behind))).await;
            let _updating = self.updating_folders.acquire(1).await;
            let version = self.published.get().unwrap_or_default();
            if self.closing.is_set() || self.update_folders(version).await.is_err() {
                return;
            }
            self.folders_version.set(version);
            self.has_published.raise();
        }
    }

    async fn flush_metadata_log(self: Rc<Self>) {
        let log = self.quorum.log();
        if log.is_flush_due() {
            drop(log.flush().await);
        }
        if let Some(error) = log.health().err().filter(|_| !self.shard.stopping.is_set()) {
            (self.shard.fail)(format!("the metadata log failed: {error}. Restore the data directory"));
        }
    }

    async fn watch_health(self: Rc<Self>) {
        self.quorum.changed.until(|| self.quorum.health().is_err()).await;
        if let Err(error) = self.quorum.health() {
            (self.shard.fail)(format!("{error}. Mend the disk and start again"));
        }
    }
}
