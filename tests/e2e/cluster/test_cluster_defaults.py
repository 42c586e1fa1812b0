"""A cluster that is given no settings: how many copies it keeps, and what its status says."""

import re
import shlex
import subprocess
from collections import Counter

from harness import fresh_name, until
from harness.admin import Admin
from harness.client import BROKER, DELETE, SET
from harness.errors import Error
from harness.groups import Group
from harness.records import batch

MIN_ISR = "min.insync.replicas"


def setting(client, name, key, **options):
    return client.describe_configs(name, [key], **options).configs[0].value


def test_topics_get_three_replicas_and_two_must_have_each_record(trio):
    client, created, first_used = trio[1].client(), fresh_name(), fresh_name()
    assert client.create(created, replicas=-1).replication_factor == 3
    until(lambda: client.describe(first_used, create=True).partitions, "the topic")
    client.call("FindCoordinator", {"coordinator_keys": ["g"]}, version=4)
    for topic in (created, first_used, "__consumer_offsets"):
        assert {len(each.replica_nodes) for each in trio.partitions(topic)} == {3}
        assert setting(client, topic, MIN_ISR) == "2"
    assert setting(client, trio.topic([1, 2]), MIN_ISR) == "1"
    assert setting(client, "1", "default.replication.factor", kind=BROKER) == "3"


def test_a_cluster_of_one_keeps_one_copy(broker):
    client, topic = broker.client(), fresh_name()
    assert client.create(topic, replicas=-1).replication_factor == 1
    assert setting(client, topic, MIN_ISR) == "1"
    Group(client).ready().commit(topic, 1)


def test_one_replica_of_three_acknowledges_only_while_the_running_cluster_is_told_so(trio):
    spares = [trio.add(number, trio[1].voters) for number in (4, 5)]
    trio.start(*spares)
    trio.await_level()
    topic, client = trio.topic([1, 4, 5]), trio[1].client()
    for spare in spares:
        spare.stop()
    trio.await_isr(topic, trio[1])

    def write():
        return client.produce(topic, batch([b"v"])).error_code

    assert write() == Error.NOT_ENOUGH_REPLICAS
    assert client.edit_configs("", [(SET, MIN_ISR, "1")], BROKER).error_code == Error.NONE
    assert (write(), setting(client, topic, MIN_ISR)) == (Error.NONE, "1")
    assert client.edit_configs("", [(DELETE, MIN_ISR, None)], BROKER).error_code == Error.NONE
    assert write() == Error.NOT_ENOUGH_REPLICAS
    assert "whole cluster" in client.edit_configs("1", [(SET, MIN_ISR, "1")], BROKER).error_message


def test_the_status_names_single_copies_with_a_command_that_fixes_them(trio):
    single, _ = trio.topic([1], [2]), trio.topic([1, 2])
    shown = trio.run("status")
    assert (shown.returncode, trio.operate("status")["single_copy"]) == (0, [single])
    subprocess.run([trio.binary, *shlex.split(re.search("`ringlane (.*)`", shown.stdout)[1])], check=True)
    assert [len(each.replica_nodes) for each in trio.partitions(single)] == [3, 3]
    assert "one copy" not in trio.run("status").stdout


def test_without_a_quorum_the_status_and_the_page_say_what_is_unknown(cluster):
    trio = cluster.form(prepare=lambda node: setattr(node, "admin", Admin(node)))
    topic, survivor = trio.topic([1, 2, 3], [2, 3, 1]), trio.controller()
    disks = [node["disk"] for node in trio.operate("status")["nodes"]]
    assert all(0 < disk["free_bytes"] < disk["total_bytes"] for disk in disks)
    assert all(node["disk_total_bytes"] for node in survivor.admin.report()["nodes"])
    for node in trio.others(survivor):
        node.kill()

    until(lambda: trio.operate("status")["controller"] is None, "the quorum to be missed")
    shown, status = trio.run("status"), trio.operate("status")
    assert (shown.returncode, shown.stdout.count(" unknown "), "no quorum" in shown.stdout) == (1, 2, True)
    assert [node["live"] for node in status["nodes"]] == [id == survivor.id or None for id in trio.nodes]
    assert [each["topic"] for each in status["offline"]] == [topic] * 2
    assert [node["leaders"] for node in status["nodes"]] == [0, 0, 0]
    page = survivor.admin.report()
    assert Counter(node["state"] for node in page["nodes"]) == {"active": 1, "unknown": 2}
    assert [each["offline"] for each in page["topics"]] == [2]


def test_a_rebalance_gives_a_new_node_its_share_of_each_topic_and_of_its_leaders(trio):
    client, topics = trio[1].client(), [fresh_name() for _ in range(4)]
    for topic in topics:
        assert client.create(topic, partitions=12, replicas=-1).error_code == Error.NONE
    trio.start(trio.add(4, trio[1].voters))
    trio.await_nodes(live=[1, 2, 3, 4], voters=[1, 2, 3])

    def check_even():
        for topic in topics:
            partitions = trio.partitions(topic)
            assert Counter(each.leader_id for each in partitions) == dict.fromkeys(trio.nodes, 3)
            assert Counter(id for each in partitions for id in each.replica_nodes) == dict.fromkeys(
                trio.nodes, 9
            )

    trio.operate("reassign", "--rebalance")
    check_even()
    trio[2].restart("stop")
    for topic in topics:
        trio.await_in_sync(topic)
    assert trio.operate("reassign", "--rebalance") == {"moves": []}
    check_even()
