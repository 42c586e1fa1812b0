"""What leaves the disk, and what leaves the bucket."""

from bucket.records import fill, remaining, value, values
from harness import now_ms, until
from harness.broker import PROMPT_MAINTENANCE, Broker
from harness.bucket import EVICTING, PROMPT_POINTS, SEGMENT_BYTES, await_eviction, backup, local_start
from harness.client import LATEST_TIERED, MIB
from harness.errors import Error
from harness.gateway import REFUSE
from harness.records import Record, batch
from harness.small_disk import small_disk
from storage.test_full_disk import DISK_BYTES, VALUE_BYTES, Writer

HOUR_MS = 3_600_000


def test_retention_delete_records_and_the_deletion_of_a_topic_reach_the_bucket(brokers, bucket):
    settings = PROMPT_MAINTENANCE | PROMPT_POINTS | {"restore.point.retention.ms": 1000}
    broker = brokers(**bucket.options(settings)).start()
    client = broker.client()
    topics = by_size, by_time, trimmed, deleted, kept = [client.topic(configs=EVICTING) for _ in range(5)]
    ids = {topic: client.describe(topic).topic_id for topic in topics}
    bucket.write("topics/notes.log", b"an operator's own")
    for topic in topics:
        fill(client, topic, 100, time=now_ms() - 2 * HOUR_MS)
        fill(client, topic, 100)
    for topic in topics:
        await_eviction(client, topic, 180)
        assert len(bucket.segments(ids[topic])) >= 10

    client.configure(by_size, {"retention.bytes": 5 * SEGMENT_BYTES})
    client.configure(by_time, {"retention.ms": HOUR_MS})
    assert client.delete_records(trimmed, 102).low_watermark == 102
    assert client.fetch(trimmed, 101).error_code == Error.OFFSET_OUT_OF_RANGE
    assert client.offset_at(trimmed, 0).offset == 102
    assert client.delete(deleted).error_code == Error.NONE
    until(lambda: client.start_offset(by_size) >= 100, "retention by size")
    until(lambda: client.start_offset(by_time) >= 80, "retention by time")

    def first_offset(topic):
        return int(bucket.segments(ids[topic])[0].rsplit("/", 1)[1][:20])

    until(lambda: not bucket.segments(ids[deleted]), "the deleted topic to leave the bucket")
    for topic in (by_size, by_time, trimmed):
        until(lambda topic=topic: first_offset(topic) >= 80, "the old records to leave the bucket")
    until(lambda: f"manifests/{0:020}" not in bucket.names("manifests/"), "old restore points to go")
    assert bucket.read("topics/notes.log") == b"an operator's own"
    backup(broker)
    broker.kill()
    # Retention removes whole objects.
    starts = {by_size: range(100, 126), by_time: range(80, 101), trimmed: [102], kept: [0]}
    for heir in (bucket.restore(brokers(), "--drill"), broker):
        client = heir.start().client()
        for topic, allowed in starts.items():
            client.await_leader(topic, 0)
            found = remaining(client, topic)
            assert 200 - len(found) in allowed
            assert found == values(200 - len(found), 200)


def test_local_retention_by_time_and_a_bucket_that_is_added_later(brokers, bucket):
    broker = brokers().start()
    client = broker.client()
    aging, staying = (client.topic(configs={"segment.bytes": SEGMENT_BYTES}) for _ in range(2))
    for topic in (aging, staying):
        fill(client, topic, 50, time=now_ms() - 2 * HOUR_MS)
        fill(client, topic, 50)
    vars(broker).update(bucket.options(PROMPT_POINTS))
    client = broker.restart("stop")
    client.configure(aging, {"local.retention.ms": HOUR_MS})
    await_eviction(client, aging, 35)
    backup(broker)
    assert (local_start(client, aging) <= 50, local_start(client, staying)) == (True, 0)
    assert client.read_values(aging) == values(100)

    # Its history stays readable when a topic stops using the bucket.
    client.configure(aging, {"remote.log.copy.disable": "true", "local.retention.ms": -2})
    fill(client, aging, 50)
    assert client.delete_records(aging, 12).error_code == Error.NONE
    # This takes a round of the task that follows the bucket's manifests.
    client.configure(staying, EVICTING)
    await_eviction(client, staying, 80)
    assert client.start_offset(aging) == 12
    backup(broker)
    client = broker.restart("kill")
    client.await_leader(aging, 0)
    assert remaining(client, aging) == values(12, 150)


def test_a_key_deleted_during_compaction_does_not_return_from_the_history(brokers, bucket):
    broker = brokers(**bucket.options(PROMPT_MAINTENANCE | PROMPT_POINTS)).start()
    client = broker.client()
    topic = client.topic(configs={"segment.bytes": SEGMENT_BYTES})

    def pad():
        for number in range(50):
            end = client.append(topic, batch([Record(value(number), b"padding")]))
        return end

    client.append(topic, batch([Record(b"secret", b"deleted")]))
    pad()
    until(lambda: client.offset_at(topic, LATEST_TIERED, version=9).offset > 0, "the history")
    compaction = {"cleanup.policy": "compact", "delete.retention.ms": 0, "min.cleanable.dirty.ratio": 0.01}
    client.configure(topic, compaction)
    client.append(topic, batch([Record(None, b"deleted")]))
    for _ in range(3):
        pad()
        until(lambda: len(client.read_remaining(topic)) < 25, "a compaction")

    client.configure(topic, {"cleanup.policy": "delete"} | EVICTING)
    end = pad()
    pad()
    await_eviction(client, topic, end)
    assert [it.value for it in client.read_remaining(topic) if it.key == b"deleted"] == [b"secret", None]


def test_a_short_disk_gives_up_only_what_the_bucket_has(binary, gateway, bucket, tmp_path):
    (tmp_path / "disk").mkdir()
    with (
        small_disk(tmp_path / "disk", DISK_BYTES) as disk,
        Broker(binary, tmp_path, wrapper=disk.wrapper, **bucket.options(PROMPT_POINTS)) as broker,
    ):
        broker.data_dir = tmp_path / "disk/data"
        client = broker.start().client()
        backup(broker)
        gateway.fail(REFUSE)
        private, writer = Writer(client, {"remote.storage.enable": "false"}), Writer(client)
        private.resume(client)
        writer.write_until_refused(client)
        until(lambda: len(gateway.failed) > 10, "the uploads to fail")
        assert local_start(client, writer.topic) == 0
        writer.verify(client)

        gateway.mend()
        while len(writer.values) * VALUE_BYTES < DISK_BYTES + 4 * MIB:
            writer.resume(client)
        assert (local_start(client, writer.topic) > 0, local_start(client, private.topic)) == (True, 0)
        writer.verify(client)
        private.verify(client)
