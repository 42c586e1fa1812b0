"""What survives `kill -9` and a clean stop."""

import random

import pytest

from harness import now_ms
from harness.client import MIB
from harness.errors import Error
from harness.load import Load
from harness.records import batch, batches, flip_a_bit, values

either_way = pytest.mark.parametrize("how", ["kill", "stop"])


@pytest.mark.parametrize("durability", ["fsync", "write"])
def test_repeated_kills_under_load_lose_repeat_and_reorder_nothing(brokers, durability):
    broker = brokers(settings={"log.durability": durability}).start()
    load, source = Load(broker, configs={"segment.bytes": MIB}), random.Random(durability)
    for shards in [1, 2, 4, 2, 1, 4, 1, 2]:
        with load.running(batches_each=source.randrange(10, 70)):
            broker.kill()
        broker.shards = shards
        broker.start()
    load.verify()
    assert len(broker.segments(load.topic)) > 1


def test_scattered_appends_come_back_from_the_write_ahead_log_with_any_number_of_shards(broker):
    client = broker.client()
    topic, sent = client.topic(12), []
    for shards in (3, 1, 2):
        sent.append(b"before a start with %d" % shards)
        for partition in range(12):
            client.append(topic, batch(sent[-1:]), partition)
        assert broker.written_ahead().count(sent[-1]) == 12
        client = broker.restart("kill", shards)
        assert [client.read_values(topic, partition) for partition in range(12)] == [sent] * 12
    client.append(topic, batch([b"last"]))
    broker.stop()
    assert broker.wal_files() == []
    assert values(broker.segments(topic)[0].read_bytes()) == [*sent, b"last"]


def test_a_partition_whose_checkpoint_is_lost_in_a_crash_stays_offline_until_it_is_back(broker):
    client = broker.client()
    topic = client.topic(2)
    for partition in range(2):
        client.append(topic, batch([b"kept"]), partition)
    broker.kill()
    checkpoint, aside = broker.partition_dir(topic) / "checkpoint", broker.data_dir / "aside"
    checkpoint.rename(aside)
    client = broker.start().client()
    assert client.read_values(topic, 1) == [b"kept"]
    assert client.fetch(topic, 0).error_code != Error.NONE
    assert "has no valid checkpoint" in broker.log
    broker.stop()
    aside.rename(checkpoint)
    assert broker.start().client().read_values(topic) == [b"kept"]
    assert broker.wal_files() == []


@either_way
@pytest.mark.parametrize("later_segments", [0, 3])
def test_retries_of_the_last_five_batches_return_their_first_offsets(broker, how, later_segments):
    client = broker.client()
    topic, producer = client.topic(configs={"segment.bytes": MIB}), client.producer()
    client.append(topic, batch([b"offsets differ from sequences"]))
    sent = [batch([b"a", b"b"], producer=producer, sequence=2 * n) for n in range(8)]
    offsets = [client.append(topic, each) for each in sent[:7]]
    for _ in range(later_segments):
        client.append(topic, batch([bytes(900_000)]))
    end = client.end_offset(topic)
    # The second start finds whatever the first one saved, with no write in between.
    for shards in (1, 4):
        client = broker.restart(how, shards)
        assert [client.append(topic, each) for each in sent[2:7]] == offsets[2:]
        gap = batch([b"c"], producer=producer, sequence=99)
        assert client.produce(topic, gap).error_code == Error.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert client.append(topic, sent[7]) == end


@either_way
def test_fenced_epoch_stays_fenced(broker, how):
    client = broker.client()
    topic, producer = client.topic(), client.producer()
    stale = batch([b"stale"], producer=producer, sequence=0)
    producer.producer_epoch += 1
    client.append(topic, batch([b"new"], producer=producer, sequence=0))
    assert broker.restart(how).produce(topic, stale).error_code == Error.INVALID_PRODUCER_EPOCH


def test_producer_ids_never_repeat(broker):
    ids = []
    # 1,100 is more than one of Kafka's blocks of ids.
    for how, shards, count in [("kill", 1, 3), ("kill", 4, 1100), ("stop", 2, 3), ("kill", 2, 3)]:
        clients = [broker.client() for _ in range(4)]
        ids += [clients[n % 4].producer().producer_id for n in range(count)]
        broker.restart(how, shards)
    ids.append(broker.client().producer().producer_id)
    assert len(set(ids)) == len(ids)


@either_way
def test_topics_and_their_settings_survive(broker, how):
    def cluster(client):
        response = client.call("Metadata", {"topics": None})
        return response.cluster_id, {
            topic.name: (topic.topic_id, len(topic.partitions)) for topic in response.topics
        }

    client = broker.client()
    kept = client.topic(2, {"max.message.bytes": 1000, "message.timestamp.type": "LogAppendTime"})
    assert client.grow(kept, 5).error_code == Error.NONE
    deleted, recreated = client.topic(), client.topic()
    for topic in (deleted, recreated):
        client.append(topic, batch([b"old"]))
        assert client.delete(topic).error_code == Error.NONE
    client.topic(name=recreated)
    before, started = cluster(client), now_ms()
    assert before[1].keys() == {kept, recreated}

    client = broker.restart(how, shards=4)
    assert cluster(client) == before
    assert client.read_values(recreated) == []
    assert client.produce(kept, batch([bytes(2000)]), 4).error_code == Error.MESSAGE_TOO_LARGE
    assert client.produce(kept, batch([b"small"]), 4).log_append_time_ms >= started


TORN_TAILS = {
    "part-of-a-header": batch([b"torn"], base=3)[:30],
    "half-a-batch": batch([b"torn" * 5000], base=3)[:10_000],
    "bad-crc": flip_a_bit(batch([b"torn"], base=3)),
    "noise": random.Random(3).randbytes(5000),
    "offsets-that-do-not-follow": batch([b"torn"], base=1),
}


@pytest.mark.parametrize("tail", TORN_TAILS)
def test_torn_tail_is_cut_at_the_last_whole_batch(brokers, tail):
    broker = brokers(settings={"log.wal.append.bytes": 0}).start()
    client = broker.client()
    topic, kept = client.topic(), [b"a", b"b" * 5000, b"c"]
    for value in kept:
        client.append(topic, batch([value]))
    broker.kill()
    (segment,) = broker.segments(topic)
    with segment.open("r+b") as file:
        # Not the end of the file, which may be preallocated.
        file.seek(sum(len(each.raw) for each in batches(file.read())))
        file.write(TORN_TAILS[tail])

    client = broker.start().client()
    assert client.read_values(topic) == kept
    assert client.append(topic, batch([b"d"])) == 3
    assert broker.restart("kill").read_values(topic) == [*kept, b"d"]
