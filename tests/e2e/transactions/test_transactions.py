"""Transactions at the level of the wire: isolation, fencing, offsets, restarts and maintenance."""

from copy import copy

import pytest

from harness import until
from harness.client import Client, produce_request, produced
from harness.errors import Error
from harness.groups import Group, Member
from harness.paths import FIXTURES
from harness.records import Record, batch, batches, values
from harness.transactions import (
    PROMPT_TRANSACTIONS,
    TRANSACTION_STATE,
    TRANSACTIONAL,
    Producer,
    committed_values,
    read_committed,
    stable_offset,
)
from tools.test_import import Kafka, stored, take

either_end = pytest.mark.parametrize("commit", [True, False], ids=["commit", "abort"])
# Written by Apache Kafka 3.9.0. ledger-a (producer 1002) committed last, and ledger-b (1003) aborted.
KAFKA_STATE_SEGMENT = FIXTURES / "kafka-3.9-transaction-state.log"


@pytest.fixture
def producer(client):
    return Producer(client).start()


@pytest.fixture
def group(client):
    return Group(client).ready()


def aborted(client, topic, offset=0, isolation_level=1):
    response = client.fetch(topic, offset, isolation_level=isolation_level)
    return [(each.producer_id, each.first_offset) for each in response.aborted_transactions or []]


def stable_commit(group, topic, partition=0):
    topics = [{"name": topic, "partition_indexes": [partition]}]
    response = group.client.call(
        "OffsetFetch", {"group_id": group.name, "topics": topics, "require_stable": True}
    )
    return response.topics[0].partitions[0].error_code, response.topics[0].partitions[0].committed_offset


def test_a_commit_does_not_overtake_a_write_that_was_sent_before_it(address, client, producer):
    topic, count = client.topic(), 50
    producer.send(topic, [b"0"])
    for number in range(1, count):
        data = batch([b"%d" % number], producer=producer, sequence=number, flags=TRANSACTIONAL)
        client.send("Produce", produce_request(topic, {0: data}) | {"transactional_id": producer.name})
    client.send("EndTxn", producer.end_request(commit=True))
    assert {produced(client.receive())[0].error_code for _ in range(1, count)} == {Error.NONE}
    assert client.receive().error_code == Error.NONE
    producer.await_state("CompleteCommit")
    assert committed_values(address, topic) == [b"%d" % number for number in range(count)]


def test_an_open_transaction_hides_itself_and_all_behind_it(client, producer):
    topic = client.topic()
    client.append(topic, batch([b"before"]))
    producer.send(topic, [b"inside"])
    client.append(topic, batch([b"behind"]))
    response = client.fetch(topic, 0, isolation_level=1)
    assert (response.last_stable_offset, response.high_watermark, values(response.records)) == (
        1,
        3,
        [b"before"],
    )
    assert (stable_offset(client, topic), client.read_values(topic)) == (1, [b"before", b"inside", b"behind"])
    producer.finish(commit=True)
    assert stable_offset(client, topic) == 4
    assert client.read(topic)[3].key == b"\0\0\0\1"


def test_only_read_committed_is_told_what_was_aborted(client, producer):
    topic = client.topic()
    producer.send(topic, [b"a", b"b"]).finish(commit=False)
    assert aborted(client, topic, 1) == [(producer.producer_id, 0)]
    assert aborted(client, topic, isolation_level=0) == []


def test_a_new_producer_aborts_and_fences_the_old(client, producer):
    topic = client.topic()
    producer.send(topic, [b"zombie"])
    new = Producer(client, producer.name).start()
    assert (new.producer_id, new.producer_epoch > producer.producer_epoch) == (producer.producer_id, True)
    assert aborted(client, topic) == [(producer.producer_id, 0)]
    assert producer.end(commit=True) == producer.add(topic) == Error.PRODUCER_FENCED
    assert producer.write(topic, [b"late"]) == Error.INVALID_PRODUCER_EPOCH
    assert stable_offset(client, topic) == client.end_offset(topic) == 2


def test_a_write_outside_the_open_transaction_is_refused(client, producer):
    topic = client.topic(2)
    assert producer.write(topic, [b"before it began"]) == Error.INVALID_TXN_STATE
    producer.send(topic, [b"inside"])
    assert producer.write(topic, [b"never added"], 1) == Error.INVALID_TXN_STATE
    producer.finish(commit=True)
    assert producer.write(topic, [b"after it ended"]) == Error.INVALID_TXN_STATE
    assert [client.end_offset(topic, index) for index in (0, 1)] == [2, 0]


def test_a_transactional_batch_needs_its_transactional_id(client, producer):
    topic = client.topic()
    assert producer.add(topic) == Error.NONE
    request = produce_request(topic, {0: batch([b"a"], producer=producer, sequence=0, flags=TRANSACTIONAL)})
    (response,) = produced(client.call("Produce", request))
    assert (response.error_code, client.end_offset(topic)) == (Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, 0)


def test_an_abandoned_transaction_times_out(client):
    topic = client.topic()
    producer = Producer(client, timeout_ms=1000).start().send(topic, [b"a"])
    producer.await_state("CompleteAbort")
    assert (stable_offset(client, topic), aborted(client, topic)) == (2, [(producer.producer_id, 0)])
    assert producer.end(commit=True) == Error.PRODUCER_FENCED


@pytest.mark.parametrize("timeout_ms", [0, 900_001])
def test_a_time_out_beyond_the_limits_is_refused(client, timeout_ms):
    response = Producer(client, timeout_ms=timeout_ms).ready().ask_for_epoch()
    assert response.error_code == Error.INVALID_TRANSACTION_TIMEOUT


@pytest.mark.parametrize("is_open", [False, True], ids=["idle", "open"])
def test_a_producer_bumps_its_epoch_and_may_ask_twice(client, producer, is_open):
    topic = client.topic()
    if is_open:
        producer.send(topic, [b"given up"])
    unanswered, stale = copy(producer), copy(producer)
    producer.start()
    assert (producer.producer_id, producer.producer_epoch) == (stale.producer_id, 1)
    assert unanswered.start().producer_epoch == 1
    assert aborted(client, topic) == [(producer.producer_id, 0)] * is_open
    producer.send(topic, [b"from sequence 0"]).finish(commit=True)
    assert producer.start().producer_epoch == 2
    assert stale.ask_for_epoch().error_code == Error.PRODUCER_FENCED


@either_end
def test_offsets_publish_with_the_output(client, producer, group, commit):
    source, sink = client.topic(2), client.topic()
    assert group.commit(source, 3) == group.commit(source, 1, partition=1) == Error.NONE
    producer.send(sink, [b"out"]).send_offset(group, source, 7)
    assert group.offsets()[source, 0] == 3
    assert stable_commit(group, source) == (Error.UNSTABLE_OFFSET_COMMIT, -1)
    assert stable_commit(group, source, 1) == (Error.NONE, 1)
    producer.finish(commit)
    assert (stable_offset(client, sink), stable_commit(group, source)) == (
        2,
        (Error.NONE, 7 if commit else 3),
    )


def test_offsets_outside_the_open_transaction_are_refused(client, producer, group):
    topic = client.topic()
    producer.send(topic, [b"out"])
    assert producer.commit_offset(group, topic, 7) == Error.INVALID_TXN_STATE
    assert stable_commit(group, topic) == (Error.NONE, -1)


def test_offsets_from_a_member_that_was_overtaken_are_refused(client, producer, group):
    def commit(offset, **claimed):
        own = {"member_id": member.id, "generation_id": member.generation, "group_instance_id": "i"}
        return producer.commit_offset(group, topic, offset, **own | claimed)

    topic = client.topic()
    member = Member(group, instance="i", topic=topic).join_and_sync()
    assert producer.add_offsets(group) == commit(1) == Error.NONE
    assert commit(2, generation_id=member.generation - 1) == Error.ILLEGAL_GENERATION
    assert commit(3, member_id="stranger", group_instance_id=None) == Error.UNKNOWN_MEMBER_ID
    assert Member(group, instance="i", topic=topic).join().error_code == Error.NONE
    assert commit(4) == Error.FENCED_INSTANCE_ID
    producer.finish(commit=True)
    assert group.offsets() == {(topic, 0): 1}


@pytest.mark.ringlane_only
def test_the_next_transaction_begins_without_being_asked_to_retry(client, address, producer, group):
    topic = client.topic()
    for number in range(30):
        assert (producer.add(topic) if number % 2 else producer.add_offsets(group)) == Error.NONE
        assert producer.add(topic) == producer.write(topic, [b"%d" % number]) == Error.NONE
        assert producer.end(commit=number % 3 > 0) == Error.NONE
    producer.await_state("CompleteCommit")
    assert committed_values(address, topic) == [b"%d" % number for number in range(30) if number % 3]


@pytest.mark.ringlane_only
def test_a_belated_end_cannot_end_the_next_transaction(client, address, producer):
    topic = client.topic()
    producer.send(topic, [b"first"])
    with Client(address) as newer:
        producer.client = newer
        producer.finish(commit=True)
        producer.send(topic, [b"second"])
        client.send("EndTxn", producer.end_request(commit=True))
        assert client.is_closed_without_response()
        assert producer.describe().transaction_state == "Ongoing"
        producer.finish(commit=False)
    assert committed_values(address, topic) == [b"first"]


@pytest.mark.parametrize("is_recreated", [False, True], ids=["gone", "recreated"])
def test_a_transaction_outlives_one_of_its_topics(client, address, producer, is_recreated):
    kept, deleted = client.topic(), client.topic()
    producer.send(kept, [b"kept"]).send(deleted, [b"deleted"])
    assert client.delete(deleted).error_code == Error.NONE
    client.await_deletion(deleted)
    if is_recreated:
        client.append(client.topic(name=deleted), batch([b"new"]))
    producer.finish(commit=True)
    assert committed_values(address, kept) == [b"kept"]
    if is_recreated:
        assert committed_values(address, deleted) == [b"new"]
    producer.send(kept, [b"next"]).finish(commit=True)


def test_compaction_drops_aborted_records_and_changes_no_conclusion(client, address, producer):
    def seen():
        return [(message.key(), message.value()) for message in read_committed(address, topic)]

    def compacted_away(*gone):
        client.append(topic, batch([Record(b"filler", b"z")]))
        return not {record.value for record in client.read_remaining(topic)} & {*gone}

    eager = {"segment.ms": 1, "min.cleanable.dirty.ratio": 0, "delete.retention.ms": 0}
    topic = client.topic(configs={"cleanup.policy": "compact", **eager})
    producer.send(topic, [Record(b"old", b"a"), Record(b"b1", b"b"), Record(b"c1", b"c")]).finish(commit=True)
    producer.send(topic, [Record(b"a2", b"a")]).finish(commit=True)
    producer.send(topic, [Record(b"undone", b"a"), Record(None, b"b")]).finish(commit=False)
    producer.send(topic, [Record(b"open", b"c")])
    until(lambda: compacted_away(b"old", b"undone"), "compaction up to the open transaction")
    assert seen() == [(b"b", b"b1"), (b"c", b"c1"), (b"a", b"a2")]
    producer.finish(commit=False)
    producer.send(topic, [Record(b"d1", b"d")]).finish(commit=True)
    until(lambda: compacted_away(b"open"), "compaction of the rest")
    assert [each for each in seen() if each[0] != b"z"] == [
        (b"b", b"b1"),
        (b"c", b"c1"),
        (b"a", b"a2"),
        (b"d", b"d1"),
    ]


@either_end
def test_an_open_transaction_carries_on_after_a_kill_on_other_shards(brokers, commit):
    broker = brokers(settings=PROMPT_TRANSACTIONS).start()
    client = broker.client()
    topic, group, producer = client.topic(2), Group(client).ready(), Producer(client).start()
    producer.send(topic, [b"a"]).send(topic, [b"b"], 1).send_offset(group, topic, 7)

    client = producer.client = group.client = broker.restart("kill", shards=3)
    client.await_leaders(topic, 2)
    assert producer.ready().describe().transaction_state == "Ongoing"
    assert [stable_offset(client, topic, index) for index in (0, 1)] == [0, 0]
    assert stable_commit(group.ready(), topic) == (Error.UNSTABLE_OFFSET_COMMIT, -1)
    assert producer.write(topic, [b"c"]) == producer.end(commit) == Error.NONE

    client = producer.client = group.client = broker.restart("kill", shards=1)
    producer.await_state("CompleteCommit" if commit else "CompleteAbort")
    client.await_leaders(topic, 2)
    assert (
        sorted(each.value() for each in read_committed(broker.address, topic, 2))
        == [b"a", b"b", b"c"] * commit
    )
    assert stable_commit(group.ready(), topic) == (Error.NONE, 7 if commit else -1)


def test_an_idle_id_expires_for_good_and_an_open_one_does_not(brokers):
    expiry = {
        "transactional.id.expiration.ms": 1000,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 50,
    }
    broker = brokers(settings=PROMPT_TRANSACTIONS | expiry).start()
    client = broker.client()
    topic = client.topic()
    busy, idle = Producer(client).start().send(topic, [b"a"]), Producer(client).start()
    until(lambda: idle.describe().error_code == Error.TRANSACTIONAL_ID_NOT_FOUND, "the id to expire")
    assert idle.add(topic) == Error.INVALID_PRODUCER_ID_MAPPING
    broker.settings = PROMPT_TRANSACTIONS
    busy.client = idle.client = broker.restart("kill")
    assert idle.ready().describe().error_code == Error.TRANSACTIONAL_ID_NOT_FOUND
    again = Producer(idle.client, idle.name).start()
    assert (again.producer_id > idle.producer_id, again.producer_epoch) == (True, 0)
    busy.ready().finish(commit=True)


def test_ids_beyond_the_limit_are_refused_and_known_ones_carry_on(brokers):
    limit = {"max.transactional.ids": 1, "transaction.state.log.num.partitions": 1}
    client = brokers(settings=limit).start().client()
    known = Producer(client).start()
    assert Producer(client).ask_for_epoch().error_code == Error.POLICY_VIOLATION
    assert known.start().producer_epoch == 1


def imported(tmp_path, target, state_log, records):
    kafka = Kafka(tmp_path / "kafka")
    kafka.topic(TRANSACTION_STATE, (0, state_log), settings=[("cleanup.policy", "compact")])
    kafka.topic("txn", (0, records))
    take(kafka, target)
    return target.start().client()


def test_kafkas_transactional_ids_carry_on(tmp_path, brokers):
    target = brokers()
    client = imported(tmp_path, target, KAFKA_STATE_SEGMENT.read_bytes(), stored(0, [b"old"]))
    survivor = Producer(client, "ledger-a").ready()
    listed = client.call("ListTransactions").transaction_states
    assert sorted((each.transactional_id, each.producer_id, each.transaction_state) for each in listed) == [
        ("ledger-a", 1002, "CompleteCommit"),
        ("ledger-b", 1003, "CompleteAbort"),
    ]
    survivor.producer_id, survivor.producer_epoch = 1002, 0
    survivor.send("txn", [b"a"]).finish(commit=True)
    restarted = Producer(client, "ledger-b").start()
    assert (restarted.producer_id, restarted.producer_epoch) == (1003, 1)
    restarted.send("txn", [b"b"]).finish(commit=True)
    assert committed_values(target.address, "txn") == [b"old", b"a", b"b"]


def test_transactions_that_kafka_had_decided_end_as_it_decided(tmp_path, brokers):
    # After six records, ledger-a is in PrepareCommit and ledger-b in PrepareAbort.
    state_log, records = b"".join(each.raw for each in batches(KAFKA_STATE_SEGMENT.read_bytes())[:6]), b""
    for offset, (producer_id, value) in enumerate([(1003, b"aborted"), (1002, b"committed")]):
        writer = Producer(None)
        writer.producer_id, writer.producer_epoch = producer_id, 0
        records += stored(offset, [value], producer=writer, sequence=0, flags=TRANSACTIONAL)
    target = brokers()
    client = imported(tmp_path, target, state_log, records)
    until(lambda: stable_offset(client, "txn") == 4, "both markers")
    assert committed_values(target.address, "txn") == [b"committed"]
