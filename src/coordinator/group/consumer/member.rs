//! One member of a consumer group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::viewer::TopicViewer;
use crate::config::{Assignor, GroupTiming};
use crate::coordinator::group::millis;
use crate::protocol::types::{PartitionKey, TopicId, TopicName};

/// The approximate size of a member without its strings and partitions.
const OVERHEAD_BYTES: usize = 640;
/// The same for one of its topics or protocols.
pub(super) const ITEM_BYTES: usize = 64;

pub type Partitions = BTreeSet<PartitionKey>;
/// Each partition with the epoch in which the member was given it.
pub(super) type AssignmentEpochs = BTreeMap<PartitionKey, i32>;

/// What a member has said of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemberProfile {
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub topics: BTreeSet<TopicName>,
    /// Never empty.
    pub pattern: Option<String>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<Assignor>,
    /// Set if it speaks the classic protocol.
    pub classic: Option<ClassicProfile>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClassicProfile {
    pub session_timeout_ms: i32,
    /// The most preferred first.
    pub protocols: Vec<(String, Bytes)>,
}

/// The numbers are Kafka's stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum MemberState {
    #[default]
    Stable = 0,
    /// It has partitions to give up, and stays in its epoch until it has.
    Revoking = 1,
    /// Another member still owns some of its target.
    AwaitingRelease = 2,
}

#[derive(Default)]
pub(super) struct Member {
    pub profile: MemberProfile,
    pub epoch: i32,
    /// The epoch that it still has if it missed the last response.
    pub previous_epoch: i32,
    pub state: MemberState,
    pub assigned: AssignmentEpochs,
    pub revoking: AssignmentEpochs,
    pub target: Partitions,
    /// Whether it has yet to report exactly the partitions that it was last sent.
    pub is_unconfirmed: bool,
    /// The topics that it names, and those that it may see of its pattern's. Equal sets are shared.
    pub topics: Arc<BTreeSet<TopicName>>,
    /// `None` until its first heartbeat to this coordinator, and again after a change of ACLs.
    pub viewer: Option<TopicViewer>,
    pub session_deadline: Option<Instant>,
    /// By when it must have revoked its partitions, or under the classic protocol have rejoined or synced.
    pub rebalance_deadline: Option<Instant>,
}

impl MemberProfile {
    pub(super) fn size_bytes(&self, id: &str) -> usize {
        let optional = [&self.instance_id, &self.rack_id, &self.pattern].into_iter().flatten();
        let texts: usize = optional.chain([&self.client_id, &self.client_host]).map(String::len).sum();
        let topics = self.topics.iter().map(|topic| topic.len());
        let protocols = self.classic.iter().flat_map(|classic| &classic.protocols);
        let items = topics.chain(protocols.map(|(name, metadata)| name.len() + metadata.len()));
        OVERHEAD_BYTES + id.len() + texts + items.map(|bytes| ITEM_BYTES + bytes).sum::<usize>()
    }

    pub(super) fn subscribes_like(&self, other: &Self) -> bool {
        (&self.topics, &self.pattern, self.assignor) == (&other.topics, &other.pattern, other.assignor)
    }
}

impl Member {
    pub fn is_reconciled_to(&self, assignment_epoch: i32) -> bool {
        self.state == MemberState::Stable && self.epoch == assignment_epoch
    }

    /// The partitions that no other member may be given.
    pub fn held(&self) -> impl Iterator<Item = &PartitionKey> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub fn session_timeout(&self, timing: GroupTiming) -> Duration {
        millis(self.profile.classic.as_ref().map_or(timing.session_timeout_ms, |it| it.session_timeout_ms))
    }

    /// An earlier deadline stays.
    pub fn start_rebalance_timer(&mut self, now: Instant) {
        self.rebalance_deadline.get_or_insert(now + millis(self.profile.rebalance_timeout_ms));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.session_deadline.into_iter().chain(self.rebalance_deadline).min()
    }
}

pub fn group_by_topic_id<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionKey>,
) -> BTreeMap<TopicId, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions
        .into_iter()
        .for_each(|partition| topics.entry(partition.topic).or_default().push(partition.index));
    topics
}
