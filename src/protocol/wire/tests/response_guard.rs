//! The length guard on responses.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, Request};

use crate::protocol::wire::check_response;

fn one<T: Default>() -> Vec<T> {
    vec![T::default()]
}

/// Asserts that the guard needs every byte of the response, and no more, at each version.
fn assert_layout_matches<R: Request>(fill: impl Fn(&mut R::Response, i16))
where
    R::Response: Default,
{
    for version in R::VERSIONS.min..=R::VERSIONS.max {
        let (mut response, mut body) = (R::Response::default(), Vec::new());
        fill(&mut response, version);
        response.encode(&mut body, version).unwrap();
        assert_eq!(check_response(R::KEY, version, &body), Ok(()));
        for length in 0..body.len() {
            assert!(check_response(R::KEY, version, &body[..length]).is_err(), "API {} v{version}", R::KEY);
        }
    }
}

#[test]
fn the_guard_ends_exactly_at_the_end_of_every_response() {
    assert_layout_matches::<ProduceRequest>(|response, version| {
        let mut partition = produce_response::PartitionProduceResponse::default();
        partition.record_errors = one();
        if version >= 10 {
            partition.current_leader.leader_epoch = 1;
            response.node_endpoints = one();
        }
        response.responses = one();
        response.responses[0].partition_responses.push(partition);
    });
    assert_layout_matches::<FetchRequest>(|response, version| {
        let mut partition = fetch_response::PartitionData::default().with_records(Some("batch".into()));
        partition.aborted_transactions = Some(one());
        if version >= 12 {
            partition.diverging_epoch.epoch = 1;
            partition.current_leader.leader_epoch = 1;
            partition.snapshot_id.epoch = 1;
        }
        if version >= 16 {
            response.node_endpoints = one();
        }
        response.responses = one();
        response.responses[0].partitions.push(partition);
    });
    assert_layout_matches::<ListOffsetsRequest>(|response, _| {
        response.topics = one();
        response.topics[0].partitions = one();
    });
    assert_layout_matches::<MetadataRequest>(|response, _| {
        (response.brokers, response.topics) = (one(), one());
        response.topics[0].partitions = one();
        let partition = &mut response.topics[0].partitions[0];
        (partition.replica_nodes, partition.isr_nodes, partition.offline_replicas) = (one(), one(), one());
    });
    assert_layout_matches::<ApiVersionsRequest>(|response, _| {
        (response.api_keys, response.supported_features, response.finalized_features) = (one(), one(), one());
        (response.finalized_features_epoch, response.zk_migration_ready) = (1, true);
    });
    assert_layout_matches::<CreateTopicsRequest>(|response, _| {
        response.topics = one();
        (response.topics[0].configs, response.topics[0].topic_config_error_code) = (Some(one()), 1);
    });
    assert_layout_matches::<ShareGroupHeartbeatRequest>(|response, _| {
        response.assignment.insert(Default::default()).topic_partitions = one();
    });
    assert_layout_matches::<ShareGroupDescribeRequest>(|response, _| {
        response.groups = one();
        response.groups[0].members = one();
        response.groups[0].members[0].assignment.topic_partitions = one();
    });
    assert_layout_matches::<ShareFetchRequest>(|response, _| {
        (response.responses, response.node_endpoints) = (one(), one());
        response.responses[0].partitions = one();
        response.responses[0].partitions[0].acquired_records = one();
    });
    assert_layout_matches::<DescribeShareGroupOffsetsRequest>(|response, _| {
        response.groups = one();
        response.groups[0].topics = one();
        response.groups[0].topics[0].partitions = one();
    });
    assert_layout_matches::<AlterShareGroupOffsetsRequest>(|response, _| {
        response.responses = one();
        response.responses[0].partitions = one();
    });
    assert_layout_matches::<DeleteShareGroupOffsetsRequest>(|response, _| response.responses = one());
    assert_layout_matches::<ElectLeadersRequest>(|response, _| {
        response.replica_election_results = one();
        response.replica_election_results[0].partition_result = one();
    });
    assert_layout_matches::<CreatePartitionsRequest>(|response, _| response.results = one());
    assert_layout_matches::<DeleteTopicsRequest>(|response, _| response.responses = one());
    assert_layout_matches::<DescribeConfigsRequest>(|response, _| {
        response.results = one();
        response.results[0].configs = one();
        response.results[0].configs[0].synonyms = one();
    });
    assert_layout_matches::<SaslHandshakeRequest>(|response, _| response.mechanisms = one());
    assert_layout_matches::<SaslAuthenticateRequest>(|response, _| response.auth_bytes = "token".into());
    assert_layout_matches::<DescribeAclsRequest>(|response, _| {
        response.resources = one();
        response.resources[0].acls = one();
    });
    assert_layout_matches::<CreateAclsRequest>(|response, _| response.results = one());
    assert_layout_matches::<DeleteAclsRequest>(|response, _| {
        response.filter_results = one();
        response.filter_results[0].matching_acls = one();
    });
    assert_layout_matches::<DescribeUserScramCredentialsRequest>(|response, _| {
        response.results = one();
        response.results[0].credential_infos = one();
    });
    assert_layout_matches::<AlterUserScramCredentialsRequest>(|response, _| response.results = one());
    assert_layout_matches::<InitProducerIdRequest>(|_, _| ());
    assert_layout_matches::<IncrementalAlterConfigsRequest>(|response, _| response.responses = one());
    assert_layout_matches::<DescribeClusterRequest>(|response, _| response.brokers = one());
    assert_layout_matches::<AlterPartitionReassignmentsRequest>(|response, _| {
        response.responses = one();
        response.responses[0].partitions = one();
    });
    assert_layout_matches::<ListPartitionReassignmentsRequest>(|response, _| {
        response.topics = one();
        response.topics[0].partitions = one();
        let moving = &mut response.topics[0].partitions[0];
        (moving.replicas, moving.adding_replicas, moving.removing_replicas) = (one(), one(), one());
    });
    assert_layout_matches::<DescribeLogDirsRequest>(|response, _| {
        response.results = one();
        response.results[0].topics = one();
        response.results[0].topics[0].partitions = one();
    });
    assert_layout_matches::<DescribeQuorumRequest>(|response, version| {
        response.topics = one();
        response.topics[0].partitions = one();
        let quorum = &mut response.topics[0].partitions[0];
        (quorum.current_voters, quorum.observers) = (one(), one());
        if version >= 2 {
            response.nodes = one();
            response.nodes[0].listeners = one();
        }
    });
    assert_layout_matches::<AddRaftVoterRequest>(|_, _| ());
    assert_layout_matches::<RemoveRaftVoterRequest>(|_, _| ());
}

#[test]
fn the_guard_ends_exactly_at_the_end_of_every_group_response() {
    assert_layout_matches::<FindCoordinatorRequest>(|response, version| {
        if version >= 4 {
            response.coordinators = one();
        }
    });
    assert_layout_matches::<JoinGroupRequest>(|response, _| {
        response.members = one();
        response.members[0].metadata = "subscription".into();
    });
    assert_layout_matches::<SyncGroupRequest>(|response, _| response.assignment = "assignment".into());
    assert_layout_matches::<HeartbeatRequest>(|_, _| ());
    assert_layout_matches::<LeaveGroupRequest>(|response, version| {
        if version >= 3 {
            response.members = one();
        }
    });
    assert_layout_matches::<OffsetCommitRequest>(|response, _| {
        response.topics = one();
        response.topics[0].partitions = one();
    });
    assert_layout_matches::<OffsetFetchRequest>(|response, version| {
        if version >= 8 {
            response.groups = one();
            response.groups[0].topics = one();
            response.groups[0].topics[0].partitions = one();
        } else {
            response.topics = one();
            response.topics[0].partitions = one();
        }
    });
    assert_layout_matches::<OffsetDeleteRequest>(|response, _| {
        response.topics = one();
        response.topics[0].partitions = one();
    });
    assert_layout_matches::<DeleteRecordsRequest>(|response, _| {
        response.topics = one();
        response.topics[0].partitions = one();
    });
    assert_layout_matches::<DescribeClientQuotasRequest>(|response, _| {
        let entry = &mut response.entries.insert(one())[0];
        (entry.entity, entry.values) = (one(), one());
    });
    assert_layout_matches::<AlterClientQuotasRequest>(|response, _| {
        response.entries = one();
        response.entries[0].entity = one();
    });
    assert_layout_matches::<ListGroupsRequest>(|response, _| response.groups = one());
    assert_layout_matches::<DescribeGroupsRequest>(|response, _| {
        response.groups = one();
        response.groups[0].members = one();
    });
    assert_layout_matches::<ConsumerGroupHeartbeatRequest>(|response, _| {
        response.assignment.get_or_insert_default().topic_partitions = one();
    });
    assert_layout_matches::<ConsumerGroupDescribeRequest>(|response, _| {
        response.groups = one();
        response.groups[0].members = one();
        let member = &mut response.groups[0].members[0];
        (member.subscribed_topic_names, member.assignment.topic_partitions) = (one(), one());
        member.assignment.topic_partitions[0].partitions = one();
    });
    assert_layout_matches::<DeleteGroupsRequest>(|response, _| response.results = one());
}
