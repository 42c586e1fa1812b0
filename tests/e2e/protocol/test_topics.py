"""Creating, growing and deleting topics, by name and by id."""

from uuid import uuid4

import pytest

from harness import fresh_name, until
from harness.client import fetch_request, fetched
from harness.errors import Error
from harness.records import batch


@pytest.mark.parametrize(
    "name", ["", ".", "..", "../up", "a/b", "a b", "é", "x" * 250], ids=lambda n: ascii(n[:9])
)
def test_illegal_name_is_refused(client, name):
    assert client.create(name).error_code == Error.INVALID_TOPIC_EXCEPTION


def test_longest_legal_name_works_from_creation_to_deletion(client):
    topic = client.topic(name=fresh_name().ljust(249, "x"))
    client.append(topic, batch([b"a"]))
    assert client.read_values(topic) == [b"a"]
    assert client.delete(topic).error_code == Error.NONE


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"partitions": 0}, Error.INVALID_PARTITIONS),
        ({"replicas": 0}, Error.INVALID_REPLICATION_FACTOR),
        ({"replicas": 99}, Error.INVALID_REPLICATION_FACTOR),
        ({"configs": {"no.such.setting": 1}}, Error.INVALID_CONFIG),
        ({"configs": {"retention.ms": "soon"}}, Error.INVALID_CONFIG),
        ({"validate_only": True}, Error.NONE),
    ],
    ids=str,
)
def test_refused_or_only_validated_topic_is_not_created(client, options, error):
    name = fresh_name()
    assert client.create(name, **options).error_code == error
    assert client.describe(name).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_counts_of_minus_one_mean_the_defaults(client):
    response = client.create(fresh_name(), partitions=-1, replicas=-1)
    assert (response.error_code, response.num_partitions, response.replication_factor) == (Error.NONE, 1, 1)


def test_one_of_two_racing_creations_wins(client, other):
    request = {"topics": [{"name": fresh_name(), "num_partitions": 2, "replication_factor": 1}]}
    client.send("CreateTopics", request)
    other.send("CreateTopics", request)
    errors = {each.receive().topics[0].error_code for each in (client, other)}
    assert errors == {Error.NONE, Error.TOPIC_ALREADY_EXISTS}


def test_metadata_creates_a_topic_only_when_asked_to(client):
    name = fresh_name()
    assert client.describe(name).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert client.produce(name, batch([b"a"])).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert client.create(name, validate_only=True).error_code == Error.NONE
    client.describe(name, create=True)
    client.await_leaders(name, 1)
    assert client.append(name, batch([b"a"])) == 0


def test_automatic_creation_follows_num_partitions(brokers):
    client = brokers(settings={"num.partitions": 3}).start().client()
    assert len(until(lambda: client.describe("new", create=True).partitions, "the topic")) == 3


def test_automatic_creation_can_be_turned_off(brokers):
    client = brokers(settings={"auto.create.topics.enable": "false"}).start().client()
    assert client.describe("new", create=True).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert client.create("new").error_code == Error.NONE


def test_added_partitions_start_empty_and_old_ones_keep_their_records(client):
    topic = client.topic()
    client.append(topic, batch([b"old"]))
    assert client.grow(topic, 4).error_code == Error.NONE
    client.await_leaders(topic, 4)
    assert [client.append(topic, batch([b"new"]), index) for index in range(4)] == [1, 0, 0, 0]
    assert client.read_values(topic) == [b"old", b"new"]


def test_refused_or_only_validated_growth_changes_nothing(client):
    topic = client.topic(2)
    assert client.grow(topic, 2).error_code == Error.INVALID_PARTITIONS
    assert client.grow(fresh_name(), 2).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert client.grow(topic, 5, validate_only=True).error_code == Error.NONE
    assert len(client.describe(topic).partitions) == 2


def test_topic_is_described_and_deleted_by_id(client):
    topic = client.topic()
    by_id = {"topics": [{"name": None, "topic_id": client.describe(topic).topic_id}], "timeout_ms": 30_000}
    assert client.call("Metadata", {"topics": by_id["topics"]}).topics[0].name == topic
    (deleted,) = client.call("DeleteTopics", by_id, 6).responses
    assert (deleted.error_code, deleted.name) == (Error.NONE, topic)
    client.await_deletion(topic)


def test_unknown_topic_id_is_named_in_the_response(client):
    topic_id = uuid4()
    topics = [{"name": None, "topic_id": topic_id}]
    (described,) = client.call("Metadata", {"topics": topics}).topics
    (deleted,) = client.call("DeleteTopics", {"topics": topics, "timeout_ms": 30_000}, 6).responses
    for result in (described, deleted):
        assert (result.error_code, result.topic_id) == (Error.UNKNOWN_TOPIC_ID, topic_id)


def test_recreated_topic_starts_empty_under_a_new_id(client):
    topic = client.topic()
    old_id = client.describe(topic).topic_id
    client.append(topic, batch([b"old"]))
    assert client.delete(topic).error_code == Error.NONE
    client.await_deletion(topic)
    client.topic(name=topic)
    assert client.describe(topic).topic_id != old_id
    assert client.append(topic, batch([b"new"])) == 0
    assert client.read_values(topic) == [b"new"]
    (stale,) = fetched(client.call("Fetch", fetch_request(None, [(0, 0)], topic_id=old_id), 13))
    assert (stale.error_code, stale.records) == (Error.UNKNOWN_TOPIC_ID, b"")
