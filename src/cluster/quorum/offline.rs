//! The metadata of a stopped node, for the tools.

use std::path::Path;
use std::rc::Rc;

use raft::eraftpb::Entry;

use super::QuorumError;
use super::journal::Journal;
use super::memory::Memory;
use super::records::Replay;
use super::state::{encode_commands, new_disk_id, node_of};
use crate::cluster::metadata::{Command, Image, MetadataError};
use crate::protocol::types::NodeId;
use crate::runtime::io::Io;
use crate::storage::log::Store;
use crate::storage::log::offline::{self, Disk, OfflineError};

/// The node's id and its committed image, from the metadata log at `dir`, which is only read.
pub async fn read_stored(disk: &Disk, dir: &Path) -> Result<Option<(NodeId, Image)>, OfflineError> {
    let mut replay = Replay::default();
    offline::read_batches(disk, dir, |batch| replay.take(batch)).await?;
    let memory =
        replay.finish().map_err(|error| OfflineError::unusable(dir, format!("is unusable: {error}")))?;
    Ok(memory.map(|memory| (node_of(memory.disk), memory.state.image)))
}

/// A cluster of one, which commits by writing.
pub struct StoppedQuorum {
    journal: Journal,
    memory: Memory,
}

impl StoppedQuorum {
    /// `cluster_id` and `node` are used only if the directory is new.
    pub async fn open(
        io: &Io,
        store: &Rc<Store>,
        data_dir: &Path,
        cluster_id: &str,
        node: NodeId,
    ) -> Result<Self, QuorumError> {
        super::check_versions(io, data_dir).await?;
        let (mut journal, stored) = Journal::open(io, store, data_dir).await?;
        let memory = match stored {
            Some(memory) => memory,
            None => {
                let mut memory = Memory { disk: new_disk_id(io, node), ..Memory::default() };
                memory.format(cluster_id.to_owned(), &[(node, memory.disk)])?;
                journal.write_base(&mut memory).await?;
                memory
            }
        };
        if !memory.state.is_alone(memory.disk) || memory.state.index < memory.last() {
            journal.log.close().await?;
            return Err(QuorumError::NotAlone);
        }
        Ok(Self { journal, memory })
    }

    pub fn node_id(&self) -> NodeId {
        node_of(self.memory.disk)
    }

    pub fn image(&self) -> &Image {
        &self.memory.state.image
    }

    /// The image that `command` would give.
    pub fn preview(&self, command: &Command) -> Result<Image, MetadataError> {
        let mut image = self.image().clone();
        image.apply(command).map(|()| image)
    }

    pub async fn commit(&mut self, command: &Command) -> Result<(), QuorumError> {
        self.preview(command)?;
        let memory = &mut self.memory;
        let entry = Entry {
            index: memory.last() + 1,
            term: memory.hard_state.term,
            data: encode_commands(std::slice::from_ref(command)),
            ..Entry::default()
        };
        self.journal.write(std::slice::from_ref(&entry), &memory.hard_state).await?;
        memory.hard_state.commit = entry.index;
        memory.state.apply(&entry)??;
        memory.append(entry)?;
        self.journal.compact_if_due(memory).await
    }

    pub async fn close(&self) -> Result<(), QuorumError> {
        Ok(self.journal.log.close().await?)
    }
}
