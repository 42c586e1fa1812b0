"""A cluster is lost, wholly or for the most part, and its applications carry on."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import confluent_kafka
import pytest

from bucket.records import fill, remaining, value, values
from harness import TIMEOUT_SECONDS, teller, transactions, until
from harness.bucket import (
    EVICTING,
    PROMPT_POINTS,
    FolderBucket,
    await_eviction,
    backup,
    bucket_status,
    local_start,
)
from harness.client import BROKER, SET
from harness.errors import Error
from harness.formats import paths_in, run
from harness.groups import OFFSETS, PROMPT_GROUPS, Group, coordinator
from harness.records import batch, batches
from harness.security import new_user
from harness.transactions import (
    PROMPT_TRANSACTIONS,
    TRANSACTION_STATE,
    Producer,
    committed_values,
    read_committed,
    stable_offset,
)
from transactions.test_transaction_cluster import SPREAD, Bank

PARTITIONS = range(len(SPREAD))


def destroy(*nodes):
    for node in nodes:
        node.process.kill()
    for node in nodes:
        node.kill()
        shutil.rmtree(node.data_dir)


def committed(address, topic):
    return [json.loads(each.value()) for each in read_committed(address, topic, len(SPREAD))]


def assert_consistent(bank, broker):
    """The ledger has exactly the orders that the group is past. Returns its entries."""
    client = broker.client()
    for topic in (bank.inbox, bank.ledger):
        client.await_leaders(topic, len(SPREAD))
    positions = Group(client, bank.name).ready().offsets()
    done = []
    for at in PARTITIONS:
        orders, position = client.read_values(bank.inbox, at), positions.get((bank.inbox, at), 0)
        assert position <= len(orders)
        assert stable_offset(client, bank.ledger, at) == client.end_offset(bank.ledger, at)
        done += [json.loads(order)[0] for order in orders[:position]]
    entries = committed(broker.address, bank.ledger)
    bank.check(entries, done)
    return entries


def test_an_exactly_once_application_carries_on_after_its_cluster_is_destroyed_and_restored(
    cluster, brokers, bucket
):
    settings = PROMPT_TRANSACTIONS | PROMPT_POINTS | {"min.insync.replicas": 2}
    trio = cluster.form(place=lambda _: bucket.options(settings))
    with ExitStack() as stack:
        bank = Bank(stack, trio)
        trio[1].client().configure(bank.ledger, EVICTING | {"segment.bytes": 1500})
        bank.hire()
        # This leaves the worker a backlog.
        bank.await_progress()
        points, ledger = set(), trio.leader(bank.ledger).client()

        def has_enough_points():
            points.add(bucket_status(trio[1])["restore_point_ms"] or 0)
            return len(points) >= 4 and local_start(ledger, bank.ledger) > 0

        until(has_enough_points, "restore points, and records that are in the bucket alone")
        destroy(*trio.running())
        bank.feeder.purge()

    earlier_ms = sorted(points)[-2]
    drill = bucket.restore(brokers(settings=PROMPT_TRANSACTIONS), "--drill", "--at", earlier_ms).start()
    assert drill.report["restore_point_ms"] == earlier_ms
    assert_consistent(bank, drill)

    heir = bucket.restore(brokers(settings=PROMPT_TRANSACTIONS | PROMPT_POINTS)).start()
    assert heir.report["restore_point_ms"] >= max(points)
    assert assert_consistent(bank, heir)
    # The orders after the restore point are placed again, as their source would.
    kept = {order[0] for order in committed(heir.address, bank.inbox)}
    bank.orders += [[len(bank.orders) + more, 0, 1, 5] for more in range(30)]
    feeder = confluent_kafka.Producer({"bootstrap.servers": heir.address, "enable.idempotence": True})
    for order in bank.orders:
        if order[0] not in kept:
            feeder.produce(bank.inbox, json.dumps(order), partition=order[0] % len(SPREAD))
    assert feeder.flush(TIMEOUT_SECONDS) == 0
    command = [sys.executable, "-I", teller.__file__, heir.address, bank.name, bank.inbox, bank.ledger]
    with subprocess.Popen(command) as worker:
        try:
            group = Group(heir.client(), bank.name)
            until(lambda: sum(group.offsets().values()) == len(bank.orders), "the last orders")
            until(lambda: len(committed(heir.address, bank.ledger)) >= 2 * len(bank.orders), "the markers")
        finally:
            worker.kill()
    bank.check(committed(heir.address, bank.ledger))


def recover(node, *flags, answer=""):
    command = [str(part) for part in (node.binary, "cluster", "recover", "--data-dir", node.data_dir, *flags)]
    return subprocess.run(command, input=answer, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


def start_alone(node):
    node.voters = ()
    return node.start().client()


def test_the_survivor_of_a_lost_majority_becomes_a_cluster_and_keeps_the_lost_nodes_out(cluster):
    trio = cluster.form(settings=PROMPT_GROUPS)
    survivor, *lost = trio.nodes.values()
    whole = trio.topic([2, 3, 1], configs={"retention.ms": 123_456_789, "min.insync.replicas": 2})
    followed, absent = trio.topic([2, 1]), trio.topic([2, 3])
    for topic in (whole, followed, absent):
        trio.append(topic, [b"first"])
    client = survivor.client()
    user, _ = new_user(client)
    assert client.edit_configs("", [(SET, "num.partitions", "7")], BROKER).error_code == Error.NONE
    assert Group(coordinator(trio, "readers").client(), "readers").commit(whole, 1) == Error.NONE
    trio.await_in_sync(OFFSETS)
    # The survivor is a new replica of this one, and too throttled to catch up.
    late = trio.topic([2])
    trio.append(late, [value(number, 500_000) for number in range(8)])
    rate = (SET, "follower.replication.throttled.rate", "1")
    assert client.edit_configs("", [rate], BROKER).error_code == Error.NONE
    assert client.reassign(late, [2, 1]).error_code == Error.NONE
    trio.await_state(late, lambda it: sorted(it.replica_nodes) == [1, 2], "the move to begin")
    former_id = client.call("Metadata").cluster_id
    for node in lost:
        node.process.kill()
    for node in lost:
        node.kill()

    assert "in use" in recover(survivor, "--yes").stderr
    survivor.kill()
    before = {path: path.read_bytes() for path in survivor.data_dir.glob("*/*") if path.is_file()}
    for answer in ("", "no\n"):
        declined = recover(survivor, answer=answer)
        assert (declined.returncode, "Type yes" in declined.stderr) == (1, True)
        assert f"{absent}-0: this node has no copy" in declined.stdout
        assert f"{late}-0: this node's copy was not in sync" in declined.stdout
        assert whole not in declined.stdout
    listed = json.loads(recover(survivor, "--json").stdout)
    assert (listed["cluster_id"], listed["former_cluster_id"]) == (None, former_id)
    assert {it["topic"] for it in listed["may_lack_records"]} == {absent, late}
    assert {path: path.read_bytes() for path in before} == before
    agreed = recover(survivor, answer="yes\n")
    assert agreed.returncode == 0, agreed.stderr
    assert "needs no recovery" in recover(survivor, "--yes").stderr

    client = start_alone(survivor)
    cluster_id = client.call("Metadata").cluster_id
    assert cluster_id != former_id
    assert cluster_id in agreed.stdout
    assert f"--peer-listen {survivor.peer}" in agreed.stdout
    for topic in (whole, followed, absent, late):
        client.await_leader(topic, 0)
        # No offset that the lost nodes gave out is given again.
        assert client.append(topic, batch([b"second"])) >= (8 if topic == late else 1)
    assert remaining(client, whole) == remaining(client, followed) == [b"first", b"second"]
    assert client.own_configs(whole)["retention.ms"] == "123456789"
    assert client.describe_configs("", ["num.partitions"], BROKER).configs[0].value == "7"
    assert [it.user for it in client.call("DescribeUserScramCredentials", {"users": None}).results] == [user]
    assert Group(client, "readers").ready().offsets() == {(whole, 0): 1}

    # Together they are a majority of the old cluster.
    for node in lost:
        node._spawn()
    for node in lost:
        assert node._reap() == 1
        assert cluster_id in node.log
    survivor.stop()
    assert (lost[1].start_and_fail(), cluster_id in lost[1].log) == (2, True)
    client = survivor.start().client()
    shutil.rmtree(lost[0].data_dir)
    lost[0].voters = [survivor]
    lost[0].start()
    trio.await_nodes(live=[1, 2], voters=[1])
    assert remaining(client, whole) == [b"first", b"second"]


def test_a_recovered_cluster_takes_its_bucket_over_and_serves_the_history_of_which_it_had_no_copy(
    cluster, brokers, bucket
):
    trio = cluster.form(place=lambda _: bucket.options(PROMPT_POINTS))
    survivor, *lost = trio.nodes.values()
    shared, absent = (trio.topic(replicas, configs=EVICTING) for replicas in ([2, 1, 3], [2, 3]))
    client = trio.leader(shared).client()
    for topic in (shared, absent):
        fill(client, topic, 100)
    for topic in (shared, absent):
        await_eviction(client, topic, 80)
    destroy(*lost)
    survivor.kill()
    done = recover(survivor, "--yes")
    assert (done.returncode, "`ringlane restore` may bring back more" in done.stdout) == (0, True)

    client = start_alone(survivor)
    # A consumer that comes before the new cluster's first manifest skips nothing.
    client.await_leader(absent, 0)
    first = until(lambda: batches(client.fetch(absent, 0, max_wait_ms=0).records), "the first records")[0]
    assert [(it.offset, it.value) for it in first.records[:1]] == [(0, value(0))]
    backup(survivor)
    later = values(fill(client, shared, 50) - 50, client.end_offset(shared))
    next_offset = client.append(absent, batch([b"after the gap"]))
    assert next_offset >= 100
    backup(survivor)
    survivor.kill()
    for broker in (survivor.start(), bucket.restore(brokers(), "--drill").start()):
        client = broker.client()
        for topic in (shared, absent):
            client.await_leader(topic, 0)
        assert remaining(client, shared) == values(100) + later
        *history, last = client.read_remaining(absent)
        assert [(it.offset, it.value) for it in history[:80]] == [(at, value(at)) for at in range(80)]
        assert (last.offset, last.value) == (next_offset, b"after the gap")


def test_a_consumer_waits_at_a_gap_while_the_bucket_that_fills_it_is_not_mounted(binary, cluster, tmp_path):
    bucket = FolderBucket(binary, tmp_path / "bucket")
    trio = cluster.form(place=lambda _: bucket.options(PROMPT_POINTS))
    survivor, *lost = trio.nodes.values()
    topic = trio.topic([2, 3], configs=EVICTING)
    client = trio.leader(topic).client()
    fill(client, topic, 100)
    await_eviction(client, topic, 80)
    destroy(*lost)
    survivor.kill()
    assert recover(survivor, "--yes").returncode == 0
    bucket.path.rename(tmp_path / "unmounted")

    client = start_alone(survivor)
    client.await_leader(topic, 0)
    client.append(topic, batch([b"after the gap"]))
    until(lambda: "Mount the folder" in str(bucket_status(survivor)["problem"]), "the cause in the status")
    # Long enough for the node to hear several times that the bucket is empty.
    deadline = time.monotonic() + 4
    while time.monotonic() < deadline:
        response = client.fetch(topic, 0, max_wait_ms=200)
        assert not response.records
        assert response.error_code != Error.OFFSET_OUT_OF_RANGE
    (tmp_path / "unmounted").rename(bucket.path)
    first = until(lambda: batches(client.fetch(topic, 0).records), "the first records")[0]
    assert [(it.offset, it.value) for it in first.records[:1]] == [(0, value(0))]


def test_a_transaction_whose_end_the_survivor_missed_does_not_hold_up_its_readers(cluster):
    trio = cluster.form(settings=PROMPT_TRANSACTIONS)
    host = transactions.coordinator(trio, "missed")
    survivor = trio.others(host)[0]
    topic = trio.topic([host, *trio.others(host)])
    trio.await_in_sync(TRANSACTION_STATE)
    producer = Producer(host.client(), "missed").start().send(topic, [b"first half"])
    survivor.stop()
    producer.send(topic, [b"second half"]).finish(commit=True)
    destroy(*trio.running())
    assert recover(survivor, "--yes").returncode == 0

    client = start_alone(survivor)
    client.await_leader(topic, 0)
    offset = client.append(topic, batch([b"later"]))
    until(lambda: stable_offset(client, topic) > offset, "the transaction to be aborted")
    assert committed_values(survivor.address, topic) == [b"later"]


@pytest.mark.parametrize("exists", [True, False])
def test_a_directory_of_no_cluster_is_not_recovered(binary, tmp_path, exists):
    done = run(binary, "cluster", "recover", "--yes", "--data-dir", tmp_path if exists else tmp_path / "typo")
    assert (done.returncode, "is not the data directory of a node" in done.stderr) == (2, True)
    assert paths_in(tmp_path) == []
