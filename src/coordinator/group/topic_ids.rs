//! Binds offsets to their topic's id, so that a topic that is recreated under the same name starts without
//! offsets.
//!
//! A coordinator's metadata is never older than that of its predecessors, and it accepts a commit only for a
//! topic that it knows. If the topic of an offset's name now has another id, the offset therefore belongs to
//! a deleted topic. Such an offset is hidden at once, which needs no write, and is removed once the metadata
//! records the deletion.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::{CommittedOffset, GroupCoordinator, TopicBinding, records};
use crate::cluster::metadata::Image;
use crate::coordinator::state_machine::Step;
use crate::protocol::types::{ErrorCode, TopicId, TopicName, TopicPartition};

#[derive(Default)]
pub(super) struct TopicBindings {
    pub image: Image,
    /// The bindings that offsets use, so that a metadata change need not visit every group.
    watched: BTreeMap<TopicName, BTreeSet<TopicBinding>>,
    #[cfg(test)]
    pub ignores_stored_ids: bool,
}

impl TopicBindings {
    /// The binding for an offset that is loaded from the log.
    pub fn binding_for(&self, name: &TopicName, stored: Option<TopicId>) -> TopicBinding {
        #[cfg(test)]
        let stored = stored.filter(|_| !self.ignores_stored_ids);
        let assumed = || self.id_of(name).map(TopicBinding::Assumed);
        stored.map(TopicBinding::Stored).or_else(assumed).unwrap_or(TopicBinding::Missing)
    }

    /// Returns a retriable error if the shard that took the request and this shard disagree on the topic's
    /// id. Either may have newer metadata.
    pub fn check(&self, name: &TopicName, binding: TopicBinding) -> Result<(), ErrorCode> {
        (binding.id() == self.id_of(name)).then_some(()).ok_or(ErrorCode::CoordinatorLoadInProgress)
    }

    pub fn watch(&mut self, name: &TopicName, binding: TopicBinding) {
        if !self.is_deleted(name, binding) {
            self.watched.entry(name.clone()).or_default().insert(binding);
        }
    }

    pub fn is_visible(&self, (name, _): &TopicPartition, committed: &CommittedOffset) -> bool {
        match self.id_of(name) {
            Some(id) => committed.topic.id() == Some(id),
            None => !self.is_deleted(name, committed.topic),
        }
    }

    /// An unknown id does not prove that its topic was deleted.
    fn is_deleted(&self, name: &TopicName, binding: TopicBinding) -> bool {
        binding.id().map_or_else(|| self.id_of(name).is_some(), |id| self.image.was_deleted(id))
    }

    fn id_of(&self, name: &TopicName) -> Option<TopicId> {
        self.image.topic(name).map(|topic| topic.id)
    }
}

impl GroupCoordinator {
    pub(super) fn update_topic_bindings(&mut self, image: &Image, now: Instant) {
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
                self.purge.run_soon(now);
            }
            topics.watched.extend((!bindings.is_empty()).then(|| (name.clone(), bindings)));
        }
    }

    /// A tombstone would also remove an open transaction's offset for the new topic. A partition that has one
    /// therefore keeps its older offsets.
    pub(super) fn remove_offsets_of_deleted_topics(&mut self, id: &str, step: &mut Step<'_>) {
        let Some(offsets) = self.by_id.get(id).map(|group| &group.offsets) else { return };
        let should_remove = |partition: &&TopicPartition| {
            let mut all = offsets.all_of(partition).peekable();
            all.peek().is_some() && all.all(|it| self.topics.is_deleted(&partition.0, it.topic))
        };
        let to_remove: BTreeSet<_> = offsets.partitions().filter(should_remove).cloned().collect();
        self.remove_offsets(id, |partition| to_remove.contains(partition), step);
    }

    /// Rewrites the offsets that were stored without a topic id, unless that would supersede an open
    /// transaction's offset.
    pub(super) fn store_topic_ids(&mut self, id: &str, step: &mut Step<'_>) {
        let Some(group) = self.by_id.get_mut(id) else { return };
        for (partition, committed) in group.offsets.stable_without_pending_mut() {
            if let TopicBinding::Assumed(topic) = committed.topic {
                committed.topic = TopicBinding::Stored(topic);
                step.outbox.push(step.wall_ms, &[records::offset(id, partition, Some(committed))]);
            }
        }
    }
}
