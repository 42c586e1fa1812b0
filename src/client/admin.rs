//! An operator's requests: the nodes, the metadata quorum, where replicas are, and moving them.

use std::collections::BTreeMap;
use std::fmt;

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use kafka_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{
    AddRaftVoterRequest, AlterPartitionReassignmentsRequest, ApiVersionsRequest, BrokerId,
    DescribeClusterRequest, DescribeQuorumRequest, IncrementalAlterConfigsRequest,
    ListPartitionReassignmentsRequest, MetadataRequest, RemoveRaftVoterRequest, add_raft_voter_request,
};
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;
use uuid::Uuid;

use super::cluster::address;
use super::topics::setting_change;
use super::{ClientError, Cluster};
use crate::protocol::types::{FeatureLevel, NodeId};

const FENCED_BROKERS_SINCE: i16 = 2;
const MOVES_PER_REQUEST: usize = 1000;

pub struct Node {
    pub address: String,
    pub rack: Option<String>,
    pub is_live: bool,
}

pub struct QuorumMember {
    pub is_voter: bool,
    directory: Uuid,
    listeners: Vec<add_raft_voter_request::Listener>,
}

pub struct Quorum {
    pub leader: Option<NodeId>,
    pub members: BTreeMap<NodeId, QuorumMember>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PartitionName {
    pub topic: String,
    pub partition: i32,
}

impl fmt::Display for PartitionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic.escape_debug(), self.partition)
    }
}

#[derive(Serialize)]
pub struct Placement {
    pub leader: Option<NodeId>,
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    /// On a node that is down, or whose disk has failed.
    #[serde(skip)]
    pub offline: Vec<NodeId>,
}

impl Placement {
    pub(super) fn of(partition: &MetadataResponsePartition) -> Self {
        let (replicas, isr) = (nodes(&partition.replica_nodes), nodes(&partition.isr_nodes));
        Self { leader: node(partition.leader_id), replicas, isr, offline: nodes(&partition.offline_replicas) }
    }
}

impl Cluster {
    /// The cluster's id and its brokers. Apache Kafka before 4.0 leaves out those that are down.
    pub fn nodes(&mut self) -> Result<(String, BTreeMap<NodeId, Node>), ClientError> {
        let reply = self.reconnecting(|Self { bootstrap, .. }| {
            let fenced_too = bootstrap.sender.version::<DescribeClusterRequest>()? >= FENCED_BROKERS_SINCE;
            let reply =
                bootstrap.call(&DescribeClusterRequest::default().with_include_fenced_brokers(fenced_too))?;
            let message = reply.error_message.as_ref();
            ClientError::check(reply.error_code, message, || "describing the cluster".into()).map(|()| reply)
        })?;
        let nodes = reply.brokers.iter().map(|broker| {
            let rack = broker.rack.as_ref().map(ToString::to_string);
            let node = Node { address: address(&broker.host, broker.port), rack, is_live: !broker.is_fenced };
            (NodeId(broker.broker_id.0), node)
        });
        Ok((reply.cluster_id.to_string(), nodes.collect()))
    }

    /// `None` from a broker that has no such feature.
    pub fn feature_level(&mut self) -> Result<Option<FeatureLevel>, ClientError> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(env!("CARGO_PKG_NAME").into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let reply = self.reconnecting(|cluster| cluster.bootstrap.call(&request))?;
        ClientError::check(reply.error_code, None, || "asking for the feature level".into())?;
        let feature = reply.finalized_features.iter().find(|feature| &*feature.name == FeatureLevel::NAME);
        Ok(feature.map(|feature| FeatureLevel(feature.max_version_level)))
    }

    pub fn quorum(&mut self) -> Result<Quorum, ClientError> {
        let topic = TopicData::default()
            .with_topic_name(StrBytes::from("__cluster_metadata").into())
            .with_partitions(vec![PartitionData::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
        let reply = self.reconnecting(|cluster| cluster.bootstrap.call(&request))?;
        let action = || "describing the metadata quorum".to_owned();
        ClientError::check(reply.error_code, reply.error_message.as_ref(), action)?;
        let state = reply.topics.first().and_then(|topic| topic.partitions.first());
        let state =
            state.ok_or_else(|| self.bootstrap.receiver.peer.protocol_error("its reply omits the quorum"))?;
        ClientError::check(state.error_code, state.error_message.as_ref(), action)?;

        let member = |replica: &ReplicaState, is_voter| {
            let node = reply.nodes.iter().filter(|node| node.node_id == replica.replica_id);
            let listeners = node.flat_map(|node| &node.listeners).map(|each| {
                add_raft_voter_request::Listener::default()
                    .with_name(each.name.clone())
                    .with_host(each.host.clone())
                    .with_port(each.port)
            });
            let member = QuorumMember {
                is_voter,
                directory: replica.replica_directory_id,
                listeners: listeners.collect(),
            };
            (NodeId(replica.replica_id.0), member)
        };
        let observers = state.observers.iter().map(|replica| member(replica, false));
        let voters = state.current_voters.iter().map(|replica| member(replica, true));
        Ok(Quorum { leader: node(state.leader_id), members: observers.chain(voters).collect() })
    }

    /// Asks that `node` vote, or no longer. The quorum may take a moment to follow.
    pub fn set_voter(&mut self, node: NodeId, votes: bool) -> Result<(), ClientError> {
        let cluster_id = Some(self.nodes()?.0.into());
        let member = self.quorum()?.members.remove(&node);
        let (directory, listeners) =
            member.map(|member| (member.directory, member.listeners)).unwrap_or_default();
        if votes {
            let request = AddRaftVoterRequest::default()
                .with_cluster_id(cluster_id)
                .with_timeout_ms(self.options.broker_timeout_ms())
                .with_voter_id(node.0)
                .with_voter_directory_id(directory)
                .with_listeners(listeners);
            let reply = self.bootstrap.call(&request)?;
            ClientError::check(reply.error_code, reply.error_message.as_ref(), || {
                format!("adding voter {node}")
            })
        } else {
            let request = RemoveRaftVoterRequest::default()
                .with_cluster_id(cluster_id)
                .with_voter_id(node.0)
                .with_voter_directory_id(directory);
            let reply = self.bootstrap.call(&request)?;
            ClientError::check(reply.error_code, reply.error_message.as_ref(), || {
                format!("removing voter {node}")
            })
        }
    }

    /// Every partition of every topic.
    pub fn placements(&mut self) -> Result<BTreeMap<PartitionName, Placement>, ClientError> {
        let request = MetadataRequest::default().with_topics(None);
        let reply = self.reconnecting(|cluster| cluster.bootstrap.call(&request))?;
        ClientError::check(reply.error_code, None, || "listing the topics".into())?;
        let mut placements = BTreeMap::new();
        for topic in &reply.topics {
            for each in &topic.partitions {
                let topic = topic.name.as_ref().map(|name| name.to_string()).unwrap_or_default();
                placements
                    .insert(PartitionName { topic, partition: each.partition_index }, Placement::of(each));
            }
        }
        Ok(placements)
    }

    /// The partitions that are moving, with the replicas that each will end with.
    pub fn moves(&mut self) -> Result<BTreeMap<PartitionName, Vec<NodeId>>, ClientError> {
        let request =
            ListPartitionReassignmentsRequest::default().with_timeout_ms(self.options.broker_timeout_ms());
        let reply = self.reconnecting(|cluster| {
            let reply = cluster.bootstrap.call(&request)?;
            ClientError::check(reply.error_code, reply.error_message.as_ref(), || {
                "listing the moves".into()
            })?;
            Ok(reply)
        })?;
        let mut moves = BTreeMap::new();
        for topic in reply.topics {
            for mut each in topic.partitions {
                each.replicas.retain(|replica| !each.removing_replicas.contains(replica));
                let name = PartitionName { topic: topic.name.to_string(), partition: each.partition_index };
                moves.insert(name, nodes(&each.replicas));
            }
        }
        Ok(moves)
    }

    /// Starts each move, or cancels it for `None`. Gives the refusals; the other moves go ahead.
    pub fn reassign(
        &mut self,
        moves: &[(&PartitionName, Option<&[NodeId]>)],
    ) -> Result<Vec<ClientError>, ClientError> {
        let mut refusals = Vec::new();
        for chunk in moves.chunks(MOVES_PER_REQUEST) {
            let topics = chunk.chunk_by(|a, b| a.0.topic == b.0.topic).map(|of_topic| {
                let partitions = of_topic.iter().map(|(name, target)| {
                    let replicas = target.map(|target| target.iter().map(|node| BrokerId(node.0)).collect());
                    ReassignablePartition::default()
                        .with_partition_index(name.partition)
                        .with_replicas(replicas)
                });
                ReassignableTopic::default()
                    .with_name(StrBytes::from(of_topic[0].0.topic.clone()).into())
                    .with_partitions(partitions.collect())
            });
            let request = AlterPartitionReassignmentsRequest::default()
                .with_timeout_ms(self.options.broker_timeout_ms())
                .with_topics(topics.collect());
            let reply = self.bootstrap.call(&request)?;
            ClientError::check(reply.error_code, reply.error_message.as_ref(), || "reassigning".into())?;
            for topic in &reply.responses {
                refusals.extend(topic.partitions.iter().filter_map(|each| {
                    let name =
                        PartitionName { topic: topic.name.to_string(), partition: each.partition_index };
                    ClientError::check(each.error_code, each.error_message.as_ref(), || {
                        format!("reassigning {name}")
                    })
                    .err()
                }));
            }
        }
        Ok(refusals)
    }

    /// Limits how fast each node copies the replicas that move to it; `None` lifts the limit.
    pub fn set_move_rate(&mut self, bytes_per_second: Option<u64>) -> Result<(), ClientError> {
        const BROKER: i8 = 4;
        let rate = bytes_per_second.map(|rate| rate.to_string());
        let config = setting_change("follower.replication.throttled.rate".to_owned(), rate);
        let all_brokers =
            AlterConfigsResource::default().with_resource_type(BROKER).with_configs(vec![config]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![all_brokers]);
        self.retrying(|cluster| {
            cluster.bootstrap.call(&request)?.responses.iter().try_for_each(|each| {
                ClientError::check(each.error_code, each.error_message.as_ref(), || {
                    "setting the move rate".into()
                })
            })
        })
    }
}

fn node(id: BrokerId) -> Option<NodeId> {
    (id.0 >= 0).then_some(NodeId(id.0))
}

fn nodes(ids: &[BrokerId]) -> Vec<NodeId> {
    ids.iter().map(|id| NodeId(id.0)).collect()
}
