//! The coordinator's side of consumer groups: loading, finding or creating one, within the limits.

use super::consumer::{
    ConsumerGroup, ConsumerHeartbeat, ConsumerHeartbeatResponse, JOIN_EPOCH, StoredConsumerGroup,
};
use super::membership::Membership;
use super::{CAPACITY_REACHED, GroupCoordinator, environment};
use crate::coordinator::state_machine::Step;
use crate::protocol::types::{Error, ErrorCode};

impl GroupCoordinator {
    pub(super) fn consumer_group(&self, id: &str) -> Option<&ConsumerGroup> {
        self.by_id.get(id)?.members.as_consumer()
    }

    pub(super) fn add_loaded(&mut self, id: &str, stored: StoredConsumerGroup, step: &mut Step<'_>) {
        if !stored.is_group() || self.by_id.get(id).is_some_and(|group| !group.members.is_unused()) {
            return step.outbox.push_in_order(step.wall_ms, &stored.tombstones(id));
        }
        let mut members = stored.into_group(id, &environment(id, &self.topics.image, &self.config, step));
        step.outbox.push_in_order(step.wall_ms, &members.take_records());
        let group = self.by_id.entry(id.into()).or_default();
        (group.members_bytes, group.members) =
            (members.size_bytes(), Membership::Consumer(Box::new(members)));
        self.update_size(id);
    }

    /// The pattern that the caller must resolve and add to the request, before it calls
    /// [`Self::consumer_heartbeat`].
    pub fn unresolved_pattern(&self, id: &str, request: &ConsumerHeartbeat) -> Option<String> {
        self.consumer_group(id).unwrap_or(&ConsumerGroup::default()).unresolved_pattern(request)
    }

    pub fn consumer_heartbeat(
        &mut self,
        id: &str,
        request: ConsumerHeartbeat,
        step: &mut Step<'_>,
    ) -> Result<ConsumerHeartbeatResponse, Error> {
        if self.share.contains(id) {
            return Err(Error::new(ErrorCode::GroupIdNotFound, "the group with this id is a share group"));
        }
        let new = ConsumerGroup::default();
        // Kafka says GROUP_ID_NOT_FOUND, which librdkafka takes as fatal although it need only join again.
        let group = (self.consumer_group(id).or((request.epoch == JOIN_EPOCH).then_some(&new)))
            .ok_or_else(|| Error::new(ErrorCode::UnknownMemberId, "there is no such consumer group"))?;
        let growth_bytes =
            group.growth_by_heartbeat(&request, &environment(id, &self.topics.image, &self.config, step))?;
        self.check_capacity(id, growth_bytes).map_err(|code| Error::new(code, CAPACITY_REACHED))?;
        self.with_members(id, step, |members, env, step| {
            members.upgrade(id, env, step)?.heartbeat(request, env)
        })
        .expect("the group was found or created")
    }

    /// Serves a heartbeat, as far as that is possible while nothing can be stored.
    pub fn keep_consumer_alive(
        &mut self,
        id: &str,
        request: &ConsumerHeartbeat,
        step: &mut Step<'_>,
    ) -> Option<ConsumerHeartbeatResponse> {
        let response = self.with_members(id, step, |members, env, _| match members {
            Membership::Consumer(group) => group.keep_alive(request, env),
            Membership::Classic(_) => None,
        });
        response.ok()?
    }

    /// Refuses an OffsetFetch from a member of a consumer group that has missed a change of its epoch.
    pub fn fence_offset_fetch(&self, id: &str, member_id: &str, epoch: i32) -> Result<(), ErrorCode> {
        self.consumer_group(id).map_or(Ok(()), |group| group.fence_offset_fetch(member_id, epoch))
    }
}
