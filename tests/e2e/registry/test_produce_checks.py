"""A topic that asks for it takes only records whose schemas are registered for it."""

import uuid

import pytest

from harness import fresh_name, until
from harness.client import produce_request, produced
from harness.commands import Command
from harness.errors import Error
from harness.records import CODECS, Record, batch
from harness.registry import SCHEMAS, avro, field, framed, json_schema, protobuf

KEYS, VALUES = ({f"confluent.{part}.schema.validation": "true"} for part in ("key", "value"))
NO_ID = 2**31 - 1


@pytest.fixture
def topic(client):
    return client.topic(configs=VALUES)


@pytest.fixture
def valid(registry, topic):
    """A value that the topic takes."""
    return framed(registry.register(f"{topic}-value", avro()))


def takes(client, topic, *records, codec="none"):
    code = client.produce(topic, batch(records, codec)).error_code
    assert code in {Error.NONE, Error.INVALID_RECORD}
    return code == Error.NONE


def test_a_value_must_name_a_schema_of_its_own_topic(registry, client, topic, valid):
    foreign = [registry.register(subject, avro()) for subject in (f"{fresh_name()}-value", f"{topic}-key")]
    refused = [
        b"plain text",
        b"",
        valid[:4],
        b"\x02" + valid[1:],
        framed(NO_ID),
        framed(-1),
        *map(framed, foreign),
    ]
    assert [value for value in refused if takes(client, topic, value)] == []
    assert takes(client, topic, Record(valid, b"any key"))
    assert client.read_values(topic) == [valid]


@pytest.mark.parametrize("codec", CODECS)
def test_one_bad_record_refuses_its_batch_and_is_named(client, topic, valid, codec):
    response = client.produce(topic, batch([valid, valid, framed(NO_ID), valid], codec))
    assert response.error_code == Error.INVALID_RECORD
    (fault,) = response.record_errors
    assert (fault.batch_index, f"schema {NO_ID}" in fault.batch_index_error_message) == (2, True)
    assert client.append(topic, batch([valid] * 4, codec)) == 0


def test_a_batch_that_inflates_to_megabytes_is_checked_to_its_end(client, topic, valid):
    large = [valid + bytes(500_000)] * 6
    assert not takes(client, topic, *large, b"plain text", codec="zstd")
    assert takes(client, topic, *large, codec="zstd")


def test_keys_and_values_are_checked_apart_and_null_passes(registry, client):
    keys_only, both = client.topic(configs=KEYS), client.topic(configs=KEYS | VALUES)
    for topic in (keys_only, both):
        key, value = (framed(registry.register(f"{topic}-{part}", avro())) for part in ("key", "value"))
        assert takes(client, topic, Record(value, key), Record(None, key), Record(value, None), Record(None))
        assert not takes(client, topic, Record(value, b"plain"))
        assert not takes(client, topic, Record(value, value))
        assert takes(client, topic, Record(b"plain", key)) == (topic == keys_only)


@pytest.mark.parametrize("part", ["key", "value"])
def test_a_header_names_the_schema_in_place_of_a_prefix(registry, client, part):
    topic, other = client.topic(configs=KEYS | VALUES), fresh_name()
    schema_id = registry.register(f"{topic}-{part}", avro())
    registry.register(other, avro())
    own, foreign = (
        b"\x01" + uuid.UUID(registry.version(it)["guid"]).bytes for it in (f"{topic}-{part}", other)
    )

    def record(data, header, name=part):
        return Record(**{"value": None, part: data}, headers=[(f"__{name}_schema_id".encode(), header)])

    assert takes(client, topic, record(b"bare", own), record(b"bare", framed(schema_id)))
    assert not takes(client, topic, record(b"bare", foreign))
    assert not takes(client, topic, record(b"bare", own, {"key": "value", "value": "key"}[part]))
    # A deserializer would go by the header too.
    assert not takes(client, topic, record(framed(schema_id), foreign))


@pytest.mark.parametrize(
    "named",
    [
        lambda name: avro(name=f"shop.{name}"),
        lambda name: protobuf(f"package shop; message {name} {{}}"),
        lambda name: json_schema({"title": f"shop.{name}"}),
    ],
    ids=["avro", "protobuf", "json"],
)
@pytest.mark.parametrize("strategy", ["TopicName", "RecordName", "TopicRecordName"])
def test_the_topics_strategy_decides_which_subject_counts(registry, client, strategy, named):
    setting = f"io.confluent.kafka.serializers.subject.{strategy}Strategy"
    topic = client.topic(configs=VALUES | {"confluent.value.subject.name.strategy": setting})
    subjects = {"TopicName": f"{topic}-value", "RecordName": "shop.{}", "TopicRecordName": topic + "-shop.{}"}
    for used, subject in subjects.items():
        name = fresh_name()
        schema_id = registry.register(subject.format(name), named(name))
        assert takes(client, topic, framed(schema_id)) == (used == strategy), used


def test_a_version_counts_from_its_registration_to_its_deletion(registry, client, topic):
    subject = f"{topic}-value"
    schemas = [avro(field("n", default=n), name=topic) for n in (1, 2)]
    old, new = (
        framed(registry.register(each, it)) for each, it in zip([subject, fresh_name()], schemas, strict=True)
    )
    assert not takes(client, topic, new)
    registry.register(subject, schemas[1])
    assert takes(client, topic, old, new)
    registry.delete(f"/subjects/{subject}/versions/1")
    until(lambda: not takes(client, topic, old), "the deletion to take effect")
    assert takes(client, topic, new)


def test_other_topics_are_not_checked_even_in_the_same_request(registry, client, topic):
    plain = client.topic()
    registry.register(f"{plain}-value", avro())
    request, other = (produce_request(each, {0: batch([b"plain text"])}) for each in (topic, plain))
    request["topic_data"] += other["topic_data"]
    codes = [partition.error_code for partition in produced(client.call("Produce", request))]
    assert codes == [Error.INVALID_RECORD, Error.NONE]


def test_checking_is_turned_on_and_off_while_a_topic_is_in_use(client):
    topic = client.topic()
    assert takes(client, topic, b"plain text")
    client.configure(topic, VALUES)
    until(lambda: not takes(client, topic, b"plain text"), "checking to begin")
    client.configure(topic, dict.fromkeys(VALUES, "false"))
    until(lambda: takes(client, topic, b"plain text"), "checking to end")


def test_without_the_flag_a_broker_checks_by_the_schemas_that_it_has_and_takes_no_new_ones(broker):
    client, schemas = broker.client(), Command(broker.binary, "schema", broker.address)
    client.append(client.topic(), batch([framed(1)]))
    assert "--registry-listen" in schemas.refusal("list")
    assert client.describe(SCHEMAS).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION

    def add(subject):
        return schemas.run("add", subject, "-", "--type", "avro", data=avro()["schema"])

    topic = client.topic(configs=VALUES)
    broker.flags = ["--registry-listen", f"127.0.0.1:{broker.reserve_port()}"]
    broker.restart("stop")
    assert add(f"{topic}-value").returncode == 0

    broker.flags = []
    client = broker.restart("stop")
    client.await_leader(topic, 0)
    assert [takes(client, topic, framed(schema_id)) for schema_id in (1, 2)] == [True, False]
    assert [it["id"] for it in schemas.json("list")["schemas"]] == [1]
    refused = add("another")
    assert (refused.returncode, "--registry-listen" in refused.stderr) == (2, True)
