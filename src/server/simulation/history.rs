//! What is known to be committed. Once anyone has seen a batch at an offset, it must be there for ever,
//! and nowhere else.

use std::collections::BTreeMap;

use super::PARTITIONS;
use crate::record::BatchHeader;
use crate::types::{LeaderEpoch, NodeId, Offset};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Witness {
    Acknowledgement,
    Consumer,
    /// Below its high watermark.
    Replica(NodeId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Sighting {
    /// No two batches are made with the same.
    timestamp: i64,
    crc: u32,
    next: Offset,
    /// A producer is not told.
    epoch: Option<LeaderEpoch>,
    witness: Witness,
}

#[derive(Debug, Default, PartialEq)]
pub struct History {
    partitions: [BTreeMap<Offset, Sighting>; PARTITIONS],
    /// Where each partition's last acknowledged batch starts.
    pub last_acknowledged: [Offset; PARTITIONS],
    /// What lies before this may have been deleted on request.
    pub start: [Offset; PARTITIONS],
    offsets_by_timestamp: BTreeMap<i64, Offset>,
}

impl History {
    pub fn observe(&mut self, partition: usize, batch: &BatchHeader, witness: Witness) {
        let (offset, known) = (batch.base_offset, &mut self.partitions[partition]);
        let epoch = (witness != Witness::Acknowledgement).then_some(batch.leader_epoch);
        let new = Sighting {
            timestamp: batch.base_timestamp,
            crc: batch.crc,
            next: batch.next_offset(),
            epoch,
            witness,
        };
        if let Some((&at, old)) = known.range(..new.next).next_back().filter(|(_, old)| old.next > offset) {
            let is_same = (at, old.timestamp, old.crc) == (offset, new.timestamp, new.crc)
                && old.epoch.zip(new.epoch).is_none_or(|(old, new)| old == new);
            assert!(
                is_same,
                "{LOST}: partition {partition} had {old:?} at {at}, and has {new:?} at {offset}"
            );
        }
        let first = *self.offsets_by_timestamp.entry(new.timestamp).or_insert(offset);
        assert!(
            first == offset,
            "{LOST}: partition {partition} had at {first} what it has at {offset}: {new:?}"
        );
        let kept = known.entry(offset).or_insert(new);
        kept.epoch = kept.epoch.or(epoch);
        if witness == Witness::Acknowledgement {
            self.last_acknowledged[partition] = offset;
        }
    }

    pub fn end(&self, partition: usize) -> Offset {
        self.partitions[partition].last_key_value().map_or(Offset(0), |(_, last)| last.next)
    }
}

/// Begins the message of every check on the safety of data.
pub const LOST: &str = "committed data was lost, moved or repeated";
