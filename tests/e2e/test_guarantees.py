"""Promises of docs/guarantees.md that no feature's own tests prove."""

from harness.commands import Commands
from harness.errors import Error
from harness.records import batch, batches


def test_an_offset_is_found_by_the_sparse_index_without_reading_its_segment_from_the_start(brokers):
    broker = brokers(settings={"log.scrub.bytes.per.second": 0}).start()
    client = broker.client()
    topic = client.topic()
    for number in range(60):
        client.append(topic, batch([bytes([number]) * 300] * 3))
    broker.stop()
    (segment,) = broker.segments(topic)
    stored = batches(segment.read_bytes())
    index_entries = segment.with_suffix(".index").stat().st_size // 8
    assert 0 < index_entries < len(stored) / 4
    # A read that passes the first batch now takes the partition offline.
    with segment.open("r+b") as file:
        file.write(bytes(len(stored[0].raw)))

    client = broker.start().client()
    # Backwards, so that no read goes on from the one before.
    for offset in reversed(range(30, 180)):
        found = batches(client.fetch(topic, offset, partition_max_bytes=1).records)
        assert found[0].raw == stored[offset // 3].raw
    assert client.fetch(topic, 0).error_code == Error.KAFKA_STORAGE_ERROR


def test_a_lingering_producer_fills_each_batch_to_its_bound_and_sends_the_rest_at_its_end(broker):
    client, values = broker.client(), [b"%0100d" % number for number in range(205)]
    topic, options = client.topic(), ["--batch-size", "2000", "--linger", "50s"]
    Commands(broker.binary, broker.address).produce(topic, b"\n".join(values), *options)
    *full, last = [len(each.raw) for each in client.read_batches(topic)]
    assert all(1600 < size <= 2000 for size in full), full
    assert last <= 2000
    assert client.read_values(topic) == values
