//! Binding offsets to their topic's id, so that a topic which is made again under the same name starts without any.
//!
//! A coordinator's metadata is never older than that of its predecessors, and it takes a commit only for a topic
//! that it knows. So an offset whose name has another id belongs to a deleted topic. Such an offset is hidden at
//! once, which needs no write, and removed once the deletion is on record.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::{Committed, Groups, records};
use crate::cluster::metadata::Image;
use crate::coordinator::state_machine::Step;
use crate::protocol::types::{ErrorCode, TopicId, TopicName, TopicPartition};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicBinding {
    Stored(TopicId),
    /// Its record has no id, so it goes with the topic that had its name at the load.
    Assumed(TopicId),
    /// Its record has no id, and no topic had its name at the load. An import may yet bring that.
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

#[derive(Default)]
pub(super) struct Topics {
    image: Image,
    /// What offsets are bound to, so that a change of the metadata need not look at every group.
    watched: BTreeMap<TopicName, BTreeSet<TopicBinding>>,
    #[cfg(test)]
    pub ignores_stored_ids: bool,
}

impl Topics {
    /// For an offset that is loaded.
    pub fn binding_for(&self, name: &TopicName, stored: Option<TopicId>) -> TopicBinding {
        #[cfg(test)]
        let stored = stored.filter(|_| !self.ignores_stored_ids);
        let assumed = || self.id_of(name).map(TopicBinding::Assumed);
        stored.map(TopicBinding::Stored).or_else(assumed).unwrap_or(TopicBinding::Missing)
    }

    /// The request's shard may have seen a topic come or go that this one has not, or the reverse.
    pub fn check(&self, name: &TopicName, binding: TopicBinding) -> Result<(), ErrorCode> {
        (binding.id() == self.id_of(name)).then_some(()).ok_or(ErrorCode::CoordinatorLoadInProgress)
    }

    pub fn watch(&mut self, name: &TopicName, binding: TopicBinding) {
        if !self.is_deleted(name, binding) {
            self.watched.entry(name.clone()).or_default().insert(binding);
        }
    }

    pub fn shows(&self, (name, _): &TopicPartition, committed: &Committed) -> bool {
        match self.id_of(name) {
            Some(id) => committed.topic.id() == Some(id),
            None => !self.is_deleted(name, committed.topic),
        }
    }

    /// An id that is merely unknown is no proof.
    fn is_deleted(&self, name: &TopicName, binding: TopicBinding) -> bool {
        binding.id().map_or_else(|| self.id_of(name).is_some(), |id| self.image.was_deleted(id))
    }

    fn id_of(&self, name: &TopicName) -> Option<TopicId> {
        self.image.topic(name).map(|topic| topic.id)
    }
}

impl Groups {
    pub(super) fn follow_topics(&mut self, image: &Image, now: Instant) {
        let topics = &mut self.topics;
        if image.version() == topics.image.version() {
            return;
        }
        let old = std::mem::replace(&mut topics.image, image.clone());
        if topics.watched.is_empty() {
            return;
        }
        for id in image.topics_changed_since(&old) {
            let Some(name) = image.topic_by_id(id).or(old.topic_by_id(id)).map(|it| &it.name) else {
                continue;
            };
            let Some(mut bindings) = topics.watched.remove(name) else { continue };
            if bindings.extract_if(.., |binding| topics.is_deleted(name, *binding)).count() > 0 {
                self.purge.hasten(now);
            }
            topics.watched.extend((!bindings.is_empty()).then(|| (name.clone(), bindings)));
        }
    }

    /// A tombstone would void an open transaction's offset too, so that keeps its partition's older ones.
    pub(super) fn remove_offsets_of_deleted_topics(&mut self, id: &str, step: &mut Step<'_>) {
        let Some(offsets) = self.by_id.get(id).map(|group| &group.offsets) else { return };
        let is_doomed = |partition: &&TopicPartition| {
            let mut all = offsets.all_of(partition).peekable();
            all.peek().is_some() && all.all(|it| self.topics.is_deleted(&partition.0, it.topic))
        };
        let doomed: BTreeSet<_> = offsets.partitions().filter(is_doomed).cloned().collect();
        self.remove_offsets(id, |partition| doomed.contains(partition), step);
    }

    /// Writes offsets again that were stored without an id, unless that would void an open transaction's.
    pub(super) fn store_topic_ids(&mut self, id: &str, step: &mut Step<'_>) {
        let Some(group) = self.by_id.get_mut(id) else { return };
        for (partition, committed) in group.offsets.settled_mut() {
            if let TopicBinding::Assumed(topic) = committed.topic {
                committed.topic = TopicBinding::Stored(topic);
                step.outbox.push(step.wall_ms, &[records::offset(id, partition, Some(committed))]);
            }
        }
    }
}
