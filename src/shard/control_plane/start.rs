//! Taking over a data directory, its metadata first and then every partition, and giving it up again.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::lock::Mutex;

use super::calls::controller_client;
use super::error::{CloseError, OpenError};
use super::{Announced, ControlPlane, first_users};
use crate::cluster::metadata::Image;
use crate::cluster::quorum::{self, Quorum};
use crate::protocol::types::{NodeId, TopicId};
use crate::runtime::io::{DirEntry, FileError, Flag, Io, Semaphore, Signal};
use crate::shard::replica_manager::folders;
use crate::shard::{ControlMailbox, ReplicaManager, Shard, Sharded};
use crate::storage::log::offline::KAFKA_MARK;
use crate::storage::log::{self, LogError};

/// Exists only between a stop that synced everything and the next process's first write.
const CLEAN_STOP_MARK: &str = ".clean-stop";
const FLUSH_EVERY: Duration = Duration::from_secs(1);

impl ControlPlane {
    /// Runs once, on the lead shard. Opens the metadata, and waits for no other node.
    pub async fn open(
        replicas: &Rc<ReplicaManager>,
        mailbox: ControlMailbox,
        announced: Announced,
    ) -> Result<Rc<Self>, OpenError> {
        let shard = &replicas.shard;
        let (io, config) = (&shard.io, &shard.config);
        let entries = io.list_dir(&config.data_dir).await?;
        check_versions(io, &config.data_dir, &entries).await.map_err(OpenError::Versions)?;
        check_directory(shard, &entries).await?;
        let quorum = Quorum::start(io, &replicas.store, shard.trust(), announced.peer.clone()).await?;
        let control = Rc::new(Self {
            shard: shard.clone(),
            replicas: replicas.clone(),
            io: io.clone(),
            config: config.clone(),
            quorum,
            announced,
            stopped_cleanly: entries.iter().any(|entry| entry.name == CLEAN_STOP_MARK),
            controller: RefCell::default(),
            deciding: Semaphore::new(1),
            administering: Semaphore::new(1),
            publishing: Semaphore::new(1),
            published: Cell::new(None),
            updating_folders: Semaphore::new(1),
            folders_version: Cell::new(0),
            has_published: Signal::default(),
            links: controller_client(shard),
            admin_links: controller_client(shard),
            assignment: Default::default(),
            move_throttle: Default::default(),
            disk: Default::default(),
            last_answer: Cell::new(None),
            told_level: Cell::default(),
            last_heartbeat: Cell::new(None),
            producer_ids: Mutex::new(0..0),
            registered: Flag::default(),
            left: Flag::default(),
            closing: Flag::default(),
        });
        io.spawn("control mailbox", control.clone().serve_messages(mailbox));
        control.spawn("metadata health", control.clone().watch_health());
        control.spawn("controller", control.clone().tick_for_ever());
        Ok(control)
    }

    /// Opens every partition of the stored image, on all shards at once, so it must follow `open` without
    /// a wait. From then on the shards follow the metadata.
    pub async fn recover(self: &Rc<Self>) -> Result<(), OpenError> {
        let (image, dir) = (self.quorum.image(), &self.config.data_dir);
        if self.stopped_cleanly {
            self.io.remove(&dir.join(CLEAN_STOP_MARK)).await?;
            self.io.sync_dir(dir).await?;
        }
        let (node, listing) = (self.quorum.node_id(), self.io.list_dir(dir).await?);
        let is_ours = |name: &str| placement(&image, name).is_some_and(|(_, nodes)| nodes.contains(&node));
        let unreplayed = log::replay_wal(&self.io, dir, &listing, is_ours).await.map_err(OpenError::Wal)?;
        self.replicas
            .ask_all(|replicas| async move { drop(replicas.unreplayed.replace(Rc::new(unreplayed))) })
            .await?;
        clear_leftovers(&self.replicas, &image, node, &listing).await?;
        self.open_stored_replicas(&image).await?;
        let control = self.clone();
        self.shard.repeat("metadata checkpoint", FLUSH_EVERY, FLUSH_EVERY, move || {
            control.clone().flush_metadata_log()
        });
        self.published.set(Some(image.version()));
        self.folders_version.set(image.version());
        if self.announced.peer.is_some() || self.config.admin.is_some() {
            self.spawn("disk watch", self.clone().watch_disk());
            self.spawn("hand-over", self.clone().hand_over_while_degraded());
        }
        self.io.spawn("publishing", self.clone().publish_for_ever());
        self.io.spawn("folders", self.clone().update_folders_for_ever());
        Ok(())
    }

    /// Closes every partition, and then the metadata.
    pub async fn close(&self) -> Result<(), CloseError> {
        self.closing.set();
        let _publishing = self.publishing.acquire(1).await;
        self.replicas.ask_all(|replicas| async move { replicas.shard.stopping.set() }).await?;
        let _updating = self.updating_folders.acquire(1).await;
        let closed =
            self.replicas.ask_all(|replicas| async move { replicas.close_partitions().await }).await?;
        self.quorum.close().await?;
        closed.into_iter().collect::<Result<(), _>>()?;
        // The controller has yet to hear of an earlier crash, unless this process has registered.
        if (self.stopped_cleanly || self.registered.is_set())
            && let Err(error) = self.mark_clean_stop().await
        {
            tracing::warn!("the next start will count as one after a crash: {error}");
        }
        Ok(())
    }

    async fn mark_clean_stop(&self) -> Result<(), FileError> {
        self.io.write_file(&self.config.data_dir.join(CLEAN_STOP_MARK), Bytes::new()).await?;
        self.io.sync_dir(&self.config.data_dir).await
    }
}

/// Refuses a data directory whose shared files only a newer ringlane can read. It changes nothing, and
/// comes before all that does. A partition's own files are checked as it is opened.
pub async fn check_versions(io: &Io, data_dir: &Path, listing: &[DirEntry]) -> Result<(), LogError> {
    log::check_wal_versions(data_dir, listing)?;
    first_users::check_version(io, data_dir).await?;
    quorum::check_versions(io, data_dir).await
}

/// A directory without metadata gets a new one, which is wrong if it holds somebody's partitions.
async fn check_directory(shard: &Shard, entries: &[DirEntry]) -> Result<(), OpenError> {
    let dir = &shard.config.data_dir;
    if entries.iter().any(|entry| entry.name == quorum::FOLDER) {
        return Ok(());
    }
    if entries.iter().any(|entry| entry.name == KAFKA_MARK) {
        return Err(OpenError::KafkaDirectory(dir.clone()));
    }
    for entry in entries.iter().filter(|entry| entry.is_dir && folders::parse_name(&entry.name).is_some()) {
        if log::topic_id_of(&shard.io, &dir.join(&entry.name)).await?.is_some() {
            return Err(OpenError::NoMetadata(dir.clone()));
        }
    }
    Ok(())
}

/// The topic, and the nodes with replicas, of the partition that a folder is named for.
fn placement<'a>(image: &'a Image, folder: &str) -> Option<(TopicId, &'a [NodeId])> {
    let (name, index) = folders::parse_name(folder)?;
    let topic = image.topic(&name)?;
    Some((topic.id, &topic.partitions.get(index)?.replicas))
}

/// Finishes deletions that a crash cut short. A folder that is merely unknown is never deleted.
async fn clear_leftovers(
    replicas: &ReplicaManager,
    image: &Image,
    node: NodeId,
    entries: &[DirEntry],
) -> Result<(), FileError> {
    let (shard, mut deleted) = (&replicas.shard, Vec::new());
    for entry in entries.iter().filter(|entry| entry.is_dir) {
        let dir = shard.config.data_dir.join(&entry.name);
        if folders::is_deleted(&entry.name) {
            deleted.push(dir);
        } else if folders::is_stray(&entry.name) {
            // It may have been set aside because it cannot be read.
            if log::topic_id_of(&shard.io, &dir).await.ok().flatten().is_some_and(|id| image.was_deleted(id))
            {
                deleted.extend(replicas.mark_deleted(&dir).await);
            }
        } else if folders::parse_name(&entry.name).is_some() {
            let placed = placement(image, &entry.name);
            // If it is an earlier topic's of the same name, it goes when this one's folder is made.
            if placed.is_some_and(|(_, replicas)| replicas.contains(&node)) {
                continue;
            }
            match log::topic_id_of(&shard.io, &dir).await? {
                // The replica has moved to other nodes, or its topic is gone.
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
