"""Transaction version 2 (KIP-890), the feature flags that announce it, and an operator's abort."""

import shutil
from copy import copy

import pytest

from harness import until
from harness.errors import Error
from harness.groups import PROMPT_GROUPS, ConsumerMember, Group
from harness.records import batch
from harness.share import ShareGroup, Worker
from harness.transactions import (
    PROMPT_TRANSACTIONS,
    TRANSACTION_STATE,
    Producer,
    ProducerV2,
    committed_values,
    coordinator,
    stable_offset,
)

UPGRADE, DOWNGRADE = 1, 2


def test_writes_and_offsets_join_the_transaction_by_themselves(address, client):
    topic, group, producer = client.topic(), Group(client).ready(), ProducerV2(client).start()
    for number, commit in enumerate([True, False, True]):
        assert producer.producer_epoch == number
        producer.send(topic, [b"%d" % number]).send(topic, [b"more"]).send_offset(group, topic, number)
        assert len(producer.describe().topics) == 2
        assert producer.end(commit) == Error.NONE
    producer.await_state("CompleteCommit")
    assert committed_values(address, topic) == [b"0", b"more", b"2", b"more"]
    assert [it.committed_offset for it in group.entries().values()] == [2]


def test_delayed_requests_do_not_reach_the_next_transaction(address, client):
    topic, untouched, producer = client.topic(), client.topic(), ProducerV2(client).start()
    delayed = copy(producer.send(topic, [b"aborted"]))
    assert producer.end(commit=False) == Error.NONE
    producer.send(topic, [b"kept"]).send(untouched, [b"kept"])
    assert [delayed.write(it, [b"late"]) for it in (topic, untouched)] == [Error.INVALID_PRODUCER_EPOCH] * 2
    assert delayed.end(commit=False) == Error.PRODUCER_FENCED
    producer.finish(commit=True)
    assert [committed_values(address, it) for it in (topic, untouched)] == [[b"kept"]] * 2


def test_a_producer_goes_on_after_its_transaction_has_timed_out(address, client):
    topic, producer = client.topic(), ProducerV2(client, timeout_ms=1000).start()
    producer.send(topic, [b"slow"]).await_state("CompleteAbort")
    assert producer.write(topic, [b"slower"]) == Error.INVALID_PRODUCER_EPOCH
    assert producer.end(commit=True) == Error.INVALID_TXN_STATE
    assert (producer.end(commit=False), producer.producer_epoch) == (Error.NONE, 1)
    assert committed_values(address, topic) == []


def test_the_last_version_1_requests_learn_that_they_can_abort(client):
    topic, group, producer = client.topic(), Group(client).ready(), Producer(client).start()
    producer.produce_version = 11
    assert producer.write(topic, [b"a"]) == producer.commit_offset(group, topic, 1, version=4)
    assert producer.write(topic, [b"a"]) == Error.TRANSACTION_ABORTABLE


def test_a_commit_is_repeated_at_the_next_coordinator(cluster):
    cluster.form(settings=PROMPT_TRANSACTIONS).await_level()
    producer = ProducerV2(cluster[1].client()).ready_anywhere()
    first = coordinator(cluster, producer.name)
    topic = cluster.topic([*cluster.others(first), first])
    producer.client = first.client()
    unaware = copy(producer.start().send(topic, [b"a"], via=cluster.leader(topic).client()))
    assert producer.end(commit=True) == Error.NONE
    first.kill()
    producer.client = unaware.client = coordinator(cluster, producer.name).client()
    until(lambda: unaware.end(commit=True) == Error.NONE, "the repeated commit")
    assert unaware.producer_epoch == producer.producer_epoch
    producer.send(topic, [b"b"], via=cluster.leader(topic).client()).finish(commit=True)
    assert committed_values(cluster.leader(topic).address, topic) == [b"a", b"b"]


def levels(client):
    return {it.name: it.max_version_level for it in client.call("ApiVersions", version=4).finalized_features}


def update(client, changes, how, version=2, **fields):
    common = {"upgrade_type": how, "allow_downgrade": how == DOWNGRADE}
    updates = [{"feature": name, "max_version_level": level, **common} for name, level in changes.items()]
    return client.call("UpdateFeatures", {"feature_updates": updates, **fields}, version)


@pytest.mark.parametrize("version", range(3))
def test_features_are_lowered_and_raised_all_or_none(brokers, version):
    broker = brokers(settings=PROMPT_GROUPS).start()
    client, highest = broker.client(), {"group.version": 1, "share.version": 1, "transaction.version": 2}
    until(lambda: levels(client) == highest | {"ringlane.version": 2}, "the features")
    lowest = {"group.version": 0, "share.version": 0, "transaction.version": 1}
    for changes, how, cause in [
        (lowest, UPGRADE, "ask for a downgrade"),
        (lowest | {"streams.version": 1}, DOWNGRADE, "no such feature"),
        ({"transaction.version": 3}, UPGRADE, "0 to 2"),
        ({"ringlane.version": 1}, DOWNGRADE, "never falls"),
    ]:
        refused = update(client, changes, how, version)
        assert (refused.error_code, cause in refused.error_message) == (Error.INVALID_UPDATE_VERSION, True)
    assert update(client, lowest, DOWNGRADE, validate_only=True).error_code == Error.NONE
    assert levels(client).items() >= highest.items()
    response = update(client, lowest, DOWNGRADE, version)
    assert version == 2 or [(it.feature, it.error_code) for it in response.results] == [
        (it, 0) for it in lowest
    ]

    client = broker.restart("kill")
    assert levels(client) == {"transaction.version": 1, "ringlane.version": 2}
    member = ConsumerMember(Group(client).ready(), client.topic())
    worker = Worker(ShareGroup(client).ready(), member.topic)
    assert member.try_join().error_code == worker.try_join().error_code == Error.UNSUPPORTED_VERSION
    assert update(client, highest, UPGRADE, version).error_code == Error.NONE
    assert member.try_join().error_code == worker.try_join().error_code == Error.NONE


def abort(client, topic, producer, commit=False):
    topics = [{"name": topic, "partition_indexes": [0]}]
    identity = {"producer_id": producer.producer_id, "producer_epoch": producer.producer_epoch}
    marker = identity | {"transaction_result": commit, "topics": topics, "coordinator_epoch": 0}
    return client.call("WriteTxnMarkers", {"markers": [marker]}).markers[0].topics[0].partitions[0].error_code


def test_an_operator_ends_a_transaction_that_its_coordinator_has_forgotten(brokers, tmp_path):
    broker = brokers(settings=PROMPT_TRANSACTIONS).start()
    client = broker.client()
    topic, lost = client.topic(), Producer(client).start()
    broker.stop()
    backups = {
        it: shutil.copytree(it, tmp_path / it.name) for it in broker.data_dir.glob(TRANSACTION_STATE + "-*")
    }
    client = lost.client = broker.start().client()
    client.await_leader(topic, 0)
    lost.ready().send(topic, [b"hanging"])
    client.append(topic, batch([b"behind"]))
    broker.stop()
    for path, backup in backups.items():
        shutil.rmtree(path)
        backup.rename(path)
    client = broker.start().client()
    client.await_leader(topic, 0)
    stale = copy(lost)
    stale.producer_epoch += 1
    assert abort(client, topic, stale) == Error.INVALID_PRODUCER_EPOCH
    assert abort(client, topic, lost, commit=True) == Error.INVALID_REQUEST
    assert stable_offset(client, topic) == 0
    until(lambda: abort(client, topic, lost) == Error.NONE, "the coordinators")
    assert (abort(client, topic, lost), stable_offset(client, topic)) == (Error.NONE, 3)
    assert committed_values(broker.address, topic) == [b"behind"]
    until(
        lambda: f"abort the transaction of producer {lost.producer_id} in {topic}-0" in broker.log,
        "the log",
    )


@pytest.mark.parametrize("kind", [Producer, ProducerV2])
def test_an_operators_abort_of_a_live_transaction_takes_all_of_it_and_fails_its_commit(cluster, kind):
    cluster.form(settings=PROMPT_TRANSACTIONS).await_level()
    producer = kind(cluster[1].client()).ready_anywhere()
    own = coordinator(cluster, producer.name)
    leader, _ = cluster.others(own)
    topics, producer.client, client = (
        [cluster.topic([leader, own]) for _ in "ab"],
        own.client(),
        leader.client(),
    )
    producer.start()
    for topic in topics:
        producer.send(topic, [b"a"], via=client)
    until(lambda: abort(client, topics[0], producer) == Error.NONE, "the abort")
    assert producer.end(commit=True) in (Error.PRODUCER_FENCED, Error.INVALID_TXN_STATE)
    producer.await_state("CompleteAbort")
    assert [committed_values(leader.address, topic) for topic in topics] == [[], []]
