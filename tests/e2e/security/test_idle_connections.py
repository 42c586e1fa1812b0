"""Idle connections to the admin port and the peer port cannot block health checks or other nodes."""

import socket
from contextlib import ExitStack

import pytest

from harness import TIMEOUT_SECONDS, until
from harness.admin import Admin
from harness.records import batch

FEW_FILES = ["prlimit", "--nofile=512"]


@pytest.fixture
def call():
    with ExitStack() as stack:
        yield lambda port, source: stack.enter_context(
            socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS, (source, 0))
        )


@pytest.mark.parametrize("addresses", [1, 8])
def test_a_crowd_at_the_admin_port_displaces_only_itself(brokers, call, addresses):
    broker = brokers(wrapper=FEW_FILES)
    admin = Admin(broker)
    broker.start()
    early = call(admin.port, "127.0.0.100")
    for number in range(300):
        call(admin.port, f"127.0.0.{1 + number % addresses}")
    assert admin.status_of("/healthz") == 200
    early.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
    assert b" 200 " in early.recv(100)
    until(lambda: f"the admin port allows only {6 if addresses == 1 else 12} " in broker.log, "the log")


def test_a_crowd_at_the_peer_port_leaves_capacity_for_files_and_for_nodes(cluster, call):
    voters = []
    voters.append(first := cluster.add(1, voters, wrapper=FEW_FILES))
    cluster.start(first)
    for _ in range(550):
        call(int(first.peer.split(":")[1]), "127.0.0.1")
    until(lambda: "the peer port, before the handshake, allows only 6 " in first.log, "the log")
    client = first.client()
    assert client.append(client.topic(), batch([b"v"])) == 0
    cluster.start(cluster.add(2, voters))
    assert "Too many open files" not in first.log
