"""Consumers that read from a replica in their own rack (KIP-392)."""

from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness import until
from harness.admin import Admin
from harness.broker import PROMPT_MAINTENANCE
from harness.client import BROKER, FOR_EVER_MS, SET, fetch_request, fetched
from harness.cluster import Cluster
from harness.errors import Error
from harness.records import batch, values
from harness.transactions import PROMPT_TRANSACTIONS, Producer, coordinator

NOWHERE = -1


def form(cluster, **settings):
    def prepare(node):
        node.admin = Admin(node)

    def place(node_id):
        return {"settings": {"broker.rack": f"rack-{node_id}"}}

    cluster.form(settings=PROMPT_TRANSACTIONS | settings, place=place, prepare=prepare).await_level()
    return cluster


@pytest.fixture(scope="module")
def racks(binary, tmp_path_factory):
    with Cluster(binary, tmp_path_factory.mktemp("racks")) as cluster:
        yield form(cluster)


def await_redirect(leader, topic, follower, offset=0):
    def redirect():
        response = client.fetch(topic, offset, rack_id=f"rack-{follower.id}")
        return response.preferred_read_replica == follower.id

    client = leader.client()
    until(redirect, "a redirect")
    response = client.fetch(topic, offset, rack_id=f"rack-{follower.id}", max_wait_ms=FOR_EVER_MS)
    assert (response.error_code, response.preferred_read_replica, response.records) == (0, follower.id, b"")


def test_the_leader_names_only_a_replica_of_the_clients_rack_that_has_the_offset(racks):
    topic, leader = racks.topic([1, 2]), racks[1].client()
    leader.append(topic, batch([b"a"]))
    await_redirect(racks[1], topic, racks[2])
    for rack in ["", "rack-1", "rack-3", "elsewhere"]:
        response = leader.fetch(topic, 0, rack_id=rack)
        assert (response.preferred_read_replica, values(response.records)) == (NOWHERE, [b"a"])
    assert leader.fetch(topic, 9, rack_id="rack-2").error_code == Error.OFFSET_OUT_OF_RANGE


def test_a_follower_serves_clients_with_a_rack_and_sends_back_what_it_lacks(racks):
    topic, leader, follower = racks.topic([1, 2]), racks[1].client(), racks[2].client()
    await_redirect(racks[1], topic, racks[2])
    for offset in range(3):
        follower.send("Fetch", fetch_request(topic, [(0, offset)], rack_id="rack-2", max_wait_ms=FOR_EVER_MS))
        leader.append(topic, batch([b"%d" % offset]))
        assert values(fetched(follower.receive())[0].records) == [b"%d" % offset]
    assert leader.delete_records(topic, 1).error_code == Error.NONE
    refused = [follower.fetch(topic, 1), *(follower.fetch(topic, at, rack_id="rack-2") for at in (0, 4))]
    assert [it.error_code for it in refused] == [Error.NOT_LEADER_OR_FOLLOWER] * 3


def test_a_follower_hides_open_transactions_and_lists_aborted_ones(racks):
    def read(*offsets):
        def reached():
            response = follower.fetch(topic, 0, rack_id="rack-2", isolation_level=1)
            return (response.high_watermark, response.last_stable_offset) == offsets and response

        return until(reached, "the follower to catch up")

    topic, leader, follower = racks.topic([1, 2, 3]), racks[1].client(), racks[2].client()
    producer = Producer(leader).ready_anywhere()
    producer.client = coordinator(racks, producer.name).client()
    leader.append(topic, batch([b"before"]))
    producer.start().send(topic, [b"inside"], via=leader)
    leader.append(topic, batch([b"behind"]))
    assert values(read(3, 1).records) == [b"before"]
    assert values(follower.fetch(topic, 0, rack_id="rack-2").records) == [b"before", b"inside", b"behind"]
    producer.finish(commit=False)
    assert [(it.producer_id, it.first_offset) for it in read(4, 4).aborted_transactions] == [
        (producer.producer_id, 1)
    ]


def test_a_follower_shows_nothing_that_another_replica_lacks(cluster):
    topic = form(cluster, **{"broker.session.timeout.ms": 60_000}).topic([1, 2, 3])
    laggard = cluster[3] if cluster.controller() is not cluster[3] else cluster[2]
    (follower,) = cluster.others(cluster[1], laggard)
    client, rack = follower.client(), f"rack-{follower.id}"
    with cluster.pausing(laggard):
        assert cluster[1].client().produce(topic, batch([b"alone"]), acks=1).error_code == Error.NONE
        # A fetch that is just ahead of the high watermark is kept waiting, and not refused.
        until(lambda: client.fetch(topic, 1, rack_id=rack).error_code == Error.NONE, "the copy")
        assert client.fetch(topic, 0, rack_id=rack).records == b""
    assert values(client.fetch(topic, 0, rack_id=rack, max_wait_ms=FOR_EVER_MS).records) == [b"alone"]


def test_librdkafka_reads_from_its_rack_and_returns_to_the_leader_when_that_node_dies(cluster):
    def write_and_read(count):
        start = len(read)
        cluster.append(topic, [b"%d" % number for number in range(start, start + count)])
        until(lambda: read.extend(consumer.consume(count, 0.05)) or len(read) >= start + count, "the records")

    topic, read = form(cluster).topic([1, 2, 3]), []
    await_redirect(cluster[1], topic, cluster[2])
    settings = {"bootstrap.servers": cluster.bootstrap, "group.id": "unused", "enable.auto.commit": False}
    settings |= {"client.rack": "rack-2", "auto.offset.reset": "error", "log_level": 0}
    with closing(Consumer(settings)) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        write_and_read(20)
        assert [bool(node.admin.total("fetched_bytes_total")) for node in cluster.running()] == [0, 1, 0]
        cluster[2].kill()
        write_and_read(20)
    assert [(it.error(), it.value()) for it in read] == [(None, b"%d" % number) for number in range(40)]


def test_the_leader_stops_naming_a_follower_whose_own_retention_has_removed_the_offset(cluster):
    def is_served_by_the_leader():
        assert follower.fetch(topic, 0, rack_id="rack-2").error_code == Error.NOT_LEADER_OR_FOLLOWER
        return values(leader.fetch(topic, 0, rack_id="rack-2").records)[:1] == [b"a"]

    topic = form(cluster, **PROMPT_MAINTENANCE).topic([1, 2], configs={"segment.bytes": 100})
    leader, follower = cluster[1].client(), cluster[2].client()
    cluster.append(topic, [b"a", b"b"])
    await_redirect(cluster[1], topic, cluster[2])
    until(lambda: follower.fetch(topic, 1, rack_id="rack-2").records, "the high watermark")
    assert follower.edit_configs("2", [(SET, "log.retention.bytes", "1")], BROKER).error_code == Error.NONE
    until(lambda: follower.fetch(topic, 0, rack_id="rack-2").error_code, "the follower's retention")
    until(is_served_by_the_leader, "the leader to learn of it")


def test_an_empty_selector_keeps_consumers_at_the_leader(cluster):
    topic = form(cluster, **{"replica.selector.class": ""}).topic([1, 2])
    cluster.append(topic, [b"a"])
    assert values(cluster[1].client().fetch(topic, 0, rack_id="rack-2").records) == [b"a"]
