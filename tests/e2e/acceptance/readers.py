"""A consumer that reads every partition from its start, and the look-up of a group's positions."""

import json
import time
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from .history import digest
from .positions import NO_OFFSET
from .topics import FAILED_JOBS, ORDERS, PARTITIONS, PREFIX
from .worker import TICK_S, Worker

READING = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    # A reset that should not be shows as records that are read again.
    "auto.offset.reset": "earliest",
    "check.crcs": True,
    "fetch.wait.max.ms": 250,
    "fetch.error.backoff.ms": 100,
    "coordinator.query.interval.ms": 1000,
}


def id_of(message):
    return dict(message.headers() or []).get("id", b"").decode()


def sent_at(message):
    return float(dict(message.headers() or []).get("sent_at", message.timestamp()[1] / 1000))


def _fields(message):
    return {
        "topic": message.topic(),
        "partition": message.partition(),
        "offset": message.offset(),
        "id": id_of(message),
        "digest": digest(message.key(), message.value()),
    }


def delivery_of(message, polled_at):
    times = {"polled_at": polled_at, "received_at": time.time()}
    return _fields(message) | times | {"count": message.delivery_count()}


def note_letter(history, reader, headers, key, value):
    text = {name: content.decode() for name, content in headers}
    history.add(
        "letter",
        reader=reader,
        id=text.get("id", ""),
        digest=digest(key, value),
        topic=text["__dlq.errors.topic"],
        partition=int(text["__dlq.errors.partition"]),
        offset=int(text["__dlq.errors.offset"]),
        count=int(text["__dlq.errors.delivery.count"]),
    )


def note_read(history, reader, message):
    if message.topic() == FAILED_JOBS:
        note_letter(history, reader, message.headers(), message.key(), message.value())
    else:
        history.add("read", reader=reader, **_fields(message))


def look_up(worker, consumer, group):
    """Whether the coordinator answered."""
    worker.history.add("lookup", client=worker.name, group=group)
    try:
        committed = consumer.committed([TopicPartition(ORDERS, at) for at in PARTITIONS], timeout=1)
    except KafkaException as failure:
        worker.notice(failure.args[0])
        return False
    offsets = [(each.partition, max(each.offset, NO_OFFSET)) for each in committed if not each.error]
    worker.history.add("position", client=worker.name, group=group, offsets=offsets)
    return len(offsets) == len(PARTITIONS)


class Reader(Worker):
    def __init__(self, board, name, places, rack="", own=None):
        super().__init__(board, name)
        self.places, self.rack, self.own = places, rack, own or {}
        # By topic and partition: the offset after its last record, and where it last met the log's end.
        self.positions, self._ends = {}, {}

    def work(self):
        own = {"group.id": PREFIX + "unused", "enable.partition.eof": True} | self.own
        if self.rack:
            own |= {"client.rack": self.rack, "statistics.interval.ms": 2000, "stats_cb": self._note_sources}
        with closing(Consumer(self.settings(READING | own))) as consumer:
            consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in self.places])
            while not self.stopping.is_set():
                for message in consumer.consume(1000, TICK_S):
                    self._take(message)

    def _note_sources(self, statistics):
        partitions = [
            it for topic in json.loads(statistics)["topics"].values() for it in topic["partitions"].values()
        ]
        if any(0 < it["broker"] != it["leader"] > 0 for it in partitions):
            self.board.done[self.name, "follower"] = time.time()

    def _take(self, message):
        place = message.topic(), message.partition()
        if not message.error():
            note_read(self.history, self.name, message)
            self.positions[place] = message.offset() + 1
            self.board.done[(self.name, *place)] = sent_at(message)
        elif message.error().code() == KafkaError._PARTITION_EOF:
            self._ends[place] = message.offset()
        else:
            self.notice(message.error())

    def await_ends(self, ends):
        # The logs of a long run may take longer to read than any fixed time.
        self.board.wait(
            lambda: [(self.name, at) for at, end in ends.items() if self._ends.get(at, -1) < end],
            progress=lambda: sum(
                self.positions.get(at, 0) for at in ends if self._ends.get(at, -1) < ends[at]
            ),
        )

    def finish_at(self, ends):
        self.await_ends(ends)
        self.board.finish(self)
        self.history.add("finish", reader=self.name)


class Auditor(Worker):
    """Looks a group's positions up once, and ends."""

    def __init__(self, board, group):
        super().__init__(board, f"auditor-of-{group}")
        self.group = group

    def work(self):
        with closing(Consumer(self.settings(READING | {"group.id": self.group}))) as consumer:
            while not look_up(self, consumer, self.group):
                consumer.poll(TICK_S)
