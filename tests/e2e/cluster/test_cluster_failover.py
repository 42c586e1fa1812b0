"""Under idempotent load with acks=all, no fault loses, repeats or reorders a record."""

import pytest

from harness import until
from harness.client import produce_request, produced
from harness.errors import Error
from harness.network import Network, rerun_in_own_network
from harness.records import batch
from harness.traffic import Traffic

TWO_IN_SYNC = {"min.insync.replicas": 2}


def traffic_on(cluster):
    """Each node leads one partition."""
    return Traffic(cluster, cluster.topic([1, 2, 3], [2, 3, 1], [3, 1, 2], configs=TWO_IN_SYNC)).running()


@pytest.mark.parametrize("role", ["leader", "controller"])
def test_a_node_is_killed(trio, role):
    with traffic_on(trio) as traffic:
        victim = trio.pick(role)
        victim.kill()
        traffic.await_progress()
        victim.start()


def test_all_three_are_killed_at_once(trio):
    with traffic_on(trio):
        nodes = trio.running()
        for node in nodes:
            node.process.kill()
        for node in nodes:
            node.kill()
        trio.start(*nodes)


@pytest.mark.parametrize("role", ["leader", "controller"])
def test_a_node_is_frozen_and_wakes_as_a_stale_leader(trio, role):
    with traffic_on(trio) as traffic, trio.pausing(trio.pick(role)):
        traffic.await_progress()


def test_a_rolling_restart_hands_leadership_over_and_shows_no_error(cluster):
    # No session ends within the test, so only a hand-over can move a leader.
    cluster.form(settings={"broker.session.timeout.ms": 600_000})
    with traffic_on(cluster) as traffic:
        for node in cluster.running():
            node.stop()
            traffic.await_progress()
            node.start()
            cluster.await_in_sync(traffic.topic)


def test_the_network_cuts_off_a_leader_and_then_the_controller(request, binary, tmp_path, cluster):
    if rerun_in_own_network(request, binary, tmp_path):
        return
    with Network() as network:
        cluster.form(place=network.place)
        with traffic_on(cluster) as traffic:
            for role in ["leader", "controller"]:
                victim = cluster.pick(role)
                others = cluster.others(victim)
                lonely = cluster.topic([victim, *others], configs=TWO_IN_SYNC)
                with network.cutting(victim, others):
                    request = produce_request(lonely, {0: batch([b"unheard"])}) | {"timeout_ms": 500}
                    assert produced(victim.call("Produce", request))[0].error_code != Error.NONE
                    traffic.await_progress()
                cluster.await_in_sync(traffic.topic)


def test_acks_1_can_lose_an_acknowledged_write_and_the_old_leader_cuts_its_tail(trio):
    old, new = trio.others(trio.controller())
    topic = trio.topic([old, new], configs=TWO_IN_SYNC)
    trio.append(topic, [b"safe"])
    first_epoch = trio.partitions(topic)[0].leader_epoch
    new.kill()
    response = old.client().produce(topic, batch([b"doomed"]), acks=1)
    assert (response.error_code, response.base_offset) == (Error.NONE, 1)
    old.kill()
    assert b"doomed" in old.stored(topic) + old.written_ahead()

    new.start()
    trio.await_state(topic, lambda each: each.leader_id == new.id, "the failover")
    client = new.client()
    response = client.produce(topic, batch([b"instead"]), acks=1)
    assert (response.error_code, response.base_offset) == (Error.NONE, 1)
    old.start()
    trio.await_same_bytes(topic)
    assert b"doomed" not in old.stored(topic)
    until(lambda: trio.read_values(topic) == [b"safe", b"instead"], "the high watermark")
    end = client.end_of_epoch(topic, first_epoch)
    assert (end.error_code, end.leader_epoch, end.end_offset) == (Error.NONE, first_epoch, 1)
    assert client.fetch(topic, 0, leader_epoch=first_epoch).error_code == Error.FENCED_LEADER_EPOCH


def test_a_retry_is_recognised_by_the_next_leader(trio):
    topic = trio.topic([1, 2, 3], configs=TWO_IN_SYNC)
    client = trio.leader(topic).client()
    producer = client.producer()
    records = [batch([b"%d" % n], producer=producer, sequence=n) for n in range(3)]
    assert [client.append(topic, each) for each in records] == [0, 1, 2]
    trio.leader(topic).kill()
    client = trio.leader(topic).client()
    assert [client.append(topic, each) for each in records] == [0, 1, 2]
    assert client.read_values(topic) == [b"0", b"1", b"2"]


def test_the_next_leader_waits_a_while_for_each_retry_that_was_overtaken(trio):
    topic = trio.topic([1, 2, 3], configs=TWO_IN_SYNC)
    client = trio.leader(topic).client()
    producer = client.producer()
    sent = [batch([b"%d" % n], producer=producer, sequence=n) for n in range(8)]
    client.append(topic, sent[0])
    trio.leader(topic).kill()
    client = trio.leader(topic).client()
    assert client.produce(topic, sent[2]).error_code == Error.NOT_ENOUGH_REPLICAS
    final = Error.OUT_OF_ORDER_SEQUENCE_NUMBER
    until(
        lambda: trio.leader(topic).client().produce(topic, sent[2]).error_code == final, "the gap to be final"
    )
    client = trio.leader(topic).client()
    assert client.append(topic, sent[1]) == 1
    assert trio.leader(topic).client().produce(topic, sent[3]).error_code == Error.NOT_ENOUGH_REPLICAS
    assert [client.append(topic, each) for each in sent[2:6]] == [2, 3, 4, 5]
    assert client.produce(topic, sent[7]).error_code == final, "no batch of the old leader's time is left"


def test_a_stale_replica_leads_only_when_an_operator_says_so(trio):
    fresh, stale = trio.others(trio.controller())
    topic = trio.topic([fresh, stale])
    trio.append(topic, [b"on both"])
    stale.stop()
    trio.await_isr(topic, fresh)
    trio.append(topic, [b"on one"])
    fresh.kill()
    stale.start()
    trio.await_nodes(live=[node.id for node in trio.running()], voters=[1, 2, 3])
    trio.await_state(topic, lambda each: each.leader_id == -1, "the partition to go offline")
    assert [each["topic"] for each in trio.operate("status")["offline"]] == [topic]
    assert stale.client().elect(topic, unclean=True).error_code == Error.NONE
    trio.append(topic, [b"new"])
    kept, new = stale.client().read_remaining(topic)
    # A group that had read the lost record stands at offset 2.
    assert (kept.value, new.value, new.offset >= 2) == (b"on both", b"new", True)
    fresh.start()
    trio.await_same_bytes(topic)
