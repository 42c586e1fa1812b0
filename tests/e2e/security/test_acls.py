"""Every request and JSON operation without authentication and without each permission; and the ACL APIs."""

import re
import struct
from contextlib import closing
from types import SimpleNamespace

import confluent_kafka
import pytest
from confluent_kafka import admin as librdkafka

from harness import TIMEOUT_SECONDS, fresh_name
from harness.broker import Broker
from harness.client import (
    BROKER,
    GROUP,
    SET,
    VERSIONS,
    fetch_request,
    fetched,
    produce_request,
    produced,
    resource,
)
from harness.cluster import QUORUM
from harness.commands import Command
from harness.errors import Error
from harness.groups import ConsumerMember, Group, subscription
from harness.json_client import JsonClient
from harness.records import batch
from harness.schema import NO_ID, message
from harness.security import (
    ACLS_ON,
    DENY,
    MATCH,
    OPERATIONS,
    PREFIXED,
    ROOT,
    acl,
    acl_filter,
    grant,
    listening,
    new_user,
    properties,
    revoke_all,
    sasl,
    upsertion,
    with_root,
)  # fmt: skip
from harness.share import ACCEPT, ShareGroup
from harness.transactions import PROMPT_TRANSACTIONS, Producer

DENIALS = {
    "topic": Error.TOPIC_AUTHORIZATION_FAILED,
    "group": Error.GROUP_AUTHORIZATION_FAILED,
    "cluster": Error.CLUSTER_AUTHORIZATION_FAILED,
    "txn": Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
PRE_AUTH_APIS = {"ApiVersions", "SaslHandshake", "SaslAuthenticate"}
# The harness has no description of these two, so they are written out, for a node that does not exist.
VOTER_CHANGES = {
    80: b"\0" + struct.pack(">ii16x", 1000, 9) + b"\1\0",
    81: b"\0" + struct.pack(">i16x", 9) + b"\0",
}


def requests(topic, group, txn, topic_id=NO_ID):
    """For each API, its requests, each with the permissions that it needs: no fewer and no more."""
    listed, indexes = {"partitions": [{"partition_index": 0}]}, {"partition_indexes": [0]}
    member, producer = {"group_id": group, "member_id": "m"}, {"transactional_id": txn}
    offsets = {"group_id": group, "topics": [{"name": topic, **listed}]}
    write = produce_request(topic, {0: batch([b"v"])})
    join = {"group_id": group, "session_timeout_ms": 9000, "protocol_type": "consumer"}
    edit = [{"name": "num.partitions", "value": "1"}]
    group_edit = [{"name": "consumer.session.timeout.ms", "value": "50000"}]
    quota = {
        "entity": [{"entity_type": "user", "entity_name": "x"}],
        "ops": [{"key": "producer_byte_rate", "value": 9}],
    }
    accepted = {"acknowledgement_batches": [{"acknowledge_types": [ACCEPT]}]}
    return {
        "AddOffsetsToTxn": {"Write txn, Read group": producer | {"group_id": group}},
        "AddPartitionsToTxn": {
            "Write txn, Write topic": {
                "v3and_below_transactional_id": txn,
                "v3and_below_topics": [{"name": topic, "partitions": [0]}],
            }
        },
        "AlterClientQuotas": {"AlterConfigs cluster": {"entries": [quota]}},
        "AlterConfigs": {
            "AlterConfigs topic": {
                "resources": [resource(topic, configs=[{"name": "segment.ms", "value": "99999"}])]
            },
            "AlterConfigs cluster": {"resources": [resource("", BROKER, configs=edit)]},
        },
        "AlterPartitionReassignments": {"Alter cluster": {"topics": [{"name": topic, **listed}]}},
        "AlterReplicaLogDirs": {
            "Alter cluster": {"dirs": [{"path": "/", "topics": [{"name": topic, "partitions": [0]}]}]}
        },
        "AlterShareGroupOffsets": {
            "Read group, Read topic": {
                "group_id": group,
                "topics": [{"topic_name": topic, "partitions": [{"start_offset": 1}]}],
            }
        },
        "AlterUserScramCredentials": {"Alter cluster": {"upsertions": [upsertion(topic, "p")]}},
        "ConsumerGroupDescribe": {"Describe group": {"group_ids": [group]}},
        "ConsumerGroupHeartbeat": {
            "Read group, Describe topic": member
            | {"rebalance_timeout_ms": 9000, "subscribed_topic_names": [topic], "topic_partitions": []}
        },
        "CreateAcls": {"Alter cluster": {"creations": [acl(topic, "Read", "topic", topic)]}},
        "CreatePartitions": {"Alter topic": {"topics": [{"name": topic, "count": 2, "assignments": None}]}},
        "CreateTopics": {
            f"Create {kind}": {"topics": [{"name": topic, "num_partitions": 1, "replication_factor": 1}]}
            for kind in ("topic", "cluster")
        },
        "DeleteAcls": {"Alter cluster": {"filters": [acl_filter(principal_filter="User:x")]}},
        "DeleteGroups": {"Delete group": {"groups_names": [group]}},
        "DeleteRecords": {"Delete topic": {"topics": [{"name": topic, "partitions": [{"offset": -1}]}]}},
        "DeleteShareGroupOffsets": {
            "Delete group, Read topic": {"group_id": group, "topics": [{"topic_name": topic}]}
        },
        "DeleteTopics": {"Delete topic": {"topic_names": [topic]}},
        "DescribeAcls": {"Describe cluster": acl_filter()},
        "DescribeClientQuotas": {"DescribeConfigs cluster": {}},
        "DescribeCluster": {
            "Describe cluster": {"include_cluster_authorized_operations": True, "endpoint_type": 1}
        },
        "DescribeConfigs": {
            "DescribeConfigs topic": {"resources": [resource(topic)]},
            "DescribeConfigs cluster": {"resources": [resource("1", BROKER)]},
            "DescribeConfigs group": {"resources": [resource(group, GROUP)]},
        },
        "DescribeGroups": {"Describe group": {"groups": [group]}},
        "DescribeLogDirs": {"Describe cluster": {"topics": None}},
        "DescribeProducers": {"Read topic": {"topics": [{"name": topic, **indexes}]}},
        "DescribeQuorum": {"Describe cluster": QUORUM},
        "DescribeShareGroupOffsets": {
            "Describe group, Describe topic": {
                "groups": [{"group_id": group, "topics": [{"topic_name": topic, "partitions": [0]}]}]
            }
        },
        "DescribeTopicPartitions": {"Describe topic": {"topics": [{"name": topic}]}},
        "DescribeTransactions": {"Describe txn": {"transactional_ids": [txn]}},
        "DescribeUserScramCredentials": {"Describe cluster": {"users": None}},
        "ElectLeaders": {"Alter cluster": {"topic_partitions": [{"topic": topic, "partitions": [0]}]}},
        "EndTxn": {"Write txn": producer},
        "Fetch": {"Read topic": fetch_request(topic, [(0, 0)])},
        "FindCoordinator": {"Describe group": {"key": group}, "Describe txn": {"key": txn, "key_type": 1}},
        "Heartbeat": {"Read group": member},
        "IncrementalAlterConfigs": {
            "AlterConfigs topic": {
                "resources": [
                    resource(
                        topic, configs=[{"name": "segment.ms", "config_operation": SET, "value": "99999"}]
                    )
                ]
            },
            "AlterConfigs cluster": {"resources": [resource("1", BROKER, configs=edit)]},
            "AlterConfigs group": {"resources": [resource(group, GROUP, configs=group_edit)]},
        },
        "InitProducerId": {
            "Write txn": producer | {"transaction_timeout_ms": 9000},
            "IdempotentWrite cluster": {"transactional_id": None},
        },
        "JoinGroup": {
            "Read group": join | {"protocols": [{"name": "range", "metadata": subscription(topic)}]}
        },
        "LeaveGroup": {"Read group": {"group_id": group, "members": [{"member_id": "m"}]}},
        "ListConfigResources": {"DescribeConfigs cluster": {}},
        "ListGroups": {"Describe group": {}, "Describe cluster": {}},
        "ListOffsets": {"Describe topic": {"topics": [{"name": topic, **listed}]}},
        "ListPartitionReassignments": {"Describe cluster": {}},
        "ListTransactions": {"Describe txn": {}},
        "Metadata": {"Describe topic": {"topics": [{"name": topic}]}},
        "OffsetCommit": {"Read group, Read topic": offsets},
        "OffsetDelete": {"Delete group, Read topic": offsets},
        "OffsetFetch": {
            "Describe group, Describe topic": {"group_id": group, "topics": [{"name": topic, **indexes}]}
        },
        "OffsetForLeaderEpoch": {"Describe topic": {"topics": [{"topic": topic, "partitions": [{}]}]}},
        "Produce": {"Write topic": write, "Write txn, Write topic": write | producer},
        "ShareAcknowledge": {
            "Read group, Read topic": member
            | {"share_session_epoch": 1, "topics": [{"topic_id": topic_id, "partitions": [accepted]}]}
        },
        "ShareFetch": {
            "Read group, Read topic": member
            | {"max_records": 1, "topics": [{"topic_id": topic_id, **listed}]}
        },
        "ShareGroupDescribe": {"Describe group": {"group_ids": [group]}},
        "ShareGroupHeartbeat": {"Read group, Describe topic": member | {"subscribed_topic_names": [topic]}},
        "SyncGroup": {"Read group": member},
        "TxnOffsetCommit": {"Write txn, Read group, Read topic": offsets | producer},
        "UpdateFeatures": {"Alter cluster": {"feature_updates": []}},
        "WriteTxnMarkers": {"Alter cluster": {"markers": [{"topics": [{"name": topic, **indexes}]}]}},
    }


# Where Kafka refuses by leaving things out, and not with an error.
IS_WITHHELD = {
    "DescribeCluster": lambda response: response.cluster_authorized_operations == 0,
    "ListGroups": lambda response: response.groups == [],
    "ListTransactions": lambda response: response.transaction_states == [],
}


def operations(topic, group):
    place, member = {"topic": topic, "partition": 0}, {"group": group, "member_id": "m"}
    return {
        "create_topic": ("Create topic", {"topic": topic}),
        "metadata": ("Describe topic", {"topic": topic}),
        "produce": ("Write topic", place | {"records": [{}]}),
        "fetch": ("Read topic", place | {"offset": 0}),
        "join_group": ("Read group", {"group": group, "topics": [topic]}),
        "heartbeat": ("Read group", member | {"generation": 1}),
        "leave_group": ("Read group", member),
        "commit_offsets": ("Read group, Read topic", {"group": group, "offsets": [place | {"offset": 0}]}),
        "fetch_offsets": ("Describe group", {"group": group}),
    }


@pytest.fixture(scope="module")
def guarded(binary, tmp_path_factory):
    settings = listening("SASL_PLAINTEXT") | ACLS_ON | PROMPT_TRANSACTIONS | {"json.listen": "127.0.0.1:0"}
    with Broker(binary, tmp_path_factory.mktemp("acls"), settings=settings) as broker:
        yield with_root(broker).start()


@pytest.fixture
def scene(guarded):
    """A topic, two kinds of group and a transactional id that are in use, and a user who may do nothing."""
    root = guarded.client().authenticate(*ROOT)
    topic, group, producer, credentials = (
        root.topic(),
        Group(root).ready(),
        Producer(root).start(),
        new_user(root),
    )
    root.append(topic, batch([b"secret"]))
    assert group.commit(topic, 1) == Error.NONE
    queue = ShareGroup(root).ready()
    assert queue.alter(topic, {0: 0}).error_code == Error.NONE
    names = {"topic": topic, "group": group.name, "txn": producer.name}

    def state():
        policy = [
            root.call(
                "DescribeAcls", acl_filter(resource_name_filter=topic, principal_filter=f"User:{topic}")
            )
        ]
        policy += [root.call(api) for api in ("DescribeClientQuotas", "DescribeUserScramCredentials")]
        settings = [root.own_configs(topic), root.describe_configs("1", kind=BROKER)]
        return (
            root.describe(topic),
            root.read_values(topic),
            group.offsets(),
            queue.describe_workers(),
            queue.positions(),
            producer.describe(),
            policy,
            settings,
        )

    def allow(permissions):
        revoke_all(root, credentials[0])
        grant(
            root,
            *(
                acl(credentials[0], verb, kind, names.get(kind, "kafka-cluster"))
                for verb, kind in permissions
            ),
        )

    return SimpleNamespace(
        root=root,
        credentials=credentials,
        user=guarded.client().authenticate(*credentials),
        names=names,
        queue=queue,
        state=state,
        allow=allow,
    )


def codes(response):
    if isinstance(response, list):
        return {code for item in response for code in codes(item)}
    fields = vars(response) if isinstance(response, SimpleNamespace) else {}
    own = {code for name, code in fields.items() if name in ("error_code", "partition_error_code")}
    return own | {code for value in fields.values() for code in codes(value)}


def one_short(text):
    """Returns the needed permissions, and each set that lacks exactly one of them."""
    needed = [tuple(words.split()) for words in text.split(", ")]
    return needed, [[it for it in needed if it != missing] for missing in needed]


def voter_change(client, key):
    frame = struct.pack(">hhihb", key, 0, 1, -1, 0) + VOTER_CHANGES[key]
    client.socket.sendall(struct.pack(">i", len(frame)) + frame)


def test_every_advertised_request_and_json_operation_is_in_the_tables(guarded):
    advertised = {api.api_key for api in guarded.client().call("ApiVersions").api_keys}
    covered = {
        message(api + "Request", VERSIONS[api]).key for api in [*requests("t", "g", "x"), *PRE_AUTH_APIS]
    }
    assert advertised == covered | VOTER_CHANGES.keys()
    with closing(JsonClient(guarded)) as json_client:
        known = re.findall(r"`(\w+)`", json_client.call("?")["message"])
    assert set(known) == {"authenticate", *operations("t", "g")}


@pytest.mark.parametrize("api", requests("t", "g", "x"))
def test_a_request_needs_authentication_and_each_of_its_permissions(guarded, scene, api):
    def is_refused(request):
        if api == "ShareAcknowledge":
            # Its topics are looked at only within a share session.
            scene.user.call("ShareFetch", {key: request[key] for key in ("group_id", "member_id")})
        response = scene.user.call(api, request)
        return (
            IS_WITHHELD[api](response) if api in IS_WITHHELD else bool(codes(response) & {*DENIALS.values()})
        )

    if "Share" in api:
        scene.names["group"] = scene.queue.name
    topic_id = scene.root.describe(scene.names["topic"]).topic_id
    for permissions, request in requests(**scene.names, topic_id=topic_id)[api].items():
        before, unauthenticated = scene.state(), guarded.client()
        unauthenticated.send(api, request)
        assert unauthenticated.is_closed_without_response()
        needed, lacking = one_short(permissions)
        for granted in lacking:
            scene.allow(granted)
            assert is_refused(request), granted
        assert scene.state() == before
        scene.allow(needed)
        assert not is_refused(request)


@pytest.mark.parametrize("key", VOTER_CHANGES)
def test_a_change_of_voters_needs_authentication_and_its_permission(guarded, scene, key):
    def is_refused():
        voter_change(scene.user, key)
        return struct.unpack_from(">h", scene.user.receive_frame(), 9)[0] == DENIALS["cluster"]

    unauthenticated = guarded.client()
    voter_change(unauthenticated, key)
    assert unauthenticated.is_closed_without_response()
    assert is_refused()
    scene.allow([("Alter", "cluster")])
    assert not is_refused()


@pytest.mark.parametrize("op", operations("t", "g"))
def test_a_json_operation_needs_authentication_and_each_of_its_permissions(guarded, scene, op):
    (permissions, fields), before = operations(scene.names["topic"], scene.names["group"])[op], scene.state()
    needed, lacking = one_short(permissions)
    with closing(JsonClient(guarded)) as json_client:
        assert json_client.call(op, **fields)["error"] == "SASL_AUTHENTICATION_FAILED"
        json_client.ok("authenticate", username=scene.credentials[0], password=scene.credentials[1])
        for granted in lacking:
            scene.allow(granted)
            assert json_client.call(op, **fields).get("error", "").endswith("_AUTHORIZATION_FAILED"), granted
        assert scene.state() == before
        scene.allow(needed)
        assert "AUTH" not in json_client.call(op, **fields).get("error", "")


def test_a_pattern_and_a_description_reveal_only_the_topics_that_the_client_may_describe(scene):
    group, topic = Group(scene.user, scene.names["group"]), scene.names["topic"]
    scene.allow([("Read", "group")])
    member = ConsumerMember(group).join(subscribed_topic_regex=topic)
    assert member.partitions == []
    scene.allow([("Read", "group"), ("Describe", "topic")])
    member.await_partitions(1)
    scene.allow([("Read", "group")])
    assert group.describe_consumers().error_code == DENIALS["topic"]
    member.await_partitions(0)


def test_a_topic_cannot_be_found_made_or_reached_by_its_id_without_a_permission(scene):
    user, topic = scene.user, scene.names["topic"]
    topic_id, missing = scene.root.describe(topic).topic_id, fresh_name()
    assert user.call("Metadata", {"topics": None}).topics == user.call("DescribeTopicPartitions").topics == []
    assert user.describe(missing, create=True).error_code == DENIALS["topic"]
    (by_id,) = user.call("Metadata", {"topics": [{"topic_id": topic_id}]}).topics
    assert (by_id.error_code, by_id.name) == (DENIALS["topic"], None)
    (read,) = fetched(user.call("Fetch", fetch_request(None, [(0, 0)], topic_id=topic_id), 13))
    assert (read.error_code, read.records, read.high_watermark) == (DENIALS["topic"], b"", -1)
    write = produce_request(topic, {0: batch([b"v"])}, topic_id=topic_id)
    assert produced(user.call("Produce", write, 13))[0].error_code == DENIALS["topic"]
    assert codes(user.call("DeleteTopics", {"topics": [{"name": None, "topic_id": topic_id}]}, 6)) == {
        DENIALS["topic"]
    }
    scene.allow([("Describe", "group")])
    assert Group(user, scene.names["group"]).offsets() == {}
    grant(scene.root, acl(scene.credentials[0], "Describe", "topic", "*"))
    assert user.describe(missing, create=True).error_code == DENIALS["topic"]
    assert scene.root.describe(missing).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_a_denial_wins_and_reaches_an_open_fetch_session(scene):
    user, name, topic = scene.user, scene.credentials[0], scene.names["topic"]
    grant(
        scene.root,
        acl(name, "Read", "topic", topic[:6], PREFIXED),
        acl(name, "All", "topic", "*", permission=DENY, host="127.0.0.9"),
    )
    (seen,) = user.call(
        "Metadata", {"topics": [{"name": topic}], "include_topic_authorized_operations": True}
    ).topics
    assert seen.topic_authorized_operations == 1 << OPERATIONS["Read"] | 1 << OPERATIONS["Describe"]
    session = user.call("Fetch", fetch_request(topic, [(0, 0)], session_epoch=0)).session_id
    grant(scene.root, acl("*", "Read", "topic", topic, permission=DENY, host="127.0.0.1"))
    response = user.call("Fetch", fetch_request(topic, [], session_id=session, session_epoch=1))
    assert [it.error_code for it in fetched(response)] == [DENIALS["topic"]]
    assert scene.root.read_values(topic) == [b"secret"]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_acls_are_added_found_and_deleted_at_each_version(scene, version):
    root, user, name = scene.root, fresh_name(), fresh_name()
    made = [
        acl(user, "Read", "topic", it, *more)
        for it, *more in [(name,), (name[:5], PREFIXED), ("*",), ("other",)]
    ]
    grant(root, *made, made[0], version=version)

    def found(**fields):
        response = root.call("DescribeAcls", acl_filter(principal_filter=f"User:{user}", **fields), version)
        return sorted(it.resource_name for it in response.resources for _ in it.acls)

    assert found(resource_name_filter=name) == [name]
    assert found(resource_name_filter=name, pattern_type_filter=MATCH) == ["*", name[:5], name]
    assert found(pattern_type_filter=PREFIXED) == [name[:5]]
    bad = [
        made[0] | it
        for it in ({"principal": "ada"}, {"resource_name": ""}, {"operation": 1}, {"resource_type": 4})
    ]
    assert codes(root.call("CreateAcls", {"creations": bad}, version)) == {Error.INVALID_REQUEST}
    assert len(revoke_all(root, user, version)) == 4
    assert found() == []


def test_acls_survive_a_kill_and_a_resource_without_any_may_be_open(brokers, client):
    assert client.call("DescribeAcls", acl_filter()).error_code == Error.SECURITY_DISABLED
    broker = brokers(settings=ACLS_ON | {"allow.everyone.if.no.acl.found": "TRUE"}).start()
    anonymous = broker.client()
    open_topic, closed = anonymous.topic(), anonymous.topic()
    grant(anonymous, acl("ada", "Read", "topic", closed))
    anonymous = broker.restart("kill")
    assert [anonymous.produce(it, batch([b"v"])).error_code for it in (open_topic, closed)] == [
        0,
        DENIALS["topic"],
    ]


def test_the_acl_command_gives_a_stock_client_what_it_needs(guarded, scene, tmp_path):
    command = Command(guarded.binary, "acl", guarded.address, client_config=properties(tmp_path, sasl()))
    (user, _), topic, who = scene.credentials, scene.names["topic"], ["--principal", scene.credentials[0]]
    command.text("add", *who, "--operation", "Read,write", "--topic", topic)
    command.text("add", *who, "--operation", "read", "--group", "app-", "--prefixed")
    settings = sasl(scene.credentials, "SCRAM-SHA-256") | {"bootstrap.servers": guarded.address}
    producer = confluent_kafka.Producer(settings | {"enable.idempotence": True})
    producer.produce(topic, b"mine")
    assert producer.flush(TIMEOUT_SECONDS) == 0
    with closing(
        confluent_kafka.Consumer(settings | {"group.id": "app-1", "auto.offset.reset": "earliest"})
    ) as consumer:
        consumer.subscribe([topic])
        assert [it.value() for it in consumer.consume(2, TIMEOUT_SECONDS)] == [b"secret", b"mine"]

    anything = [librdkafka.ResourceType.ANY, None, librdkafka.ResourcePatternType.ANY, f"User:{user}", None]
    wanted = librdkafka.AclBindingFilter(
        *anything, librdkafka.AclOperation.ANY, librdkafka.AclPermissionType.ANY
    )
    stock = librdkafka.AdminClient(sasl() | {"bootstrap.servers": guarded.address})
    assert len(stock.describe_acls(wanted).result(TIMEOUT_SECONDS)) == 3
    assert command.rows("list", "--group", "app-1")[1:] == [
        [f"User:{user}", "allow", "read", "group", "app-", "prefixed", "*"]
    ]
    command.text("add", *who, "--operation", "all", "--cluster", "--deny", "--host", "127.0.0.1")
    assert len(command.json("delete", *who)["deleted"]) == 3
    assert [it["permission"] for it in command.json("list", *who)["acls"]] == ["deny"]
    assert "no ACL matches" in command.refusal("delete", *who)
    assert "specify which" in command.refusal("delete")
    assert "does not apply to a group" in command.refusal("add", *who, "--operation", "write", "--group", "g")
    assert "IP address" in command.refusal(
        "add", *who, "--operation", "read", "--group", "g", "--host", "example"
    )


def test_too_many_changes_at_once_are_refused_whole(scene):
    user = fresh_name()
    many = [acl(user, "Read", "topic", f"t{at}") for at in range(10_001)]
    assert codes(scene.root.call("CreateAcls", {"creations": many})) == {Error.POLICY_VIOLATION}
    assert revoke_all(scene.root, user) == []
