//! Members of groups, and the requests that they send.

use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::error::ResponseError;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, Request, StrBytes};

use crate::Result;
use crate::broker::TIMEOUT;
use crate::client::{Client, check, name};

pub const JOIN: i16 = 5;
pub const SYNC: i16 = 3;
pub const COMMIT: i16 = 7;
const FETCH: i16 = 5;
/// Longer than any run, so that members need no heartbeats.
const SESSION_MS: i32 = 1_800_000;
/// Few enough that requests and responses fit the sockets' buffers.
const PIPELINED: usize = 64;
const POLL: Duration = Duration::from_millis(1);

pub struct Member {
    group: GroupId,
    pub id: StrBytes,
    pub generation: i32,
}

impl Member {
    /// One that has not joined yet. It may commit while its group is empty.
    pub fn outside(group: usize) -> Self {
        Self {
            group: StrBytes::from(format!("group-{group:06}")).into(),
            id: StrBytes::new(),
            generation: -1,
        }
    }

    /// A `round` that differs from the last makes the group rebalance.
    pub fn join(&self, round: u8) -> Result<JoinGroupRequest> {
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(vec![name().0])
            .with_user_data(Some(vec![round].into()));
        let protocol = JoinGroupRequestProtocol::default()
            .with_name("range".into())
            .with_metadata(versioned(&subscription)?);
        Ok(JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_session_timeout_ms(SESSION_MS)
            .with_rebalance_timeout_ms(SESSION_MS)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol]))
    }

    /// Takes the generation. The leader gives each member the partition of its place in `places`.
    pub fn sync(
        &mut self,
        joined: JoinGroupResponse,
        places: impl Fn(&StrBytes) -> i32,
    ) -> Result<SyncGroupRequest> {
        check(joined.error_code)?;
        self.generation = joined.generation_id;
        let shares = joined.members.into_iter().map(|member| {
            let share =
                SyncGroupRequestAssignment::default().with_assignment(assignment(places(&member.member_id))?);
            Ok(share.with_member_id(member.member_id))
        });
        Ok(SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation)
            .with_assignments(shares.collect::<Result<_>>()?))
    }

    /// The same offset for each of the first `partitions`.
    pub fn commit(&self, partitions: i32, offset: i64) -> OffsetCommitRequest {
        let partitions = (0..partitions).map(|index| {
            OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(offset)
        });
        let topic =
            OffsetCommitRequestTopic::default().with_name(name()).with_partitions(partitions.collect());
        OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(vec![topic])
    }
}

pub fn assignment(partition: i32) -> Result<Bytes> {
    let topic = TopicPartition::default().with_topic(name()).with_partitions(vec![partition]);
    versioned(&ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]))
}

pub fn check_commit(response: &OffsetCommitResponse) -> Result<()> {
    response.topics.iter().flat_map(|topic| &topic.partitions).try_for_each(|entry| check(entry.error_code))
}

fn versioned(message: &impl Encodable) -> Result<Bytes> {
    let mut bytes = 0_i16.to_be_bytes().to_vec();
    message.encode(&mut bytes, 0)?;
    Ok(bytes.into())
}

impl Client {
    /// Makes the broker create the coordinators' topic, and waits until all its partitions serve.
    pub fn await_coordinators(&mut self) -> Result<()> {
        /// Enough that each partition has one.
        const PROBES: usize = 1000;
        self.call(&FindCoordinatorRequest::default().with_key("any".into()), 1)?;
        self.await_offsets(&(0..PROBES).map(Member::outside).collect::<Vec<_>>()).map(drop)
    }

    /// Asks for the ids with which the members then join.
    pub fn enrol(&mut self, members: &mut [Member]) -> Result<()> {
        let requests = members.iter().map(|member| member.join(0)).collect::<Result<Vec<_>>>()?;
        for (member, response) in members.iter_mut().zip(self.call_all(&requests, JOIN)?) {
            if response.error_code != ResponseError::MemberIdRequired.code() {
                return Err(
                    format!("a first JoinGroup was answered with code {}", response.error_code).into()
                );
            }
            member.id = response.member_id;
        }
        Ok(())
    }

    /// Stable groups of one member each.
    pub fn form_groups(&mut self, count: usize) -> Result<Vec<Member>> {
        let mut members: Vec<_> = (0..count).map(Member::outside).collect();
        self.enrol(&mut members)?;
        let joins = members.iter().map(|member| member.join(0)).collect::<Result<Vec<_>>>()?;
        let joined = members.iter_mut().zip(self.call_all(&joins, JOIN)?);
        let syncs =
            joined.map(|(member, response)| member.sync(response, |_| 0)).collect::<Result<Vec<_>>>()?;
        self.call_all(&syncs, SYNC)?.iter().try_for_each(|response| check(response.error_code))?;
        Ok(members)
    }

    pub fn commit_all(&mut self, members: &[Member], partitions: i32, offset: i64) -> Result<()> {
        let requests: Vec<_> = members.iter().map(|member| member.commit(partitions, offset)).collect();
        self.call_all(&requests, COMMIT)?.iter().try_for_each(check_commit)
    }

    /// Each group's offsets, once its coordinator has loaded.
    pub fn await_offsets(&mut self, members: &[Member]) -> Result<Vec<Vec<i64>>> {
        let (started, mut offsets) = (Instant::now(), Vec::new());
        let is_early = |response: &OffsetFetchResponse| {
            ResponseError::try_from_code(response.error_code).is_some_and(|error| error.is_retriable())
        };
        let request = |member: &Member| {
            OffsetFetchRequest::default().with_group_id(member.group.clone()).with_topics(None)
        };
        for chunk in members.chunks(PIPELINED) {
            let requests: Vec<_> = chunk.iter().map(request).collect();
            for (request, mut response) in requests.iter().zip(self.call_all(&requests, FETCH)?) {
                while is_early(&response) && started.elapsed() < TIMEOUT {
                    response = self.call(request, FETCH)?;
                    if is_early(&response) {
                        thread::sleep(POLL);
                    }
                }
                check(response.error_code)?;
                let entries = response.topics.iter().flat_map(|topic| &topic.partitions);
                offsets.push(entries.map(|entry| entry.committed_offset).collect());
            }
        }
        Ok(offsets)
    }

    fn call_all<R: Request>(&mut self, requests: &[R], version: i16) -> Result<Vec<R::Response>> {
        let mut responses = Vec::new();
        for chunk in requests.chunks(PIPELINED) {
            chunk.iter().try_for_each(|request| self.send(request, version))?;
            for _ in chunk {
                responses.push(self.receive::<R>(version)?);
            }
        }
        Ok(responses)
    }
}
