"""The data directory is in Kafka's formats."""

import base64
import random
import struct
from itertools import pairwise

import pytest

from harness import now_ms, until
from harness.broker import Broker
from harness.client import MIB
from harness.errors import Error
from harness.records import Record, batch, batches

INDEX_INTERVAL_BYTES = 4096


@pytest.fixture(scope="module", params=["stop", "kill"])
def stopped(request, binary, tmp_path_factory):
    """A cleanly stopped broker that restarted in mid-segment, with its topic's id and the batches served."""
    with Broker(binary, tmp_path_factory.mktemp("files")) as broker:
        client, source, start = broker.start().client(), random.Random(5), now_ms()
        client.topic(2, {"segment.bytes": MIB}, name="events")
        for n in range(240):
            if n == 130:
                client = broker.restart(request.param)
            size, time = source.choice([10, 300, 1000, 20_000]), start + n * 10 + source.randrange(50)
            client.append(
                "events", batch([Record(source.randbytes(size), time=time + step) for step in range(3)])
            )
        broker.topic_id, broker.served = client.describe("events").topic_id, client.read_batches("events")
    assert len(broker.segments("events")) >= 3
    return broker


def entries(segment, suffix, layout):
    return list(struct.iter_unpack(layout, segment.with_suffix(suffix).read_bytes()))


def test_segments_hold_the_served_batches_and_nothing_else(stopped):
    stored = []
    for segment in stopped.segments("events"):
        data = segment.read_bytes()
        found = batches(data)
        assert sum(len(each.raw) for each in found) == len(data) <= MIB
        assert segment.name == f"{found[0].base:020}.log"
        stored += found
    assert [each.raw for each in stored] == [each.raw for each in stopped.served]


def test_unused_partition_holds_no_bytes(stopped):
    assert sum(segment.stat().st_size for segment in stopped.segments("events", 1)) == 0


@pytest.mark.parametrize("partition", [0, 1])
def test_partition_metadata_holds_the_topic_id(stopped, partition):
    text = (stopped.partition_dir("events", partition) / "partition.metadata").read_text()
    encoded = base64.urlsafe_b64encode(stopped.topic_id.bytes).decode().rstrip("=")
    assert text.splitlines() == ["version: 0", f"topic_id: {encoded}"]


def test_offset_index_is_sparse_and_points_at_batches(stopped):
    for segment in stopped.segments("events"):
        found, index = batches(segment.read_bytes()), entries(segment, ".index", ">II")
        last_offset_at = {each.position: each.last for each in found}
        for relative, position in index:
            assert last_offset_at.get(position) == int(segment.stem) + relative
        positions = [0, *(position for _, position in index)]
        assert all(after - before > INDEX_INTERVAL_BYTES for before, after in pairwise(positions))
        # Twice the interval, since Kafka starts counting anew after a restart.
        widest = 2 * (INDEX_INTERVAL_BYTES + max(len(each.raw) for each in found))
        assert all(after - before <= widest for before, after in pairwise([*positions, found[-1].position]))


def test_time_index_rises_and_points_at_the_batch_with_the_highest_time_so_far(stopped):
    segments = stopped.segments("events")
    for segment in segments:
        found, index = batches(segment.read_bytes()), entries(segment, ".timeindex", ">qI")
        assert all(a[0] < b[0] and a[1] < b[1] for a, b in pairwise(index))
        for time, relative in index:
            so_far = [each for each in found if each.base <= int(segment.stem) + relative]
            assert int(segment.stem) + relative <= so_far[-1].last
            assert time == so_far[-1].max_time == max(each.max_time for each in so_far)
        if segment != segments[-1]:
            assert len(index) > 1
            assert index[-1][0] == max(each.max_time for each in found), (
                "a sealed segment ends with its highest"
            )


def test_deleted_topic_leaves_no_directory(broker):
    client = broker.client()
    doomed, kept = client.topic(3), client.topic()
    for partition in range(3):
        client.append(doomed, batch([b"doomed"]), partition)
    client.append(kept, batch([b"kept"]))
    assert len(list(broker.data_dir.glob(f"{doomed}*"))) == 3
    assert client.delete(doomed).error_code == Error.NONE
    until(lambda: not list(broker.data_dir.glob(f"{doomed}*")), "the directories to go")
    broker.stop()
    assert [path for path in broker.data_dir.rglob("*.log") if b"doomed" in path.read_bytes()] == []
    assert broker.start().client().read_values(kept) == [b"kept"]


def test_an_offset_is_found_by_the_sparse_index_without_reading_its_segment_from_the_start(brokers):
    broker = brokers(settings={"log.scrub.bytes.per.second": 0}).start()
    client = broker.client()
    topic = client.topic()
    for number in range(60):
        client.append(topic, batch([bytes([number]) * 300] * 3))
    broker.stop()
    (segment,) = broker.segments(topic)
    stored = batches(segment.read_bytes())
    index_entries = segment.with_suffix(".index").stat().st_size // 8
    assert 0 < index_entries < len(stored) / 4
    # A read that passes the first batch now takes the partition offline.
    with segment.open("r+b") as file:
        file.write(bytes(len(stored[0].raw)))

    client = broker.start().client()
    # Backwards, so that no read goes on from the one before.
    for offset in reversed(range(30, 180)):
        found = batches(client.fetch(topic, offset, partition_max_bytes=1).records)
        assert found[0].raw == stored[offset // 3].raw
    assert client.fetch(topic, 0).error_code == Error.KAFKA_STORAGE_ERROR
