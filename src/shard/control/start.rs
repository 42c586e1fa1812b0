//! Taking over a data directory: its metadata first, then every partition on all shards at once.

use std::path::PathBuf;
use std::rc::Rc;

use futures::lock::Mutex;

use super::{Control, ControlError};
use crate::io::{DirEntry, FileError};
use crate::log;
use crate::metadata::{Command, Image};
use crate::quorum::{self, OldQuorum as Quorum, QuorumError};
use crate::shard::router::Loads;
use crate::shard::{Shard, ShardGone, folders};
use crate::types::{NodeId, TopicId};

const DEFAULT_NODE_ID: NodeId = NodeId(1);
const KAFKA_MARK: &str = "meta.properties";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{} was written by Apache Kafka and cannot be served in place. Choose another --data-dir, and fill it with `ringlane import`", .0.display())]
    KafkaDirectory(PathBuf),
    #[error("{} holds partitions but no {}. Restore that folder, or choose another --data-dir", .0.display(), quorum::FOLDER)]
    NoMetadata(PathBuf),
    #[error(
        "the data directory belongs to node {stored}, but node.id is {given}. Set node.id={stored}, or leave it out"
    )]
    WrongNode { stored: NodeId, given: NodeId },
    #[error("{0}. Mend the disk, or restore the data directory")]
    Metadata(#[from] QuorumError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Control(#[from] ControlError),
    #[error(transparent)]
    Gone(#[from] ShardGone),
}

impl Control {
    /// Runs once, on the lead shard. Afterwards every shard can serve.
    pub async fn start(shard: &Rc<Shard>) -> Result<(), OpenError> {
        let entries = shard.io.list_dir(&shard.config.data_dir).await?;
        let quorum = open_quorum(shard, &entries).await?;
        let image = quorum.image().clone();
        clear_leftovers(shard, &image, &entries).await?;

        shard.metadata_log.get_or_init(|| quorum.log().clone());
        let loads = Loads::new(shard.shard_ids().count());
        let mut control =
            Self { shard: Rc::downgrade(shard), quorum, loads, next_producer_id: image.next_producer_id() };
        let routes = image
            .topics()
            .map(|topic| control.new_route(&image, topic.id, Vec::new()))
            .collect::<Result<_, _>>()?;
        control.open_and_publish(routes).await?;
        shard.control.get_or_init(|| Mutex::new(control));
        shard.ask_all(|shard| async move { shard.start_upkeep() }).await?;
        Ok(())
    }
}

async fn open_quorum(shard: &Shard, entries: &[DirEntry]) -> Result<Quorum, OpenError> {
    let (io, dir) = (&shard.io, shard.config.data_dir.clone());
    if !entries.iter().any(|entry| entry.name == quorum::FOLDER) {
        if entries.iter().any(|entry| entry.name == KAFKA_MARK) {
            return Err(OpenError::KafkaDirectory(dir));
        }
        for entry in entries.iter().filter(|entry| entry.is_dir && folders::parse_name(&entry.name).is_some())
        {
            if log::topic_id_of(io, &dir.join(&entry.name)).await?.is_some() {
                return Err(OpenError::NoMetadata(dir));
            }
        }
        Quorum::create(io, &dir).await?;
    }
    let mut quorum = Quorum::open(io, &shard.store, dir).await?;
    match (quorum.image().node_id(), shard.config.node_id) {
        (Some(stored), Some(given)) if stored != given => return Err(OpenError::WrongNode { stored, given }),
        (Some(_), _) => {}
        (None, given) => {
            let cluster_id = TopicId::from_random(io.random()).to_string();
            quorum
                .commit(&Command::Format { cluster_id, voters: vec![given.unwrap_or(DEFAULT_NODE_ID)] })
                .await?;
        }
    }
    Ok(quorum)
}

/// Finishes deletions that a crash cut short. A folder that is merely unknown is never deleted.
async fn clear_leftovers(shard: &Shard, image: &Image, entries: &[DirEntry]) -> Result<(), FileError> {
    let mut deleted = Vec::new();
    for entry in entries.iter().filter(|entry| entry.is_dir) {
        let dir = shard.config.data_dir.join(&entry.name);
        if folders::is_deleted(&entry.name) {
            deleted.push(dir);
        } else if let Some((name, index)) = folders::parse_name(&entry.name)
            && image.topic(&name).is_none_or(|topic| index >= topic.partitions.len())
        {
            match log::topic_id_of(&shard.io, &dir).await? {
                Some(id) if image.was_deleted(id) => deleted.extend(shard.mark_deleted(&dir).await),
                _ => tracing::warn!("{} belongs to no known topic, and is left alone", dir.display()),
            }
        }
    }
    shard.remove_in_background(deleted);
    Ok(())
}
