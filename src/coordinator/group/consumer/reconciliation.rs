//! Computes the members' targets, and moves each member towards its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::assignors::{self, Subscriber};
use super::member::{MemberState, Partitions};
use super::{ConsumerGroup, Environment, records};
use crate::config::{Assignor, ConsumerGroupConfig};
use crate::protocol::types::PartitionKey;

/// So that a member's record fits one write.
const MAX_MEMBER_PARTITIONS: usize = 150_000;

impl ConsumerGroup {
    /// The one that most members ask for.
    pub(super) fn assignor(&self, config: &ConsumerGroupConfig) -> Assignor {
        let mut votes = BTreeMap::<_, usize>::new();
        let wanted = self.members.values().filter_map(|member| member.profile.assignor);
        wanted.filter(|&it| config.offers(it)).for_each(|it| *votes.entry(it).or_default() += 1);
        let winner = votes.into_iter().max_by_key(|&(it, count)| (count, it == config.default_assignor));
        winner.map_or(config.default_assignor, |(assignor, _)| assignor)
    }

    /// Does nothing unless something has changed since the targets were last computed.
    pub(super) fn update_targets(&mut self, env: &Environment<'_>) {
        self.follow_metadata(env.image);
        if self.epoch == self.assignment_epoch && !self.is_target_suspect {
            return;
        }
        let changed = self.changed_targets(self.assignor(env.config), env);
        if self.epoch == self.assignment_epoch && !changed.is_empty() {
            self.raise_epoch();
        }
        for (id, target) in changed {
            self.records.push(records::target(&self.id, &id, &target));
            self.member_mut(&id).target = target;
        }
        if std::mem::replace(&mut self.assignment_epoch, self.epoch) != self.epoch {
            self.records.push(records::assignment_epoch(&self.id, self.epoch));
        }
        self.subscriptions.settle(env.image, &self.members);
        self.is_target_suspect = false;
    }

    fn changed_targets(&self, assignor: Assignor, env: &Environment<'_>) -> Vec<(Arc<str>, Partitions)> {
        // A static member keeps its place, and so its range, when it restarts with a new id.
        let statics = self.static_members.values().filter_map(|id| self.members.get_key_value(id));
        let dynamics = self.members.iter().filter(|(_, member)| member.profile.instance_id.is_none());
        let (ids, subscribers): (Vec<_>, Vec<_>) = statics
            .chain(dynamics)
            .map(|(id, it)| (id, Subscriber { topics: &it.topics, target: &it.target }))
            .unzip();
        let changed = assignors::assign(assignor, &subscribers, env.image);
        let bounded = changed.into_iter().filter_map(|(index, mut target)| {
            if let Some(&first_left_out) = target.iter().nth(MAX_MEMBER_PARTITIONS) {
                let (group, count) = (&self.id, target.split_off(&first_left_out).len());
                tracing::warn!(
                    "group {group:?} needs more members: {count} partitions are beyond one member's limit"
                );
            }
            (target != *subscribers[index].target).then(|| (ids[index].clone(), target))
        });
        bounded.collect()
    }

    /// Takes the next step towards the member's target, and returns whether its assignment has changed. It has sent
    /// `sent_epoch`, and has `reported` partitions. Without a report it may still have any that it was ever given.
    pub(super) fn reconcile(
        &mut self,
        id: &str,
        sent_epoch: i32,
        reported: Option<&Partitions>,
        env: &Environment<'_>,
    ) -> bool {
        let member = self.members.get_mut(id).expect("the member was looked up before");
        if member.is_reconciled_to(self.assignment_epoch) {
            return false;
        }
        let may_have = |partition: &PartitionKey| reported.is_none_or(|it| it.contains(partition));
        let (before, mut has_changed) = ((member.epoch, member.state, member.revoking.len()), false);
        // Each revocation has the whole timeout.
        for (partition, _) in member.revoking.extract_if(.., |it, _| !may_have(it)) {
            self.owned.remove(&partition);
            member.rebalance_deadline = None;
        }
        // A partition that has returned to the target stays here until the member has really given it up.
        for (partition, since) in member.assigned.extract_if(.., |it, _| !member.target.contains(it)) {
            member.revoking.insert(partition, since);
            has_changed = true;
        }
        if member.revoking.keys().any(may_have) {
            member.state = MemberState::Revoking;
            member.start_rebalance_timer(env.now);
        } else {
            std::mem::take(&mut member.revoking)
                .keys()
                .for_each(|partition| _ = self.owned.remove(partition));
            (member.epoch, member.state) = (self.assignment_epoch, MemberState::Stable);
            // It reads these from the committed offsets again, so its earlier commits must not pass any more.
            for (_, since) in member.assigned.iter_mut().filter(|(partition, _)| !may_have(partition)) {
                *since = member.epoch;
            }
            for &partition in &member.target {
                if self.owned.insert(partition) {
                    member.assigned.insert(partition, member.epoch);
                    has_changed = true;
                } else if !member.assigned.contains_key(&partition) {
                    member.state = MemberState::AwaitingRelease;
                }
            }
        }
        if has_changed || before != (member.epoch, member.state, member.revoking.len()) {
            member.previous_epoch = sent_epoch;
            self.records.push(records::current(&self.id, id, member));
        }
        has_changed
    }
}
