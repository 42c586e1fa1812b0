"""Where replicas and leaders go: placement, reassignment and preferred leaders."""

from collections import Counter

from harness import fresh_name, until
from harness.client import BROKER, DELETE, SET
from harness.errors import Error
from harness.groups import OFFSETS, coordinator
from harness.traffic import Traffic


def replicas(cluster, topic):
    return [each.replica_nodes for each in cluster.partitions(topic)]


def test_replicas_spread_over_racks(cluster):
    cluster.form(settings={"broker.rack": "a"})
    cluster.add(4, cluster[1].voters, settings={"broker.rack": "b"}).start()
    cluster.await_nodes(live=[1, 2, 3, 4], voters=[1, 2, 3])
    topic = fresh_name()
    assert cluster[1].client().create(topic, 6, replicas=2).error_code == Error.NONE
    assert [4 in each for each in replicas(cluster, topic)] == [True] * 6
    assert [node["rack"] for node in cluster.operate("status")["nodes"]] == ["a", "a", "a", "b"]


def test_raising_draining_and_rebalancing_under_load_lose_nothing(cluster):
    # The consumer's group id brings this topic about, and with three replicas no node could be drained.
    trio = cluster.form(settings={"offsets.topic.num.partitions": 1, "offsets.topic.replication.factor": 1})
    coordinator(trio, "any")
    topic, untouched = trio.topic([1], [1], [1]), trio.topic([2])
    with Traffic(trio, topic).running() as traffic:
        plan = trio.operate("reassign", "--topic", topic, "--replicas", 2, "--dry-run")
        assert replicas(trio, topic) == [[1]] * 3
        done = trio.run("reassign", "--topic", topic, "--replicas", 2)
        assert done.returncode == 0, done.stderr
        assert "3 partition(s) to change, 3 replica(s) to copy" in done.stdout
        assert "0 of 3 partition(s) still moving" in done.stderr
        assert replicas(trio, topic) == [move["to"] for move in plan["moves"]]
        traffic.await_progress()

        trio.operate("reassign", "--drain", 1)
        assert [sorted(each) for each in replicas(trio, topic)] == [[2, 3]] * 3
        until(lambda: not list(trio[1].data_dir.glob(f"{topic}-?")), "the drained node's directories to go")
        traffic.await_progress()

        trio.operate("reassign", "--rebalance")
        counts = Counter(
            node for name in (topic, untouched, OFFSETS) for each in replicas(trio, name) for node in each
        )
        assert sorted(counts.values()) == [2, 3, 3]
    assert trio.operate("reassign", "--rebalance") == {"moves": []}
    refused = trio.run("reassign", "--drain", 1, "--replicas", 3)
    assert (refused.returncode, "only 2 node(s)" in refused.stderr) == (2, True)


def test_a_slow_reassignment_is_listed_cancelled_and_then_hurried(trio):
    topic, values = trio.topic([1]), [bytes([n]) * 500_000 for n in range(20)]
    trio.append(topic, values)
    trio.operate("reassign", "--drain", 1, "--rate", "10kB", "--no-wait")
    # Time enough to copy it all many times over, but for the limit.
    trio.append(trio.topic([1, 2, 3]), values)
    (moving,) = trio.operate("status")["moving"]
    assert (moving["topic"], moving["isr"], moving["target"]) == (topic, [1], [2])
    assert len(trio[2].stored(topic)) < 5_000_000
    (listed,) = trio[1].call("ListPartitionReassignments").topics[0].partitions
    assert (listed.replicas, listed.adding_replicas, listed.removing_replicas) == ([2, 1], [2], [1])

    assert trio.operate("reassign", "--cancel") == {"cancelling": [{"topic": topic, "partition": 0}]}
    assert replicas(trio, topic) == [[1]]
    until(lambda: not trio[2].partition_dir(topic).exists(), "the partial copy to go")

    trio.operate("reassign", "--topic", topic, "--drain", 1, "--rate", "10kB", "--no-wait")
    assert trio.operate("reassign", "--topic", topic, "--drain", 1, "--rate", "1GB") == {"moves": []}
    assert replicas(trio, topic) == [[2]]
    assert trio.read_values(topic) == values


def test_the_rate_binds_a_nodes_partitions_together_from_their_first_bytes(trio):
    topic, value = trio.topic(*[[1]] * 12), bytes(500_000)
    for partition in range(12):
        trio.append(topic, [value], partition)

    def copied():
        return sum(bool(trio[2].stored(topic, partition)) for partition in range(12))

    trio.operate("reassign", "--topic", topic, "--replicas", 3, "--rate", "1kB", "--no-wait")
    until(copied, "the first answer")
    # Time enough to copy it all many times over, but for the limit, and on new links too.
    trio[1].restart("kill")
    trio.append(trio.topic([1, 2, 3]), [value] * 12)
    assert copied() == 1
    trio.operate("reassign", "--topic", topic, "--replicas", 3, "--rate", "1GB")
    trio.await_same_bytes(topic)


def test_kafkas_tools_can_set_show_and_delete_the_rate_of_a_node_or_of_all(trio):
    def edit(name, how, value=None):
        return client.edit_configs(name, [(how, key, value)], BROKER).error_code

    def shown(name):
        return [(it.value, it.config_source) for it in client.describe_configs(name, [key], BROKER).configs]

    key, client, topic = "follower.replication.throttled.rate", trio[2].client(), trio.topic([1])
    values = [bytes([n]) * 500_000 for n in range(12)]
    trio.append(topic, values)
    assert [edit("", SET, "1000000000"), edit("2", SET, "1000")] == [Error.NONE] * 2
    assert Error.NONE not in [edit("", SET, "0"), edit("2", SET, "fast")]
    assert [shown(""), shown("2")] == [[("1000000000", 3)], [("1000", 2)]]

    assert client.reassign(topic, [1, 2, 3]).error_code == Error.NONE
    trio.await_isr(topic, trio[1], trio[3])
    assert len(trio[2].stored(topic)) < 5_000_000
    assert edit("2", DELETE) == Error.NONE
    trio.await_same_bytes(topic)
    assert shown("2") == [("1000000000", 3)]
    assert (edit("", DELETE), shown("")) == (Error.NONE, [])


def test_a_preferred_leader_comes_back_by_itself(cluster):
    cluster.form(settings={"leader.imbalance.check.interval.seconds": 1})
    topic = cluster.topic([2, 3, 1])
    cluster[2].stop()
    cluster.append(topic, [b"meanwhile"])
    cluster[2].start()
    until(lambda: cluster.leader(topic) is cluster[2], "the preferred leader")
    assert cluster.read_values(topic) == [b"meanwhile"]


def test_a_preferred_leader_is_elected_on_request(trio):
    topic, client = trio.topic([2, 3, 1]), trio[1].client()
    trio[2].stop()
    assert client.elect(topic).error_code == Error.PREFERRED_LEADER_NOT_AVAILABLE
    trio[2].start()
    trio.await_in_sync(topic)
    assert trio.leader(topic) is not trio[2]
    (result,) = client.call("ElectLeaders", {"topic_partitions": None}).replica_election_results
    assert [each.error_code for each in result.partition_result] == [Error.NONE]
    until(lambda: trio.leader(topic) is trio[2], "the preferred leader")
