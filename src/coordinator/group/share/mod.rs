//! Share groups (KIP-932) at their coordinator: their members, and the stored states of their share partitions.
//!
//! A share group and a group of another kind never have the same id. A share group stays until it is deleted,
//! since without its states it would skip or repeat records.

mod admin;
mod membership;
mod records;
mod states;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

pub use admin::{ShareGroupReport, ShareMemberDetails};
pub use membership::{SHARE_ASSIGNOR, ShareHeartbeat, ShareHeartbeatResponse, check_share_group_id};
pub use records::ShareRecordKey;
use serde::{Deserialize, Serialize};
pub use states::{LoadedState, ShareHold, StatePages, StateVersion};

use super::{GroupCoordinator, group_overhead_bytes};
use crate::coordinator::share::ShareSummary;
use crate::coordinator::state_machine::{RecordFormatError, Step};
use crate::protocol::types::{LeaderEpoch, PartitionKey, TopicId, TopicName};

/// The approximate size of a member, of a share partition's state or of a page, without its contents.
const ENTRY_BYTES: usize = 256;
const PAGE_OVERHEAD_BYTES: usize = 96;
const TOPIC_BYTES: usize = 96;

fn subscription_bytes(topic: &TopicName) -> usize {
    2 * TOPIC_BYTES + topic.len()
}

/// The order of the fields is the stored format, here and in [`MemberRecord`] and [`StateRecordValue`].
#[derive(Default, Serialize, Deserialize)]
struct GroupRecord {
    epoch: i32,
    /// The version of the metadata when the group first subscribed to each topic, or was reset in it.
    subscribed_at: BTreeMap<TopicName, u64>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct MemberRecord {
    /// The group's epoch when the member joined. No two members have the same.
    joined_at: i32,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub topics: BTreeSet<TopicName>,
}

impl MemberRecord {
    fn size_bytes(&self) -> usize {
        let texts =
            self.rack_id.as_ref().map_or(0, String::len) + self.client_id.len() + self.client_host.len();
        2 * ENTRY_BYTES + texts + self.topics.iter().map(|topic| TOPIC_BYTES + topic.len()).sum::<usize>()
    }
}

#[derive(Default, Serialize, Deserialize)]
struct StateRecordValue {
    /// Of the last leader that loaded it.
    leader_epoch: LeaderEpoch,
    version: StateVersion,
    /// `None` until a leader or an operator has chosen where the group starts.
    summary: Option<ShareSummary>,
    updated_ms: i64,
}

struct Member {
    record: MemberRecord,
    /// The last one that this coordinator has told it.
    epoch: i32,
    /// When it counts as silent or, if it already does, when it is removed.
    deadline: Option<Instant>,
    /// The others are then given its partitions too, since it has most likely died.
    is_silent: bool,
}

#[derive(Default)]
struct StoredState {
    /// `None` only while the log is replayed, where compaction can leave pages before it.
    record: Option<StateRecordValue>,
    pages: BTreeMap<u32, bytes::Bytes>,
}

#[derive(Default)]
struct ShareGroup {
    /// `None` only while the log is replayed.
    record: Option<GroupRecord>,
    members: BTreeMap<Arc<str>, Member>,
    /// For each topic, the `joined_at` of its members in order, without the silent ones.
    subscribers: BTreeMap<TopicName, Vec<i32>>,
    /// The version of the last image that was looked at, and the topics' sizes in it.
    seen: Option<(u64, Vec<(TopicId, usize)>)>,
    states: BTreeMap<PartitionKey, StoredState>,
    /// What this group currently adds to the coordinator's `size_bytes`.
    counted_bytes: usize,
}

#[derive(Default)]
pub(super) struct ShareGroups {
    by_id: BTreeMap<Arc<str>, ShareGroup>,
    /// Each member's deadline, with its group and its id.
    sessions: BTreeSet<(Instant, Arc<str>, Arc<str>)>,
    /// The share partitions that have records whose state changes without a fetch.
    unsettled: BTreeSet<(Arc<str>, PartitionKey)>,
    /// The size of the stored states. They count against the shard's memory budget, and not `max.groups.bytes`.
    state_bytes: usize,
}

impl ShareGroups {
    pub fn contains(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        self.sessions.first().map(|(due, ..)| *due)
    }
}

impl GroupCoordinator {
    pub(super) fn replay_share_record(
        &mut self,
        id: &str,
        key: ShareRecordKey,
        value: Option<&[u8]>,
    ) -> Result<(), RecordFormatError> {
        let group = self.share.by_id.entry(id.into()).or_default();
        match key {
            ShareRecordKey::Group => group.record = value.map(records::read).transpose()?,
            ShareRecordKey::Member(member_id) => match value.map(records::read).transpose()? {
                Some(record) => {
                    _ = group.members.insert(
                        member_id.into(),
                        Member { record, epoch: 0, deadline: None, is_silent: false },
                    )
                }
                None => _ = group.members.remove(&*member_id),
            },
            ShareRecordKey::State(key) => {
                self.share.set_state(id, key, value.map(records::read).transpose()?)
            }
            ShareRecordKey::Page(key, slot) => {
                self.share.set_page(id, key, slot, value.map(records::read).transpose()?)
            }
        }
        Ok(())
    }

    /// Also finishes a deletion or a reset that a failover has cut short.
    pub(super) fn resume_share_groups(&mut self, step: &mut Step<'_>) {
        for id in Vec::from_iter(self.share.by_id.keys().cloned()) {
            let group = &self.share.by_id[&id];
            let (exists, members) = (group.record.is_some(), Vec::from_iter(group.members.keys().cloned()));
            self.remove_share_states(&id, |_, _| !exists, step);
            for key in
                self.share.keys_of(&id, |_, state| state.summary().is_none_or(|it| it.counts.total() == 0))
            {
                self.remove_share_pages(&id, key, step);
            }
            if !exists {
                members.iter().for_each(|it| {
                    step.outbox.push(step.wall_ms, &[ShareRecordKey::Member(it.to_string()).tombstone(&id)])
                });
                self.share.by_id.remove(&id);
                continue;
            }
            members.iter().for_each(|member_id| self.renew_share_session(&id, member_id, step));
            self.share.by_id.get_mut(&id).expect("the group was just found").index_subscribers();
            self.recount_share_group(&id);
        }
    }

    /// Must be called after every change of a group's members or topics.
    fn recount_share_group(&mut self, id: &str) {
        let group = self.share.by_id.get_mut(id).expect("the group was looked up before");
        let topics = group.record.iter().flat_map(|it| it.subscribed_at.keys()).map(subscription_bytes);
        let members = group.members.values().map(|member| member.record.size_bytes());
        self.size_bytes -= group.counted_bytes;
        group.counted_bytes = group_overhead_bytes(id) + topics.chain(members).sum::<usize>();
        self.size_bytes += group.counted_bytes;
    }
}
