"""Nodes join, leave, lose their disks and are replaced. Nodes of other clusters are rejected."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack

from harness import TIMEOUT_SECONDS, fresh_name, until
from harness.admin import Admin
from harness.client import Client
from harness.cluster import QUORUM
from harness.errors import Error
from harness.paths import REPOSITORY
from harness.records import batch

VALUES = [b"%d" % n * 1000 for n in range(10)]


def test_any_node_takes_admin_requests(trio):
    producers = set()
    for node in trio.running():
        client, topic = node.client(), fresh_name()
        assert client.create(topic, 3, replicas=3).error_code == Error.NONE
        assert sorted(each.replica_nodes[0] for each in client.describe(topic).partitions) == [1, 2, 3]
        assert client.grow(topic, 4).error_code == Error.NONE
        client.configure(topic, {"retention.ms": 70_000})
        for other in [each.client() for each in trio.running()]:
            until(lambda o=other, t=topic: o.describe(t).partitions[3:] and o.own_configs(t), "the change")
        assert client.delete(topic).error_code == Error.NONE
        until(
            lambda t=topic: not any(n.partition_dir(t).exists() for n in trio.running()), "directories to go"
        )
        assert client.create(fresh_name(), replicas=4).error_code == Error.INVALID_REPLICATION_FACTOR
        producers.add(client.producer().producer_id)
    assert len(producers) == 3
    assert len({node.call("DescribeCluster").cluster_id for node in trio.running()}) == 1


def test_a_node_of_another_cluster_is_kept_out(trio):
    # Node 3's address is taken over by a node 3 with a cluster of its own.
    foreign, voters = trio[3], trio[3].voters
    foreign.stop()
    foreign.data_dir, foreign.voters = foreign.directory / "other", ()
    client = foreign.start().client()
    own, theirs = client.topic(), fresh_name()
    assert trio[1].client().create(theirs).error_code == Error.NONE
    until(lambda: "the connecting node belongs to cluster" in foreign.log, "the refusal")
    assert client.describe(theirs).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert trio[1].client().describe(own).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    foreign.voters = voters[:2]
    assert foreign.restart("stop").describe(own).error_code == Error.NONE
    assert "does not join the listed voters" in foreign.log
    until(lambda: len(trio[1].call("DescribeCluster").brokers) == 2, "the real node 3 to be fenced")


def test_a_wiped_node_rejoins_as_a_new_member_and_is_refilled(trio):
    def disks():
        voters = trio[2].call("DescribeQuorum", QUORUM).topics[0].partitions[0].current_voters
        return {voter.replica_id: voter.replica_directory_id for voter in voters}

    topic = trio.topic([1, 2, 3], configs={"min.insync.replicas": 2})
    trio.append(topic, VALUES)
    before, cluster_id = disks(), trio[1].call("DescribeCluster").cluster_id
    # The lowest id is the one that founds a cluster, which it must not do again.
    trio[1].kill()
    shutil.rmtree(trio[1].data_dir)
    trio[1].start()
    assert trio[1].call("DescribeCluster").cluster_id == cluster_id
    trio.await_same_bytes(topic)
    until(lambda: disks().get(1, before[1]) != before[1], "the new disk's vote")
    trio[2].kill()
    trio.append(topic, [b"more"])
    assert trio.read_values(topic) == [*VALUES, b"more"]


def test_a_node_is_not_ready_until_it_has_the_records_that_it_missed(cluster):
    trio = cluster.form(
        settings={"broker.session.timeout.ms": 20_000}, prepare=lambda it: setattr(it, "admin", Admin(it))
    )
    controller = trio.controller()
    leader, behind = trio.others(controller)
    topic = trio.topic([leader, behind, controller])
    trio.append(topic, VALUES)
    behind.stop()
    trio.append(topic, [b"missed"])
    with trio.pausing(leader):
        behind.start()
        until(lambda: "catching up" in behind.admin.get("/readyz").text, "the cause")
        assert behind.admin.status_of("/readyz") == 503
    until(lambda: behind.admin.status_of("/readyz") == 200, "the node to be ready")
    assert behind.id in trio.partitions(topic, behind)[0].isr_nodes


def test_a_node_that_has_been_in_sync_is_ready_when_it_is_first_asked_though_it_lags(cluster):
    settings = {"broker.session.timeout.ms": 20_000, "replica.lag.time.max.ms": 1000}
    trio = cluster.form(settings=settings, prepare=lambda it: setattr(it, "admin", Admin(it)))
    controller = trio.controller()
    leader, behind = trio.others(controller)
    topic = trio.topic([leader, behind], configs={"min.insync.replicas": 1})
    trio.append(topic, VALUES)
    with ExitStack() as leader_pause:
        with trio.pausing(behind):
            leader.client().append(topic, batch([b"missed"]))
            leader_pause.enter_context(trio.pausing(leader))
        until(
            lambda: behind.id not in trio.partitions(topic, behind)[0].isr_nodes,
            "the node to know that it lags",
        )
        until(lambda: behind.admin.status_of("/readyz") == 200, "the node to be ready")
        state = trio.partitions(topic, behind)[0]
        assert (state.leader_id, behind.id in state.isr_nodes) == (leader.id, False)


def test_a_cluster_of_one_grows_to_three_and_outlives_its_first_node(cluster):
    first = cluster.add(1)
    peer, first.peer = first.peer, None
    first.start()
    topic = cluster.topic([1], [1])
    cluster.append(topic, VALUES)
    first.stop()
    first.peer = peer
    cluster.start(first, cluster.add(2, [first]), cluster.add(3, [first]))
    assert cluster.operate("add-voter", 2) == {"voters": [1, 2]}
    assert cluster.operate("add-voter", 3, via=cluster[2]) == {"voters": [1, 2, 3]}
    cluster.operate("reassign", "--replicas", 3)
    cluster.await_nodes(live=[1, 2, 3], voters=[1, 2, 3])
    first.kill()
    cluster.append(topic, [b"more"])
    assert cluster.read_values(topic) == [*VALUES, b"more"]
    cluster[2].stop()
    cluster[2].start()
    assert cluster.read_values(topic) == [*VALUES, b"more"]
    assert "will found a second cluster" not in first.log + cluster[2].log
    assert "will found a second cluster" in first.start().log
    first.kill()
    shutil.rmtree(first.data_dir)
    first.voters = list(cluster.nodes.values())
    first.start()
    cluster.await_in_sync(topic)
    until(lambda: first.stored(topic) == cluster[2].stored(topic), "the first node to be refilled")


def test_a_node_keeps_its_id_at_a_new_address(trio):
    topic = trio.topic([3, 1, 2], configs={"min.insync.replicas": 2})
    trio.append(topic, VALUES)
    trio[3].kill()
    trio[3].directory.rename(trio.directory / "dead")
    heir = trio.add(3)
    heir.voters = [trio[1], trio[2], heir]
    heir.start()
    trio.await_same_bytes(topic)
    trio.await_nodes(live=[1, 2, 3], voters=[1, 2, 3])


def test_a_further_node_is_a_broker_without_a_vote(trio):
    fourth = trio.add(4, trio[1].voters).start()
    trio.await_nodes(live=[1, 2, 3, 4], voters=[1, 2, 3])
    topic = trio.topic([4, 1])
    trio.append(topic, VALUES)
    assert trio.leader(topic) is fourth
    assert fourth.client().create(fresh_name(), replicas=4).error_code == Error.NONE
    # Two of four are gone, and two of three voters are a majority.
    fourth.kill()
    trio[2].kill()
    trio.append(topic, [b"more"])
    assert trio.read_values(topic) == [*VALUES, b"more"]


def test_a_dead_node_is_replaced(trio):
    topic = trio.topic([3, 1, 2], [1, 2, 3], configs={"min.insync.replicas": 2})
    trio.append(topic, VALUES)
    trio.append(topic, VALUES, 1)
    trio[3].kill()
    trio.add(4, [trio[1], trio[2]]).start()
    trio.await_nodes(live=[1, 2, 4], voters=[1, 2, 3])
    status = trio.operate("status")
    assert [node["live"] for node in status["nodes"]] == [True, True, False, True]
    assert len(status["under_replicated"]) == 2
    assert trio.operate("remove-voter", 3) == {"voters": [1, 2]}
    assert trio.operate("add-voter", 4) == {"voters": [1, 2, 4]}
    trio.operate("reassign", "--drain", 3)
    trio.await_same_bytes(topic)
    until(lambda: [node["id"] for node in trio.operate("status")["nodes"]] == [1, 2, 4], "node 3 to go")
    trio.await_nodes(live=[1, 2, 4], voters=[1, 2, 4])
    trio[1].kill()
    trio.append(topic, [b"more"])
    assert trio.read_values(topic) == [*VALUES, b"more"]


def test_the_controller_gives_up_its_vote_and_bad_changes_are_explained(trio):
    old = trio.controller()
    rest = [node.id for node in trio.others(old)]
    assert trio.operate("remove-voter", old.id) == {"voters": rest}
    until(lambda: trio.controller() is not old, "another controller")
    for arguments, words in [(("remove-voter", old.id), "not a voter"), (("add-voter", 9), "node 9")]:
        done = trio.run(*arguments)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    trio.await_nodes(live=[1, 2, 3], voters=rest)


def test_the_script_runs_three_nodes_until_it_is_stopped(binary, tmp_path):
    def six_free_ports():
        # Below the ephemeral range, where nothing takes one meanwhile.
        for first in range(20_000 + os.getpid() % 10_000, 32_000, 6):
            try:
                for port in range(first, first + 6):
                    socket.create_server(("127.0.0.1", port)).close()
            except OSError:
                continue
            return first
        raise AssertionError("no ports are free")

    port, script = six_free_ports(), REPOSITORY / "scripts/cluster.sh"
    environment = os.environ | {"RINGLANE": str(binary), "DIR": str(tmp_path), "PORT": str(port)}
    with subprocess.Popen([script], env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("ready") for line in process.stdout)
            with Client(f"127.0.0.1:{port + 2}") as client:
                response = client.create(fresh_name(), replicas=-1)
                assert (response.error_code, response.replication_factor) == (Error.NONE, 3)
        finally:
            process.terminate()
        assert process.wait(TIMEOUT_SECONDS) == 0
    socket.create_server(("127.0.0.1", port)).close()
