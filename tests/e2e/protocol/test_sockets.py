"""A connection's move to the shard of its partitions, zero-copy sends, and the size of the send buffer."""

import re
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from harness import until
from harness.admin import Admin
from harness.broker import Broker
from harness.client import FOR_EVER_MS, MIB, fetch_request, fetched, produce_request, produced
from harness.errors import Error
from harness.records import batch, values
from harness.security import ACLS_ON, ROOT, acl, grant, listening, new_user, with_root

# More than the requests in a row that make a connection move.
STREAK = 70
LARGE_VALUES = [bytes([n]) * 900_000 for n in range(8)]


def watched(broker):
    broker.admin = Admin(broker)
    return broker.start()


def moves(broker):
    return broker.admin.total("connections_moved_total")


def until_moved(broker, traffic):
    """Runs `traffic(partition)` until the connection has moved to another shard, and back."""

    def hops_during(partition):
        before = broker.admin.total("cross_shard_messages_total")
        traffic(partition)
        return broker.admin.total("cross_shard_messages_total") - before

    for partition in (0, 1, 0):
        until(lambda partition=partition: hops_during(partition) < STREAK / 2, "requests without a hop")
    assert moves(broker) >= 2


def test_a_pipelining_producer_moves_to_its_partition_and_loses_nothing(brokers):
    broker = watched(brokers())
    client = broker.client()
    topic, producer, sent = client.topic(2), client.producer(), [[], []]

    def traffic(partition):
        first = len(sent[partition])
        # One write, so that the move finds later requests, whole and in part, in the broker's buffer.
        frames = b""
        for sequence in range(first, first + STREAK):
            sent[partition].append(b"%d" % sequence * 100)
            records = batch(sent[partition][-1:], producer=producer, sequence=sequence)
            frames += client.frame("Produce", produce_request(topic, {partition: records}))
        client.socket.sendall(frames)
        responses = [produced(client.receive())[0] for _ in range(STREAK)]
        assert [(it.error_code, it.base_offset) for it in responses] == [
            (Error.NONE, first + n) for n in range(STREAK)
        ]

    until_moved(broker, traffic)
    assert broker.admin.total("connections") == 1
    assert [client.read_values(topic, partition) for partition in (0, 1)] == sent
    client.socket.close()
    until(lambda: broker.admin.total("connections") == 0, "the moved connection to end")


def test_a_waiting_consumer_keeps_its_fetch_session_when_it_moves(brokers):
    broker = watched(brokers())
    producer = broker.client()
    topic = producer.topic(2)
    # At least one of them begins on the shard that does not own partition 0.
    consumers = [broker.client() for _ in range(3)]
    opening = fetch_request(topic, [(0, 0)], session_id=0, session_epoch=0)
    sessions, offsets = [each.call("Fetch", opening).session_id for each in consumers], iter(range(10**9))
    assert all(sessions)

    def has_moved():
        for _, offset in zip(range(STREAK), offsets, strict=False):
            for each, session in zip(consumers, sessions, strict=True):
                fields = {"session_id": session, "session_epoch": offset + 1, "max_wait_ms": FOR_EVER_MS}
                each.send("Fetch", fetch_request(topic, [(0, offset)], **fields))
            # To both partitions, so that the producer never moves.
            producer.call("Produce", produce_request(topic, dict.fromkeys((0, 1), batch([b"%d" % offset]))))
            for each, session in zip(consumers, sessions, strict=True):
                response = each.receive()
                assert (response.error_code, response.session_id) == (Error.NONE, session)
                assert values(fetched(response)[0].records) == [b"%d" % offset]
        return moves(broker) > 0

    until(has_moved, "a move")
    assert has_moved()


def test_a_moved_connection_keeps_its_encryption_and_its_user(brokers, authority):
    settings = listening("SASL_SSL") | authority.settings(authority.issue("/CN=broker")) | ACLS_ON
    settings |= {"sasl.enabled.mechanisms": "PLAIN", "admin.security.protocol": "PLAINTEXT"}
    broker = watched(with_root(brokers(settings=settings)))
    root = broker.client(tls=authority.context()).authenticate(*ROOT)
    topic, other, user = root.topic(2), root.topic(), new_user(root)
    grant(root, acl(user[0], "Write", "topic", topic))
    client = broker.client(tls=authority.context()).authenticate(*user)

    def traffic(partition):
        for _ in range(STREAK):
            client.append(topic, batch([b"v"]), partition)

    until_moved(broker, traffic)
    assert client.produce(other, batch([b"v"])).error_code == Error.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.parametrize(("follows", "partitions"), [("false", [[0], [1]]), ("true", [[0, 1]])])
def test_a_connection_stays_if_told_to_or_if_it_uses_several_shards(brokers, follows, partitions):
    broker = watched(brokers(settings={"connections.follow.partitions": follows}))
    client = broker.client()
    topic = client.topic(2)
    for together in partitions:
        for _ in range(10 * STREAK):
            client.call("Produce", produce_request(topic, dict.fromkeys(together, batch([b"v"]))))
    assert moves(broker) == 0


def large_topic(client):
    topic = client.topic()
    for value in LARGE_VALUES:
        client.append(topic, batch([value]))
    return topic


def test_over_loopback_one_zero_copy_send_shows_that_the_kernel_copies_anyway(brokers):
    broker = watched(brokers(shards=1))
    client = broker.client()
    topic = large_topic(client)
    assert client.read_values(topic) == LARGE_VALUES
    fallbacks = broker.admin.total("zero_copy_fallbacks_total")
    assert (fallbacks > 0) == (Broker.io_backend != "epoll" and "using epoll" not in broker.log)
    assert client.read_values(topic) == LARGE_VALUES
    assert broker.admin.total("zero_copy_fallbacks_total") == fallbacks


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_a_response_that_nobody_reads_does_not_hold_up_the_next_start(broker, how):
    topic, deaf = large_topic(broker.client()), broker.client()
    deaf.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    deaf.send("Fetch", fetch_request(topic, [(0, 0)], partition_max_bytes=8 * MIB))
    until(deaf.has_response, "the response to begin")
    assert broker.restart(how).read_values(topic) == LARGE_VALUES
    with suppress(ConnectionError):
        deaf.receive()
        pytest.fail("the whole response fitted the sockets")


@pytest.mark.parametrize("size", [-1, 51_200])
def test_the_send_buffer_has_the_size_that_was_set(brokers, size):
    broker = brokers(settings={"socket.send.buffer.bytes": size}).start()
    client = broker.client()
    assert client.read_values(large_topic(client)) == LARGE_VALUES
    listing = subprocess.check_output(["ss", "-Htmn", f"sport = :{broker.port}"], text=True)
    (send_buffer,) = map(int, re.findall(r"\btb(\d+)", listing))
    # Linux doubles a size that is set.
    over_loopback = min(256 << 10, int(Path("/proc/sys/net/core/wmem_max").read_text()))
    assert send_buffer == 2 * (size if size > 0 else over_loopback)
