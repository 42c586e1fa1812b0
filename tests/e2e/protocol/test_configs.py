"""Describing and altering settings. A wait after a change is for Apache Kafka, which applies it later."""

import pytest
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from harness import TIMEOUT_SECONDS, fresh_name, until
from harness.client import APPEND, BROKER, DELETE, MIB, SET, SUBTRACT, resource
from harness.errors import Error
from harness.records import batch

FROM_TOPIC, DYNAMIC_BROKER, DYNAMIC_CLUSTER, FROM_BROKER, BY_DEFAULT = range(1, 6)
POLICY = "cleanup.policy"


def node_of(client):
    return str(client.call("Metadata", {"topics": []}).brokers[0].node_id)


def await_own(client, topic, expected):
    until(lambda: client.own_configs(topic) == expected, f"the settings {expected}")


@pytest.mark.parametrize("keys", [None, []])
def test_without_keys_every_setting_is_described_with_its_type(client, keys):
    configs = client.describe_configs(client.topic(), keys).configs
    found = {each.name: (each.value, each.config_type) for each in configs}
    assert found[POLICY] == ("delete", 7)
    assert found["retention.ms"] == ("604800000", 5)
    assert found["min.cleanable.dirty.ratio"] == ("0.5", 6)
    assert found["message.timestamp.type"] == ("CreateTime", 2)
    assert found["preallocate"] == ("false", 1)
    assert not any(each.synonyms or each.documentation for each in configs)


def test_keys_choose_settings_and_unknown_ones_are_left_out(client):
    response = client.describe_configs(client.topic(), [POLICY, "no.such.key", POLICY])
    assert [(each.name, each.config_source) for each in response.configs] == [(POLICY, BY_DEFAULT)]


@pytest.mark.parametrize(
    ("name", "kind", "error"),
    [
        ("missing", 2, Error.UNKNOWN_TOPIC_OR_PARTITION),
        ("not legal", 2, Error.INVALID_TOPIC_EXCEPTION),
        ("4711", BROKER, Error.INVALID_REQUEST),
        ("one", BROKER, Error.INVALID_REQUEST),
    ],
)
def test_a_wrong_resource_is_refused(client, name, kind, error):
    assert client.describe_configs(name, kind=kind).error_code == error
    assert client.edit_configs(name, [(SET, "retention.ms", "1")], kind).error_code == error
    assert client.replace_configs(name, [("retention.ms", "1")], kind).error_code == error


def test_each_operation_changes_only_its_own_setting(client):
    topic, rest = client.topic(configs={"segment.ms": 70_000}), {"segment.ms": "70000"}
    for edit, expected in [
        ((APPEND, POLICY, "compact"), {POLICY: "delete,compact"}),
        ((APPEND, POLICY, "compact,delete"), {POLICY: "delete,compact"}),
        ((SUBTRACT, POLICY, "delete,absent"), {POLICY: "compact"}),
        ((SUBTRACT, POLICY, "compact"), {POLICY: ""}),
        ((SET, POLICY, "delete"), {POLICY: "delete"}),
        ((DELETE, POLICY, None), {}),
        ((DELETE, "no.such.key", None), {}),
    ]:
        assert client.edit_configs(topic, [edit]).error_code == Error.NONE
        await_own(client, topic, rest | expected)


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        ((SET, "retention.mss", "1"), Error.INVALID_CONFIG),
        ((SET, "min.cleanable.dirty.ratio", "2"), Error.INVALID_CONFIG),
        ((SET, "min.compaction.lag.ms", "70001"), Error.INVALID_CONFIG),
        ((APPEND, "retention.ms", "1"), Error.INVALID_CONFIG),
        ((APPEND, POLICY, "shred"), Error.INVALID_CONFIG),
        ((SUBTRACT, "no.such.key", "1"), Error.INVALID_CONFIG),
        ((SET, "retention.ms", None), Error.INVALID_REQUEST),
        ((DELETE, "segment.ms", None), Error.INVALID_REQUEST),
        pytest.param((9, "retention.ms", "1"), Error.INVALID_REQUEST, marks=pytest.mark.ringlane_only),
    ],
)
@pytest.mark.parametrize("validate_only", [False, True])
def test_one_bad_edit_refuses_all_of_a_topics_edits(client, edit, error, validate_only):
    topic = client.topic(configs={"max.compaction.lag.ms": 70_000})
    response = client.edit_configs(topic, [(SET, "segment.ms", "5"), edit], validate_only=validate_only)
    assert response.error_code == error
    assert response.error_message
    assert client.own_configs(topic) == {"max.compaction.lag.ms": "70000"}


@pytest.mark.parametrize("configs", [[("segment.ms", None)], [("segment.ms", "5"), ("segment.ms", "6")]])
def test_replacing_with_a_null_or_a_repeated_key_is_refused(client, configs):
    assert client.replace_configs(client.topic(), configs).error_code == Error.INVALID_REQUEST


def test_validating_changes_nothing(client):
    topic = client.topic(configs={"segment.ms": 70_000})
    assert client.replace_configs(topic, [], validate_only=True).error_code == Error.NONE
    assert client.edit_configs(topic, [(SET, "segment.ms", "5")], validate_only=True).error_code == Error.NONE
    assert client.own_configs(topic) == {"segment.ms": "70000"}


# Kafka 3.9 never answers such an AlterConfigs request.
@pytest.mark.parametrize(
    "api", [pytest.param("AlterConfigs", marks=pytest.mark.ringlane_only), "IncrementalAlterConfigs"]
)
def test_a_topic_named_twice_is_refused_and_the_others_change(client, api):
    twice, once = client.topic(), client.topic()
    configs = [{"name": "segment.ms", "value": "70000"}]
    response = client.call(
        api, {"resources": [resource(name, configs=configs) for name in (twice, once, twice)]}
    )
    assert {(each.resource_name, each.error_code) for each in response.responses} == {
        (twice, Error.INVALID_REQUEST),
        (once, Error.NONE),
    }
    await_own(client, once, {"segment.ms": "70000"})
    assert client.own_configs(twice) == {}


def test_repeating_a_name_cannot_ask_for_an_unbounded_response(broker):
    client = broker.client()
    wanted = resource(client.topic(), configuration_keys=[POLICY])
    results = client.call("DescribeConfigs", {"resources": [wanted] * 1003}).results
    assert [each.error_code for each in results] == [Error.NONE] * 1001 + [Error.POLICY_VIOLATION] * 2


def test_the_brokers_settings_are_shown_and_inherited(brokers):
    settings = {"log.retention.hours": 2, "log.cleanup.policy": "compact", "num.partitions": 3}
    client = brokers(settings=settings).start().client()
    node, topic = node_of(client), client.topic()
    configs = client.describe_configs(node, kind=BROKER).configs
    found = {each.name: (each.value, each.config_source) for each in configs}
    assert found["log.retention.ms"] == ("7200000", FROM_BROKER)
    assert found["num.partitions"] == ("3", FROM_BROKER)
    assert found["auto.create.topics.enable"] == ("true", BY_DEFAULT)
    assert found["node.id"][0] == node
    assert {each.name for each in configs if each.read_only} >= {"log.dirs", "log.durability", "listeners"}
    cluster = client.describe_configs("", kind=BROKER)
    assert (cluster.error_code, cluster.configs) == (Error.NONE, [])
    for name in (node, ""):
        refused = client.edit_configs(name, [(SET, "log.durability", "write")], BROKER)
        assert refused.error_code == Error.INVALID_REQUEST
        assert "restart" in refused.error_message

    assert client.edit_configs(topic, [(APPEND, POLICY, "Compact")]).error_code == Error.NONE
    (policy,) = client.describe_configs(topic, [POLICY], include_synonyms=True).configs
    assert [(each.name, each.value, each.source) for each in policy.synonyms] == [
        (POLICY, "compact", FROM_TOPIC),
        ("log.cleanup.policy", "compact", FROM_BROKER),
        ("log.cleanup.policy", "delete", BY_DEFAULT),
    ]


def test_a_change_holds_at_once_on_every_shard_and_survives_a_kill(broker):
    client, partitions = broker.client(), 4
    topic = client.topic(partitions)
    settings = {
        "max.message.bytes": "700000",
        "message.timestamp.type": "LogAppendTime",
        "segment.bytes": str(MIB),
    }

    def assert_in_effect(segments):
        for partition in range(partitions):
            client = broker.client()
            assert client.own_configs(topic) == settings
            too_large = client.produce(topic, batch([bytes(800_000)]), partition)
            assert too_large.error_code == Error.MESSAGE_TOO_LARGE
            assert client.produce(topic, batch([bytes(600_000)]), partition).log_append_time_ms > 0
            assert len(broker.segments(topic, partition)) == segments

    for partition in range(partitions):
        client.append(topic, batch([bytes(800_000)]), partition)
    client.configure(topic, settings)
    assert_in_effect(segments=2)
    client = broker.restart("kill", shards=3)
    assert_in_effect(segments=3)
    assert client.replace_configs(topic, []).error_code == Error.NONE
    assert broker.restart("kill").produce(topic, batch([bytes(800_000)])).log_append_time_ms == -1


def test_librdkafka_admin_describes_alters_and_deletes_records(client, address):
    admin, topic = AdminClient({"bootstrap.servers": address}), client.topic()

    def only(futures):
        (future,) = futures.values()
        return future.result(TIMEOUT_SECONDS)

    def append_policy(name):
        entry = ConfigEntry(POLICY, "compact", incremental_operation=AlterConfigOpType.APPEND)
        only(admin.incremental_alter_configs([ConfigResource("topic", name, incremental_configs=[entry])]))

    client.append(topic, batch([b"a", b"b"]))
    append_policy(topic)
    await_own(client, topic, {POLICY: "delete,compact"})
    described = only(admin.describe_configs([ConfigResource("topic", topic)]))
    assert (described[POLICY].value, described[POLICY].is_default) == ("delete,compact", False)
    assert described["segment.bytes"].is_default
    assert (
        only(admin.describe_configs([ConfigResource("broker", node_of(client))]))["num.partitions"].value
        == "1"
    )
    assert only(admin.delete_records([TopicPartition(topic, 0, 1)])).low_watermark == 1
    with pytest.raises(KafkaException, match="UNKNOWN_TOPIC_OR_PART"):
        append_policy(fresh_name())


def test_dynamic_settings_hold_at_once_in_their_order_and_survive_a_kill(brokers):
    broker = brokers(settings={"message.max.bytes": 5000}).start()
    client, key = broker.client(), "message.max.bytes"
    node, topic = node_of(client), client.topic(2)

    def largest_taken():
        fitting = [size for size in (500, 1500, 2500) if all(
            client.produce(topic, batch([bytes(size)]), at).error_code == Error.NONE for at in range(2)
        )]  # fmt: skip
        return fitting[-1]

    assert client.edit_configs("", [(SET, key, "1000"), (SET, "num.partitions", "3")], BROKER).error_code == 0
    assert largest_taken() == 500
    assert client.replace_configs(node, [(key, "2000")], BROKER).error_code == Error.NONE
    client = broker.restart("kill")
    assert largest_taken() == 1500
    assert len(client.describe(fresh_name(), create=True).partitions) == 3
    (shown,) = client.describe_configs(node, [key], BROKER, include_synonyms=True).configs
    assert not shown.read_only
    assert [(it.value, it.source) for it in shown.synonyms] == [
        ("2000", DYNAMIC_BROKER), ("1000", DYNAMIC_CLUSTER), ("5000", FROM_BROKER), ("1048588", BY_DEFAULT),
    ]  # fmt: skip
    assert [it.name for it in client.describe_configs("", kind=BROKER).configs] == [key, "num.partitions"]
    for name in (node, ""):
        assert client.edit_configs(name, [(DELETE, key, None)], BROKER).error_code == Error.NONE
    assert largest_taken() == 2500


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("log.retention.ms", "soon", "whole number"),
        ("log.retention.hours", "1", "set log.retention.ms"),
        ("log.retention.msec", "1", "the nearest is log.retention.ms"),
        ("min.insync.replicas", "0", "from 1"),
        ("max.connections", "0", "lock everyone out"),
        ("peer.secret", "hunter2", "restart"),
        ("ssl.key.password", "hunter2", "restart"),
    ],
)
@pytest.mark.ringlane_only
def test_a_bad_dynamic_setting_is_refused_with_all_beside_it(client, key, value, cause):
    refused = client.edit_configs("", [(SET, "num.partitions", "7"), (SET, key, value)], BROKER)
    assert refused.error_code == Error.INVALID_REQUEST
    assert cause in refused.error_message
    assert "hunter2" not in refused.error_message
    assert client.describe_configs("", kind=BROKER).configs == []


@pytest.mark.parametrize(
    ("key", "given", "shown"),
    [
        ("min.cleanable.dirty.ratio", "1.0", "1.0"),
        ("min.cleanable.dirty.ratio", "0", "0.0"),
        ("min.cleanable.dirty.ratio", "0.001", "0.001"),
        ("min.cleanable.dirty.ratio", "0.0001", "1.0E-4"),
        ("min.cleanable.dirty.ratio", "0.00025", "2.5E-4"),
        ("cleanup.policy", "compact, delete", "compact,delete"),
        ("cleanup.policy", "", ""),
        ("leader.replication.throttled.replicas", "0:1, 1:1", "0:1,1:1"),
    ],
)
def test_values_read_back_as_kafka_gives_them(client, key, given, shown):
    assert client.own_configs(client.topic(configs={key: given})) == {key: shown}
