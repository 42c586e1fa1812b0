//! The stored states of share partitions, which the partitions' leaders load and update.
//!
//! Each load, reset or deletion starts a new *state epoch*, and so fences whoever loaded the state before. Within an
//! epoch the updates are numbered, so one that is repeated or delayed does no harm.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{ENTRY_BYTES, PAGE_OVERHEAD_BYTES, ShareGroups, ShareRecordKey, StateRecordValue, StoredState};
use crate::coordinator::group::GroupCoordinator;
use crate::coordinator::share::{ShareSummary, StateUpdate};
use crate::coordinator::state_machine::{MAX_WRITE_BYTES, StateRecord, Step};
use crate::protocol::types::{ErrorCode, LeaderEpoch, Offset, PartitionKey, TopicId};

const PAGES_PER_RESPONSE: usize = 1024;

/// The order of the fields is the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StateVersion {
    /// The offset in the state partition at which the epoch began, so no two are the same.
    epoch: Offset,
    updates: u64,
}

impl StateVersion {
    pub fn next(self) -> Self {
        Self { updates: self.updates + 1, ..self }
    }
}

#[derive(Serialize, Deserialize)]
pub struct LoadedState {
    pub version: StateVersion,
    /// `None` if the group has not started in this partition.
    pub summary: Option<ShareSummary>,
    /// Whether the partition was created after the group had subscribed to its topic.
    pub is_newer_than_subscription: bool,
    pub members: Vec<String>,
}

/// Pages with their slots, in order.
pub type StatePages = Vec<(u32, Bytes)>;

/// What one share group still needs of a log.
#[derive(Serialize, Deserialize)]
pub enum ShareHold {
    /// Every record from this offset on.
    From(PartitionKey, Offset),
    /// The records whose timestamp has not come.
    Scheduled(TopicId),
}

impl StoredState {
    fn size_bytes(&self) -> usize {
        self.record.as_ref().map_or(0, |_| ENTRY_BYTES)
    }

    pub(super) fn summary(&self) -> Option<&ShareSummary> {
        self.record.as_ref()?.summary.as_ref()
    }
}

impl ShareGroups {
    fn state(&self, id: &str, key: PartitionKey) -> Option<&StoredState> {
        self.by_id.get(id)?.states.get(&key)
    }

    pub(super) fn keys_of(
        &self,
        id: &str,
        is_wanted: impl Fn(PartitionKey, &StoredState) -> bool,
    ) -> Vec<PartitionKey> {
        self.by_id[id]
            .states
            .iter()
            .filter(|(key, state)| is_wanted(**key, state))
            .map(|(key, _)| *key)
            .collect()
    }

    fn change_state(
        &mut self,
        id: &str,
        key: PartitionKey,
        change: impl FnOnce(&mut StoredState, &mut usize),
    ) {
        let states = &mut self.by_id.get_mut(id).expect("the group was looked up before").states;
        let state = states.entry(key).or_default();
        change(state, &mut self.state_bytes);
        if state.record.is_none() && state.pages.is_empty() {
            states.remove(&key);
        }
    }

    pub(super) fn set_state(&mut self, id: &str, key: PartitionKey, record: Option<StateRecordValue>) {
        let is_unsettled = |state: &StoredState| state.summary().is_some_and(|it| it.counts.unsettled() > 0);
        let (mut was, mut is) = (false, false);
        self.change_state(id, key, |state, bytes| {
            (was, *bytes) = (is_unsettled(state), *bytes - state.size_bytes());
            state.record = record;
            (is, *bytes) = (is_unsettled(state), *bytes + state.size_bytes());
        });
        match (was, is) {
            (false, true) => _ = self.unsettled.insert((id.into(), key)),
            (true, false) => _ = self.unsettled.remove(&(id.into(), key)),
            _ => {}
        }
    }

    pub(super) fn set_page(&mut self, id: &str, key: PartitionKey, slot: u32, page: Option<Bytes>) {
        let size_of = |page: &Option<Bytes>| page.as_ref().map_or(0, |page| PAGE_OVERHEAD_BYTES + page.len());
        self.change_state(id, key, |state, bytes| {
            *bytes = *bytes + size_of(&page) - size_of(&state.pages.remove(&slot));
            state.pages.extend(page.map(|page| (slot, page)));
        });
    }
}

impl GroupCoordinator {
    pub fn share_state_bytes(&self) -> usize {
        self.share.state_bytes
    }

    /// The share partitions whose leader has to keep them loaded, with their groups.
    pub fn unsettled_share_partitions(&self) -> Vec<(String, PartitionKey)> {
        self.share.unsettled.iter().map(|(id, key)| (id.to_string(), *key)).collect()
    }

    pub fn load_share_state(
        &mut self,
        id: &str,
        key: PartitionKey,
        leader_epoch: LeaderEpoch,
        step: &mut Step<'_>,
    ) -> Result<LoadedState, ErrorCode> {
        let (group, image) =
            (self.share.by_id.get(id).ok_or(ErrorCode::GroupIdNotFound)?, &self.topics.image);
        let (topic, partition) =
            image.topic_by_id(key.topic).zip(image.partition(key)).ok_or(ErrorCode::UnknownTopicId)?;
        let subscribed_at = group.record.as_ref().and_then(|record| record.subscribed_at.get(&topic.name));
        let old = group.states.get(&key).and_then(|state| state.record.as_ref());
        if old.is_none() && subscribed_at.is_none() {
            return Err(ErrorCode::GroupIdNotFound);
        }
        if old.is_some_and(|old| old.leader_epoch > leader_epoch) {
            return Err(ErrorCode::FencedLeaderEpoch);
        }
        let (is_newer_than_subscription, members) = (
            subscribed_at.is_some_and(|&version| partition.created_at > version),
            group.members.keys().map(ToString::to_string).collect(),
        );
        let summary = old.and_then(|old| old.summary.clone());
        let version = self.begin_state_epoch(id, key, leader_epoch, summary.clone(), step);
        Ok(LoadedState { version, summary, is_newer_than_subscription, members })
    }

    pub(super) fn begin_state_epoch(
        &mut self,
        id: &str,
        key: PartitionKey,
        leader_epoch: LeaderEpoch,
        summary: Option<ShareSummary>,
        step: &mut Step<'_>,
    ) -> StateVersion {
        let version = StateVersion { epoch: step.outbox.end(), updates: 0 };
        let record = StateRecordValue { leader_epoch, version, summary, updated_ms: step.wall_ms };
        step.outbox.push(step.wall_ms, &[ShareRecordKey::State(key).record(id, &record)]);
        self.share.set_state(id, key, Some(record));
        version
    }

    /// Some of the pages from `from_slot` on. None are left if the result is empty.
    pub fn share_state_pages(
        &self,
        id: &str,
        key: PartitionKey,
        version: StateVersion,
        from_slot: u32,
    ) -> Result<StatePages, ErrorCode> {
        let is_current = |state: &&StoredState| state.record.as_ref().is_some_and(|it| it.version == version);
        let state = self.share.state(id, key).filter(is_current).ok_or(ErrorCode::FencedStateEpoch)?;
        Ok(state
            .pages
            .range(from_slot..)
            .take(PAGES_PER_RESPONSE)
            .map(|(slot, page)| (*slot, page.clone()))
            .collect())
    }

    /// Takes the state to `version`. Without an update, it only checks that the state is there.
    pub fn update_share_state(
        &mut self,
        id: &str,
        key: PartitionKey,
        version: StateVersion,
        update: Option<StateUpdate>,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        let old = self.share.state(id, key).and_then(|state| state.record.as_ref());
        if old.is_some_and(|old| old.version == version) {
            return Ok(());
        }
        let (old, StateUpdate { summary, pages }) =
            old.filter(|old| old.version.next() == version).zip(update).ok_or(ErrorCode::FencedStateEpoch)?;
        let record = StateRecordValue {
            leader_epoch: old.leader_epoch,
            version,
            summary: Some(summary),
            updated_ms: step.wall_ms,
        };
        let page_record = |(slot, page): &(u32, Option<Bytes>)| match page {
            Some(page) => ShareRecordKey::Page(key, *slot).record(id, page),
            None => ShareRecordKey::Page(key, *slot).tombstone(id),
        };
        let all: Vec<_> =
            pages.iter().map(page_record).chain([ShareRecordKey::State(key).record(id, &record)]).collect();
        if all.iter().map(StateRecord::size_bytes).sum::<usize>() > MAX_WRITE_BYTES {
            return Err(ErrorCode::MessageTooLarge);
        }
        step.outbox.push(step.wall_ms, &all);
        pages.into_iter().for_each(|(slot, page)| self.share.set_page(id, key, slot, page));
        self.share.set_state(id, key, Some(record));
        Ok(())
    }

    /// A state's own record goes first. A load then removes the pages that a failover may have left.
    pub(super) fn remove_share_states(
        &mut self,
        id: &str,
        should_remove: impl Fn(PartitionKey, &StoredState) -> bool,
        step: &mut Step<'_>,
    ) {
        for key in self.share.keys_of(id, should_remove) {
            self.report_dropped_dead_letters(id, key);
            step.outbox.push(step.wall_ms, &[ShareRecordKey::State(key).tombstone(id)]);
            self.share.set_state(id, key, None);
            self.remove_share_pages(id, key, step);
        }
    }

    pub(super) fn report_dropped_dead_letters(&self, id: &str, key: PartitionKey) {
        let summary = self.share.state(id, key).and_then(StoredState::summary);
        let count = summary.map_or(0, |it| it.counts.dead_letters);
        if let Some(topic) = self.topics.image.topic_by_id(key.topic).filter(|_| count > 0) {
            let (name, index) = (&topic.name, key.index);
            tracing::warn!(
                "share group {id:?} forgets {count} unwritten dead letters with its position in {name}-{index}"
            );
        }
    }

    pub(super) fn remove_share_pages(&mut self, id: &str, key: PartitionKey, step: &mut Step<'_>) {
        while let Some(slot) = self.share.state(id, key).and_then(|state| state.pages.keys().next().copied())
        {
            step.outbox.push(step.wall_ms, &[ShareRecordKey::Page(key, slot).tombstone(id)]);
            self.share.set_page(id, key, slot, None);
        }
    }

    pub(in crate::coordinator::group) fn remove_share_states_of_deleted_topics(
        &mut self,
        step: &mut Step<'_>,
    ) {
        let image = self.topics.image.clone();
        for id in self.share_purge.take(&self.share.by_id, step.now) {
            self.remove_share_states(&id, |key, _| image.was_deleted(key.topic), step);
        }
    }

    /// Only groups whose records can wait hold a log back. Records that are due are held until their group has
    /// been idle for the offsets' retention time, so that a forgotten group does not fill the disk.
    pub fn share_holds(&self, step: &Step<'_>) -> Vec<ShareHold> {
        let (image, mut holds) = (&self.topics.image, Vec::new());
        for (id, group) in &self.share.by_id {
            let settings = self.config.share.of_group(image.policy().group_settings.get(&**id));
            if !settings.has_waiting_records() {
                continue;
            }
            for (key, state) in &group.states {
                let Some(StateRecordValue { summary: Some(summary), updated_ms, .. }) = &state.record else {
                    continue;
                };
                // Also without unfinished records, since the answer is used for a while.
                let is_recent = step.wall_ms.saturating_sub(*updated_ms) < self.config.retention_ms;
                if summary.counts.unsettled() > 0 || is_recent {
                    holds.push(ShareHold::From(*key, Offset(summary.start)));
                }
            }
            if settings.schedules_by_timestamp {
                let names = group.record.iter().flat_map(|record| record.subscribed_at.keys());
                let subscribed = names.filter_map(|name| image.topic(name)).map(|topic| topic.id);
                let topics = BTreeSet::from_iter(subscribed.chain(group.states.keys().map(|key| key.topic)));
                holds.extend(topics.into_iter().map(ShareHold::Scheduled));
            }
        }
        holds
    }
}
