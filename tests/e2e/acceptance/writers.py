"""The idempotent and the transactional producers."""

import json
import time
from collections import Counter
from contextlib import suppress
from itertools import count

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from .history import digest
from .topics import ORDERS, PARTITIONS, PREFIX, PROFILES, WRITTEN
from .worker import TICK_S, TIMEOUT_S, Worker

# For each partition. On a machine that is short of CPU, a longer queue would never drain.
MAX_IN_FLIGHT = 12
# Now and then a value is too large for the write-ahead log, and goes straight to its segment.
VALUE_BYTES, VALUE_WEIGHTS = [10, 200, 5000, 70_000], [700, 280, 19, 1]
KEYS, HOT_KEYS, RECORDS_PER_KEY = 200, 8, 100
TOMBSTONE_SHARE = 0.2
# Short enough for several reports before the run gives up.
STALL_S = 15
PRODUCING = {"enable.idempotence": True, "linger.ms": 10, "request.timeout.ms": 2000}
TRANSACTING = PRODUCING | {
    "transaction.timeout.ms": 2 * TIMEOUT_S * 1000,
    # See "librdkafka and a dead group coordinator" in docs/reference/transactions.md.
    "connections.max.idle.ms": 3000,
}


class Pen:
    """Produces records, and adds each to the history with its response.

    A record's id is in a header, because a tombstone has no value.
    """

    def __init__(self, worker):
        self.worker, self.random, self.numbers = worker, worker.random, count()
        self.in_flight = Counter()

    def write(self, producer, place, unit=None):
        number, key = next(self.numbers), None
        value = self.random.randbytes(self.random.choices(VALUE_BYTES, VALUE_WEIGHTS)[0])
        if place[0] == PROFILES:
            # The hot keys move on, so values must outlast many passes, and tombstones get to expire.
            key = b"%d" % ((number // RECORDS_PER_KEY + self.random.randrange(HOT_KEYS)) % KEYS)
            value = None if self.random.random() < TOMBSTONE_SHARE else value[:200]
        self.send(producer, place, key, value, unit, number=number)

    def send(self, producer, place, key, value, unit, source=None, number=None, due_ms=None):
        worker, (topic, partition), began = self.worker, place, time.time()
        record_id = f"{worker.name}/{next(self.numbers) if number is None else number}"

        def on_delivery(error, message):
            self.in_flight[place] -= 1
            if not error:
                offset = message.offset()
                worker.history.add(
                    "ack", id=record_id, offset=None if offset is None or offset < 0 else offset
                )
                worker.board.done[(worker.name, *place)] = began
            elif unit:
                worker.notice(error)
            else:
                worker.fail(f"{record_id} was refused: {error}")

        worker.history.add(
            "send",
            id=record_id,
            client=worker.name,
            topic=topic,
            partition=partition,
            key=key and key.decode(),
            tombstone=value is None,
            digest=digest(key, value),
            unit=unit,
            source=source,
            **({"due_at": due_ms / 1000} if due_ms else {}),
        )
        self.in_flight[place] += 1
        # A scheduled job's timestamp does not say when it was sent.
        headers = {"id": record_id} | ({"sent_at": str(began)} if due_ms else {})
        producer.produce(
            topic, value, key, partition, on_delivery=on_delivery, headers=headers, timestamp=due_ms or 0
        )


class IdempotentWriter(Worker):
    def __init__(self, board, name, codec):
        super().__init__(board, name)
        self.codec, self.pen = codec, Pen(self)

    def work(self):
        own = {"compression.type": self.codec, "message.timeout.ms": 0, "batch.num.messages": 8}
        own |= {"statistics.interval.ms": STALL_S * 1000, "stats_cb": self._report_stalls}
        producer, pen = Producer(self.settings(PRODUCING | own)), self.pen
        while not self.stopping.wait(TICK_S):
            producer.poll(0)
            for place in self.random.sample(WRITTEN, 4):
                if pen.in_flight[place] < MAX_IN_FLIGHT:
                    for _ in range(self.random.randint(1, 5)):
                        pen.write(producer, place)
        assert producer.flush(TIMEOUT_S) == 0, f"{self.name} has records that were never answered"

    def _report_stalls(self, statistics):
        """Adds librdkafka's view of each partition that gets no acknowledgements to the history.

        If `broker` stays different from `leader`, the client is at fault. When leadership leaves a broker and
        returns before that broker's thread has let the partition go, librdkafka 2.16 still completes the
        move, and then takes the wrong broker for a preferred replica until the next election.
        """
        report = json.loads(statistics)
        states = {name: broker["state"] for name, broker in report["brokers"].items()}
        for (topic, partition), waiting in self.pen.in_flight.items():
            if waiting and time.time() - self.board.done.get((self.name, topic, partition), 0) > STALL_S:
                view = report["topics"].get(topic, {}).get("partitions", {}).get(str(partition))
                self.history.add(
                    "stall", client=self.name, topic=topic, partition=partition, view=view, brokers=states
                )


class KeyWriter(Worker):
    """Writes one record with the key to each compacted partition, and ends. None is a tombstone."""

    def __init__(self, board, key, value):
        super().__init__(board, f"{'setter' if value else 'eraser'}-of-{key.decode()}")
        self.key, self.value = key, value

    def work(self):
        producer, pen = Producer(self.settings(PRODUCING)), Pen(self)
        for partition in PARTITIONS:
            pen.send(producer, (PROFILES, partition), self.key, self.value, None)
        assert producer.flush(TIMEOUT_S) == 0, f"{self.name} has records that were never answered"


class Transactions:
    """A transactional producer. Making one fences the last of the same worker."""

    def __init__(self, worker, settings=None):
        self.worker, self.history = worker, worker.history
        own = TRANSACTING | {"transactional.id": PREFIX + worker.name} | (settings or {})
        self.producer = Producer(worker.settings(own))
        self._persist(self.producer.init_transactions)

    def _persist(self, call, *arguments):
        while True:
            try:
                return call(*arguments, TIMEOUT_S)
            except KafkaException as failure:
                if not failure.args[0].retriable():
                    raise
                self.worker.notice(failure.args[0])

    def run(self, unit, write, commit):
        """Whether it committed. An abort comes only after the records are in the log."""
        self.producer.begin_transaction()
        try:
            write()
            # So that faults and rebalances often find it open.
            time.sleep(self.worker.random.uniform(0, 1.5 * TICK_S))
            if commit:
                self.history.add("commit", unit=unit)
                self._persist(self.producer.commit_transaction)
            else:
                self.producer.flush(TIMEOUT_S)
        except KafkaException as failure:
            if not failure.args[0].txn_requires_abort():
                raise
            self.worker.notice(failure.args[0])
            commit = False
        if not commit:
            self._persist(self.producer.abort_transaction)
        self.history.add("outcome", unit=unit, committed=commit)
        return commit

    def send_offsets(self, unit, group, offsets, membership):
        self.history.add("offsets", unit=unit, group=group, offsets=list(offsets.items()))
        positions = [TopicPartition(ORDERS, *each) for each in offsets.items()]
        # A refusal aborts the transaction. If librdkafka then still has a batch whose response was lost, it
        # drops the batch and uses its sequence numbers again, which is fatal with any broker.
        self.producer.flush(TIMEOUT_S)
        self._persist(self.producer.send_offsets_to_transaction, positions, membership)


class TransactionalWriter(Worker):
    """Commits, aborts, or is replaced in mid-transaction, after which its commit must be refused."""

    ENDINGS = ("commit", "abort", "commit", "fence", *["commit", "commit", "abort"] * 8)

    def work(self):
        self.pen, self.transactions = Pen(self), Transactions(self)
        for number in count():
            if self.stopping.wait(TICK_S):
                return
            began, ending = time.time(), self.ENDINGS[number % len(self.ENDINGS)]
            if self._transact(f"{self.name}#{number}", ending):
                self.board.done[self.name, ending] = began

    def _transact(self, unit, ending):
        """Whether it ended as planned."""
        producer = self.transactions.producer

        def write():
            # One record that is kept for ever, so that the transaction's fate always shows.
            for place in [(ORDERS, self.random.choice(PARTITIONS)), *self.random.sample(WRITTEN, 3)]:
                for _ in range(self.random.randint(1, 3)):
                    self.pen.write(producer, place, unit)

        if ending != "fence":
            return self.transactions.run(unit, write, ending == "commit") == (ending == "commit")
        self._fence(unit, producer, write)
        return True

    def _fence(self, unit, zombie, write):
        zombie.begin_transaction()
        write()
        assert zombie.flush(TIMEOUT_S) == 0, f"{unit} has records that were never answered"
        self.transactions = Transactions(self)
        self.history.add("outcome", unit=unit, committed=False)
        with suppress(KafkaException):
            zombie.commit_transaction(TIMEOUT_S)
            self.fail(f"{unit} was committed by a producer that had been replaced")

    def notice(self, error):
        if error.code() != KafkaError._FENCED:
            super().notice(error)
