//! DescribeQuorum: this node's view of the metadata quorum, which is available even when there is no leader.
//! For `ringlane cluster`, it also gives the state of the bucket.

use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{ApiKey, BrokerId, DescribeQuorumRequest, DescribeQuorumResponse};
use uuid::Uuid;

use crate::api::{AclResource, ConnectionContext};
use crate::archive::STATUS_TAG;
use crate::cluster::metadata::CONTROLLER_ONLY_TAG;
use crate::cluster::quorum::QuorumMember;
use crate::protocol::types::ErrorCode;
use crate::shard::{QuorumStatus, ShardGone};

const METADATA_TOPIC: &str = "__cluster_metadata";
const DIRECTORIES_AND_NODES_SINCE: i16 = 2;

pub async fn handle(
    ctx: &ConnectionContext,
    request: DescribeQuorumRequest,
    version: i16,
) -> Result<DescribeQuorumResponse, ShardGone> {
    let wants_point = request.unknown_tagged_fields.get(&STATUS_TAG).map(|value| **value == [1]);
    // A restore point costs money and delays commits, so it needs the right to alter the cluster.
    let checked_as = if wants_point == Some(true) { ApiKey::UpdateFeatures } else { ApiKey::DescribeQuorum };
    if let Err(code) = ctx.authorize(checked_as, AclResource::Cluster) {
        return Ok(DescribeQuorumResponse::default().with_error_code(code.code()));
    }
    let mut quorum = Some(describe(ctx.shard.control.describe_quorum().await?, version));
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let is_quorum = topic.topic_name.as_str() == METADATA_TOPIC && asked.partition_index == 0;
            // The quorum is described only once, or a small request could cause a huge response.
            quorum.take_if(|_| is_quorum).unwrap_or_else(|| {
                let code =
                    if is_quorum { ErrorCode::InvalidRequest } else { ErrorCode::UnknownTopicOrPartition };
                PartitionData::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(code.code())
            })
        });
        TopicData::default().with_partitions(partitions.collect()).with_topic_name(topic.topic_name)
    });
    let mut response = DescribeQuorumResponse::default().with_topics(topics.collect());
    if let Some((archiver, wants_point)) = ctx.services.archiver.as_ref().zip(wants_point) {
        let status = serde_json::to_vec(&archiver.status(wants_point).await?).expect("these are plain data");
        response.unknown_tagged_fields.insert(STATUS_TAG, status.into());
    }
    if version >= DIRECTORIES_AND_NODES_SINCE {
        response.nodes.extend(ctx.shard.router.borrow().image().brokers().map(|broker| {
            let listeners = broker.peer.iter().map(|peer| {
                Listener::default()
                    .with_name("CONTROLLER".into())
                    .with_host(peer.host.clone().into())
                    .with_port(peer.port)
            });
            let state = broker.is_controller_only().then(|| vec![broker.is_active().into()].into());
            Node::default()
                .with_node_id(BrokerId(broker.id.0))
                .with_listeners(listeners.collect())
                .with_unknown_tagged_fields(
                    state.map(|state| (CONTROLLER_ONLY_TAG, state)).into_iter().collect(),
                )
        }));
    }
    Ok(response)
}

fn describe(quorum: QuorumStatus, version: i16) -> PartitionData {
    let QuorumStatus { controller, term, commit_index: committed, members } = quorum;
    let replica = |member: QuorumMember| {
        let directory = if version >= DIRECTORIES_AND_NODES_SINCE { member.disk } else { 0 };
        ReplicaState::default()
            .with_replica_id(BrokerId(member.node.0))
            .with_replica_directory_id(Uuid::from_u64_pair(0, directory))
            .with_log_end_offset(member.lag.map_or(-1, |lag| committed.saturating_sub(lag) as i64))
    };
    let (voters, observers): (Vec<_>, Vec<_>) = members.into_iter().partition(|member| member.is_voter);
    PartitionData::default()
        .with_leader_id(BrokerId(controller.map_or(-1, |node| node.0)))
        .with_leader_epoch(term.try_into().unwrap_or(i32::MAX))
        .with_high_watermark(committed as i64)
        .with_current_voters(voters.into_iter().map(replica).collect())
        .with_observers(observers.into_iter().map(replica).collect())
}
