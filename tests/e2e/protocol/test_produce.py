"""Which batches are stored, in what form and in what order."""

import pytest
import zstandard

from harness import now_ms, until
from harness.client import FOR_EVER_MS, MIB, fetch_request, fetched, produce_request, produced
from harness.errors import Error
from harness.records import CODECS, CONTROL, Record, batch, flip_a_bit, values, varint


@pytest.mark.parametrize("codec", CODECS)
def test_batches_come_back_verbatim_with_offsets_assigned(client, codec):
    topic = client.topic()
    # Each is longer than one xerial or lz4 block.
    sent = [batch([bytes([n]) * 30_000] * 3, codec) for n in range(3)]
    assert [client.append(topic, each) for each in sent] == [0, 3, 6]
    assert [each.raw[16:] for each in client.read_batches(topic)] == [each[16:] for each in sent]


def test_stored_batch_carries_the_leader_epoch(client):
    topic = client.topic()
    client.append(topic, batch([b"a"]))
    epoch = client.describe(topic).partitions[0].leader_epoch
    assert client.read_batches(topic)[0].raw[12:16] == epoch.to_bytes(4, "big")


def test_null_empty_and_repeated_fields_stay_distinct(client):
    topic = client.topic()
    headers = [(b"h", b"1"), (b"h", None), (b"a", b""), (b"h", b"1")]
    sent = [
        Record(None, None),
        Record(b"", b""),
        Record(None, b"k", headers=headers),
        Record(bytes(range(256))),
    ]
    client.append(topic, batch(sent))
    assert [(r.key, r.value, r.headers) for r in client.read(topic)] == [
        (r.key, r.value, r.headers) for r in sent
    ]


INVALID, CORRUPT = {Error.INVALID_RECORD}, {Error.CORRUPT_MESSAGE}


def case(name, records, errors, ringlane_only=False):
    return pytest.param(records, errors, id=name, marks=[pytest.mark.ringlane_only] if ringlane_only else [])


@pytest.mark.parametrize(
    ("records", "errors"),
    [
        case("bad-crc", flip_a_bit(batch([b"value"])), CORRUPT),
        case("cut", batch([b"value"])[:-4], INVALID),
        case("no-bytes", b"", INVALID),
        case("no-records", batch([]), INVALID),
        case("count-too-high", batch([b"a", b"b"], count=3), INVALID),
        case("count-too-low", batch([b"a", b"b"], count=1), INVALID),
        case("count-too-high-compressed", batch([b"a", b"b"], "gzip", count=3), INVALID),
        case("control-batch", batch([b"a"], flags=CONTROL), INVALID),
        case("two-batches", batch([b"a"]) + batch([b"b"]), INVALID),
        case("base-offset-not-zero", batch([b"a"], base=5), INVALID),
        case("offset-gap", batch([b"a", b"b"], deltas=[0, 2]), INVALID, ringlane_only=True),
        case("null", None, INVALID | CORRUPT, ringlane_only=True),
        case("unknown-codec", batch([b"a"], flags=7), INVALID | CORRUPT, ringlane_only=True),
        *[
            case(
                f"not-{codec}", batch([b"a"], codec, body=b"\xff" * 40), INVALID | CORRUPT, ringlane_only=True
            )
            for codec in ("gzip", "snappy", "lz4", "zstd")
        ],
    ],
)
def test_damaged_batch_is_refused_and_nothing_is_stored(client, records, errors):
    topic = client.topic()
    assert client.produce(topic, records).error_code in errors
    assert client.append(topic, batch([b"good"])) == 0


@pytest.mark.ringlane_only
def test_batch_that_decompresses_to_a_gibibyte_is_refused(client):
    size = 1024 * MIB
    # One well-formed record, so that only the cap on output can refuse it.
    before_value = b"\0" + varint(0) + varint(0) + varint(-1) + varint(size)
    stream = zstandard.ZstdCompressor(level=1).compressobj()
    parts = [varint(len(before_value) + size + 1) + before_value, *[bytes(MIB)] * 1024, varint(0)]
    body = b"".join(map(stream.compress, parts)) + stream.flush()
    topic = client.topic()
    error = client.produce(topic, batch([b""], "zstd", body=body)).error_code
    assert error in INVALID | CORRUPT | {Error.MESSAGE_TOO_LARGE}
    assert client.end_offset(topic) == 0


def test_max_message_bytes_bounds_the_whole_batch(client):
    fits = batch([b"x" * 1000])
    topic = client.topic(configs={"max.message.bytes": len(fits)})
    assert client.produce(topic, batch([b"x" * 1001])).error_code == Error.MESSAGE_TOO_LARGE
    assert client.append(topic, fits) == 0


@pytest.mark.parametrize(
    ("acks", "error"), [(1, Error.NONE), (-1, Error.NONE), (2, Error.INVALID_REQUIRED_ACKS)]
)
def test_acks_is_one_or_all(client, acks, error):
    assert client.produce(client.topic(), batch([b"x"]), acks=acks).error_code == error


def test_one_bad_partition_does_not_fail_its_neighbours(client):
    request = produce_request(client.topic(2), {0: flip_a_bit(batch([b"value"])), 1: batch([b"ok"])})
    errors = {each.index: each.error_code for each in produced(client.call("Produce", request))}
    assert errors == {0: Error.CORRUPT_MESSAGE, 1: Error.NONE}


def test_acks_0_gets_no_response(client):
    topic = client.topic()
    client.send("Produce", produce_request(topic, {0: batch([b"x"])}, acks=0))
    assert client.is_served()
    assert until(lambda: client.read_values(topic), "the record") == [b"x"]


def test_acks_0_records_are_stored_though_the_producer_hangs_up_at_once(client, other):
    topic, sent = client.topic(), [b"%d" % n for n in range(50)]
    for value in sent:
        other.send("Produce", produce_request(topic, {0: batch([value])}, acks=0))
    other.socket.close()
    until(lambda: client.end_offset(topic) == len(sent), "all the records")
    assert client.read_values(topic) == sent


@pytest.mark.parametrize("fault", ["bad-crc", "unknown-partition", "sequence-gap"])
def test_acks_0_error_closes_the_connection(client, other, fault):
    topic, producer = client.topic(), client.producer()
    client.append(topic, batch([b"first"], producer=producer, sequence=0))
    records = {
        "bad-crc": {0: flip_a_bit(batch([b"value"]))},
        "unknown-partition": {5: batch([b"value"])},
        "sequence-gap": {0: batch([b"value"], producer=producer, sequence=9)},
    }
    other.send("Produce", produce_request(topic, records[fault], acks=0))
    assert other.is_closed_without_response()
    assert client.read_values(topic) == [b"first"]


def test_pipelined_requests_are_applied_and_answered_in_order(client):
    topic = client.topic(4)
    for n in range(200):
        client.send("Produce", produce_request(topic, {n % 4: batch([b"%d" % n])}))
        # Ready at once, so it would overtake the produce if anything could.
        client.send("ApiVersions")
    for n in range(200):
        assert produced(client.receive())[0].base_offset == n // 4
        assert client.receive().error_code == Error.NONE
    assert client.read_values(topic, 3) == [b"%d" % n for n in range(3, 200, 4)]


@pytest.mark.ringlane_only
def test_request_does_not_wait_for_the_response_before_it(client):
    topic = client.topic()
    client.send("Fetch", fetch_request(topic, [(0, 0)], max_wait_ms=FOR_EVER_MS))
    client.send("Produce", produce_request(topic, {0: batch([b"wake"])}))
    assert values(fetched(client.receive())[0].records) == [b"wake"]
    assert produced(client.receive())[0].base_offset == 0


@pytest.mark.parametrize("codec", ["none", "lz4"])
@pytest.mark.parametrize("error_ms", [-15, 5000])
def test_wrong_max_timestamp_is_corrected(client, codec, error_ms):
    topic, start = client.topic(), now_ms()
    records = [Record(b"v", time=start + step) for step in (0, 20, 10)]
    client.append(topic, batch(records, codec, max_time=start + 20 + error_ms))
    assert client.read_batches(topic)[0].max_time == start + 20
    assert client.offset_at(topic, start + 20).offset == 1
    assert client.offset_at(topic, start + 21).offset == -1


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_log_append_time_wins_in_responses_reads_and_lookups(client, codec):
    topic, before = client.topic(configs={"message.timestamp.type": "LogAppendTime"}), now_ms()
    stamp = client.produce(
        topic, batch([Record(b"a", time=5), Record(b"b", time=9)], codec)
    ).log_append_time_ms
    assert before <= stamp <= now_ms()
    assert [record.time for record in client.read(topic)] == [stamp, stamp]
    found = client.offset_at(topic, 7)
    assert (found.offset, found.timestamp) == (0, stamp)
    assert client.offset_at(topic, stamp + 1).offset == -1


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_a_refusal_names_every_record_that_is_to_blame(client, codec):
    def blamed(*records):
        response = client.produce(topic, batch(records, codec))
        return response.error_code, [each.batch_index for each in response.record_errors]

    topic = client.topic(configs={"cleanup.policy": "compact", "message.timestamp.before.max.ms": 3_600_000})
    valid, keyless, old = Record(b"v", key=b"k"), Record(b"v"), Record(b"v", key=b"k", time=1000)
    assert blamed(valid, keyless, valid, keyless) == (Error.INVALID_RECORD, [1, 3])
    assert blamed(keyless, valid, old) == (Error.INVALID_TIMESTAMP, [0, 2])
    assert blamed(valid, Record(bytes(2 * MIB if codec == "gzip" else 1))) == (Error.INVALID_RECORD, [1])
    assert blamed(valid) == (Error.NONE, [])


@pytest.mark.ringlane_only
def test_one_response_blames_a_bounded_number_of_records(client):
    topic = client.topic(2, configs={"cleanup.policy": "compact"})
    request = produce_request(topic, dict.fromkeys([0, 1], batch([b"v"] * 700)))
    assert [len(each.record_errors) for each in produced(client.call("Produce", request))] == [700, 300]
