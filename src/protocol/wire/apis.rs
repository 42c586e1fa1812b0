//! The one table of served APIs: their versions and the layouts of their requests.
//!
//! To add one, write its row from the decoder in `kafka-protocol`, and a sample in `samples.rs`.

use kafka_protocol::messages::ApiKey;
use kafka_protocol::messages::api_versions_response::ApiVersion;

use super::layout::{
    BOOL, BYTES, FLOAT64, Field, FieldType, INT8, INT16, INT32, INT64, STRING, UUID, field, structs,
};

#[derive(Debug)]
pub struct Api {
    pub key: ApiKey,
    pub oldest: i16,
    pub newest: i16,
    advertised_oldest: i16,
    pub(super) request: &'static [Field],
}

const fn api(key: ApiKey, oldest: i16, newest: i16, request: &'static [Field]) -> Api {
    Api { key, oldest, newest, advertised_oldest: oldest, request }
}

impl Api {
    const fn advertised_from(self, advertised_oldest: i16) -> Self {
        Self { advertised_oldest, ..self }
    }
}

const PARTITIONS_OF_TOPIC: &[Field] =
    &[field("name", STRING), field("partition_indexes", FieldType::Array(&INT32))];

const ACKNOWLEDGED_TOPIC: &[Field] = &[
    field("topic_id", UUID),
    structs(
        "partitions",
        &[
            field("partition_index", INT32),
            structs(
                "acknowledgement_batches",
                &[
                    field("first_offset", INT64),
                    field("last_offset", INT64),
                    // One byte each, which would otherwise count as a whole element.
                    field("acknowledge_types", BYTES),
                ],
            ),
        ],
    ),
];

/// An ACL, or a filter for them.
const ACL: &[Field] = &[
    field("resource_type", INT8),
    field("resource_name", STRING),
    field("pattern_type", INT8),
    field("principal", STRING),
    field("host", STRING),
    field("operation", INT8),
    field("permission_type", INT8),
];

#[rustfmt::skip]
pub const APIS: &[Api] = &[
    // librdkafka turns compression off unless it sees version 0.
    api(ApiKey::Produce, 3, 13, &[
        field("transactional_id", STRING),
        field("acks", INT16),
        field("timeout_ms", INT32),
        structs("topic_data", &[
            field("name", STRING).until(12),
            field("topic_id", UUID).since(13),
            structs("partition_data", &[field("index", INT32), field("records", BYTES)]),
        ]),
    ]).advertised_from(0),
    api(ApiKey::Fetch, 4, 18, &[
        field("replica_id", INT32).until(14),
        field("max_wait_ms", INT32),
        field("min_bytes", INT32),
        field("max_bytes", INT32),
        field("isolation_level", INT8),
        field("session_id", INT32).since(7),
        field("session_epoch", INT32).since(7),
        structs("topics", &[
            field("topic", STRING).until(12),
            field("topic_id", UUID).since(13),
            structs("partitions", &[
                field("partition", INT32),
                field("current_leader_epoch", INT32).since(9),
                field("fetch_offset", INT64),
                field("last_fetched_epoch", INT32).since(12),
                field("log_start_offset", INT64).since(5),
                field("partition_max_bytes", INT32),
                field("replica_directory_id", UUID).since(17).tagged(0),
                field("high_watermark", INT64).since(18).tagged(1),
            ]),
        ]),
        structs("forgotten_topics_data", &[
            field("topic", STRING).until(12),
            field("topic_id", UUID).since(13),
            field("partitions", FieldType::Array(&INT32)),
        ]).since(7),
        field("rack_id", STRING).since(11),
        field("cluster_id", STRING).tagged(0),
        field("replica_state", FieldType::Struct(&[
            field("replica_id", INT32),
            field("replica_epoch", INT64),
        ])).since(15).tagged(1),
    ]),
    api(ApiKey::ListOffsets, 1, 11, &[
        field("replica_id", INT32),
        field("isolation_level", INT8).since(2),
        structs("topics", &[
            field("name", STRING),
            structs("partitions", &[
                field("partition_index", INT32),
                field("current_leader_epoch", INT32).since(4),
                field("timestamp", INT64),
            ]),
        ]),
        field("timeout_ms", INT32).since(10),
    ]),
    api(ApiKey::Metadata, 0, 13, &[
        structs("topics", &[field("topic_id", UUID).since(10), field("name", STRING)]),
        field("allow_auto_topic_creation", BOOL).since(4),
        field("include_cluster_authorized_operations", BOOL).since(8).until(10),
        field("include_topic_authorized_operations", BOOL).since(8),
    ]),
    api(ApiKey::FindCoordinator, 0, 6, &[
        field("key", STRING).until(3),
        field("key_type", INT8).since(1),
        field("coordinator_keys", FieldType::Array(&STRING)).since(4),
    ]),
    api(ApiKey::JoinGroup, 0, 9, &[
        field("group_id", STRING),
        field("session_timeout_ms", INT32),
        field("rebalance_timeout_ms", INT32).since(1),
        field("member_id", STRING),
        field("group_instance_id", STRING).since(5),
        field("protocol_type", STRING),
        structs("protocols", &[field("name", STRING), field("metadata", BYTES)]),
        field("reason", STRING).since(8),
    ]),
    api(ApiKey::SyncGroup, 0, 5, &[
        field("group_id", STRING),
        field("generation_id", INT32),
        field("member_id", STRING),
        field("group_instance_id", STRING).since(3),
        field("protocol_type", STRING).since(5),
        field("protocol_name", STRING).since(5),
        structs("assignments", &[field("member_id", STRING), field("assignment", BYTES)]),
    ]),
    api(ApiKey::Heartbeat, 0, 4, &[
        field("group_id", STRING),
        field("generation_id", INT32),
        field("member_id", STRING),
        field("group_instance_id", STRING).since(3),
    ]),
    api(ApiKey::LeaveGroup, 0, 5, &[
        field("group_id", STRING),
        field("member_id", STRING).until(2),
        structs("members", &[
            field("member_id", STRING),
            field("group_instance_id", STRING),
            field("reason", STRING).since(5),
        ]).since(3),
    ]),
    api(ApiKey::OffsetCommit, 2, 9, &[
        field("group_id", STRING),
        field("generation_id_or_member_epoch", INT32),
        field("member_id", STRING),
        field("group_instance_id", STRING).since(7),
        field("retention_time_ms", INT64).until(4),
        structs("topics", &[
            field("name", STRING),
            structs("partitions", &[
                field("partition_index", INT32),
                field("committed_offset", INT64),
                field("committed_leader_epoch", INT32).since(6),
                field("committed_metadata", STRING),
            ]),
        ]),
    ]),
    api(ApiKey::OffsetFetch, 1, 9, &[
        field("group_id", STRING).until(7),
        structs("topics", PARTITIONS_OF_TOPIC).until(7),
        structs("groups", &[
            field("group_id", STRING),
            field("member_id", STRING).since(9),
            field("member_epoch", INT32).since(9),
            structs("topics", PARTITIONS_OF_TOPIC),
        ]).since(8),
        field("require_stable", BOOL).since(7),
    ]),
    api(ApiKey::OffsetDelete, 0, 0, &[
        field("group_id", STRING),
        structs("topics", &[field("name", STRING), structs("partitions", &[field("partition_index", INT32)])]),
    ]),
    api(ApiKey::ListGroups, 0, 5, &[
        field("states_filter", FieldType::Array(&STRING)).since(4),
        field("types_filter", FieldType::Array(&STRING)).since(5),
    ]),
    api(ApiKey::DescribeGroups, 0, 6, &[
        field("groups", FieldType::Array(&STRING)),
        field("include_authorized_operations", BOOL).since(3),
    ]),
    api(ApiKey::ConsumerGroupHeartbeat, 0, 1, &[
        field("group_id", STRING),
        field("member_id", STRING),
        field("member_epoch", INT32),
        field("instance_id", STRING),
        field("rack_id", STRING),
        field("rebalance_timeout_ms", INT32),
        field("subscribed_topic_names", FieldType::Array(&STRING)),
        field("subscribed_topic_regex", STRING).since(1),
        field("server_assignor", STRING),
        structs("topic_partitions", &[field("topic_id", UUID), field("partitions", FieldType::Array(&INT32))]),
    ]),
    api(ApiKey::ConsumerGroupDescribe, 0, 1, &[
        field("group_ids", FieldType::Array(&STRING)),
        field("include_authorized_operations", BOOL),
    ]),
    api(ApiKey::ShareGroupHeartbeat, 1, 1, &[
        field("group_id", STRING),
        field("member_id", STRING),
        field("member_epoch", INT32),
        field("rack_id", STRING),
        field("subscribed_topic_names", FieldType::Array(&STRING)),
    ]),
    api(ApiKey::ShareGroupDescribe, 1, 1, &[
        field("group_ids", FieldType::Array(&STRING)),
        field("include_authorized_operations", BOOL),
    ]),
    api(ApiKey::ShareFetch, 1, 2, &[
        field("group_id", STRING),
        field("member_id", STRING),
        field("share_session_epoch", INT32),
        field("max_wait_ms", INT32),
        field("min_bytes", INT32),
        field("max_bytes", INT32),
        field("max_records", INT32),
        field("batch_size", INT32),
        field("share_acquire_mode", INT8).since(2),
        field("is_renew_ack", BOOL).since(2),
        structs("topics", ACKNOWLEDGED_TOPIC),
        structs("forgotten_topics_data", &[field("topic_id", UUID), field("partitions", FieldType::Array(&INT32))]),
    ]),
    api(ApiKey::ShareAcknowledge, 1, 2, &[
        field("group_id", STRING),
        field("member_id", STRING),
        field("share_session_epoch", INT32),
        field("is_renew_ack", BOOL).since(2),
        structs("topics", ACKNOWLEDGED_TOPIC),
    ]),
    api(ApiKey::DescribeShareGroupOffsets, 0, 1, &[
        structs("groups", &[field("group_id", STRING), structs("topics", PARTITIONS_OF_TOPIC)]),
    ]),
    api(ApiKey::AlterShareGroupOffsets, 0, 0, &[
        field("group_id", STRING),
        structs("topics", &[
            field("topic_name", STRING),
            structs("partitions", &[field("partition_index", INT32), field("start_offset", INT64)]),
        ]),
    ]),
    api(ApiKey::DeleteShareGroupOffsets, 0, 0, &[
        field("group_id", STRING),
        structs("topics", &[field("topic_name", STRING)]),
    ]),
    api(ApiKey::DeleteGroups, 0, 2, &[field("groups_names", FieldType::Array(&STRING))]),
    api(ApiKey::ApiVersions, 0, 4, &[
        field("client_software_name", STRING).since(3),
        field("client_software_version", STRING).since(3),
    ]),
    api(ApiKey::CreateTopics, 2, 7, &[
        structs("topics", &[
            field("name", STRING),
            field("num_partitions", INT32),
            field("replication_factor", INT16),
            structs("assignments", &[
                field("partition_index", INT32),
                field("broker_ids", FieldType::Array(&INT32)),
            ]),
            structs("configs", &[field("name", STRING), field("value", STRING)]),
        ]),
        field("timeout_ms", INT32),
        field("validate_only", BOOL),
    ]),
    api(ApiKey::DeleteTopics, 1, 6, &[
        structs("topics", &[field("name", STRING), field("topic_id", UUID)]).since(6),
        field("topic_names", FieldType::Array(&STRING)).until(5),
        field("timeout_ms", INT32),
    ]),
    api(ApiKey::InitProducerId, 0, 5, &[
        field("transactional_id", STRING),
        field("transaction_timeout_ms", INT32),
        field("producer_id", INT64).since(3),
        field("producer_epoch", INT16).since(3),
    ]),
    // Later versions are only for Kafka's brokers.
    api(ApiKey::AddPartitionsToTxn, 0, 3, &[
        field("transactional_id", STRING),
        field("producer_id", INT64),
        field("producer_epoch", INT16),
        structs("topics", PARTITIONS_OF_TOPIC),
    ]),
    api(ApiKey::EndTxn, 0, 5, &[
        field("transactional_id", STRING),
        field("producer_id", INT64),
        field("producer_epoch", INT16),
        field("committed", BOOL),
    ]),
    api(ApiKey::TxnOffsetCommit, 0, 5, &[
        field("transactional_id", STRING),
        field("group_id", STRING),
        field("producer_id", INT64),
        field("producer_epoch", INT16),
        field("generation_id", INT32).since(3),
        field("member_id", STRING).since(3),
        field("group_instance_id", STRING).since(3),
        structs("topics", &[
            field("name", STRING),
            structs("partitions", &[
                field("partition_index", INT32),
                field("committed_offset", INT64),
                field("committed_leader_epoch", INT32).since(2),
                field("committed_metadata", STRING),
            ]),
        ]),
    ]),
    api(ApiKey::AddOffsetsToTxn, 0, 4, &[
        field("transactional_id", STRING),
        field("producer_id", INT64),
        field("producer_epoch", INT16),
        field("group_id", STRING),
    ]),
    api(ApiKey::WriteTxnMarkers, 1, 1, &[
        structs("markers", &[
            field("producer_id", INT64),
            field("producer_epoch", INT16),
            field("transaction_result", BOOL),
            structs("topics", PARTITIONS_OF_TOPIC),
            field("coordinator_epoch", INT32),
        ]),
    ]),
    api(ApiKey::DescribeTransactions, 0, 0, &[field("transactional_ids", FieldType::Array(&STRING))]),
    api(ApiKey::ListTransactions, 0, 2, &[
        field("state_filters", FieldType::Array(&STRING)),
        field("producer_id_filters", FieldType::Array(&INT64)),
        field("duration_filter", INT64).since(1),
        field("transactional_id_pattern", STRING).since(2),
    ]),
    api(ApiKey::CreatePartitions, 0, 3, &[
        structs("topics", &[
            field("name", STRING),
            field("count", INT32),
            structs("assignments", &[field("broker_ids", FieldType::Array(&INT32))]),
        ]),
        field("timeout_ms", INT32),
        field("validate_only", BOOL),
    ]),
    api(ApiKey::DeleteRecords, 0, 2, &[
        structs("topics", &[
            field("name", STRING),
            structs("partitions", &[field("partition_index", INT32), field("offset", INT64)]),
        ]),
        field("timeout_ms", INT32),
    ]),
    api(ApiKey::DescribeConfigs, 1, 4, &[
        structs("resources", &[
            field("resource_type", INT8),
            field("resource_name", STRING),
            field("configuration_keys", FieldType::Array(&STRING)),
        ]),
        field("include_synonyms", BOOL),
        field("include_documentation", BOOL).since(3),
    ]),
    api(ApiKey::AlterConfigs, 0, 2, &[
        structs("resources", &[
            field("resource_type", INT8),
            field("resource_name", STRING),
            structs("configs", &[field("name", STRING), field("value", STRING)]),
        ]),
        field("validate_only", BOOL),
    ]),
    api(ApiKey::IncrementalAlterConfigs, 0, 1, &[
        structs("resources", &[
            field("resource_type", INT8),
            field("resource_name", STRING),
            structs("configs", &[field("name", STRING), field("config_operation", INT8), field("value", STRING)]),
        ]),
        field("validate_only", BOOL),
    ]),
    api(ApiKey::OffsetForLeaderEpoch, 2, 4, &[
        field("replica_id", INT32).since(3),
        structs("topics", &[
            field("topic", STRING),
            structs("partitions", &[
                field("partition", INT32),
                field("current_leader_epoch", INT32),
                field("leader_epoch", INT32),
            ]),
        ]),
    ]),
    api(ApiKey::DescribeProducers, 0, 0, &[structs("topics", PARTITIONS_OF_TOPIC)]),
    api(ApiKey::DescribeTopicPartitions, 0, 0, &[
        structs("topics", &[field("name", STRING)]),
        field("response_partition_limit", INT32),
        field("cursor", FieldType::NullableStruct(&[field("topic_name", STRING), field("partition_index", INT32)])),
    ]),
    api(ApiKey::ListConfigResources, 0, 1, &[field("resource_types", FieldType::Array(&INT8)).since(1)]),
    api(ApiKey::DescribeCluster, 0, 2, &[
        field("include_cluster_authorized_operations", BOOL),
        field("endpoint_type", INT8).since(1),
        field("include_fenced_brokers", BOOL).since(2),
    ]),
    api(ApiKey::UpdateFeatures, 0, 2, &[
        field("timeout_ms", INT32),
        structs("feature_updates", &[
            field("feature", STRING),
            field("max_version_level", INT16),
            field("allow_downgrade", BOOL).until(0),
            field("upgrade_type", INT8).since(1),
        ]),
        field("validate_only", BOOL).since(1),
    ]),
    api(ApiKey::ElectLeaders, 0, 2, &[
        field("election_type", INT8).since(1),
        structs("topic_partitions", &[field("topic", STRING), field("partitions", FieldType::Array(&INT32))]),
        field("timeout_ms", INT32),
    ]),
    api(ApiKey::AlterPartitionReassignments, 0, 1, &[
        field("timeout_ms", INT32),
        field("allow_replication_factor_change", BOOL).since(1),
        structs("topics", &[
            field("name", STRING),
            structs("partitions", &[field("partition_index", INT32), field("replicas", FieldType::Array(&INT32))]),
        ]),
    ]),
    api(ApiKey::ListPartitionReassignments, 0, 0, &[
        field("timeout_ms", INT32),
        structs("topics", PARTITIONS_OF_TOPIC),
    ]),
    api(ApiKey::DescribeQuorum, 0, 2, &[
        structs("topics", &[
            field("topic_name", STRING),
            structs("partitions", &[field("partition_index", INT32)]),
        ]),
    ]),
    api(ApiKey::AddRaftVoter, 0, 0, &[
        field("cluster_id", STRING),
        field("timeout_ms", INT32),
        field("voter_id", INT32),
        field("voter_directory_id", UUID),
        structs("listeners", &[field("name", STRING), field("host", STRING), field("port", INT16)]),
    ]),
    api(ApiKey::RemoveRaftVoter, 0, 0, &[
        field("cluster_id", STRING),
        field("voter_id", INT32),
        field("voter_directory_id", UUID),
    ]),
    api(ApiKey::DescribeLogDirs, 1, 4, &[structs("topics", PARTITIONS_OF_TOPIC)]),
    api(ApiKey::AlterReplicaLogDirs, 1, 2, &[
        structs("dirs", &[field("path", STRING), structs("topics", PARTITIONS_OF_TOPIC)]),
    ]),
    api(ApiKey::SaslHandshake, 0, 1, &[field("mechanism", STRING)]),
    api(ApiKey::SaslAuthenticate, 0, 2, &[field("auth_bytes", BYTES)]),
    api(ApiKey::DescribeAcls, 1, 3, ACL),
    api(ApiKey::CreateAcls, 1, 3, &[structs("creations", ACL)]),
    api(ApiKey::DeleteAcls, 1, 3, &[structs("filters", ACL)]),
    api(ApiKey::DescribeUserScramCredentials, 0, 0, &[structs("users", &[field("name", STRING)])]),
    api(ApiKey::AlterUserScramCredentials, 0, 0, &[
        structs("deletions", &[field("name", STRING), field("mechanism", INT8)]),
        structs("upsertions", &[
            field("name", STRING),
            field("mechanism", INT8),
            field("iterations", INT32),
            field("salt", BYTES),
            field("salted_password", BYTES),
        ]),
    ]),
    api(ApiKey::DescribeClientQuotas, 0, 1, &[
        structs("components", &[field("entity_type", STRING), field("match_type", INT8), field("match", STRING)]),
        field("strict", BOOL),
    ]),
    api(ApiKey::AlterClientQuotas, 0, 1, &[
        structs("entries", &[
            structs("entity", &[field("entity_type", STRING), field("entity_name", STRING)]),
            structs("ops", &[field("key", STRING), field("value", FLOAT64), field("remove", BOOL)]),
        ]),
        field("validate_only", BOOL),
    ]),
];

/// The list for an ApiVersions response.
pub fn advertised_versions() -> Vec<ApiVersion> {
    let entry = |api: &Api| {
        ApiVersion::default()
            .with_api_key(api.key as i16)
            .with_min_version(api.advertised_oldest)
            .with_max_version(api.newest)
    };
    APIS.iter().map(entry).collect()
}
