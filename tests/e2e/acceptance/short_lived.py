"""Producers that write one burst and end, so that faults keep meeting a producer's first batches."""

import time
from itertools import count

from confluent_kafka import Producer

from .topics import ORDERS, PARTITIONS, WRITTEN
from .worker import TICK_S, TIMEOUT_S, Worker
from .writers import PRODUCING, Pen, Transactions

# Each record is a batch, and librdkafka sends five of them before it has heard of any.
EAGER = {"linger.ms": 0, "batch.num.messages": 1}
# With a sixth waiting, its thread would spin until the first is answered.
BATCHES_PER_PARTITION = 5
CLEANED = [place for place in WRITTEN if place[0] != ORDERS]
PAUSE_S = 2 * TICK_S


class ShortLivedWriter(Worker):
    """Runs one producer after another, each with a new producer id.

    They never overlap, so all their records have a known order.
    """

    def work(self):
        self.pen = Pen(self)
        for number in count():
            if self.stopping.wait(PAUSE_S):
                return
            began = time.time()
            if self.live(number):
                self.board.done[self.name, "life"] = began

    def burst(self, producer, unit=None):
        # One partition that is kept for ever, so that a loss always shows.
        for place in [(ORDERS, self.random.choice(PARTITIONS)), self.random.choice(CLEANED)]:
            for _ in range(BATCHES_PER_PARTITION):
                self.pen.write(producer, place, unit)

    def live(self, _):
        producer = Producer(self.settings(PRODUCING | EAGER | {"message.timeout.ms": 0}))
        self.burst(producer)
        assert producer.flush(TIMEOUT_S) == 0, f"{self.name} has records that were never answered"
        return True


class ShortLivedTransactor(ShortLivedWriter):
    """Runs one transactional producer after another. Each has a new epoch, and commits one transaction."""

    def live(self, number):
        transactions, unit = Transactions(self, EAGER), f"{self.name}#{number}"
        return transactions.run(unit, lambda: self.burst(transactions.producer, unit), commit=True)


SHORT_LIVED = {"short-lived-writer": ShortLivedWriter, "short-lived-transactor": ShortLivedTransactor}
