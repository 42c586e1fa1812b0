//! ShareGroupHeartbeat, and the assignment of partitions.
//!
//! Several members may read one partition, so nobody has to give a partition up first. A member's assignment follows
//! from the members and the topics alone, and is not stored. A member whose epoch is behind the group's is sent it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{GroupRecord, Member, MemberRecord, ShareGroup, ShareRecordKey};
use crate::cluster::metadata::Image;
use crate::config::GroupTiming;
use crate::coordinator::group::classic::MAX_MEMBERS_BYTES;
use crate::coordinator::group::{CAPACITY_REACHED, GroupCoordinator, JOIN_EPOCH, Partitions};
use crate::coordinator::state_machine::Step;
use crate::protocol::types::{Error, ErrorCode, PartitionKey, TopicName};

/// Kafka's name for an assignor that spreads each topic's partitions and members evenly.
pub const SHARE_ASSIGNOR: &str = "simple";
/// The id is in the key of each stored page.
const MAX_SHARE_GROUP_ID_BYTES: usize = 255;
/// A member is silent once its heartbeat is late by half an interval, but no sooner than at the default interval.
const MIN_SILENCE_MS: u64 = 7500;
const MAX_TOPICS: usize = 10_000;

/// A field that is `None` has not changed.
pub struct ShareHeartbeat {
    pub member_id: String,
    /// Negative to leave.
    pub epoch: i32,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub topics: Option<BTreeSet<TopicName>>,
}

#[derive(Debug, PartialEq)]
pub struct ShareHeartbeatResponse {
    pub epoch: i32,
    pub heartbeat_interval_ms: i32,
    /// `None` if the member knows it.
    pub assignment: Option<Partitions>,
}

pub fn check_share_group_id(id: &str) -> Result<(), Error> {
    if (1..=MAX_SHARE_GROUP_ID_BYTES).contains(&id.len()) {
        return Ok(());
    }
    Err(Error::new(
        ErrorCode::InvalidRequest,
        format!("a share group's id has 1 to {MAX_SHARE_GROUP_ID_BYTES} bytes"),
    ))
}

fn too_many_topics() -> Error {
    Error::new(ErrorCode::InvalidRequest, format!("a share group can read at most {MAX_TOPICS} topics"))
}

impl ShareGroup {
    pub(super) fn epoch(&self) -> i32 {
        self.record.as_ref().map_or(0, |record| record.epoch)
    }

    /// Must be called after every change of the members.
    pub(super) fn index_subscribers(&mut self) {
        self.subscribers.clear();
        for Member { record, is_silent, .. } in self.members.values() {
            for topic in &record.topics {
                self.subscribers
                    .entry(topic.clone())
                    .or_default()
                    .extend((!is_silent).then_some(record.joined_at));
            }
        }
        self.subscribers.values_mut().for_each(|members| members.sort_unstable());
    }

    /// Each of a topic's members gets at least one of its partitions, and each partition at least one member.
    /// A silent member is shown with what it would get on its return.
    pub(super) fn assignment_of(&self, member: &MemberRecord, image: &Image) -> Partitions {
        let mut assignment = Partitions::new();
        for topic in member.topics.iter().filter_map(|name| image.topic(name)) {
            let (members, partitions) = (&self.subscribers[&topic.name], topic.partitions.len());
            let (rank, count) = match members.binary_search(&member.joined_at) {
                Ok(rank) => (rank, members.len()),
                Err(rank) => (rank, members.len() + 1),
            };
            // Otherwise the same members would get the odd partitions of every topic.
            let shift = (topic.id.0.as_u128() % count as u128) as usize;
            let first = if count < partitions { (rank + shift) % count } else { rank % partitions };
            let indexes = (first..partitions).step_by(count);
            assignment.extend(indexes.map(|index| PartitionKey { topic: topic.id, index: index as i32 }));
        }
        assignment
    }

    /// Whether the subscribed topics have changed since the last call, or `seen` has been cleared.
    fn follow_metadata(&mut self, image: &Image) -> bool {
        if self.seen.as_ref().is_some_and(|(version, _)| *version == image.version()) {
            return false;
        }
        let topics = self.subscribers.keys().filter_map(|name| image.topic(name));
        let sizes: Vec<_> = topics.map(|topic| (topic.id, topic.partitions.len())).collect();
        self.seen.replace((image.version(), sizes.clone())).is_none_or(|(_, old)| old != sizes)
    }

    pub(super) fn raise_epoch(&mut self, id: &str, image: &Image, step: &mut Step<'_>) {
        self.raise_epoch_and_subscribe(id, &BTreeSet::new(), image, step);
    }

    /// A topic keeps its `subscribed_at` while the group has a member or a state for it.
    pub(super) fn raise_epoch_and_subscribe(
        &mut self,
        id: &str,
        topics: &BTreeSet<&TopicName>,
        image: &Image,
        step: &mut Step<'_>,
    ) {
        let GroupRecord { epoch, subscribed_at } = self.record.get_or_insert_default();
        *epoch = epoch.checked_add(1).unwrap_or(1);
        let with_state: BTreeSet<_> =
            self.states.keys().filter_map(|it| Some(&image.topic_by_id(it.topic)?.name)).collect();
        subscribed_at.retain(|name, _| {
            self.subscribers.contains_key(name) || with_state.contains(name) || topics.contains(name)
        });
        for name in self.subscribers.keys().chain(topics.iter().copied()) {
            subscribed_at.entry(name.clone()).or_insert(image.version());
        }
        self.record
            .iter()
            .for_each(|record| step.outbox.push(step.wall_ms, &[ShareRecordKey::Group.record(id, record)]));
    }
}

impl GroupCoordinator {
    pub fn share_heartbeat(
        &mut self,
        id: &str,
        request: ShareHeartbeat,
        step: &mut Step<'_>,
    ) -> Result<ShareHeartbeatResponse, Error> {
        if self.by_id.contains_key(id) {
            return Err(Error::new(
                ErrorCode::GroupIdNotFound,
                "the group with this id is not a share group",
            ));
        }
        let (group, member_id) = (self.share.by_id.get(id), &*request.member_id);
        let known = group.and_then(|group| group.members.get(member_id)).map(|member| &member.record);
        if known.is_none() && request.epoch != JOIN_EPOCH {
            return Err(Error::new(
                ErrorCode::UnknownMemberId,
                "the group has no such member, which must join again",
            ));
        }
        if request.epoch < JOIN_EPOCH {
            self.remove_share_member(id, member_id, step);
            return Ok(ShareHeartbeatResponse {
                epoch: request.epoch,
                heartbeat_interval_ms: 0,
                assignment: None,
            });
        }
        let group_epoch = group.map_or(0, ShareGroup::epoch);
        if request.epoch > group_epoch {
            let problem =
                format!("the group has not reached epoch {}; the member must join again", request.epoch);
            return Err(Error::new(ErrorCode::FencedMemberEpoch, problem));
        }
        let mut has_changed = false;
        if request.topics.is_some() || request.rack_id.is_some() {
            let old =
                known.cloned().unwrap_or(MemberRecord { joined_at: group_epoch, ..MemberRecord::default() });
            let record = MemberRecord {
                joined_at: old.joined_at,
                rack_id: request.rack_id.or(old.rack_id),
                client_id: request.client_id,
                client_host: request.client_host,
                topics: request.topics.clone().unwrap_or(old.topics),
            };
            has_changed = known != Some(&record);
            if has_changed {
                self.set_share_member(id, member_id, record, step)?;
            }
        }
        self.renew_share_session(id, member_id, step);
        let (image, heartbeat_interval_ms) =
            (&self.topics.image, self.share_timing(id).heartbeat_interval_ms);
        let group = self.share.by_id.get_mut(id).expect("the group was found or created");
        if group.follow_metadata(image) || has_changed {
            group.raise_epoch(id, image, step);
        }
        let epoch = group.epoch();
        let is_due = request.epoch != epoch || request.topics.is_some();
        let assignment = is_due.then(|| group.assignment_of(&group.members[member_id].record, image));
        group.members.get_mut(member_id).expect("the member was found or added").epoch = epoch;
        if has_changed {
            self.recount_share_group(id);
        }
        Ok(ShareHeartbeatResponse { epoch, heartbeat_interval_ms, assignment })
    }

    fn set_share_member(
        &mut self,
        id: &str,
        member_id: &str,
        record: MemberRecord,
        step: &mut Step<'_>,
    ) -> Result<(), Error> {
        let (group, max_size) = (self.share.by_id.get(id), self.config.share.max_size);
        let old_bytes =
            group.and_then(|group| group.members.get(member_id)).map(|member| member.record.size_bytes());
        if old_bytes.is_none() && group.is_some_and(|group| group.members.len() >= max_size) {
            let problem = format!("the group has {max_size} members, which is group.share.max.size");
            return Err(Error::new(ErrorCode::GroupMaxSizeReached, problem));
        }
        if record.size_bytes() > MAX_MEMBERS_BYTES {
            return Err(too_many_topics());
        }
        self.added_share_topics(id, record.topics.iter())?;
        self.ensure_share_group(id, record.size_bytes().saturating_sub(old_bytes.unwrap_or(0)))?;
        step.outbox.push(step.wall_ms, &[ShareRecordKey::Member(member_id.to_owned()).record(id, &record)]);
        let group = self.share.by_id.get_mut(id).expect("the group was found or created");
        let deadline = group.members.get(member_id).and_then(|member| member.deadline);
        group
            .members
            .insert(member_id.into(), Member { record, epoch: JOIN_EPOCH, deadline, is_silent: false });
        group.index_subscribers();
        group.seen = None;
        Ok(())
    }

    /// Those of `topics` that are new to the group. Fails if it would then have too many.
    pub(super) fn added_share_topics<'a>(
        &self,
        id: &str,
        topics: impl Iterator<Item = &'a TopicName>,
    ) -> Result<Vec<&'a TopicName>, Error> {
        let known = self.share.by_id.get(id).and_then(|group| Some(&group.record.as_ref()?.subscribed_at));
        let added =
            Vec::from_iter(topics.filter(|topic| known.is_none_or(|known| !known.contains_key(*topic))));
        let fits = known.map_or(0, |known| known.len()) + added.len() <= MAX_TOPICS;
        fits.then_some(added).ok_or_else(too_many_topics)
    }

    /// The caller goes on to store a group that this has created.
    pub(super) fn ensure_share_group(&mut self, id: &str, growth_bytes: usize) -> Result<(), Error> {
        check_share_group_id(id)?;
        if !self.has_room_for(id, self.share.contains(id), growth_bytes) {
            return Err(Error::new(ErrorCode::PolicyViolation, CAPACITY_REACHED));
        }
        self.share.by_id.entry(id.into()).or_default();
        Ok(())
    }

    /// This is all that a heartbeat does while nothing can be stored.
    pub fn renew_share_session(&mut self, id: &str, member_id: &str, step: &Step<'_>) {
        self.set_share_member_deadline(id, member_id, false, step.now);
    }

    /// Sets the member's deadline for the phase that begins at `since`.
    fn set_share_member_deadline(&mut self, id: &str, member_id: &str, is_silent: bool, since: Instant) {
        let GroupTiming { session_timeout_ms, heartbeat_interval_ms } = self.share_timing(id);
        let [session_ms, interval_ms] =
            [session_timeout_ms, heartbeat_interval_ms].map(|ms| ms.max(0) as u64);
        let silence_ms = (interval_ms * 3 / 2).max(MIN_SILENCE_MS).min(session_ms);
        let deadline =
            since + Duration::from_millis(if is_silent { session_ms - silence_ms } else { silence_ms });
        let Some(group) = self.share.by_id.get_mut(id) else { return };
        let Some(member) = group.members.get_mut(member_id) else { return };
        let mut entry = (member.deadline.replace(deadline).unwrap_or(deadline), id.into(), member_id.into());
        self.share.sessions.remove(&entry);
        entry.0 = deadline;
        self.share.sessions.insert(entry);
        if std::mem::replace(&mut member.is_silent, is_silent) != is_silent {
            group.index_subscribers();
            // The next heartbeat raises the epoch.
            group.seen = None;
        }
    }

    pub(in crate::coordinator::group) fn expire_share_session(&mut self, step: &mut Step<'_>) {
        let Some((due, id, member_id)) =
            self.share.sessions.first().filter(|(due, ..)| *due <= step.now).cloned()
        else {
            return;
        };
        if !self.share.by_id[&id].members[&member_id].is_silent {
            return self.set_share_member_deadline(&id, &member_id, true, due);
        }
        tracing::info!("share group {id:?} removed the member {member_id:?} after its session timeout");
        self.remove_share_member(&id, &member_id, step);
    }

    fn remove_share_member(&mut self, id: &str, member_id: &str, step: &mut Step<'_>) {
        let group = self.share.by_id.get_mut(id).expect("the group was looked up before");
        let deadline = group.members.remove(member_id).and_then(|member| member.deadline);
        deadline.inspect(|&due| _ = self.share.sessions.remove(&(due, id.into(), member_id.into())));
        step.outbox.push(step.wall_ms, &[ShareRecordKey::Member(member_id.to_owned()).tombstone(id)]);
        group.index_subscribers();
        group.raise_epoch(id, &self.topics.image, step);
        self.recount_share_group(id);
    }

    fn share_timing(&self, id: &str) -> GroupTiming {
        self.config.share.timing(self.topics.image.policy().group_settings.get(id))
    }
}
