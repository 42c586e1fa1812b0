//! The layouts of the responses that the client reads, so that the length guard can check them as it does
//! requests.

use kafka_protocol::messages::ApiKey;

use super::WireError;
use super::guard::LengthGuard;
use super::layout::{
    BOOL, BYTES, FLOAT64, Field, FieldType, INT8, INT16, INT32, INT64, STRING, UUID, field, structs,
};

const LEADER: FieldType = FieldType::Struct(&[field("leader_id", INT32), field("leader_epoch", INT32)]);
const ENDPOINTS: &[Field] =
    &[field("node_id", INT32), field("host", STRING), field("port", INT32), field("rack", STRING)];
const ERROR_ONLY: &[Field] =
    &[field("throttle_time_ms", INT32), field("error_code", INT16), field("error_message", STRING)];
const QUOTA_ENTITY: &[Field] = &[field("entity_type", STRING), field("entity_name", STRING)];
const QUORUM_MEMBER: &[Field] = &[
    field("replica_id", INT32),
    field("replica_directory_id", UUID).since(2),
    field("log_end_offset", INT64),
    field("last_fetch_timestamp", INT64).since(1),
    field("last_caught_up_timestamp", INT64).since(1),
];
const ASSIGNMENT: FieldType = FieldType::Struct(&[structs(
    "topic_partitions",
    &[field("topic_id", UUID), field("topic_name", STRING), field("partitions", FieldType::Array(&INT32))],
)]);
const GROUP_HEARTBEAT: &[Field] = &[
    field("throttle_time_ms", INT32),
    field("error_code", INT16),
    field("error_message", STRING),
    field("member_id", STRING),
    field("member_epoch", INT32),
    field("heartbeat_interval_ms", INT32),
    field(
        "assignment",
        FieldType::NullableStruct(&[structs(
            "topic_partitions",
            &[field("topic_id", UUID), field("partitions", FieldType::Array(&INT32))],
        )]),
    ),
];
const ERRORS_OF_TOPIC: &[Field] = &[
    field("name", STRING),
    structs("partitions", &[field("partition_index", INT32), field("error_code", INT16)]),
];
const OFFSETS_OF_TOPIC: &[Field] = &[
    field("name", STRING),
    structs(
        "partitions",
        &[
            field("partition_index", INT32),
            field("committed_offset", INT64),
            field("committed_leader_epoch", INT32).since(5),
            field("metadata", STRING),
            field("error_code", INT16),
        ],
    ),
];

#[rustfmt::skip]
const RESPONSES: &[(ApiKey, &[Field])] = &[
    (ApiKey::Produce, &[
        structs("responses", &[
            field("name", STRING).until(12),
            field("topic_id", UUID).since(13),
            structs("partition_responses", &[
                field("index", INT32),
                field("error_code", INT16),
                field("base_offset", INT64),
                field("log_append_time_ms", INT64),
                field("log_start_offset", INT64).since(5),
                structs("record_errors", &[field("batch_index", INT32), field("message", STRING)]).since(8),
                field("error_message", STRING).since(8),
                field("current_leader", LEADER).since(10).tagged(0),
            ]),
        ]),
        field("throttle_time_ms", INT32),
        structs("node_endpoints", ENDPOINTS).since(10).tagged(0),
    ]),
    (ApiKey::Fetch, &[
        field("throttle_time_ms", INT32),
        field("error_code", INT16).since(7),
        field("session_id", INT32).since(7),
        structs("responses", &[
            field("topic", STRING).until(12),
            field("topic_id", UUID).since(13),
            structs("partitions", &[
                field("partition_index", INT32),
                field("error_code", INT16),
                field("high_watermark", INT64),
                field("last_stable_offset", INT64),
                field("log_start_offset", INT64).since(5),
                structs("aborted_transactions", &[field("producer_id", INT64), field("first_offset", INT64)]),
                field("preferred_read_replica", INT32).since(11),
                field("records", BYTES),
                field("diverging_epoch", FieldType::Struct(&[field("epoch", INT32), field("end_offset", INT64)])).tagged(0),
                field("current_leader", LEADER).tagged(1),
                field("snapshot_id", FieldType::Struct(&[field("end_offset", INT64), field("epoch", INT32)])).tagged(2),
            ]),
        ]),
        structs("node_endpoints", ENDPOINTS).since(16).tagged(0),
    ]),
    (ApiKey::ListOffsets, &[
        field("throttle_time_ms", INT32).since(2),
        structs("topics", &[
            field("name", STRING),
            structs("partitions", &[
                field("partition_index", INT32),
                field("error_code", INT16),
                field("timestamp", INT64),
                field("offset", INT64),
                field("leader_epoch", INT32).since(4),
            ]),
        ]),
    ]),
    (ApiKey::Metadata, &[
        field("throttle_time_ms", INT32).since(3),
        structs("brokers", &[
            field("node_id", INT32),
            field("host", STRING),
            field("port", INT32),
            field("rack", STRING).since(1),
        ]),
        field("cluster_id", STRING).since(2),
        field("controller_id", INT32).since(1),
        structs("topics", &[
            field("error_code", INT16),
            field("name", STRING),
            field("topic_id", UUID).since(10),
            field("is_internal", BOOL).since(1),
            structs("partitions", &[
                field("error_code", INT16),
                field("partition_index", INT32),
                field("leader_id", INT32),
                field("leader_epoch", INT32).since(7),
                field("replica_nodes", FieldType::Array(&INT32)),
                field("isr_nodes", FieldType::Array(&INT32)),
                field("offline_replicas", FieldType::Array(&INT32)).since(5),
            ]),
            field("topic_authorized_operations", INT32).since(8),
        ]),
        field("cluster_authorized_operations", INT32).since(8).until(10),
        field("error_code", INT16).since(13),
    ]),
    (ApiKey::FindCoordinator, &[
        field("throttle_time_ms", INT32).since(1),
        field("error_code", INT16).until(3),
        field("error_message", STRING).since(1).until(3),
        field("node_id", INT32).until(3),
        field("host", STRING).until(3),
        field("port", INT32).until(3),
        structs("coordinators", &[
            field("key", STRING),
            field("node_id", INT32),
            field("host", STRING),
            field("port", INT32),
            field("error_code", INT16),
            field("error_message", STRING),
        ]).since(4),
    ]),
    (ApiKey::JoinGroup, &[
        field("throttle_time_ms", INT32).since(2),
        field("error_code", INT16),
        field("generation_id", INT32),
        field("protocol_type", STRING).since(7),
        field("protocol_name", STRING),
        field("leader", STRING),
        field("skip_assignment", BOOL).since(9),
        field("member_id", STRING),
        structs("members", &[
            field("member_id", STRING),
            field("group_instance_id", STRING).since(5),
            field("metadata", BYTES),
        ]),
    ]),
    (ApiKey::SyncGroup, &[
        field("throttle_time_ms", INT32).since(1),
        field("error_code", INT16),
        field("protocol_type", STRING).since(5),
        field("protocol_name", STRING).since(5),
        field("assignment", BYTES),
    ]),
    (ApiKey::Heartbeat, &[field("throttle_time_ms", INT32).since(1), field("error_code", INT16)]),
    (ApiKey::LeaveGroup, &[
        field("throttle_time_ms", INT32).since(1),
        field("error_code", INT16),
        structs("members", &[
            field("member_id", STRING),
            field("group_instance_id", STRING),
            field("error_code", INT16),
        ]).since(3),
    ]),
    (ApiKey::OffsetCommit, &[field("throttle_time_ms", INT32).since(3), structs("topics", ERRORS_OF_TOPIC)]),
    (ApiKey::OffsetFetch, &[
        field("throttle_time_ms", INT32).since(3),
        structs("topics", OFFSETS_OF_TOPIC).until(7),
        field("error_code", INT16).since(2).until(7),
        structs("groups", &[
            field("group_id", STRING),
            structs("topics", OFFSETS_OF_TOPIC),
            field("error_code", INT16),
        ]).since(8),
    ]),
    (ApiKey::OffsetDelete, &[
        field("error_code", INT16),
        field("throttle_time_ms", INT32),
        structs("topics", ERRORS_OF_TOPIC),
    ]),
    (ApiKey::ListGroups, &[
        field("throttle_time_ms", INT32).since(1),
        field("error_code", INT16),
        structs("groups", &[
            field("group_id", STRING),
            field("protocol_type", STRING),
            field("group_state", STRING).since(4),
            field("group_type", STRING).since(5),
        ]),
    ]),
    (ApiKey::DescribeGroups, &[
        field("throttle_time_ms", INT32).since(1),
        structs("groups", &[
            field("error_code", INT16),
            field("error_message", STRING).since(6),
            field("group_id", STRING),
            field("group_state", STRING),
            field("protocol_type", STRING),
            field("protocol_data", STRING),
            structs("members", &[
                field("member_id", STRING),
                field("group_instance_id", STRING).since(4),
                field("client_id", STRING),
                field("client_host", STRING),
                field("member_metadata", BYTES),
                field("member_assignment", BYTES),
            ]),
            field("authorized_operations", INT32).since(3),
        ]),
    ]),
    (ApiKey::ConsumerGroupHeartbeat, GROUP_HEARTBEAT),
    (ApiKey::ShareGroupHeartbeat, GROUP_HEARTBEAT),
    (ApiKey::ShareGroupDescribe, &[
        field("throttle_time_ms", INT32),
        structs("groups", &[
            field("error_code", INT16),
            field("error_message", STRING),
            field("group_id", STRING),
            field("group_state", STRING),
            field("group_epoch", INT32),
            field("assignment_epoch", INT32),
            field("assignor_name", STRING),
            structs("members", &[
                field("member_id", STRING),
                field("rack_id", STRING),
                field("member_epoch", INT32),
                field("client_id", STRING),
                field("client_host", STRING),
                field("subscribed_topic_names", FieldType::Array(&STRING)),
                field("assignment", ASSIGNMENT),
            ]),
            field("authorized_operations", INT32),
        ]),
    ]),
    (ApiKey::ShareFetch, &[
        field("throttle_time_ms", INT32),
        field("error_code", INT16),
        field("error_message", STRING),
        field("acquisition_lock_timeout_ms", INT32),
        structs("responses", &[
            field("topic_id", UUID),
            structs("partitions", &[
                field("partition_index", INT32),
                field("error_code", INT16),
                field("error_message", STRING),
                field("acknowledge_error_code", INT16),
                field("acknowledge_error_message", STRING),
                field("current_leader", LEADER),
                field("records", BYTES),
                structs("acquired_records", &[
                    field("first_offset", INT64),
                    field("last_offset", INT64),
                    field("delivery_count", INT16),
                ]),
            ]),
        ]),
        structs("node_endpoints", ENDPOINTS),
    ]),
    (ApiKey::DescribeShareGroupOffsets, &[
        field("throttle_time_ms", INT32),
        structs("groups", &[
            field("group_id", STRING),
            structs("topics", &[
                field("topic_name", STRING),
                field("topic_id", UUID),
                structs("partitions", &[
                    field("partition_index", INT32),
                    field("start_offset", INT64),
                    field("leader_epoch", INT32),
                    field("error_code", INT16),
                    field("error_message", STRING),
                ]),
            ]),
            field("error_code", INT16),
            field("error_message", STRING),
        ]),
    ]),
    (ApiKey::DeleteShareGroupOffsets, &[
        field("throttle_time_ms", INT32),
        field("error_code", INT16),
        field("error_message", STRING),
        structs("responses", &[
            field("topic_name", STRING),
            field("topic_id", UUID),
            field("error_code", INT16),
            field("error_message", STRING),
        ]),
    ]),
    (ApiKey::AlterShareGroupOffsets, &[
        field("throttle_time_ms", INT32),
        field("error_code", INT16),
        field("error_message", STRING),
        structs("responses", &[
            field("topic_name", STRING),
            field("topic_id", UUID),
            structs("partitions", &[
                field("partition_index", INT32),
                field("error_code", INT16),
                field("error_message", STRING),
            ]),
        ]),
    ]),
    (ApiKey::ConsumerGroupDescribe, &[
        field("throttle_time_ms", INT32),
        structs("groups", &[
            field("error_code", INT16),
            field("error_message", STRING),
            field("group_id", STRING),
            field("group_state", STRING),
            field("group_epoch", INT32),
            field("assignment_epoch", INT32),
            field("assignor_name", STRING),
            structs("members", &[
                field("member_id", STRING),
                field("instance_id", STRING),
                field("rack_id", STRING),
                field("member_epoch", INT32),
                field("client_id", STRING),
                field("client_host", STRING),
                field("subscribed_topic_names", FieldType::Array(&STRING)),
                field("subscribed_topic_regex", STRING),
                field("assignment", ASSIGNMENT),
                field("target_assignment", ASSIGNMENT),
                field("member_type", INT8).since(1),
            ]),
            field("authorized_operations", INT32),
        ]),
    ]),
    (ApiKey::ElectLeaders, &[
        field("throttle_time_ms", INT32),
        field("error_code", INT16).since(1),
        structs("replica_election_results", &[
            field("topic", STRING),
            structs("partition_result", &[field("partition_id", INT32), field("error_code", INT16), field("error_message", STRING)]),
        ]),
    ]),
    (ApiKey::DeleteGroups, &[
        field("throttle_time_ms", INT32),
        structs("results", &[field("group_id", STRING), field("error_code", INT16)]),
    ]),
    (ApiKey::ApiVersions, &[
        field("error_code", INT16),
        structs("api_keys", &[field("api_key", INT16), field("min_version", INT16), field("max_version", INT16)]),
        field("throttle_time_ms", INT32).since(1),
        structs("supported_features", &[field("name", STRING), field("min", INT16), field("max", INT16)]).tagged(0),
        field("finalized_features_epoch", INT64).tagged(1),
        structs("finalized_features", &[field("name", STRING), field("max", INT16), field("min", INT16)]).tagged(2),
        field("zk_migration_ready", BOOL).tagged(3),
    ]),
    (ApiKey::CreateTopics, &[
        field("throttle_time_ms", INT32),
        structs("topics", &[
            field("name", STRING),
            field("topic_id", UUID).since(7),
            field("error_code", INT16),
            field("error_message", STRING),
            field("num_partitions", INT32).since(5),
            field("replication_factor", INT16).since(5),
            structs("configs", &[
                field("name", STRING),
                field("value", STRING),
                field("read_only", BOOL),
                field("config_source", INT8),
                field("is_sensitive", BOOL),
            ]).since(5),
            field("topic_config_error_code", INT16).tagged(0),
        ]),
    ]),
    (ApiKey::CreatePartitions, &[
        field("throttle_time_ms", INT32),
        structs("results", &[field("name", STRING), field("error_code", INT16), field("error_message", STRING)]),
    ]),
    (ApiKey::DeleteTopics, &[
        field("throttle_time_ms", INT32),
        structs("responses", &[
            field("name", STRING),
            field("topic_id", UUID).since(6),
            field("error_code", INT16),
            field("error_message", STRING).since(5),
        ]),
    ]),
    (ApiKey::DescribeConfigs, &[
        field("throttle_time_ms", INT32),
        structs("results", &[
            field("error_code", INT16),
            field("error_message", STRING),
            field("resource_type", INT8),
            field("resource_name", STRING),
            structs("configs", &[
                field("name", STRING),
                field("value", STRING),
                field("read_only", BOOL),
                field("config_source", INT8),
                field("is_sensitive", BOOL),
                structs("synonyms", &[field("name", STRING), field("value", STRING), field("source", INT8)]),
                field("config_type", INT8).since(3),
                field("documentation", STRING).since(3),
            ]),
        ]),
    ]),
    (ApiKey::InitProducerId, &[
        field("throttle_time_ms", INT32),
        field("error_code", INT16),
        field("producer_id", INT64),
        field("producer_epoch", INT16),
    ]),
    (ApiKey::IncrementalAlterConfigs, &[
        field("throttle_time_ms", INT32),
        structs("responses", &[
            field("error_code", INT16),
            field("error_message", STRING),
            field("resource_type", INT8),
            field("resource_name", STRING),
        ]),
    ]),
    (ApiKey::DescribeCluster, &[
        field("throttle_time_ms", INT32),
        field("error_code", INT16),
        field("error_message", STRING),
        field("endpoint_type", INT8).since(1),
        field("cluster_id", STRING),
        field("controller_id", INT32),
        structs("brokers", &[
            field("broker_id", INT32),
            field("host", STRING),
            field("port", INT32),
            field("rack", STRING),
            field("is_fenced", BOOL).since(2),
        ]),
        field("cluster_authorized_operations", INT32),
    ]),
    (ApiKey::AlterPartitionReassignments, &[
        field("throttle_time_ms", INT32),
        field("allow_replication_factor_change", BOOL).since(1),
        field("error_code", INT16),
        field("error_message", STRING),
        structs("responses", &[
            field("name", STRING),
            structs("partitions", &[
                field("partition_index", INT32),
                field("error_code", INT16),
                field("error_message", STRING),
            ]),
        ]),
    ]),
    (ApiKey::ListPartitionReassignments, &[
        field("throttle_time_ms", INT32),
        field("error_code", INT16),
        field("error_message", STRING),
        structs("topics", &[
            field("name", STRING),
            structs("partitions", &[
                field("partition_index", INT32),
                field("replicas", FieldType::Array(&INT32)),
                field("adding_replicas", FieldType::Array(&INT32)),
                field("removing_replicas", FieldType::Array(&INT32)),
            ]),
        ]),
    ]),
    (ApiKey::DescribeLogDirs, &[
        field("throttle_time_ms", INT32),
        field("error_code", INT16).since(3),
        structs("results", &[
            field("error_code", INT16),
            field("log_dir", STRING),
            structs("topics", &[
                field("name", STRING),
                structs("partitions", &[
                    field("partition_index", INT32),
                    field("partition_size", INT64),
                    field("offset_lag", INT64),
                    field("is_future_key", BOOL),
                ]),
            ]),
            field("total_bytes", INT64).since(4),
            field("usable_bytes", INT64).since(4),
        ]),
    ]),
    (ApiKey::DescribeQuorum, &[
        field("error_code", INT16),
        field("error_message", STRING).since(2),
        structs("topics", &[
            field("topic_name", STRING),
            structs("partitions", &[
                field("partition_index", INT32),
                field("error_code", INT16),
                field("error_message", STRING).since(2),
                field("leader_id", INT32),
                field("leader_epoch", INT32),
                field("high_watermark", INT64),
                structs("current_voters", QUORUM_MEMBER),
                structs("observers", QUORUM_MEMBER),
            ]),
        ]),
        structs("nodes", &[
            field("node_id", INT32),
            structs("listeners", &[field("name", STRING), field("host", STRING), field("port", INT16)]),
        ]).since(2),
    ]),
    (ApiKey::AddRaftVoter, ERROR_ONLY),
    (ApiKey::RemoveRaftVoter, ERROR_ONLY),
    (ApiKey::SaslHandshake, &[field("error_code", INT16), field("mechanisms", FieldType::Array(&STRING))]),
    (ApiKey::SaslAuthenticate, &[
        field("error_code", INT16),
        field("error_message", STRING),
        field("auth_bytes", BYTES),
        field("session_lifetime_ms", INT64).since(1),
    ]),
    (ApiKey::DescribeAcls, &[
        field("throttle_time_ms", INT32),
        field("error_code", INT16),
        field("error_message", STRING),
        structs("resources", &[
            field("resource_type", INT8),
            field("resource_name", STRING),
            field("pattern_type", INT8),
            structs("acls", &[
                field("principal", STRING),
                field("host", STRING),
                field("operation", INT8),
                field("permission_type", INT8),
            ]),
        ]),
    ]),
    (ApiKey::CreateAcls, &[
        field("throttle_time_ms", INT32),
        structs("results", &[field("error_code", INT16), field("error_message", STRING)]),
    ]),
    (ApiKey::DeleteAcls, &[
        field("throttle_time_ms", INT32),
        structs("filter_results", &[
            field("error_code", INT16),
            field("error_message", STRING),
            structs("matching_acls", &[
                field("error_code", INT16),
                field("error_message", STRING),
                field("resource_type", INT8),
                field("resource_name", STRING),
                field("pattern_type", INT8),
                field("principal", STRING),
                field("host", STRING),
                field("operation", INT8),
                field("permission_type", INT8),
            ]),
        ]),
    ]),
    (ApiKey::DescribeUserScramCredentials, &[
        field("throttle_time_ms", INT32),
        field("error_code", INT16),
        field("error_message", STRING),
        structs("results", &[
            field("user", STRING),
            field("error_code", INT16),
            field("error_message", STRING),
            structs("credential_infos", &[field("mechanism", INT8), field("iterations", INT32)]),
        ]),
    ]),
    (ApiKey::AlterUserScramCredentials, &[
        field("throttle_time_ms", INT32),
        structs("results", &[field("user", STRING), field("error_code", INT16), field("error_message", STRING)]),
    ]),
    (ApiKey::DeleteRecords, &[
        field("throttle_time_ms", INT32),
        structs("topics", &[
            field("name", STRING),
            structs("partitions", &[
                field("partition_index", INT32),
                field("low_watermark", INT64),
                field("error_code", INT16),
            ]),
        ]),
    ]),
    (ApiKey::DescribeClientQuotas, &[
        field("throttle_time_ms", INT32),
        field("error_code", INT16),
        field("error_message", STRING),
        structs("entries", &[
            structs("entity", QUOTA_ENTITY),
            structs("values", &[field("key", STRING), field("value", FLOAT64)]),
        ]),
    ]),
    (ApiKey::AlterClientQuotas, &[
        field("throttle_time_ms", INT32),
        structs("entries", &[
            field("error_code", INT16),
            field("error_message", STRING),
            structs("entity", QUOTA_ENTITY),
        ]),
    ]),
];

/// After this, decoding `body` allocates only for elements that are there. An API without a layout is refused.
pub fn check_response(key: i16, version: i16, body: &[u8]) -> Result<(), WireError> {
    let api = ApiKey::try_from(key).map_err(|()| WireError::UnknownApi(key))?;
    let (_, layout) = RESPONSES.iter().find(|(known, _)| *known == api).ok_or(WireError::UnservedApi(api))?;
    LengthGuard::response(api, version, body, layout)
}
