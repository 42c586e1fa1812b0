"""What all clients share: a thread each, the history, and a board on which they show how far they are."""

import os
import random
import time
from threading import Event, Thread

from confluent_kafka import KafkaError

from harness.traffic import SHORT_TIMEOUTS

# Only a guard against hangs. A client can sit out several of its own timeouts after one fault.
TIMEOUT_S = 90
# Each client acts once a tick, which keeps the load light and the same on every machine.
TICK_S = 0.25
NETWORK = SHORT_TIMEOUTS | {
    # A TLS handshake and authentication take a while on a busy machine.
    "socket.connection.setup.timeout.ms": 3000,
    # librdkafka's default. A client must learn of a new leader from the old one's refusal, not by polling.
    "topic.metadata.refresh.interval.ms": 300_000,
}
# No fault of the run excuses these. Clients get over all others that are not fatal.
NEVER_EXCUSED = {
    KafkaError._BAD_MSG,
    KafkaError.INVALID_MSG,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.INVALID_TXN_STATE,
    KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER,
    KafkaError.UNKNOWN,
}


class Board:
    def __init__(self, history, settings, seed):
        self.history, self.settings, self.seed = history, settings, seed
        # For each kind of work, when the newest piece that is now done was begun.
        self.done = {}
        # By group and partition.
        self.committed = {}
        # By partition: the highest offset of a job that a worker has got.
        self.reached_jobs = {}
        self.failures = []

    def note_commit(self, group_partition, offset, began):
        # A member may hear of its commit after its successor has made the next.
        self.committed[group_partition] = max(offset, self.committed.get(group_partition, 0))
        self.done[group_partition] = began

    def wait(self, missing, progress=lambda: None):
        """Until `missing` returns nothing, or a client fails. The time runs anew when `progress` changes."""
        deadline, reached = time.monotonic() + TIMEOUT_S, progress()
        while True:
            if (now := progress()) != reached:
                deadline, reached = time.monotonic() + TIMEOUT_S, now
            left = missing()
            if self.failures:
                raise self.failures[0]
            if not left:
                return
            assert time.monotonic() < deadline, f"timed out waiting for {left}"
            time.sleep(0.05)

    def await_work(self, kinds, since):
        self.wait(lambda: [kind for kind in kinds if self.done.get(kind, -1) < since])

    def finish(self, *workers):
        for worker in workers:
            worker.stopping.set()
        self.wait(lambda: [f"{worker.name} to close" for worker in workers if worker.is_alive()])


class Worker(Thread):
    """One client's thread.

    It is a daemon, so that a client that hangs fails the test instead of blocking it.
    """

    def __init__(self, board, name):
        super().__init__(name=name, daemon=True)
        self.board, self.history, self.stopping = board, board.history, Event()
        self.random = random.Random(f"{board.seed} {name}")

    def run(self):
        # librdkafka spins while records wait behind five unanswered ones. On a busy machine that would starve
        # the nodes, whose responses it waits for. This lowers only this thread, and those that it starts.
        os.nice(10)
        try:
            self.work()
        except Exception as failure:
            self.board.failures.append(failure)

    def settings(self, own):
        common = {"client.id": self.name, "error_cb": self.notice}
        return self.board.settings | NETWORK | common | own

    def notice(self, error):
        self.history.add("notice", client=self.name, error=error.name(), text=error.str())
        if error.fatal() or error.code() in NEVER_EXCUSED:
            self.fail(error)

    def fail(self, cause):
        self.board.failures.append(AssertionError(f"{self.name}: {cause}"))
