"""A small raw Kafka client, for exact control over what is sent and when."""

import io
import select
import socket
import ssl
import struct
from collections import deque

from harness import TIMEOUT_SECONDS, fresh_name, until
from harness.errors import Error
from harness.records import batches
from harness.schema import message, read_exactly

MIB = 1 << 20
LATEST, EARLIEST, MAX_TIMESTAMP, EARLIEST_LOCAL, LATEST_TIERED, PENDING_UPLOAD = -1, -2, -3, -4, -5, -6
TOPIC, BROKER, BROKER_LOGGER, GROUP = 2, 4, 8, 32
SET, DELETE, APPEND, SUBTRACT = range(4)
# Longer than a client's timeout: a fetch that waits this out fails its test.
FOR_EVER_MS = 4 * TIMEOUT_SECONDS * 1000
# For records that are known to exist, which may have to come from a bucket.
PRESENT_WAIT_MS = TIMEOUT_SECONDS * 1000 // 2
# The version used unless a test names one: the newest that still names topics.
VERSIONS = {
    "AddOffsetsToTxn": 4,
    "AddPartitionsToTxn": 3,
    "AlterClientQuotas": 1,
    "AlterConfigs": 2,
    "AlterPartitionReassignments": 0,
    "AlterReplicaLogDirs": 2,
    "AlterShareGroupOffsets": 0,
    "AlterUserScramCredentials": 0,
    "ApiVersions": 0,
    "ConsumerGroupDescribe": 1,
    "ConsumerGroupHeartbeat": 1,
    "CreateAcls": 3,
    "CreatePartitions": 3,
    "CreateTopics": 7,
    "DeleteAcls": 3,
    "DeleteGroups": 2,
    "DeleteRecords": 2,
    "DeleteShareGroupOffsets": 0,
    "DeleteTopics": 5,
    "DescribeAcls": 3,
    "DescribeClientQuotas": 1,
    "DescribeCluster": 1,
    "DescribeConfigs": 4,
    "DescribeGroups": 5,
    "DescribeLogDirs": 4,
    "DescribeProducers": 0,
    "DescribeQuorum": 2,
    "DescribeShareGroupOffsets": 1,
    "DescribeTopicPartitions": 0,
    "DescribeTransactions": 0,
    "DescribeUserScramCredentials": 0,
    "ElectLeaders": 2,
    "EndTxn": 4,
    "Fetch": 12,
    "FindCoordinator": 3,
    "Heartbeat": 4,
    "IncrementalAlterConfigs": 1,
    "InitProducerId": 4,
    "JoinGroup": 9,
    "LeaveGroup": 5,
    "ListConfigResources": 1,
    "ListGroups": 5,
    "ListOffsets": 8,
    "ListPartitionReassignments": 0,
    "ListTransactions": 1,
    "Metadata": 12,
    "OffsetCommit": 9,
    "OffsetDelete": 0,
    "OffsetFetch": 7,
    "OffsetForLeaderEpoch": 4,
    "Produce": 9,
    "SaslAuthenticate": 2,
    "SaslHandshake": 1,
    "ShareAcknowledge": 2,
    "ShareFetch": 2,
    "ShareGroupDescribe": 1,
    "ShareGroupHeartbeat": 1,
    "SyncGroup": 5,
    "TxnOffsetCommit": 3,
    "UpdateFeatures": 2,
    "WriteTxnMarkers": 1,
}


def produce_request(topic, records_by_partition, acks=-1, **identity):
    partitions = [{"index": index, "records": records} for index, records in records_by_partition.items()]
    topics = [{"name": topic, "partition_data": partitions, **identity}]
    return {"acks": acks, "timeout_ms": 30_000, "topic_data": topics}


def fetch_request(topic, positions, partition_max_bytes=MIB, leader_epoch=-1, topic_id=None, **fields):
    """`positions` is a list of (partition, offset)."""
    common = {"partition_max_bytes": partition_max_bytes, "current_leader_epoch": leader_epoch}
    partitions = [{"partition": index, "fetch_offset": offset, **common} for index, offset in positions]
    identity = {"topic_id": topic_id} if topic_id else {"topic": topic}
    return {"min_bytes": 1, "topics": [{**identity, "partitions": partitions}] if positions else [], **fields}


def resource(name, kind=TOPIC, **fields):
    return {"resource_type": kind, "resource_name": name, **fields}


def produced(response):
    return [partition for topic in response.responses for partition in topic.partition_responses]


def fetched(response):
    return [partition for topic in response.responses for partition in topic.partitions]


class Client:
    """One connection. `call` is the general form; `send` and `receive` are its halves, for pipelining."""

    def __init__(self, address, tls=None, client_id="e2e", source=None, timeout=TIMEOUT_SECONDS):
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), timeout, source and (source, 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)
        self.client_id, self._correlation = client_id.encode(), 0
        self._awaited = deque()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def frame(self, api, request=None, version=None):
        """A request's bytes. `receive` then expects its response, unless it is a produce with acks=0."""
        version = VERSIONS[api] if version is None else version
        layout, request = message(api + "Request", version), request or {}
        self._correlation += 1
        header = (
            struct.pack(">hhih", layout.key, version, self._correlation, len(self.client_id)) + self.client_id
        )
        body = header + (b"\0" if layout.flexible else b"") + layout.encode(request)
        if request.get("acks") != 0:
            self._awaited.append((self._correlation, api, version))
        return struct.pack(">i", len(body)) + body

    def send(self, api, request=None, version=None):
        self.socket.sendall(self.frame(api, request, version))

    def receive(self):
        """The next response, which must answer the oldest open request."""
        stream = io.BytesIO(self.receive_frame())
        correlation, api, version = self._awaited.popleft()
        assert struct.unpack(">i", stream.read(4))[0] == correlation, "replies are out of order"
        layout = message(api + "Response", version)
        if layout.flexible and api != "ApiVersions":
            assert read_exactly(stream, 1) == b"\0", "the reply's header has tagged fields"
        return layout.decode(stream)

    def receive_frame(self):
        return self._receive_bytes(struct.unpack(">i", self._receive_bytes(4))[0])

    def _receive_bytes(self, size):
        data = bytearray()
        while len(data) < size:
            chunk = self.socket.recv(min(size - len(data), MIB))
            if not chunk:
                raise ConnectionError("closed by the broker")
            data += chunk
        return data

    def call(self, api, request=None, version=None):
        self.send(api, request, version)
        return self.receive()

    def has_response(self):
        return bool(select.select([self.socket], [], [], 0)[0])

    def is_served(self):
        return self.call("ApiVersions").error_code == Error.NONE

    def is_closed_without_response(self):
        try:
            self.receive_frame()
        except (ConnectionError, ssl.SSLError):
            return True
        return False

    def try_authenticate(self, user, password):
        assert self.call("SaslHandshake", {"mechanism": "PLAIN"}).error_code == Error.NONE
        return self.call("SaslAuthenticate", {"auth_bytes": f"\0{user}\0{password}".encode()})

    def authenticate(self, user, password):
        assert self.try_authenticate(user, password).error_code == Error.NONE
        return self

    def create(self, name, partitions=1, replicas=1, configs=None, validate_only=False, version=None):
        settings = [{"name": key, "value": str(value)} for key, value in (configs or {}).items()]
        topic = {
            "name": name,
            "num_partitions": partitions,
            "replication_factor": replicas,
            "configs": settings,
        }
        return self.call("CreateTopics", {"topics": [topic], "validate_only": validate_only}, version).topics[
            0
        ]

    def topic(self, partitions=1, configs=None, name=None):
        """A new topic, ready for use."""
        name = name or fresh_name()
        assert self.create(name, partitions, configs=configs).error_code == Error.NONE
        self.await_leaders(name, partitions)
        return name

    def await_leaders(self, topic, partitions):
        for index in range(partitions):
            self.await_leader(topic, index)

    def await_leader(self, topic, partition):
        until(lambda: self.offset_at(topic, LATEST, partition).error_code == Error.NONE, "a leader")

    def grow(self, topic, count, validate_only=False, version=None):
        topics = [{"name": topic, "count": count, "assignments": None}]
        request = {"topics": topics, "timeout_ms": 30_000, "validate_only": validate_only}
        return self.call("CreatePartitions", request, version).results[0]

    def delete(self, topic, version=None):
        request = {"topic_names": [topic], "topics": [{"name": topic}], "timeout_ms": 30_000}
        return self.call("DeleteTopics", request, version).responses[0]

    def await_deletion(self, topic):
        until(lambda: self.describe(topic).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION, "the topic to go")

    def describe(self, topic, create=False):
        return self.call(
            "Metadata", {"topics": [{"name": topic}], "allow_auto_topic_creation": create}
        ).topics[0]

    def describe_configs(self, name, keys=None, kind=TOPIC, version=None, **flags):
        request = {"resources": [resource(name, kind, configuration_keys=keys)], **flags}
        return self.call("DescribeConfigs", request, version).results[0]

    def own_configs(self, topic):
        """What was set on the topic itself."""
        response = self.describe_configs(topic)
        assert response.error_code == Error.NONE
        return {each.name: each.value for each in response.configs if each.config_source == 1}

    def replace_configs(self, name, configs, kind=TOPIC, validate_only=False, version=None):
        """`configs` is a list of (key, value)."""
        configs = [{"name": key, "value": value} for key, value in configs]
        request = {"resources": [resource(name, kind, configs=configs)], "validate_only": validate_only}
        return self.call("AlterConfigs", request, version).responses[0]

    def edit_configs(self, name, edits, kind=TOPIC, validate_only=False, version=None):
        """`edits` is a list of (operation, key, value)."""
        configs = [{"config_operation": how, "name": key, "value": value} for how, key, value in edits]
        request = {"resources": [resource(name, kind, configs=configs)], "validate_only": validate_only}
        return self.call("IncrementalAlterConfigs", request, version).responses[0]

    def configure(self, topic, configs):
        edits = [(SET, key, str(value)) for key, value in configs.items()]
        assert self.edit_configs(topic, edits).error_code == Error.NONE

    def delete_records(self, topic, before, partition=0, version=None):
        topics = [{"name": topic, "partitions": [{"partition_index": partition, "offset": before}]}]
        response = self.call("DeleteRecords", {"topics": topics, "timeout_ms": 30_000}, version)
        return response.topics[0].partitions[0]

    def elect(self, topic, partition=0, unclean=False, version=None):
        request = {
            "election_type": int(unclean),
            "topic_partitions": [{"topic": topic, "partitions": [partition]}],
        }
        return self.call("ElectLeaders", request, version).replica_election_results[0].partition_result[0]

    def reassign(self, topic, replicas, partition=0, version=None, **fields):
        topics = [{"name": topic, "partitions": [{"partition_index": partition, "replicas": replicas}]}]
        response = self.call("AlterPartitionReassignments", {"topics": topics, **fields}, version)
        return response.responses[0].partitions[0]

    def end_of_epoch(self, topic, epoch, partition=0, current=-1, version=None):
        partitions = [{"partition": partition, "current_leader_epoch": current, "leader_epoch": epoch}]
        request = {"topics": [{"topic": topic, "partitions": partitions}]}
        return self.call("OffsetForLeaderEpoch", request, version).topics[0].partitions[0]

    def producer(self, version=None):
        """A new producer id and epoch."""

        def attempt():
            response = self.call("InitProducerId", {"transactional_id": None}, version)
            return response.error_code != Error.COORDINATOR_LOAD_IN_PROGRESS and response

        response = until(attempt, "a producer id")
        assert response.error_code == Error.NONE
        return response

    def produce(self, topic, records, partition=0, acks=-1):
        return produced(self.call("Produce", produce_request(topic, {partition: records}, acks)))[0]

    def append(self, topic, records, partition=0):
        """The base offset of a produce that must succeed."""
        response = self.produce(topic, records, partition)
        assert response.error_code == Error.NONE
        return response.base_offset

    def fetch(self, topic, offset, partition=0, **fields):
        return fetched(self.call("Fetch", fetch_request(topic, [(partition, offset)], **fields)))[0]

    def offset_at(self, topic, time, partition=0, version=None):
        topics = [{"name": topic, "partitions": [{"partition_index": partition, "timestamp": time}]}]
        request = {"replica_id": -1, "topics": topics, "timeout_ms": 30_000}
        return self.call("ListOffsets", request, version).topics[0].partitions[0]

    def end_offset(self, topic, partition=0):
        response = self.offset_at(topic, LATEST, partition)
        assert response.error_code == Error.NONE
        return response.offset

    def start_offset(self, topic, partition=0):
        response = self.offset_at(topic, EARLIEST, partition)
        assert response.error_code == Error.NONE
        return response.offset

    def read_remaining(self, topic, partition=0):
        """The records that retention and compaction have left so far."""
        at, end, out = self.start_offset(topic, partition), self.end_offset(topic, partition), []
        while at < end:
            response = self.fetch(topic, at, partition, max_wait_ms=PRESENT_WAIT_MS)
            if response.error_code == Error.OFFSET_OUT_OF_RANGE:
                start = self.start_offset(topic, partition)
                assert start > at
                at, out = start, []
                continue
            assert response.error_code == Error.NONE
            got = batches(response.records)
            assert got, f"the fetch is stuck at offset {at} of {end}"
            assert got[-1].last >= at
            out += [record for each in got for record in each.records if record.offset >= at]
            at = got[-1].last + 1
        return out

    def read_batches(self, topic, partition=0):
        """Reads a partition's whole log, and checks that its offsets are consecutive from 0."""
        at, end, out = 0, self.end_offset(topic, partition), []
        while at < end:
            response = self.fetch(topic, at, partition, max_wait_ms=PRESENT_WAIT_MS)
            assert response.error_code == Error.NONE
            got = batches(response.records)
            assert got, f"the fetch is stuck at offset {at} of {end}"
            for each in got:
                assert each.base == at
                at = each.last + 1
            out += got
        return out

    def read(self, topic, partition=0):
        return [record for each in self.read_batches(topic, partition) for record in each.records]

    def read_values(self, topic, partition=0):
        return [record.value for record in self.read(topic, partition)]
