//! A request for every served API and version, with each array and each known tag filled.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic, ReplicaState};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{self, Encodable, StrBytes, VersionRange};
use uuid::Uuid;

use super::{APIS, DescribeShareOffsetsV1, ListOffsetsV11, ShareAcknowledgeV2, ShareFetchV2};

pub const CORRELATION_ID: i32 = 77;

#[derive(Clone, Debug)]
pub struct Sample {
    pub api: ApiKey,
    pub version: i16,
    pub known_versions: VersionRange,
    pub header: Vec<u8>,
    pub body: Vec<u8>,
    /// Runs the crate's decoder, and gives the bytes that it left.
    pub decode: fn(Bytes, i16) -> Result<usize, String>,
}

impl Sample {
    pub fn frame(&self) -> Bytes {
        [&self.header[..], &self.body].concat().into()
    }
}

pub fn all() -> Vec<Sample> {
    APIS.iter().flat_map(|api| (api.oldest..=api.newest).map(|version| sample(api.key, version))).collect()
}

pub fn encoded<T: protocol::Request>(request: T, version: i16) -> Sample {
    encoded_as(T::KEY.try_into().unwrap(), request, version)
}

fn encoded_as<T>(api: ApiKey, request: T, version: i16) -> Sample
where
    T: protocol::Message + Encodable + protocol::Decodable + protocol::HeaderVersion,
{
    let (mut header, mut body) = (Vec::new(), Vec::new());
    RequestHeader::default()
        .with_request_api_key(api as i16)
        .with_request_api_version(version)
        .with_correlation_id(CORRELATION_ID)
        .with_client_id(Some("tester".into()))
        .with_unknown_tagged_fields(unknown_tags())
        .encode(&mut header, T::header_version(version))
        .unwrap();
    request.encode(&mut body, version).unwrap();
    let decode = |mut body: Bytes, version| match T::decode(&mut body, version) {
        Ok(_) => Ok(body.len()),
        Err(cause) => Err(format!("{cause:#}")),
    };
    Sample { api, version, known_versions: T::VERSIONS, header, body, decode }
}

pub fn sample(api: ApiKey, version: i16) -> Sample {
    match api {
        ApiKey::Produce => {
            let partition = PartitionProduceData::default().with_records(Some(vec![0xff; 130].into()));
            let topic = TopicProduceData::default().with_name(name()).with_partition_data(two(partition));
            encoded(ProduceRequest::default().with_acks(-1).with_topic_data(two(topic)), version)
        }
        ApiKey::Fetch => encoded(fetch(version), version),
        ApiKey::ListOffsets => {
            let partition = ListOffsetsPartition::default().with_timestamp(-2);
            let topic = ListOffsetsTopic::default().with_name(name()).with_partitions(two(partition));
            encoded_as(
                api,
                ListOffsetsV11::from(ListOffsetsRequest::default().with_topics(two(topic))),
                version,
            )
        }
        ApiKey::Metadata => {
            let topic = MetadataRequestTopic::default().with_name(Some(name()));
            encoded(MetadataRequest::default().with_topics(Some(two(topic))), version)
        }
        ApiKey::FindCoordinator => {
            let request = FindCoordinatorRequest::default()
                .with_key(only_if(version < 4, text()))
                .with_coordinator_keys(only_if(version >= 4, two(text())));
            encoded(request, version)
        }
        ApiKey::ApiVersions => {
            encoded(ApiVersionsRequest::default().with_client_software_name(text()), version)
        }
        ApiKey::CreateTopics => {
            let topic = CreatableTopic::default()
                .with_name(name())
                .with_assignments(
                    two(CreatableReplicaAssignment::default().with_broker_ids(two(BrokerId(1)))),
                )
                .with_configs(two(CreatableTopicConfig::default().with_name(text()).with_value(None)));
            encoded(CreateTopicsRequest::default().with_topics(two(topic)), version)
        }
        ApiKey::DeleteTopics => {
            let request = DeleteTopicsRequest::default()
                .with_topics(only_if(version >= 6, two(DeleteTopicState::default().with_name(Some(name())))))
                .with_topic_names(only_if(version < 6, two(name())));
            encoded(request, version)
        }
        ApiKey::InitProducerId => {
            encoded(InitProducerIdRequest::default().with_transactional_id(Some(text().into())), version)
        }
        ApiKey::CreatePartitions => {
            let assignment = CreatePartitionsAssignment::default().with_broker_ids(two(BrokerId(1)));
            let topic =
                CreatePartitionsTopic::default().with_name(name()).with_assignments(Some(two(assignment)));
            encoded(CreatePartitionsRequest::default().with_topics(two(topic)), version)
        }
        ApiKey::DeleteRecords => {
            let partition = DeleteRecordsPartition::default().with_offset(-1);
            let topic = DeleteRecordsTopic::default().with_name(name()).with_partitions(two(partition));
            encoded(DeleteRecordsRequest::default().with_topics(two(topic)), version)
        }
        ApiKey::DescribeConfigs => {
            let resource = DescribeConfigsResource::default()
                .with_resource_name(text())
                .with_configuration_keys(Some(two(text())));
            encoded(DescribeConfigsRequest::default().with_resources(two(resource)), version)
        }
        ApiKey::AlterConfigs => {
            use alter_configs_request::{AlterConfigsResource, AlterableConfig};
            let config = AlterableConfig::default().with_name(text()).with_value(Some(text()));
            let resource =
                AlterConfigsResource::default().with_resource_name(text()).with_configs(two(config));
            encoded(AlterConfigsRequest::default().with_resources(two(resource)), version)
        }
        ApiKey::IncrementalAlterConfigs => {
            use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
            let config = AlterableConfig::default().with_name(text()).with_value(None);
            let resource =
                AlterConfigsResource::default().with_resource_name(text()).with_configs(two(config));
            encoded(IncrementalAlterConfigsRequest::default().with_resources(two(resource)), version)
        }
        ApiKey::OffsetForLeaderEpoch => {
            use offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
            let partitions = two(OffsetForLeaderPartition::default());
            let topic = OffsetForLeaderTopic::default().with_topic(name()).with_partitions(partitions);
            encoded(OffsetForLeaderEpochRequest::default().with_topics(two(topic)), version)
        }
        ApiKey::DescribeCluster => encoded(DescribeClusterRequest::default(), version),
        ApiKey::ElectLeaders => {
            let topic =
                elect_leaders_request::TopicPartitions::default().with_topic(name()).with_partitions(two(3));
            encoded(ElectLeadersRequest::default().with_topic_partitions(Some(two(topic))), version)
        }
        ApiKey::AlterPartitionReassignments => {
            use alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
            let partition = ReassignablePartition::default().with_replicas(Some(two(BrokerId(1))));
            let topic = ReassignableTopic::default().with_name(name()).with_partitions(two(partition));
            encoded(AlterPartitionReassignmentsRequest::default().with_topics(two(topic)), version)
        }
        ApiKey::ListPartitionReassignments => {
            use list_partition_reassignments_request::ListPartitionReassignmentsTopics as Topic;
            let topic = Topic::default().with_name(name()).with_partition_indexes(two(3));
            encoded(ListPartitionReassignmentsRequest::default().with_topics(Some(two(topic))), version)
        }
        ApiKey::DescribeProducers => {
            let topic = describe_producers_request::TopicRequest::default()
                .with_name(name())
                .with_partition_indexes(two(1));
            encoded(DescribeProducersRequest::default().with_topics(two(topic)), version)
        }
        ApiKey::DescribeTopicPartitions => {
            use describe_topic_partitions_request::{Cursor, TopicRequest};
            let request = DescribeTopicPartitionsRequest::default()
                .with_topics(two(TopicRequest::default().with_name(name())));
            encoded(request.with_cursor(Some(Cursor::default().with_topic_name(name()))), version)
        }
        ApiKey::ListConfigResources => {
            let types = if version >= 1 { two(2) } else { Vec::new() };
            encoded(ListConfigResourcesRequest::default().with_resource_types(types), version)
        }
        ApiKey::DescribeQuorum => {
            use describe_quorum_request::{PartitionData, TopicData};
            let topic =
                TopicData::default().with_topic_name(name()).with_partitions(two(PartitionData::default()));
            encoded(DescribeQuorumRequest::default().with_topics(two(topic)), version)
        }
        ApiKey::AddRaftVoter => {
            let listener = add_raft_voter_request::Listener::default().with_name(text()).with_host(text());
            encoded(
                AddRaftVoterRequest::default().with_cluster_id(Some(text())).with_listeners(two(listener)),
                version,
            )
        }
        ApiKey::RemoveRaftVoter => {
            encoded(RemoveRaftVoterRequest::default().with_cluster_id(Some(text())), version)
        }
        _ => group_sample(api, version),
    }
}

fn group_sample(api: ApiKey, version: i16) -> Sample {
    let (group, instance) = (GroupId(text()), |since| only_if(version >= since, Some(text())));
    match api {
        ApiKey::JoinGroup => {
            let protocol = join_group_request::JoinGroupRequestProtocol::default()
                .with_name(text())
                .with_metadata(vec![0xff; 130].into());
            let request = JoinGroupRequest::default()
                .with_group_id(group)
                .with_group_instance_id(instance(5))
                .with_protocols(two(protocol))
                .with_reason(Some(text()));
            encoded(request, version)
        }
        ApiKey::SyncGroup => {
            let assignment = sync_group_request::SyncGroupRequestAssignment::default()
                .with_member_id(text())
                .with_assignment(vec![0xff; 130].into());
            let request = SyncGroupRequest::default()
                .with_group_instance_id(instance(3))
                .with_protocol_name(Some(text()))
                .with_assignments(two(assignment));
            encoded(request, version)
        }
        ApiKey::Heartbeat => encoded(
            HeartbeatRequest::default().with_group_id(group).with_group_instance_id(instance(3)),
            version,
        ),
        ApiKey::LeaveGroup => {
            let member = leave_group_request::MemberIdentity::default()
                .with_member_id(text())
                .with_reason(Some(text()));
            let request = LeaveGroupRequest::default()
                .with_member_id(only_if(version < 3, text()))
                .with_members(only_if(version >= 3, two(member)));
            encoded(request, version)
        }
        ApiKey::OffsetCommit => {
            use offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
            let partition = OffsetCommitRequestPartition::default().with_committed_metadata(Some(text()));
            let topic = OffsetCommitRequestTopic::default().with_name(name()).with_partitions(two(partition));
            let request = OffsetCommitRequest::default().with_group_instance_id(instance(7));
            encoded(request.with_topics(two(topic)), version)
        }
        ApiKey::OffsetFetch if version < 8 => {
            use offset_fetch_request::OffsetFetchRequestTopic;
            let topic = OffsetFetchRequestTopic::default().with_name(name()).with_partition_indexes(two(3));
            encoded(OffsetFetchRequest::default().with_group_id(group).with_topics(Some(two(topic))), version)
        }
        ApiKey::OffsetFetch => {
            use offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
            let topic = OffsetFetchRequestTopics::default().with_name(name()).with_partition_indexes(two(3));
            let group = OffsetFetchRequestGroup::default().with_group_id(group).with_topics(Some(two(topic)));
            encoded(OffsetFetchRequest::default().with_groups(two(group)), version)
        }
        ApiKey::OffsetDelete => {
            use offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
            let partitions = two(OffsetDeleteRequestPartition::default());
            let topic = OffsetDeleteRequestTopic::default().with_name(name()).with_partitions(partitions);
            encoded(OffsetDeleteRequest::default().with_group_id(group).with_topics(two(topic)), version)
        }
        ApiKey::ListGroups => {
            let request = ListGroupsRequest::default()
                .with_states_filter(only_if(version >= 4, two(text())))
                .with_types_filter(only_if(version >= 5, two(text())));
            encoded(request, version)
        }
        ApiKey::DescribeGroups => encoded(DescribeGroupsRequest::default().with_groups(two(group)), version),
        ApiKey::ConsumerGroupHeartbeat => {
            let owned = consumer_group_heartbeat_request::TopicPartitions::default().with_partitions(two(3));
            let request = ConsumerGroupHeartbeatRequest::default()
                .with_group_id(group)
                .with_instance_id(instance(0))
                .with_subscribed_topic_names(Some(two(name())))
                .with_subscribed_topic_regex(instance(1))
                .with_topic_partitions(Some(two(owned)));
            encoded(request, version)
        }
        ApiKey::ConsumerGroupDescribe => {
            encoded(ConsumerGroupDescribeRequest::default().with_group_ids(two(group)), version)
        }
        ApiKey::DeleteGroups => {
            encoded(DeleteGroupsRequest::default().with_groups_names(two(group)), version)
        }
        _ => share_sample(api, version),
    }
}

fn share_sample(api: ApiKey, version: i16) -> Sample {
    let group = GroupId(text());
    match api {
        ApiKey::ShareGroupHeartbeat => encoded(
            ShareGroupHeartbeatRequest::default().with_subscribed_topic_names(Some(two(name()))),
            version,
        ),
        ApiKey::ShareGroupDescribe => {
            encoded(ShareGroupDescribeRequest::default().with_group_ids(two(group)), version)
        }
        ApiKey::ShareFetch => {
            use share_fetch_request::{AcknowledgementBatch, FetchPartition, FetchTopic, ForgottenTopic};
            let batches = two(AcknowledgementBatch::default().with_acknowledge_types(two(1)));
            let topic = FetchTopic::default()
                .with_partitions(two(FetchPartition::default().with_acknowledgement_batches(batches)));
            let forgotten = two(ForgottenTopic::default().with_partitions(two(3)));
            let request = ShareFetchRequest::default()
                .with_group_id(Some(group))
                .with_topics(two(topic))
                .with_forgotten_topics_data(forgotten);
            encoded(ShareFetchV2::from(request).with_flags(true, true), version)
        }
        ApiKey::ShareAcknowledge => {
            use share_acknowledge_request::{AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch};
            let batches = two(AcknowledgementBatch::default().with_acknowledge_types(two(1)));
            let topic = AcknowledgeTopic::default()
                .with_partitions(two(AcknowledgePartition::default().with_acknowledgement_batches(batches)));
            let request =
                ShareAcknowledgeRequest::default().with_member_id(Some(text())).with_topics(two(topic));
            encoded_as(api, ShareAcknowledgeV2::from(request), version)
        }
        ApiKey::DescribeShareGroupOffsets => {
            use describe_share_group_offsets_request::*;
            let topics = two(DescribeShareGroupOffsetsRequestTopic::default().with_partitions(two(3)));
            let groups = two(DescribeShareGroupOffsetsRequestGroup::default().with_topics(Some(topics)));
            encoded_as(
                api,
                DescribeShareOffsetsV1::from(DescribeShareGroupOffsetsRequest::default().with_groups(groups)),
                version,
            )
        }
        ApiKey::AlterShareGroupOffsets => {
            let topic = alter_share_group_offsets_request::AlterShareGroupOffsetsRequestTopic::default();
            encoded(
                AlterShareGroupOffsetsRequest::default()
                    .with_topics(two(topic.with_partitions(two(Default::default())))),
                version,
            )
        }
        ApiKey::DeleteShareGroupOffsets => {
            encoded(DeleteShareGroupOffsetsRequest::default().with_topics(two(Default::default())), version)
        }
        _ => transaction_sample(api, version),
    }
}

fn transaction_sample(api: ApiKey, version: i16) -> Sample {
    let id = TransactionalId(text());
    match api {
        ApiKey::AddPartitionsToTxn => {
            use add_partitions_to_txn_request::AddPartitionsToTxnTopic;
            let topic = AddPartitionsToTxnTopic::default().with_name(name()).with_partitions(two(3));
            encoded(AddPartitionsToTxnRequest::default().with_v3_and_below_topics(two(topic)), version)
        }
        ApiKey::AddOffsetsToTxn => {
            encoded(AddOffsetsToTxnRequest::default().with_transactional_id(id), version)
        }
        ApiKey::EndTxn => encoded(EndTxnRequest::default().with_transactional_id(id), version),
        ApiKey::TxnOffsetCommit => {
            use txn_offset_commit_request::{TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic};
            let partitions =
                two(TxnOffsetCommitRequestPartition::default().with_committed_metadata(Some(text())));
            let topic = TxnOffsetCommitRequestTopic::default().with_name(name()).with_partitions(partitions);
            encoded(TxnOffsetCommitRequest::default().with_topics(two(topic)), version)
        }
        ApiKey::WriteTxnMarkers => {
            use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
            let topic = WritableTxnMarkerTopic::default().with_name(name()).with_partition_indexes(two(1));
            let marker = WritableTxnMarker::default().with_topics(two(topic));
            encoded(WriteTxnMarkersRequest::default().with_markers(two(marker)), version)
        }
        ApiKey::UpdateFeatures => {
            let update = update_features_request::FeatureUpdateKey::default().with_feature(text());
            encoded(UpdateFeaturesRequest::default().with_feature_updates(two(update)), version)
        }
        ApiKey::DescribeTransactions => {
            encoded(DescribeTransactionsRequest::default().with_transactional_ids(two(id)), version)
        }
        ApiKey::ListTransactions => {
            let request = ListTransactionsRequest::default().with_state_filters(two(text()));
            encoded(request.with_producer_id_filters(two(ProducerId(1))), version)
        }
        ApiKey::DescribeLogDirs => {
            let topic = describe_log_dirs_request::DescribableLogDirTopic::default()
                .with_topic(name())
                .with_partitions(two(1));
            encoded(DescribeLogDirsRequest::default().with_topics(Some(two(topic))), version)
        }
        ApiKey::AlterReplicaLogDirs => {
            use alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic};
            let topic = AlterReplicaLogDirTopic::default().with_name(name()).with_partitions(two(1));
            let dir = AlterReplicaLogDir::default().with_path(text()).with_topics(two(topic));
            encoded(AlterReplicaLogDirsRequest::default().with_dirs(two(dir)), version)
        }
        ApiKey::SaslHandshake => encoded(SaslHandshakeRequest::default().with_mechanism(text()), version),
        ApiKey::SaslAuthenticate => {
            encoded(SaslAuthenticateRequest::default().with_auth_bytes("token".into()), version)
        }
        ApiKey::DescribeAcls => {
            encoded(DescribeAclsRequest::default().with_host_filter(Some(text())), version)
        }
        ApiKey::CreateAcls => {
            encoded(CreateAclsRequest::default().with_creations(two(Default::default())), version)
        }
        ApiKey::DeleteAcls => {
            encoded(DeleteAclsRequest::default().with_filters(two(Default::default())), version)
        }
        ApiKey::DescribeUserScramCredentials => encoded(
            DescribeUserScramCredentialsRequest::default().with_users(Some(two(Default::default()))),
            version,
        ),
        ApiKey::AlterUserScramCredentials => {
            let request = AlterUserScramCredentialsRequest::default().with_deletions(two(Default::default()));
            encoded(request.with_upsertions(two(Default::default())), version)
        }
        ApiKey::DescribeClientQuotas => {
            encoded(DescribeClientQuotasRequest::default().with_components(two(Default::default())), version)
        }
        ApiKey::AlterClientQuotas => {
            let entry =
                alter_client_quotas_request::EntryData::default().with_entity(two(Default::default()));
            encoded(
                AlterClientQuotasRequest::default()
                    .with_entries(two(entry.with_ops(two(Default::default())))),
                version,
            )
        }
        _ => panic!("{api:?} is served but has no sample"),
    }
}

fn fetch(version: i16) -> FetchRequest {
    let partition = FetchPartition::default()
        .with_replica_directory_id(Uuid::max())
        .with_high_watermark(5)
        .with_unknown_tagged_fields(unknown_tags());
    let forgotten = ForgottenTopic::default().with_topic(name()).with_partitions(two(3));
    FetchRequest::default()
        .with_topics(two(FetchTopic::default().with_topic(name()).with_partitions(two(partition))))
        .with_forgotten_topics_data(only_if(version >= 7, two(forgotten)))
        .with_rack_id(text())
        .with_cluster_id(Some(text()))
        .with_replica_state(only_if(version >= 15, ReplicaState::default().with_replica_epoch(4)))
}

/// The encoder refuses some fields at versions that lack them.
fn only_if<T: Default>(present: bool, value: T) -> T {
    if present { value } else { T::default() }
}

fn two<T: Clone>(element: T) -> Vec<T> {
    vec![element; 2]
}

fn text() -> StrBytes {
    "text".into()
}

fn name() -> TopicName {
    TopicName(text())
}

fn unknown_tags() -> BTreeMap<i32, Bytes> {
    BTreeMap::from([(200, Bytes::from_static(b"new"))])
}
