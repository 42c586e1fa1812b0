"""`ringlane produce` and `ringlane consume` on one node, `check.sh`, and the example of a consumer."""

import json
import os
import random
import shlex
import signal
import socket
import subprocess
import time
from base64 import b64decode, b64encode
from subprocess import PIPE

import pytest
from confluent_kafka import Producer

from harness import TIMEOUT_SECONDS, fresh_name, now_ms, until
from harness.commands import Commands, lines
from harness.groups import Group
from harness.paths import REPOSITORY
from harness.records import Record, batch

CHECK = REPOSITORY / "check.sh"


@pytest.fixture
def commands(pytestconfig, address):
    return Commands(pytestconfig.getoption("--binary").resolve(), address)


@pytest.fixture
def topic(client):
    return client.topic()


@pytest.mark.parametrize(
    "data",
    [b"a\n\nb\r\0\xff\n", b"a\r\n\r\nb\r\0\xff\r\n", b"a\n\nb\r\0\xff", b"\xef\xbb\xbfa\r\n\r\nb\r\0\xff"],
    ids=["clean", "crlf", "no final newline", "byte-order mark"],
)
def test_lines_give_the_same_records_however_they_end(commands, client, topic, data):
    assert json.loads(commands.produce(topic, data, "--json")) == {"topic": topic, "records": 3}
    assert client.read_values(topic) == [b"a", b"", b"b\r\0\xff"]
    assert commands.consume(topic) == b"a\n\nb\r\0\xff\n"


def test_keys_and_headers_go_in_and_come_out(commands, client, topic):
    commands.produce(topic, b"k\tv\tw\nnone\n\tempty\n", "--key-separator", r"\t", "--header", "h=1=2")
    stored = [(each.key, each.value, each.headers) for each in client.read(topic)]
    header = [(b"h", b"1=2")]
    assert stored == [(b"k", b"v\tw", header), (None, b"none", header), (b"", b"empty", header)]
    printed = commands.consume(topic, "--key-separator", ":", "--headers", "--delimiter", r"\0", "--count", 2)
    assert printed == b"h=1=2\tk:v\tw\0h=1=2\t:none\0"


def test_any_bytes_and_nulls_survive_raw_and_json(commands, client, topic):
    data, copy = b"\xff\xfe" + bytes(range(256)) + b"\r\n", client.topic()
    commands.produce(topic, data, "--input", "raw")
    assert commands.consume(topic, "--delimiter", "") == data
    client.append(topic, batch([Record(None, b"gone", headers=[(b"h", None)])]))
    commands.produce(copy, commands.consume(topic, "--json"), "--input", "json")
    assert client.read(copy) == client.read(topic)
    first, second = commands.records(topic)
    assert (b64decode(first["value"]), first["key"], first["partition"]) == (data, None, 0)
    assert (second["offset"], second["value"], second["headers"]) == (1, None, [{"name": "h", "value": None}])


@pytest.mark.parametrize(("codec", "acks"), [("gzip", "0"), ("snappy", "1"), ("lz4", "all"), ("zstd", "all")])
def test_batches_are_compressed_and_bounded(commands, client, topic, codec, acks):
    commands.produce(topic, lines(range(2000)), "--compression", codec, "--acks", acks, "--batch-size", "2kB")
    until(lambda: client.end_offset(topic) == 2000, "the records")
    stored = client.read_batches(topic)
    assert {each.codec for each in stored} == {codec}
    assert max(len(each.records) for each in stored) < 250
    assert commands.consume(topic) == lines(range(2000))


@pytest.mark.parametrize(("ours", "theirs"), [("murmur2",) * 2, ("crc32", "consistent"), ("fnv1a",) * 2])
def test_a_partitioner_puts_keys_where_confluent_kafka_does(commands, client, address, ours, theirs):
    topic, draw = client.topic(partitions=7), random.Random(1)
    keys = [b"", *(draw.randbytes(draw.randrange(1, 40)) for _ in range(999))]
    options = [] if ours == "murmur2" else ["--partitioner", ours]
    data = "".join(json.dumps({"key": b64encode(key).decode(), "value": None}) + "\n" for key in keys)
    commands.produce(topic, data.encode(), "--input", "json", "--encoding", "base64", *options)
    placed = sorted((each.key, index) for index in range(7) for each in client.read(topic, index))

    expected, producer = [], Producer({"bootstrap.servers": address, "partitioner": theirs})
    for key in keys:
        producer.produce(
            topic, key=key, on_delivery=lambda _, it, key=key: expected.append((key, it.partition()))
        )
    assert producer.flush(TIMEOUT_SECONDS) == 0
    assert len(placed) == 1000
    assert placed == sorted(expected)


def test_a_key_can_choose_the_partition_without_being_stored(commands, client):
    kept, omitted = client.topic(partitions=3), client.topic(partitions=3)
    data = b"".join(b"k%d:%d\n" % (n, n) for n in range(30))
    commands.produce(kept, data, "--key-separator", ":")
    commands.produce(omitted, data, "--key-separator", ":", "--omit-keys")
    for index in range(3):
        assert client.read_values(omitted, index) == client.read_values(kept, index) != []
        assert {each.key for each in client.read(omitted, index)} == {None}


def test_one_partition_can_be_chosen(commands, client):
    topic = client.topic(partitions=3)
    commands.produce(topic, b"a:1\nb:2\nc:3\n", "--key-separator", ":", "--partition", 2)
    assert [commands.consume(topic, "--partition", index) for index in (0, 2)] == [b"", b"1\n2\n3\n"]
    for verb in ("produce", "consume"):
        assert "no partition 3; its last is 2" in commands.refusal(verb, topic, "--partition", 3, data=b"x")


@pytest.mark.parametrize(
    ("data", "options", "said", "kept"),
    [
        (b"a\n" + b"x" * (2 << 20) + b"\nb\n", [], "MESSAGE_TOO_LARGE", [b"a"]),
        (b"a\n" + b"x" * (17 << 20), [], "line 2 is longer", [b"a"]),
        (b'{"value":"a"}\n{"valeu":"b"}\n', ["--input", "json"], "line 2: unknown field", [b"a"]),
        ("a\n".encode("utf-16"), [], "iconv", []),
    ],
    ids=["for the broker", "for the command", "json", "utf-16"],
)
def test_bad_input_is_named_and_what_preceded_it_is_stored(
    commands, client, topic, data, options, said, kept
):
    error = commands.refusal("produce", topic, *options, data=data)
    assert said in error
    assert f"{len(kept)} record(s) were acknowledged" in error
    assert client.read_values(topic) == kept


def test_produce_creates_a_topic_and_consume_does_not(commands):
    name = fresh_name()
    assert f"topic {name} does not exist" in commands.refusal("consume", name)
    commands.produce(name, b"first\n")
    assert commands.consume(name) == b"first\n"


def test_an_address_where_nothing_listens_is_named_or_passed_over(commands, topic):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        dead = f"127.0.0.1:{reserved.getsockname()[1]}"
        for verb in ("produce", "consume"):
            assert f'cannot connect to "{dead}"' in Commands(commands.binary, dead).refusal(verb, topic)
        Commands(commands.binary, f"{dead}, {commands.bootstrap}").produce(topic, b"a\n")
    assert commands.consume(topic) == b"a\n"


def test_consume_starts_where_it_is_told(commands, client, topic):
    now = now_ms()
    client.append(topic, batch([Record(b"%d" % n, time=now + n) for n in range(6)]))
    client.delete_records(topic, 2)
    starts = {
        "earliest": 2,
        "latest": 6,
        "3": 3,
        f"@{now + 4}": 4,
        "2001-01-01T00:00:00Z": 2,
        f"@{now + 9}": 6,
    }
    for start, first in starts.items():
        assert commands.consume(topic, "--from", start) == lines(range(first, 6)), start
    assert "before the start of the log, 2" in commands.refusal("consume", topic, "--from", 1)
    assert "past the end of the log, 6" in commands.refusal("consume", topic, "--from", 7, "--until-end")
    assert "past the end of the log, 6" in commands.refusal("consume", topic, "--from", 7)


@pytest.fixture(params=["--group", "--offset-dir"])
def saving(request, tmp_path):
    return request.param, fresh_name() if request.param == "--group" else tmp_path / "offsets"


def test_consume_goes_on_after_the_last_record_that_it_printed(commands, topic, saving):
    commands.produce(topic, lines(range(3)))
    assert commands.consume(topic, *saving, "--from", "latest") == b""
    commands.produce(topic, lines(range(3, 10)))
    assert commands.consume(topic, *saving, "--count", 4) == lines(range(3, 7))
    done = commands.run("consume", topic, *saving, "--until-end", "--from", "earliest", "--stats")
    assert (done.stdout, json.loads(done.stderr)["resumed_from"]) == (lines(range(7, 10)), {"0": 7})
    assert commands.consume(topic, *saving) == b""


def test_a_position_that_retention_has_passed_is_reported(commands, client, topic, saving):
    commands.produce(topic, lines(range(10)))
    commands.consume(topic, *saving, "--count", 2)
    client.delete_records(topic, 5)
    assert f"position 2 of {topic}-0 is before" in commands.refusal("consume", topic, *saving)
    done = commands.run("consume", topic, *saving, "--until-end", "--skip-removed")
    assert (done.returncode, done.stdout) == (0, lines(range(5, 10)))
    assert b"skipped 3" in done.stderr


def test_a_cut_position_is_reported(commands, topic, tmp_path):
    commands.produce(topic, lines(range(20)))
    commands.consume(topic, "--offset-dir", tmp_path, "--count", 12)
    os.truncate(tmp_path / f"{topic}-0", 1)
    assert "cut or damaged" in commands.refusal("consume", topic, "--offset-dir", tmp_path)


def test_a_closed_pipe_ends_consume_quietly_and_saves_nothing_unprinted(commands, topic, saving):
    commands.produce(topic, lines(range(5)))
    reader, writer = os.pipe()
    os.close(reader)
    with commands.running("consume", topic, *saving, stdout=writer, stderr=PIPE) as process:
        os.close(writer)
        assert (process.wait(TIMEOUT_SECONDS), process.stderr.read()) == (0, b"")
    assert commands.consume(topic, *saving) == lines(range(5))


def test_lines_flow_as_they_are_typed_and_a_signal_leaves_the_group(commands, client, topic, tmp_path):
    group, printed = Group(client), tmp_path / "printed"
    with (
        printed.open("wb") as out,
        commands.running("produce", topic, stdin=PIPE, bufsize=0) as producer,
        commands.running("consume", topic, "--group", group.name, stdout=out) as consumer,
    ):
        producer.stdin.write(b"0\n")
        until(lambda: printed.read_bytes() == b"0\n", "the line")
        client.grow(topic, 2)
        client.await_leaders(topic, 2)
        client.append(topic, batch([b"1"]), partition=1)
        until(lambda: printed.read_bytes() == b"0\n1\n", "the new partition's record")
        consumer.terminate()
        assert consumer.wait(TIMEOUT_SECONDS) == 0
    assert group.describe().group_state == "Empty"
    assert commands.consume(topic, "--group", group.name) == b""


def test_a_burst_of_signals_is_one_request_to_stop_and_a_later_signal_kills(commands, client, topic):
    # More than a pipe holds, so the command is still at its batch when the signals come.
    commands.produce(topic, b"x" * 500_000 + b"\n")
    group = Group(client)
    with commands.running("consume", topic, "--group", group.name, stdout=PIPE) as consumer:
        consumer.stdout.read(1)
        for _ in range(2):
            consumer.terminate()
            time.sleep(0.01)
        assert (len(consumer.stdout.read()), consumer.wait(TIMEOUT_SECONDS)) == (500_000, 0)
    assert group.describe().group_state == "Empty"

    with commands.running("consume", topic, "--group", fresh_name(), stdout=PIPE) as consumer:
        consumer.stdout.read(1)
        until(lambda: consumer.terminate() or consumer.poll() == -signal.SIGTERM, "a later signal to kill it")


def test_the_checkpointing_example_goes_on_where_it_was(commands, binary, address, topic, tmp_path):
    example = [binary.parent / "examples/checkpointing_consumer", address, topic, tmp_path]
    for offset in range(2):
        commands.produce(topic, b"v\n")
        printed = subprocess.check_output(example, text=True, timeout=TIMEOUT_SECONDS)
        assert printed == f'partition 0 offset {offset}: "v"\n'


@pytest.mark.parametrize(
    ("before_restart", "verdict"),
    [
        ('rm -r "$offsets"', "FAILED: the consumer forgot its position"),
        ('"$real" "$@" --count 1000 >/dev/null 2>&1', "is missing event"),
    ],
    ids=["forgets", "skips"],
)
def test_check_fails_with_a_consumer_that_loses_its_place(binary, tmp_path, before_restart, verdict):
    faulty = tmp_path / "ringlane"
    faulty.write_text(f"""#!/usr/bin/env bash
real={shlex.quote(str(binary))}
for argument; do [[ $last == --offset-dir ]] && offsets=$argument; last=$argument; done
if [[ -d $offsets ]]; then {before_restart}; fi
exec "$real" "$@"
""")
    faulty.chmod(0o755)
    environment = os.environ | {"RINGLANE": str(faulty)}
    done = subprocess.run([CHECK], env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert verdict in done.stderr


def test_a_copy_keeps_each_record_in_its_partition(broker):
    client, commands = broker.client(), Commands(broker.binary, broker.address)
    source, copy, narrow = client.topic(6), client.topic(6), client.topic(2)
    commands.produce(
        source,
        b"".join(b"%d:\xff\n" % n for n in range(600)),
        "--key-separator",
        ":",
        "--partitioner",
        "crc32",
    )
    dump = commands.consume(source, "--json")

    def placed(topic):
        return sorted(
            (it["partition"], it["offset"], it["key"], it["value"]) for it in commands.records(topic)
        )

    commands.produce(copy, dump, "--input", "json")
    assert placed(copy) == placed(source)
    assert "--repartition" in commands.refusal("produce", client.topic(2), "--input", "json", data=dump)
    commands.produce(narrow, dump, "--input", "json", "--repartition")
    assert len(placed(narrow)) == 600


def test_typed_text_is_never_taken_for_base64(broker):
    client, commands = broker.client(), Commands(broker.binary, broker.address)
    topic, ambiguous = client.topic(), b'{"key":"user","value":"paid"}\n'
    assert "--encoding text" in commands.refusal("produce", topic, "--input", "json", data=ambiguous)
    for mixed in (b'{"value":"paid","offset":3}', b'{"value":"a b"}\n{"topic":"t","value":"NA=="}'):
        assert "--encoding text" in commands.refusal("produce", client.topic(), "--input", "json", data=mixed)
    commands.produce(topic, ambiguous, "--input", "json", "--encoding", "text")
    commands.produce(topic, b'{"value":"two apples"}\n \t\n' + ambiguous, "--input", "json")
    commands.produce(topic, b'{"value":"cGFpZA=="}', "--input", "json", "--encoding", "base64")
    assert client.read_values(topic) == [b"paid", b"two apples", b"paid", b"paid"]


def test_a_lingering_producer_fills_each_batch_to_its_bound_and_sends_the_rest_at_its_end(broker):
    client, values = broker.client(), [b"%0100d" % number for number in range(205)]
    topic, options = client.topic(), ["--batch-size", "2000", "--linger", "50s"]
    Commands(broker.binary, broker.address).produce(topic, b"\n".join(values), *options)
    *full, last = [len(each.raw) for each in client.read_batches(topic)]
    assert all(1600 < size <= 2000 for size in full), full
    assert last <= 2000
    assert client.read_values(topic) == values
