"""A batch is never stored ahead of an earlier one that must be retried, even from an unknown producer."""

import socket
import threading
from contextlib import contextmanager, suppress

import confluent_kafka
import pytest

from harness import TIMEOUT_SECONDS, fresh_name, until
from harness.client import produce_request, produced
from harness.errors import Error
from harness.records import batch
from harness.transactions import PROMPT_TRANSACTIONS, TRANSACTIONAL, Producer, committed_values, coordinator

RETRY, STORED = Error.NOT_ENOUGH_REPLICAS, Error.NONE


def request(producer, topic, sequence, **options):
    is_transactional = isinstance(producer, Producer)
    records = batch(
        [b"%d" % sequence], producer=producer, sequence=sequence, flags=TRANSACTIONAL * is_transactional
    )
    identity = {"transactional_id": producer.name} if is_transactional else {}
    return produce_request(topic, {0: records}, **options) | identity


def pipeline(client, producer, topic, *sequences, **options):
    """Sends all before it reads a response, and gives the error codes."""
    for sequence in sequences:
        client.send("Produce", request(producer, topic, sequence, **options))
    return [produced(client.receive())[0].error_code for _ in sequences]


def numbered(*sequences):
    return [b"%d" % sequence for sequence in sequences]


def producers_of(client, topic):
    response = client.call("DescribeProducers", {"topics": [{"name": topic, "partition_indexes": [0]}]})
    return response.topics[0].partitions[0].active_producers


@pytest.mark.parametrize("acks", [-1, 1])
def test_a_second_batch_that_arrives_first_is_stored_second(client, acks):
    topic, producer = client.topic(), client.producer()
    codes = [
        code for sequence in (1, 0, 1) for code in pipeline(client, producer, topic, sequence, acks=acks)
    ]
    assert codes == [RETRY, STORED, STORED]
    assert client.read_values(topic) == numbered(0, 1)


def test_a_batch_that_comes_back_still_waits_for_one_that_the_partition_never_saw(client):
    topic, producer = client.topic(), client.producer()
    assert pipeline(client, producer, topic, 1, 2) == [RETRY, RETRY]
    for _ in range(2):
        damaged = request(producer, topic, 0)
        (partition,) = damaged["topic_data"][0]["partition_data"]
        partition["records"] = partition["records"][:-1] + b"\xff"
        assert produced(client.call("Produce", damaged))[0].error_code == Error.CORRUPT_MESSAGE
        assert pipeline(client, producer, topic, 1, 2) == [RETRY, RETRY]
    assert pipeline(client, producer, topic, 0, 1, 2) == [STORED] * 3
    assert client.read_values(topic) == numbered(0, 1, 2)


def test_a_first_batch_that_came_before_its_topic_is_not_overtaken(client):
    topic, producer = fresh_name(), client.producer()
    assert pipeline(client, producer, topic, 0) == [Error.UNKNOWN_TOPIC_OR_PARTITION]
    client.topic(name=topic)
    assert [pipeline(client, producer, topic, 1) for _ in range(3)] == [[RETRY]] * 3
    assert pipeline(client, producer, topic, 0, 1) == [STORED] * 2
    assert client.read_values(topic) == numbered(0, 1)


def test_an_unknown_producer_goes_on_from_the_head_of_its_queue_also_on_a_new_connection(client, other):
    topic, producer = client.topic(), client.producer()
    assert pipeline(client, producer, topic, 8, 9) == [RETRY] * 2
    assert pipeline(client, producer, topic, 7, 8, 9) == [RETRY] * 3
    assert pipeline(other, producer, topic, 7, 8, 9) == [STORED] * 3
    assert client.read_values(topic) == numbered(7, 8, 9)


def test_without_acknowledgements_an_unknown_producer_starts_anywhere(client, other):
    topic = client.topic()
    client.send("Produce", request(client.producer(), topic, 7, acks=0))
    until(lambda: other.read_values(topic) == numbered(7), "the record")


@pytest.mark.parametrize("has_marker", [False, True])
def test_a_transaction_commits_both_batches_in_order(client, address, has_marker):
    topic, producer = client.topic(), Producer(client).start()
    if has_marker:
        assert producer.add(topic) == Error.NONE
        producer.finish(commit=True)
    assert producer.add(topic) == Error.NONE
    assert pipeline(client, producer, topic, 1, 0, 1) == [RETRY, STORED, STORED]
    producer.finish(commit=True)
    assert committed_values(address, topic) == numbered(0, 1)


def test_a_pooled_producer_keeps_its_sequences_under_a_new_transactional_id(client, address):
    topic = client.topic()
    for sequences, rounds in [((0, 1), 1), ((2, 3, 4), 2), ((5,), 2)]:
        producer = Producer(client).start()
        assert producer.add(topic) == Error.NONE
        codes = [set(pipeline(client, producer, topic, *sequences)) for _ in range(rounds)]
        assert codes == [{RETRY}, {STORED}][-rounds:]
        producer.finish(commit=True)
    assert committed_values(address, topic) == numbered(*range(6))


@pytest.mark.parametrize("meanwhile", ["a marker", "other leaders"])
def test_a_refused_first_batch_is_remembered_while_its_successor_comes_twice(cluster, meanwhile):
    """The first copy may come from a connection that its client has given up, so the second is no retry."""
    trio = cluster.form(settings=PROMPT_TRANSACTIONS)
    leader, follower = trio.others(trio.controller())
    topic, client = trio.topic([leader, follower], configs={"min.insync.replicas": 2}), leader.client()
    producer = client.producer()

    def at_coordinator():
        producer.client = coordinator(trio, producer.name).client()
        return producer

    def is_refused():
        response = produced(client.call("Produce", request(producer, topic, 0)))[0]
        return "min.insync.replicas" in (response.error_message or "")

    if meanwhile == "a marker":
        producer = Producer(client).ready_anywhere()
        at_coordinator().start().send(topic, [b"earlier epoch"], via=client).finish(commit=True)
        assert producer.start().add(topic) == Error.NONE
    follower.stop()
    trio.await_isr(topic, leader)
    until(is_refused, "the partition's own refusal")
    follower.start()
    trio.await_in_sync(topic)
    if meanwhile == "a marker":
        at_coordinator().finish(commit=False)
        until(lambda: producer.add(topic) == Error.NONE, "the next transaction")
    else:
        with trio.pausing(leader):
            until(lambda: trio.partitions(topic, follower)[0].leader_id == follower.id, "the other leader")
        trio.await_in_sync(topic)
        assert follower.client().elect(topic).error_code == Error.NONE
        until(lambda: trio.leader(topic) is leader, "the first leader")
    assert [pipeline(leader.client(), producer, topic, 1) for _ in range(2)] == [[RETRY]] * 2
    assert pipeline(leader.client(), producer, topic, 0, 1) == [STORED] * 2


def test_a_refusal_explains_a_gap_in_its_own_topic_only(client):
    topic, missing, producer = client.topic(), fresh_name(), client.producer()
    assert pipeline(client, producer, topic, 0) == [STORED]
    assert pipeline(client, producer, missing, 1) == [Error.UNKNOWN_TOPIC_OR_PARTITION]
    assert pipeline(client, producer, topic, 2) == [Error.OUT_OF_ORDER_SEQUENCE_NUMBER]


def test_a_gap_waits_for_the_outcome_of_the_request_before_it(cluster):
    cluster.form(settings={"broker.session.timeout.ms": 600_000})
    leader = cluster.controller()
    follower = cluster.others(leader)[0]
    slow, quick, client = cluster.topic([leader, follower]), cluster.topic([leader]), leader.client()
    producer, watcher = client.producer(), leader.client()
    assert pipeline(client, producer, quick, 0) == [STORED]
    both = request(producer, slow, 0)
    both["topic_data"] += request(producer, quick, 1)["topic_data"]
    (partition,) = both["topic_data"][1]["partition_data"]
    partition["records"] = partition["records"][:-1] + b"\xff"
    with cluster.pausing(follower):
        client.send("Produce", both)
        client.send("Produce", request(producer, quick, 2))
        client.send("Produce", request(producer, quick, 3))
        client.send("Produce", produce_request(quick, {0: batch([b"last"])}))
        until(lambda: watcher.end_offset(quick) == 2, "the requests behind the slow one")
    codes = [each.error_code for _ in range(4) for each in produced(client.receive())]
    assert codes == [STORED, Error.CORRUPT_MESSAGE, RETRY, RETRY, STORED]


@contextmanager
def misdirecting(port, broker, topic):
    """A relay that renames the topic in the first Produce request, so that the broker refuses it."""
    renamed = []

    def requests(client, server):
        with client, server, client.makefile("rb") as stream, suppress(OSError):
            while size := stream.read(4):
                frame = stream.read(int.from_bytes(size))
                if frame[:2] == bytes(2) and not renamed:
                    frame = frame.replace(topic.encode(), topic.upper().encode(), 1)
                    renamed.append(frame)
                    # Until the next is in flight.
                    stream.peek(1)
                server.sendall(size + frame)
            server.shutdown(socket.SHUT_RDWR)

    def responses(client, server):
        with suppress(OSError):
            while data := server.recv(1 << 16):
                client.sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection((broker.host, broker.port))
                for direction in (requests, responses):
                    threading.Thread(target=direction, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", port)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield
        listener.shutdown(socket.SHUT_RDWR)
    assert renamed


def librdkafka(address, topic, is_transactional):
    """It sends each record as a batch of its own, with five in flight."""
    settings = {"bootstrap.servers": address, "enable.idempotence": True, "batch.num.messages": 1}
    producer = confluent_kafka.Producer(settings | ({"transactional.id": "one"} if is_transactional else {}))
    producer.list_topics(topic, TIMEOUT_SECONDS)
    if is_transactional:
        producer.init_transactions(TIMEOUT_SECONDS)

    def deliver(values):
        errors = []
        if is_transactional:
            producer.begin_transaction()
        for value in values:
            producer.produce(topic, value, on_delivery=lambda error, _: errors.append(error))
        producer.flush(TIMEOUT_SECONDS)
        assert errors == [None] * len(values)
        if is_transactional:
            producer.commit_transaction(TIMEOUT_SECONDS)

    return deliver


@pytest.mark.parametrize("is_transactional", [False, True], ids=["idempotent", "transactional"])
def test_librdkafka_loses_nothing_when_its_first_batch_is_refused(brokers, is_transactional):
    broker, topic = brokers(), fresh_name()
    port = broker.reserve_port()
    broker.settings = PROMPT_TRANSACTIONS | {"advertised.listeners": f"PLAINTEXT://127.0.0.1:{port}"}
    broker.start().client().topic(name=topic)
    with misdirecting(port, broker, topic):
        librdkafka(f"127.0.0.1:{port}", topic, is_transactional)(numbered(*range(20)))
        assert committed_values(f"127.0.0.1:{port}", topic) == numbered(*range(20))


@pytest.mark.parametrize("is_transactional", [False, True], ids=["idempotent", "transactional"])
def test_librdkafka_goes_on_after_it_has_expired(brokers, is_transactional):
    broker = brokers(settings=PROMPT_TRANSACTIONS | {"producer.id.expiration.ms": 1000}).start()
    client = broker.client()
    topic = client.topic()
    deliver = librdkafka(broker.address, topic, is_transactional)
    deliver(numbered(*range(10)))
    until(lambda: not producers_of(client, topic), "the producer to expire")
    deliver(numbered(*range(10, 20)))
    assert committed_values(broker.address, topic) == numbered(*range(20))
    assert [each.sequence for each in client.read_batches(topic) if each.sequence >= 0] == list(range(20))
