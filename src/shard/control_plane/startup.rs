//! Opens a data directory at startup, first its metadata and then every partition, and closes it at shutdown.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::lock::Mutex;

use super::controller_rpc::controller_client;
use super::error::{CloseError, OpenError};
use super::{AdvertisedNode, ControlPlane, bootstrap_users};
use crate::cluster::metadata::Image;
use crate::cluster::quorum::{self, Quorum, QuorumError};
use crate::protocol::types::{NodeId, TopicId};
use crate::runtime::io::{DirEntry, FileError, Flag, Io, Semaphore, Signal};
use crate::shard::replica_manager::directories;
use crate::shard::{ControlMailbox, ReplicaManager, Shard, Sharded};
use crate::storage::log::offline::KAFKA_META_PROPERTIES;
use crate::storage::log::{self, LogError};

/// Exists only between a shutdown that synced everything and the next process's first write.
const CLEAN_SHUTDOWN_FILE: &str = ".clean-stop";
/// Marks a directory that a restore may empty, and that a broker must not use.
pub const UNFINISHED_RESTORE_FILE: &str = "restoring";
/// Names the cluster that has taken the place of this node's, so that the node stays out while that one is down.
pub const SUPERSEDED_FILE: &str = "superseded";
const FLUSH_EVERY: Duration = Duration::from_secs(1);

impl ControlPlane {
    /// Runs once, on the control shard. Opens the metadata, and waits for no other node.
    pub async fn open(
        replicas: &Rc<ReplicaManager>,
        mailbox: ControlMailbox,
        advertised: AdvertisedNode,
    ) -> Result<Rc<Self>, OpenError> {
        let shard = &replicas.shard;
        let (io, config) = (&shard.io, &shard.config);
        let entries = io.list_dir(&config.data_dir).await?;
        check_versions(io, &config.data_dir, &entries).await.map_err(OpenError::Versions)?;
        check_directory(shard, &entries).await?;
        let quorum =
            Quorum::start(io, &replicas.log_manager, shard.peer_security(), advertised.peer.clone()).await?;
        let control = Rc::new(Self {
            shard: shard.clone(),
            replicas: replicas.clone(),
            io: io.clone(),
            config: config.clone(),
            quorum,
            advertised,
            stopped_cleanly: entries.iter().any(|entry| entry.name == CLEAN_SHUTDOWN_FILE),
            controller: RefCell::default(),
            decision_lock: Semaphore::new(1),
            admin_lock: Semaphore::new(1),
            publish_lock: Semaphore::new(1),
            published_version: Cell::new(None),
            directories_lock: Semaphore::new(1),
            directories_version: Cell::new(0),
            version_changed: Signal::default(),
            rpc: controller_client(shard),
            admin_rpc: controller_client(shard),
            publisher: Default::default(),
            has_been_in_sync: Default::default(),
            propagation: Default::default(),
            reassignment_throttle: Default::default(),
            disk: Default::default(),
            last_controller_response: Cell::new(None),
            reported_feature_level: Cell::default(),
            last_heartbeat: Cell::new(None),
            producer_ids: Mutex::new(0..0),
            registered: Flag::default(),
            session_ended: Flag::default(),
            closing: Flag::default(),
        });
        io.spawn("control mailbox", control.clone().serve_messages(mailbox));
        control.spawn("metadata health", control.clone().watch_quorum_health());
        control.spawn("controller", control.clone().tick_controller_forever());
        Ok(control)
    }

    /// Opens every partition of the stored image, on all shards at once. Call it right after `open`, with no
    /// wait in between, so that the image is still the stored one. From then on the shards follow the
    /// metadata.
    pub async fn recover(self: &Rc<Self>) -> Result<(), OpenError> {
        let (image, dir) = (self.quorum.image(), &self.config.data_dir);
        if self.stopped_cleanly {
            self.io.remove(&dir.join(CLEAN_SHUTDOWN_FILE)).await?;
            self.io.sync_dir(dir).await?;
        }
        let (node, listing) = (self.quorum.node_id(), self.io.list_dir(dir).await?);
        let is_ours = |name: &str| placement(&image, name).is_some_and(|(_, nodes)| nodes.contains(&node));
        let unreplayed_wal =
            log::replay_wal(&self.io, dir, &listing, is_ours).await.map_err(OpenError::Wal)?;
        self.replicas
            .ask_all(|replicas| async move { drop(replicas.unreplayed_wal.replace(Rc::new(unreplayed_wal))) })
            .await?;
        finish_interrupted_deletions(&self.replicas, &image, node, &listing).await?;
        self.open_stored_replicas(&image).await?;
        let control = self.clone();
        self.shard.repeat("metadata checkpoint", FLUSH_EVERY, FLUSH_EVERY, move || {
            control.clone().flush_metadata_log()
        });
        self.published_version.set(Some(image.version()));
        self.directories_version.set(image.version());
        if self.advertised.peer.is_some() || self.config.admin_listener.is_some() {
            self.spawn("disk watch", self.clone().watch_disk());
            self.spawn("hand-over", self.clone().transfer_leadership_while_degraded());
        }
        self.spawn("catch-up", self.clone().watch_catch_up());
        self.io.spawn("publishing", self.clone().publish_images_forever());
        self.io.spawn("partition directories", self.clone().update_directories_forever());
        Ok(())
    }

    /// Closes every partition, and then the metadata.
    pub async fn close(&self) -> Result<(), CloseError> {
        self.closing.set();
        let _publish_lock = self.publish_lock.acquire(1).await;
        self.replicas.ask_all(|replicas| async move { replicas.shard.stopping.set() }).await?;
        let _directories_lock = self.directories_lock.acquire(1).await;
        let closed =
            self.replicas.ask_all(|replicas| async move { replicas.close_partitions().await }).await?;
        self.quorum.close().await?;
        closed.into_iter().collect::<Result<(), _>>()?;
        // After an earlier crash, the marker must stay absent until a registration has told the controller of
        // that crash.
        if (self.stopped_cleanly || self.registered.is_set())
            && let Err(error) = self.write_marker(CLEAN_SHUTDOWN_FILE, Bytes::new()).await
        {
            tracing::warn!(
                "cannot record the clean shutdown, so the next start will be treated as a crash recovery: {error}"
            );
        }
        Ok(())
    }

    /// Durably creates a file in the data directory, for the next start to find.
    pub(super) async fn write_marker(&self, name: &str, contents: Bytes) -> Result<(), FileError> {
        self.io.write_file(&self.config.data_dir.join(name), contents).await?;
        self.io.sync_dir(&self.config.data_dir).await
    }
}

/// Refuses a data directory whose shared files only a newer ringlane can read. It changes nothing, and must
/// run before anything that does. A partition's own files are checked when the partition is opened.
pub async fn check_versions(io: &Io, data_dir: &Path, listing: &[DirEntry]) -> Result<(), LogError> {
    log::check_wal_versions(data_dir, listing)?;
    bootstrap_users::check_version(io, data_dir).await?;
    quorum::check_versions(io, data_dir).await
}

/// A data directory without metadata is about to get new metadata. This refuses it if it already holds
/// partitions.
async fn check_directory(shard: &Shard, entries: &[DirEntry]) -> Result<(), OpenError> {
    let dir = &shard.config.data_dir;
    if entries.iter().any(|entry| entry.name == UNFINISHED_RESTORE_FILE) {
        return Err(OpenError::UnfinishedRestore(dir.clone()));
    }
    if entries.iter().any(|entry| entry.name == SUPERSEDED_FILE) {
        let successor = shard.io.read_file(&dir.join(SUPERSEDED_FILE), 100).await?.unwrap_or_default();
        return Err(QuorumError::Superseded(String::from_utf8_lossy(&successor).into_owned()).into());
    }
    if entries.iter().any(|entry| entry.name == quorum::METADATA_DIR) {
        return Ok(());
    }
    if entries.iter().any(|entry| entry.name == KAFKA_META_PROPERTIES) {
        return Err(OpenError::KafkaDirectory(dir.clone()));
    }
    for entry in entries
        .iter()
        .filter(|entry| entry.is_dir && directories::parse_directory_name(&entry.name).is_some())
    {
        if log::topic_id_of(&shard.io, &dir.join(&entry.name)).await?.is_some() {
            return Err(OpenError::NoMetadata(dir.clone()));
        }
    }
    Ok(())
}

/// The topic id and the replicas of the partition that a directory is named for.
fn placement<'a>(image: &'a Image, dir_name: &str) -> Option<(TopicId, &'a [NodeId])> {
    let (name, index) = directories::parse_directory_name(dir_name)?;
    let topic = image.topic(&name)?;
    Some((topic.id, &topic.partitions.get(index)?.replicas))
}

/// Finishes deletions that a crash interrupted. A directory that is merely unknown is never deleted.
async fn finish_interrupted_deletions(
    replicas: &ReplicaManager,
    image: &Image,
    node: NodeId,
    entries: &[DirEntry],
) -> Result<(), FileError> {
    let (shard, mut deleted) = (&replicas.shard, Vec::new());
    for entry in entries.iter().filter(|entry| entry.is_dir) {
        let dir = shard.config.data_dir.join(&entry.name);
        if directories::is_deleted(&entry.name) {
            deleted.push(dir);
        } else if directories::is_stray(&entry.name) {
            // A read error is ignored, since the directory may have been set aside for being unreadable.
            if log::topic_id_of(&shard.io, &dir).await.ok().flatten().is_some_and(|id| image.was_deleted(id))
            {
                deleted.extend(replicas.mark_deleted(&dir).await);
            }
        } else if directories::parse_directory_name(&entry.name).is_some() {
            let placed = placement(image, &entry.name);
            // If the directory belongs to an earlier topic of the same name, it is cleared away when the new
            // topic's directory is created.
            if placed.is_some_and(|(_, replicas)| replicas.contains(&node)) {
                continue;
            }
            match log::topic_id_of(&shard.io, &dir).await? {
                // The replica was reassigned to other nodes, or its topic was deleted.
                Some(id) if placed.is_some_and(|(topic, _)| topic == id) || image.was_deleted(id) => {
                    deleted.extend(replicas.mark_deleted(&dir).await);
                }
                _ => tracing::warn!("{} belongs to no known topic, and is left alone", dir.display()),
            }
        }
    }
    replicas.remove_in_background(deleted);
    Ok(())
}
