"""`ringlane import` brings committed offsets along."""

import struct

from harness import now_ms, until
from harness.errors import Error
from harness.groups import OFFSETS, Group, partition_for, text
from harness.paths import FIXTURES
from harness.records import Record
from tools.test_import import Kafka, stored, take

# Written by Apache Kafka 3.9.0. It also holds an aborted transactional commit and a deleted group.
# The client that committed the one text sent its closing NUL along.
SEGMENT = FIXTURES / "kafka-3.9-consumer-offsets.log"
SERVED_BY_KAFKA = {
    "audit": {("codecs", 0): (100, ""), ("trimmed", 0): (300, "checked to here\0"), ("txn", 0): (5, "")},
    "billing": {("plain", 0): (250, ""), ("plain", 1): (400, "")},
}
COMPACT = [("cleanup.policy", "compact")]


def test_groups_have_the_offsets_that_kafka_served(tmp_path, brokers):
    kafka, target = Kafka(tmp_path / "kafka"), brokers()
    kafka.topic(OFFSETS, (0, SEGMENT.read_bytes()), settings=COMPACT)
    take(kafka, target)
    client = target.start().client()
    for name, served in SERVED_BY_KAFKA.items():
        entries = Group(client, name).entries()
        assert {key: (it.committed_offset, it.metadata) for key, it in entries.items()} == served
    listed = {group.group_id: group.group_state for group in client.call("ListGroups").groups}
    assert listed == dict.fromkeys(SERVED_BY_KAFKA, "Empty")
    assert len(client.describe(OFFSETS).partitions) == 1


def test_groups_hash_by_the_imported_partition_count(tmp_path, brokers):
    kafka, target, names = Kafka(tmp_path / "kafka"), brokers(), [f"group-{n}" for n in range(9)]
    kafka.topic("t")
    kafka.topic(OFFSETS, partitions=3, settings=COMPACT)
    logs = [[], [], []]
    for n, name in enumerate(names):
        # Version 4 is the flexible form: an empty compact string, and no tagged fields.
        value = struct.pack(">hqiBqB", 4, n, -1, 1, now_ms(), 0)
        logs[partition_for(name, 3)].append(Record(value, b"\0\1" + text(name) + text("t") + bytes(4)))
    for index, records in enumerate(logs):
        (kafka.path / f"{OFFSETS}-{index}/{0:020}.log").write_bytes(stored(0, records))
    take(kafka, target)
    client = target.start().client()
    for n, name in enumerate(names):
        assert Group(client, name).offsets() == {("t", 0): n}
        assert Group(client, name).commit("t", 100) == Error.NONE
    assert [client.end_offset(OFFSETS, index) for index in range(3)] == [2 * len(log) for log in logs]


def test_a_record_that_cannot_be_read_is_named_and_never_taken_for_no_offsets(tmp_path, brokers):
    kafka, target = Kafka(tmp_path / "kafka"), brokers()
    from_the_future = Record(struct.pack(">h", 99), b"\0\1" + text("g") + text("t") + bytes(4))
    kafka.topic(OFFSETS, (0, stored(0, [from_the_future])), settings=COMPACT)
    take(kafka, target)
    client = target.start().client()
    until(lambda: f"{OFFSETS}-0: at offset 0, a record has version 99" in target.log, "the error")
    response = client.call("OffsetFetch", {"group_id": "g", "topics": None})
    assert response.error_code == Error.COORDINATOR_NOT_AVAILABLE
