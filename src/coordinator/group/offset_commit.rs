//! Committing, fetching and expiring a group's offsets.

use std::collections::BTreeSet;
use std::time::Instant;

use super::membership::Membership;
use super::{CommittedOffset, Group, GroupCoordinator, GroupOffsets, MemberRef, TopicPartition, records};
use crate::coordinator::state_machine::{MAX_WRITE_BYTES, Step};
use crate::protocol::types::{ErrorCode, PartitionKey, ProducerId};

pub struct OffsetCommit {
    pub member: MemberRef,
    /// The member epoch in a consumer group. Negative if the client is not a member of the group.
    pub generation: i32,
    pub offsets: Vec<(TopicPartition, CommittedOffset)>,
    /// The producer and its epoch, if the offsets are part of a transaction.
    pub transaction: Option<(ProducerId, i16)>,
}

impl GroupCoordinator {
    /// Commits all of the offsets, or none.
    pub fn commit_offsets(
        &mut self,
        id: &str,
        commit: OffsetCommit,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        self.fence_offset_commit(id, &commit, step.now)?;
        let OffsetCommit { offsets, transaction, .. } = commit;
        let (mut entries, mut size_bytes) = (Vec::new(), 0);
        for (partition, committed) in &offsets {
            self.topics.check(&partition.0, committed.topic)?;
            let entry = records::offset(id, partition, Some(committed));
            size_bytes += entry.size_bytes();
            entries.push(entry);
            if size_bytes > MAX_WRITE_BYTES {
                return Err(ErrorCode::InvalidCommitOffsetSize);
            }
        }
        if !offsets.is_empty() {
            let (none, is_transactional) = (GroupOffsets::default(), transaction.is_some());
            let held = self.by_id.get(id).map_or(&none, |group| &group.offsets);
            let growth =
                offsets.iter().map(|(partition, new)| held.growth_by(partition, new, is_transactional));
            self.check_capacity(id, super::offsets::charged_bytes(id, growth.sum()))?;
        }
        match transaction {
            Some(producer) => step.outbox.push_in_transaction(step.wall_ms, producer, &entries),
            None => step.outbox.push(step.wall_ms, &entries),
        }
        for (partition, mut committed) in offsets {
            committed.shift_times_back(self.clock.jump_ms(step));
            self.set_offset(id, partition, Some(committed), transaction.map(|(producer, _)| producer));
        }
        self.update_size(id);
        Ok(())
    }

    /// A group that does not exist has no generation, so it accepts only commits from non-members.
    fn fence_offset_commit(
        &mut self,
        id: &str,
        commit: &OffsetCommit,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        let (OffsetCommit { member, generation, offsets, .. }, is_transactional) =
            (commit, commit.transaction.is_some());
        match self.by_id.get_mut(id).map(|group| &mut group.members) {
            Some(Membership::Classic(group)) => {
                group.fence_commit_by_generation_and_member_id(member, *generation, is_transactional, now)
            }
            Some(Membership::Consumer(group)) => {
                let partitions = offsets
                    .iter()
                    .map(|((_, index), it)| Some(PartitionKey { topic: it.topic.id()?, index: *index }));
                group.fence_commit(member, *generation, is_transactional, partitions)
            }
            None if *generation >= 0 => Err(ErrorCode::IllegalGeneration),
            None => Ok(()),
        }
    }

    /// With `require_stable`, an offset that an open transaction may replace is refused (KIP-447).
    pub fn committed_offset(
        &self,
        id: &str,
        partition: &TopicPartition,
        require_stable: bool,
    ) -> Result<Option<&CommittedOffset>, ErrorCode> {
        match self.by_id.get(id).map(|group| &group.offsets) {
            Some(offsets) if require_stable && offsets.is_pending(partition) => {
                Err(ErrorCode::UnstableOffsetCommit)
            }
            offsets => {
                let stable = offsets.and_then(|offsets| offsets.stable.get(partition));
                Ok(stable.filter(|committed| self.topics.is_visible(partition, committed)))
            }
        }
    }

    pub fn partitions_with_offsets(&self, id: &str) -> impl Iterator<Item = &TopicPartition> {
        self.visible_offsets(id).map(|(partition, _)| partition)
    }

    pub(super) fn visible_offsets(
        &self,
        id: &str,
    ) -> impl Iterator<Item = (&TopicPartition, &CommittedOffset)> {
        let stable = self.by_id.get(id).into_iter().flat_map(|group| &group.offsets.stable);
        stable.filter(|(partition, committed)| self.topics.is_visible(partition, committed))
    }

    pub(super) fn set_offset(
        &mut self,
        id: &str,
        partition: TopicPartition,
        committed: Option<CommittedOffset>,
        producer: Option<ProducerId>,
    ) {
        committed.iter().for_each(|committed| self.topics.watch(&partition.0, committed.topic));
        let offsets = match self.by_id.get_mut(id) {
            Some(group) => &mut group.offsets,
            None => &mut self.by_id.entry(id.into()).or_default().offsets,
        };
        match (committed, producer) {
            (Some(committed), Some(producer)) => {
                offsets.set_pending(partition, committed, producer);
                self.groups_by_producer.entry(producer).or_default().insert(id.into());
            }
            (committed, _) => offsets.set(partition, committed),
        }
    }

    pub(super) fn remove_offsets(
        &mut self,
        id: &str,
        should_remove: impl Fn(&TopicPartition) -> bool,
        step: &mut Step<'_>,
    ) {
        let Some(group) = self.by_id.get_mut(id) else { return };
        for partition in
            group.offsets.partitions().filter(|it| should_remove(it)).cloned().collect::<Vec<_>>()
        {
            step.outbox.push(step.wall_ms, &[records::offset(id, &partition, None)]);
            group.offsets.set(partition, None);
        }
        self.update_size(id);
    }

    /// Removes expired offsets. An offset is kept for the retention time after its commit, and after its
    /// group last had members. It never expires while a member subscribes to its topic (KIP-211, KIP-496).
    pub(super) fn expire(&mut self, id: &str, step: &mut Step<'_>) {
        let Some(Group { members, offsets, empty_since_ms, .. }) = self.by_id.get_mut(id) else { return };
        let Some(subscribed) = members.subscribed_topics().filter(|_| !members.is_rebalancing()) else {
            return;
        };
        let (mut expired, now_ms) = (BTreeSet::new(), self.clock.now_ms(step));
        for (partition, committed) in offsets.stable_without_pending_mut() {
            // A commit time in the future was stored by a clock that was ahead.
            committed.shift_times_back(committed.commit_ms.saturating_sub(now_ms).max(0));
            let since_ms = committed.commit_ms.max(empty_since_ms.unwrap_or(i64::MIN));
            let due_ms = committed.expire_ms.unwrap_or(since_ms.saturating_add(self.config.retention_ms));
            if due_ms <= now_ms && !subscribed.contains(&*partition.0) {
                expired.insert(partition.clone());
            }
        }
        self.remove_offsets(id, |partition| expired.contains(partition), step);
        if self.by_id.get(id).is_some_and(|group| group.members.has_no_members() && group.offsets.is_empty())
        {
            self.delete(id, step).expect("the group is empty");
        }
    }
}
