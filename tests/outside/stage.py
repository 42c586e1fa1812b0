"""Starts the brokers for one outside test: ringlane's, or one Apache Kafka node to check the list against."""

import os
import socket
import subprocess
import time

import pytest

from harness.broker import Broker
from harness.cluster import Cluster
from harness.security import new_user

# The release that the suites take the broker for.
KAFKA_VERSION = "4.2.0"
SETTINGS = {
    # Some tests write records that are decades old.
    "log.retention.hours": -1,
    "log.cleaner.backoff.ms": 100,
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
    "num.partitions": 4,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.share.min.record.lock.duration.ms": 1000,
}
KAFKA_TIMEOUT_SECONDS = 120


def worker_port():
    """The first of two ports that belong to this pytest worker. Both are below the ephemeral range."""
    return 20_000 + 2 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])


class Stage:
    def __init__(self, stack, directory, binary, kafka_launcher):
        self.stack, self.directory = stack, directory
        self.binary, self.kafka_launcher = binary.resolve(), kafka_launcher

    def start(self, settings, nodes=1):
        """The addresses, with commas between them."""
        settings = SETTINGS | settings
        if nodes > 1:
            racks = {"place": lambda node_id: {"settings": {"broker.rack": f"RACK{node_id}"}}}
            return self._start_cluster(settings, nodes, **racks).bootstrap
        if self.kafka_launcher and "listeners" not in settings:
            return self._start_kafka(settings)
        self._skip_for_kafka()
        return (
            self.stack.enter_context(Broker(self.binary, self.directory, settings=settings)).start().address
        )

    def start_with_sasl(self, settings, nodes):
        """Starts a cluster with SASL listeners, and returns their addresses and a user's credentials."""
        addresses, cluster = self._start_with_sasl(settings, nodes)
        return addresses, new_user(cluster[1].client())

    def start_with_oauth(self, settings, nodes, provider):
        return self._start_with_sasl(provider.broker_settings() | settings, nodes)[0]

    def _start_with_sasl(self, settings, nodes):
        """The cluster also has plaintext listeners, through which it is set up."""
        places = [f"127.0.1.{node_id}:{worker_port()}" for node_id in range(1, nodes + 1)]

        def listeners(node_id):
            return {"settings": {"listeners": f"PLAINTEXT://:0,SASL_PLAINTEXT://{places[node_id - 1]}"}}

        return ",".join(places), self._start_cluster(SETTINGS | settings, nodes, place=listeners)

    def _start_cluster(self, settings, nodes, **options):
        self._skip_for_kafka()
        cluster = self.stack.enter_context(Cluster(self.binary, self.directory))
        return cluster.form(nodes, settings | {"default.replication.factor": nodes}, **options)

    def _skip_for_kafka(self):
        if self.kafka_launcher:
            pytest.skip("a launcher gives one node, with one plain port")

    def _start_kafka(self, settings):
        port = worker_port()
        command = [self.kafka_launcher, self.directory / "data", str(port)]
        command += [f"{key}={value}" for key, value in settings.items()]
        log = self.stack.enter_context((self.directory / "kafka.log").open("wb"))
        process = self.stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        self.stack.callback(process.kill)
        deadline = time.monotonic() + KAFKA_TIMEOUT_SECONDS
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return f"127.0.0.1:{port}"
            assert process.poll() is None, f"Kafka has ended; see {log.name}"
            assert time.monotonic() < deadline, f"Kafka did not start; see {log.name}"
            time.sleep(0.1)

    def run(self, command, directory, variables):
        """What a suite printed. It is kept beside the broker's files, and its end is shown on failure."""
        environment = os.environ | {key: str(value) for key, value in variables.items()}
        # librdkafka's tests forgive some of their failures in CI.
        environment.pop("CI", None)
        path = self.directory / "suite.log"
        with path.open("wb") as log:
            subprocess.run(command, cwd=directory, env=environment, stdout=log, stderr=log, check=False)
        said = path.read_text(errors="replace")
        print(f"--- {path}\n{said[-6000:]}")
        return said
