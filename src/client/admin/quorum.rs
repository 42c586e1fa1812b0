//! Describing the metadata quorum, and adding and removing its voters.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use kafka_protocol::messages::{
    AddRaftVoterRequest, DescribeQuorumRequest, RemoveRaftVoterRequest, add_raft_voter_request,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::placement::known_node;
use crate::client::{ClientError, ClusterClient};
use crate::cluster::metadata::CONTROLLER_ONLY_TAG;
use crate::protocol::types::NodeId;

pub struct QuorumMember {
    pub is_voter: bool,
    /// Known only for a node without the broker role, which DescribeCluster leaves out.
    pub is_live: Option<bool>,
    directory: Uuid,
    listeners: Vec<add_raft_voter_request::Listener>,
}

pub struct QuorumDescription {
    pub leader: Option<NodeId>,
    pub members: BTreeMap<NodeId, QuorumMember>,
}

impl ClusterClient {
    pub fn describe_quorum(&mut self) -> Result<QuorumDescription, ClientError> {
        let topic = TopicData::default()
            .with_topic_name(StrBytes::from("__cluster_metadata").into())
            .with_partitions(vec![PartitionData::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
        let response = self.reconnecting(|cluster| cluster.bootstrap.call(&request))?;
        let action = || "describing the metadata quorum".to_owned();
        ClientError::check(response.error_code, response.error_message.as_ref(), action)?;
        let state = response.topics.first().and_then(|topic| topic.partitions.first());
        let state = state.ok_or_else(|| self.bootstrap.protocol_error("its reply omits the quorum"))?;
        ClientError::check(state.error_code, state.error_message.as_ref(), action)?;

        let member = |replica: &ReplicaState, is_voter| {
            let node = response.nodes.iter().filter(|node| node.node_id == replica.replica_id);
            let state = node.clone().find_map(|node| node.unknown_tagged_fields.get(&CONTROLLER_ONLY_TAG));
            let listeners = node.flat_map(|node| &node.listeners).map(|each| {
                add_raft_voter_request::Listener::default()
                    .with_name(each.name.clone())
                    .with_host(each.host.clone())
                    .with_port(each.port)
            });
            let member = QuorumMember {
                is_voter,
                is_live: state.map(|state| **state == [1]),
                directory: replica.replica_directory_id,
                listeners: listeners.collect(),
            };
            (NodeId(replica.replica_id.0), member)
        };
        let observers = state.observers.iter().map(|replica| member(replica, false));
        let voters = state.current_voters.iter().map(|replica| member(replica, true));
        Ok(QuorumDescription {
            leader: known_node(state.leader_id),
            members: observers.chain(voters).collect(),
        })
    }

    /// Adds `node` to the voters or removes it. The change may take a moment to apply.
    pub fn set_voter(&mut self, node: NodeId, votes: bool) -> Result<(), ClientError> {
        let cluster_id = Some(self.describe_cluster()?.0.into());
        let member = self.describe_quorum()?.members.remove(&node);
        let (directory, listeners) =
            member.map(|member| (member.directory, member.listeners)).unwrap_or_default();
        if votes {
            let request = AddRaftVoterRequest::default()
                .with_cluster_id(cluster_id)
                .with_timeout_ms(self.options.broker_timeout_ms())
                .with_voter_id(node.0)
                .with_voter_directory_id(directory)
                .with_listeners(listeners);
            let response = self.bootstrap.call(&request)?;
            ClientError::check(response.error_code, response.error_message.as_ref(), || {
                format!("adding voter {node}")
            })
        } else {
            let request = RemoveRaftVoterRequest::default()
                .with_cluster_id(cluster_id)
                .with_voter_id(node.0)
                .with_voter_directory_id(directory);
            let response = self.bootstrap.call(&request)?;
            ClientError::check(response.error_code, response.error_message.as_ref(), || {
                format!("removing voter {node}")
            })
        }
    }
}
