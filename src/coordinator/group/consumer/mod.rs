//! A group's membership under the consumer protocol (KIP-848), in which the coordinator assigns the partitions.
//!
//! A change of members, subscriptions or topics raises the group's epoch. The next heartbeat computes a *target*
//! assignment for it. Each member then moves to its target by itself, and gets a partition only once the partition's
//! last owner has given it up. No partition ever has two owners.

mod assignors;
mod classic_members;
mod fencing;
mod heartbeat;
mod loading;
mod member;
mod reconciliation;
mod records;
mod subscriptions;
mod viewer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

pub use heartbeat::{
    ConsumerHeartbeat, ConsumerHeartbeatResponse, JOIN_EPOCH, LEAVE_EPOCH, STATIC_LEAVE_EPOCH,
};
pub use loading::StoredConsumerGroup;
use member::{Member, MemberState};
pub use member::{MemberProfile, Partitions, group_by_topic_id};
pub use records::ConsumerRecordKey;
use subscriptions::Subscriptions;
pub use subscriptions::TopicPattern;
pub use viewer::TopicViewer;

use crate::cluster::metadata::Image;
use crate::config::{Assignor, ConsumerGroupConfig, GroupTiming};
use crate::coordinator::state_machine::StateRecord;
use crate::protocol::types::{PartitionKey, TopicName};

/// The approximate size of a partition in a target, in an assignment and in the table of owners.
const PARTITION_BYTES: usize = 128;

/// What a group needs to know of the world around it.
pub struct Environment<'a> {
    pub image: &'a Image,
    pub config: &'a ConsumerGroupConfig,
    pub timing: GroupTiming,
    pub now: Instant,
    pub wall_ms: i64,
}

#[derive(Default)]
pub struct ConsumerGroup {
    id: Arc<str>,
    epoch: i32,
    /// The epoch for which the members' targets were computed.
    assignment_epoch: i32,
    /// Whether the targets may be out of date although the epoch is not.
    is_target_suspect: bool,
    members: BTreeMap<Arc<str>, Member>,
    /// The current member id of each static member.
    static_members: BTreeMap<String, Arc<str>>,
    classic_count: usize,
    /// The partitions that some member has been given, and has not given up.
    owned: Partitions,
    subscriptions: Subscriptions,
    members_bytes: usize,
    /// No member's deadline is earlier. A heartbeat only postpones deadlines, and so leaves this alone.
    next_timeout: Option<Instant>,
    /// When a member last left.
    changed_ms: i64,
    /// What has yet to go to the outbox.
    records: Vec<StateRecord>,
}

pub struct ConsumerGroupDetails {
    pub state: &'static str,
    pub epoch: i32,
    pub assignment_epoch: i32,
    pub assignor: Assignor,
    pub members: Vec<ConsumerDetails>,
}

pub struct ConsumerDetails {
    pub id: String,
    pub profile: MemberProfile,
    pub epoch: i32,
    pub assigned: Partitions,
    pub target: Partitions,
}

impl ConsumerGroup {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn empty_since_ms(&self) -> Option<i64> {
        self.is_empty().then_some(self.changed_ms)
    }

    pub fn size_bytes(&self) -> usize {
        self.members_bytes + self.subscriptions.size_bytes
    }

    pub fn state_name(&self) -> &'static str {
        let is_reconciled = |member: &Member| member.is_reconciled_to(self.assignment_epoch);
        match self.members.values().all(is_reconciled) {
            _ if self.is_empty() => "Empty",
            _ if self.epoch != self.assignment_epoch => "Assigning",
            true => "Stable",
            false => "Reconciling",
        }
    }

    pub fn client_ids(&self) -> impl Iterator<Item = &str> {
        self.members.values().map(|member| &*member.profile.client_id)
    }

    pub fn describe(&self, config: &ConsumerGroupConfig) -> ConsumerGroupDetails {
        let members = self.members.iter().map(|(id, member)| ConsumerDetails {
            id: id.to_string(),
            profile: member.profile.clone(),
            epoch: member.epoch,
            assigned: member.assigned.keys().copied().collect(),
            target: member.target.clone(),
        });
        ConsumerGroupDetails {
            state: self.state_name(),
            epoch: self.epoch,
            assignment_epoch: self.assignment_epoch,
            assignor: self.assignor(config),
            members: members.collect(),
        }
    }

    pub fn subscribed_topics(&self) -> BTreeSet<TopicName> {
        self.subscriptions.topics().cloned().collect()
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        self.next_timeout
    }

    pub fn handle_timeout(&mut self, env: &Environment<'_>) {
        let is_due = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= env.now);
        let overdue = self.members.iter().filter(|(_, member)| is_due(member.deadline()));
        for id in overdue.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            let timeout = if is_due(self.members[&id].session_deadline) { "session" } else { "rebalance" };
            tracing::info!("group {:?} removed the member {id:?} after its {timeout} timeout", self.id);
            self.remove_member(&id, env);
        }
        self.next_timeout = self.members.values().filter_map(Member::deadline).min();
    }

    pub fn take_records(&mut self) -> Vec<StateRecord> {
        std::mem::take(&mut self.records)
    }

    /// The member must exist.
    fn member_mut(&mut self, id: &str) -> &mut Member {
        self.members.get_mut(id).expect("the member was looked up before")
    }

    /// Starts the member's session anew, and makes sure that its deadlines are noticed.
    fn renew_session(&mut self, id: &str, env: &Environment<'_>) {
        let member = self.member_mut(id);
        member.session_deadline = Some(env.now + member.session_timeout(env.timing));
        let deadline = member.deadline();
        self.next_timeout = self.next_timeout.into_iter().chain(deadline).min();
    }

    /// Adds the member if it is new.
    fn set_profile(&mut self, id: &str, profile: MemberProfile, env: &Environment<'_>) {
        let old = self.members.get(id).map(|member| &member.profile);
        if old == Some(&profile) {
            return;
        }
        let affects_assignment = old.is_none_or(|old| !old.subscribes_like(&profile));
        let mut member = self.detach(id).unwrap_or_default();
        member.profile = profile;
        self.records.push(records::profile(&self.id, id, &member.profile));
        self.attach(id.into(), member);
        if affects_assignment {
            self.resolve_topics(Some(id), env.image);
            self.raise_epoch();
        }
    }

    /// Changes that come before the next assignment share one epoch.
    fn raise_epoch(&mut self) {
        self.epoch = self.assignment_epoch.checked_add(1).unwrap_or(1);
        self.records.push(records::group_epoch(&self.id, self.epoch));
    }

    fn remove_member(&mut self, id: &str, env: &Environment<'_>) {
        let Some(member) = self.detach(id) else { return };
        member.held().for_each(|partition| _ = self.owned.remove(partition));
        self.records.extend(records::member_tombstones(&self.id, id));
        self.raise_epoch();
        self.changed_ms = env.wall_ms;
        if self.is_empty() {
            self.subscriptions = Subscriptions::default();
        }
    }

    /// Gives a static member's assignment to its next incarnation, which owns nothing yet.
    fn replace_member(&mut self, old_id: &str, id: &str) {
        let Some(mut member) = self.detach(old_id) else { return };
        (member.epoch, member.previous_epoch, member.viewer) = (JOIN_EPOCH, JOIN_EPOCH, None);
        self.records.extend(records::member_tombstones(&self.id, old_id));
        self.records.extend(records::whole_member(&self.id, id, &member));
        self.attach(id.into(), member);
    }

    /// With [`Self::detach`], keeps the counts and indexes in step with `members`. Ownership does not change.
    fn attach(&mut self, id: Arc<str>, member: Member) {
        self.members_bytes += member.profile.size_bytes(&id);
        self.classic_count += usize::from(member.profile.classic.is_some());
        self.static_members.extend(member.profile.instance_id.clone().map(|instance| (instance, id.clone())));
        self.members.insert(id, member);
    }

    fn detach(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        self.members_bytes -= member.profile.size_bytes(id);
        self.classic_count -= usize::from(member.profile.classic.is_some());
        member.profile.instance_id.iter().for_each(|instance| _ = self.static_members.remove(instance));
        Some(member)
    }

    /// Whether the member could now take a partition of its target that it had to wait for.
    fn has_partition_to_take(&self, member: &Member) -> bool {
        let is_free = |partition: &PartitionKey| !self.owned.contains(partition);
        member.state == MemberState::AwaitingRelease && member.target.iter().any(is_free)
    }
}
