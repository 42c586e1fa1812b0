//! Tracks which topics recent commands changed, so that users of the image can skip the other topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use super::Image;
use crate::protocol::types::TopicId;

/// The history holds this many changes plus one per topic. For a reader that is further behind, comparing all
/// topics costs no more than reading the changes would.
const SPARE_CHANGES: usize = 1024;

/// Kept in memory only.
#[derive(Clone, Debug, Default)]
pub(super) struct TopicChangeHistory {
    by_version: RedBlackTreeMapSync<u64, TopicId>,
    /// `by_version` holds every change after this version.
    since: u64,
    #[cfg(test)]
    pub walked: Arc<std::sync::atomic::AtomicUsize>,
}

/// The history does not count when images are compared.
impl PartialEq for TopicChangeHistory {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl TopicChangeHistory {
    pub fn since(version: u64) -> Self {
        Self { since: version, ..Self::default() }
    }

    pub fn record(&mut self, version: u64, topic: TopicId, topic_count: usize) {
        self.by_version.insert_mut(version, topic);
        while self.by_version.size() > topic_count + SPARE_CHANGES
            && let Some((&oldest, _)) = self.by_version.first()
        {
            self.by_version.remove_mut(&oldest);
            self.since = oldest;
        }
    }
}

impl Image {
    /// How many topics [`Self::topics`] has returned, on this image and all its clones.
    #[cfg(test)]
    pub fn topics_walked(&self) -> usize {
        self.changes.walked.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// The topics that were created, changed or deleted since `old`, an earlier image of the same cluster.
    /// The result may include a topic that was both created and deleted since then. After a snapshot was
    /// loaded, it includes all topics.
    pub fn topics_changed_since(&self, old: &Self) -> BTreeSet<TopicId> {
        if old.version >= self.changes.since {
            return self.changes.by_version.range(old.version + 1..).map(|(_, &id)| id).collect();
        }
        let is_same =
            |id| old.topic_by_id(id).zip(self.topic_by_id(id)).is_some_and(|(a, b)| Arc::ptr_eq(a, b));
        old.topics().chain(self.topics()).map(|topic| topic.id).filter(|&id| !is_same(id)).collect()
    }
}
