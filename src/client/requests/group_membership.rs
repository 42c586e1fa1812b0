//! The requests of a member of a consumer group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::coordinator::group_id;
use crate::client::network::options::millis;
use crate::client::{BrokerConnection, ClientError, ClusterClient, ConnectOptions};
use crate::coordinator::group::consumer_protocol;
use crate::protocol::types::{ErrorCode, TopicName};

const LEAVE_BATCHED_SINCE: i16 = 3;

pub struct JoinSettings {
    pub group: String,
    pub topic: TopicName,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// Whether the member needs to know when its assignment is final.
    pub awaits_stable_group: bool,
}

#[derive(Clone)]
pub struct Generation {
    pub id: i32,
    pub member_id: StrBytes,
}

impl ClusterClient {
    /// One round of JoinGroup and SyncGroup, which returns this member's partitions. It updates `member_id`
    /// as the coordinator directs.
    pub(in crate::client) fn join_group(
        &mut self,
        settings: &JoinSettings,
        member_id: &mut String,
    ) -> Result<(Generation, BTreeSet<i32>), ClientError> {
        let JoinSettings { group, topic, .. } = settings;
        let action = || format!("joining group {group:?}");
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(consumer_protocol::RANGE.into())
            .with_metadata(consumer_protocol::encode_subscription(&BTreeSet::from([topic.clone()])));
        let request = JoinGroupRequest::default()
            .with_group_id(group_id(group))
            .with_session_timeout_ms(millis(settings.session_timeout))
            .with_rebalance_timeout_ms(millis(settings.rebalance_timeout))
            .with_member_id(member_id.clone().into())
            .with_protocol_type(consumer_protocol::CONSUMER.into())
            .with_protocols(vec![protocol]);
        // The coordinator delays its response until the slowest member has joined.
        let timeout = settings.rebalance_timeout.saturating_add(self.options.timeout);
        let join_options = ConnectOptions { timeout, ..self.options.clone() };
        let (mut connection, joined) = self.with_coordinator(group, |coordinator, _| {
            let mut connection = BrokerConnection::open(&coordinator.sender.peer.address, &join_options)?;
            let joined = connection.call(&request)?;
            match ErrorCode::try_from_code(joined.error_code) {
                None | Some(ErrorCode::MemberIdRequired) => *member_id = joined.member_id.to_string(),
                Some(ErrorCode::UnknownMemberId) => member_id.clear(),
                Some(_) => {}
            }
            // This response has no message.
            let cause = (joined.error_code == ErrorCode::InconsistentGroupProtocol.code())
                .then(|| "it is a share group, or its members use another protocol or assignor".into());
            ClientError::check(joined.error_code, cause.as_ref(), action).map(|()| (connection, joined))
        })?;
        let request = SyncGroupRequest::default()
            .with_group_id(group_id(group))
            .with_generation_id(joined.generation_id)
            .with_member_id(joined.member_id.clone())
            .with_protocol_type(Some(consumer_protocol::CONSUMER.into()))
            .with_protocol_name(Some(consumer_protocol::RANGE.into()))
            .with_assignments(self.assign(&joined)?);
        let synced = connection
            .call(&request)
            .and_then(|synced| ClientError::check(synced.error_code, None, action).map(|()| synced));
        let synced = synced.map_err(|error| match error.is_retriable() {
            // The next coordinator starts the rebalance again.
            true => {
                ClientError::Refused { action: action(), code: ErrorCode::RebalanceInProgress, message: None }
            }
            false => error,
        })?;
        let share = consumer_protocol::decode_assignment(&synced.assignment)
            .ok_or_else(|| connection.protocol_error("the group's leader sent no valid assignment"))?;
        let partitions = share.into_iter().filter(|(name, _)| name == topic).map(|(_, partition)| partition);
        Ok((Generation { id: joined.generation_id, member_id: joined.member_id }, partitions.collect()))
    }

    /// Computes the group's assignments. The result is empty unless this member is the group leader.
    fn assign(&mut self, joined: &JoinGroupResponse) -> Result<Vec<SyncGroupRequestAssignment>, ClientError> {
        let subscription = |metadata| consumer_protocol::decode_subscription(metadata).unwrap_or_default();
        let members: BTreeMap<_, _> =
            joined.members.iter().map(|it| (it.member_id.clone(), subscription(&it.metadata))).collect();
        let mut counts = BTreeMap::new();
        for topic in members.values().flatten().collect::<BTreeSet<_>>() {
            let count = match self.partitions(topic) {
                Err(error) if error.code() == Some(ErrorCode::UnknownTopicOrPartition) => 0,
                partitions => partitions?.len(),
            };
            counts.insert(topic, count);
        }
        let assignment = |(id, share)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(id)
                .with_assignment(consumer_protocol::encode_assignment(&share))
        };
        Ok(consumer_protocol::assign_ranges(&members, |topic| counts[topic])
            .into_iter()
            .map(assignment)
            .collect())
    }

    pub(in crate::client) fn heartbeat(
        &mut self,
        group: &str,
        generation: &Generation,
    ) -> Result<(), ClientError> {
        let request = HeartbeatRequest::default()
            .with_group_id(group_id(group))
            .with_generation_id(generation.id)
            .with_member_id(generation.member_id.clone());
        self.with_coordinator(group, |connection, _| {
            ClientError::check(connection.call(&request)?.error_code, None, || {
                format!("a heartbeat to group {group:?}")
            })
        })
    }

    /// Tries once.
    pub(in crate::client) fn leave_group(&mut self, group: &str, member_id: &str) -> Result<(), ClientError> {
        let (request, member_id) =
            (LeaveGroupRequest::default().with_group_id(group_id(group)), member_id.to_owned().into());
        self.attempt_once(|cluster| {
            cluster.send_to_coordinator(group, |connection, _| {
                let request = match connection.sender.version::<LeaveGroupRequest>()? {
                    LEAVE_BATCHED_SINCE.. => {
                        request.with_members(vec![MemberIdentity::default().with_member_id(member_id)])
                    }
                    _ => request.with_member_id(member_id),
                };
                ClientError::check(connection.call(&request)?.error_code, None, || {
                    format!("leaving group {group:?}")
                })
            })
        })
    }
}
