"""`ringlane import` brings committed offsets along."""

import struct
from uuid import UUID

from harness import now_ms, until
from harness.client import GROUP
from harness.errors import Error
from harness.groups import OFFSETS, ConsumerMember, Group, partition_for, text
from harness.paths import FIXTURES
from harness.records import Record
from tools import test_import
from tools.test_import import Kafka, id_of, setting, stored, take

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


def test_members_of_the_consumer_protocol_carry_on_where_kafka_left_them(tmp_path, brokers, monkeypatch):
    """Apache Kafka 4.2 wrote the segment, as two members joined a classic one."""
    ids = {"orders": UUID("3362ad54-e38e-4993-8827-4531a9ac7c2c").bytes}
    monkeypatch.setattr(test_import, "id_of", lambda topic: ids.get(topic) or id_of(topic))
    kafka, target = Kafka(tmp_path / "kafka"), brokers()
    kafka.topic("orders", partitions=4)
    kafka.topic(OFFSETS, (88, (FIXTURES / "kafka-4.2-consumer-group.log").read_bytes()), settings=COMPACT)
    kafka.commit([setting("assigned", "consumer.heartbeat.interval.ms", "6000", GROUP)])
    take(kafka, target)
    group = Group(target.start().client(), "assigned").ready()

    def members():
        described = group.describe_consumers()
        assert (described.group_state, described.group_epoch, described.assignor_name) == (
            "Stable",
            3,
            "range",
        )
        return [
            (it.instance_id, it.rack_id, it.subscribed_topic_regex, it.member_type, topic.partitions)
            for it in described.members
            for topic in it.assignment.topic_partitions
        ]

    served = [(None, None, "ord.*", 1, [3]), ("static", "north", "", 1, [2]), ("old", None, "", 0, [0, 1])]
    assert (members(), group.offsets()) == (served, {("orders", 2): 7})
    member = ConsumerMember(group, "orders")
    member.id, member.epoch = "matching", 3
    assert (member.heartbeat().heartbeat_interval_ms, member.commit(1, 3)) == (6000, Error.NONE)
    assert members() == served


def test_the_positions_of_share_groups_are_reported_as_left_behind(tmp_path, brokers):
    kafka = Kafka(tmp_path / "kafka")
    kafka.topic("__share_group_state")
    (left,) = take(kafka, brokers(), status=1).not_taken
    assert "the positions of share groups" in left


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
