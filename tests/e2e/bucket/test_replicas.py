"""Replicas share one history in the bucket."""

import shutil

from bucket.records import fill, value, values
from harness import until
from harness.bucket import EVICTING, PROMPT_POINTS, SEGMENT_BYTES, await_eviction, backup
from harness.errors import Error
from harness.records import batch
from harness.transactions import PROMPT_TRANSACTIONS, Producer, committed_values, coordinator


def first_stored(node, topic):
    return min((int(path.stem) for path in node.segments(topic)), default=-1)


def test_a_moved_replica_copies_only_the_local_part_and_then_leads_with_all_that_was_known(cluster, bucket):
    trio = cluster.form(place=lambda _: bucket.options(PROMPT_POINTS | PROMPT_TRANSACTIONS))
    topic = trio.topic([1, 2], configs=EVICTING)
    client = trio[1].client()
    idempotent = client.producer()
    retried = batch([value(0)], producer=idempotent, sequence=0)
    client.append(topic, retried)
    aborting = Producer(coordinator(trio, "aborting").client(), "aborting").start()
    aborting.send(topic, [b"aborted"], via=client).finish(commit=False)
    fill(client, topic, 50)
    assert client.reassign(topic, [2, 1]).error_code == Error.NONE
    until(lambda: client.elect(topic).error_code == Error.ELECTION_NOT_NEEDED, "node 2 to lead")
    client = trio.leader(topic).client()
    end = fill(client, topic, 150)
    await_eviction(client, topic, end - 20)
    until(lambda: first_stored(trio[1], topic) >= end - 20, "the follower to evict too")

    assert client.reassign(topic, [3]).error_code == Error.NONE
    trio.await_state(topic, lambda it: (it.replica_nodes, it.leader_id) == ([3], 3), "the move")
    client = trio.leader(topic).client()
    assert first_stored(trio[3], topic) >= end - 20
    assert client.append(topic, retried) == 0
    assert client.end_of_epoch(topic, 0).end_offset == 53
    end = fill(client, topic, 50)
    await_eviction(client, topic, end - 20)
    assert committed_values(trio.bootstrap, topic) == [value(0), *values(3, end)]


def test_a_snapshot_that_a_crash_tore_is_not_trusted_when_its_batches_leave_the_disk(cluster, bucket):
    trio = cluster.form(place=lambda _: bucket.options(PROMPT_POINTS))
    topic, client = trio.topic([1], configs={"segment.bytes": SEGMENT_BYTES}), trio[1].client()
    retried = batch([value(0)], producer=client.producer(), sequence=0)
    client.append(topic, retried)
    fill(client, topic, 50)
    trio[1].stop()
    last = trio[1].segments(topic)[-1]
    last.with_suffix(".snapshot").write_bytes(b"")
    trio[1].start()
    client = trio.leader(topic).client()
    client.configure(topic, {"local.retention.bytes": 1})
    await_eviction(client, topic, int(last.stem))
    assert client.reassign(topic, [2]).error_code == Error.NONE
    trio.await_state(topic, lambda it: (it.replica_nodes, it.leader_id) == ([2], 2), "the move")
    assert trio.leader(topic).client().append(topic, retried) == 0


def test_replicas_that_were_away_or_wiped_copy_only_the_local_part_and_take_over(cluster, brokers, bucket):
    trio = cluster.form(place=lambda _: bucket.options(PROMPT_POINTS))
    leader, away, wiped = trio.nodes.values()
    topic = trio.topic([1, 2, 3], configs=EVICTING | {"min.insync.replicas": 1})
    client = leader.client()
    fill(client, topic, 12)
    away.stop()
    trio.await_isr(topic, leader, wiped)
    fill(client, topic, 188)
    await_eviction(client, topic, 180)
    away.start()
    trio.await_in_sync(topic)
    wiped.kill()
    shutil.rmtree(wiped.data_dir)
    wiped.start()
    fill(client, topic, 5)
    trio.await_in_sync(topic)
    for node in (away, wiped):
        until(lambda node=node: first_stored(node, topic) >= 180, "the local part alone")

    for node in (away, wiped):
        order = [node.id, *(other.id for other in trio.others(node))]
        assert client.reassign(topic, order).error_code == Error.NONE
        until(lambda: client.elect(topic).error_code == Error.ELECTION_NOT_NEEDED, "the election")
        successor = node.client()
        successor.await_leader(topic, 0)
        end = fill(successor, topic, 33)
        assert successor.read_values(topic) == values(end)
    backup(leader)
    client = bucket.restore(brokers(), "--drill").start().client()
    client.await_leader(topic, 0)
    assert client.read_values(topic) == values(end)
