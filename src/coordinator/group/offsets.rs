//! One group's committed offsets, and the pending offsets of its open transactions.

use std::collections::BTreeMap;

use crate::protocol::types::{ProducerId, TopicId, TopicPartition};

/// The approximate size of an offset without its strings.
const OVERHEAD_BYTES: usize = 184;

/// Which topic id a committed offset belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicBinding {
    /// The offset's record holds the id.
    Stored(TopicId),
    /// The record has no id, so the offset is bound to the topic that had its name when the log was loaded.
    Assumed(TopicId),
    /// The record has no id, and no topic had its name when the log was loaded. An import may still add that
    /// topic.
    Missing,
}

impl TopicBinding {
    pub(super) fn id(self) -> Option<TopicId> {
        match self {
            Self::Stored(id) | Self::Assumed(id) => Some(id),
            Self::Missing => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommittedOffset {
    pub topic: TopicBinding,
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: String,
    /// This and `expire_ms` are wall-clock times in a request and in the log. The coordinator converts them
    /// to its steady clock.
    pub commit_ms: i64,
    /// Old clients may choose their own retention.
    pub expire_ms: Option<i64>,
}

impl CommittedOffset {
    pub(super) fn shift_times_back(&mut self, ms: i64) {
        self.commit_ms = self.commit_ms.saturating_sub(ms);
        self.expire_ms = self.expire_ms.map(|expire_ms| expire_ms.saturating_sub(ms));
    }
}

#[derive(Default)]
pub(super) struct GroupOffsets {
    pub stable: BTreeMap<TopicPartition, CommittedOffset>,
    /// Offsets of open transactions, oldest first. A commit supersedes the offsets before it in the log, as
    /// compaction will, and they become `None`.
    pending: BTreeMap<TopicPartition, Vec<(ProducerId, Option<CommittedOffset>)>>,
    size_bytes: usize,
}

fn entry_bytes((topic, _): &TopicPartition, committed: Option<&CommittedOffset>) -> usize {
    OVERHEAD_BYTES + topic.len() + committed.map_or(0, |it| it.metadata.len())
}

/// What offsets of this size count for in a group. Each one's record repeats the group's id, and they may all be
/// written at once.
pub fn charged_bytes(group: &str, size_bytes: usize) -> usize {
    size_bytes * (1 + group.len() / OVERHEAD_BYTES)
}

impl GroupOffsets {
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// How many bytes a commit adds. The first transaction on a partition counts as replacing the stable
    /// offset, so that it can proceed when memory is short.
    pub fn growth_by(
        &self,
        partition: &TopicPartition,
        new: &CommittedOffset,
        is_transactional: bool,
    ) -> usize {
        let old = self.stable.get(partition).filter(|_| !(is_transactional && self.is_pending(partition)));
        entry_bytes(partition, Some(new))
            .saturating_sub(old.map_or(0, |old| entry_bytes(partition, Some(old))))
    }

    fn bytes_of(&self, partition: &TopicPartition) -> usize {
        let pending = self.pending.get(partition).into_iter().flatten().map(|(_, it)| it.as_ref());
        pending.chain(self.stable.get(partition).map(Some)).map(|it| entry_bytes(partition, it)).sum()
    }

    /// Runs `change` and updates `size_bytes`. `change` must touch only `partition`.
    fn with_size_update(&mut self, partition: &TopicPartition, change: impl FnOnce(&mut Self)) {
        self.size_bytes -= self.bytes_of(partition);
        change(self);
        self.size_bytes += self.bytes_of(partition);
    }

    pub fn is_empty(&self) -> bool {
        self.stable.is_empty() && self.pending.is_empty()
    }

    pub fn is_pending(&self, partition: &TopicPartition) -> bool {
        self.pending.contains_key(partition)
    }

    /// The stable offset and the pending ones.
    pub fn all_of(&self, partition: &TopicPartition) -> impl Iterator<Item = &CommittedOffset> {
        let pending = self.pending.get(partition).into_iter().flatten().filter_map(|(_, it)| it.as_ref());
        pending.chain(self.stable.get(partition))
    }

    /// The stable offsets that no open transaction may replace.
    pub fn stable_without_pending_mut(
        &mut self,
    ) -> impl Iterator<Item = (&TopicPartition, &mut CommittedOffset)> {
        self.stable.iter_mut().filter(|(partition, _)| !self.pending.contains_key(partition))
    }

    /// The partitions that have a stable or a pending offset.
    pub fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.stable.keys().chain(self.pending.keys().filter(|partition| !self.stable.contains_key(partition)))
    }

    pub fn set(&mut self, partition: TopicPartition, committed: Option<CommittedOffset>) {
        self.with_size_update(&partition, |Self { stable, pending, .. }| {
            pending.get_mut(&partition).into_iter().flatten().for_each(|(_, earlier)| *earlier = None);
            match committed {
                Some(committed) => drop(stable.insert(partition.clone(), committed)),
                None => drop((stable.remove(&partition), pending.remove(&partition))),
            }
        });
    }

    pub fn set_pending(
        &mut self,
        partition: TopicPartition,
        committed: CommittedOffset,
        producer: ProducerId,
    ) {
        self.with_size_update(&partition, |Self { pending, .. }| {
            let waiting = pending.entry(partition.clone()).or_default();
            waiting.retain(|(other, _)| *other != producer);
            waiting.push((producer, Some(committed)));
        });
    }

    pub fn complete_transaction(&mut self, producer: ProducerId, is_commit: bool) {
        let found = self.pending.iter().filter_map(|(partition, waiting)| {
            waiting.iter().position(|(other, _)| *other == producer).map(|index| (partition.clone(), index))
        });
        for (partition, index) in found.collect::<Vec<_>>() {
            self.with_size_update(&partition, |Self { stable, pending, .. }| {
                let waiting = pending.get_mut(&partition).expect("it was just found");
                if let (_, Some(committed)) = waiting.remove(index)
                    && is_commit
                {
                    waiting[..index].iter_mut().for_each(|(_, earlier)| *earlier = None);
                    stable.insert(partition.clone(), committed);
                }
                if waiting.is_empty() {
                    pending.remove(&partition);
                }
            });
        }
    }
}
