"""Fetch: where it starts, its limits, and when it waits."""

import random
import time

import pytest

from harness.client import FOR_EVER_MS, MIB, fetch_request, fetched
from harness.errors import Error
from harness.records import batch, batches, values

KIB_BATCH = batch([b"x" * 1000])


def filled_topic(client, partitions, batches_each):
    topic = client.topic(partitions)
    for partition in range(partitions):
        for _ in range(batches_each):
            client.append(topic, KIB_BATCH, partition)
    return topic


def assert_waiting(waiter, other):
    """Checks that a fetch is still waiting.

    Round trips on another connection first give the broker time to respond too early.
    """
    assert all(other.is_served() for _ in range(20))
    assert not waiter.has_response()


def test_offset_inside_a_batch_returns_that_batch(client):
    topic = client.topic()
    for _ in range(40):
        client.append(topic, batch([b"x" * 200] * 3))
    starts = [batches(client.fetch(topic, offset).records)[0].base for offset in range(120)]
    assert starts == [offset - offset % 3 for offset in range(120)]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"offset": 2}, Error.OFFSET_OUT_OF_RANGE),
        ({"offset": -1}, Error.OFFSET_OUT_OF_RANGE),
        ({"offset": 0, "partition": 9}, Error.UNKNOWN_TOPIC_OR_PARTITION),
        ({"offset": 0, "partition": -1}, Error.UNKNOWN_TOPIC_OR_PARTITION),
        ({"offset": 0, "leader_epoch": 1000}, Error.UNKNOWN_LEADER_EPOCH),
    ],
    ids=str,
)
def test_error_is_answered_at_once_with_empty_records(client, arguments, error):
    response = client.fetch(filled_topic(client, 1, 1), max_wait_ms=FOR_EVER_MS, **arguments)
    assert (response.error_code, response.records) == (error, b"")


@pytest.mark.parametrize("limit", ["max_bytes", "partition_max_bytes"])
@pytest.mark.parametrize("size", [0, 100])
def test_only_the_first_batch_of_a_fetch_may_exceed_the_limits(client, limit, size):
    topic = filled_topic(client, 4, 2)
    response = client.call("Fetch", fetch_request(topic, [(0, 2), (1, 0), (2, 0), (3, 0)], **{limit: size}))
    counts = {each.partition_index: len(batches(each.records)) for each in fetched(response)}
    assert counts == {0: 0, 1: 1, 2: 0, 3: 0}


def test_partition_limit_holds_after_the_first_batch_though_the_total_has_capacity(client):
    topic = filled_topic(client, 4, 1)
    request = fetch_request(topic, [(index, 0) for index in range(4)], partition_max_bytes=len(KIB_BATCH) - 1)
    assert [len(batches(each.records)) for each in fetched(client.call("Fetch", request))] == [1, 0, 0, 0]


def test_limits_hold_over_many_partitions(client):
    topic, size = filled_topic(client, 24, 3), len(KIB_BATCH)
    offsets = dict.fromkeys(range(24), 0)
    while positions := [(partition, offset) for partition, offset in offsets.items() if offset < 3]:
        request = fetch_request(topic, positions, partition_max_bytes=2 * size + 10, max_bytes=9 * size + 10)
        partitions = fetched(client.call("Fetch", request))
        assert len(partitions) == len(positions)
        assert size <= sum(len(each.records) for each in partitions) <= 9 * size + 10
        for each in partitions:
            assert (each.error_code, each.high_watermark) == (Error.NONE, 3)
            assert len(each.records) <= 2 * size + 10
            for got in batches(each.records):
                assert got.base == offsets[each.partition_index]
                offsets[each.partition_index] += 1


def test_partition_named_twice_is_answered(client):
    topic = filled_topic(client, 2, 1)
    response = client.call("Fetch", fetch_request(topic, [(0, 0), (1, 0), (0, 0)], max_wait_ms=FOR_EVER_MS))
    assert {each.error_code for each in fetched(response)} == {Error.NONE}
    assert {each.partition_index for each in fetched(response) if each.records} == {0, 1}


def test_fetch_at_the_end_waits_its_time_and_comes_back_empty(client):
    topic = filled_topic(client, 1, 1)
    started = time.monotonic()
    response = client.fetch(topic, 1, max_wait_ms=300)
    # A lower bound, which a slow machine cannot break.
    assert time.monotonic() - started >= 0.25
    assert (response.error_code, response.high_watermark, response.records) == (Error.NONE, 1, b"")


def test_min_bytes_of_zero_never_waits(client):
    assert client.fetch(client.topic(), 0, min_bytes=0, max_wait_ms=FOR_EVER_MS).records == b""


@pytest.mark.parametrize("partition", range(4))
def test_data_on_any_partition_wakes_a_waiting_fetch(client, other, partition):
    topic = client.topic(4)
    client.send("Fetch", fetch_request(topic, [(index, 0) for index in range(4)], max_wait_ms=FOR_EVER_MS))
    assert_waiting(client, other)
    other.append(topic, batch([b"wake"]), partition)
    got = {each.partition_index: values(each.records) for each in fetched(client.receive()) if each.records}
    assert got == {partition: [b"wake"]}


def test_min_bytes_is_summed_over_partitions(client, other):
    topic = client.topic(3)
    positions = [(index, 0) for index in range(3)]
    client.send(
        "Fetch", fetch_request(topic, positions, min_bytes=3 * len(KIB_BATCH), max_wait_ms=FOR_EVER_MS)
    )
    for partition in range(3):
        assert_waiting(client, other)
        other.append(topic, KIB_BATCH, partition)
    assert [len(each.records) for each in fetched(client.receive())] == [len(KIB_BATCH)] * 3


def test_fetch_short_of_min_bytes_returns_what_there_is_when_its_time_is_up(client):
    response = client.fetch(filled_topic(client, 1, 2), 0, min_bytes=MIB, max_wait_ms=100)
    assert len(batches(response.records)) == 2


def test_topic_deleted_under_a_waiting_fetch_ends_the_wait(client, other):
    topic = client.topic(2)
    client.send("Fetch", fetch_request(topic, [(0, 0), (1, 0)], max_wait_ms=FOR_EVER_MS))
    assert_waiting(client, other)
    assert other.delete(topic).error_code == Error.NONE
    partitions = fetched(client.receive())
    assert [each.records for each in partitions] == [b"", b""]
    gone = {Error.UNKNOWN_TOPIC_OR_PARTITION, Error.NOT_LEADER_OR_FOLLOWER}
    assert gone & {each.error_code for each in partitions}


@pytest.mark.parametrize("mode", ["zero-copy", "copy"])
def test_hot_and_cold_reads_cross_segments_in_either_fetch_mode(brokers, mode):
    broker = brokers(settings={"fetch.mode": mode}).start()
    client, source = broker.client(), random.Random(1)
    topic = client.topic(2, {"segment.bytes": MIB})
    sent = [source.randbytes(source.randrange(150_000)) for _ in range(80)]
    for n, value in enumerate(sent):
        client.append(topic, batch([value]), n % 2)
    assert [client.read_values(topic, index) for index in (0, 1)] == [sent[0::2], sent[1::2]]
    client = broker.restart("stop")
    assert [client.read_values(topic, index) for index in (0, 1)] == [sent[0::2], sent[1::2]]
