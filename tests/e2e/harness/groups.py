"""Groups and their members at the level of the wire, and a reader of `__consumer_offsets`."""

import io
import struct
from types import SimpleNamespace

from harness import fresh_name, until
from harness.client import FOR_EVER_MS, Client
from harness.errors import Error
from harness.schema import read_exactly

OFFSETS = "__consumer_offsets"
MOVING = {Error.COORDINATOR_LOAD_IN_PROGRESS, Error.COORDINATOR_NOT_AVAILABLE, Error.NOT_COORDINATOR}
PROMPT_GROUPS = {
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 100,
    "group.consumer.heartbeat.interval.ms": 100,
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.min.session.timeout.ms": 200,
    "offsets.topic.num.partitions": 4,
}


def partition_for(group, partitions):
    """The group's partition of `__consumer_offsets`, by Java's `String.hashCode`. For ASCII names only."""
    code = sum(ord(letter) * 31**power for power, letter in enumerate(reversed(group))) % 2**32
    return min(code, 2**32 - code) % 2**31 % partitions


def text(value):
    return struct.pack(">h", len(value.encode())) + value.encode()


def subscription(topic):
    return struct.pack(">hi", 0, 1) + text(topic) + struct.pack(">i", -1)


def coordinator(cluster, group):
    """The running node that coordinates the group."""

    def serving():
        for node in cluster.running():
            with Client(node.address) as client:
                if client.call("FindCoordinator", {"key": group}).node_id == node.id:
                    return Group(client, group).is_loaded() and node
        return None

    return until(serving, "a coordinator")


class Group:
    def __init__(self, client, name=None):
        self.client, self.name = client, name or fresh_name()

    def is_loaded(self):
        return self.describe().error_code not in MOVING

    def ready(self):
        until(lambda: self.client.call("FindCoordinator", {"key": self.name}).node_id >= 0, "a coordinator")
        until(self.is_loaded, "the coordinator to load")
        return self

    def describe(self, version=None):
        return self.client.call("DescribeGroups", {"groups": [self.name]}, version).groups[0]

    def describe_consumers(self, version=None):
        return self.client.call("ConsumerGroupDescribe", {"group_ids": [self.name]}, version).groups[0]

    def await_stable(self, count):
        def stable():
            group = self.describe()
            return (group.group_state, len(group.members)) == ("Stable", count) and group.members

        return until(stable, f"a stable group of {count}")

    def commit(self, topic, offset, partition=0, metadata="", version=None, leader_epoch=4, **fields):
        entry = {"partition_index": partition, "committed_offset": offset, "committed_metadata": metadata}
        topics = [{"name": topic, "partitions": [{**entry, "committed_leader_epoch": leader_epoch}]}]
        request = {"group_id": self.name, "topics": topics, **fields}
        return self.client.call("OffsetCommit", request, version).topics[0].partitions[0].error_code

    def entries(self):
        """The group's committed offsets. Retries only while the coordinator is loading or moving."""

        def attempt():
            response = self.client.call("OffsetFetch", {"group_id": self.name, "topics": None})
            return response.error_code not in MOVING and response

        response = until(attempt, "the offsets")
        assert response.error_code == Error.NONE
        return {(topic.name, it.partition_index): it for topic in response.topics for it in topic.partitions}

    def offsets(self):
        return {key: entry.committed_offset for key, entry in self.entries().items()}

    def delete(self, version=None):
        return self.client.call("DeleteGroups", {"groups_names": [self.name]}, version).results[0].error_code


class Member:
    """A member of a group. To block in a rebalance, it needs a connection of its own."""

    def __init__(self, group, client=None, instance=None, topic="t", session_ms=FOR_EVER_MS):
        self.group, self.client, self.instance = group, client or group.client, instance
        self.id, self.generation, self.topic, self.session_ms = "", -1, topic, session_ms

    def _identity(self):
        return {"group_id": self.group.name, "member_id": self.id, "group_instance_id": self.instance}

    def send_join(self, version=None, **fields):
        request = {
            "session_timeout_ms": self.session_ms,
            "rebalance_timeout_ms": FOR_EVER_MS,
            "protocol_type": "consumer",
            "protocols": [{"name": "range", "metadata": subscription(self.topic)}],
        }
        self.client.send("JoinGroup", self._identity() | request | fields, version)

    def joined(self):
        response = self.client.receive()
        self.id, self.generation = response.member_id, response.generation_id
        return response

    def join(self, version=None, **fields):
        self.send_join(version, **fields)
        return self.joined()

    def get_id(self):
        assert self.join().error_code == Error.MEMBER_ID_REQUIRED
        return self

    def send_sync(self, assignments=None, version=None, **fields):
        given = [{"member_id": to.id, "assignment": data} for to, data in (assignments or {}).items()]
        request = {"generation_id": self.generation, "assignments": given, **fields}
        self.client.send("SyncGroup", self._identity() | request, version)

    def sync(self, assignments=None, version=None, **fields):
        self.send_sync(assignments, version, **fields)
        return self.client.receive()

    def join_and_sync(self, assignment=b"all"):
        """Becomes the only member of a stable group."""
        if not self.instance:
            self.get_id()
        assert self.join().error_code == Error.NONE
        assert self.sync({self: assignment}).assignment == assignment
        return self

    def heartbeat(self, version=None):
        request = self._identity() | {"generation_id": self.generation}
        return self.client.call("Heartbeat", request, version).error_code

    def await_rebalance(self):
        until(lambda: self.heartbeat() == Error.REBALANCE_IN_PROGRESS, "a rebalance")

    def commit(self, offset, version=None, **fields):
        own = self._identity() | {"generation_id_or_member_epoch": self.generation}
        return self.group.commit(self.topic, offset, version=version, **own | fields)

    def leave(self, version=None):
        members = [{"member_id": self.id, "group_instance_id": self.instance}]
        request = {"group_id": self.group.name, "member_id": self.id, "members": members}
        response = self.client.call("LeaveGroup", request, version)
        return response.error_code or sum(each.error_code for each in getattr(response, "members", []))


class ConsumerMember:
    """A member under the consumer protocol (KIP-848), which keeps track of its epoch and its assignment."""

    def __init__(self, group, topic=None, instance=None):
        self.group, self.topic, self.instance = group, topic, instance
        self.id, self.epoch, self.assignment = fresh_name(), 0, []

    @property
    def partitions(self):
        return sorted(index for topic in self.assignment for index in topic["partitions"])

    def heartbeat(self, version=None, **fields):
        own = {"member_id": self.id, "member_epoch": self.epoch, "instance_id": self.instance}
        request = {"group_id": self.group.name, **own, **fields}
        response = self.group.client.call("ConsumerGroupHeartbeat", request, version)
        if response.error_code == Error.NONE:
            self.id, self.epoch = response.member_id, response.member_epoch
        if response.assignment:
            self.assignment = [vars(topic) for topic in response.assignment.topic_partitions]
        return response

    def try_join(self, version=None, **fields):
        topics = [self.topic] if self.topic else []
        request = {
            "rebalance_timeout_ms": FOR_EVER_MS,
            "subscribed_topic_names": topics,
            "topic_partitions": [],
        }
        return self.heartbeat(version, **request | fields)

    def join(self, version=None, **fields):
        assert self.try_join(version, **fields).error_code == Error.NONE
        return self

    def await_partitions(self, count):
        """Confirms each assignment, until one has this many partitions."""

        def has_confirmed():
            confirmed = self.partitions
            assert self.heartbeat(topic_partitions=self.assignment).error_code == Error.NONE
            return len(confirmed) == len(self.partitions) == count

        until(has_confirmed, f"{count} partitions")
        return self

    def commit(self, offset, partition=0, epoch=None):
        own = {"member_id": self.id, "generation_id_or_member_epoch": epoch or self.epoch}
        return self.group.commit(self.topic, offset, partition, **own)

    def leave(self):
        return self.heartbeat(member_epoch=-1).error_code


# Kafka's records, by the version of the key and of the value. A field is a `struct` code, `text`, `bytes`,
# or a list for an array.
KEYS = {1: {"group": "text", "topic": "text", "partition": "i"}, 2: {"group": "text"}}
MEMBER = dict(
    id="text", instance="text", client_id="text", client_host="text", rebalance_ms="i", session_ms="i",
    subscription="bytes", assignment="bytes",
)  # fmt: skip
VALUES = {
    (1, 3): dict(offset="q", leader_epoch="i", metadata="text", time="q"),
    (2, 3): dict(kind="text", generation="i", protocol="text", leader="text", time="q", members=[MEMBER]),
}


def _read(stream, kind):
    if isinstance(kind, dict):
        return SimpleNamespace(**{name: _read(stream, field) for name, field in kind.items()})
    if isinstance(kind, list):
        return [_read(stream, kind[0]) for _ in range(_read(stream, "i"))]
    if kind == "bytes":
        return read_exactly(stream, _read(stream, "i"))
    if kind == "text":
        size = _read(stream, "h")
        return None if size < 0 else read_exactly(stream, size).decode()
    return struct.unpack(">" + kind, read_exactly(stream, struct.calcsize(">" + kind)))[0]


def parse(record):
    """The key and the value of a record of `__consumer_offsets`."""
    key, value = io.BytesIO(record.key), io.BytesIO(record.value or b"")
    kind = _read(key, "h")
    parsed = _read(key, KEYS[kind]), record.value and _read(value, VALUES[kind, _read(value, "h")])
    assert key.read() == value.read() == b"", "bytes are left over"
    return parsed
