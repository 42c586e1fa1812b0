//! The result of applying the committed entries: the metadata image and the quorum's members.

use std::collections::BTreeSet;

use bytes::Bytes;
use protobuf::Message as _;
use raft::eraftpb::{ConfChange, ConfChangeType, ConfState, Entry, EntryType, Snapshot};

use super::QuorumError;
use crate::cluster::metadata::{Image, MetadataCommand, MetadataError};
use crate::protocol::types::NodeId;
use crate::runtime::io::Io;

/// A data directory's id in Raft: its node's id, then 32 random bits. A wiped node is a new member.
pub type DiskId = u64;

pub fn new_disk_id(io: &Io, node: NodeId) -> DiskId {
    u64::from(node.0.cast_unsigned()) << 32 | u64::from((io.random() as u32).max(1))
}

pub fn node_of(disk: DiskId) -> NodeId {
    NodeId((disk >> 32) as i32)
}

/// An entry's data: a command on each line.
pub fn encode_commands(commands: &[MetadataCommand]) -> Bytes {
    commands.iter().map(MetadataCommand::encode).collect::<Vec<_>>().join(&b'\n').into()
}

pub fn membership_change(entry: &Entry) -> Result<Option<ConfChange>, QuorumError> {
    let is_change = entry.entry_type == EntryType::EntryConfChange;
    is_change.then(|| ConfChange::parse_from_bytes(&entry.data)).transpose().map_err(QuorumError::unreadable)
}

#[derive(Default)]
pub struct AppliedState {
    /// The index of the last applied entry, or 0 until the node has joined a cluster.
    pub index: u64,
    pub term: u64,
    pub image: Image,
    pub voters: BTreeSet<DiskId>,
    pub learners: BTreeSet<DiskId>,
}

impl AppliedState {
    pub fn from_snapshot(snapshot: &Snapshot) -> Result<Self, QuorumError> {
        let metadata = snapshot.get_metadata();
        Ok(Self {
            index: metadata.index,
            term: metadata.term,
            image: Image::decode(&snapshot.data).map_err(QuorumError::unreadable)?,
            voters: metadata.get_conf_state().voters.iter().copied().collect(),
            learners: metadata.get_conf_state().learners.iter().copied().collect(),
        })
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot { data: self.image.encode().into(), ..Snapshot::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (self.index, self.term);
        metadata.set_conf_state(self.conf_state());
        snapshot
    }

    pub fn conf_state(&self) -> ConfState {
        ConfState::from((self.voters.iter().copied(), self.learners.iter().copied()))
    }

    pub fn members(&self) -> impl Iterator<Item = DiskId> {
        self.voters.union(&self.learners).copied()
    }

    pub fn is_sole_voter(&self, disk: DiskId) -> bool {
        self.voters.iter().eq([&disk])
    }

    pub fn is_alone(&self, disk: DiskId) -> bool {
        self.is_sole_voter(disk) && self.learners.is_empty()
    }

    /// The inner error means that a command was invalid. The whole entry then changes nothing, on every node
    /// alike.
    pub fn apply(&mut self, entry: &Entry) -> Result<Result<(), MetadataError>, QuorumError> {
        (self.index, self.term) = (entry.index, entry.term);
        if let Some(ConfChange { change_type, node_id: disk, .. }) = membership_change(entry)? {
            self.voters.remove(&disk);
            self.learners.remove(&disk);
            match change_type {
                ConfChangeType::AddNode => self.voters.insert(disk),
                ConfChangeType::AddLearnerNode => self.learners.insert(disk),
                ConfChangeType::RemoveNode => false,
            };
            return Ok(Ok(()));
        }
        let lines = entry.data.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        let commands: Vec<_> =
            lines.map(MetadataCommand::decode).collect::<Result<_, _>>().map_err(QuorumError::unreadable)?;
        let mut image = self.image.clone();
        Ok(commands.iter().try_for_each(|command| image.apply(command)).map(|()| self.image = image))
    }
}
