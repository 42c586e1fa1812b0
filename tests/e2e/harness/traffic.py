"""A confluent-kafka producer and consumer that run through faults, and the check of what they saw."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

from harness import TIMEOUT_SECONDS, until

UNACKNOWLEDGED_PER_PARTITION = 40
# librdkafka reports each lost connection in this way, and recovers by itself.
RECONNECTING = {KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN, KafkaError._TIMED_OUT}
# A frozen or cut-off node is given up on soon.
SHORT_TIMEOUTS = {
    "socket.timeout.ms": 2000,
    "socket.connection.setup.timeout.ms": 1000,
    "topic.metadata.refresh.interval.ms": 500,
    "metadata.max.age.ms": 600_000,
    "reconnect.backoff.max.ms": 200,
    "retry.backoff.max.ms": 200,
    "log_level": 0,
}


def value(number):
    return b"%d " % number + b"x" * (number * 37 % 700)


class Traffic:
    """Each partition is sent `value(0)`, `value(1)` and so on, so a value's number must be its offset."""

    def __init__(self, cluster, topic):
        self.cluster, self.topic = cluster, topic
        self.partitions = range(len(cluster.partitions(topic)))
        self.sent = [0 for _ in self.partitions]
        self.acknowledged = [[] for _ in self.partitions]
        self.consumed = [[] for _ in self.partitions]
        self.errors, self._runs = [], []
        self._settings = {
            "bootstrap.servers": cluster.bootstrap,
            "error_cb": self._on_error,
            **SHORT_TIMEOUTS,
        }

    @contextmanager
    def running(self):
        """Runs the traffic.

        The `with` body starts once records flow. On exit, checks that no record was lost, duplicated,
        reordered or rejected.
        """
        sent_enough, read_enough = Event(), Event()
        with ThreadPoolExecutor(2) as pool:
            producing = pool.submit(self._produce, sent_enough)
            self._runs = [producing, pool.submit(self._consume, read_enough)]
            try:
                self.await_progress()
                yield self
                self.await_progress()
                sent_enough.set()
                assert producing.result() == 0, "records are still unacknowledged"
                self._await(self.consumed, self.sent, "the consumer to reach the end")
            finally:
                sent_enough.set()
                read_enough.set()
        self._verify()

    def await_progress(self):
        """Waits until newly sent records have been acknowledged and consumed in each partition."""
        goals = [count + 2 * UNACKNOWLEDGED_PER_PARTITION for count in self.sent]
        self._await(self.acknowledged, goals, "acknowledgements")
        self._await(self.consumed, goals, "deliveries")

    def _await(self, lists, goals, what):
        def reached():
            assert self.errors == []
            for run in self._runs:
                if run.done():
                    run.result()
            return all(len(each) >= goal for each, goal in zip(lists, goals, strict=True))

        until(reached, what)

    def _on_error(self, error):
        if error.fatal() or error.code() not in RECONNECTING:
            self.errors.append(error)

    def _note(self, lists, error, message):
        if error:
            self.errors.append(error)
        else:
            lists[message.partition()].append((message.offset(), message.value()))

    def _produce(self, stop):
        producer = Producer(
            {
                **self._settings,
                "enable.idempotence": True,
                "linger.ms": 2,
                # Small batches keep several in flight for each partition.
                "batch.num.messages": 8,
                "on_delivery": lambda error, message: self._note(self.acknowledged, error, message),
            }
        )
        while not stop.wait(0.01):
            for at in self.partitions:
                while self.sent[at] < len(self.acknowledged[at]) + UNACKNOWLEDGED_PER_PARTITION:
                    producer.produce(self.topic, value(self.sent[at]), partition=at)
                    self.sent[at] += 1
            producer.poll(0)
        return producer.flush(TIMEOUT_SECONDS)

    def _consume(self, stop):
        own = {"enable.auto.commit": False, "auto.offset.reset": "error", "fetch.error.backoff.ms": 100}
        consumer = Consumer({**self._settings, **own, "group.id": "unused", "fetch.wait.max.ms": 100})
        try:
            consumer.assign([TopicPartition(self.topic, at, 0) for at in self.partitions])
            while not stop.is_set():
                for message in consumer.consume(1000, 0.05):
                    self._note(self.consumed, message.error(), message)
        finally:
            consumer.close()

    def _verify(self):
        assert self.errors == []
        self.cluster.await_same_bytes(self.topic)
        for at in self.partitions:
            values = [value(number) for number in range(self.sent[at])]
            assert self.acknowledged[at] == list(enumerate(values))
            assert self.consumed[at] == list(enumerate(values))
            assert self.cluster.read_values(self.topic, at) == values
