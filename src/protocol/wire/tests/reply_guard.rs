use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, Request};

use crate::protocol::wire::check_reply;

fn one<T: Default>() -> Vec<T> {
    vec![T::default()]
}

/// The guard needs every byte of the reply, and no more, at each version.
fn assert_in_step<R: Request>(fill: impl Fn(&mut R::Response, i16))
where
    R::Response: Default,
{
    for version in R::VERSIONS.min..=R::VERSIONS.max {
        let (mut reply, mut body) = (R::Response::default(), Vec::new());
        fill(&mut reply, version);
        reply.encode(&mut body, version).unwrap();
        assert_eq!(check_reply(R::KEY, version, &body), Ok(()));
        for length in 0..body.len() {
            assert!(check_reply(R::KEY, version, &body[..length]).is_err(), "API {} v{version}", R::KEY);
        }
    }
}

#[test]
fn the_guard_ends_exactly_at_the_end_of_every_reply() {
    assert_in_step::<ProduceRequest>(|reply, version| {
        let mut partition = produce_response::PartitionProduceResponse::default();
        partition.record_errors = one();
        if version >= 10 {
            partition.current_leader.leader_epoch = 1;
            reply.node_endpoints = one();
        }
        reply.responses = one();
        reply.responses[0].partition_responses.push(partition);
    });
    assert_in_step::<FetchRequest>(|reply, version| {
        let mut partition = fetch_response::PartitionData::default().with_records(Some("batch".into()));
        partition.aborted_transactions = Some(one());
        if version >= 12 {
            partition.diverging_epoch.epoch = 1;
            partition.current_leader.leader_epoch = 1;
            partition.snapshot_id.epoch = 1;
        }
        if version >= 16 {
            reply.node_endpoints = one();
        }
        reply.responses = one();
        reply.responses[0].partitions.push(partition);
    });
    assert_in_step::<ListOffsetsRequest>(|reply, _| {
        reply.topics = one();
        reply.topics[0].partitions = one();
    });
    assert_in_step::<MetadataRequest>(|reply, _| {
        (reply.brokers, reply.topics) = (one(), one());
        reply.topics[0].partitions = one();
        let partition = &mut reply.topics[0].partitions[0];
        (partition.replica_nodes, partition.isr_nodes, partition.offline_replicas) = (one(), one(), one());
    });
    assert_in_step::<ApiVersionsRequest>(|reply, _| {
        (reply.api_keys, reply.supported_features, reply.finalized_features) = (one(), one(), one());
        (reply.finalized_features_epoch, reply.zk_migration_ready) = (1, true);
    });
    assert_in_step::<CreateTopicsRequest>(|reply, _| {
        reply.topics = one();
        (reply.topics[0].configs, reply.topics[0].topic_config_error_code) = (Some(one()), 1);
    });
    assert_in_step::<ElectLeadersRequest>(|reply, _| {
        reply.replica_election_results = one();
        reply.replica_election_results[0].partition_result = one();
    });
    assert_in_step::<CreatePartitionsRequest>(|reply, _| reply.results = one());
    assert_in_step::<DeleteTopicsRequest>(|reply, _| reply.responses = one());
    assert_in_step::<DescribeConfigsRequest>(|reply, _| {
        reply.results = one();
        reply.results[0].configs = one();
        reply.results[0].configs[0].synonyms = one();
    });
    assert_in_step::<SaslHandshakeRequest>(|reply, _| reply.mechanisms = one());
    assert_in_step::<SaslAuthenticateRequest>(|reply, _| reply.auth_bytes = "token".into());
    assert_in_step::<DescribeAclsRequest>(|reply, _| {
        reply.resources = one();
        reply.resources[0].acls = one();
    });
    assert_in_step::<CreateAclsRequest>(|reply, _| reply.results = one());
    assert_in_step::<DeleteAclsRequest>(|reply, _| {
        reply.filter_results = one();
        reply.filter_results[0].matching_acls = one();
    });
    assert_in_step::<DescribeUserScramCredentialsRequest>(|reply, _| {
        reply.results = one();
        reply.results[0].credential_infos = one();
    });
    assert_in_step::<AlterUserScramCredentialsRequest>(|reply, _| reply.results = one());
    assert_in_step::<InitProducerIdRequest>(|_, _| ());
    assert_in_step::<IncrementalAlterConfigsRequest>(|reply, _| reply.responses = one());
    assert_in_step::<DescribeClusterRequest>(|reply, _| reply.brokers = one());
    assert_in_step::<AlterPartitionReassignmentsRequest>(|reply, _| {
        reply.responses = one();
        reply.responses[0].partitions = one();
    });
    assert_in_step::<ListPartitionReassignmentsRequest>(|reply, _| {
        reply.topics = one();
        reply.topics[0].partitions = one();
        let moving = &mut reply.topics[0].partitions[0];
        (moving.replicas, moving.adding_replicas, moving.removing_replicas) = (one(), one(), one());
    });
    assert_in_step::<DescribeLogDirsRequest>(|reply, _| {
        reply.results = one();
        reply.results[0].topics = one();
        reply.results[0].topics[0].partitions = one();
    });
    assert_in_step::<DescribeQuorumRequest>(|reply, version| {
        reply.topics = one();
        reply.topics[0].partitions = one();
        let quorum = &mut reply.topics[0].partitions[0];
        (quorum.current_voters, quorum.observers) = (one(), one());
        if version >= 2 {
            reply.nodes = one();
            reply.nodes[0].listeners = one();
        }
    });
    assert_in_step::<AddRaftVoterRequest>(|_, _| ());
    assert_in_step::<RemoveRaftVoterRequest>(|_, _| ());
}

#[test]
fn the_guard_ends_exactly_at_the_end_of_every_reply_about_groups() {
    assert_in_step::<FindCoordinatorRequest>(|reply, version| {
        if version >= 4 {
            reply.coordinators = one();
        }
    });
    assert_in_step::<JoinGroupRequest>(|reply, _| {
        reply.members = one();
        reply.members[0].metadata = "subscription".into();
    });
    assert_in_step::<SyncGroupRequest>(|reply, _| reply.assignment = "assignment".into());
    assert_in_step::<HeartbeatRequest>(|_, _| ());
    assert_in_step::<LeaveGroupRequest>(|reply, version| {
        if version >= 3 {
            reply.members = one();
        }
    });
    assert_in_step::<OffsetCommitRequest>(|reply, _| {
        reply.topics = one();
        reply.topics[0].partitions = one();
    });
    assert_in_step::<OffsetFetchRequest>(|reply, version| {
        if version >= 8 {
            reply.groups = one();
            reply.groups[0].topics = one();
            reply.groups[0].topics[0].partitions = one();
        } else {
            reply.topics = one();
            reply.topics[0].partitions = one();
        }
    });
    assert_in_step::<OffsetDeleteRequest>(|reply, _| {
        reply.topics = one();
        reply.topics[0].partitions = one();
    });
    assert_in_step::<ListGroupsRequest>(|reply, _| reply.groups = one());
    assert_in_step::<DescribeGroupsRequest>(|reply, _| {
        reply.groups = one();
        reply.groups[0].members = one();
    });
    assert_in_step::<DeleteGroupsRequest>(|reply, _| reply.results = one());
}
