//! ConsumerGroupHeartbeat, with which a member joins, stays, confirms what it has given up, and leaves.

use std::collections::BTreeSet;

use super::member::{Member, MemberProfile, MemberState, Partitions};
use super::{ConsumerGroup, Environment, TopicPattern, TopicViewer, records};
use crate::cluster::metadata::Image;
use crate::config::Assignor;
use crate::coordinator::group::classic::MAX_MEMBERS_BYTES;
use crate::protocol::types::{Error, ErrorCode, TopicName};

pub const JOIN_EPOCH: i32 = 0;
pub const LEAVE_EPOCH: i32 = -1;
/// A static member that leaves with this epoch keeps its partitions until its session ends.
pub const STATIC_LEAVE_EPOCH: i32 = -2;

/// A field that is `None` has not changed.
#[derive(Default)]
pub struct ConsumerHeartbeat {
    pub member_id: String,
    pub epoch: i32,
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout_ms: Option<i32>,
    pub topics: Option<BTreeSet<TopicName>>,
    /// An empty one removes the member's pattern.
    pub pattern: Option<String>,
    pub assignor: Option<Assignor>,
    pub owned: Option<Partitions>,
    pub viewer: TopicViewer,
    /// The one that [`ConsumerGroup::unresolved_pattern`] has asked for.
    pub resolved_pattern: Option<TopicPattern>,
}

#[derive(Debug, PartialEq)]
pub struct ConsumerHeartbeatResponse {
    pub epoch: i32,
    pub heartbeat_interval_ms: i32,
    /// `None` if the member knows it.
    pub assignment: Option<Partitions>,
}

impl ConsumerHeartbeat {
    /// A client sends everything when it joins, and after any error or timeout.
    fn is_full(&self) -> bool {
        self.rebalance_timeout_ms.is_some()
            && (self.topics.is_some() || self.pattern.is_some())
            && self.owned.is_some()
    }

    /// `None` if the request says nothing of the member, as most do.
    fn profile(&self, old: Option<&Member>) -> Option<MemberProfile> {
        let has_details = self.rack_id.is_some()
            || self.rebalance_timeout_ms.is_some()
            || self.topics.is_some()
            || self.pattern.is_some()
            || self.assignor.is_some();
        let old = has_details.then(|| old.map(|member| member.profile.clone()).unwrap_or_default())?;
        Some(MemberProfile {
            instance_id: self.instance_id.clone().or(old.instance_id),
            rack_id: self.rack_id.clone().or(old.rack_id),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            topics: self.topics.clone().unwrap_or(old.topics),
            pattern: self.pattern.clone().or(old.pattern).filter(|pattern| !pattern.is_empty()),
            rebalance_timeout_ms: self.rebalance_timeout_ms.unwrap_or(old.rebalance_timeout_ms),
            assignor: self.assignor.or(old.assignor),
            classic: None,
        })
    }
}

impl ConsumerGroup {
    /// The member that sent the request, or the one that it is about to replace.
    fn sender_of(&self, request: &ConsumerHeartbeat) -> Option<(&str, &Member)> {
        let of_instance = request.instance_id.as_ref().and_then(|instance| self.static_members.get(instance));
        let (id, member) = self.members.get_key_value(of_instance.map_or(&*request.member_id, |id| id))?;
        Some((id, member))
    }

    /// The pattern that the caller must resolve and add to the request, if the group lacks the member's.
    pub fn unresolved_pattern(&self, request: &ConsumerHeartbeat) -> Option<String> {
        let pattern =
            request.pattern.as_ref().or_else(|| self.sender_of(request)?.1.profile.pattern.as_ref())?;
        (request.epoch >= JOIN_EPOCH && !pattern.is_empty() && !self.subscriptions.has_pattern(pattern))
            .then(|| pattern.clone())
    }

    /// How many bytes the request adds to the group.
    pub fn growth_by_heartbeat(
        &self,
        request: &ConsumerHeartbeat,
        env: &Environment<'_>,
    ) -> Result<usize, Error> {
        let old = self.sender_of(request).map(|(_, member)| member);
        let Some(profile) = request.profile(old).filter(|_| request.epoch >= JOIN_EPOCH) else {
            return Ok(0);
        };
        if profile.size_bytes(&request.member_id) > MAX_MEMBERS_BYTES {
            let problem = format!("a subscription can take at most {MAX_MEMBERS_BYTES} bytes");
            return Err(Error::new(ErrorCode::InvalidRequest, problem));
        }
        Ok(self.growth_by_profile(
            old,
            &request.member_id,
            &profile,
            request.resolved_pattern.as_ref(),
            env.image,
        ))
    }

    pub(super) fn growth_by_profile(
        &self,
        old: Option<&Member>,
        id: &str,
        profile: &MemberProfile,
        pattern: Option<&TopicPattern>,
        image: &Image,
    ) -> usize {
        let partitions_bytes = match old.is_some_and(|old| old.profile.subscribes_like(profile)) {
            true => 0,
            false => self.subscriptions.growth_by(&profile.topics, pattern, image),
        };
        partitions_bytes
            + profile.size_bytes(id).saturating_sub(old.map_or(0, |old| old.profile.size_bytes(id)))
    }

    /// Postpones a member's deadlines while nothing can be stored. A heartbeat that changes nothing still gets a
    /// response, which tells it only what it knows.
    pub fn keep_alive(
        &mut self,
        request: &ConsumerHeartbeat,
        env: &Environment<'_>,
    ) -> Option<ConsumerHeartbeatResponse> {
        let member = self.find_consumer(request).ok().filter(|it| it.epoch != STATIC_LEAVE_EPOCH)?;
        let is_unchanged = request.epoch == member.epoch
            && member.revoking.is_empty()
            && request.profile(Some(member)).is_none_or(|profile| profile == member.profile)
            && request.owned.as_ref().is_none_or(|owned| owned.iter().eq(member.assigned.keys()));
        let member = self.member_mut(&request.member_id);
        if member.rebalance_deadline.take().is_some() {
            member.start_rebalance_timer(env.now);
        }
        self.renew_session(&request.member_id, env);
        let heartbeat_interval_ms = env.timing.heartbeat_interval_ms;
        is_unchanged.then_some(ConsumerHeartbeatResponse {
            epoch: request.epoch,
            heartbeat_interval_ms,
            assignment: None,
        })
    }

    pub fn heartbeat(
        &mut self,
        mut request: ConsumerHeartbeat,
        env: &Environment<'_>,
    ) -> Result<ConsumerHeartbeatResponse, Error> {
        let (epoch, heartbeat_interval_ms) = (request.epoch, env.timing.heartbeat_interval_ms);
        match epoch {
            JOIN_EPOCH => self.admit(&request, env)?,
            LEAVE_EPOCH | STATIC_LEAVE_EPOCH => {
                self.leave(&request, env)?;
                return Ok(ConsumerHeartbeatResponse { epoch, heartbeat_interval_ms: 0, assignment: None });
            }
            _ => self.fence_heartbeat(&request)?,
        }
        let (pattern, id) = (request.resolved_pattern.take(), &*request.member_id);
        // First, so that the other members' patterns are as current as this one.
        self.follow_metadata(env.image);
        let has_new_pattern = pattern.is_some();
        if let Some(pattern) = pattern {
            self.subscriptions.add_pattern(pattern, env.image);
        }
        if let Some(profile) = request.profile(self.members.get(id)) {
            self.set_profile(id, profile, env);
        }
        let Member { profile, topics, .. } = &self.members[id];
        if epoch == JOIN_EPOCH && has_new_pattern && topics.is_empty() && !profile.topics.is_empty() {
            // As with Kafka, the named topics come first, and the pattern's with the next heartbeat.
            self.member_mut(id).topics = self.subscriptions.share(profile.topics.clone());
            self.member_mut(id).viewer = None;
            self.is_target_suspect = true;
        } else if self.member_mut(id).viewer.replace(request.viewer.clone()).is_none() || has_new_pattern {
            self.resolve_topics(Some(id), env.image);
        }
        let may_have_missed_it = request.is_full() || epoch != self.members[id].epoch;
        self.update_targets(env);
        let has_changed = self.reconcile(id, epoch, request.owned.as_ref(), env);
        self.renew_session(id, env);
        let member = self.member_mut(id);
        // librdkafka repeats a request that has timed out, and nothing in it shows that it missed an assignment.
        member.is_unconfirmed = match &request.owned {
            Some(owned) => !owned.iter().eq(member.assigned.keys()),
            None => member.is_unconfirmed || has_changed,
        };
        let is_due = has_changed || may_have_missed_it || member.is_unconfirmed;
        let assignment = is_due.then(|| member.assigned.keys().copied().collect());
        Ok(ConsumerHeartbeatResponse { epoch: member.epoch, heartbeat_interval_ms, assignment })
    }

    /// A member that has been fenced, or has missed the response to its join, may join again under its id.
    fn admit(&mut self, request: &ConsumerHeartbeat, env: &Environment<'_>) -> Result<(), Error> {
        let id = &*request.member_id;
        if self.members.get(id).is_some_and(|known| known.profile.instance_id != request.instance_id) {
            return Err(Error::new(
                ErrorCode::FencedInstanceId,
                "this member id has joined with another instance id",
            ));
        }
        match self.sender_of(request) {
            None => self.check_size(env.config.max_size),
            Some((known_id, _)) if known_id == id => {
                // It has dropped its partitions, and must be given them anew.
                self.member_mut(id).state = MemberState::AwaitingRelease;
                Ok(())
            }
            Some((old_id, old)) if old.epoch == STATIC_LEAVE_EPOCH || old.profile.classic.is_some() => {
                let old_id = old_id.to_owned();
                self.replace_member(&old_id, id);
                Ok(())
            }
            Some((old_id, _)) => {
                let problem = format!("member {old_id:?} has this instance id, and has not left");
                Err(Error::new(ErrorCode::UnreleasedInstanceId, problem))
            }
        }
    }

    pub(super) fn check_size(&self, max_size: usize) -> Result<(), Error> {
        if self.members.len() < max_size {
            return Ok(());
        }
        let problem = format!("the group has {max_size} members, which is group.consumer.max.size");
        Err(Error::new(ErrorCode::GroupMaxSizeReached, problem))
    }

    fn leave(&mut self, request: &ConsumerHeartbeat, env: &Environment<'_>) -> Result<(), Error> {
        let id = &*request.member_id;
        let is_static = self.find_consumer(request)?.profile.instance_id.is_some();
        if request.epoch == LEAVE_EPOCH || !is_static {
            self.remove_member(id, env);
            return Ok(());
        }
        let member = self.members.get_mut(id).expect("it was just found");
        std::mem::take(&mut member.revoking).keys().for_each(|partition| _ = self.owned.remove(partition));
        (member.epoch, member.previous_epoch) = (STATIC_LEAVE_EPOCH, STATIC_LEAVE_EPOCH);
        (member.state, member.rebalance_deadline) = (MemberState::Stable, None);
        self.records.push(records::current(&self.id, id, member));
        Ok(())
    }
}
