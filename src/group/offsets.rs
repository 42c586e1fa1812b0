//! One group's committed offsets, and those that wait for their transaction to end.

use std::collections::BTreeMap;

use crate::types::{ProducerId, TopicName, TopicPartition};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: String,
    pub commit_ms: i64,
    /// Old clients may choose their own retention.
    pub expire_ms: Option<i64>,
}

#[derive(Default)]
pub(super) struct Offsets {
    pub stable: BTreeMap<TopicPartition, Committed>,
    /// Oldest first. As compaction will, a commit takes the place of those before it in the log.
    pending: BTreeMap<TopicPartition, Vec<(ProducerId, Option<Committed>)>>,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.stable.is_empty() && self.pending.is_empty()
    }

    pub fn is_pending(&self, partition: &TopicPartition) -> bool {
        self.pending.contains_key(partition)
    }

    pub fn has_topic(&self, topic: &TopicName) -> bool {
        let partitions = (topic.clone(), i32::MIN)..=(topic.clone(), i32::MAX);
        self.stable.range(partitions.clone()).next().is_some()
            || self.pending.range(partitions).next().is_some()
    }

    /// Those with a stable or a pending offset.
    pub fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.stable.keys().chain(self.pending.keys().filter(|partition| !self.stable.contains_key(partition)))
    }

    pub fn set(&mut self, partition: TopicPartition, committed: Option<Committed>) {
        self.pending.get_mut(&partition).into_iter().flatten().for_each(|(_, earlier)| *earlier = None);
        match committed {
            Some(committed) => drop(self.stable.insert(partition, committed)),
            None => drop((self.stable.remove(&partition), self.pending.remove(&partition))),
        }
    }

    pub fn set_pending(&mut self, partition: TopicPartition, committed: Committed, producer: ProducerId) {
        let waiting = self.pending.entry(partition).or_default();
        waiting.retain(|(other, _)| *other != producer);
        waiting.push((producer, Some(committed)));
    }

    pub fn settle(&mut self, producer: ProducerId, is_commit: bool) {
        self.pending.retain(|partition, waiting| {
            if let Some(place) = waiting.iter().position(|(other, _)| *other == producer)
                && let (_, Some(committed)) = waiting.remove(place)
                && is_commit
            {
                waiting[..place].iter_mut().for_each(|(_, earlier)| *earlier = None);
                self.stable.insert(partition.clone(), committed);
            }
            !waiting.is_empty()
        });
    }
}
