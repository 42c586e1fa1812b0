//! Consumer group operations: membership, alongside any other Kafka clients, and committed offsets.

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

use super::CoordinatorType::Group;
use super::{OperationSession, check, millis, text};
use crate::coordinator::group::consumer_protocol;
use crate::protocol::types::{Error, ErrorCode, PartitionOffset, TopicName};

/// A join fails after this many rebalances in a row, so that it cannot wait for ever.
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
    /// Joins as a new member, with a session timeout of 45 s.
    pub fn new(group: impl Into<String>, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let topics = topics.into_iter().map(Into::into).collect();
        Self {
            group: group.into(),
            topics,
            member_id: String::new(),
            session_timeout: Duration::from_secs(45),
        }
    }

    /// Rejoins as an existing member. Do this after `REBALANCE_IN_PROGRESS`.
    #[must_use]
    pub fn member_id(self, member_id: impl Into<String>) -> Self {
        Self { member_id: member_id.into(), ..self }
    }

    /// Sets how long the group keeps a member that sends no heartbeat, or that does not rejoin during a
    /// rebalance.
    #[must_use]
    pub fn session_timeout(self, session_timeout: Duration) -> Self {
        Self { session_timeout, ..self }
    }
}

/// A member's identity and assignment in one generation of its group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Membership {
    /// The group's name.
    pub group: String,
    /// The ID that the coordinator gave this member.
    pub member_id: String,
    /// Increases with each rebalance. Only a member of the current generation may commit offsets.
    pub generation: i32,
    /// The topics and partitions that are assigned to this member.
    pub partitions: Vec<(String, i32)>,
}

impl Membership {
    /// A membership for committing offsets without joining. It works only while the group has no members.
    pub fn outsider(group: impl Into<String>) -> Self {
        Self { group: group.into(), member_id: String::new(), generation: -1, partitions: Vec::new() }
    }
}

impl OperationSession {
    pub async fn join_group(&self, join: JoinGroup) -> Result<Membership, Error> {
        let (group, action) = (&join.group, || format!("joining group {:?}", join.group));
        let topics = join.topics.iter().map(|name| {
            TopicName::new(name).map_err(|error| Error::new(ErrorCode::InvalidTopicException, error))
        });
        let subscription = consumer_protocol::encode_subscription(&topics.collect::<Result<_, _>>()?);
        let mut request = JoinGroupRequest::default()
            .with_group_id(text(group).into())
            .with_session_timeout_ms(millis(join.session_timeout))
            .with_rebalance_timeout_ms(millis(join.session_timeout))
            .with_member_id(text(&join.member_id))
            .with_protocol_type(consumer_protocol::CONSUMER.into())
            .with_protocols(vec![
                JoinGroupRequestProtocol::default()
                    .with_name(consumer_protocol::RANGE.into())
                    .with_metadata(subscription),
            ]);
        for _ in 0..MAX_REBALANCES {
            let joined = self
                .call_coordinator((Group, group), 6, request.clone(), |response| response.error_code)
                .await?;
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
            let synced =
                self.call_coordinator((Group, group), 4, sync, |response| response.error_code).await?;
            if synced.error_code != ErrorCode::RebalanceInProgress.code() {
                check(synced.error_code, None, action)?;
                let partitions =
                    consumer_protocol::decode_assignment(&synced.assignment).ok_or_else(|| {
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
            format!("group {group:?} rebalanced {MAX_REBALANCES} times without becoming stable"),
        ))
    }

    /// Computes the group's assignments. They are empty unless this member is the group's leader.
    async fn assign(&self, joined: &JoinGroupResponse) -> Result<Vec<SyncGroupRequestAssignment>, Error> {
        let subscription = |metadata| consumer_protocol::decode_subscription(metadata).unwrap_or_default();
        let members: BTreeMap<_, _> =
            joined.members.iter().map(|it| (it.member_id.clone(), subscription(&it.metadata))).collect();
        let names: BTreeSet<_> = members.values().flatten().map(ToString::to_string).collect();
        let topics = self.look_up(Some(&Vec::from_iter(names))).await?.1.into_iter().flatten();
        let counts: BTreeMap<_, _> = topics.map(|topic| (topic.name, topic.partitions.len())).collect();
        let assignments =
            consumer_protocol::assign_ranges(&members, |topic| counts.get(&**topic).copied().unwrap_or(0));
        let assignment = |(id, share)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(id)
                .with_assignment(consumer_protocol::encode_assignment(&share))
        };
        Ok(assignments.into_iter().map(assignment).collect())
    }

    pub async fn heartbeat(&self, member: &Membership) -> Result<(), Error> {
        let request = HeartbeatRequest::default()
            .with_group_id(text(&member.group).into())
            .with_generation_id(member.generation)
            .with_member_id(text(&member.member_id));
        let response =
            self.call_coordinator((Group, &member.group), 4, request, |response| response.error_code).await?;
        check(response.error_code, None, || format!("the heartbeat in group {:?}", member.group))
    }

    pub async fn leave_group(&self, member: &Membership) -> Result<(), Error> {
        let request = LeaveGroupRequest::default()
            .with_group_id(text(&member.group).into())
            .with_member_id(text(&member.member_id));
        let response =
            self.call_coordinator((Group, &member.group), 2, request, |response| response.error_code).await?;
        check(response.error_code, None, || format!("leaving group {:?}", member.group))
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
        let codes = |response: &OffsetCommitResponse| {
            response.topics.iter().map(|topic| topic.partitions[0].error_code).collect::<Vec<_>>()
        };
        let response = self
            .call_coordinator((Group, &member.group), 8, request, |response| {
                group_error_code(codes(response))
            })
            .await?;
        check_commits(&member.group, offsets, codes(&response))
    }

    /// Waits for open transactions that have pending offset commits for the group.
    pub async fn committed_offsets(&self, group: &str) -> Result<Vec<PartitionOffset>, Error> {
        let request = OffsetFetchRequest::default()
            .with_group_id(text(group).into())
            .with_topics(None)
            .with_require_stable(true);
        let code = |response: &OffsetFetchResponse| {
            response
                .topics
                .iter()
                .flat_map(|topic| &topic.partitions)
                .map(|it| it.error_code)
                .find(|&code| code != 0)
                .unwrap_or(response.error_code)
        };
        let response = self.call_coordinator((Group, group), 7, request, code).await?;
        check(code(&response), None, || format!("reading the offsets of group {group:?}"))?;
        let offsets = response.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| PartitionOffset {
                topic: topic.name.to_string(),
                partition: it.partition_index,
                offset: it.committed_offset,
            })
        });
        Ok(offsets.collect())
    }
}

/// The group-level error code, which the response repeats for every partition that exists.
pub(super) fn group_error_code(codes: Vec<i16>) -> i16 {
    codes.into_iter().find(|&code| code != ErrorCode::UnknownTopicOrPartition.code()).unwrap_or(0)
}

pub(super) fn check_commits(group: &str, offsets: &[PartitionOffset], codes: Vec<i16>) -> Result<(), Error> {
    offsets.iter().zip(codes).try_for_each(|(PartitionOffset { topic, partition, .. }, code)| {
        check(code, None, || format!("committing partition {partition} of {topic:?} for group {group:?}"))
    })
}
