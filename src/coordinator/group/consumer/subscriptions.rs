//! Which topics each member reads, as topics and ACLs change.
//!
//! A pattern's matches are not stored. After a load, a member keeps to the topics that were assigned under its pattern,
//! until a heartbeat says who it is and so which topics it may see.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use super::member::{ITEM_BYTES, Member};
use super::{ConsumerGroup, PARTITION_BYTES};
use crate::cluster::metadata::{Image, Policy};
use crate::protocol::types::{Error, NamePattern, TopicId, TopicName};

type TopicSet = BTreeSet<TopicName>;

/// A pattern with the topics of one image that it matches.
pub struct TopicPattern {
    text: String,
    compiled: NamePattern,
    matches: TopicSet,
    image: Image,
}

impl TopicPattern {
    /// Takes too long for a shard's thread.
    pub fn resolve(text: String, image: Image) -> Result<Self, Error> {
        let compiled = NamePattern::new(&text)?;
        let names = image.topics().map(|topic| &topic.name);
        let matches = names.filter(|name| compiled.matches(name)).cloned().collect();
        Ok(Self { text, compiled, matches, image })
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.text.len() + self.compiled.size_bytes() + ITEM_BYTES * self.matches.len()
    }

    /// Returns the topics that have joined or left the matches.
    fn catch_up(&mut self, image: &Image) -> TopicSet {
        let (old, mut changed) = (std::mem::replace(&mut self.image, image.clone()), TopicSet::new());
        for id in image.topics_changed_since(&old) {
            let Some(name) = image.topic_by_id(id).xor(old.topic_by_id(id)).map(|it| &it.name) else {
                continue;
            };
            let has_changed = match image.topic(name).is_some() && self.compiled.matches(name) {
                true => self.matches.insert(name.clone()),
                false => self.matches.remove(name),
            };
            changed.extend(has_changed.then(|| name.clone()));
        }
        changed
    }
}

#[derive(Default)]
pub(super) struct Subscriptions {
    /// Each distinct value of [`Member::topics`].
    topic_sets: BTreeSet<Arc<TopicSet>>,
    patterns: BTreeMap<String, TopicPattern>,
    /// The partition counts for which the targets were computed.
    assigned_topics: BTreeMap<TopicId, usize>,
    /// The version and the policy of the last image that was looked at.
    seen: Option<(u64, Arc<Policy>)>,
    /// Of all this and of the partitions, as of the last assignment.
    pub size_bytes: usize,
}

impl Subscriptions {
    /// A topic may come more than once.
    pub fn topics(&self) -> impl Iterator<Item = &TopicName> {
        self.topic_sets.iter().filter(|set| Arc::strong_count(set) > 1).flat_map(|set| set.iter())
    }

    fn partition_counts(&self, image: &Image) -> BTreeMap<TopicId, usize> {
        self.topics().filter_map(|name| image.topic(name)).map(|it| (it.id, it.partitions.len())).collect()
    }

    pub fn has_pattern(&self, text: &str) -> bool {
        self.patterns.contains_key(text)
    }

    pub fn add_pattern(&mut self, mut pattern: TopicPattern, image: &Image) {
        pattern.catch_up(image);
        self.size_bytes += pattern.size_bytes();
        self.patterns.insert(pattern.text.clone(), pattern);
    }

    /// How much memory a member with these topics would add for their partitions.
    pub fn growth_by(&self, topics: &TopicSet, pattern: Option<&TopicPattern>, image: &Image) -> usize {
        let names = topics.iter().chain(pattern.into_iter().flat_map(|it| &it.matches));
        let added = names
            .filter_map(|name| image.topic(name))
            .filter(|it| !self.assigned_topics.contains_key(&it.id));
        added.map(|topic| PARTITION_BYTES * topic.partitions.len()).sum::<usize>()
            + pattern.map_or(0, TopicPattern::size_bytes)
    }

    pub fn share(&mut self, topics: TopicSet) -> Arc<TopicSet> {
        share(&mut self.topic_sets, topics)
    }

    /// Notes what has been assigned, and drops what no member uses any more.
    pub fn settle(&mut self, image: &Image, members: &BTreeMap<Arc<str>, Member>) {
        let counts = self.partition_counts(image);
        let used: BTreeSet<_> = members.values().filter_map(|it| it.profile.pattern.as_ref()).collect();
        self.patterns.retain(|text, _| used.contains(text));
        self.topic_sets.retain(|set| Arc::strong_count(set) > 1);
        self.size_bytes = PARTITION_BYTES * counts.values().sum::<usize>()
            + ITEM_BYTES * self.topic_sets.iter().map(|set| set.len()).sum::<usize>()
            + self.patterns.values().map(TopicPattern::size_bytes).sum::<usize>();
        self.assigned_topics = counts;
    }
}

fn share(sets: &mut BTreeSet<Arc<TopicSet>>, topics: TopicSet) -> Arc<TopicSet> {
    sets.get(&topics).cloned().unwrap_or_else(|| {
        let new = Arc::new(topics);
        sets.insert(new.clone());
        new
    })
}

impl ConsumerGroup {
    /// Notices new, grown and deleted topics, and changed ACLs. It does nothing while the image stays the same.
    pub(super) fn follow_metadata(&mut self, image: &Image) {
        let Subscriptions { seen, patterns, topic_sets, .. } = &mut self.subscriptions;
        if seen.as_ref().is_some_and(|(version, _)| *version == image.version()) {
            return;
        }
        let old = seen.replace((image.version(), image.policy().clone()));
        if old.is_some_and(|(_, policy)| !Arc::ptr_eq(&policy, image.policy())) && !patterns.is_empty() {
            // Each member's topics are then checked at its own next heartbeat, and not all in one step.
            self.members.values_mut().for_each(|member| member.viewer = None);
        }
        for (text, pattern) in patterns {
            let changed = pattern.catch_up(image);
            if changed.is_empty() {
                continue;
            }
            let (added, mut updated) = (&changed & &pattern.matches, BTreeMap::new());
            for Member { profile, viewer, topics, .. } in self.members.values_mut() {
                let Some(viewer) = viewer.as_ref().filter(|_| profile.pattern.as_ref() == Some(text)) else {
                    continue;
                };
                let key = (Arc::as_ptr(topics), &profile.topics, viewer.hidden(&added, image));
                let new = updated.entry(key).or_insert_with_key(|(_, names, hidden)| {
                    let visible = added.iter().filter(|topic| !hidden.contains(topic));
                    share(
                        topic_sets,
                        topics.difference(&changed).chain(*names).chain(visible).cloned().collect(),
                    )
                });
                self.is_target_suspect |= !Arc::ptr_eq(new, topics);
                *topics = new.clone();
            }
        }
        self.is_target_suspect |=
            self.subscriptions.partition_counts(image) != self.subscriptions.assigned_topics;
    }

    /// Brings [`Member::topics`] up to date, for one member or for all.
    pub(super) fn resolve_topics(&mut self, only: Option<&str>, image: &Image) {
        let (Subscriptions { topic_sets, patterns, .. }, nothing) =
            (&mut self.subscriptions, TopicSet::new());
        let range = only.map_or((Unbounded, Unbounded), |id| (Included(id), Included(id)));
        // Most members subscribe alike.
        let mut resolved = BTreeMap::new();
        for (_, Member { profile, viewer, topics, .. }) in self.members.range_mut::<str, _>(range) {
            let (matches, hidden) =
                match profile.pattern.as_ref().map(|text| patterns.get(text).zip(viewer.as_ref())) {
                    None => (&nothing, BTreeSet::new()),
                    Some(Some((pattern, viewer))) => {
                        (&pattern.matches, viewer.hidden(&pattern.matches, image))
                    }
                    Some(None) => continue,
                };
            let key = (&profile.topics, &profile.pattern, hidden);
            let new = resolved.entry(key).or_insert_with_key(|(names, _, hidden)| {
                let visible = matches.iter().filter(|topic| !hidden.contains(topic));
                share(topic_sets, names.iter().chain(visible).cloned().collect())
            });
            self.is_target_suspect |= !Arc::ptr_eq(new, topics);
            *topics = new.clone();
        }
    }
}
