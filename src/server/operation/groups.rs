//! Being a member of a consumer group, beside any other Kafka client, and keeping its offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, OffsetCommitRequest,
    OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse, SyncGroupRequest,
};

use super::Coordinator::Group;
use super::{Session, check, millis, text};
use crate::coordinator::group::sharing;
use crate::protocol::types::{Error, ErrorCode, PartitionOffset, TopicName};

/// A group that never settles is reported, and not waited for.
const MAX_REBALANCES: usize = 32;

/// Which group to join, and for which topics.
#[derive(Clone, Debug)]
pub struct JoinGroup {
    group: String,
    topics: Vec<String>,
    member_id: String,
    session_timeout: Duration,
}

impl JoinGroup {
    /// A new member, with a session of 45 s.
    pub fn new(group: impl Into<String>, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let topics = topics.into_iter().map(Into::into).collect();
        Self {
            group: group.into(),
            topics,
            member_id: String::new(),
            session_timeout: Duration::from_secs(45),
        }
    }

    /// Joins again as this member, as is due after `REBALANCE_IN_PROGRESS`.
    #[must_use]
    pub fn member_id(self, member_id: impl Into<String>) -> Self {
        Self { member_id: member_id.into(), ..self }
    }

    /// Sets how long the group keeps a member that is silent, or that does not join again.
    #[must_use]
    pub fn session_timeout(self, session_timeout: Duration) -> Self {
        Self { session_timeout, ..self }
    }
}

/// A member's place in one generation of its group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Membership {
    /// The group's name.
    pub group: String,
    /// The name that the group gave this member.
    pub member_id: String,
    /// Rises with each rebalance. Only the current one may commit.
    pub generation: i32,
    /// The topics and partitions that are this member's alone.
    pub partitions: Vec<(String, i32)>,
}

impl Membership {
    /// Commits offsets for a group that has no members.
    pub fn outsider(group: impl Into<String>) -> Self {
        Self { group: group.into(), member_id: String::new(), generation: -1, partitions: Vec::new() }
    }
}

impl Session {
    pub async fn join_group(&self, join: JoinGroup) -> Result<Membership, Error> {
        let (group, action) = (&join.group, || format!("joining group {:?}", join.group));
        let topics = join.topics.iter().map(|name| {
            TopicName::new(name).map_err(|error| Error::new(ErrorCode::InvalidTopicException, error))
        });
        let subscription = sharing::encode_subscription(&topics.collect::<Result<_, _>>()?);
        let mut request = JoinGroupRequest::default()
            .with_group_id(text(group).into())
            .with_session_timeout_ms(millis(join.session_timeout))
            .with_rebalance_timeout_ms(millis(join.session_timeout))
            .with_member_id(text(&join.member_id))
            .with_protocol_type(sharing::CONSUMER.into())
            .with_protocols(vec![
                JoinGroupRequestProtocol::default()
                    .with_name(sharing::RANGE.into())
                    .with_metadata(subscription),
            ]);
        for _ in 0..MAX_REBALANCES {
            let joined =
                self.call_coordinator((Group, group), 6, request.clone(), |reply| reply.error_code).await?;
            request.member_id = joined.member_id.clone();
            if joined.error_code == ErrorCode::MemberIdRequired.code() {
                continue;
            }
            check(joined.error_code, None, action)?;
            let sync = SyncGroupRequest::default()
                .with_group_id(text(group).into())
                .with_generation_id(joined.generation_id)
                .with_member_id(joined.member_id.clone())
                .with_assignments(self.assign(&joined).await?);
            let synced = self.call_coordinator((Group, group), 4, sync, |reply| reply.error_code).await?;
            if synced.error_code != ErrorCode::RebalanceInProgress.code() {
                check(synced.error_code, None, action)?;
                let partitions = sharing::decode_assignment(&synced.assignment).ok_or_else(|| {
                    Error::new(
                        ErrorCode::InconsistentGroupProtocol,
                        "the group's leader sent no valid assignment",
                    )
                })?;
                return Ok(Membership {
                    group: group.clone(),
                    member_id: joined.member_id.to_string(),
                    generation: joined.generation_id,
                    partitions: partitions.into_iter().map(|(topic, index)| (topic.into(), index)).collect(),
                });
            }
        }
        Err(Error::new(
            ErrorCode::RebalanceInProgress,
            format!("group {group:?} rebalanced {MAX_REBALANCES} times without settling"),
        ))
    }

    /// Nothing, unless this member leads.
    async fn assign(&self, joined: &JoinGroupResponse) -> Result<Vec<SyncGroupRequestAssignment>, Error> {
        let subscription = |metadata| sharing::decode_subscription(metadata).unwrap_or_default();
        let members: BTreeMap<_, _> =
            joined.members.iter().map(|it| (it.member_id.clone(), subscription(&it.metadata))).collect();
        let names: BTreeSet<_> = members.values().flatten().map(ToString::to_string).collect();
        let topics = self.look_up(Some(&Vec::from_iter(names))).await?.1.into_iter().flatten();
        let counts: BTreeMap<_, _> = topics.map(|topic| (topic.name, topic.partitions.len())).collect();
        let shares = sharing::assign_ranges(&members, |topic| counts.get(&**topic).copied().unwrap_or(0));
        let assignment = |(id, share)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(id)
                .with_assignment(sharing::encode_assignment(&share))
        };
        Ok(shares.into_iter().map(assignment).collect())
    }

    pub async fn heartbeat(&self, member: &Membership) -> Result<(), Error> {
        let request = HeartbeatRequest::default()
            .with_group_id(text(&member.group).into())
            .with_generation_id(member.generation)
            .with_member_id(text(&member.member_id));
        let reply =
            self.call_coordinator((Group, &member.group), 4, request, |reply| reply.error_code).await?;
        check(reply.error_code, None, || format!("the heartbeat in group {:?}", member.group))
    }

    pub async fn leave_group(&self, member: &Membership) -> Result<(), Error> {
        let request = LeaveGroupRequest::default()
            .with_group_id(text(&member.group).into())
            .with_member_id(text(&member.member_id));
        let reply =
            self.call_coordinator((Group, &member.group), 2, request, |reply| reply.error_code).await?;
        check(reply.error_code, None, || format!("leaving group {:?}", member.group))
    }

    pub async fn commit_offsets(
        &self,
        member: &Membership,
        offsets: &[PartitionOffset],
    ) -> Result<(), Error> {
        let topics = offsets.iter().map(|it| {
            let partition = OffsetCommitRequestPartition::default()
                .with_partition_index(it.partition)
                .with_committed_offset(it.offset);
            OffsetCommitRequestTopic::default()
                .with_name(text(&it.topic).into())
                .with_partitions(vec![partition])
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(text(&member.group).into())
            .with_generation_id_or_member_epoch(member.generation)
            .with_member_id(text(&member.member_id))
            .with_topics(topics.collect());
        let codes = |reply: &OffsetCommitResponse| {
            reply.topics.iter().map(|topic| topic.partitions[0].error_code).collect::<Vec<_>>()
        };
        let reply = self
            .call_coordinator((Group, &member.group), 8, request, |reply| for_the_group(codes(reply)))
            .await?;
        check_commits(&member.group, offsets, codes(&reply))
    }

    /// Waits for transactions that have committed offsets and not ended.
    pub async fn committed_offsets(&self, group: &str) -> Result<Vec<PartitionOffset>, Error> {
        let request = OffsetFetchRequest::default()
            .with_group_id(text(group).into())
            .with_topics(None)
            .with_require_stable(true);
        let code = |reply: &OffsetFetchResponse| {
            reply
                .topics
                .iter()
                .flat_map(|topic| &topic.partitions)
                .map(|it| it.error_code)
                .find(|&code| code != 0)
                .unwrap_or(reply.error_code)
        };
        let reply = self.call_coordinator((Group, group), 7, request, code).await?;
        check(code(&reply), None, || format!("reading the offsets of group {group:?}"))?;
        let offsets = reply.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| PartitionOffset {
                topic: topic.name.to_string(),
                partition: it.partition_index,
                offset: it.committed_offset,
            })
        });
        Ok(offsets.collect())
    }
}

/// The coordinator's own error, which every partition that exists shares.
pub(super) fn for_the_group(codes: Vec<i16>) -> i16 {
    codes.into_iter().find(|&code| code != ErrorCode::UnknownTopicOrPartition.code()).unwrap_or(0)
}

pub(super) fn check_commits(group: &str, offsets: &[PartitionOffset], codes: Vec<i16>) -> Result<(), Error> {
    offsets.iter().zip(codes).try_for_each(|(PartitionOffset { topic, partition, .. }, code)| {
        check(code, None, || format!("committing partition {partition} of {topic:?} for group {group:?}"))
    })
}
