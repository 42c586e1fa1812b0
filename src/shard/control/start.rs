//! Taking over a data directory, its metadata first and then every partition, and giving it up again.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use futures::lock::Mutex;

use super::calls::Links;
use super::{Announced, Control, first_users};
use crate::io::{DirEntry, FileError, Flag, Io, Semaphore, Signal};
use crate::log::offline::KAFKA_MARK;
use crate::log::{self, LogError};
use crate::metadata::Image;
use crate::quorum::{self, Quorum, QuorumError};
use crate::shard::{Shard, ShardGone, folders};
use crate::types::{NodeId, TopicId};

/// Exists only between a stop that synced everything and the next process's first write.
const CLEAN_STOP_MARK: &str = ".clean-stop";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{} was written by Apache Kafka and cannot be served in place. Choose another --data-dir, and fill it with `ringlane import`", .0.display())]
    KafkaDirectory(PathBuf),
    #[error("{} holds partitions but no {}. Restore that folder, or choose another --data-dir", .0.display(), quorum::FOLDER)]
    NoMetadata(PathBuf),
    #[error(transparent)]
    WrongNode(QuorumError),
    #[error("{0}. Mend the disk, or restore the data directory")]
    Metadata(QuorumError),
    #[error("{0}. {remedy}", remedy = .0.remedy())]
    Versions(LogError),
    #[error("cannot replay the write-ahead log: {0}. {remedy}", remedy = .0.remedy())]
    Wal(LogError),
    #[error("the users in {} cannot be added: {}. Delete the file, and run `ringlane user add` again", .0.display(), .1)]
    FirstUsers(PathBuf, String),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Gone(#[from] ShardGone),
}

impl From<QuorumError> for OpenError {
    fn from(error: QuorumError) -> Self {
        match error {
            QuorumError::WrongNode { .. } => Self::WrongNode(error),
            _ => Self::Metadata(error),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CloseError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Metadata(#[from] QuorumError),
    #[error(transparent)]
    Gone(#[from] ShardGone),
}

impl Control {
    /// Runs once, on the lead shard. Opens the metadata, and waits for no other node.
    pub async fn open(shard: &Rc<Shard>, announced: Announced) -> Result<Rc<Self>, OpenError> {
        let (io, config) = (&shard.io, &shard.config);
        let entries = io.list_dir(&config.data_dir).await?;
        check_versions(io, &config.data_dir, &entries).await.map_err(OpenError::Versions)?;
        check_directory(shard, &entries).await?;
        let quorum = Quorum::start(io, &shard.store, shard.trust(), announced.peer.clone()).await?;
        let control = Rc::new(Self {
            shard: Rc::downgrade(shard),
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
            links: Links::default(),
            admin_links: Links::default(),
            disk: Default::default(),
            last_answer: Cell::new(None),
            told_level: Cell::default(),
            last_heartbeat: Cell::new(None),
            producer_ids: Mutex::new(0..0),
            registered: Flag::default(),
            left: Flag::default(),
            closing: Flag::default(),
        });
        shard.control.get_or_init(|| control.clone());
        shard.metadata_log.get_or_init(|| control.quorum.log().clone());
        control.spawn("metadata health", control.clone().watch_health());
        control.spawn("controller", control.clone().tick_for_ever());
        Ok(control)
    }

    /// Opens every partition of the stored image, on all shards at once, so it must follow `open` without
    /// a wait. From then on the shards follow the metadata.
    pub async fn recover(self: &Rc<Self>) -> Result<(), OpenError> {
        let (shard, image, dir) = (self.shard(), self.quorum.image(), &self.config.data_dir);
        if self.stopped_cleanly {
            self.io.remove(&dir.join(CLEAN_STOP_MARK)).await?;
            self.io.sync_dir(dir).await?;
        }
        let (node, listing) = (self.quorum.node_id(), self.io.list_dir(dir).await?);
        let is_ours = |name: &str| placement(&image, name).is_some_and(|(_, nodes)| nodes.contains(&node));
        let unreplayed = log::replay_wal(&self.io, dir, &listing, is_ours).await.map_err(OpenError::Wal)?;
        shard.ask_all(|shard| async move { drop(shard.unreplayed.replace(Rc::new(unreplayed))) }).await?;
        clear_leftovers(&shard, &image, node, &listing).await?;
        shard.recover(&image).await?;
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
        self.shard().ask_all(|shard| async move { shard.stopping.set() }).await?;
        let _updating = self.updating_folders.acquire(1).await;
        let closed = self.shard().ask_all(|shard| async move { shard.close_partitions().await }).await?;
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
    shard: &Shard,
    image: &Image,
    node: NodeId,
    entries: &[DirEntry],
) -> Result<(), FileError> {
    let mut deleted = Vec::new();
    for entry in entries.iter().filter(|entry| entry.is_dir) {
        let dir = shard.config.data_dir.join(&entry.name);
        if folders::is_deleted(&entry.name) {
            deleted.push(dir);
        } else if folders::is_stray(&entry.name) {
            // It may have been set aside because it cannot be read.
            if log::topic_id_of(&shard.io, &dir).await.ok().flatten().is_some_and(|id| image.was_deleted(id))
            {
                deleted.extend(shard.mark_deleted(&dir).await);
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
                    deleted.extend(shard.mark_deleted(&dir).await);
                }
                _ => tracing::warn!("{} belongs to no known topic, and is left alone", dir.display()),
            }
        }
    }
    shard.remove_in_background(deleted);
    Ok(())
}
