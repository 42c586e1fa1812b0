"""Clients cannot tell which records are on the disk and which only in the bucket."""

from types import SimpleNamespace

import kafka
import pytest

from bucket.records import fetch, fill, value, values
from harness import now_ms, until
from harness.broker import Broker
from harness.bucket import (
    EVICTING,
    PROMPT_POINTS,
    FolderBucket,
    S3Bucket,
    await_eviction,
    backup,
    local_start,
)
from harness.client import LATEST_TIERED, MAX_TIMESTAMP, MIB, PENDING_UPLOAD
from harness.errors import Error
from harness.records import CODECS, Record, batch, batches, flip_a_bit
from harness.share import ACCEPT, PROMPT_SHARES, ShareGroup, Worker
from harness.transactions import PROMPT_TRANSACTIONS, Producer, committed_values

SETTINGS = PROMPT_POINTS | PROMPT_TRANSACTIONS | PROMPT_SHARES
TOPICS = ["plain", "mixed", "timed", "spanned"]
COUNT = 300
FIRST_TIME = now_ms() - 3_600_000


def write_history(bucket, first, broker):
    """`plain` is written in two leader epochs. `mixed` has transactions that span several segments."""
    client = first.start().client()
    for name in TOPICS:
        client.topic(name=name, configs=EVICTING)
    fill(client, "plain", 100)
    backup(first)
    first.kill()
    # A sole replica gets a new epoch by a restore.
    client = bucket.restore(broker).start().client()
    for name in TOPICS:
        client.await_leader(name, 0)
    fill(client, "plain", COUNT - 100)
    for at in range(0, COUNT, 5):
        records = [Record(value(it), time=FIRST_TIME + 10 * it) for it in range(at, at + 5)]
        client.append("timed", batch(records, list(CODECS)[at // 5 % len(CODECS)] if at % 3 == 0 else "none"))

    kept, long, short = [], Producer(client).start(), Producer(client).start()
    for number in range(24):
        long.send("mixed", [value(-number)] * 4)
        short.send("mixed", values(number, number + 3)).finish(commit=number % 3 > 0)
        kept += values(number, number + 3) if number % 3 else []
        if number % 12 == 11:
            long.finish(commit=False)
    long.send("spanned", [b"aborted"])
    fill(client, "spanned", 60)
    long.send("spanned", [b"aborted"]).finish(commit=False)
    fill(client, "spanned", 40)
    for name, end in [("spanned", 70), ("plain", COUNT - 20), ("timed", COUNT - 40), ("mixed", 170)]:
        await_eviction(client, name, end)
    return kept


@pytest.fixture(scope="module")
def history(binary, s3, tmp_path_factory):
    bucket = S3Bucket(binary, s3)
    with (
        Broker(binary, tmp_path_factory.mktemp("first"), **bucket.options()) as first,
        Broker(binary, tmp_path_factory.mktemp("owner"), settings=SETTINGS) as broker,
    ):
        kept = write_history(bucket, first, broker)
        backup(broker)
        yield SimpleNamespace(bucket=bucket, owner=broker, committed=kept)


@pytest.fixture(scope="module", params=["evicted", "restarted", "restored"])
def served(request, history, binary, tmp_path_factory):
    """A broker that serves the history."""
    with Broker(binary, tmp_path_factory.mktemp("heir"), settings=SETTINGS) as broker:
        if request.param == "restored":
            history.bucket.restore(broker, "--drill").start()
        else:
            broker = history.owner
        client = broker.restart("kill", shards=1) if request.param == "restarted" else broker.client()
        for name in TOPICS:
            client.await_leader(name, 0)
        yield broker


def test_a_fetch_at_any_offset_starts_with_that_offsets_batch(served):
    client = served.client()
    assert local_start(client, "plain") >= COUNT - 20
    until(lambda: int(served.segments("plain")[0].stem) == local_start(client, "plain"), "the files' removal")
    for offset in range(COUNT - 1, -1, -7):
        response = fetch(client, "plain", offset, partition_max_bytes=1)
        assert (response.error_code, response.log_start_offset, response.high_watermark) == (0, 0, COUNT)
        (first,) = batches(response.records)
        assert first.records[offset - first.base].value == value(offset)
    assert client.read_values("plain") == client.read_values("timed") == values(COUNT)


def test_a_stock_consumer_reads_from_the_bucket_on_to_the_disk(served):
    assert committed_values(served.address, "timed") == values(COUNT)


def test_read_committed_leaves_out_aborted_transactions_wherever_it_starts(served, history):
    assert committed_values(served.address, "mixed") == history.committed
    client = served.client()
    # In the middle of a transaction that began, and was aborted, in other segments.
    offset = next(it.offset for it in client.read("mixed") if it.value == value(-6))
    response = fetch(client, "mixed", offset, isolation_level=1, partition_max_bytes=1)
    aborted = [(it.producer_id, it.first_offset) for it in response.aborted_transactions]
    assert (batches(response.records)[0].producer_id, 0) in aborted


def test_an_aborted_transaction_is_listed_after_segments_in_which_it_has_no_record(served):
    client = served.client()
    for start in range(0, 62, 4):
        for limit in (20_000, 40_000, MIB):
            offset = start
            while offset <= 61:
                response = fetch(client, "spanned", offset, isolation_level=1, partition_max_bytes=limit)
                got, aborted = batches(response.records), response.aborted_transactions or []
                assert {it.producer_id for it in got} - {-1} <= {it.producer_id for it in aborted}
                offset = got[-1].last + 1


def test_a_time_is_found_in_either_tier(served):
    client = served.client()
    for offset in [*range(0, COUNT, 13), COUNT - 1]:
        found = client.offset_at("timed", FIRST_TIME + 10 * offset - 3)
        assert (found.error_code, found.offset, found.timestamp) == (0, offset, FIRST_TIME + 10 * offset)
    assert client.offset_at("timed", FIRST_TIME + 10 * COUNT).offset == -1
    assert client.offset_at("timed", MAX_TIMESTAMP).offset == COUNT - 1


def test_list_offsets_tells_where_each_tier_ends(served):
    client = served.client()
    assert client.start_offset("plain") == 0
    tiered = client.offset_at("plain", LATEST_TIERED, version=9)
    assert tiered.error_code == Error.NONE
    assert local_start(client, "plain") - 1 <= tiered.offset < COUNT
    pending = client.offset_at("plain", PENDING_UPLOAD, version=11)
    assert pending.error_code == Error.NONE
    assert tiered.offset < pending.offset <= client.offset_at("plain", LATEST_TIERED, version=9).offset + 1
    assert client.offset_at("plain", PENDING_UPLOAD, version=10).error_code == Error.UNSUPPORTED_VERSION
    table = client.topic(configs={"cleanup.policy": "compact"})
    assert client.offset_at(table, PENDING_UPLOAD, version=11).offset == -1


def test_an_epoch_that_ended_in_the_bucket_is_still_known(served):
    client = served.client()
    old, new = (int.from_bytes(fetch(client, "plain", at).records[12:16], "big") for at in (0, 100))
    assert old < new
    found = client.end_of_epoch("plain", old)
    assert (found.error_code, found.leader_epoch, found.end_offset) == (Error.NONE, old, 100)
    assert client.end_of_epoch("plain", new).end_offset == COUNT
    assert client.offset_at("plain", 0).leader_epoch == old


@pytest.mark.parametrize("topic", ["plain", "mixed"])
def test_a_share_group_works_through_the_history(served, history, topic):
    group = ShareGroup(served.client()).ready()
    group.configure({"share.auto.offset.reset": "earliest", "share.isolation.level": "read_committed"})
    worker, taken = Worker(group, topic).join(), {}
    wanted = values(COUNT) if topic == "plain" else history.committed

    def has_taken_all():
        if jobs := worker.fetch():
            worker.settle({job.offset: ACCEPT for job in jobs})
        taken.update((job.offset, job.value) for job in jobs)
        return len(taken) >= len(wanted)

    until(has_taken_all, "every job")
    assert [taken[offset] for offset in sorted(taken)] == wanted
    worker.close()


def test_the_bucket_holds_segments_in_kafkas_format(history):
    topic_id = history.owner.client().describe("plain").topic_id
    stored = b"".join(history.bucket.read(name) for name in history.bucket.segments(topic_id))
    reader, found = kafka.record.MemoryRecords(stored), {}
    while each := reader.next_batch():
        assert each.validate_crc()
        found |= {record.offset: record.value for record in each}
    assert [found[offset] for offset in range(COUNT - 20)] == values(COUNT - 20)


@pytest.mark.parametrize("damage", ["a bit", "an offset", "gone"])
def test_a_damaged_object_is_not_served_and_the_rest_is(history, brokers, damage):
    broker = history.bucket.restore(brokers(), "--drill").start()
    client = broker.client()
    client.await_leader("plain", 0)
    name = history.bucket.segments(client.describe("plain").topic_id)[2]
    intact = history.bucket.read(name)
    last = batches(intact)[-1]
    # A batch's own CRC does not cover its offset.
    renumbered = intact[: last.position] + (last.base + 1).to_bytes(8, "big") + last.raw[8:]
    try:
        if damage == "gone":
            history.bucket.delete(name)
        else:
            damaged = {"a bit": flip_a_bit(intact), "an offset": renumbered}
            history.bucket.write(name, damaged[damage])
        response = fetch(client, "plain", last.base)
        assert (response.error_code, response.records or b"") == (Error.KAFKA_STORAGE_ERROR, b"")
        until(lambda: name.rsplit("/", 1)[1] in broker.log, "the log to name the object")
        for offset in (0, last.last + 1):
            assert batches(fetch(client, "plain", offset).records)[0].base == offset
        assert fill(client, "plain", 1)
    finally:
        history.bucket.write(name, intact)
    bases = [each.base for each in batches(intact)]
    until(lambda: all(fetch(client, "plain", at).records for at in bases), "the mended object to be served")
    assert client.read_values("plain") == values(COUNT + 1)


def test_a_folder_serves_as_a_bucket(binary, brokers, tmp_path):
    bucket = FolderBucket(binary, tmp_path / "a folder")
    owner = brokers(**bucket.options(PROMPT_POINTS)).start()
    client = owner.client()
    topic = client.topic(2, EVICTING)
    for partition in range(2):
        fill(client, topic, 100, partition)
    for partition in range(2):
        await_eviction(client, topic, 80, partition)
    backup(owner)
    heir = bucket.restore(brokers()).start()
    for client in (owner.client(), heir.client()):
        client.await_leaders(topic, 2)
        assert client.read_values(topic) == client.read_values(topic, 1) == values(100)
