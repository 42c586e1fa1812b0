"""Producer sequences. Current clients turn idempotence on by default."""

from types import SimpleNamespace

import pytest

from harness import until
from harness.client import produce_request, produced
from harness.errors import Error
from harness.records import batch


@pytest.fixture
def topic(client):
    return client.topic(2)


@pytest.fixture
def write(client, topic):
    """Writes two records as one producer, and gives the error and the base offset."""
    producer_id = client.producer().producer_id

    def write(sequence, epoch=0, partition=0):
        producer = SimpleNamespace(producer_id=producer_id, producer_epoch=epoch)
        response = client.produce(topic, batch([b"a", b"b"], producer=producer, sequence=sequence), partition)
        return response.error_code, response.base_offset

    return write


def test_retry_of_any_of_the_last_five_batches_returns_its_first_offset(client, topic, write):
    for sequence in range(0, 12, 2):
        assert write(sequence) == (Error.NONE, sequence)
    for sequence in range(2, 12, 2):
        assert write(sequence) == (Error.NONE, sequence)
    assert write(0) == (Error.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert client.end_offset(topic) == 12


def test_gap_and_overlap_are_refused_and_the_sequence_goes_on(write):
    assert write(0) == (Error.NONE, 0)
    assert write(3) == (Error.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert write(1) == (Error.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert write(2) == (Error.NONE, 2)


def test_new_epoch_starts_at_zero_and_fences_the_old_one(write):
    assert write(0) == (Error.NONE, 0)
    assert write(2, epoch=1) == (Error.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert write(0, epoch=1) == (Error.NONE, 2)
    assert write(2) == (Error.INVALID_PRODUCER_EPOCH, -1)


def test_each_partition_has_its_own_sequence(write):
    assert write(0) == (Error.NONE, 0)
    assert write(0, partition=1) == (Error.NONE, 0)
    assert write(2, partition=1) == (Error.NONE, 2)
    assert write(2) == (Error.NONE, 2)


@pytest.mark.parametrize(("first", "second"), [(2**31 - 2, 0), (2**31 - 1, 1)], ids=["between", "inside"])
def test_sequence_wraps_to_zero_between_and_inside_batches(write, first, second):
    assert [write(first), write(first)] == [(Error.NOT_ENOUGH_REPLICAS, -1), (Error.NONE, 0)]
    assert write(second) == (Error.NONE, 2)
    assert write(first) == (Error.NONE, 0)


def test_retry_of_a_batch_still_being_written_waits_for_that_write(client, other, topic):
    producer = client.producer()
    for n in range(30):
        request = produce_request(topic, {0: batch([bytes(100_000)], producer=producer, sequence=n)})
        client.send("Produce", request)
        (retry,) = produced(other.call("Produce", request))
        assert other.end_offset(topic) == n + 1, "acknowledged before it was readable"
        (first,) = produced(client.receive())
        assert [(each.error_code, each.base_offset) for each in (first, retry)] == [(Error.NONE, n)] * 2


def first_batch(producer_id):
    return batch([b"a"], producer=SimpleNamespace(producer_id=producer_id, producer_epoch=0), sequence=0)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_retry_is_stored_once_however_many_other_producers_have_written(broker, how):
    client, count = broker.client(), 10_500
    topic = client.topic()
    assert client.append(topic, first_batch(0)) == 0
    for start in range(1, count, 500):
        request = produce_request(topic, {})
        others = range(start, min(start + 500, count))
        request["topic_data"][0]["partition_data"] = [{"index": 0, "records": first_batch(n)} for n in others]
        assert {each.error_code for each in produced(client.call("Produce", request))} == {Error.NONE}
    assert client.append(topic, first_batch(0)) == 0
    client = broker.restart(how)
    assert [client.append(topic, first_batch(n)) for n in (0, 5000, count - 1)] == [0, 5000, count - 1]
    assert client.end_offset(topic) == count
    assert "ignoring" not in broker.log


def test_at_the_bound_only_new_producers_are_refused_and_only_until_there_is_capacity(brokers):
    broker = brokers(shards=1, settings={"max.producer.ids.per.shard": 3}).start()
    client = broker.client()
    topic, hog = client.topic(), client.topic()
    assert [client.append(name, first_batch(n)) for name, n in [(topic, 0), (hog, 0), (hog, 1)]] == [0, 0, 1]
    refused = client.produce(topic, first_batch(1))
    assert refused.error_code == Error.NOT_ENOUGH_REPLICAS
    assert "max.producer.ids.per.shard" in refused.error_message
    until(lambda: "refuses new ones" in broker.log, "the warning")
    known = batch([b"b"], producer=SimpleNamespace(producer_id=0, producer_epoch=0), sequence=1)
    assert [client.append(topic, each) for each in (first_batch(0), known, batch([b"c"]))] == [0, 1, 2]
    assert client.delete(hog).error_code == Error.NONE
    until(lambda: client.produce(topic, first_batch(1)).base_offset == 3, "capacity for the new producer")


def test_a_follower_remembers_all_that_its_leader_took_whatever_its_own_bound(cluster):
    cluster.form()
    leader, follower, _ = cluster.running()
    follower.settings = follower.settings | {"max.producer.ids.per.shard": 1}
    follower.restart("stop")
    cluster.await_nodes([1, 2, 3], [1, 2, 3])
    topic = cluster.topic([leader, follower])
    cluster.await_in_sync(topic)
    client = cluster.leader(topic).client()
    assert [client.append(topic, first_batch(n)) for n in range(5)] == list(range(5))
    leader.stop()
    until(lambda: follower.client().produce(topic, first_batch(0)).error_code == Error.NONE, "the new leader")
    client = follower.client()
    assert [client.append(topic, first_batch(n)) for n in range(5)] == list(range(5))
