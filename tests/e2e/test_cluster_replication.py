"""What followers store, what is acknowledged, what consumers see, and how a replica heals."""

import pytest

from harness import until
from harness.broker import PROMPT_UPKEEP
from harness.client import MIB, produce_request, produced
from harness.errors import Error
from harness.records import batch, batches, values

LARGE = [bytes([n]) * 100_000 for n in range(25)]


def test_followers_hold_the_leaders_bytes_and_serve_no_client(trio):
    topic = trio.topic([1, 2, 3], [2, 3, 1], configs={"segment.bytes": MIB})
    trio.append(topic, LARGE)
    client = trio.leader(topic, 1).client()
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"]:
        client.append(topic, batch([b"a" * 500, b"b"], codec=codec), 1)
    # An acknowledgement means that the followers have it already.
    for partition in range(2):
        assert len({node.stored(topic, partition) for node in trio.running()}) == 1
    assert values(trio[3].stored(topic)) == LARGE
    follower = trio.others(trio.leader(topic))[0].client()
    assert follower.produce(topic, batch([b"x"])).error_code == Error.NOT_LEADER_OR_FOLLOWER
    assert follower.fetch(topic, 0).error_code == Error.NOT_LEADER_OR_FOLLOWER
    assert follower.end_of_epoch(topic, 0).error_code == Error.NOT_LEADER_OR_FOLLOWER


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
            reply = client.fetch(topic, 0, replica_id=replica_id)
            assert (values(reply.records), reply.high_watermark) == ([b"both"], 1)
        assert client.end_offset(topic) == 1
        assert not writer.has_reply()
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
    until(lambda: victim.stored(topic) == good, "the replica to heal")
    cluster.append(topic, [b"more"])
    cluster.await_same_bytes(topic)
    assert cluster.read_values(topic) == [*LARGE, b"more"]


def test_a_follower_behind_the_log_start_begins_again_from_there(cluster):
    cluster.form(settings=PROMPT_UPKEEP)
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
