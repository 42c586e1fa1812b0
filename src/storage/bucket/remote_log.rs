//! What the bucket has of one partition.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::history::History;
use super::names::{ObjectId, ObjectKind, shared_name};
use super::object_part::{Digest, ObjectPart};
use crate::protocol::types::{LeaderEpoch, Offset, PartitionKey};

/// The order of the fields is the stored format, as in all the types that it holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RemoteLog {
    /// Drawn by the leader that made the last change. With `revision`, it tells this version from any other.
    pub author: u64,
    pub revision: u64,
    /// The log start offset.
    pub start: Offset,
    pub history: History,
    /// Replicas have a gap before this, where the history has the records that an unclean election gave up.
    pub overrides_before: Offset,
    /// A restore downloads these offsets.
    pub tail_offsets: Range<Offset>,
    /// In order. The first may start before `tail_offsets` do.
    pub tail: Vec<TailPiece>,
    /// Each leader epoch with its first offset.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
}

/// Whole batches, in an object of their own or in a shared one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TailPiece {
    pub offsets: Range<Offset>,
    pub object: ObjectId,
    /// `None` in an object of its own.
    pub shared_position: Option<u64>,
    pub digest: Digest,
    pub uploaded_ms: i64,
}

impl TailPiece {
    pub fn part(&self, key: PartitionKey) -> ObjectPart {
        let name = match self.shared_position {
            Some(_) => shared_name(self.object),
            None => ObjectKind::Log.name(key, self.offsets.start, self.object),
        };
        ObjectPart {
            name,
            position: self.shared_position.unwrap_or(0),
            digest: self.digest,
            holds_batches: true,
        }
    }
}

impl RemoteLog {
    pub fn version(&self) -> (u64, u64) {
        (self.author, self.revision)
    }

    /// The history has every offset from `start` up to this.
    pub fn history_end(&self) -> Offset {
        self.history.end().max(self.start)
    }

    /// A restore would get the offsets before this.
    pub fn end(&self) -> Offset {
        self.tail_offsets.end.max(self.history_end())
    }

    /// The epoch of the last record before `end`.
    pub fn epoch_before(&self, end: Offset) -> Option<LeaderEpoch> {
        self.epochs.iter().rfind(|(_, start)| *start < end).map(|(epoch, _)| *epoch)
    }

    /// Takes the epochs of `offsets` from `local`, which has all of a replica's, and forgets any later ones.
    pub fn set_epochs(&mut self, offsets: Range<Offset>, local: &[(LeaderEpoch, Offset)]) {
        self.epochs.retain(|(_, start)| *start < offsets.start);
        let first = local.partition_point(|(_, start)| *start <= offsets.start).saturating_sub(1);
        for &(epoch, start) in local[first..].iter().take_while(|(_, start)| *start < offsets.end) {
            if self.epochs.last().is_none_or(|(last, _)| *last < epoch) && !offsets.is_empty() {
                self.epochs.push((epoch, start.max(offsets.start)));
            }
        }
    }

    pub fn advance_start(&mut self, start: Offset) {
        self.start = self.start.max(start);
        self.history.drop_before(self.start);
        self.epochs.drain(..self.epochs.partition_point(|(_, first)| *first < self.start).saturating_sub(1));
        self.advance_tail_start(self.start);
    }

    pub fn advance_tail_start(&mut self, start: Offset) {
        let start = self.tail_offsets.start.max(start);
        self.tail_offsets = start..self.tail_offsets.end.max(start);
        self.tail.retain(|piece| piece.offsets.end > start);
    }

    pub fn restart_tail(&mut self, at: Offset) {
        (self.tail, self.tail_offsets) = (Vec::new(), at..at);
    }
}
