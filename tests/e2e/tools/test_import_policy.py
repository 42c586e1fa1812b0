"""`ringlane import` deletes nothing that Kafka would have kept, and brings its users, rules and settings."""

import hashlib
import hmac
import shutil
import struct

import pytest

from harness import until
from harness.broker import PROMPT_MAINTENANCE
from harness.client import BROKER
from harness.errors import Error
from harness.records import Record, batch
from harness.schema import encode_unsigned
from harness.security import ACLS_ON, acl_filter, listening
from tools.test_import import NODE_ID, Kafka, id_of, setting, stored, take, text

OLD = [(0, stored(0, [Record(b"old", time=1000)])), (1, stored(1, [b"new"]))]


@pytest.fixture
def kafka(tmp_path):
    return Kafka(tmp_path / "kafka")


@pytest.fixture
def target(brokers):
    return brokers(settings=PROMPT_MAINTENANCE)


def starts_after_retention(broker, *topics):
    """The topics' start offsets after a full pass of retention.

    To be sure of one, it waits for retention to empty two other topics, one after the other.
    """
    client = broker.client()
    for _ in range(2):
        witness = client.topic(configs={"retention.ms": 1, "cleanup.policy": "delete"})
        client.append(witness, batch([b"v"]))
        until(lambda witness=witness: client.start_offset(witness) == 1, "retention")
    return [client.start_offset(topic) for topic in topics]


def test_without_kafkas_file_everything_is_kept_until_the_broker_is_told(kafka, target):
    kafka.topic("plain", *OLD)
    kafka.topic("told", *OLD, settings=[("retention.ms", "3600000")])
    kafka.topic("forever", *OLD, settings=[("cleanup.policy", ""), ("retention.ms", "1")])
    kafka.topic("compacted", *OLD, settings=[("retention.ms", "1")])
    kafka.checkpoint("cleaner", "compacted", 1)
    take(kafka, target)
    topics = ["plain", "told", "forever", "compacted"]
    assert starts_after_retention(target.start(), *topics) == [0, 1, 0, 0]
    target.settings = target.settings | {"log.retention.hours": 24}
    target.restart("stop")
    assert starts_after_retention(target, *topics) == [1, 1, 0, 0]


def test_topics_whose_settings_are_in_zookeeper_keep_everything(kafka, target):
    kafka.topic("t", *OLD)
    shutil.rmtree(kafka.metadata)
    take(kafka, target, status=1, properties="log.retention.hours=1")
    assert starts_after_retention(target.start(), "t") == [0]


@pytest.mark.parametrize(
    ("properties", "retention_ms", "start"),
    [
        ("ssl.keystore.location=a.jks\r\nvendor.feature=on\r\n", "604800000", 1),
        ("log.retention.hours=1\nlog.retention.minutes=-1", "-1", 0),
        ("\ufefflog.retention.hours = 1\nlog.cleanup.policy=", "3600000", 0),
    ],
)
def test_kafkas_file_gives_the_defaults_and_a_rerun_keeps_them(
    kafka, target, properties, retention_ms, start
):
    kafka.topic("t", *OLD)
    take(kafka, target, properties=properties)
    take(kafka, target)
    assert starts_after_retention(target.start(), "t") == [start]
    assert target.client().describe_configs("t", ["retention.ms"]).configs[0].value == retention_ms


def test_a_cleaner_that_was_off_stays_off_and_longer_lives_are_named(kafka, target):
    kafka.topic("t", *OLD, settings=[("cleanup.policy", "compact")])
    properties = "log.cleaner.enable=FALSE\noffsets.retention.minutes=20000\nproducer.id.expiration.ms=5"
    left = take(kafka, target, status=1, properties=properties).not_taken
    assert [it.split(",")[0] for it in left] == [
        "log.cleaner.enable=false",
        "offsets.retention.minutes=20000",
    ]
    [lag] = target.start().client().describe_configs("t", ["min.compaction.lag.ms"]).configs
    assert lag.value == str(2**63 - 1)


def test_a_bad_value_in_kafkas_file_is_named_before_anything_is_copied(kafka, target):
    assert "line 2" in take(kafka, target, status=2, properties="#\nlog.retention.hours=a week")
    assert "has no settings" in take(kafka, target, status=2, properties="# Nothing\n")
    assert not target.data_dir.exists()


def credential(user, password):
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), b"salt", 4096)
    client_key, server_key = (hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key"))
    parts = [
        encode_unsigned(len(it) + 1) + it for it in (b"salt", hashlib.sha256(client_key).digest(), server_key)
    ]
    return b"\1\x0b\0" + text(user) + b"\1" + b"".join(parts) + struct.pack(">i", 4096) + b"\0"


def may_read(user, topic):
    return (
        b"\1\x12\0" + id_of(user) + b"\2" + text(topic) + b"\3" + text(f"User:{user}") + text("*") + b"\3\3\0"
    )


def quota(name, key, value, is_removal=False, kind="user"):
    entity = b"\2" + text(kind) + text(name) + b"\0"
    return b"\1\x0e\0" + entity + text(key) + struct.pack(">d?", value, is_removal) + b"\0"


def test_users_acls_quotas_and_dynamic_settings_come_along_once(kafka, target):
    kafka.topic("t")
    kafka.commit([credential(user, "secret") for user in ("root", "ada", "gone")] + [may_read("ada", "t")])
    kafka.commit(
        [may_read("gone", "t"), b"\1\x13\0" + id_of("gone") + b"\0", b"\1\x16\0" + text("gone") + b"\1\0"]
    )
    kafka.commit([quota(user, "producer_byte_rate", 5e6) for user in (None, "gone")])
    kafka.commit([quota("gone", "producer_byte_rate", 0, True), quota("ada", "request_percentage", 0.5)])
    kafka.commit([quota(name, "connection_creation_rate", 9, kind="ip") for name in ("192.0.2.1", "a-host")])
    dynamic = [
        ("", "log.retention.ms", "-1"),
        ("", "min.insync.replicas", "1"),
        (str(NODE_ID), "max.connections", "99"),
    ]
    kafka.commit([setting(*each, kind=4) for each in [*dynamic, ("8", "max.connections", "1")]])
    [left] = take(kafka, target, status=1, properties="log.retention.ms=1000").not_taken
    assert "a-host" in left

    target.settings = listening("SASL_PLAINTEXT") | ACLS_ON
    ada, root = (
        target.start().client().authenticate("ada", "secret"),
        target.client().authenticate("root", "secret"),
    )
    assert (ada.read_values("t"), ada.produce("t", batch([b"v"])).error_code) == (
        [b"t"],
        Error.TOPIC_AUTHORIZATION_FAILED,
    )
    assert target.client().try_authenticate("gone", "secret").error_code == Error.SASL_AUTHENTICATION_FAILED
    quotas = {
        it.entity[0].entity_name: it.values[0].value for it in root.call("DescribeClientQuotas").entries
    }
    assert quotas == {None: 5e6, "ada": 0.5, "192.0.2.1": 9}
    described = root.describe_configs(str(NODE_ID), kind=BROKER).configs
    assert {it.name: it.value for it in described if it.config_source in (2, 3)} == {
        "log.retention.ms": "-1",
        "max.connections": "99",
    }
    [deleted] = root.call("DeleteAcls", {"filters": [acl_filter()]}).filter_results
    assert [it.principal for it in deleted.matching_acls] == ["User:ada"]
    target.stop()
    take(kafka, target, status=1)
    assert (
        target.start().client().authenticate("root", "secret").call("DescribeAcls", acl_filter()).resources
        == []
    )
