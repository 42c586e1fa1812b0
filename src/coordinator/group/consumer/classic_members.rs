//! Members that speak the classic protocol in a consumer group, and the conversion between the two kinds of group.
//!
//! Such a member's generation is its member epoch. Its JoinGroup does what a heartbeat does for the others, and is
//! answered at once. It is never the leader, and a heartbeat tells it to rejoin whenever it has a step to take.

use std::collections::BTreeSet;

use super::member::{ClassicProfile, Member, MemberProfile, MemberState, Partitions};
use super::{ConsumerGroup, Environment, records};
use crate::cluster::metadata::Image;
use crate::coordinator::group::classic::{
    ClassicGroup, ClassicMember, JoinError, JoinRequest, JoinResponse, MAX_MEMBERS_BYTES, MAX_PROTOCOLS,
    MemberRef, SyncRequest, SyncResponse,
};
use crate::coordinator::group::consumer_protocol::{self, CONSUMER, Subscription};
use crate::coordinator::state_machine::Step;
use crate::protocol::types::{Error, ErrorCode, PartitionKey, TopicPartition};

/// They need no data in an assignment, although librdkafka sends a member's own data back to it there.
const STOCK_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

impl ConsumerGroup {
    /// Takes over the members of a classic group, each with the partitions that it may be reading.
    pub fn from_classic(id: &str, classic: &ClassicGroup, env: &Environment<'_>) -> Result<Self, Error> {
        let refusal = |cause: &str| {
            Error::new(
                ErrorCode::GroupIdNotFound,
                format!("this classic group cannot be converted, because {cause}"),
            )
        };
        if !classic.is_empty() && !env.config.may_upgrade {
            return Err(refusal("group.consumer.migration.policy forbids it"));
        }
        let generation = classic.generation();
        let mut group = Self { id: id.into(), assignment_epoch: generation, ..Self::default() };
        let mut claims = Vec::new();
        let decode_assignment = match classic.protocol().is_some_and(|name| STOCK_ASSIGNORS.contains(&name)) {
            true => consumer_protocol::decode_assignment,
            false => consumer_protocol::decode_plain_assignment,
        };
        for old in classic.members() {
            let is_consumer = classic.protocol_type() == CONSUMER;
            let (profile, subscription) = profile_of(&old)
                .filter(|_| is_consumer)
                .ok_or_else(|| refusal("its members are not consumers"))?;
            let assignment = decode_assignment(&old.assignment)
                .ok_or_else(|| refusal("its assignor keeps data of its own"))?;
            claims.push((old.id.clone(), [assignment, subscription.owned].map(|it| by_id(&it, env.image))));
            let member =
                Member { profile, epoch: generation, previous_epoch: generation, ..Member::default() };
            group.attach(old.id.into(), member);
        }
        group.check_size(env.config.max_size)?;
        // A cooperative member reads on through a rebalance, when it has no assignment or a smaller one.
        for kind in 0..2 {
            for (id, partitions) in &claims {
                let member = group.members.get_mut(&**id).expect("it was just added");
                for &partition in partitions[kind].iter().filter(|&&it| group.owned.insert(it)) {
                    member.assigned.insert(partition, generation);
                    member.target.insert(partition);
                }
            }
        }
        claims.iter().for_each(|(id, _)| group.renew_session(id, env));
        group.resolve_topics(None, env.image);
        group.raise_epoch();
        group.records.push(records::assignment_epoch(id, generation));
        group.records.extend(
            group.members.iter().flat_map(|(member_id, it)| records::whole_member(id, member_id, it)),
        );
        Ok(group)
    }

    /// The classic group that can take over, once only classic members are left. They must be in one epoch, which
    /// becomes its generation, or some would be fenced and could not commit what they have read.
    pub fn to_classic(&self, env: &Environment<'_>, step: &Step<'_>) -> Option<ClassicGroup> {
        let generation = self.members.values().next()?.epoch;
        if self.classic_count < self.members.len()
            || !env.config.may_downgrade
            || self.members.values().any(|member| member.epoch != generation)
        {
            return None;
        }
        let members = self.members.iter().filter_map(|(id, member)| {
            let MemberProfile { instance_id, client_id, client_host, rebalance_timeout_ms, classic, .. } =
                member.profile.clone();
            let ClassicProfile { session_timeout_ms, protocols } = classic?;
            Some(ClassicMember {
                id: id.to_string(),
                instance_id,
                client_id,
                client_host,
                session_timeout_ms,
                rebalance_timeout_ms,
                protocols,
                assignment: encoded_assignment(member, env.image),
            })
        });
        ClassicGroup::from_members(CONSUMER, generation, members, step)
    }

    pub fn growth_by_classic_join(&self, join: &JoinRequest, image: &Image) -> usize {
        let new = join.to_classic_member();
        let Some((profile, _)) = profile_of(&new) else { return 0 };
        let old_id =
            new.instance_id.as_ref().and_then(|it| self.static_members.get(it)).map_or(&*new.id, |id| id);
        self.growth_by_profile(self.members.get(old_id), &new.id, &profile, None, image)
    }

    pub fn classic_join(
        &mut self,
        join: &JoinRequest,
        env: &Environment<'_>,
    ) -> Result<JoinResponse, JoinError> {
        let new = join.to_classic_member();
        let (id, instance_id) = (&*new.id, new.instance_id.as_deref());
        let predecessor = instance_id.and_then(|instance| self.static_members.get(instance)).cloned();
        let (profile, subscription) = profile_of(&new)
            .filter(|_| {
                join.protocol_type == CONSUMER && self.supports(&new, predecessor.as_deref().unwrap_or(id))
            })
            .ok_or(ErrorCode::InconsistentGroupProtocol)?;
        let is_new = predecessor.is_none() && !self.members.contains_key(id);
        if is_new && self.check_size(env.config.max_size).is_err()
            || profile.size_bytes(id) > MAX_MEMBERS_BYTES
        {
            return Err(ErrorCode::GroupMaxSizeReached.into());
        }
        match (join.member.id.is_empty(), predecessor) {
            (true, Some(old_id)) => self.replace_member(&old_id, id),
            (true, None) if instance_id.is_none() && join.requires_known_member_id => {
                return Err(JoinError::MemberIdRequired(new.id));
            }
            (true, None) => {}
            // Ids that were given out are not remembered. One that comes with partitions has been removed.
            (false, _) if is_new && instance_id.is_none() && subscription.owned.is_empty() => {}
            (false, _) => _ = self.find_classic(&join.member)?,
        }
        self.set_profile(id, profile, env);
        self.update_targets(env);
        let epoch = self.member_mut(id).epoch;
        self.reconcile(id, epoch, Some(&by_id(&subscription.owned, env.image)), env);
        // It now has that long to ask for its assignment.
        let member = self.member_mut(id);
        member.rebalance_deadline = None;
        member.start_rebalance_timer(env.now);
        let generation = member.epoch;
        self.renew_session(id, env);
        Ok(JoinResponse {
            generation,
            protocol_type: CONSUMER.to_owned(),
            protocol: new.protocols[0].0.clone(),
            leader: String::new(),
            skip_assignment: false,
            members: Vec::new(),
            member_id: new.id,
        })
    }

    /// The classic members must have a protocol in common, for when the group is classic again.
    fn supports(&self, new: &ClassicMember, own_id: &str) -> bool {
        let others = self.members.iter().filter(|(id, _)| ***id != *own_id);
        let others = others.filter_map(|(_, member)| member.profile.classic.as_ref());
        let is_shared =
            |name: &String| others.clone().all(|it| it.protocols.iter().any(|(own, _)| own == name));
        new.protocols.len() <= MAX_PROTOCOLS && new.protocols.iter().any(|(name, _)| is_shared(name))
    }

    pub fn classic_sync(
        &mut self,
        request: &SyncRequest,
        env: &Environment<'_>,
    ) -> Result<SyncResponse, ErrorCode> {
        let (member, classic) = self.find_in_generation(&request.member, request.generation)?;
        let protocol = classic.protocols.first().map(|(name, _)| name.clone());
        if request.protocol_type.as_ref().is_some_and(|kind| kind != CONSUMER)
            || request.protocol.is_some() && request.protocol != protocol
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        // A member that is revoking is behind as well, but has to learn what to give up.
        let is_behind = member.epoch != self.epoch && member.state != MemberState::Revoking;
        let assignment = encoded_assignment(member, env.image);
        self.member_mut(&request.member.id).rebalance_deadline.take_if(|_| !is_behind);
        self.demand_rejoin_if(is_behind, &request.member.id, env)?;
        Ok(SyncResponse { protocol_type: CONSUMER.to_owned(), protocol, assignment })
    }

    pub fn classic_heartbeat(
        &mut self,
        sender: &MemberRef,
        generation: i32,
        env: &Environment<'_>,
    ) -> Result<(), ErrorCode> {
        self.find_in_generation(sender, generation)?;
        self.update_targets(env);
        let member = &self.members[&*sender.id];
        let has_step = member.epoch != self.epoch
            || member.state == MemberState::Revoking
            || self.has_partition_to_take(member);
        self.demand_rejoin_if(has_step, &sender.id, env)
    }

    /// Renews the member's session in either case.
    fn demand_rejoin_if(
        &mut self,
        must_rejoin: bool,
        id: &str,
        env: &Environment<'_>,
    ) -> Result<(), ErrorCode> {
        if must_rejoin {
            self.member_mut(id).start_rebalance_timer(env.now);
        }
        self.renew_session(id, env);
        if must_rejoin { Err(ErrorCode::RebalanceInProgress) } else { Ok(()) }
    }

    /// LeaveGroup, with which an operator can also remove a member of either protocol.
    pub fn classic_leave(&mut self, leaving: &MemberRef, env: &Environment<'_>) -> Result<(), ErrorCode> {
        let id = match leaving.instance_id.as_deref() {
            Some(instance) if leaving.id.is_empty() => {
                self.static_members.get(instance).ok_or(ErrorCode::UnknownMemberId)?.to_string()
            }
            instance => self.find_member(&leaving.id, instance).map(|_| leaving.id.clone())?,
        };
        self.remove_member(&id, env);
        Ok(())
    }

    fn find_classic(&self, sender: &MemberRef) -> Result<(&Member, &ClassicProfile), ErrorCode> {
        let member = self.find_member(&sender.id, sender.instance_id.as_deref())?;
        Ok((member, member.profile.classic.as_ref().ok_or(ErrorCode::UnknownMemberId)?))
    }

    fn find_in_generation(
        &self,
        sender: &MemberRef,
        generation: i32,
    ) -> Result<(&Member, &ClassicProfile), ErrorCode> {
        Some(self.find_classic(sender)?)
            .filter(|(it, _)| it.epoch == generation)
            .ok_or(ErrorCode::IllegalGeneration)
    }
}

/// `None` unless its preferred protocol has a consumer's subscription.
fn profile_of(member: &ClassicMember) -> Option<(MemberProfile, Subscription)> {
    let subscription = Subscription::decode(&member.protocols.first()?.1)?;
    let classic =
        ClassicProfile { session_timeout_ms: member.session_timeout_ms, protocols: member.protocols.clone() };
    let profile = MemberProfile {
        instance_id: member.instance_id.clone(),
        rack_id: subscription.rack.clone(),
        client_id: member.client_id.clone(),
        client_host: member.client_host.clone(),
        topics: subscription.topics.clone(),
        pattern: None,
        rebalance_timeout_ms: member.rebalance_timeout_ms,
        assignor: None,
        classic: Some(classic),
    };
    Some((profile, subscription))
}

/// Leaves out the partitions that do not exist.
fn by_id(partitions: &BTreeSet<TopicPartition>, image: &Image) -> Partitions {
    let key =
        |(name, index): &TopicPartition| Some(PartitionKey { topic: image.topic(name)?.id, index: *index });
    partitions.iter().filter_map(key).filter(|&key| image.partition(key).is_some()).collect()
}

fn encoded_assignment(member: &Member, image: &Image) -> bytes::Bytes {
    let named = |key: &PartitionKey| Some((image.topic_by_id(key.topic)?.name.clone(), key.index));
    consumer_protocol::encode_assignment(&member.assigned.keys().filter_map(named).collect())
}
