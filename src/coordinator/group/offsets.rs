//! One group's committed offsets, and those that wait for their transaction to end.

use std::collections::BTreeMap;

use super::TopicBinding;
use crate::protocol::types::{ProducerId, TopicPartition};

/// About what an offset takes beside its strings.
const OVERHEAD_BYTES: usize = 184;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub topic: TopicBinding,
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: String,
    /// In a request and in the log, both are times of day. Once taken, they are by the steady clock.
    pub commit_ms: i64,
    /// Old clients may choose their own retention.
    pub expire_ms: Option<i64>,
}

impl Committed {
    pub(super) fn move_back(&mut self, ms: i64) {
        self.commit_ms = self.commit_ms.saturating_sub(ms);
        self.expire_ms = self.expire_ms.map(|expire_ms| expire_ms.saturating_sub(ms));
    }
}

#[derive(Default)]
pub(super) struct Offsets {
    pub stable: BTreeMap<TopicPartition, Committed>,
    /// Oldest first. A commit voids the offsets before it in the log, as compaction will: they become `None`.
    pending: BTreeMap<TopicPartition, Vec<(ProducerId, Option<Committed>)>>,
    size_bytes: usize,
}

fn entry_bytes((topic, _): &TopicPartition, committed: Option<&Committed>) -> usize {
    OVERHEAD_BYTES + topic.len() + committed.map_or(0, |it| it.metadata.len())
}

impl Offsets {
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// One transaction at a time counts as replacing an offset, so that it can go on when memory is short.
    pub fn growth_by(&self, partition: &TopicPartition, new: &Committed, is_transactional: bool) -> usize {
        let old = self.stable.get(partition).filter(|_| !(is_transactional && self.is_pending(partition)));
        entry_bytes(partition, Some(new))
            .saturating_sub(old.map_or(0, |old| entry_bytes(partition, Some(old))))
    }

    fn bytes_of(&self, partition: &TopicPartition) -> usize {
        let pending = self.pending.get(partition).into_iter().flatten().map(|(_, it)| it.as_ref());
        pending.chain(self.stable.get(partition).map(Some)).map(|it| entry_bytes(partition, it)).sum()
    }

    /// `change` touches only `partition`.
    fn counting(&mut self, partition: &TopicPartition, change: impl FnOnce(&mut Self)) {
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
    pub fn all_of(&self, partition: &TopicPartition) -> impl Iterator<Item = &Committed> {
        let pending = self.pending.get(partition).into_iter().flatten().filter_map(|(_, it)| it.as_ref());
        pending.chain(self.stable.get(partition))
    }

    /// The stable offsets that no open transaction may replace.
    pub fn settled_mut(&mut self) -> impl Iterator<Item = (&TopicPartition, &mut Committed)> {
        self.stable.iter_mut().filter(|(partition, _)| !self.pending.contains_key(partition))
    }

    /// Those with a stable or a pending offset.
    pub fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.stable.keys().chain(self.pending.keys().filter(|partition| !self.stable.contains_key(partition)))
    }

    pub fn set(&mut self, partition: TopicPartition, committed: Option<Committed>) {
        self.counting(&partition, |Self { stable, pending, .. }| {
            pending.get_mut(&partition).into_iter().flatten().for_each(|(_, earlier)| *earlier = None);
            match committed {
                Some(committed) => drop(stable.insert(partition.clone(), committed)),
                None => drop((stable.remove(&partition), pending.remove(&partition))),
            }
        });
    }

    pub fn set_pending(&mut self, partition: TopicPartition, committed: Committed, producer: ProducerId) {
        self.counting(&partition, |Self { pending, .. }| {
            let waiting = pending.entry(partition.clone()).or_default();
            waiting.retain(|(other, _)| *other != producer);
            waiting.push((producer, Some(committed)));
        });
    }

    pub fn settle(&mut self, producer: ProducerId, is_commit: bool) {
        let places = self.pending.iter().filter_map(|(partition, waiting)| {
            waiting.iter().position(|(other, _)| *other == producer).map(|place| (partition.clone(), place))
        });
        for (partition, place) in places.collect::<Vec<_>>() {
            self.counting(&partition, |Self { stable, pending, .. }| {
                let waiting = pending.get_mut(&partition).expect("it was just found");
                if let (_, Some(committed)) = waiting.remove(place)
                    && is_commit
                {
                    waiting[..place].iter_mut().for_each(|(_, earlier)| *earlier = None);
                    stable.insert(partition.clone(), committed);
                }
                if waiting.is_empty() {
                    pending.remove(&partition);
                }
            });
        }
    }
}
