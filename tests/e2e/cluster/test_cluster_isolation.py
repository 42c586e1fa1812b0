"""A leader that is cut off from its peers, while clients still reach it."""

import subprocess
import time
from contextlib import ExitStack
from itertools import count

import pytest

from harness import until
from harness.client import LATEST, produce_request, produced
from harness.errors import Error
from harness.groups import OFFSETS, coordinator, partition_for
from harness.network import Network, rerun_in_own_network
from harness.records import batch
from harness.stock import GroupMember, SteadyProducer

TWO_IN_SYNC = {"min.insync.replicas": 2}
LIBRDKAFKA_RETRY_SECONDS = 0.5


def group_at(cluster, node):
    """The name of a group that the node coordinates."""
    coordinator(cluster, "any")
    cluster.await_in_sync(OFFSETS)
    leaders = [each.leader_id for each in cluster.partitions(OFFSETS)]
    names = (f"group-{number}" for number in count())
    return next(name for name in names if leaders[partition_for(name, len(leaders))] == node.id)


def error_codes(client, topic):
    """The error codes for a write with acks=1, one with acks=all, a fetch, and a query for the end offset."""
    writes = [produce_request(topic, {0: batch([b"x"])}, acks) | {"timeout_ms": 1000} for acks in (1, -1)]
    responses = [produced(client.call("Produce", each))[0] for each in writes]
    return [each.error_code for each in (*responses, client.fetch(topic, 0), client.offset_at(topic, LATEST))]


@pytest.mark.parametrize("role", ["broker", "controller"])
def test_a_replaced_leader_refuses_and_sends_its_clients_elsewhere(request, binary, tmp_path, cluster, role):
    if rerun_in_own_network(request, binary, tmp_path):
        return
    with Network() as network, ExitStack() as clients:
        cluster.form(settings={"offsets.topic.num.partitions": 3}, place=network.place)
        victim = cluster.pick(role)
        others, client = cluster.others(victim), victim.client()
        busy, idle = (cluster.topic([victim, *others], configs=TWO_IN_SYNC) for _ in range(2))
        group, far = group_at(cluster, victim), group_at(cluster, others[0])
        member = clients.enter_context(GroupMember(victim.address, group, busy))
        with SteadyProducer(victim.address, busy) as producer:
            member.await_commit_of(*producer.await_progress())
            assert error_codes(client, idle) == [Error.NONE] * 4

            with network.cutting(victim, others):
                until(lambda: cluster.partitions(idle, others[0])[0].leader_id != victim.id, "an election")
                assert error_codes(client, idle) == [Error.NOT_LEADER_OR_FOLLOWER] * 4
                assert cluster.partitions(idle, victim)[0].leader_id == -1
                found = client.call("FindCoordinator", {"key": group})
                assert found.error_code == Error.COORDINATOR_NOT_AVAILABLE
                with pytest.raises(ConnectionError):
                    until(lambda: client.describe(idle).partitions[0].leader_id != -1, "the connection's end")
                # Another node's part may have moved too, and this one would never hear of it.
                asking, began = victim.client(), time.monotonic()
                # librdkafka tries another node only if it finds none up at its next attempt.
                assert asking.is_served()
                assert time.monotonic() - began > LIBRDKAFKA_RETRY_SECONDS
                with pytest.raises(ConnectionError):
                    until(lambda: asking.call("FindCoordinator", {"key": far}).error_code, "the other's end")
                member.await_commit_of(*producer.await_progress())
                describe = [binary, "group", "describe", group, "--bootstrap", victim.address]
                assert busy in subprocess.check_output(describe, text=True)
                assert "Ask another node" in cluster.run("status", via=victim).stdout

            cluster.await_in_sync(busy)
            member.await_commit_of(*producer.await_progress())
        producer.verify(cluster)
        member.await_commit_of(max(producer.acknowledged[0].values()))
        assert {int(value) for value in member.read.values()} == set(range(producer.sent))


def test_a_leader_that_its_in_sync_replicas_follow_goes_on_without_a_controller(trio):
    leader, follower = trio[1], trio.add(4, trio[1].voters).start()
    trio.await_nodes(live=[1, 2, 3, 4], voters=[1, 2, 3])
    pair, single = trio.topic([leader, follower], configs=TWO_IN_SYNC), trio.topic([leader])
    with SteadyProducer(leader.address, pair) as producer:
        producer.await_progress()
        trio[2].kill()
        trio[3].kill()
        # For more than twice a broker's session.
        producer.await_progress(records=4 * producer.per_second)
        assert error_codes(leader.client(), single) == [Error.NONE] * 4
        assert [trio.partitions(topic, leader)[0].leader_id for topic in (pair, single)] == [leader.id] * 2
    producer.verify(trio)
    trio.start(trio[2], trio[3])
