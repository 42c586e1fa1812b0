//! Listing, describing and deleting groups.

use std::collections::BTreeSet;

use super::{ConsumerGroupDetails, GroupCoordinator, GroupDetails, TopicPartition};
use crate::coordinator::state_machine::Step;
use crate::protocol::types::{ErrorCode, TopicName};

const SHARE: &str = "share";

pub struct GroupOverview {
    pub id: String,
    pub protocol_type: String,
    pub state: &'static str,
    pub type_name: &'static str,
}

impl GroupCoordinator {
    pub fn list(&self) -> impl Iterator<Item = GroupOverview> {
        let shared = self.share_groups().map(|group| GroupOverview {
            id: group.id.to_owned(),
            protocol_type: SHARE.to_owned(),
            state: group.state,
            type_name: SHARE,
        });
        let others = self.by_id.iter().map(|(id, group)| GroupOverview {
            id: id.to_string(),
            protocol_type: group.members.protocol_type().to_owned(),
            state: group.members.state_name(),
            type_name: group.members.type_name(),
        });
        others.chain(shared)
    }

    /// `None` also for a consumer group, as in Kafka.
    pub fn describe(&self, id: &str) -> Option<GroupDetails> {
        Some(self.by_id.get(id)?.members.as_classic()?.describe())
    }

    pub fn describe_consumer_group(&self, id: &str) -> Option<ConsumerGroupDetails> {
        Some(self.consumer_group(id)?.describe(&self.config.consumer))
    }

    pub fn delete(&mut self, id: &str, step: &mut Step<'_>) -> Result<(), ErrorCode> {
        if self.share.contains(id) {
            return self.delete_share_group(id, step).map_err(|error| error.error_code());
        }
        let group = self.by_id.get_mut(id).ok_or(ErrorCode::GroupIdNotFound)?;
        if !group.members.is_empty() {
            return Err(ErrorCode::NonEmptyGroup);
        }
        (group.members_bytes, group.empty_since_ms) = (0, None);
        step.outbox.push(step.wall_ms, &std::mem::take(&mut group.members).into_tombstones(id));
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
