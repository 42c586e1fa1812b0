"""Damaged records take one partition offline; damaged derived files cost nothing."""

import json
import random
import subprocess

import pytest

from harness import now_ms, until
from harness.admin import Admin
from harness.client import MIB
from harness.errors import Error
from harness.records import Record, batch, batches, flip_a_bit
from harness.transactions import Producer, committed_values, stable_offset

VALUES = [bytes([n]) * 100_000 for n in range(25)]
NO_SCRUB = {"log.scrub.bytes.per.second": 0}
PROMPT_SCRUB = {"log.initial.task.delay.ms": 0, "log.scrub.interval.ms": 50}


def filled(broker):
    """A topic whose two partitions each hold VALUES in three segments."""
    client = broker.client()
    topic = client.topic(2, {"segment.bytes": MIB})
    for value in VALUES:
        for partition in range(2):
            client.append(topic, batch([value]), partition)
    return topic


def flip_in_third_batch(segment):
    victim = batches(segment.read_bytes())[2]
    with segment.open("r+b") as file:
        file.seek(victim.position + 5000)
        file.write(bytes([victim.raw[5000] ^ 4]))
    return victim


def assert_only_partition_0_is_offline(broker, topic, segment, victim):
    client = broker.client()
    assert client.fetch(topic, victim.base).error_code == Error.KAFKA_STORAGE_ERROR
    assert client.fetch(topic, 0).error_code == Error.KAFKA_STORAGE_ERROR
    assert client.produce(topic, batch([b"more"])).error_code == Error.KAFKA_STORAGE_ERROR
    assert client.delete_records(topic, 1).error_code == Error.KAFKA_STORAGE_ERROR
    until(lambda: f"{segment} is damaged at byte {victim.position}:" in broker.log, "the message")
    assert client.append(topic, batch([b"more"]), 1) == len(VALUES)
    assert client.read_values(topic, 1) == [*VALUES, b"more"]


@pytest.mark.parametrize("place", [1, -1], ids=["sealed", "active"])
def test_a_read_finds_a_flipped_bit_and_the_file_is_left_alone(brokers, place):
    broker = brokers(shards=1, settings=NO_SCRUB).start()
    topic = filled(broker)
    broker.stop()
    segment = broker.segments(topic)[place]
    intact, victim = segment.read_bytes(), flip_in_third_batch(segment)
    damaged = segment.read_bytes()
    assert_only_partition_0_is_offline(broker.start(), topic, segment, victim)
    broker.kill()
    assert segment.read_bytes() == damaged

    segment.write_bytes(intact)
    assert broker.start().client().read_values(topic) == VALUES


@pytest.mark.parametrize("place", [1, -1], ids=["sealed", "active"])
def test_the_scrub_finds_a_flipped_bit_that_nobody_reads(brokers, place):
    broker = brokers(shards=1, settings=PROMPT_SCRUB).start()
    topic = filled(broker)
    segment = broker.segments(topic)[place]
    victim = flip_in_third_batch(segment)
    until(lambda: "is offline" in broker.log, "the scrub")
    assert_only_partition_0_is_offline(broker, topic, segment, victim)


def test_a_sole_replica_that_is_damaged_counts_as_an_offline_partition(brokers):
    broker = brokers(shards=1, settings=PROMPT_SCRUB)
    admin, topic = Admin(broker), filled(broker.start())
    command = [broker.binary, "cluster", "status", "--json", "--bootstrap", broker.address]
    assert subprocess.run(command, capture_output=True).returncode == 0
    flip_in_third_batch(broker.segments(topic)[1])
    until(lambda: "is offline" in broker.log, "the scrub")
    status = subprocess.run(command, capture_output=True)
    offline = [(it["topic"], it["partition"]) for it in json.loads(status.stdout)["offline"]]
    assert (status.returncode, offline) == (1, [(topic, 0)])
    assert admin.total("offline_partitions") == 1


HARMS = {
    "deleted": lambda path: path.unlink(),
    "halved": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "noise": lambda path: path.write_bytes(random.Random(7).randbytes(path.stat().st_size)),
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize(
    "suffixes", [[".index", ".timeindex"], [".snapshot"], [".index", ".summary"]], ids="".join
)
def test_derived_files_are_rebuilt(broker, harm, suffixes):
    client, start = broker.client(), now_ms()
    topic, producer = client.topic(configs={"segment.bytes": MIB}), client.producer()
    sent = [
        batch([Record(value, time=start + 10 * n)], producer=producer, sequence=n)
        for n, value in enumerate(VALUES)
    ]
    for each in sent:
        client.append(topic, each)
    broker.stop()
    sealed = [
        path.with_suffix(kind) for path in broker.segments(topic)[:-1] for kind in (".index", ".timeindex")
    ]
    indexes = [path.read_bytes() for path in sealed]
    for suffix in suffixes:
        paths = list(broker.partition_dir(topic).glob(f"*{suffix}"))
        assert paths
        for path in paths:
            HARMS[harm](path)

    client = broker.start().client()
    for n, value in enumerate(VALUES):
        assert client.offset_at(topic, start + 10 * n - 5).offset == n
        assert batches(client.fetch(topic, n, partition_max_bytes=1).records)[0].records[0].value == value
    assert client.append(topic, sent[-3]) == len(VALUES) - 3, "a retry is still known for one"
    assert client.end_offset(topic) == len(VALUES)
    broker.stop()
    assert [path.read_bytes() for path in sealed] == indexes


@pytest.mark.parametrize("lost", [[0], [1], [2], [4], [0, 1], [1, 2], [0, 1, 2, 3, 4]])
def test_a_repair_keeps_the_outcome_of_a_transaction_whose_marker_is_damaged(broker, lost):
    client = broker.client()
    topic, producer = client.topic(), Producer(client).start()
    outcomes = {b"a": True, b"b": False, b"c": True, b"d": False, b"e": True}
    for value, commit in outcomes.items():
        producer.send(topic, [value]).finish(commit)
    until(lambda: stable_offset(client, topic) == 2 * len(outcomes), "the last marker")
    broker.stop()
    (segment,) = broker.segments(topic)
    stored = [each.raw for each in batches(segment.read_bytes())]
    for number in lost:
        stored[2 * number + 1] = flip_a_bit(stored[2 * number + 1])
    segment.write_bytes(b"".join(stored))

    command = [broker.binary, "log", "repair", "--yes", broker.data_dir]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert all(f"offset {2 * number + 1} held a transaction's marker" in said for number in lost)
    broker.start().client().append(topic, batch([b"f"]))
    assert committed_values(broker.address, topic) == [b"a", b"c", b"e", b"f"]


def test_a_repair_commits_no_transaction_whose_abort_was_in_a_missing_segment(broker):
    client = broker.client()
    topic, producer = client.topic(configs={"segment.bytes": MIB}), Producer(client).start()
    producer.send(topic, [b"aborted"])
    for value in VALUES[:12]:
        client.append(topic, batch([value]))
    producer.finish(commit=False)
    for value in VALUES[12:]:
        client.append(topic, batch([value]))
    broker.stop()
    for path in broker.partition_dir(topic).glob(broker.segments(topic)[1].stem + ".*"):
        path.unlink()

    command = [broker.binary, "log", "repair", "--yes", broker.data_dir]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "If that was its marker" in said
    assert stable_offset(broker.start().client(), topic) == 0
