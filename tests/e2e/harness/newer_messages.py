"""Descriptions of the messages that kafka-python lacks, in the form of those that it has."""


def field(name, kind, fields=None, since=0, nullable=False, default=None):
    spec = {"name": name, "type": kind, "versions": f"{since}+"}
    spec |= {"fields": fields} if fields else {}
    spec |= {"nullableVersions": "0+", "default": "null"} if nullable else {}
    return spec | ({} if default is None else {"default": default})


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
DESCRIBED_GROUP = [
    *ERROR,
    field("group_id", "string"),
    field("group_state", "string"),
    field("group_epoch", "int32"),
    field("assignment_epoch", "int32"),
    field("assignor_name", "string"),
    field("members", "[]Member", DESCRIBED_MEMBER),
    field("authorized_operations", "int32"),
]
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
    "ConsumerGroupHeartbeatResponse": flexible(
        68,
        THROTTLE,
        *ERROR,
        field("member_id", "string", nullable=True),
        field("member_epoch", "int32"),
        field("heartbeat_interval_ms", "int32"),
        field("assignment", "Assignment", [field("topic_partitions", "[]Topic", BY_ID)], nullable=True),
    ),
    "ConsumerGroupDescribeRequest": flexible(
        69, field("group_ids", "[]string"), field("include_authorized_operations", "bool")
    ),
    "ConsumerGroupDescribeResponse": flexible(69, THROTTLE, field("groups", "[]Group", DESCRIBED_GROUP)),
}
