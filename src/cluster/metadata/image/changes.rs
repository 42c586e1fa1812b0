//! Which topics the latest commands changed, so that whoever follows the image need not look at the others.

use std::collections::BTreeSet;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use super::Image;
use crate::protocol::types::TopicId;

/// With as many more as there are topics, so that whoever has missed more pays no more to compare them all.
const SPARE_CHANGES: usize = 1024;

/// It is not stored.
#[derive(Clone, Debug, Default)]
pub(super) struct Changes {
    by_version: RedBlackTreeMapSync<u64, TopicId>,
    /// Every change after this version is there.
    since: u64,
    #[cfg(test)]
    pub walked: Arc<std::sync::atomic::AtomicUsize>,
}

/// How an image came about is no part of what it says.
impl PartialEq for Changes {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Changes {
    pub fn since(version: u64) -> Self {
        Self { since: version, ..Self::default() }
    }

    pub fn note(&mut self, version: u64, topic: TopicId, topic_count: usize) {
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
    /// How many topics [`Self::topics`] has offered, on this image and on all its kin.
    #[cfg(test)]
    pub fn topics_walked(&self) -> usize {
        self.changes.walked.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// The topics that were created, changed or deleted since `old`, an earlier image of the same cluster.
    /// One that came and went in between may be among them, and after a snapshot all are.
    pub fn topics_changed_since(&self, old: &Self) -> BTreeSet<TopicId> {
        if old.version >= self.changes.since {
            return self.changes.by_version.range(old.version + 1..).map(|(_, &id)| id).collect();
        }
        let is_same =
            |id| old.topic_by_id(id).zip(self.topic_by_id(id)).is_some_and(|(a, b)| Arc::ptr_eq(a, b));
        old.topics().chain(self.topics()).map(|topic| topic.id).filter(|&id| !is_same(id)).collect()
    }
}
