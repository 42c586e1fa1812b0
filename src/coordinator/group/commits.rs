//! Committing, reading and expiring offsets.

use std::collections::BTreeSet;

use super::{Committed, Group, Groups, MemberRef, Offsets, TopicPartition, records};
use crate::coordinator::state_machine::{MAX_WRITE_BYTES, Step};
use crate::protocol::types::{ErrorCode, ProducerId};

pub struct Commit {
    pub member: MemberRef,
    /// Negative from a client that is no member.
    pub generation: i32,
    pub offsets: Vec<(TopicPartition, Committed)>,
    /// The producer and its epoch, if the offsets are part of a transaction.
    pub transaction: Option<(ProducerId, i16)>,
}

impl Groups {
    /// Takes all of the offsets, or none.
    pub fn commit(&mut self, id: &str, commit: Commit, step: &mut Step<'_>) -> Result<(), ErrorCode> {
        let Commit { member, generation, offsets, transaction } = commit;
        match self.by_id.get_mut(id) {
            Some(group) => group.members.may_commit(&member, generation, transaction.is_some(), step.now)?,
            None if generation >= 0 => return Err(ErrorCode::IllegalGeneration),
            None => {}
        }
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
            let (none, is_transactional) = (Offsets::default(), transaction.is_some());
            let held = self.by_id.get(id).map_or(&none, |group| &group.offsets);
            let growth =
                offsets.iter().map(|(partition, new)| held.growth_by(partition, new, is_transactional));
            self.make_room(id, growth.sum())?;
        }
        match transaction {
            Some(producer) => step.outbox.push_in_transaction(step.wall_ms, producer, &entries),
            None => step.outbox.push(step.wall_ms, &entries),
        }
        for (partition, mut committed) in offsets {
            committed.move_back(self.clock.jump_ms(step));
            self.set_offset(id, partition, Some(committed), transaction.map(|(producer, _)| producer));
        }
        self.recount(id);
        Ok(())
    }

    /// With `require_stable`, an offset that an open transaction may replace is refused (KIP-447).
    pub fn committed(
        &self,
        id: &str,
        partition: &TopicPartition,
        require_stable: bool,
    ) -> Result<Option<&Committed>, ErrorCode> {
        match self.by_id.get(id).map(|group| &group.offsets) {
            Some(offsets) if require_stable && offsets.is_pending(partition) => {
                Err(ErrorCode::UnstableOffsetCommit)
            }
            offsets => {
                let stable = offsets.and_then(|offsets| offsets.stable.get(partition));
                Ok(stable.filter(|committed| self.topics.shows(partition, committed)))
            }
        }
    }

    pub fn partitions_with_offsets(&self, id: &str) -> impl Iterator<Item = &TopicPartition> {
        self.visible_offsets(id).map(|(partition, _)| partition)
    }

    pub(super) fn visible_offsets(&self, id: &str) -> impl Iterator<Item = (&TopicPartition, &Committed)> {
        let stable = self.by_id.get(id).into_iter().flat_map(|group| &group.offsets.stable);
        stable.filter(|(partition, committed)| self.topics.shows(partition, committed))
    }

    pub(super) fn set_offset(
        &mut self,
        id: &str,
        partition: TopicPartition,
        committed: Option<Committed>,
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
                self.in_transaction.entry(producer).or_default().insert(id.into());
            }
            (committed, _) => offsets.set(partition, committed),
        }
    }

    pub(super) fn remove_offsets(
        &mut self,
        id: &str,
        is_doomed: impl Fn(&TopicPartition) -> bool,
        step: &mut Step<'_>,
    ) {
        let Some(group) = self.by_id.get_mut(id) else { return };
        for partition in group.offsets.partitions().filter(|it| is_doomed(it)).cloned().collect::<Vec<_>>() {
            step.outbox.push(step.wall_ms, &[records::offset(id, &partition, None)]);
            group.offsets.set(partition, None);
        }
        self.recount(id);
    }

    /// An offset lasts for the retention after its commit, and after its group last had members.
    /// While a member reads its topic, it lasts for ever (KIP-211, KIP-496).
    pub(super) fn expire(&mut self, id: &str, step: &mut Step<'_>) {
        let Some(Group { members, offsets, empty_since_ms, .. }) = self.by_id.get_mut(id) else { return };
        let Some(in_use) = members.topics_in_use().filter(|_| !members.is_rebalancing()) else { return };
        let (mut expired, now_ms) = (BTreeSet::new(), self.clock.now_ms(step));
        for (partition, committed) in offsets.settled_mut() {
            // One from the future was stored by a clock that was ahead.
            committed.move_back(committed.commit_ms.saturating_sub(now_ms).max(0));
            let since_ms = committed.commit_ms.max(empty_since_ms.unwrap_or(i64::MIN));
            let due_ms = committed.expire_ms.unwrap_or(since_ms.saturating_add(self.config.retention_ms));
            if due_ms <= now_ms && !in_use.contains(&*partition.0) {
                expired.insert(partition.clone());
            }
        }
        self.remove_offsets(id, |partition| expired.contains(partition), step);
        if self.by_id.get(id).is_some_and(|group| group.members.is_deserted() && group.offsets.is_empty()) {
            self.delete(id, step).expect("the group is empty");
        }
    }
}
