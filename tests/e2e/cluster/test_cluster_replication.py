"""What followers store, what is acknowledged, what consumers see, and how a replica is rebuilt."""

import time

import pytest

from harness import until
from harness.admin import Admin
from harness.broker import PROMPT_MAINTENANCE
from harness.client import MIB, produce_request, produced
from harness.errors import Error
from harness.records import Record, batch, batches, values
from harness.small_disk import small_disk

LARGE = [bytes([n]) * 100_000 for n in range(25)]


def test_followers_hold_the_leaders_bytes_and_serve_no_client(trio):
    topic = trio.topic([1, 2, 3], [2, 3, 1], configs={"segment.bytes": MIB})
    trio.append(topic, LARGE)
    client = trio.leader(topic, 1).client()
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"]:
        client.append(topic, batch([b"a" * 500, b"b"], codec=codec), 1)
    # An acknowledgement means that the followers have it already.
    for node in trio.running():
        held = node.written_ahead() + node.stored(topic, 1)
        assert all(each.raw in held for each in client.read_batches(topic, 1))
        assert values(node.stored(topic)) == LARGE
    trio.await_same_bytes(topic)
    follower = trio.others(trio.leader(topic))[0].client()
    assert follower.produce(topic, batch([b"x"])).error_code == Error.NOT_LEADER_OR_FOLLOWER
    assert follower.fetch(topic, 0).error_code == Error.NOT_LEADER_OR_FOLLOWER
    assert follower.end_of_epoch(topic, 0).error_code == Error.NOT_LEADER_OR_FOLLOWER


def test_replication_ends_on_the_shards_that_own_the_partitions(cluster):
    admins = {}
    cluster.form(
        settings={"connections.follow.partitions": "false"},
        place=lambda node_id: {"shards": 4 - node_id},
        prepare=lambda node: admins.update({node.id: Admin(node)}),
    )
    topic, client = cluster.topic(*[[1, 2, 3]] * 6), cluster[1].client()
    client.await_leaders(topic, 6)

    def hops_for_each_write():
        before = admins[1].total("cross_shard_messages_total")
        for n in range(120):
            client.append(topic, batch([b"v"]), n % 6)
        return (admins[1].total("cross_shard_messages_total") - before) / 120

    # Two writes in three hop from the client. Without direct links, replication would add over two more.
    until(lambda: hops_for_each_write() < 1.5, "direct links")
    cluster.await_same_bytes(topic)


def test_too_few_replicas_fail_a_write_after_and_then_before_its_append(cluster):
    cluster.form(settings={"broker.session.timeout.ms": 600_000, "replica.lag.time.max.ms": 2000})
    leader = cluster.controller()
    follower = cluster.others(leader)[0]
    topic, client = cluster.topic([leader, follower], configs={"min.insync.replicas": 2}), leader.client()
    cluster.append(topic, [b"both"])
    with cluster.pausing(follower):
        assert client.produce(topic, batch([b"after"])).error_code == Error.NOT_ENOUGH_REPLICAS_AFTER_APPEND
        assert client.produce(topic, batch([b"before"])).error_code == Error.NOT_ENOUGH_REPLICAS
        assert client.produce(topic, batch([b"one"]), acks=1).error_code == Error.NONE
        assert client.read_values(topic) == [b"both"]
    until(lambda: client.read_values(topic) == [b"both", b"after", b"one"], "the follower to catch up")


def test_a_gap_in_a_sequence_is_final_only_from_a_leader_that_its_followers_confirm(cluster):
    cluster.form(settings={"broker.session.timeout.ms": 600_000})
    leader = cluster.controller()
    follower = cluster.others(leader)[0]
    topic, client = cluster.topic([leader, follower]), leader.client()
    producer = client.producer()
    client.append(topic, batch([b"first"], producer=producer, sequence=0))
    gap = batch([b"later"], producer=producer, sequence=9)
    with cluster.pausing(follower):
        request = produce_request(topic, {0: gap}) | {"timeout_ms": 100}
        assert produced(client.call("Produce", request))[0].error_code == Error.REQUEST_TIMED_OUT
    assert client.produce(topic, gap).error_code == Error.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert client.read_values(topic) == [b"first"]


def test_consumers_stop_at_the_high_watermark_even_if_they_claim_to_be_a_replica(cluster):
    cluster.form(settings={"broker.session.timeout.ms": 600_000})
    leader = cluster.controller()
    follower = cluster.others(leader)[0]
    topic, client, writer = cluster.topic([leader, follower]), leader.client(), leader.client()
    cluster.append(topic, [b"both"])
    with cluster.pausing(follower):
        request = produce_request(topic, {0: batch([b"late"])}) | {"timeout_ms": 100}
        assert produced(client.call("Produce", request))[0].error_code == Error.REQUEST_TIMED_OUT
        writer.send("Produce", produce_request(topic, {0: batch([b"waiting"])}))
        until(lambda: b"waiting" in leader.stored(topic), "the leader's write")
        for replica_id in [-1, follower.id]:
            for offset in [3, 2, 1]:
                assert client.fetch(topic, offset, replica_id=replica_id).records == b""
            response = client.fetch(topic, 0, replica_id=replica_id)
            assert (values(response.records), response.high_watermark) == ([b"both"], 1)
        assert client.end_offset(topic) == 1
        assert not writer.has_response()
    assert produced(writer.receive())[0].error_code == Error.NONE
    assert client.read_values(topic) == [b"both", b"late", b"waiting"]


@pytest.mark.parametrize("place", [0, 1], ids=["leader", "follower"])
def test_a_damaged_replica_fetches_a_good_copy(cluster, place):
    cluster.form(settings={"log.initial.task.delay.ms": 0, "log.scrub.interval.ms": 100})
    topic = cluster.topic([1, 2, 3], configs={"segment.bytes": MIB, "min.insync.replicas": 2})
    cluster.append(topic, LARGE)
    victim = cluster[1 + place]
    good, segment = victim.stored(topic), victim.segments(topic)[1]
    third = batches(segment.read_bytes())[2]
    with segment.open("r+b") as file:
        file.seek(third.position + 5000)
        file.write(bytes([third.raw[5000] ^ 4]))
    until(lambda: victim.stored(topic) == good, "the replica to be rebuilt")
    cluster.append(topic, [b"more"])
    cluster.await_same_bytes(topic)
    assert cluster.read_values(topic) == [*LARGE, b"more"]


def test_a_follower_behind_the_log_start_begins_again_from_there(cluster):
    cluster.form(settings=PROMPT_MAINTENANCE)
    topic = cluster.topic([1, 2, 3], configs={"segment.bytes": MIB})
    cluster.append(topic, [b"early"])
    cluster[3].stop()
    cluster.append(topic, LARGE)
    assert cluster.leader(topic).client().delete_records(topic, 23).low_watermark == 23
    cluster[3].start()
    cluster.await_in_sync(topic)
    assert b"early" not in cluster[3].stored(topic)
    client = cluster[3].client()
    assert client.reassign(topic, [3, 1, 2]).error_code == Error.NONE
    assert client.elect(topic).error_code == Error.NONE
    assert cluster.leader(topic) is cluster[3]
    assert client.start_offset(topic) == 23
    assert [record.value for record in client.read_remaining(topic)] == LARGE[22:]


def test_a_tail_is_cut_by_a_leader_that_copied_the_log_over_compactions_gaps(cluster):
    cluster.form(settings=PROMPT_MAINTENANCE)
    configs = {"cleanup.policy": "compact", "segment.bytes": MIB, "min.cleanable.dirty.ratio": 0}
    topic = cluster.topic([1, 2], configs=configs)
    cluster.append(topic, [Record(b"shared", b"first")])
    cluster[2].stop()
    cluster.await_isr(topic, cluster[1])
    cluster.append(topic, [Record(b"divergent", b"second")])
    cluster[1].kill()
    cluster[2].start()
    client = cluster[2].client()
    until(lambda: client.elect(topic, unclean=True).error_code == Error.NONE, "an unclean election")
    cluster.append(topic, [Record(value, b"again") for value in LARGE])
    until(lambda: batches(cluster[2].stored(topic))[1].base > 10, "compaction to leave a gap")

    assert client.reassign(topic, [3, 2, 1]).error_code == Error.NONE
    cluster.await_isr(topic, cluster[2], cluster[3])
    assert client.elect(topic).error_code == Error.NONE
    assert cluster.leader(topic) is cluster[3]
    cluster[1].start()
    cluster.await_in_sync(topic)
    for node in cluster.running():
        stored = values(node.stored(topic))
        assert (stored[0], stored[-1], b"divergent" in stored) == (b"shared", LARGE[-1], False)


def test_deleted_records_are_gone_from_every_in_sync_replica_before_the_response(cluster):
    cluster.form(settings={"broker.session.timeout.ms": 600_000})
    leader = cluster.controller()
    follower = cluster.others(leader)[0]
    topic, client = cluster.topic([leader, follower], configs={"segment.bytes": MIB}), leader.client()
    cluster.append(topic, LARGE)
    with cluster.pausing(follower):
        topics = [{"name": topic, "partitions": [{"partition_index": 0, "offset": 5}]}]
        response = client.call("DeleteRecords", {"topics": topics, "timeout_ms": 100})
        assert response.topics[0].partitions[0].error_code == Error.REQUEST_TIMED_OUT
        assert client.start_offset(topic) == 5
    assert client.delete_records(topic, 23).low_watermark == 23
    assert values(follower.stored(topic)) == LARGE[20:]


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    with small_disk(tmp_path / "disk", 48 * MIB) as mounted:
        yield mounted


@pytest.fixture
def cramped(disk, cluster, tmp_path):
    """Node 4, which has no vote, on the small disk."""
    cluster.form()
    node = cluster.add(4, cluster[1].voters, wrapper=disk.wrapper)
    node.data_dir = tmp_path / "disk/data"
    node.start()
    cluster.await_nodes(live=[1, 2, 3, 4], voters=[1, 2, 3])
    return node


def test_a_damaged_replica_is_rebuilt_after_the_disk_was_full_for_a_while(disk, cluster, cramped):
    topic = cluster.topic([4, 1], configs={"segment.bytes": MIB})
    cluster.append(topic, LARGE)
    cramped.stop()
    cramped.settings |= {"log.initial.task.delay.ms": 0, "log.scrub.interval.ms": 100}
    cramped.start()
    cluster.await_in_sync(topic)
    disk.fill()
    directory = disk.path / f"data/{topic}-0"
    with min(directory.glob("*.log")).open("r+b") as file:
        file.seek(5000)
        file.write(b"rot")
    until(lambda: "cannot replace" in cramped.log, "a rebuild to fail")
    epoch = cluster.partitions(topic)[0].leader_epoch
    # Longer than three tries take.
    time.sleep(2)
    assert cluster.partitions(topic)[0].leader_epoch == epoch
    disk.free_space()
    cluster.await_in_sync(topic)
    assert values(b"".join(path.read_bytes() for path in sorted(directory.glob("*.log"))[:2])) == LARGE[:20]
    assert cramped.log.count("cannot replace") == 1


def test_every_replica_describes_its_producers(trio):
    def described(node):
        response = node.call("DescribeProducers", {"topics": [{"name": topic, "partition_indexes": [0]}]})
        (partition,) = response.topics[0].partitions
        return partition.error_code, [it.last_sequence for it in partition.active_producers]

    topic = trio.topic([1, 2])
    trio.append(topic, [b"a", b"b"])
    assert [described(trio[1]), described(trio[2])] == [(Error.NONE, [1])] * 2
    assert described(trio[3]) == (Error.NOT_LEADER_OR_FOLLOWER, [])


def test_a_batch_behind_one_that_was_refused_for_now_is_refused_for_now_too(trio):
    leader, follower, _ = trio.running()
    topic, client = trio.topic([leader, follower], configs={"min.insync.replicas": 2}), leader.client()
    producer = client.producer()
    first, second, third = (batch([b"%d" % n], producer=producer, sequence=n) for n in range(3))
    client.append(topic, first)
    follower.stop()
    trio.await_isr(topic, leader)
    assert client.produce(topic, second).error_code == Error.NOT_ENOUGH_REPLICAS
    follower.start()
    trio.await_in_sync(topic)
    # On OUT_OF_ORDER_SEQUENCE_NUMBER, librdkafka would resend unacknowledged batches under a new epoch.
    assert client.produce(topic, third).error_code == Error.NOT_ENOUGH_REPLICAS
    assert [client.append(topic, each) for each in (second, third)] == [1, 2]
