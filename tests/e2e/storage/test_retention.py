"""Retention, DeleteRecords and compaction, one behaviour at a time."""

import pytest

from groups.test_group_clients import with_kafkajs
from harness import fresh_name, now_ms, until
from harness.broker import PROMPT_MAINTENANCE
from harness.client import FOR_EVER_MS, MIB, fetch_request, fetched, produce_request
from harness.errors import Error
from harness.groups import PROMPT_GROUPS
from harness.records import CODECS, Record, batch, batches

COMPACTED = {"cleanup.policy": "compact", "segment.ms": 50, "min.cleanable.dirty.ratio": 0.001}
HOUR_MS = 3_600_000


def offsets(client, topic):
    return [record.offset for record in client.read_remaining(topic)]


def fill(client, topic, count):
    """Appends large batches, three of which fit a segment of 1 MiB."""
    for _ in range(count):
        client.append(topic, batch([bytes(300_000)]))


def await_compaction(client, topic, expected):
    """Keeps writing, since the active segment is not compacted and only a write rolls it."""

    def is_done():
        client.append(topic, batch([Record(b"", b"filler")]))
        left = [record for record in client.read_remaining(topic) if record.key != b"filler"]
        return [(record.offset, record.key, record.value) for record in left] == expected

    until(is_done, "compaction")


def test_size_retention_drops_whole_segments_while_enough_remains(client):
    topic = client.topic(configs={"segment.bytes": MIB})
    fill(client, topic, 14)
    assert offsets(client, topic) == list(range(14))
    client.configure(topic, {"retention.bytes": 2 * MIB})
    until(lambda: client.start_offset(topic) == 6, "two segments to go")
    assert client.fetch(topic, 5).error_code == Error.OFFSET_OUT_OF_RANGE
    assert client.fetch(topic, 6).log_start_offset == 6
    assert offsets(client, topic) == list(range(6, 14))


def test_time_retention_goes_by_the_records_own_times(client):
    topic = client.topic(configs={"segment.bytes": MIB, "retention.ms": HOUR_MS})
    for age_ms in (3 * HOUR_MS, 2 * HOUR_MS, 0, 2 * HOUR_MS):
        client.append(topic, batch([Record(bytes(600_000), time=now_ms() - age_ms)]))
    until(lambda: client.start_offset(topic) == 2, "the old segments to go")
    assert offsets(client, topic) == [2, 3]


def test_a_log_that_expires_whole_keeps_its_end(client):
    topic = client.topic(configs={"retention.ms": 50})
    client.append(topic, batch([b"a", b"b"]))
    until(lambda: client.start_offset(topic) == 2, "the log to empty")
    assert client.append(topic, batch([b"c"])) == 2


def test_delete_records_moves_the_start_forward_only_and_never_past_the_end(client):
    topic = client.topic()
    client.append(topic, batch([b"a", b"b", b"c"]))
    for wrong in (4, -2):
        refused = client.delete_records(topic, wrong)
        assert (refused.error_code, refused.low_watermark) == (Error.OFFSET_OUT_OF_RANGE, -1)
    assert [client.delete_records(topic, before).low_watermark for before in (0, 2, 1)] == [0, 2, 2]
    assert client.fetch(topic, 1).error_code == Error.OFFSET_OUT_OF_RANGE
    assert client.offset_at(topic, 0).offset == 2
    assert offsets(client, topic) == [2]
    assert client.delete_records(topic, -1).low_watermark == 3
    assert client.produce(topic, batch([b"d"])).log_start_offset == 3


def test_delete_records_answers_for_each_partition(client):
    topic = client.topic(4)
    for partition in range(4):
        client.append(topic, batch([b"v"] * 5), partition)
    cuts = [{"partition_index": index, "offset": before} for index, before in enumerate([1, -1, 9, 3, 1])]
    topics = [{"name": topic, "partitions": cuts}, {"name": "missing", "partitions": cuts[:1]}]
    response = client.call("DeleteRecords", {"topics": topics, "timeout_ms": 30_000})
    assert {
        (each.name, part.partition_index): part.error_code or f"starts at {part.low_watermark}"
        for each in response.topics
        for part in each.partitions
    } == {
        (topic, 0): "starts at 1",
        (topic, 1): "starts at 5",
        (topic, 2): Error.OFFSET_OUT_OF_RANGE,
        (topic, 3): "starts at 3",
        (topic, 4): Error.UNKNOWN_TOPIC_OR_PARTITION,
        ("missing", 0): Error.UNKNOWN_TOPIC_OR_PARTITION,
    }


def test_delete_records_sees_the_writes_sent_before_it(client):
    topic = client.topic()
    frames = [client.frame("Produce", produce_request(topic, {0: batch([b"v"])})) for _ in range(20)]
    topics = [{"name": topic, "partitions": [{"partition_index": 0, "offset": -1}]}]
    client.socket.sendall(b"".join(frames) + client.frame("DeleteRecords", {"topics": topics}))
    responses = [client.receive() for _ in range(21)]
    assert responses[-1].topics[0].partitions[0].low_watermark == 20


@pytest.mark.ringlane_only
def test_a_waiting_fetch_learns_that_its_records_were_deleted(client, other):
    topic = client.topic()
    client.append(topic, batch([b"a", b"b"]))
    other.send("Fetch", fetch_request(topic, [(0, 0)], min_bytes=MIB, max_wait_ms=FOR_EVER_MS))
    assert client.delete_records(topic, -1).low_watermark == 2
    assert fetched(other.receive())[0].error_code == Error.OFFSET_OUT_OF_RANGE


@pytest.mark.parametrize(
    ("policy", "error"), [("compact", Error.POLICY_VIOLATION), ("compact,delete", Error.NONE)]
)
def test_delete_records_needs_delete_in_the_policy(client, policy, error):
    topic = client.topic(configs={"cleanup.policy": policy})
    client.append(topic, batch([Record(b"v", b"k")]))
    assert client.delete_records(topic, 1).error_code == error
    assert client.start_offset(topic) == (0 if error else 1)


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_the_start_survives_a_restart(brokers, how):
    broker = brokers(settings=PROMPT_MAINTENANCE).start()
    client = broker.client()
    cut, emptied, expired = (client.topic(configs={"segment.bytes": MIB}) for _ in range(3))
    for topic in (cut, emptied, expired):
        fill(client, topic, 8)
    client.configure(expired, {"retention.ms": 1})
    until(lambda: client.start_offset(expired) == 8, "the log to empty")
    client.configure(expired, {"retention.ms": -1})
    assert client.delete_records(emptied, -1).low_watermark == 8
    assert client.delete_records(cut, 4).low_watermark == 4

    client = broker.restart(how, shards=3)
    for topic, start in [(cut, 4), (emptied, 8), (expired, 8)]:
        assert client.fetch(topic, start - 1).error_code == Error.OFFSET_OUT_OF_RANGE
        assert client.append(topic, batch([b"next"])) == 8
        assert offsets(client, topic) == list(range(start, 9))
    until(lambda: [int(path.stem) for path in broker.segments(cut)] == [3, 6], "the first segment to go")


def test_a_compacted_topic_refuses_a_record_without_a_key(client):
    assert client.produce(client.topic(configs=COMPACTED), batch([b"v"])).error_code == Error.INVALID_RECORD


@pytest.mark.parametrize("codec", CODECS)
def test_compaction_keeps_each_keys_last_record_at_its_offset_until_a_tombstone_expires(client, codec):
    topic = client.topic(configs=COMPACTED)
    client.append(topic, batch([Record(b"old", key) for key in (b"x", b"y", b"z")], codec))
    client.append(topic, batch([Record(None, b"z"), Record(b"new", b"x")], codec))
    await_compaction(client, topic, [(1, b"y", b"old"), (3, b"z", None), (4, b"x", b"new")])

    brief = client.topic(configs=COMPACTED | {"delete.retention.ms": 50})
    client.append(brief, batch([Record(b"old", b"x"), Record(b"old", b"y"), Record(None, b"x")], codec))
    await_compaction(client, brief, [(1, b"y", b"old")])
    assert client.start_offset(brief) == 0


def test_a_topic_is_compacted_once_its_policy_says_so(client):
    topic = client.topic()
    client.append(topic, batch([Record(b"old", b"k"), Record(b"new", b"k")]))
    client.configure(topic, COMPACTED)
    await_compaction(client, topic, [(1, b"k", b"new")])


def test_a_fetch_passes_over_emptied_batches_that_would_fill_its_response(brokers):
    broker = brokers(settings=PROMPT_MAINTENANCE | PROMPT_GROUPS).start()
    client, large = broker.client(), b"x" * (MIB - 200)
    topic, producer = client.topic(configs=COMPACTED), client.producer()
    for sequence in range(8):
        client.append(topic, batch([Record(b"old", b"key")], producer=producer, sequence=sequence))
    client.append(topic, batch([Record(large, b"key")]))
    await_compaction(client, topic, [(8, b"key", large)])
    stored = batches(broker.segments(topic)[0].read_bytes())
    assert [it.base for it in stored if not it.records] == list(range(2, 8))
    assert [it.base for it in batches(client.fetch(topic, 0, partition_max_bytes=1).records)] == [8]
    assert with_kafkajs(broker.address, fresh_name(), topic, 1) == [large]
