//! The checker: it records what is committed and what applications were told, and panics at a contradiction. Once
//! anyone has seen a batch at an offset, the batch must stay at that offset and appear at no other.
//!
//! Only an operator ends that guarantee, by deleting the topic or by forcing an unclean election after the last copy
//! was lost. An *era* is the part of a partition's life between two such events. Requests do not name an era, so a
//! response is checked only if the era did not change between the request and the response.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::{COMPACTED_TOPIC, DEAD_LETTER_TOPIC, TopicPartition};
use crate::protocol::record::BatchHeader;
use crate::protocol::types::{LeaderEpoch, NodeId, Offset, TopicId};

/// The prefixes of the failure messages, one for each kind of check. Tests use them to tell which check failed.
pub const DATA_LOST: &str = "committed data was lost, moved or repeated";
pub const DELIVERY_MISSING: &str = "a record that was reported as delivered is missing or out of order";
pub const TRANSACTION_TORN: &str = "a transaction is neither whole nor absent";
pub const RECORD_SKIPPED: &str = "a group skipped a record";
pub const WRONG_LAST_VALUE: &str = "a compacted topic does not give the last value of each key";
pub const JOB_LOST: &str = "a job ended neither accepted nor as a dead letter";
pub const JOB_REPEATED: &str = "a job came back although it was finished, or its deliveries were miscounted";
pub const JOB_SHARED: &str = "two workers held a job at once";
pub const JOB_EARLY: &str = "a job came before it was due";
pub const SCHEMA_CHANGED: &str = "a registered schema is gone, or has another id or version";
pub const RESTORE_FAILED: &str = "a restore point that is kept cannot be restored and read";
pub const STALE_LEADER: &str = "a leader that had been replaced went on serving";
pub const MAJORITY_STALLED: &str = "one node's failure stalled a healthy majority";
pub const REPLICA_NOT_REJOINED: &str = "a replica did not rejoin under load";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Observer {
    Acknowledgement,
    Consumer,
    /// The batch was below this replica's high watermark.
    Replica(NodeId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct ObservedBatch {
    /// Unique to each batch that a client produced. `None` for control batches and batches that compaction emptied.
    timestamp: Option<i64>,
    is_empty: bool,
    /// `None` in a compacted topic, because compaction changes the CRC.
    crc: Option<u32>,
    next: Offset,
    /// `None` if only a producer has seen the batch, because a Produce response has no leader epoch.
    epoch: Option<LeaderEpoch>,
    observer: Observer,
}

/// Unique among all partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EraId(usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EraEnd {
    Deleted(TopicId),
    /// The operator is requesting an unclean election.
    UncleanElectionRequested,
    /// The unclean election has happened. Holds the leader epoch in which the partition had no leader.
    UncleanElectionDone(TopicId, LeaderEpoch),
}

#[derive(Debug, PartialEq)]
pub struct Era {
    pub id: EraId,
    partition: TopicPartition,
    /// Records before this offset may have been removed by DeleteRecords.
    pub start: Offset,
    /// Set if the era began with an unclean election, which discarded the data of this and earlier leader epochs.
    pub discarded_epoch: Option<LeaderEpoch>,
    observed: BTreeMap<Offset, ObservedBatch>,
    offsets_by_timestamp: BTreeMap<i64, Offset>,
    /// The delivered batches as (producer, timestamp), which sorts them in the order in which each producer sent them.
    delivered: BTreeSet<(i64, i64)>,
}

impl Era {
    pub fn observe(&mut self, batch: &BatchHeader, observer: Observer) {
        let (offset, partition) = (batch.base_offset, self.partition);
        let new = ObservedBatch {
            timestamp: (batch.record_count > 0
                && !batch.is_control()
                && partition.topic != DEAD_LETTER_TOPIC)
                .then_some(batch.max_timestamp),
            is_empty: batch.record_count == 0,
            crc: (!self.is_compacted()).then_some(batch.crc),
            next: batch.next_offset(),
            epoch: (observer != Observer::Acknowledgement).then_some(batch.leader_epoch),
            observer,
        };
        let overlapping = self.observed.range(..new.next).next_back().filter(|(_, old)| old.next > offset);
        if let Some((&at, old)) = overlapping {
            let is_same = (at, old.next, old.crc) == (offset, new.next, new.crc)
                && old.timestamp.zip(new.timestamp).is_none_or(|(old, new)| old == new)
                && old.epoch.zip(new.epoch).is_none_or(|(old, new)| old == new);
            assert!(is_same, "{DATA_LOST}: {partition} had {old:?} at {at}, and has {new:?} at {offset}");
        }
        if let Some(timestamp) = new.timestamp {
            let first = *self.offsets_by_timestamp.entry(timestamp).or_insert(offset);
            assert!(
                first == offset,
                "{DATA_LOST}: {partition} had at {first} what it has at {offset}: {new:?}"
            );
        }
        let kept = self.observed.entry(offset).or_insert(new);
        kept.epoch = kept.epoch.or(new.epoch);
    }

    /// Like `observe`, for a reader that expects the next batch at `position`.
    pub fn observe_next(&mut self, position: Offset, batch: &BatchHeader, observer: Observer) {
        let found = batch.base_offset;
        let may_skip = found > position
            && (self.is_compacted()
                || self.discarded_epoch.is_some()
                    && self.observed.range(position..found).all(|(_, it)| it.is_empty));
        let partition = self.partition;
        assert!(
            found == position || may_skip,
            "{DATA_LOST}: {partition} has {found} after {position}: {observer:?}"
        );
        self.observe(batch, observer);
    }

    fn is_compacted(&self) -> bool {
        self.partition.topic == COMPACTED_TOPIC
    }

    pub fn end(&self) -> Offset {
        self.observed.last_key_value().map_or(Offset(0), |(_, last)| last.next)
    }

    /// Records that `producer` reported the batch as delivered to its application.
    pub fn note_delivery(&mut self, producer: i64, timestamp: i64) {
        self.delivered.insert((producer, timestamp));
    }

    /// Checks that every delivered batch is in the log, in order. Call this after the whole log has been read.
    pub fn check_deliveries(&self) {
        let (partition, mut last) = (self.partition, None);
        for &(producer, timestamp) in &self.delivered {
            let Some(&offset) = self.offsets_by_timestamp.get(&timestamp) else {
                assert!(
                    self.is_compacted(),
                    "{DELIVERY_MISSING}: {partition} lacks {timestamp} of producer {producer}"
                );
                continue;
            };
            assert!(
                last < Some((producer, offset)),
                "{DELIVERY_MISSING}: {partition} has {timestamp} of producer {producer} at {offset}, before {last:?}"
            );
            last = Some((producer, offset));
        }
    }

    /// The offset and timestamp of each batch that a reader must see. Call this after the whole log has been read.
    pub fn required_batches(&self) -> impl Iterator<Item = (Offset, i64)> {
        let kept = self.observed.range(self.start..).filter(|(_, it)| it.epoch > self.discarded_epoch);
        kept.filter_map(|(&offset, it)| Some((offset, it.timestamp?)))
    }
}

/// A response from a node to a request that was sent after another node had replaced it as the leader.
#[derive(Debug, PartialEq)]
pub struct StaleLeaderResponse {
    pub partition: TopicPartition,
    pub era: EraId,
    pub node: NodeId,
    /// The image version from [`History::replaced_leaders`].
    pub since: u64,
    pub what: &'static str,
}

#[derive(Debug, Default, PartialEq)]
pub struct History {
    eras: BTreeMap<TopicPartition, Era>,
    eras_begun: usize,
    deleted: Vec<TopicPartition>,
    /// The partitions that are between two eras, each with its log start offset.
    pub endings: BTreeMap<TopicPartition, (EraEnd, Offset)>,
    /// The timestamps of the batches that a producer may still send again.
    pub undelivered: BTreeSet<i64>,
    /// For each partition, the fenced nodes that another leader has replaced, with the image version that showed it.
    pub replaced_leaders: BTreeMap<(EraId, NodeId), u64>,
    /// Checked against the next image, which may show that the node had become the leader again.
    pub stale_responses: Vec<StaleLeaderResponse>,
}

impl History {
    pub fn begin_era(&mut self, partition: TopicPartition) {
        let (start, discarded_epoch) = match self.endings.remove(&partition) {
            Some((EraEnd::UncleanElectionDone(_, epoch), start)) => (start, Some(epoch)),
            _ => (Offset(0), None),
        };
        self.eras_begun += 1;
        let era = Era {
            id: EraId(self.eras_begun),
            partition,
            start,
            discarded_epoch,
            observed: BTreeMap::new(),
            offsets_by_timestamp: BTreeMap::new(),
            delivered: BTreeSet::new(),
        };
        self.eras.insert(partition, era);
    }

    pub fn end_era(&mut self, partition: TopicPartition, ending: EraEnd) {
        self.deleted.extend(matches!(ending, EraEnd::Deleted(_)).then_some(partition));
        self.endings.insert(partition, (ending, self.start(partition)));
        self.eras.remove(&partition);
    }

    pub fn deletions(&self, partition: TopicPartition) -> usize {
        self.deleted.iter().filter(|each| **each == partition).count()
    }

    /// Like [`Era::start`], but also valid between two eras.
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

    /// The current era, if it is still the era `since` in which a request was sent.
    pub fn unchanged_era(&mut self, partition: TopicPartition, since: Option<EraId>) -> Option<&mut Era> {
        self.eras.get_mut(&partition).filter(|era| Some(era.id) == since)
    }

    pub fn eras(&self) -> impl Iterator<Item = &Era> {
        self.eras.values()
    }

    /// Returns the offset up to which records may be deleted: everything seen so far, up to the first batch that may
    /// still be retried. A replica rebuilt from the log start can recognize a retry only if it has the original batch.
    pub fn allow_deletion(&mut self, partition: TopicPartition) -> Option<Offset> {
        let era = self.eras.get_mut(&partition)?;
        while let Some(first) = era.observed.get(&era.start)
            && first.timestamp.is_none_or(|timestamp| !self.undelivered.contains(&timestamp))
        {
            era.start = first.next;
        }
        Some(era.start)
    }
}
