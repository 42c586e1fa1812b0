//! Listing, describing and deleting groups.

use std::collections::BTreeSet;

use super::{ClassicGroup, GroupCoordinator, GroupDetails, TopicPartition, records};
use crate::coordinator::state_machine::Step;
use crate::protocol::types::{ErrorCode, TopicName};

pub struct GroupOverview {
    pub id: String,
    pub protocol_type: String,
    pub state: &'static str,
}

impl GroupCoordinator {
    pub fn list(&self) -> impl Iterator<Item = GroupOverview> {
        self.by_id.iter().map(|(id, group)| GroupOverview {
            id: id.to_string(),
            protocol_type: group.members.protocol_type().to_owned(),
            state: group.members.state_name(),
        })
    }

    pub fn describe(&self, id: &str) -> Option<GroupDetails> {
        self.by_id.get(id).map(|group| group.members.describe())
    }

    pub fn delete(&mut self, id: &str, step: &mut Step<'_>) -> Result<(), ErrorCode> {
        let group = self.by_id.get_mut(id).ok_or(ErrorCode::GroupIdNotFound)?;
        if !group.members.is_empty() {
            return Err(ErrorCode::NonEmptyGroup);
        }
        (group.members_bytes, group.empty_since_ms) = (0, None);
        if std::mem::take::<ClassicGroup>(&mut group.members).has_record() {
            step.outbox.push(step.wall_ms, &[records::membership(id, None)]);
        }
        self.remove_offsets(id, |_| true, step);
        Ok(())
    }

    /// Returns the topics whose offsets were kept because a member subscribes to them.
    pub fn delete_offsets(
        &mut self,
        id: &str,
        partitions: &BTreeSet<TopicPartition>,
        step: &mut Step<'_>,
    ) -> Result<BTreeSet<TopicName>, ErrorCode> {
        let members = &self.by_id.get(id).ok_or(ErrorCode::GroupIdNotFound)?.members;
        let subscribed = members.subscribed_topics().ok_or(ErrorCode::NonEmptyGroup)?;
        self.remove_offsets(
            id,
            |partition| partitions.contains(partition) && !subscribed.contains(&*partition.0),
            step,
        );
        Ok(subscribed)
    }
}
