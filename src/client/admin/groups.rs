//! Listing, describing and deleting groups.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::consumer_group_describe_response::Member;
use kafka_protocol::messages::describe_groups_response::DescribedGroupMember;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest,
    MetadataRequest, ShareGroupDescribeRequest,
};
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;

use crate::client::network::address::host_port;
use crate::client::requests::coordinator::{group_id, omitted};
use crate::client::{BrokerConnection, ClientError, ClusterClient, PartitionName};
use crate::coordinator::group::consumer_protocol;
use crate::protocol::types::{ErrorCode, NodeId};

/// How a broker describes a group that it does not have, before version 6.
const DEAD: &str = "Dead";
const CLASSIC: &str = "classic";
const SHARE: &str = "share";

#[derive(Serialize)]
pub struct GroupSummary {
    pub group: String,
    pub state: String,
    /// Empty for a group that has only ever committed offsets.
    pub protocol_type: String,
    /// `classic`, `consumer` for a group of KIP-848, or `share`.
    pub group_protocol: String,
    pub coordinator: NodeId,
}

#[derive(Serialize)]
pub struct GroupDescription {
    #[serde(flatten)]
    pub summary: GroupSummary,
    /// The assignor, in a group of consumers.
    pub protocol: String,
    pub members: Vec<MemberDescription>,
}

impl GroupSummary {
    pub fn is_share_group(&self) -> bool {
        self.group_protocol == SHARE
    }
}

impl GroupDescription {
    pub fn is_share_group(&self) -> bool {
        self.summary.is_share_group()
    }

    /// Fails if the group has members. The broker would also refuse a change, but with only an error code.
    pub fn check_no_members(&self) -> Result<(), String> {
        let Some(member) = self.members.first() else { return Ok(()) };
        Err(format!(
            "group {:?} has {} member(s), such as client {:?} at {:?}; stop them first \
             (one that was killed stays until its session times out)",
            self.summary.group,
            self.members.len(),
            member.client_id,
            member.host
        ))
    }
}

#[derive(Serialize)]
pub struct MemberDescription {
    pub id: String,
    pub instance: Option<String>,
    pub client_id: String,
    pub host: String,
    /// `None` unless the group uses the consumer protocol.
    pub assignment: Option<BTreeSet<PartitionName>>,
}

impl ClusterClient {
    /// The groups of every running broker, by name.
    pub fn list_groups(&mut self) -> Result<Vec<GroupSummary>, ClientError> {
        self.reconnecting(|cluster| {
            let brokers =
                cluster.bootstrap.call(&MetadataRequest::default().with_topics(Some(Vec::new())))?.brokers;
            // A group whose coordinator is changing may be listed by two brokers.
            let mut groups = BTreeMap::new();
            for broker in brokers {
                let coordinator = NodeId(broker.node_id.0);
                let response = cluster
                    .open(&host_port(&broker.host, broker.port))?
                    .call(&ListGroupsRequest::default())?;
                ClientError::check(response.error_code, None, || {
                    format!("listing the groups of node {coordinator}")
                })?;
                for listed in response.groups {
                    let summary = GroupSummary {
                        group: listed.group_id.to_string(),
                        state: listed.group_state.to_string(),
                        protocol_type: listed.protocol_type.to_string(),
                        group_protocol: Some(&*listed.group_type)
                            .filter(|it| !it.is_empty())
                            .unwrap_or(CLASSIC)
                            .to_owned(),
                        coordinator,
                    };
                    groups.insert(listed.group_id, summary);
                }
            }
            Ok(groups.into_values().collect())
        })
    }

    /// `None` if there is no such group.
    pub fn describe_group(&mut self, group: &str) -> Result<Option<GroupDescription>, ClientError> {
        let found = self.with_coordinator(group, |connection, coordinator| {
            // The classic kind is asked for twice, since the group may be converted between two requests.
            let mut found = None;
            for describe in
                [describe_classic, describe_consumer_group, describe_classic, describe_share_group]
            {
                if found.is_none() {
                    found = describe(connection, group, coordinator)?;
                }
            }
            Ok(found)
        })?;
        Ok(found.map(|mut found| {
            found.members.sort_by(|one, other| one.id.cmp(&other.id));
            found
        }))
    }

    /// A missing group counts as deleted, since an earlier attempt may have succeeded and lost its response.
    pub fn delete_group(&mut self, group: &str) -> Result<(), ClientError> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(group)]);
        self.with_coordinator(group, |connection, _| {
            let result =
                connection.call(&request)?.results.pop().ok_or_else(|| omitted(connection, group))?;
            if result.error_code == ErrorCode::GroupIdNotFound.code() {
                return Ok(());
            }
            ClientError::check(result.error_code, None, || format!("deleting group {group:?}"))
        })
    }
}

fn describe_classic(
    connection: &mut BrokerConnection,
    group: &str,
    coordinator: NodeId,
) -> Result<Option<GroupDescription>, ClientError> {
    let request = DescribeGroupsRequest::default().with_groups(vec![group_id(group)]);
    let found = connection.call(&request)?.groups.pop().ok_or_else(|| omitted(connection, group))?;
    if !is_found(found.error_code, found.error_message.as_ref(), group)? || &*found.group_state == DEAD {
        return Ok(None);
    }
    let summary = GroupSummary {
        group: group.to_owned(),
        state: found.group_state.to_string(),
        protocol_type: found.protocol_type.to_string(),
        group_protocol: CLASSIC.to_owned(),
        coordinator,
    };
    let is_consumer = summary.protocol_type == consumer_protocol::CONSUMER;
    let members = found.members.iter().map(|each| member(each, is_consumer)).collect();
    Ok(Some(GroupDescription { summary, protocol: found.protocol_data.to_string(), members }))
}

fn describe_consumer_group(
    connection: &mut BrokerConnection,
    group: &str,
    coordinator: NodeId,
) -> Result<Option<GroupDescription>, ClientError> {
    if connection.sender.version::<ConsumerGroupDescribeRequest>().is_err() {
        return Ok(None);
    }
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(group)]);
    let found = connection.call(&request)?.groups.pop().ok_or_else(|| omitted(connection, group))?;
    // Kafka 3 offers the request even while the protocol is switched off.
    let is_off = found.error_code == ErrorCode::UnsupportedVersion.code();
    if is_off || !is_found(found.error_code, found.error_message.as_ref(), group)? {
        return Ok(None);
    }
    let summary = GroupSummary {
        group: group.to_owned(),
        state: found.group_state.to_string(),
        protocol_type: consumer_protocol::CONSUMER.to_owned(),
        group_protocol: consumer_protocol::CONSUMER.to_owned(),
        coordinator,
    };
    let members = found.members.iter().map(consumer).collect();
    Ok(Some(GroupDescription { summary, protocol: found.assignor_name.to_string(), members }))
}

fn describe_share_group(
    connection: &mut BrokerConnection,
    group: &str,
    coordinator: NodeId,
) -> Result<Option<GroupDescription>, ClientError> {
    if connection.sender.version::<ShareGroupDescribeRequest>().is_err() {
        return Ok(None);
    }
    let request = ShareGroupDescribeRequest::default().with_group_ids(vec![group_id(group)]);
    let found = connection.call(&request)?.groups.pop().ok_or_else(|| omitted(connection, group))?;
    let is_off = found.error_code == ErrorCode::UnsupportedVersion.code();
    if is_off || !is_found(found.error_code, found.error_message.as_ref(), group)? {
        return Ok(None);
    }
    let summary = GroupSummary {
        group: group.to_owned(),
        state: found.group_state.to_string(),
        protocol_type: SHARE.to_owned(),
        group_protocol: SHARE.to_owned(),
        coordinator,
    };
    let members = found.members.iter().map(|member| MemberDescription {
        id: member.member_id.to_string(),
        instance: None,
        client_id: member.client_id.to_string(),
        host: member.client_host.to_string(),
        assignment: Some(partition_names(
            member.assignment.topic_partitions.iter().map(|it| (&**it.topic_name, &it.partitions)),
        )),
    });
    Ok(Some(GroupDescription {
        summary,
        protocol: found.assignor_name.to_string(),
        members: members.collect(),
    }))
}

fn partition_names<'a>(topics: impl Iterator<Item = (&'a str, &'a Vec<i32>)>) -> BTreeSet<PartitionName> {
    topics
        .flat_map(|(topic, indexes)| {
            indexes.iter().map(|&partition| PartitionName { topic: topic.to_owned(), partition })
        })
        .collect()
}

fn is_found(code: i16, message: Option<&StrBytes>, group: &str) -> Result<bool, ClientError> {
    if code == ErrorCode::GroupIdNotFound.code() {
        return Ok(false);
    }
    ClientError::check(code, message, || format!("describing group {group:?}")).map(|()| true)
}

fn consumer(described: &Member) -> MemberDescription {
    MemberDescription {
        id: described.member_id.to_string(),
        instance: described.instance_id.as_ref().map(ToString::to_string),
        client_id: described.client_id.to_string(),
        host: described.client_host.to_string(),
        assignment: Some(partition_names(
            described.assignment.topic_partitions.iter().map(|it| (&**it.topic_name, &it.partitions)),
        )),
    }
}

fn member(described: &DescribedGroupMember, is_consumer: bool) -> MemberDescription {
    MemberDescription {
        id: described.member_id.to_string(),
        instance: described.group_instance_id.as_ref().map(ToString::to_string),
        client_id: described.client_id.to_string(),
        host: described.client_host.to_string(),
        assignment: is_consumer
            .then(|| consumer_protocol::decode_assignment(&described.member_assignment))
            .flatten()
            .map(|all| {
                all.into_iter()
                    .map(|(topic, partition)| PartitionName { topic: topic.into(), partition })
                    .collect()
            }),
    }
}
