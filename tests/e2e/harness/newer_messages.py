"""Descriptions of the messages that kafka-python lacks, in the form of those that it has."""


def field(name, kind, fields=None, since=0, nullable=False, default=None, tag=None):
    spec = {"name": name, "type": kind, "versions": f"{since}+"}
    spec |= {"fields": fields} if fields else {}
    spec |= {"nullableVersions": "0+", "default": "null"} if nullable else {}
    spec |= {} if tag is None else {"tag": tag}
    return spec | ({} if default is None else {"default": default})


def by_topic(name, identity, *partition):
    """An array of topics, each with an array of partitions."""
    partitions = field("partitions", "[]Partition", [field("partition_index", "int32"), *partition])
    return field(name, "[]Topic", [*identity, partitions])


def flexible(key, *fields):
    return {"apiKey": key, "flexibleVersions": "0+", "fields": fields}


THROTTLE = field("throttle_time_ms", "int32")
ERROR = [field("error_code", "int16"), field("error_message", "string", nullable=True)]
BY_ID = [field("topic_id", "uuid"), field("partitions", "[]int32")]
NAMED = [field("topic_partitions", "[]Topic", [BY_ID[0], field("topic_name", "string"), BY_ID[1]])]
PLACE = [field("instance_id", "string", nullable=True), field("rack_id", "string", nullable=True)]
DESCRIBED_MEMBER = [
    field("member_id", "string"),
    *PLACE,
    field("member_epoch", "int32"),
    field("client_id", "string"),
    field("client_host", "string"),
    field("subscribed_topic_names", "[]string"),
    field("subscribed_topic_regex", "string", nullable=True),
    field("assignment", "Assignment", NAMED),
    field("target_assignment", "Assignment", NAMED),
    field("member_type", "int8", since=1),
]
DESCRIBED_WORKER = [
    field("member_id", "string"),
    field("rack_id", "string", nullable=True),
    field("member_epoch", "int32"),
    field("client_id", "string"),
    field("client_host", "string"),
    field("subscribed_topic_names", "[]string"),
    field("assignment", "Assignment", NAMED),
]
DESCRIBE_REQUEST = [field("group_ids", "[]string"), field("include_authorized_operations", "bool")]
HEARTBEAT_RESPONSE = [
    THROTTLE,
    *ERROR,
    field("member_id", "string", nullable=True),
    field("member_epoch", "int32"),
    field("heartbeat_interval_ms", "int32"),
    field("assignment", "Assignment", [field("topic_partitions", "[]Topic", BY_ID)], nullable=True),
]
GROUP_ID, TOPIC_ID, TOPIC_NAME = field("group_id", "string"), BY_ID[0], field("topic_name", "string")
SHARE_SESSION = [
    field("group_id", "string", nullable=True),
    field("member_id", "string", nullable=True),
    field("share_session_epoch", "int32"),
]
OFFSET_RANGE = [field("first_offset", "int64"), field("last_offset", "int64")]
ACKNOWLEDGEMENTS = [
    field("is_renew_ack", "bool", since=2),
    by_topic(
        "topics",
        [TOPIC_ID],
        field("acknowledgement_batches", "[]Batch", [*OFFSET_RANGE, field("acknowledge_types", "[]int8")]),
    ),
]
LEADER = field("current_leader", "Leader", [field("leader_id", "int32"), field("leader_epoch", "int32")])
ENDPOINTS = field(
    "node_endpoints",
    "[]Endpoint",
    [
        field("node_id", "int32"),
        field("host", "string"),
        field("port", "int32"),
        field("rack", "string", nullable=True),
    ],
)
SHARE_POSITIONS = by_topic(
    "topics",
    [TOPIC_NAME, TOPIC_ID],
    field("start_offset", "int64"),
    field("leader_epoch", "int32"),
    field("lag", "int64", since=1),
    *ERROR,
    # ringlane's own.
    field("backlog", "json", tag=1000),
)


def described_groups(member):
    group = [
        *ERROR,
        GROUP_ID,
        field("group_state", "string"),
        field("group_epoch", "int32"),
        field("assignment_epoch", "int32"),
        field("assignor_name", "string"),
        field("members", "[]Member", member),
        field("authorized_operations", "int32"),
    ]
    return field("groups", "[]Group", group)


NEWER_MESSAGES = {
    "ConsumerGroupHeartbeatRequest": flexible(
        68,
        field("group_id", "string"),
        field("member_id", "string"),
        field("member_epoch", "int32"),
        *PLACE,
        field("rebalance_timeout_ms", "int32", default=-1),
        field("subscribed_topic_names", "[]string", nullable=True),
        field("subscribed_topic_regex", "string", since=1, nullable=True),
        field("server_assignor", "string", nullable=True),
        field("topic_partitions", "[]Topic", BY_ID, nullable=True),
    ),
    "ConsumerGroupHeartbeatResponse": flexible(68, *HEARTBEAT_RESPONSE),
    "ConsumerGroupDescribeRequest": flexible(69, *DESCRIBE_REQUEST),
    "ConsumerGroupDescribeResponse": flexible(69, THROTTLE, described_groups(DESCRIBED_MEMBER)),
    "ShareGroupHeartbeatRequest": flexible(
        76,
        GROUP_ID,
        field("member_id", "string"),
        field("member_epoch", "int32"),
        field("rack_id", "string", nullable=True),
        field("subscribed_topic_names", "[]string", nullable=True),
    ),
    "ShareGroupHeartbeatResponse": flexible(76, *HEARTBEAT_RESPONSE),
    "ShareGroupDescribeRequest": flexible(77, *DESCRIBE_REQUEST),
    "ShareGroupDescribeResponse": flexible(77, THROTTLE, described_groups(DESCRIBED_WORKER)),
    "ShareFetchRequest": flexible(
        78,
        *SHARE_SESSION,
        field("max_wait_ms", "int32"),
        field("min_bytes", "int32"),
        field("max_bytes", "int32", default=2**31 - 1),
        field("max_records", "int32"),
        field("batch_size", "int32"),
        field("share_acquire_mode", "int8", since=2),
        *ACKNOWLEDGEMENTS,
        field("forgotten_topics_data", "[]Topic", BY_ID),
    ),
    "ShareFetchResponse": flexible(
        78,
        THROTTLE,
        *ERROR,
        field("acquisition_lock_timeout_ms", "int32"),
        by_topic(
            "responses",
            [TOPIC_ID],
            *ERROR,
            field("acknowledge_error_code", "int16"),
            field("acknowledge_error_message", "string", nullable=True),
            LEADER,
            field("records", "records"),
            field("acquired_records", "[]Range", [*OFFSET_RANGE, field("delivery_count", "int16")]),
        ),
        ENDPOINTS,
    ),
    "ShareAcknowledgeRequest": flexible(79, *SHARE_SESSION, *ACKNOWLEDGEMENTS),
    "ShareAcknowledgeResponse": flexible(
        79,
        THROTTLE,
        *ERROR,
        field("acquisition_lock_timeout_ms", "int32", since=2),
        by_topic("responses", [TOPIC_ID], *ERROR, LEADER),
        ENDPOINTS,
    ),
    "DescribeShareGroupOffsetsRequest": flexible(
        90,
        field(
            "groups", "[]Group", [GROUP_ID, field("topics", "[]Topic", [TOPIC_NAME, BY_ID[1]], nullable=True)]
        ),
    ),
    "DescribeShareGroupOffsetsResponse": flexible(
        90, THROTTLE, field("groups", "[]Group", [GROUP_ID, SHARE_POSITIONS, *ERROR])
    ),
    "AlterShareGroupOffsetsRequest": flexible(
        91, GROUP_ID, by_topic("topics", [TOPIC_NAME], field("start_offset", "int64"))
    ),
    "AlterShareGroupOffsetsResponse": flexible(
        91, THROTTLE, *ERROR, by_topic("responses", [TOPIC_NAME, TOPIC_ID], *ERROR)
    ),
    "DeleteShareGroupOffsetsRequest": flexible(92, GROUP_ID, field("topics", "[]Topic", [TOPIC_NAME])),
    "DeleteShareGroupOffsetsResponse": flexible(
        92, THROTTLE, *ERROR, field("responses", "[]Topic", [TOPIC_NAME, TOPIC_ID, *ERROR])
    ),
}
