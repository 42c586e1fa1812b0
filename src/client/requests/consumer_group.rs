//! The requests of a member under the consumer protocol (KIP-848).

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::coordinator::{group_id, omitted};
use super::group_membership::{Generation, JoinSettings};
use crate::client::network::options::millis;
use crate::client::{ClientError, ClusterClient};
use crate::coordinator::group::LEAVE_EPOCH;

/// Topic ids and partition numbers.
pub type Assignment = BTreeSet<(Uuid, i32)>;

pub struct HeartbeatResult {
    pub epoch: i32,
    pub interval: Duration,
    /// `None` if it has not changed.
    pub assignment: Option<Assignment>,
}

impl ClusterClient {
    /// Joins if the member's epoch is 0. Every field is sent each time, so a repeat needs no special care.
    pub(in crate::client) fn consumer_heartbeat(
        &mut self,
        settings: &JoinSettings,
        member: &Generation,
        owned: &Assignment,
    ) -> Result<HeartbeatResult, ClientError> {
        let owned = Vec::from_iter(owned);
        let topics = owned.chunk_by(|one, other| one.0 == other.0).map(|of_topic| {
            let partitions = of_topic.iter().map(|it| it.1).collect();
            TopicPartitions::default().with_topic_id(of_topic[0].0).with_partitions(partitions)
        });
        let request = request(&settings.group, member.member_id.clone(), member.id)
            .with_rebalance_timeout_ms(millis(settings.rebalance_timeout))
            .with_subscribed_topic_names(Some(vec![StrBytes::from(settings.topic.to_string()).into()]))
            .with_topic_partitions(Some(topics.collect()));
        let response = self.with_coordinator(&settings.group, |connection, _| {
            let (response, action) =
                (connection.call(&request)?, || format!("a heartbeat to group {:?}", settings.group));
            ClientError::check(response.error_code, response.error_message.as_ref(), action)
                .map(|()| response)
        })?;
        let topics = response.assignment.map(|it| it.topic_partitions.into_iter());
        Ok(HeartbeatResult {
            epoch: response.member_epoch,
            interval: Duration::from_millis(response.heartbeat_interval_ms.max(1) as u64),
            assignment: topics.map(|topics| {
                topics
                    .flat_map(|it| it.partitions.into_iter().map(move |index| (it.topic_id, index)))
                    .collect()
            }),
        })
    }

    /// Whether every member has its share of this epoch. A heartbeat's response does not say.
    pub(in crate::client) fn is_stable_at(&mut self, group: &str, epoch: i32) -> Result<bool, ClientError> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(group)]);
        self.with_coordinator(group, |connection, _| {
            let described =
                connection.call(&request)?.groups.pop().ok_or_else(|| omitted(connection, group))?;
            ClientError::check(described.error_code, described.error_message.as_ref(), || {
                format!("describing group {group:?}")
            })?;
            Ok(described.group_epoch == epoch && &*described.group_state == "Stable")
        })
    }

    /// Tries once. If that fails, the group waits for the session timeout.
    pub(in crate::client) fn leave_consumer_group(&mut self, group: &str, member_id: &str) {
        let request = request(group, member_id.to_owned().into(), LEAVE_EPOCH);
        _ = self.attempt_once(|cluster| {
            cluster.send_to_coordinator(group, |connection, _| connection.call(&request))
        });
    }
}

fn request(group: &str, member_id: StrBytes, epoch: i32) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group_id(group))
        .with_member_id(member_id)
        .with_member_epoch(epoch)
}
