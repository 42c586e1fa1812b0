"""Replicas that have to catch up: under steady writes, after a long absence, or from nothing."""

import shutil
from contextlib import ExitStack

import pytest

from harness import fresh_name, until
from harness.broker import PROMPT_MAINTENANCE
from harness.client import LATEST
from harness.delay import DelayingProxy
from harness.errors import Error
from harness.groups import OFFSETS, PROMPT_GROUPS, Group
from harness.groups import coordinator as group_coordinator
from harness.records import Record, batch, batches
from harness.stock import GroupMember, SteadyProducer
from harness.transactions import PROMPT_TRANSACTIONS, Producer, coordinator, read_committed

WRITES_PER_SECOND = 200


@pytest.fixture
def distant(cluster):
    """Three nodes with a round trip of 10 ms between them."""
    with ExitStack() as proxies:

        def prepare(node):
            node.peer_proxy = proxies.enter_context(DelayingProxy(node.peer, one_way_s=0.005)).address

        yield cluster.form(prepare=prepare)


def test_a_follower_rejoins_a_lone_leader_under_steady_writes(distant):
    leader, follower = distant.controller(), distant.pick("broker")
    topic = distant.topic([leader, follower], configs={"min.insync.replicas": 1})
    with SteadyProducer(leader.address, topic, per_second=WRITES_PER_SECOND) as producer:
        # Several times, since a pause in the writes, as on a busy machine, lets any follower in.
        for _ in range(3):
            follower.stop()
            distant.await_isr(topic, leader)
            producer.await_progress(records=20)
            follower.start()
            distant.await_isr(topic, leader, follower)
    leader.kill()
    producer.verify(distant)


def test_a_partition_with_one_replica_is_reassigned_under_steady_writes(distant):
    topic, client = distant.topic([1]), distant[1].client()
    with SteadyProducer(distant.bootstrap, topic, per_second=WRITES_PER_SECOND) as producer:
        for target in [2, 3, 1]:
            producer.await_progress(records=20)
            assert client.reassign(topic, [target]).error_code == Error.NONE
            distant.await_state(topic, lambda each, to=target: each.replica_nodes == [to], "the move to end")
        producer.await_progress()
    producer.verify(distant)


def test_a_replica_that_missed_a_tombstone_and_a_marker_revives_nothing_when_it_leads(cluster):
    # A leader keeps tombstones for a follower until that has been silent for so long.
    cluster.form(settings=PROMPT_MAINTENANCE | PROMPT_TRANSACTIONS | {"replica.lag.time.max.ms": 2000})
    name = fresh_name()
    leader = coordinator(cluster, name)
    absent, third = cluster.others(leader)
    configs = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0, "segment.ms": 100}
    topic = cluster.topic([leader, absent, third], configs=configs | {"delete.retention.ms": 100})
    client = leader.client()
    for key in [b"kept", b"deleted"]:
        client.append(topic, batch([Record(b"value", key)]))
    producer = Producer(client, name).start().send(topic, [Record(b"value", b"aborted")])

    absent.stop()
    producer.finish(commit=False)
    tombstone = client.append(topic, batch([Record(None, b"deleted")]))
    # A replica that lacks the abort marker would take this commit for the end of both transactions.
    # The aborted batch and its marker stay for as long as that batch is among the producer's last six.
    for _ in range(6):
        producer.send(topic, [Record(b"value", b"committed")])
    producer.finish(commit=True)

    def both_have_expired():
        # Only a write rolls the active segment.
        client.append(topic, batch([Record(b"value", b"filler")]))
        logs = [batches(node.stored(topic)) for node in (leader, third)]
        return all(
            [it.key for each in log for it in each.records if it.offset <= tombstone] == [b"kept"]
            and log[-1].base > tombstone
            for log in logs
        )

    until(both_have_expired, "the tombstone and the marker to expire")

    absent.start()
    cluster.await_in_sync(topic)
    assert client.reassign(topic, [absent.id, leader.id, third.id]).error_code == Error.NONE
    assert client.elect(topic).error_code == Error.NONE
    until(lambda: cluster.leader(topic) is absent, "the replica to lead")
    keys = {message.key() for message in read_committed(absent.address, topic)}
    assert keys == {b"kept", b"filler", b"committed"}


def test_a_wiped_only_copy_stays_offline_until_it_is_given_up_and_then_no_group_skips(cluster):
    cluster.form(settings=PROMPT_GROUPS)
    victim, group = cluster.pick("broker"), fresh_name()
    witness = cluster.others(victim)[0]
    topic, client = cluster.topic([victim]), witness.client()
    old, new = ([b"%s %d" % (age, n) for n in range(size)] for age, size in [(b"old", 10), (b"new", 25)])
    cluster.append(topic, old)
    # As a consumer that keeps no leader epoch commits, so that only the offsets can save the group.
    committer = Group(group_coordinator(cluster, group).client(), group)
    assert committer.commit(topic, len(old), leader_epoch=-1) == Error.NONE
    cluster.await_in_sync(OFFSETS)

    victim.kill()
    shutil.rmtree(victim.data_dir)
    victim.start()
    cluster.await_nodes(live=[1, 2, 3], voters=[1, 2, 3])
    cluster.await_in_sync(OFFSETS)
    assert victim.client().produce(topic, batch([b"refused"])).error_code != Error.NONE
    assert victim.client().offset_at(topic, LATEST).error_code != Error.NONE
    cluster.await_state(topic, lambda each: each.leader_id == -1, "the partition to be offline")
    (offline,) = cluster.operate("status")["offline"]
    assert (offline["topic"], "last complete copy was wiped" in offline["cause"]) == (topic, True), offline
    assert offline["cause"] in cluster.run("status").stdout
    until(lambda: f"{topic}-0 is offline: its last complete copy was wiped" in victim.log, "the log line")

    assert client.elect(topic, unclean=True).error_code == Error.NONE
    cluster.append(topic, new)
    with GroupMember(cluster.bootstrap, group, topic) as member:
        member.await_commit_of(victim.client().end_offset(topic) - 1)
    assert list(member.read.values()) == new
    assert min(member.read) >= len(old)
