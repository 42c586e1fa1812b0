//! Builds a consumer group from its records, and deletes them.
//!
//! Compaction can leave the records in any order, and a failover can cut a very large change short. So they are only
//! put together at the end of the log, and the targets are checked at the first heartbeat.

use std::collections::{BTreeMap, BTreeSet};

use super::member::{Member, MemberState};
use super::records::{self, ConsumerRecordKey as Key, ConsumerRecordValue as Value};
use super::{ConsumerGroup, Environment};
use crate::coordinator::state_machine::{RecordFormatError, StateRecord};

/// The last value of each of a group's keys.
#[derive(Default)]
pub struct StoredConsumerGroup {
    records: BTreeMap<Key, Value>,
    /// When its epoch was last stored, as it is whenever a member leaves.
    changed_ms: i64,
}

impl StoredConsumerGroup {
    pub fn replay(
        &mut self,
        key: Key,
        value: Option<&[u8]>,
        timestamp: i64,
    ) -> Result<(), RecordFormatError> {
        if key == Key::GroupEpoch {
            self.changed_ms = timestamp;
        }
        match value.map(|value| Value::read(&key, value)).transpose()? {
            Some(value) => self.records.insert(key, value),
            None => self.records.remove(&key),
        };
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Otherwise it is the rest of a deleted group.
    pub fn is_group(&self) -> bool {
        self.records.contains_key(&Key::GroupEpoch)
    }

    pub fn tombstones(&self, id: &str) -> Vec<StateRecord> {
        self.records.keys().map(|key| key.tombstone(id)).collect()
    }

    pub fn into_group(mut self, id: &str, env: &Environment<'_>) -> ConsumerGroup {
        let mut epoch_of =
            |key| if let Some(Value::Epoch(epoch)) = self.records.remove(&key) { epoch } else { 0 };
        let (epoch, assignment_epoch) = (epoch_of(Key::GroupEpoch), epoch_of(Key::AssignmentEpoch));
        let mut group = ConsumerGroup {
            id: id.into(),
            epoch,
            assignment_epoch,
            is_target_suspect: true,
            changed_ms: self.changed_ms,
            ..ConsumerGroup::default()
        };
        let profiles: Vec<_> = self.records.extract_if(.., |key, _| matches!(key, Key::Profile(_))).collect();
        for profile in profiles {
            let (Key::Profile(member_id), Value::Profile(profile)) = profile else { continue };
            let mut member = match self.records.remove(&Key::Current(member_id.clone())) {
                Some(Value::Current(current)) => *current,
                _ => Member { state: MemberState::AwaitingRelease, ..Member::default() },
            };
            if let Some(Value::Target(target)) = self.records.remove(&Key::Target(member_id.clone())) {
                member.target = target;
            }
            member.profile = *profile;
            if member.state == MemberState::Revoking {
                member.start_rebalance_timer(env.now);
            }
            group.owned.extend(member.held());
            group.attach(member_id.as_str().into(), member);
            group.renew_session(&member_id, env);
        }
        group.records = self.tombstones(id);
        group.assume_topics(env);
        group
    }
}

impl ConsumerGroup {
    /// Takes the topics that were assigned under a pattern for its matches.
    fn assume_topics(&mut self, env: &Environment<'_>) {
        let mut matches = BTreeMap::<_, BTreeSet<_>>::new();
        for member in self.members.values() {
            let Some(pattern) = member.profile.pattern.clone() else { continue };
            let names =
                member.target.iter().filter_map(|it| env.image.topic_by_id(it.topic)).map(|it| &it.name);
            matches
                .entry(pattern)
                .or_default()
                .extend(names.filter(|name| !member.profile.topics.contains(*name)));
        }
        for member in self.members.values_mut() {
            let matches = member.profile.pattern.iter().flat_map(|pattern| &matches[pattern]).copied();
            member.topics =
                self.subscriptions.share(member.profile.topics.iter().chain(matches).cloned().collect());
        }
        self.subscriptions.settle(env.image, &self.members);
    }

    /// The records that have yet to be written, and then those that delete the group.
    pub fn take_records_and_tombstones(&mut self) -> Vec<StateRecord> {
        let mut all = self.take_records();
        all.extend(self.members.keys().flat_map(|id| records::member_tombstones(&self.id, id)));
        all.extend([Key::AssignmentEpoch, Key::GroupEpoch].map(|key| key.tombstone(&self.id)));
        all
    }
}
