//! The consumer groups of one partition of `__consumer_offsets`.
//!
//! A group is its offsets and its membership. The offsets ask the membership only whether it is empty or
//! rebalancing, whether a member may commit, and which topics it reads. `classic` is the one kind so far.

mod admin;
mod classic;
mod commits;
mod offsets;
mod records;
mod report;
pub mod sharing;
#[cfg(test)]
mod tests;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

pub use admin::Listed;
use classic::{Classic, Waiter};
pub use classic::{Described, Join, JoinError, Joined, MemberRef, SyncRequest, Synced};
pub use commits::Commit;
pub use offsets::Committed;
use offsets::Offsets;
use records::Key;
pub use report::Report;
pub use topics::TopicBinding;
use topics::Topics;

use super::state_machine::{Entry, FormatError, Machine, SteadyClock, Step, Sweep};
use crate::cluster::metadata::Image;
use crate::config::GroupConfig;
use crate::protocol::record::{BatchHeader, Marker};
use crate::protocol::types::{ErrorCode, OFFSETS_TOPIC, ProducerId, TopicId, TopicPartition};

/// About what a group takes beside its members and offsets, with the first nodes of their maps.
const GROUP_OVERHEAD_BYTES: usize = 2048;

#[derive(Default)]
struct Group {
    members: Classic,
    /// Kept, so that a commit need not look at every member.
    members_bytes: usize,
    /// Its part of the total.
    counted_bytes: usize,
    offsets: Offsets,
    /// Its place among the alarms. Never later than its next time-out.
    alarm: Option<Instant>,
    /// When its last member left, by the steady clock.
    empty_since_ms: Option<i64>,
}

pub struct Groups {
    config: GroupConfig,
    max_groups: usize,
    /// Only requests are held to it. What the log has is loaded, whatever it takes.
    max_bytes: usize,
    size_bytes: usize,
    by_id: BTreeMap<Arc<str>, Group>,
    alarms: BTreeSet<(Instant, Arc<str>)>,
    /// The groups in which each producer has offsets that await its marker.
    in_transaction: BTreeMap<ProducerId, BTreeSet<Arc<str>>>,
    expiry: Sweep,
    /// For the offsets of deleted topics.
    purge: Sweep,
    clock: SteadyClock,
    topics: Topics,
}

impl Groups {
    /// For one of `partitions`.
    pub fn new(config: GroupConfig, partitions: usize) -> Self {
        let (by_id, alarms, in_transaction) = Default::default();
        let max_groups = config.max_groups.div_ceil(partitions);
        Self {
            config,
            max_groups,
            max_bytes: config.max_bytes.div_ceil(partitions),
            size_bytes: 0,
            by_id,
            alarms,
            in_transaction,
            expiry: Sweep::every_ms(config.retention_check_interval_ms),
            purge: Sweep::every_ms(config.retention_check_interval_ms),
            clock: SteadyClock::default(),
            topics: Topics::default(),
        }
    }

    /// `waiter` is answered when the rebalance ends, or at once.
    pub fn join(&mut self, id: &str, join: Join, waiter: Waiter<Joined, JoinError>, step: &mut Step<'_>) {
        let config = self.config;
        let admitted = match self.by_id.contains_key(id) {
            _ if id.is_empty() => Err(ErrorCode::InvalidGroupId),
            _ if !config.session_timeouts_ms().contains(&join.session_timeout_ms) => {
                Err(ErrorCode::InvalidSessionTimeout)
            }
            false if !join.member.id.is_empty() => Err(ErrorCode::UnknownMemberId),
            true => self.make_room(id, self.by_id[id].members.growth_by_join(&join)),
            false => self.make_room(id, Classic::default().growth_by_join(&join)),
        };
        match admitted {
            Ok(()) => {
                _ = self.with_members(id, step, |members, step| members.join(join, waiter, &config, step))
            }
            Err(code) => drop(waiter.send(Err(code.into()))),
        }
    }

    /// `waiter` is answered when the group's leader has sent the assignment, or at once.
    pub fn sync(&mut self, id: &str, request: SyncRequest, waiter: Waiter<Synced>, step: &mut Step<'_>) {
        let growth = self.by_id.get(id).map(|group| group.members.growth_by_sync(&request));
        match growth.ok_or(unknown_member(id)).and_then(|growth_bytes| self.make_room(id, growth_bytes)) {
            Ok(()) => _ = self.with_members(id, step, |members, step| members.sync(request, waiter, step)),
            Err(code) => drop(waiter.send(Err(code))),
        }
    }

    pub fn heartbeat(
        &mut self,
        id: &str,
        member: &MemberRef,
        generation: i32,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        self.by_id.get_mut(id).ok_or(unknown_member(id))?.members.heartbeat(member, generation, now)
    }

    pub fn leave(
        &mut self,
        id: &str,
        leaving: &[MemberRef],
        step: &mut Step<'_>,
    ) -> Vec<Result<(), ErrorCode>> {
        self.with_members(id, step, |members, step| members.leave(leaving, step))
            .unwrap_or_else(|code| vec![Err(code); leaving.len()])
    }

    /// Creates the group if need be. What adds nothing is never refused.
    fn make_room(&mut self, id: &str, growth_bytes: usize) -> Result<(), ErrorCode> {
        if self.by_id.contains_key(id) {
            let fits = growth_bytes <= self.max_bytes.saturating_sub(self.size_bytes);
            return if fits { Ok(()) } else { Err(ErrorCode::PolicyViolation) };
        }
        // The last eighth is for the groups that exist, so that they can still rebalance.
        let room_bytes = (self.max_bytes - self.max_bytes / 8).saturating_sub(self.size_bytes);
        if self.by_id.len() >= self.max_groups || bare_bytes(id) + growth_bytes > room_bytes {
            return Err(ErrorCode::PolicyViolation);
        }
        self.by_id.insert(id.into(), Group::default());
        Ok(())
    }

    /// Changes a group's membership, stores it if it asks for that, and sets its alarm.
    fn with_members<T>(
        &mut self,
        id: &str,
        step: &mut Step<'_>,
        change: impl FnOnce(&mut Classic, &Step<'_>) -> T,
    ) -> Result<T, ErrorCode> {
        let group = self.by_id.get_mut(id).ok_or(unknown_member(id))?;
        let was_empty_since_ms = group.members.empty_since_ms();
        let outcome = change(&mut group.members, step);
        if group.members.empty_since_ms() != was_empty_since_ms {
            group.empty_since_ms = group.members.empty_since_ms().map(|_| self.clock.now_ms(step));
        }
        group.members_bytes = group.members.size_bytes();
        if let Some(value) = group.members.take_record() {
            step.outbox.push(step.wall_ms, &[records::membership(id, Some(value))]);
        }
        let due = group.members.next_timeout();
        if due != group.alarm {
            if let Some(old) = group.alarm {
                self.alarms.remove(&(old, id.into()));
            }
            self.alarms.extend(due.map(|due| (due, id.into())));
            group.alarm = due;
        }
        self.recount(id);
        Ok(outcome)
    }

    /// Follows every change. A group that has neither members nor a record in the log need not be remembered.
    fn recount(&mut self, id: &str) {
        let Some(group) = self.by_id.get_mut(id) else { return };
        let is_blank = group.members.is_blank() && group.offsets.is_empty();
        self.size_bytes -= group.counted_bytes;
        group.counted_bytes =
            if is_blank { 0 } else { bare_bytes(id) + group.members_bytes + group.offsets.size_bytes() };
        self.size_bytes += group.counted_bytes;
        if is_blank {
            if let Some(alarm) = group.alarm {
                self.alarms.remove(&(alarm, id.into()));
            }
            self.by_id.remove(id);
        }
    }
}

/// What a group takes without members and offsets. The id counts twice, since its alarm has a copy.
fn bare_bytes(id: &str) -> usize {
    GROUP_OVERHEAD_BYTES + 2 * id.len()
}

fn unknown_member(group: &str) -> ErrorCode {
    if group.is_empty() { ErrorCode::InvalidGroupId } else { ErrorCode::UnknownMemberId }
}

impl Machine for Groups {
    const TOPIC: &'static str = OFFSETS_TOPIC;

    fn follow(&mut self, image: &Image, now: Instant) {
        self.follow_topics(image, now);
    }

    #[cfg(test)]
    fn plant(&mut self, bug: Option<crate::protocol::types::PlantedBug>) {
        self.topics.ignores_stored_ids =
            bug == Some(crate::protocol::types::PlantedBug::KeepOffsetsOfDeletedTopics);
    }

    fn replay(
        &mut self,
        batch: &BatchHeader,
        key: &[u8],
        value: Option<&[u8]>,
        topic_id: Option<TopicId>,
    ) -> Result<(), FormatError> {
        let id = match Key::read(key)? {
            Key::Offset(id, partition) => {
                let producer = batch.is_transactional().then_some(batch.producer_id);
                let mut committed = value.map(records::read_offset).transpose()?;
                if let Some(Committed { topic, .. }) = &mut committed {
                    *topic = self.topics.binding_for(&partition.0, topic_id.or(topic.id()));
                }
                self.set_offset(&id, partition, committed, producer);
                id
            }
            Key::Membership(id) => {
                let members = value.map(Classic::from_record).transpose()?.unwrap_or_default();
                let group = self.by_id.entry(id.as_str().into()).or_default();
                (group.members_bytes, group.members) = (members.size_bytes(), members);
                id
            }
            Key::Other => return Ok(()),
        };
        self.recount(&id);
        Ok(())
    }

    fn replay_marker(&mut self, producer: ProducerId, marker: Marker) {
        for id in self.in_transaction.remove(&producer).unwrap_or_default() {
            if let Some(group) = self.by_id.get_mut(&id) {
                group.offsets.settle(producer, marker.is_commit);
            }
            self.recount(&id);
        }
    }

    fn begin(&mut self, step: &mut Step<'_>) {
        self.clock = SteadyClock::starting_at(step);
        for (id, group) in &mut self.by_id {
            group.empty_since_ms = group.members.empty_since_ms().map(|since_ms| since_ms.min(step.wall_ms));
            group.members.renew_sessions(step.now);
            group.alarm = group.members.next_timeout();
            self.alarms.extend(group.alarm.map(|due| (due, id.clone())));
        }
        self.expiry.restart(step.now);
        self.purge.restart(step.now);
    }

    fn blank() -> Entry {
        records::membership("", None)
    }

    fn next_timeout(&self) -> Option<Instant> {
        self.alarms
            .first()
            .map(|(due, _)| *due)
            .into_iter()
            .chain(self.expiry.due())
            .chain(self.purge.due())
            .min()
    }

    fn handle_timeout(&mut self, step: &mut Step<'_>) {
        let now = step.now;
        if let Some((_, id)) = self.alarms.first().filter(|(due, _)| *due <= now).cloned() {
            self.with_members(&id, step, Classic::handle_timeout).expect("an alarm goes with its group");
        }
        for id in self.purge.take(&self.by_id, now) {
            self.remove_offsets_of_deleted_topics(&id, step);
        }
        for id in self.expiry.take(&self.by_id, now) {
            self.expire(&id, step);
            self.store_topic_ids(&id, step);
        }
    }
}
