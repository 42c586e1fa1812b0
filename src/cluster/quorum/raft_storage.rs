//! The in-memory copy of the metadata log, which raft-rs reads through its `Storage` trait.

use std::collections::BTreeSet;

use raft::eraftpb::{Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::QuorumError;
use super::applied_state::{AppliedState, DiskId};
use crate::cluster::metadata::{Image, MetadataCommand};
use crate::protocol::types::NodeId;

#[derive(Default)]
pub struct RaftStorage {
    pub disk: DiskId,
    pub hard_state: HardState,
    /// The index and term of the entry before the first in `entries`.
    pub base: (u64, u64),
    pub entries: Vec<Entry>,
    pub state: AppliedState,
}

impl RaftStorage {
    pub fn is_empty(&self) -> bool {
        self.state.index == 0
    }

    pub fn last_entry_index(&self) -> u64 {
        self.base.0 + self.entries.len() as u64
    }

    pub fn entries_after(&self, index: u64) -> &[Entry] {
        &self.entries[(index - self.base.0) as usize..]
    }

    /// Bootstraps a cluster. The first entry exists only as a snapshot, so every other member starts from a
    /// snapshot.
    pub fn format(&mut self, cluster_id: String, voters: &[(NodeId, DiskId)]) -> Result<(), QuorumError> {
        let (nodes, voters) = voters.iter().copied().unzip();
        let mut image = Image::default();
        image.apply(&MetadataCommand::Format { cluster_id, voters: nodes })?;
        self.start_from(image, voters);
        Ok(())
    }

    pub fn start_from(&mut self, image: Image, voters: BTreeSet<DiskId>) {
        self.restore(AppliedState { index: 1, term: 1, image, voters, ..AppliedState::default() });
        (self.hard_state.term, self.hard_state.commit) = (self.hard_state.term.max(1), 1);
    }

    pub fn restore(&mut self, state: AppliedState) {
        (self.base, self.entries, self.state) = ((state.index, state.term), Vec::new(), state);
    }

    /// Replaces the entry with this index, and drops all after it.
    pub fn append(&mut self, entry: Entry) -> Result<(), QuorumError> {
        if !(self.base.0 + 1..=self.last_entry_index() + 1).contains(&entry.index) {
            return Err(QuorumError::Unreadable(format!(
                "entry {} follows entry {}",
                entry.index,
                self.last_entry_index()
            )));
        }
        self.entries.truncate((entry.index - self.base.0 - 1) as usize);
        self.entries.push(entry);
        Ok(())
    }

    pub fn drop_applied_entries(&mut self) {
        self.entries.drain(..(self.state.index - self.base.0) as usize);
        self.base = (self.state.index, self.state.term);
    }
}

impl raft::Storage for RaftStorage {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.hard_state.clone(), self.state.conf_state()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.base.0 {
            return Err(StorageError::Compacted.into());
        }
        let mut entries = self.entries_after(low - 1)[..(high - low) as usize].to_vec();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.base.0).ok_or(StorageError::Compacted)? {
            0 => Ok(self.base.1),
            distance => Ok(self.entries.get(distance as usize - 1).ok_or(StorageError::Unavailable)?.term),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last_entry_index())
    }

    /// Built on each call, since a new member accepts only a snapshot that lists it.
    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        Ok(self.state.snapshot())
    }
}
