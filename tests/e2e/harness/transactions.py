"""A transactional producer that sends raw requests, and a stock consumer to read what it wrote."""

from contextlib import closing

import confluent_kafka

from harness import TIMEOUT_SECONDS, fresh_name, until
from harness.client import FOR_EVER_MS, LATEST, Client, produce_request, produced
from harness.errors import Error
from harness.groups import MOVING, PROMPT_GROUPS
from harness.records import batch

TRANSACTION_STATE = "__transaction_state"
TRANSACTIONAL = 16
PROMPT_TRANSACTIONS = PROMPT_GROUPS | {
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 100,
    "transaction.state.log.num.partitions": 4,
}


def coordinator(cluster, name):
    """The running node that coordinates the transactional id."""

    def serving():
        for node in cluster.running():
            with Client(node.address) as client:
                if Producer(client, name).find().node_id == node.id:
                    return Producer(client, name).describe().error_code not in MOVING and node
        return None

    return until(serving, "a coordinator")


def stable_offset(client, topic, partition=0):
    topics = [{"name": topic, "partitions": [{"partition_index": partition, "timestamp": LATEST}]}]
    response = client.call("ListOffsets", {"replica_id": -1, "isolation_level": 1, "topics": topics})
    return response.topics[0].partitions[0].offset


def read_committed(address, topic, partitions=1):
    """The messages that librdkafka gives out, up to the stable offset."""
    settings = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
    settings |= {"bootstrap.servers": address, "isolation.level": "read_committed", "fetch.wait.max.ms": 10}
    messages, unfinished = [], set(range(partitions))
    with closing(confluent_kafka.Consumer(settings)) as consumer:
        start = confluent_kafka.OFFSET_BEGINNING
        consumer.assign([confluent_kafka.TopicPartition(topic, index, start) for index in unfinished])
        while unfinished:
            message = consumer.poll(TIMEOUT_SECONDS)
            assert message is not None, "timed out waiting for the end of the topic"
            if message.error():
                assert message.error().code() == confluent_kafka.KafkaError._PARTITION_EOF
                unfinished.discard(message.partition())
            else:
                messages.append(message)
    return messages


def committed_values(address, topic):
    return [message.value() for message in read_committed(address, topic)]


class Producer:
    """A transactional producer that retries only where a method says so.

    Most methods return the error code.
    """

    produce_version = None

    def __init__(self, client, name=None, timeout_ms=FOR_EVER_MS):
        self.client, self.name, self.timeout_ms = client, name or fresh_name(), timeout_ms
        self.producer_id, self.producer_epoch, self._sequences = -1, -1, {}

    def _identity(self):
        return {
            "transactional_id": self.name,
            "producer_id": self.producer_id,
            "producer_epoch": self.producer_epoch,
        }

    def find(self):
        return self.client.call("FindCoordinator", {"key": self.name, "key_type": 1})

    def ready_anywhere(self):
        until(lambda: self.find().node_id >= 0, "a coordinator")
        return self

    def ready(self):
        self.ready_anywhere()
        until(lambda: self.describe().error_code not in MOVING, "the coordinator to load")
        return self

    def ask_for_epoch(self, version=None):
        request = self._identity() | {"transaction_timeout_ms": self.timeout_ms}
        return self.client.call("InitProducerId", request, version)

    def start(self, version=None):
        """Gets the next producer epoch, and retries until the coordinator is ready."""

        def attempt():
            response = self.ask_for_epoch(version)
            return response.error_code not in {*MOVING, Error.CONCURRENT_TRANSACTIONS} and response

        self.ready()
        response = until(attempt, "an epoch")
        assert response.error_code == Error.NONE
        self.take_identity(response)
        return self

    def take_identity(self, response):
        self.producer_id, self.producer_epoch = response.producer_id, response.producer_epoch
        self._sequences = {}

    def add_partitions(self, topic, partitions, version=None):
        """Adds partitions to the transaction, and returns the error code of each."""
        request = self._identity() | {"topics": [{"name": topic, "partitions": partitions}]}
        request = {f"v3and_below_{key}": value for key, value in request.items()}
        (result,) = self.client.call("AddPartitionsToTxn", request, version).results_by_topic_v3and_below
        assert result.name == topic
        return {each.partition_index: each.partition_error_code for each in result.results_by_partition}

    def add(self, topic, partition=0, version=None):
        return self.add_partitions(topic, [partition], version)[partition]

    def write(self, topic, records, partition=0, via=None):
        sequence = self._sequences.get((topic, partition), 0)
        data = batch(records, producer=self, sequence=sequence, flags=TRANSACTIONAL)
        request = produce_request(topic, {partition: data}) | {"transactional_id": self.name}
        code = produced((via or self.client).call("Produce", request, self.produce_version))[0].error_code
        if code == Error.NONE:
            self._sequences[topic, partition] = sequence + len(records)
        return code

    def send(self, topic, records, partition=0, via=None):
        """Adds the partition, once the last transaction is complete, and writes to it."""
        until(lambda: self.add(topic, partition) != Error.CONCURRENT_TRANSACTIONS, "the last transaction")
        assert self.write(topic, records, partition, via) == Error.NONE
        return self

    def add_offsets(self, group, version=None):
        return self.client.call(
            "AddOffsetsToTxn", self._identity() | {"group_id": group.name}, version
        ).error_code

    def commit_offset(self, group, topic, offset, partition=0, version=None, **fields):
        entry = {"partition_index": partition, "committed_offset": offset, "committed_leader_epoch": 4}
        topics = [{"name": topic, "partitions": [{**entry, "committed_metadata": "note"}]}]
        request = self._identity() | {"group_id": group.name, "topics": topics, **fields}
        return group.client.call("TxnOffsetCommit", request, version).topics[0].partitions[0].error_code

    def send_offset(self, group, topic, offset):
        until(lambda: self.add_offsets(group) != Error.CONCURRENT_TRANSACTIONS, "the last transaction")
        assert self.commit_offset(group, topic, offset) == Error.NONE
        return self

    def end_request(self, commit):
        return self._identity() | {"committed": commit}

    def end(self, commit, version=None):
        return self.client.call("EndTxn", self.end_request(commit), version).error_code

    def finish(self, commit):
        """Ends the transaction, and waits for its markers."""
        assert self.end(commit) == Error.NONE
        self.await_state("CompleteCommit" if commit else "CompleteAbort")

    def describe(self, version=None):
        request = {"transactional_ids": [self.name]}
        return self.client.call("DescribeTransactions", request, version).transaction_states[0]

    def await_state(self, state):
        until(lambda: self.describe().transaction_state == state, f"the state {state}")


class ProducerV2(Producer):
    """A producer of transaction version 2, which adds no partitions and gets a new epoch with each end."""

    produce_version = 12

    def send(self, topic, records, partition=0, via=None):
        _until_accepted(lambda: self.write(topic, records, partition, via))
        return self

    def send_offset(self, group, topic, offset):
        _until_accepted(lambda: self.commit_offset(group, topic, offset, version=5))
        return self

    def end(self, commit, version=5):
        response = self.client.call("EndTxn", self.end_request(commit), version)
        if response.error_code == Error.NONE:
            self.take_identity(response)
        return response.error_code


def _until_accepted(attempt):
    def is_accepted():
        code = attempt()
        assert code in {Error.NONE, Error.CONCURRENT_TRANSACTIONS, Error.NOT_ENOUGH_REPLICAS, *MOVING}, code
        return code == Error.NONE

    until(is_accepted, "the last transaction")
