//! The group coordinator's state machine: the consumer groups of one partition of `__consumer_offsets`.
//!
//! A group consists of its offsets and its membership. The offsets depend on the membership only for whether
//! it is empty or rebalancing, whether a commit is fenced, and which topics it subscribes to. `classic` and
//! `consumer` are the two membership protocols, and `membership` chooses between them. Share groups have
//! no offsets, and are kept apart in `share`.

mod admin;
mod classic;
mod classic_requests;
mod consumer;
pub mod consumer_protocol;
mod consumer_requests;
mod membership;
mod offset_commit;
mod offsets;
mod records;
mod report;
mod share;
#[cfg(test)]
mod tests;
mod topic_ids;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use admin::GroupOverview;
use classic::ClassicGroup;
pub use classic::{GroupDetails, JoinError, JoinRequest, JoinResponse, MemberRef, SyncRequest};
pub use consumer::{
    ConsumerDetails, ConsumerGroupDetails, ConsumerHeartbeat, ConsumerHeartbeatResponse, JOIN_EPOCH,
    LEAVE_EPOCH, Partitions, STATIC_LEAVE_EPOCH, TopicPattern, TopicViewer, group_by_topic_id,
};
use consumer::{Environment, StoredConsumerGroup};
use membership::Membership;
pub use offset_commit::OffsetCommit;
use offsets::GroupOffsets;
pub use offsets::{CommittedOffset, TopicBinding};
use records::RecordKey;
pub use report::GroupReport;
use share::ShareGroups;
pub use share::{
    LoadedState, SHARE_ASSIGNOR, ShareHeartbeat, ShareHeartbeatResponse, ShareHold, ShareMemberDetails,
    StatePages, StateVersion, check_share_group_id,
};
use topic_ids::TopicBindings;

use super::state_machine::{KeySweep, RecordFormatError, StateMachine, StateRecord, SteadyClock, Step};
use crate::cluster::metadata::Image;
use crate::config::GroupConfig;
use crate::protocol::record::{BatchHeader, TransactionMarker};
use crate::protocol::types::{ErrorCode, OFFSETS_TOPIC, ProducerId, TopicId, TopicPartition};

/// The approximate size of a group without its members and offsets, including the first nodes of their maps.
const GROUP_OVERHEAD_BYTES: usize = 2048;
const CAPACITY_REACHED: &str = "the coordinator has reached its share of max.groups or max.groups.bytes";

#[derive(Default)]
struct Group {
    members: Membership,
    /// Cached, so that a commit need not visit every member.
    members_bytes: usize,
    /// What this group currently adds to the coordinator's `size_bytes`.
    counted_bytes: usize,
    offsets: GroupOffsets,
    /// The time of this group's entry in `timers`. It is never later than the group's next timeout.
    timer: Option<Instant>,
    /// When the last member left, by the steady clock.
    empty_since_ms: Option<i64>,
}

pub struct GroupCoordinator {
    config: GroupConfig,
    max_groups: usize,
    /// This limit applies only to requests. The log is always loaded in full.
    max_bytes: usize,
    size_bytes: usize,
    by_id: BTreeMap<Arc<str>, Group>,
    timers: BTreeSet<(Instant, Arc<str>)>,
    /// For each producer, the groups in which it has offsets that await its transaction marker.
    groups_by_producer: BTreeMap<ProducerId, BTreeSet<Arc<str>>>,
    expiry: KeySweep,
    /// Removes the offsets of deleted topics.
    purge: KeySweep,
    share: ShareGroups,
    share_purge: KeySweep,
    clock: SteadyClock,
    topics: TopicBindings,
    /// Empty once the log has been replayed.
    loading: BTreeMap<String, StoredConsumerGroup>,
}

impl GroupCoordinator {
    /// Creates the state machine of one of `partitions` state partitions, which share the configured limits.
    pub fn new(config: GroupConfig, partitions: usize) -> Self {
        let (by_id, timers, groups_by_producer) = Default::default();
        let max_groups = config.max_groups.div_ceil(partitions);
        Self {
            config,
            max_groups,
            max_bytes: config.max_bytes.div_ceil(partitions),
            size_bytes: 0,
            by_id,
            timers,
            groups_by_producer,
            expiry: KeySweep::every_ms(config.retention_check_interval_ms),
            purge: KeySweep::every_ms(config.retention_check_interval_ms),
            share: ShareGroups::default(),
            share_purge: KeySweep::every_ms(config.retention_check_interval_ms),
            clock: SteadyClock::default(),
            topics: TopicBindings::default(),
            loading: BTreeMap::new(),
        }
    }

    /// Checks the memory and group limits, and creates the group if needed. A request that adds nothing to an
    /// existing group is never refused.
    fn check_capacity(&mut self, id: &str, growth_bytes: usize) -> Result<(), ErrorCode> {
        let exists = self.by_id.contains_key(id);
        if !exists && self.share.contains(id) {
            return Err(ErrorCode::GroupIdNotFound);
        }
        if !self.has_room_for(id, exists, growth_bytes) {
            return Err(ErrorCode::PolicyViolation);
        }
        if !exists {
            self.by_id.insert(id.into(), Group::default());
        }
        Ok(())
    }

    fn has_room_for(&self, id: &str, exists: bool, growth_bytes: usize) -> bool {
        if exists {
            return growth_bytes <= self.max_bytes.saturating_sub(self.size_bytes);
        }
        // The last eighth is reserved for existing groups, so that they can still rebalance.
        let free_bytes = (self.max_bytes - self.max_bytes / 8).saturating_sub(self.size_bytes);
        self.by_id.len() + self.share.count() < self.max_groups
            && group_overhead_bytes(id) + growth_bytes <= free_bytes
    }

    /// Changes a group's membership, stores it if needed, and updates the group's timer.
    fn with_members<T>(
        &mut self,
        id: &str,
        step: &mut Step<'_>,
        change: impl FnOnce(&mut Membership, &Environment<'_>, &mut Step<'_>) -> T,
    ) -> Result<T, ErrorCode> {
        let group = self.by_id.get_mut(id).ok_or(unknown_member(id))?;
        let was_empty_since_ms = group.members.empty_since_ms();
        let env = &environment(id, &self.topics.image, &self.config, step);
        let outcome = change(&mut group.members, env, step);
        group.members.store(id, env, step);
        if group.members.empty_since_ms() != was_empty_since_ms {
            group.empty_since_ms = group.members.empty_since_ms().map(|_| self.clock.now_ms(step));
        }
        group.members_bytes = group.members.size_bytes();
        let due = group.members.next_timeout();
        if due != group.timer {
            if let Some(old) = group.timer {
                self.timers.remove(&(old, id.into()));
            }
            self.timers.extend(due.map(|due| (due, id.into())));
            group.timer = due;
        }
        self.update_size(id);
        Ok(outcome)
    }

    /// Must be called after every change to a group. It also drops a group that has no members, no offsets
    /// and no record in the log.
    fn update_size(&mut self, id: &str) {
        let Some(group) = self.by_id.get_mut(id) else { return };
        let is_unused = group.members.is_unused() && group.offsets.is_empty();
        self.size_bytes -= group.counted_bytes;
        group.counted_bytes = if is_unused {
            0
        } else {
            group_overhead_bytes(id)
                + group.members_bytes
                + offsets::charged_bytes(id, group.offsets.size_bytes())
        };
        self.size_bytes += group.counted_bytes;
        if is_unused {
            if let Some(timer) = group.timer {
                self.timers.remove(&(timer, id.into()));
            }
            self.by_id.remove(id);
        }
    }
}

/// The size of a group without members and offsets. The id counts twice, since the group's timer holds a
/// copy.
fn group_overhead_bytes(id: &str) -> usize {
    GROUP_OVERHEAD_BYTES + 2 * id.len()
}

fn environment<'a>(id: &str, image: &'a Image, config: &'a GroupConfig, step: &Step<'_>) -> Environment<'a> {
    let (config, own_settings) = (&config.consumer, image.policy().group_settings.get(id));
    Environment { image, config, timing: config.timing(own_settings), now: step.now, wall_ms: step.wall_ms }
}

/// A timeout that a client or a setting gave. A negative one counts as zero.
fn millis(count: i32) -> Duration {
    Duration::from_millis(count.max(0) as u64)
}

fn unknown_member(group: &str) -> ErrorCode {
    if group.is_empty() { ErrorCode::InvalidGroupId } else { ErrorCode::UnknownMemberId }
}

impl StateMachine for GroupCoordinator {
    const TOPIC: &'static str = OFFSETS_TOPIC;

    fn on_metadata_image(&mut self, image: &Image, now: Instant) {
        self.update_topic_bindings(image, now);
    }

    #[cfg(test)]
    fn plant_bug(&mut self, bug: Option<crate::protocol::types::PlantedBug>) {
        self.topics.ignores_stored_ids =
            bug == Some(crate::protocol::types::PlantedBug::KeepOffsetsOfDeletedTopics);
    }

    fn replay(
        &mut self,
        batch: &BatchHeader,
        key: &[u8],
        value: Option<&[u8]>,
        topic_id: Option<TopicId>,
    ) -> Result<(), RecordFormatError> {
        let id = match RecordKey::read(key)? {
            RecordKey::Offset(id, partition) => {
                let producer = batch.is_transactional().then_some(batch.producer_id);
                let mut committed = value.map(records::read_offset).transpose()?;
                if let Some(CommittedOffset { topic, .. }) = &mut committed {
                    *topic = self.topics.binding_for(&partition.0, topic_id.or(topic.id()));
                }
                self.set_offset(&id, partition, committed, producer);
                id
            }
            RecordKey::Membership(id) => {
                let members = value.map(ClassicGroup::from_record).transpose()?.unwrap_or_default();
                let group = self.by_id.entry(id.as_str().into()).or_default();
                (group.members_bytes, group.members) =
                    (members.size_bytes(), Membership::Classic(Box::new(members)));
                id
            }
            RecordKey::ConsumerGroup(id, key) => {
                let stored = self.loading.entry(id.clone()).or_default();
                stored.replay(key, value, batch.max_timestamp)?;
                if stored.is_empty() {
                    self.loading.remove(&id);
                }
                return Ok(());
            }
            RecordKey::ShareGroup(id, key) => return self.replay_share_record(&id, key, value),
            RecordKey::Other => return Ok(()),
        };
        self.update_size(&id);
        Ok(())
    }

    fn replay_marker(&mut self, producer: ProducerId, marker: TransactionMarker) {
        for id in self.groups_by_producer.remove(&producer).unwrap_or_default() {
            if let Some(group) = self.by_id.get_mut(&id) {
                group.offsets.complete_transaction(producer, marker.is_commit);
            }
            self.update_size(&id);
        }
    }

    fn on_loaded(&mut self, step: &mut Step<'_>) {
        self.clock = SteadyClock::starting_at(step);
        std::mem::take(&mut self.loading)
            .into_iter()
            .for_each(|(id, stored)| self.add_loaded(&id, stored, step));
        for (id, group) in &mut self.by_id {
            group.empty_since_ms = group.members.empty_since_ms().map(|since_ms| since_ms.min(step.wall_ms));
            if let Membership::Classic(classic) = &mut group.members {
                classic.resume(step);
            }
            group.timer = group.members.next_timeout();
            self.timers.extend(group.timer.map(|due| (due, id.clone())));
        }
        self.expiry.restart(step.now);
        self.purge.restart(step.now);
        self.share_purge.restart(step.now);
        self.resume_share_groups(step);
    }

    fn no_op_record() -> StateRecord {
        records::membership("", None)
    }

    fn next_timeout(&self) -> Option<Instant> {
        self.timers
            .first()
            .map(|(due, _)| *due)
            .into_iter()
            .chain(self.expiry.due())
            .chain(self.purge.due())
            .chain(self.share_purge.due())
            .chain(self.share.next_timeout())
            .min()
    }

    fn handle_timeout(&mut self, step: &mut Step<'_>) {
        let now = step.now;
        if let Some((_, id)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.with_members(&id, step, |members, env, step| members.handle_timeout(env, step))
                .expect("a timer is removed with its group");
        }
        self.expire_share_session(step);
        self.remove_share_states_of_deleted_topics(step);
        for id in self.purge.take(&self.by_id, now) {
            self.remove_offsets_of_deleted_topics(&id, step);
        }
        for id in self.expiry.take(&self.by_id, now) {
            self.expire(&id, step);
            self.store_topic_ids(&id, step);
        }
    }
}
