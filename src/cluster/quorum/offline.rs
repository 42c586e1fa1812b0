//! The metadata of a stopped node, for the tools.

use std::path::Path;
use std::rc::Rc;

use raft::eraftpb::Entry;

use super::QuorumError;
use super::applied_state::{encode_commands, new_disk_id, node_of};
use super::metadata_log::MetadataLog;
use super::raft_storage::RaftStorage;
use super::records::MetadataReplay;
use crate::cluster::metadata::{Image, MetadataCommand, MetadataError};
use crate::protocol::types::NodeId;
use crate::runtime::io::Io;
use crate::storage::log::offline::{self, OfflineDisk, OfflineError};
use crate::storage::log::{LogManager, LogManagerLimits};

/// The node's id and its committed image, from the metadata log at `dir`, which is only read.
pub async fn read_stored_image(
    disk: &OfflineDisk,
    dir: &Path,
) -> Result<Option<(NodeId, Image)>, OfflineError> {
    Ok(read_storage(disk, dir).await?.map(|storage| (node_of(storage.disk), storage.state.image)))
}

/// The same with every entry that the node has, since the other nodes may have committed them.
pub async fn read_newest_image(
    disk: &OfflineDisk,
    dir: &Path,
) -> Result<Option<(NodeId, Image)>, OfflineError> {
    let Some(mut storage) = read_storage(disk, dir).await? else { return Ok(None) };
    for entry in storage.entries_after(storage.state.index).to_vec() {
        let applied = storage.state.apply(&entry);
        let _invalid_command =
            applied.map_err(|error| OfflineError::unusable(dir, format!("is unusable: {error}")))?;
    }
    Ok(Some((node_of(storage.disk), storage.state.image)))
}

/// Makes the data directory that of a new cluster of one, in a single write. `image` has `node` as its only voter.
pub async fn found_cluster(io: &Io, data_dir: &Path, node: NodeId, image: Image) -> Result<(), QuorumError> {
    let log_manager = LogManager::new(io.clone(), LogManagerLimits { cache_bytes: 16 << 20, open_files: 16 });
    let (mut metadata_log, _) = MetadataLog::open(io, &log_manager, data_dir).await?;
    let mut storage = RaftStorage { disk: new_disk_id(io, node), ..RaftStorage::default() };
    storage.start_from(image, [storage.disk].into());
    metadata_log.write_checkpoint(&mut storage).await?;
    Ok(metadata_log.log.close().await?)
}

async fn read_storage(disk: &OfflineDisk, dir: &Path) -> Result<Option<RaftStorage>, OfflineError> {
    let mut replay = MetadataReplay::default();
    offline::read_batches(disk, dir, |batch| replay.apply_batch(batch)).await?;
    replay.finish().map_err(|error| OfflineError::unusable(dir, format!("is unusable: {error}")))
}

/// The quorum of a stopped single-node cluster, where an entry is committed as soon as it is written.
pub struct OfflineQuorum {
    metadata_log: MetadataLog,
    storage: RaftStorage,
}

impl OfflineQuorum {
    /// `cluster_id` and `node` are used only if the directory is new.
    pub async fn open(
        io: &Io,
        log_manager: &Rc<LogManager>,
        data_dir: &Path,
        cluster_id: &str,
        node: NodeId,
    ) -> Result<Self, QuorumError> {
        super::check_versions(io, data_dir).await?;
        let (mut metadata_log, stored) = MetadataLog::open(io, log_manager, data_dir).await?;
        let storage = match stored {
            Some(storage) => storage,
            None => {
                let mut storage = RaftStorage { disk: new_disk_id(io, node), ..RaftStorage::default() };
                storage.format(cluster_id.to_owned(), &[(node, storage.disk)])?;
                metadata_log.write_checkpoint(&mut storage).await?;
                storage
            }
        };
        if !storage.state.is_alone(storage.disk) || storage.state.index < storage.last_entry_index() {
            metadata_log.log.close().await?;
            return Err(QuorumError::NotSingleNode);
        }
        Ok(Self { metadata_log, storage })
    }

    pub fn node_id(&self) -> NodeId {
        node_of(self.storage.disk)
    }

    pub fn image(&self) -> &Image {
        &self.storage.state.image
    }

    /// The image that `command` would give.
    pub fn preview(&self, command: &MetadataCommand) -> Result<Image, MetadataError> {
        let mut image = self.image().clone();
        image.apply(command).map(|()| image)
    }

    pub async fn commit(&mut self, command: &MetadataCommand) -> Result<(), QuorumError> {
        self.preview(command)?;
        let storage = &mut self.storage;
        let entry = Entry {
            index: storage.last_entry_index() + 1,
            term: storage.hard_state.term,
            data: encode_commands(std::slice::from_ref(command)),
            ..Entry::default()
        };
        self.metadata_log.write(std::slice::from_ref(&entry), &storage.hard_state).await?;
        storage.hard_state.commit = entry.index;
        storage.state.apply(&entry)??;
        storage.append(entry)?;
        self.metadata_log.checkpoint_if_due(storage).await
    }

    pub async fn close(&self) -> Result<(), QuorumError> {
        Ok(self.metadata_log.log.close().await?)
    }
}
