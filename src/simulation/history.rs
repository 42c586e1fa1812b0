//! What is known to be committed, and what applications were told. Once anyone has seen a batch at an
//! offset, it must be there for ever, and nowhere else.
//!
//! Only an operator ends that promise, by deleting a topic or by giving up a partition whose last copy is gone.
//! The partition then begins a new era. Requests name a topic and not its era, so an answer is judged if one
//! era lasted from the question to the answer.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::TopicPartition;
use super::table;
use crate::protocol::record::BatchHeader;
use crate::protocol::types::{LeaderEpoch, NodeId, Offset, TopicId};

/// Each of these begins the messages of one kind of check, by which a test tells what caught its bug.
pub const LOST: &str = "committed data was lost, moved or repeated";
pub const UNSTORED: &str = "a record that was reported delivered is not in its place";
pub const SKIPPED: &str = "a group skipped a record";
pub const REVIVED: &str = "a compacted topic does not give the last value of each key";
pub const DEPOSED: &str = "a leader that had been replaced went on serving";
pub const STALLED: &str = "one node's trouble held up a healthy majority";
pub const LEFT_OUT: &str = "a replica did not rejoin under load";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Witness {
    Acknowledgement,
    Consumer,
    /// Below its high watermark.
    Replica(NodeId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Sighting {
    /// No two batches of clients are made with the same. The broker's own, and emptied ones, have none.
    timestamp: Option<i64>,
    /// Compaction changes it.
    crc: Option<u32>,
    next: Offset,
    /// A producer is not told.
    epoch: Option<LeaderEpoch>,
    witness: Witness,
}

/// Unique among all partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EraId(usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Deleted(TopicId),
    /// The operator is asking for an unclean election.
    GivingUp,
    /// With the epoch in which it had no leader.
    GivenUp(TopicId, LeaderEpoch),
}

#[derive(Debug, PartialEq)]
pub struct Era {
    pub id: EraId,
    partition: TopicPartition,
    /// What lies before this may have been deleted on request.
    pub start: Offset,
    /// The era began when the data of this epoch and earlier ones was given up.
    pub given_up: Option<LeaderEpoch>,
    sightings: BTreeMap<Offset, Sighting>,
    offsets_by_timestamp: BTreeMap<i64, Offset>,
    /// Each producer's batches, in the order in which its application wrote them.
    delivered: BTreeSet<(i64, i64)>,
}

impl Era {
    pub fn observe(&mut self, batch: &BatchHeader, witness: Witness) {
        let (offset, partition) = (batch.base_offset, self.partition);
        let new = Sighting {
            timestamp: (batch.record_count > 0 && !batch.is_control()).then_some(batch.max_timestamp),
            crc: (!self.is_compacted()).then_some(batch.crc),
            next: batch.next_offset(),
            epoch: (witness != Witness::Acknowledgement).then_some(batch.leader_epoch),
            witness,
        };
        let overlapping = self.sightings.range(..new.next).next_back().filter(|(_, old)| old.next > offset);
        if let Some((&at, old)) = overlapping {
            let is_same = (at, old.next, old.crc) == (offset, new.next, new.crc)
                && old.timestamp.zip(new.timestamp).is_none_or(|(old, new)| old == new)
                && old.epoch.zip(new.epoch).is_none_or(|(old, new)| old == new);
            assert!(is_same, "{LOST}: {partition} had {old:?} at {at}, and has {new:?} at {offset}");
        }
        if let Some(timestamp) = new.timestamp {
            let first = *self.offsets_by_timestamp.entry(timestamp).or_insert(offset);
            assert!(first == offset, "{LOST}: {partition} had at {first} what it has at {offset}: {new:?}");
        }
        let kept = self.sightings.entry(offset).or_insert(new);
        kept.epoch = kept.epoch.or(new.epoch);
    }

    /// For one who reads on from `position`.
    pub fn observe_next(&mut self, position: Offset, batch: &BatchHeader, witness: Witness) {
        let found = batch.base_offset;
        let may_leap = found > position
            && (self.is_compacted()
                || self.given_up.is_some() && self.sightings.range(position..found).next().is_none());
        let partition = self.partition;
        assert!(
            found == position || may_leap,
            "{LOST}: {partition} has {found} after {position}: {witness:?}"
        );
        self.observe(batch, witness);
    }

    fn is_compacted(&self) -> bool {
        self.partition.topic == table::TOPIC
    }

    pub fn end(&self) -> Offset {
        self.sightings.last_key_value().map_or(Offset(0), |(_, last)| last.next)
    }

    /// The application of `producer` was told that the batch is stored.
    pub fn note_delivery(&mut self, producer: i64, timestamp: i64) {
        self.delivered.insert((producer, timestamp));
    }

    /// Call it once the whole log has been read.
    pub fn check_deliveries(&self) {
        let (partition, mut last) = (self.partition, None);
        for &(producer, timestamp) in &self.delivered {
            let Some(&offset) = self.offsets_by_timestamp.get(&timestamp) else {
                assert!(
                    self.is_compacted(),
                    "{UNSTORED}: {partition} lacks {timestamp} of producer {producer}"
                );
                continue;
            };
            assert!(
                last < Some((producer, offset)),
                "{UNSTORED}: {partition} has {timestamp} of producer {producer} at {offset}, before {last:?}"
            );
            last = Some((producer, offset));
        }
    }

    /// The batches that no reader may miss, with their timestamps. Call it once the whole log has been read.
    pub fn due(&self) -> impl Iterator<Item = (Offset, i64)> {
        let kept = self.sightings.range(self.start..).filter(|(_, it)| it.epoch > self.given_up);
        kept.filter_map(|(&offset, it)| Some((offset, it.timestamp?)))
    }
}

/// A node's answer to a question that was put after another had taken over from it.
#[derive(Debug, PartialEq)]
pub struct Usurpation {
    pub partition: TopicPartition,
    pub era: EraId,
    pub node: NodeId,
    /// As in [`History::deposed`].
    pub since: u64,
    pub what: &'static str,
}

#[derive(Debug, Default, PartialEq)]
pub struct History {
    eras: BTreeMap<TopicPartition, Era>,
    eras_begun: usize,
    deleted: Vec<TopicPartition>,
    /// The partitions between two eras, each with its start.
    pub endings: BTreeMap<TopicPartition, (Ending, Offset)>,
    /// The timestamps of the batches that a producer may still send again.
    pub unsettled: BTreeSet<i64>,
    /// The fenced nodes, for each partition that another leads, with the version of the image that showed it.
    pub deposed: BTreeMap<(EraId, NodeId), u64>,
    /// To be judged by the next image, which may show that the node leads again.
    pub usurpations: Vec<Usurpation>,
}

impl History {
    pub fn begin_era(&mut self, partition: TopicPartition) {
        let (start, given_up) = match self.endings.remove(&partition) {
            Some((Ending::GivenUp(_, epoch), start)) => (start, Some(epoch)),
            _ => (Offset(0), None),
        };
        self.eras_begun += 1;
        let era = Era {
            id: EraId(self.eras_begun),
            partition,
            start,
            given_up,
            sightings: BTreeMap::new(),
            offsets_by_timestamp: BTreeMap::new(),
            delivered: BTreeSet::new(),
        };
        self.eras.insert(partition, era);
    }

    pub fn end_era(&mut self, partition: TopicPartition, ending: Ending) {
        self.deleted.extend(matches!(ending, Ending::Deleted(_)).then_some(partition));
        self.endings.insert(partition, (ending, self.start(partition)));
        self.eras.remove(&partition);
    }

    pub fn deletions(&self, partition: TopicPartition) -> usize {
        self.deleted.iter().filter(|each| **each == partition).count()
    }

    /// As [`Era::start`], and also between two eras.
    pub fn start(&self, partition: TopicPartition) -> Offset {
        let ended = || self.endings.get(&partition).map_or(Offset(0), |(_, start)| *start);
        self.era(partition).map_or_else(ended, |era| era.start)
    }

    pub fn era(&self, partition: TopicPartition) -> Option<&Era> {
        self.eras.get(&partition)
    }

    pub fn era_id(&self, partition: TopicPartition) -> Option<EraId> {
        self.era(partition).map(|era| era.id)
    }

    /// The present era, if it is the one in which a question was put.
    pub fn lasting(&mut self, partition: TopicPartition, since: Option<EraId>) -> Option<&mut Era> {
        self.eras.get_mut(&partition).filter(|era| Some(era.id) == since)
    }

    pub fn eras(&self) -> impl Iterator<Item = &Era> {
        self.eras.values()
    }

    /// Allows the deletion of all that has been seen, up to the first batch that may yet be retried: a
    /// replica that begins at the log's start knows a retry only by the batch itself.
    pub fn allow_deletion(&mut self, partition: TopicPartition) -> Option<Offset> {
        let era = self.eras.get_mut(&partition)?;
        while let Some(first) = era.sightings.get(&era.start)
            && first.timestamp.is_none_or(|timestamp| !self.unsettled.contains(&timestamp))
        {
            era.start = first.next;
        }
        Some(era.start)
    }
}
