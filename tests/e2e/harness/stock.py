"""confluent-kafka at its default settings, with no short timeout or refresh that could hide a stall."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from threading import Event

from confluent_kafka import Consumer, Producer

from harness import TIMEOUT_SECONDS, until

# Well below the 30 s after which a request or a lagging follower times out, which would end a stall too.
PROMPTLY_S = 20


class _Running:
    """Runs `work` on a thread while it is entered."""

    def __enter__(self):
        self.stopping, self._pool = Event(), ThreadPoolExecutor(1)
        self._run = self._pool.submit(self.work)
        return self

    def __exit__(self, failure, *_):
        self.has_failed = bool(failure)
        self.stopping.set()
        self._pool.shutdown()
        self._run.result()

    def _await(self, probe, what):
        def checked():
            if self._run.done():
                self._run.result()
            return probe()

        until(checked, what, PROMPTLY_S)


class SteadyProducer(_Running):
    """Sends to each partition at a fixed rate with acks=all, whether or not responses come."""

    def __init__(self, bootstrap, topic, partitions=1, per_second=50, value_bytes=20):
        self.bootstrap, self.topic, self.partitions = bootstrap, topic, range(partitions)
        self.per_second, self.value_bytes, self.sent = per_second, value_bytes, 0
        # For each partition, the offset of each record's number.
        self.acknowledged, self.errors = [{} for _ in self.partitions], []

    def value(self, number):
        return (b"%d" % number).ljust(self.value_bytes)

    def _delivered(self, error, message):
        if error:
            self.errors.append(error)
        else:
            self.acknowledged[message.partition()][int(message.value())] = message.offset()

    def work(self):
        producer, began = Producer({"bootstrap.servers": self.bootstrap}), time.monotonic()
        for number in count():
            if self.stopping.wait(began + number / self.per_second - time.monotonic()):
                break
            for at in self.partitions:
                producer.produce(self.topic, self.value(number), partition=at, on_delivery=self._delivered)
            self.sent = number + 1
            producer.poll(0)
        if not self.has_failed:
            assert (producer.flush(TIMEOUT_SECONDS), self.errors) == (0, [])

    def await_progress(self, records=1):
        """Waits until enough newly sent records are acknowledged. Returns the last one's offsets."""
        last = self.sent + records
        self._await(lambda: all(last in each for each in self.acknowledged), "acknowledgements")
        return [each[last] for each in self.acknowledged]

    def verify(self, cluster):
        """Checks that every record is at its acknowledged offset.

        Without idempotence, a retry may have stored a duplicate too.
        """
        for at in self.partitions:
            log = dict(enumerate(cluster.read_values(self.topic, at)))
            offsets = self.acknowledged[at]
            assert [n for n in range(self.sent) if log.get(offsets[n]) != self.value(n)] == []


class GroupMember(_Running):
    """It commits as soon as it has read. Without a committed offset, it starts at the log's start."""

    def __init__(self, bootstrap, group, topic):
        self.settings = {"bootstrap.servers": bootstrap, "group.id": group, "auto.offset.reset": "earliest"}
        # The values by offset, of a topic with one partition.
        self.topic, self.read, self.committed = topic, {}, -1

    def _on_commit(self, error, partitions):
        if not error:
            self.committed = max([self.committed, *(each.offset for each in partitions if not each.error)])

    def work(self):
        with closing(Consumer(self.settings | {"on_commit": self._on_commit})) as consumer:
            consumer.subscribe([self.topic])
            while not self.stopping.is_set():
                if messages := [each for each in consumer.consume(1000, 0.1) if not each.error()]:
                    self.read |= {each.offset(): each.value() for each in messages}
                    consumer.commit(message=messages[-1])

    def await_commit_of(self, offset):
        self._await(lambda: self.committed > offset, f"the group to read and commit offset {offset}")
