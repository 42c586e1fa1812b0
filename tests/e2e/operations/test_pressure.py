"""The broker keeps serving when descriptors or memory run short, or when clients misbehave."""

import os
import re
import resource
import select
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from harness import until
from harness.admin import Admin
from harness.client import FOR_EVER_MS, LATEST, MIB, fetch_request, fetched, produce_request, produced
from harness.errors import Error
from harness.records import batch, batches

BUDGET_BYTES = 32 * MIB
SMALL_BUDGET = {"memory.limit.bytes": BUDGET_BYTES}
NO_LIMIT = 2**31 - 1
LARGE_BATCH = batch([bytes(1_000_000)])


def peak_memory_bytes(broker):
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{broker.process.pid}/status").read_text())[1])


def descriptors(broker):
    return {int(name) for name in os.listdir(f"/proc/{broker.process.pid}/fd")}


def broker_holds(broker, client):
    """Whether the broker's end is open. The client cannot tell: a close queues behind unread responses."""
    ends = rf":{broker.port:04X} \w+:{client.socket.getsockname()[1]:04X} 01 "
    return re.search(ends, Path("/proc/net/tcp").read_text()) is not None


def assert_others_are_served(broker):
    # Enough connections to land on every shard.
    for client in [broker.client() for _ in range(4)]:
        topic = client.topic()
        client.append(topic, LARGE_BATCH)
        assert client.read_batches(topic)[0].raw[16:] == LARGE_BATCH[16:]


def test_accept_goes_on_after_descriptors_run_out(broker):
    established, pid = broker.client(), broker.process.pid
    assert established.is_served()
    limit = max(descriptors(broker)) + 8
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, resource.prlimit(pid, resource.RLIMIT_NOFILE)[1]))
    crowd = [broker.client() for _ in range(limit - len(descriptors(broker)) + 20)]
    until(lambda: "Too many open files" in broker.log, "an accept to fail")
    assert established.is_served()
    for client in crowd:
        client.socket.close()
    assert broker.client().is_served()


def test_connections_leave_descriptors_for_the_logs(brokers):
    broker = brokers(wrapper=["prlimit", "--nofile=256"]).start()
    client = broker.client()
    assert client.is_served()
    for _ in range(256):
        broker.client()
    until(lambda: "open files" in broker.log, "a connection to be turned away")
    topic = client.topic(4)
    assert [client.append(topic, batch([b"v"]), partition) for partition in range(4)] == [0] * 4


def test_closed_connections_give_their_descriptors_back(broker):
    client = broker.client()
    topic = client.topic()
    client.append(topic, batch([b"opens the files"]))
    before = len(descriptors(broker))
    for _ in range(50):
        with broker.client() as visitor:
            assert visitor.is_served()
            visitor.send("Fetch", fetch_request(topic, [(0, 1)], max_wait_ms=200))
    # Some slack for files that the broker opens for itself meanwhile.
    until(lambda: len(descriptors(broker)) <= before + 5, "the sockets to be closed")


def test_huge_frames_that_stall_cost_little_and_leave_others_served(brokers):
    broker = brokers(settings={"connections.max.stall.ms": FOR_EVER_MS}).start()
    before = peak_memory_bytes(broker)
    stalled = [broker.client() for _ in range(64)]
    for client in stalled:
        client.socket.sendall(struct.pack(">ihhih", 90 * MIB, 0, 7, 1, -1) + bytes(1000))
    assert_others_are_served(broker)
    assert peak_memory_bytes(broker) - before < 90 * MIB


def test_client_that_stalls_in_mid_frame_is_closed_and_an_idle_one_is_not(brokers):
    broker = brokers(settings={"connections.max.stall.ms": 500}).start()
    idle, stalled = broker.client(), broker.client()
    assert idle.is_served()
    stalled.socket.sendall(stalled.frame("Produce", produce_request("t", {0: LARGE_BATCH}))[:500_000])
    assert stalled.is_closed_without_response()
    assert idle.is_served()


def test_client_that_trickles_a_huge_frame_cannot_keep_producers_out(brokers):
    broker = brokers(shards=1, settings=SMALL_BUDGET | {"connections.max.stall.ms": 2000}).start()
    producer, slow = broker.client(), broker.client()
    topic = producer.topic()
    # More than the kernel buffers, so the broker has taken most of it.
    slow.socket.sendall(struct.pack(">i", 90 * MIB) + bytes(BUDGET_BYTES))

    def trickle():
        with suppress(ConnectionError):
            slow.socket.sendall(b"x")

    with ThreadPoolExecutor(1) as pool:
        appended = pool.submit(producer.append, topic, LARGE_BATCH)
        until(lambda: trickle() or appended.done(), "the produce")
        assert appended.result() == 0
    until(lambda: "so slow" in broker.log, "the reason in the log")


def test_http_bodies_that_stall_are_dropped_for_a_producer(brokers):
    # Requests get a quarter. A body that only just fills that leaves the overdraft free, and holds nobody up.
    broker = brokers(shards=1, settings={"memory.limit.bytes": 24 * MIB})
    admin = Admin(broker)
    producer = broker.start().client()
    topic = producer.topic()
    head = "POST /api/record/send HTTP/1.1\r\nContent-Type: application/json\r\n"
    head += "Host: {}\r\nContent-Length: {}\r\n\r\n"

    def begin(host):
        stalled = socket.create_connection(("127.0.0.1", admin.port), timeout=15)
        stalled.sendall(head.format(host, 8 * MIB).encode())
        return stalled

    with begin("foreign.test") as foreign:
        assert b"more than 16384 bytes" in foreign.recv(1000)
    with begin("127.0.0.1") as stalled:
        stalled.sendall(bytes(8 * MIB - 1))

        def is_answered():
            producer.append(topic, LARGE_BATCH)
            return select.select([stalled], [], [], 0.1)[0]

        # Its own timeout is 30 s.
        until(is_answered, "the body to be dropped", 15)
        assert b"did not arrive in time" in stalled.recv(1000)


def test_responses_behind_a_waiting_fetch_do_not_starve_it(brokers):
    broker = brokers(shards=1, settings=SMALL_BUDGET).start()
    client = broker.client()
    topic = client.topic()
    client.send("Fetch", fetch_request(topic, [(0, 0)], max_wait_ms=FOR_EVER_MS))
    names = [{"name": str(n).ljust(30_000, "x")} for n in range(BUDGET_BYTES // 3 // 30_000)]
    client.send("Metadata", {"topics": [*names, {"name": "last"}]})
    other = broker.client()
    until(lambda: other.describe("last").error_code == Error.NONE, "the request behind the fetch")
    assert_others_are_served(broker)
    other.append(topic, batch([b"wake"]))
    assert fetched(client.receive())[0].records
    assert len(client.receive().topics) == len(names) + 1


def test_unread_produce_responses_stop_their_connection_being_read(brokers):
    broker = brokers(shards=1, settings={"connections.max.stall.ms": FOR_EVER_MS}).start()
    deaf = broker.client()
    deaf.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
    # A response repeats the names.
    topics = [{"name": "x" * 30_000, "partition_data": []}] * 32
    frame = deaf.frame("Produce", {"acks": 1, "topic_data": topics})
    deaf.socket.settimeout(1)
    with pytest.raises(TimeoutError):
        all(deaf.socket.sendall(frame) is None for _ in range(200))


def test_long_topic_name_is_not_copied_for_each_partition_of_a_fetch(broker):
    client, before = broker.client(), peak_memory_bytes(broker)
    client.send("Fetch", fetch_request("x" * 30_000, [(index, 0) for index in range(5000)]))
    assert client.is_closed_without_response()
    until(lambda: "a topic name has 30000 bytes" in broker.log, "the reason in the log")
    assert peak_memory_bytes(broker) - before < 32 * MIB


def test_idle_connection_is_closed_but_not_while_its_fetch_waits(brokers):
    client = brokers(settings={"connections.max.idle.ms": 1000}).start().client()
    topic = client.topic()
    for _ in range(3):
        assert client.fetch(topic, 0, max_wait_ms=FOR_EVER_MS).records == b""
    assert client.is_closed_without_response()


def test_client_that_never_reads_is_closed_while_others_are_served(brokers):
    broker = brokers(settings=SMALL_BUDGET | {"connections.max.stall.ms": 2000}).start()
    deaf = broker.client()
    topic = deaf.topic()
    for _ in range(8):
        deaf.append(topic, LARGE_BATCH)
    assert broker_holds(broker, deaf)
    request = fetch_request(topic, [(0, 0)], partition_max_bytes=8 * MIB)
    deaf.socket.sendall(b"".join(deaf.frame("Fetch", request) for _ in range(100)))
    assert_others_are_served(broker)
    until(lambda: not broker_holds(broker, deaf), "the broker to close the connection")
    assert_others_are_served(broker)
    assert peak_memory_bytes(broker) < 6 * BUDGET_BYTES


def test_many_producers_against_a_small_budget_all_finish(brokers):
    broker = brokers(settings=SMALL_BUDGET).start()
    client, producers, depth = broker.client(), 32, 6
    topic = client.topic(4)

    def run(producer):
        for n in range(depth):
            producer.send("Produce", produce_request(topic, {n % 4: LARGE_BATCH}))
        return [produced(producer.receive())[0].error_code for _ in range(depth)]

    with ThreadPoolExecutor(producers) as pool:
        results = list(pool.map(run, [broker.client() for _ in range(producers)]))
    assert results == [[Error.NONE] * depth] * producers
    assert sum(client.end_offset(topic, partition) for partition in range(4)) == producers * depth
    assert peak_memory_bytes(broker) < 6 * BUDGET_BYTES


def test_budget_bounds_a_fetch_that_asks_for_everything(brokers):
    client = brokers(settings=SMALL_BUDGET).start().client()
    topic = client.topic()
    for _ in range(48):
        client.append(topic, LARGE_BATCH)
    response = client.fetch(topic, 0, max_bytes=NO_LIMIT, partition_max_bytes=NO_LIMIT)
    assert batches(response.records)[0].base == 0
    assert len(response.records) <= BUDGET_BYTES


@pytest.mark.parametrize("shards", [2, 4])
def test_cross_shard_ping_pong_never_stalls(brokers, shards):
    """Each request finds the shards idle, so one lost wake-up hangs it, or needs the watchdog."""
    broker = brokers(shards=shards).start()
    client = broker.client()
    topic = client.topic(shards)
    for partition in range(shards):
        client.append(topic, batch([b"v"] * (partition + 1)), partition)
    for n in range(5000):
        partition = n % shards
        assert client.offset_at(topic, LATEST, partition).offset == partition + 1
        response = client.call("Fetch", fetch_request(topic, [(partition, 0)]))
        assert fetched(response)[0].high_watermark == partition + 1
    assert "stalled" not in broker.log


def test_a_reader_of_the_tail_waits_for_no_client_that_takes_no_responses(brokers):
    broker = brokers(shards=1, settings=SMALL_BUDGET | {"connections.max.stall.ms": FOR_EVER_MS}).start()
    client = broker.client()
    backlog, tail = client.topic(), client.topic()
    client.append(backlog, LARGE_BATCH)
    deaf = [broker.client() for _ in range(200)]
    for each in deaf:
        each.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        each.socket.sendall(
            b"".join(each.frame("Fetch", fetch_request(backlog, [(0, 0)])) for _ in range(20))
        )
    until(lambda: "made no progress" in broker.log, "the memory for responses to run out")
    for offset in range(20):
        client.append(tail, batch([b"v"]))
        assert len(batches(client.fetch(tail, offset).records)) == 1
    # In a queue behind them, it would have been served only once they had all been closed.
    assert sum(broker_holds(broker, each) for each in deaf[::10]) > 10


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_first_batches_over_the_limit_are_charged_before_they_are_read(brokers, is_on_disk):
    broker = brokers(settings=SMALL_BUDGET)
    admin, client = Admin(broker), broker.start().client()
    topic = client.topic(2)
    for partition in range(2):
        client.append(topic, LARGE_BATCH, partition)
    if is_on_disk:
        broker.stop()
        broker.start()
    consumers = [broker.client() for _ in range(60)]
    for n, each in enumerate(consumers):
        each.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
        positions = [(n % 2, 0), (1 - n % 2, 0)]
        each.send("Fetch", fetch_request(topic, positions, partition_max_bytes=32 << 10))
    while consumers:
        ready = until(lambda: [each for each in consumers if each.has_response()], "a response")
        # Beside the fetches, the admin port's own response may be counted.
        assert admin.total("reply_memory_bytes") <= BUDGET_BYTES // 4 + (64 << 10)
        for each in ready:
            assert [len(it.records) for it in fetched(each.receive())] == [len(LARGE_BATCH), 0]
            consumers.remove(each)
