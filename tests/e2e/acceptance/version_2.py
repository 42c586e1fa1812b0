"""A producer of transaction version 2, which no Python library has. It retries as the Java client does."""

import time
from itertools import count

from harness.client import Client, produce_request, produced
from harness.errors import Error
from harness.groups import MOVING
from harness.records import Record, batch
from harness.transactions import TRANSACTIONAL, ProducerV2

from .history import digest
from .topics import CLICKS, ORDERS, PARTITIONS, PREFIX
from .worker import TICK_S, TIMEOUT_S, Worker

REQUEST_TIMEOUT_S = 2
RETRIED = {
    *MOVING,
    Error.CONCURRENT_TRANSACTIONS,
    Error.NOT_ENOUGH_REPLICAS,
    Error.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    Error.NOT_LEADER_OR_FOLLOWER,
    Error.REQUEST_TIMED_OUT,
}


class Version2Writer(Worker):
    """Sends each request to one node after another, so requests that it has given up on may arrive late."""

    def __init__(self, board, name, stage):
        super().__init__(board, name)
        self.stage, self.connections = stage, {}
        self.producer = ProducerV2(self, PREFIX + name, timeout_ms=2 * TIMEOUT_S * 1000)

    def _connection(self, node):
        if node not in self.connections:
            self.connections[node] = Client(node.address, node.tls, self.name, timeout=REQUEST_TIMEOUT_S)
            self.connections[node].authenticate(*self.stage.credentials)
        return self.connections[node]

    def call(self, api, request, version):
        """The first response that is not to be retried."""
        while True:
            for node in self.stage.running():
                try:
                    response = self._connection(node).call(api, request, version)
                except OSError:
                    if broken := self.connections.pop(node, None):
                        broken.socket.close()
                    continue
                result = produced(response)[0] if api == "Produce" else response
                if result.error_code not in RETRIED:
                    assert result.error_code == Error.NONE, f"{self.name}: {api} got {result}"
                    return result
            time.sleep(TICK_S)

    def work(self):
        self.producer.take_identity(self.producer.ask_for_epoch())
        for number in count():
            if self.stopping.wait(2 * TICK_S):
                break
            began, unit, commit = time.time(), f"{self.name}#{number}", number % 3 != 1
            for topic in (ORDERS, CLICKS):
                self._write(unit, topic, self.random.choice(PARTITIONS))
            time.sleep(self.random.uniform(0, TICK_S))
            if commit:
                self.history.add("commit", unit=unit)
            self.producer.end(commit)
            self.history.add("outcome", unit=unit, committed=commit)
            self.board.done[self.name, "commit" if commit else "abort"] = began
        for connection in self.connections.values():
            connection.socket.close()

    def _write(self, unit, topic, partition):
        record_id, value = f"{unit}/{topic}", self.random.randbytes(100)
        place = {"topic": topic, "partition": partition, "key": None, "tombstone": False, "source": None}
        self.history.add(
            "send", id=record_id, client=self.name, digest=digest(None, value), unit=unit, **place
        )
        record = Record(value, headers=[(b"id", record_id.encode())])
        data = batch([record], producer=self.producer, sequence=0, flags=TRANSACTIONAL)
        request = produce_request(topic, {partition: data}) | {"transactional_id": self.producer.name}
        self.history.add("ack", id=record_id, offset=self.call("Produce", request, 12).base_offset)
