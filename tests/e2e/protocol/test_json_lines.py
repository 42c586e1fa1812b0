"""The JSON listener, tested with raw lines."""

import base64
import json
import re
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness import TIMEOUT_SECONDS, now_ms, until
from harness.broker import Broker
from harness.client import FOR_EVER_MS, MIB
from harness.groups import PROMPT_GROUPS, Group
from harness.json_client import JsonClient
from harness.paths import REPOSITORY
from harness.records import CODECS, Record, batch

JSON_PORT = ["--json-listen", "127.0.0.1:0"]
MANUAL = REPOSITORY / "docs/reference/json.md"
PING = b'{"id":1,"op":"metadata","topics":[]}'


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.fixture(scope="module")
def shared(binary, tmp_path_factory):
    with Broker(binary, tmp_path_factory.mktemp("json"), settings=PROMPT_GROUPS, flags=JSON_PORT) as broker:
        yield broker.start()


@pytest.fixture
def json_clients():
    with ExitStack() as stack:
        yield lambda broker: stack.enter_context(closing(JsonClient(broker)))


@pytest.fixture
def json_client(json_clients, shared):
    return json_clients(shared)


def test_the_manuals_example_holds_byte_for_byte(json_client):
    lines, started = MANUAL.read_bytes().split(b"```json\n")[1].split(b"```")[0].splitlines(True), now_ms()
    assert len(lines) == 8
    for request, expected in zip(lines[::2], lines[1::2], strict=True):
        json_client.socket.sendall(request)
        response = json_client.lines.readline()
        if time := re.search(rb'"timestamp":(\d+)', response):
            assert started <= int(time[1]) <= now_ms()
            response = response.replace(time[1], b"1700000000000")
        assert response == expected


def test_metadata_tells_of_the_kafka_port_and_creates_nothing(json_client, shared):
    topic = json_client.topic(
        partitions=1, replicas=1, configs={"retention.ms": 5000, "cleanup.policy": "delete"}
    )
    partitions = [{"partition": 0, "leader": 1, "replicas": [1], "in_sync": [1]}]
    expected = {
        "nodes": [{"id": 1, "address": shared.address}],
        "topics": [{"topic": topic, "partitions": partitions}],
    }
    assert json_client.ok("metadata", topic=topic) == json_client.ok("metadata", topics=[topic]) == expected
    assert shared.client().own_configs(topic) == {"retention.ms": "5000", "cleanup.policy": "delete"}
    assert json_client.call("metadata", topic="absent")["error"] == "UNKNOWN_TOPIC_OR_PARTITION"
    names = [each["topic"] for each in json_client.ok("metadata")["topics"]]
    assert topic in names
    assert "absent" not in names


def test_records_cross_between_json_and_kafka_clients(json_client, shared):
    topic, client = json_client.topic(), shared.client()
    written = {
        "key": "",
        "value": encoded(b"\0\xff"),
        "timestamp": 7,
        "headers": [{"name": "é", "value": None}],
    }
    json_client.ok("produce", topic=topic, partition=0, records=[written])
    assert client.read(topic) == [Record(b"\0\xff", b"", 7, [("é".encode(), None)], 0)]
    for codec in CODECS:
        client.append(topic, batch([codec.encode() * 20_000], codec))
    first, *rest = json_client.ok("fetch", topic=topic, partition=0, offset=0)["records"]
    assert first == written | {"offset": 0}
    assert [each["value"] for each in rest] == [encoded(codec.encode() * 20_000) for codec in CODECS]
    assert len(json_client.ok("fetch", topic=topic, partition=0, offset=1, max_bytes=1)["records"]) == 1


def test_a_fetch_before_the_start_names_it(json_client, shared):
    topic = json_client.topic()
    json_client.ok("produce", topic=topic, partition=0, records=[{"value": ""}] * 3)
    shared.client().delete_records(topic, 2)
    assert (
        json_client.call("fetch", topic=topic, partition=0, offset=1)["message"]
        == "offset 1 is before the start, 2"
    )


FETCH = b'{"id":7,"op":"fetch","topic":"t",'
PRODUCE = b'{"id":7,"op":"produce","topic":"t","partition":0,"records":'
BAD_LINES = [
    (b"hello", None, "not JSON"),
    (b'{"id":7,"op":"metadata"', None, "not JSON"),
    (b'{"id":7,"op":"metadata"} {}', None, "not JSON"),
    (b'{"id":7,"op":"\xff"}', None, "not JSON"),
    (b"[" * 100_000, None, "not JSON"),
    (b"[1]", None, "JSON object"),
    (b'{"id":7}', 7, "`op`"),
    (b'{"id":7,"op":2}', 7, "op"),
    (b'{"id":"x","op":"dance"}', "x", "`dance`"),
    (FETCH + b'"partition":0}', 7, "`offset`"),
    (FETCH + b'"partition":0,"offset":0,"ofset":1}', 7, "`ofset`"),
    (FETCH + b'"partition":"zero","offset":0}', 7, "partition: "),
    (FETCH + b'"partition":4294967296,"offset":0}', 7, "partition: "),
    (FETCH + b'"partition":0,"offset":0.5}', 7, "offset: "),
    (PRODUCE + b'[{"value":""},{"value":"plain text"}]}', 7, "records[1].value: keys and values are base64"),
]


def test_each_bad_line_gets_its_cause_and_the_connection_lives(json_client):
    for line, expected_id, cause in BAD_LINES:
        response = json_client.say(line)
        assert (response["id"], response["ok"], response["error"]) == (
            expected_id,
            False,
            "INVALID_REQUEST",
        ), line
        assert cause in response["message"], line
    assert len(json_client.say(b'{"op":"%s"}' % (b"x" * 100_000))["message"]) <= 1000
    assert json_client.say(PING)["ok"]


def test_odd_names_are_refused_and_the_connection_lives(json_client):
    long, offsets = "x" * 40_000, [{"topic": json_client.topic(), "partition": 0, "offset": 0}]
    for op, fields in [
        ("create_topic", {"topic": long}),
        ("create_topic", {"topic": "../t"}),
        ("produce", {"topic": "", "partition": -1, "records": [{}]}),
        ("fetch", {"topic": long, "partition": 0, "offset": 0}),
        ("metadata", {"topic": "a\nb"}),
        ("join_group", {"group": long, "topics": []}),
        ("join_group", {"group": "g", "topics": ["a b"]}),
        ("heartbeat", {"group": "g", "member_id": long, "generation": 1}),
        ("commit_offsets", {"group": long, "offsets": offsets}),
    ]:
        response = json_client.call(op, **fields)
        assert not response["ok"], op
        assert response["error"] not in {"UNKNOWN_SERVER_ERROR", "NETWORK_EXCEPTION"}, (op, response)


@pytest.mark.parametrize(
    "data",
    [
        PING + b"\r\n" + PING + b"\r\n",
        b"\xef\xbb\xbf" + PING + b"\n" + PING + b"\n",
        b"\n \r\n\t" + PING + b" \n\n\n" + PING + b"\n\n ",
        PING + b"\n" + PING,
    ],
    ids=["crlf", "byte-order-mark", "blank-lines", "no-final-newline"],
)
def test_untidy_input_gets_the_responses_of_clean_input(json_client, data):
    clean = json_client.say(PING)
    assert clean["ok"]
    assert json_client.responses_to_all(data) == [clean, clean]


def test_a_line_may_have_one_mebibyte_and_no_more(json_client):
    def padded(size):
        return PING[:-1].ljust(size - 1) + b"}"

    assert json_client.say(b"\xef\xbb\xbf" + padded(MIB) + b"\r")["ok"]
    assert json_client.say(padded(MIB + 1))["error"] == "MESSAGE_TOO_LARGE"
    assert [each["error"] for each in json_client.responses_to_all(padded(2 * MIB))] == ["MESSAGE_TOO_LARGE"]


def test_an_oversized_line_is_not_buffered_and_the_connection_lives(brokers, json_clients):
    broker = brokers(flags=JSON_PORT).start()
    json_client = json_clients(broker)

    def peak_mib():
        status = Path(f"/proc/{broker.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024

    assert json_client.say(b"x" * 2 * MIB)["error"] == "MESSAGE_TOO_LARGE"
    before = peak_mib()
    for _ in range(64):
        json_client.socket.sendall(b"x" * MIB)
    assert json_client.say(b"")["error"] == "MESSAGE_TOO_LARGE"
    assert peak_mib() - before < 24
    assert json_client.say(PING)["ok"]


def test_the_id_of_a_waiting_request_takes_no_more_memory_than_its_line(brokers, json_clients):
    broker = brokers(flags=JSON_PORT).start()
    topic, large_id = json_clients(broker).topic(), [{"": 0}] * 100_000
    waiting = [json_clients(broker) for _ in range(12)]
    for client in waiting:
        client.send("fetch", id=large_id, topic=topic, partition=0, offset=0, max_wait_ms=FOR_EVER_MS)
        assert json_clients(broker).call("metadata", id=large_id)["id"] == large_id
    status = Path(f"/proc/{broker.process.pid}/status").read_text()
    # Each id is a tree of over 60 MiB while it is parsed.
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024 < 500


def test_pipelined_lines_are_applied_and_answered_in_order(json_client):
    produce = {"op": "produce", "topic": json_client.topic(), "partition": 0, "records": [{"value": "aGk="}]}
    lines = [json.dumps(produce | {"id": n} if n % 2 else {"id": n}) for n in range(200)]
    responses = json_client.responses_to_all("\n".join(lines).encode())
    assert [(each["id"], each["ok"]) for each in responses] == [(n, bool(n % 2)) for n in range(200)]
    assert [each["base_offset"] for each in responses[1::2]] == list(range(100))


def test_a_waiting_fetch_gets_the_next_record(json_client, json_clients, shared):
    topic = json_client.topic()
    json_client.send("fetch", topic=topic, partition=0, offset=0, max_wait_ms=FOR_EVER_MS)
    json_clients(shared).ok("produce", topic=topic, partition=0, records=[{"value": "aGk="}])
    assert [each["value"] for each in json_client.receive()["records"]] == ["aGk="]


def test_a_wait_lasts_no_longer_than_an_idle_connection(brokers, json_clients):
    broker = brokers(flags=JSON_PORT, settings={"connections.max.idle.ms": 2000}).start()
    topic = broker.client().topic()
    assert (
        json_clients(broker).ok("fetch", topic=topic, partition=0, offset=0, max_wait_ms=2**63)["records"]
        == []
    )


def test_a_stop_answers_a_waiting_fetch_and_waits_for_no_half_line(brokers, json_clients):
    broker = brokers(flags=JSON_PORT, shards=1).start()
    waiting, half, idle = (json_clients(broker) for _ in range(3))
    waiting.send("fetch", topic=idle.topic(), partition=0, offset=0, max_wait_ms=FOR_EVER_MS)
    half.socket.sendall(PING[:-1])
    assert all(idle.say(PING)["ok"] for _ in range(20))
    broker.stop()
    assert waiting.receive() == {"id": None, "ok": True, "high_watermark": 0, "records": []}
    assert [each.lines.read() for each in (waiting, half, idle)] == [b""] * 3


@pytest.mark.parametrize("leader", ["json", "confluent"])
def test_a_group_is_shared_with_confluent_kafka(json_client, shared, leader):
    topic, group = json_client.topic(partitions=4), Group(shared.client())
    join = {"group": group.name, "topics": [topic]}
    settings = {"bootstrap.servers": shared.address, "group.id": group.name, "heartbeat.interval.ms": 100}

    def identity():
        return {"group": group.name, "member_id": member["member_id"], "generation": member["generation"]}

    def holds(count):
        consumer.poll(0.02)
        return len(consumer.assignment()) == count

    with closing(Consumer(settings | {"enable.auto.commit": False})) as consumer:
        if leader == "json":
            member = json_client.ok("join_group", **join)
            consumer.subscribe([topic])
            until(lambda: holds(0) and not json_client.call("heartbeat", **identity())["ok"], "a rebalance")
            join["member_id"] = member["member_id"]
        else:
            consumer.subscribe([topic])
            until(lambda: holds(4), "the whole topic")
        json_client.send("join_group", **join)
        until(lambda: holds(2), "half of the topic")
        member = json_client.receive()
        ours, theirs = (
            [it["partition"] for it in member["partitions"]],
            [it.partition for it in consumer.assignment()],
        )
        assert sorted(ours + theirs) == [0, 1, 2, 3]

        json_client.ok("heartbeat", **identity())
        json_client.ok(
            "commit_offsets", **identity(), offsets=[{"topic": topic, "partition": ours[0], "offset": 5}]
        )
        consumer.commit(offsets=[TopicPartition(topic, theirs[0], 6)], asynchronous=False)
        offsets = json_client.ok("fetch_offsets", group=group.name)["offsets"]
        assert {it["partition"]: it["offset"] for it in offsets} == {ours[0]: 5, theirs[0]: 6}
        assert consumer.committed([TopicPartition(topic, ours[0])], TIMEOUT_SECONDS)[0].offset == 5
        json_client.ok("leave_group", group=group.name, member_id=member["member_id"])
        until(lambda: holds(4), "the whole topic again")
