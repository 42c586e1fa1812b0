"""Members of groups: ones that commit their offsets, and ones that copy records in transactions."""

import math
import time
from contextlib import closing
from itertools import count

from confluent_kafka import Consumer, KafkaException, TopicPartition

from .readers import READING, id_of, look_up, note_read, sent_at
from .topics import BILLING, COPIES, COPYING, ORDERS
from .worker import TICK_S, Worker
from .writers import Pen, Transactions

CLASSIC = {"heartbeat.interval.ms": 250, "session.timeout.ms": 3000, "max.poll.interval.ms": 10_000}
CONSUMER_PROTOCOL = {"group.protocol": "consumer", "max.poll.interval.ms": 10_000}
STEPS_PER_LOOKUP = 3
ABORT_EVERY = 4


class Member(Worker):
    """A consumer that commits its offsets.

    A visitor leaves after a few commits, and rejoins as a new member. It speaks the consumer protocol,
    so each visit converts a classic group and converts it back.
    """

    def __init__(self, board, name, is_visitor, has_consumer_protocol):
        super().__init__(board, name)
        self.is_visitor, self.numbers = is_visitor, count()
        self.has_consumer_protocol = has_consumer_protocol
        # What it has read under its present assignment, and not yet committed.
        self.pending, self.readers = [], {}

    def work(self):
        protocol = CONSUMER_PROTOCOL if self.is_visitor else self.protocol
        settings = READING | (protocol if self.has_consumer_protocol else CLASSIC) | {"group.id": self.group}
        while not self.stopping.is_set():
            with closing(Consumer(self.settings(settings))) as consumer:
                consumer.subscribe([ORDERS], on_assign=self._assigned, on_revoke=self._revoked)
                self._stay(consumer, commits=self.random.randint(3, 10) if self.is_visitor else math.inf)
            self.pending = []
            self.board.done[self.name, "left"] = time.time()
            if self.is_visitor:
                self.stopping.wait(self.random.uniform(1, 4))

    def _assigned(self, consumer, partitions):
        reader = f"{self.name}@{next(self.numbers)}"
        self.readers |= {each.partition: reader for each in partitions}
        self.history.add("assign", reader=reader, group=self.group)
        # Taken now: a member that has been dropped has none, and its offsets would pass as an outsider's.
        self.membership = consumer.consumer_group_metadata()

    def _revoked(self, _, partitions):
        revoked = {each.partition for each in partitions}
        self.pending = [message for message in self.pending if message.partition() not in revoked]

    def _stay(self, consumer, commits):
        for step in count(1):
            # What it has just read is left for the next member.
            if not self._gather(consumer) or self.stopping.is_set() or commits == 0:
                return
            last = {message.partition(): message for message in self.pending}
            offsets = {partition: message.offset() + 1 for partition, message in last.items()}
            if offsets and self.commit(consumer, f"{self.name}#{next(self.numbers)}", offsets):
                self.pending, commits = [], commits - 1
                for partition, message in last.items():
                    self.board.note_commit((self.group, partition), offsets[partition], sent_at(message))
            if step % STEPS_PER_LOOKUP == 0:
                look_up(self, consumer, self.group)

    def _gather(self, consumer):
        """Whether the consumer can go on. It polls, since a batch could span a rebalance."""
        deadline = time.monotonic() + 2 * TICK_S
        while (left_s := deadline - time.monotonic()) > 0:
            if (message := consumer.poll(left_s)) is None:
                continue
            if message.error():
                self.notice(message.error())
                # If the coordinator moves just then, librdkafka 2.16 neither asks again nor starts to read.
                if "Failed to fetch committed offsets" in message.error().str():
                    return False
            else:
                note_read(self.history, self.readers[message.partition()], message)
                self.pending.append(message)
        return True


class Biller(Member):
    group, protocol = BILLING, CLASSIC

    def commit(self, consumer, unit, offsets):
        self.history.add("offsets", unit=unit, group=self.group, offsets=list(offsets.items()))
        self.history.add("commit", unit=unit)
        try:
            positions = [TopicPartition(ORDERS, *each) for each in offsets.items()]
            errors = [
                each.error for each in consumer.commit(offsets=positions, asynchronous=False) if each.error
            ]
        except KafkaException as failure:
            errors = [failure.args[0]]
        if errors:
            # The outcome stays unknown: an earlier try may have been stored.
            self.notice(errors[0])
            return False
        self.history.add("outcome", unit=unit, committed=True)
        return True


class Copier(Member):
    """Copies records in transactions.

    After an abort it retries the same records, unless a rebalance has revoked their partitions.
    """

    group, protocol = COPYING, CONSUMER_PROTOCOL

    def work(self):
        self.pen, self.transactions, self.tries = Pen(self), Transactions(self), count(1)
        super().work()
        del self.transactions

    def commit(self, _, unit, offsets):
        def write():
            for message in self.pending:
                place, value = (COPIES, message.partition()), message.value()[:100].hex().encode()
                self.pen.send(self.transactions.producer, place, None, value, unit, source=id_of(message))
            self.transactions.send_offsets(unit, self.group, offsets, self.membership)

        is_committed = self.transactions.run(unit, write, commit=next(self.tries) % ABORT_EVERY != 0)
        if not is_committed:
            self.board.done[self.group, "abort"] = time.time()
        return is_committed
