"""Groups follow their partition's leader, and lose nothing on the way."""

import json
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack

import pytest
from confluent_kafka import Producer

from harness import TIMEOUT_SECONDS, fresh_name, transactions, until
from harness.errors import Error
from harness.groups import MOVING, OFFSETS, PROMPT_GROUPS, Group, Member, coordinator
from harness.paths import E2E
from harness.traffic import SHORT_TIMEOUTS
from harness.transactions import PROMPT_TRANSACTIONS

CONSUMER = E2E / "harness/group_consumer.py"
PARTITIONS = range(6)


def found(cluster, name):
    return Group(coordinator(cluster, name).client(), name)


def test_a_member_carries_on_with_the_next_coordinator(cluster):
    trio, name = cluster.form(settings=PROMPT_GROUPS), fresh_name()
    topic, first = trio.topic([1, 2, 3]), coordinator(trio, name)
    trio.await_in_sync(OFFSETS)
    member = Member(found(trio, name), topic=topic).join_and_sync()
    assert Group(trio.others(first)[0].client(), name).commit(topic, 1) == Error.NOT_COORDINATOR
    assert member.commit(5) == Error.NONE
    first.kill()
    member.group = group = found(trio, name)
    member.client = group.client
    assert group.offsets() == {(topic, 0): 5}
    assert member.heartbeat() == member.commit(6) == Error.NONE


def test_a_deposed_coordinator_acknowledges_nothing_and_ends_its_waits(cluster):
    trio, name = cluster.form(settings=PROMPT_GROUPS), fresh_name()
    topic, first = trio.topic([1, 2, 3]), coordinator(trio, name)
    trio.await_in_sync(OFFSETS)
    stale = Member(found(trio, name), topic=topic).join_and_sync()
    waiting = Member(stale.group, first.client()).get_id()
    waiting.send_join()
    stale.await_rebalance()
    with trio.pausing(first):
        group = found(trio, name)
    assert stale.commit(9) in MOVING
    assert waiting.joined().error_code == Error.NOT_COORDINATOR
    assert group.offsets() == {}


def test_offsets_gain_replicas_when_a_cluster_of_one_grows(cluster):
    first = cluster.add(1, settings=PROMPT_GROUPS).start()
    topic, group = cluster.topic([1]), Group(first.client()).ready()
    assert group.commit(topic, 5) == Error.NONE
    cluster.start(cluster.add(2, [first]), cluster.add(3, [first]))
    for node in (2, 3):
        cluster.operate("add-voter", node)
    cluster.await_nodes(live=[1, 2, 3], voters=[1, 2, 3])
    cluster.await_isr(OFFSETS, *cluster.running())
    first.kill()
    assert found(cluster, group.name).offsets() == {(topic, 0): 5}


def read_diary(path):
    events = map(json.loads, path.read_text().split("\n")[:-1])
    return [(consumer, kind, *entry) for consumer, kind, entries in events for entry in entries]


def check_diary(events, end):
    owners, handled, acknowledged, floors = {}, defaultdict(set), defaultdict(int), {}
    for consumer, kind, partition, number in events:
        if kind == "assigned":
            assert owners.setdefault((partition, number), consumer) == consumer, "two owners in a generation"
            floors[consumer, partition] = acknowledged[partition]
        elif kind == "handled":
            assert number >= floors[consumer, partition], "an acknowledged commit was lost"
            handled[partition].add(number)
        else:
            acknowledged[partition] = max(acknowledged[partition], number)
    assert handled == {partition: set(range(end)) for partition in PARTITIONS}


def test_consumers_come_and_go_under_load_while_coordinators_are_killed(cluster, tmp_path):
    trio, name, diary = cluster.form(settings=PROMPT_GROUPS), fresh_name(), tmp_path / "diary"
    topic = trio.topic(*[[1, 2, 3], [2, 3, 1], [3, 1, 2]] * 2, configs={"min.insync.replicas": 2})
    coordinator(trio, name)
    trio.await_in_sync(OFFSETS)
    diary.touch()
    settings = {"bootstrap.servers": trio.bootstrap, "enable.idempotence": True, **SHORT_TIMEOUTS}
    producer, end = Producer(settings), 0

    def feed():
        nonlocal end
        for partition in PARTITIONS:
            producer.produce(topic, b"v", partition=partition)
        end += 1

    def await_work_by(*consumers):
        """Keeps the load up until each has had a commit acknowledged."""
        seen = len(read_diary(diary))

        def all_worked():
            feed()
            assert all(each.poll() is None for each in consumers)
            busy = {who for who, kind, *_ in read_diary(diary)[seen:] if kind == "committed"}
            return busy >= {each.pid for each in consumers}

        until(all_worked, "every consumer to commit")

    with ExitStack() as stack:

        def join():
            command = [sys.executable, "-I", CONSUMER, trio.bootstrap, name, topic, diary]
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.kill)
            return process

        first, second, third = join(), join(), join()
        await_work_by(first, second, third)
        for stop_one, stay in [(first.kill, [second, third]), (second.terminate, [third])]:
            victim = coordinator(trio, name)
            feed()
            stop_one()
            newcomer = join()
            victim.kill()
            await_work_by(newcomer, *stay)
            victim.start()
            for each in (topic, OFFSETS):
                trio.await_in_sync(each)
        assert second.wait(TIMEOUT_SECONDS) == 0
        group = found(trio, name)
        group.await_stable(3)
        assert producer.flush(TIMEOUT_SECONDS) == 0
        until(lambda: group.offsets() == {(topic, at): end for at in PARTITIONS}, "the last commits")
    check_diary(read_diary(diary), end)


@pytest.mark.parametrize("is_transactional", [False, True], ids=["plain", "transactional"])
def test_a_topic_that_is_made_again_while_the_coordinator_is_down_has_no_offsets(cluster, is_transactional):
    trio = cluster.form(settings=PROMPT_TRANSACTIONS | {"offsets.topic.replication.factor": 1})
    name = fresh_name()
    node = coordinator(trio, name)
    other = trio.others(node)[0]
    kept, doomed, group = trio.topic([other]), trio.topic([other]), found(trio, name)
    assert group.commit(kept, 3) == Error.NONE
    if is_transactional:
        producer = transactions.Producer(transactions.coordinator(trio, name).client(), name).start()
        producer.send_offset(group, doomed, 5).finish(commit=True)
    else:
        assert group.commit(doomed, 5) == Error.NONE
    assert group.offsets() == {(kept, 0): 3, (doomed, 0): 5}
    node.stop()
    trio.controller()
    assert other.client().delete(doomed).error_code == Error.NONE
    trio.topic([other], name=doomed)
    node.start()
    group = found(trio, name)
    assert group.offsets() == {(kept, 0): 3}
    assert group.commit(doomed, 1) == Error.NONE
    assert group.offsets() == {(kept, 0): 3, (doomed, 0): 1}
