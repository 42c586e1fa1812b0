"""Pipelined idempotent load that outlives the broker, and the check that the log kept its promises."""

import random
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from harness import until
from harness.client import Client, produce_request, produced
from harness.errors import Error
from harness.records import Record, batch

IN_FLIGHT = 5
# What a stopping broker may answer: each tells a client to try again.
RETRIABLE = {
    Error.LEADER_NOT_AVAILABLE,
    Error.NOT_LEADER_OR_FOLLOWER,
    Error.REQUEST_TIMED_OUT,
    Error.KAFKA_STORAGE_ERROR,
}
# Sizes below, around and far above a disk block.
VALUE_BYTES = [1, 20, 100, 100, 500, 4000, 4100, 60_000]


@dataclass
class Sent:
    partition: int
    raw: bytes
    offset: int | None = None


class Producer:
    """Behaves as a real idempotent client: on each connection it first resends whatever is unanswered.

    Its records have one of `keys` different keys, or none.
    """

    def __init__(self, identity, topic, partitions, seed, keys=0):
        self.identity, self.topic, self.keys = identity, topic, keys
        self.sequences = [0] * partitions
        self.random = random.Random(seed)
        self.acknowledged, self.in_flight = [], deque()

    def run_until_cut_off(self, address):
        with suppress(ConnectionError), Client(address) as client:
            self._resend(client)
            while True:
                while len(self.in_flight) < IN_FLIGHT:
                    self.in_flight.append(self._next_batch())
                    self._send(client, self.in_flight[-1])
                if self._receive(client) in RETRIABLE:
                    return

    def finish(self, client):
        self._resend(client)
        while self.in_flight:
            assert self._receive(client) == Error.NONE

    def _next_batch(self):
        partition = self.random.randrange(len(self.sequences))
        size, count = self.random.choice(VALUE_BYTES), self.random.randint(1, 5)
        values = [self.random.randbytes(size) for _ in range(count)]
        if self.keys:
            values = [Record(value, b"%d" % self.random.randrange(self.keys)) for value in values]
        raw = batch(values, producer=self.identity, sequence=self.sequences[partition])
        self.sequences[partition] += count
        return Sent(partition, raw)

    def _resend(self, client):
        for sent in self.in_flight:
            self._send(client, sent)

    def _send(self, client, sent):
        client.send("Produce", produce_request(self.topic, {sent.partition: sent.raw}))

    def _receive(self, client):
        response = produced(client.receive())[0]
        if response.error_code not in RETRIABLE:
            assert response.error_code == Error.NONE
            self.in_flight[0].offset = response.base_offset
            self.acknowledged.append(self.in_flight.popleft())
        return response.error_code


class Load:
    def __init__(self, broker, partitions=4, producers=3, configs=None, keys=0):
        client = broker.client()
        self.broker, self.partitions = broker, partitions
        self.topic = client.topic(partitions, configs)
        self.producers = [
            Producer(client.producer(), self.topic, partitions, seed, keys) for seed in range(producers)
        ]

    @contextmanager
    def running(self, batches_each):
        """Runs the load.

        The `with` body starts once each producer has `batches_each` more acknowledgements, and must stop or
        kill the broker.
        """
        goals = [(producer, len(producer.acknowledged) + batches_each) for producer in self.producers]
        with ThreadPoolExecutor(len(self.producers)) as pool:
            runs = [pool.submit(each.run_until_cut_off, self.broker.address) for each in self.producers]

            def warm():
                for run in runs:
                    assert not run.done(), f"a producer was cut off early: {run.exception()!r}"
                return all(len(producer.acknowledged) >= goal for producer, goal in goals)

            try:
                until(warm, "acknowledgements")
                yield
            finally:
                if self.broker.process:
                    self.broker.kill()
            for run in runs:
                run.result()

    def verify(self):
        """After the last retries, the log holds each batch once, in order, at its acknowledged offset."""
        client = self.broker.client()
        client.await_leaders(self.topic, self.partitions)
        for producer in self.producers:
            producer.finish(client)
        for partition in range(self.partitions):
            expected = []
            for producer in self.producers:
                own = [sent for sent in producer.acknowledged if sent.partition == partition]
                offsets = [sent.offset for sent in own]
                assert offsets == sorted(offsets), "a producer's batches were reordered"
                expected += own
            expected.sort(key=lambda sent: sent.offset)
            stored = client.read_batches(self.topic, partition)
            assert [each.base for each in stored] == [sent.offset for sent in expected]
            changed = [a.base for a, b in zip(stored, expected, strict=True) if a.raw[16:] != b.raw[16:]]
            assert changed == []
