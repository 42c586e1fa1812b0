//! Listing, describing, resetting and deleting share groups.

use std::collections::BTreeSet;

use super::{MemberRecord, ShareGroup, ShareRecordKey, subscription_bytes};
use crate::coordinator::group::{GroupCoordinator, Partitions};
use crate::coordinator::share::ShareSummary;
use crate::coordinator::state_machine::Step;
use crate::protocol::types::{Error, ErrorCode, LeaderEpoch, PartitionKey, TopicId};

pub struct ShareGroupDetails {
    pub state: &'static str,
    pub epoch: i32,
    pub members: Vec<ShareMemberDetails>,
}

pub struct ShareMemberDetails {
    pub id: String,
    pub epoch: i32,
    pub record: MemberRecord,
    pub assignment: Partitions,
}

pub type SharePosition = (PartitionKey, ShareSummary);

pub struct ShareGroupReport<'a> {
    pub id: &'a str,
    pub state: &'static str,
    pub client_ids: Vec<&'a str>,
}

impl ShareGroup {
    fn state_name(&self) -> &'static str {
        if self.members.is_empty() { "Empty" } else { "Stable" }
    }
}

impl GroupCoordinator {
    pub(in crate::coordinator::group) fn share_groups(&self) -> impl Iterator<Item = ShareGroupReport<'_>> {
        self.share.by_id.iter().map(|(id, group)| ShareGroupReport {
            id,
            state: group.state_name(),
            client_ids: group.members.values().map(|member| &*member.record.client_id).collect(),
        })
    }

    pub fn describe_share_group(&self, id: &str) -> Option<ShareGroupDetails> {
        let group = self.share.by_id.get(id)?;
        let members = group.members.iter().map(|(id, member)| ShareMemberDetails {
            id: id.to_string(),
            epoch: member.epoch,
            record: member.record.clone(),
            assignment: group.assignment_of(&member.record, &self.topics.image),
        });
        Some(ShareGroupDetails {
            state: group.state_name(),
            epoch: group.epoch(),
            members: members.collect(),
        })
    }

    /// The existing partitions in which the group has started, in order.
    pub fn share_positions(&self, id: &str) -> Vec<SharePosition> {
        let states = self.share.by_id.get(id).into_iter().flat_map(|group| &group.states);
        let existing = states.filter(|(key, _)| self.topics.image.partition(**key).is_some());
        existing.filter_map(|(key, state)| Some((*key, state.summary()?.clone()))).collect()
    }

    /// Forgets what was done in these partitions, and creates the group if needed.
    pub fn reset_share_offsets(
        &mut self,
        id: &str,
        starts: &[(PartitionKey, i64)],
        step: &mut Step<'_>,
    ) -> Result<(), Error> {
        if self.by_id.contains_key(id) || self.share.contains(id) {
            self.check_empty_share_group(id)?;
        }
        if starts.is_empty() {
            return Ok(());
        }
        let image = self.topics.image.clone();
        let topics = BTreeSet::from_iter(
            starts.iter().filter_map(|(key, _)| Some(&image.topic_by_id(key.topic)?.name)),
        );
        let added = self.added_share_topics(id, topics.iter().copied())?;
        self.ensure_share_group(id, added.into_iter().map(subscription_bytes).sum())?;
        let group = self.share.by_id.get_mut(id).expect("the group was found or created");
        // A partition that is added before the first worker comes must not start at its end.
        group.raise_epoch_and_subscribe(id, &topics, &image, step);
        starts.iter().for_each(|&(key, start)| self.reset_share_partition(id, key, start, step));
        self.recount_share_group(id);
        Ok(())
    }

    /// The state's own record goes first. A load then removes the pages that a failover may have left.
    fn reset_share_partition(&mut self, id: &str, key: PartitionKey, start: i64, step: &mut Step<'_>) {
        self.report_dropped_dead_letters(id, key);
        let old = self.share.by_id[id].states.get(&key);
        let leader_epoch =
            old.and_then(|state| state.record.as_ref()).map_or(LeaderEpoch(0), |it| it.leader_epoch);
        self.begin_state_epoch(
            id,
            key,
            leader_epoch,
            Some(ShareSummary { start, end: start, ..ShareSummary::default() }),
            step,
        );
        self.remove_share_pages(id, key, step);
    }

    /// Returns those of the topics in which the group had started.
    pub fn delete_share_offsets(
        &mut self,
        id: &str,
        topics: &BTreeSet<TopicId>,
        step: &mut Step<'_>,
    ) -> Result<BTreeSet<TopicId>, Error> {
        let found: BTreeSet<_> = self
            .check_empty_share_group(id)?
            .states
            .keys()
            .map(|key| key.topic)
            .filter(|it| topics.contains(it))
            .collect();
        if found.is_empty() {
            return Ok(found);
        }
        self.remove_share_states(id, |key, _| topics.contains(&key.topic), step);
        let group = self.share.by_id.get_mut(id).expect("the group was just found");
        group.raise_epoch(id, &self.topics.image, step);
        self.recount_share_group(id);
        Ok(found)
    }

    pub(in crate::coordinator::group) fn delete_share_group(
        &mut self,
        id: &str,
        step: &mut Step<'_>,
    ) -> Result<(), Error> {
        self.size_bytes -= self.check_empty_share_group(id)?.counted_bytes;
        step.outbox.push(step.wall_ms, &[ShareRecordKey::Group.tombstone(id)]);
        self.remove_share_states(id, |_, _| true, step);
        self.share.by_id.remove(id);
        Ok(())
    }

    fn check_empty_share_group(&self, id: &str) -> Result<&ShareGroup, Error> {
        match self.share.by_id.get(id) {
            Some(group) if group.members.is_empty() => Ok(group),
            Some(_) => {
                Err(Error::new(ErrorCode::NonEmptyGroup, "the share group has members; stop them first"))
            }
            None => Err(Error::new(ErrorCode::GroupIdNotFound, "there is no such share group")),
        }
    }
}
