"""`ringlane group`, on one node and on three."""

import json
import struct
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness import TIMEOUT_SECONDS, fresh_name, now_ms, until
from harness.commands import Command
from harness.errors import Error
from harness.records import Record, batch

FEW_PARTITIONS = {"offsets.topic.num.partitions": 6}


class GroupCommand(Command):
    def __init__(self, binary, address):
        super().__init__(binary, "group", address)

    def listed(self):
        return {each["group"]: each for each in self.json("list")["groups"]}

    def offsets(self, group):
        partitions = self.json("describe", group)["partitions"]
        return {(each["topic"], each["partition"]): each["committed"] for each in partitions}

    def place(self, group, topic, offset):
        return self.json("reset", group, "--topic", topic, "--to-offset", offset, "--execute")


@pytest.fixture
def command(pytestconfig, address):
    return GroupCommand(pytestconfig.getoption("--binary").resolve(), address)


@pytest.fixture
def topic(client):
    """Partition 0 has ten records, and partition 1 three."""
    name = client.topic(2)
    client.append(name, batch([b"x"] * 10), 0)
    client.append(name, batch([b"x"] * 3), 1)
    return name


@contextmanager
def consuming(address, group, topic, settings=None):
    """A stock consumer that owns the topic's partitions."""
    common = {"bootstrap.servers": address, "group.id": group, "enable.auto.commit": False}
    consumer = Consumer({**common, "client.id": "app", **(settings or {})})
    try:
        consumer.subscribe([topic])
        until(lambda: consumer.poll(0.05) is None and consumer.assignment(), "an assignment")
        yield consumer
    finally:
        consumer.close()


def moves(report):
    return [(each["new"], each["clamped"]) for each in report["partitions"]]


def test_a_running_group_is_described_with_its_lag_and_is_neither_reset_nor_deleted(command, client, topic):
    group, unread = fresh_name(), client.topic()
    command.place(group, unread, 0)
    with consuming(command.bootstrap, group, topic, {"client.id": "red\x1b[31m\nline"}) as consumer:
        consumer.commit(offsets=[TopicPartition(topic, 0, 4)], asynchronous=False)
        assert "stop the members" in command.refusal("delete", group, "--topic", topic)
        assert "deleted 1 offset(s)" in command.text("delete", group, "--topic", unread)
        for arguments in (
            ["reset", group, "--to-latest"],
            ["reset", group, "--to-latest", "--execute"],
            ["delete", group],
        ):
            assert r'has 1 member(s), such as client "red\u{1b}[31m\nline"' in command.refusal(*arguments)

        report = command.json("describe", group)
        (member,) = report["members"]
        assert (report["state"], report["protocol"], report["lag"]) == ("Stable", "range", 6)
        assert (member["id"], member["client_id"]) == (consumer.memberid(), "red\x1b[31m\nline")
        assert member["assignment"] == [{"topic": topic, "partition": index} for index in (0, 1)]
        assert [it.pop("lag_seconds") is None for it in report["partitions"]] == [False, True]
        assert report["partitions"] == [
            {"topic": topic, "partition": 0, "committed": 4, "end": 10, "lag": 6, "member": member["id"]},
            {
                "topic": topic,
                "partition": 1,
                "committed": None,
                "end": 3,
                "lag": None,
                "member": member["id"],
            },
        ]
        rows = command.rows("describe", group)
        assert [row[:5] for row in rows[-2:]] == [[topic, "0", "4", "10", "6"], [topic, "1", "-", "3", "-"]]
        assert len(rows) == 8
        assert rows[3][2] == r"red\u{1b}[31m\nline"
        assert command.listed()[group]["protocol_type"] == "consumer"
    assert command.json("delete", group)["offsets_deleted"] == [{"topic": topic, "partition": 0}]
    assert group not in command.listed()


def test_a_reset_is_a_preview_until_it_is_executed_and_then_a_consumer_starts_there(command, topic):
    group = fresh_name()
    assert moves(command.json("reset", group, "--topic", topic, "--to-latest")) == [(10, None), (3, None)]
    assert group not in command.listed()
    command.json("reset", group, "--topic", topic, "--to-latest", "--execute")
    assert "add --execute" in command.text("reset", group, "--to-earliest")
    assert command.offsets(group) == {(topic, 0): 10, (topic, 1): 3}

    assert command.place(group, f"{topic}:0", 7)["partitions"] == [
        {"topic": topic, "partition": 0, "committed": 10, "new": 7, "clamped": None}
    ]
    assert command.offsets(group) == {(topic, 0): 7, (topic, 1): 3}
    consumer = Consumer({"bootstrap.servers": command.bootstrap, "group.id": group})
    try:
        consumer.assign([TopicPartition(topic, 0)])
        assert consumer.poll(TIMEOUT_SECONDS).offset() == 7
    finally:
        consumer.close()


def test_an_offset_is_clamped_to_the_log_and_the_report_says_so(command, client, topic):
    assert client.delete_records(topic, 6).error_code == Error.NONE
    group = fresh_name()
    reset = ["reset", group, "--topic", topic]
    assert moves(command.json(*reset, "--to-earliest")) == [(6, None), (0, None)]
    assert moves(command.json(*reset, "--to-offset", 3)) == [(6, "start"), (3, None)]
    assert moves(command.json(*reset, "--to-offset", 6)) == [(6, None), (3, "end")]
    lines = command.text(*reset, "--to-offset", 5, "--execute").splitlines()
    assert lines[1].endswith("clamped to the start of the log")
    assert lines[2].endswith("clamped to the end of the log")
    assert command.offsets(group) == {(topic, 0): 6, (topic, 1): 3}


def test_a_time_finds_the_first_record_at_or_after_it_or_else_the_end(command, client):
    topic, base = client.topic(), now_ms() // 1000 * 1000
    client.append(topic, batch([Record(b"x", time=base + delta) for delta in (0, 1000, 2000)]))
    in_zone = datetime.fromtimestamp(base // 1000 + 1, timezone(timedelta(hours=2))).isoformat()
    cases = {0: (0, None), base + 1: (1, None), in_zone: (1, None), base + 2001: (3, "end")}
    for time, expected in cases.items():
        assert moves(command.json("reset", fresh_name(), "--topic", topic, "--to-time", time)) == [expected]


def test_bad_requests_name_their_cause_and_change_nothing(command, topic):
    group, absent = fresh_name(), fresh_name()
    command.place(group, topic, 1)
    reset = ["reset", group, "--execute"]
    cases = [
        (["describe", absent], "there is no group"),
        (["describe", "g" * 40_000], "at most 32767 bytes"),
        (["delete", absent], "there is no group"),
        (["delete", group, "--topic", topic, "--topic", absent], f"there is no topic {absent}"),
        (["reset", absent, "--to-latest"], "name a topic with --topic"),
        (reset, "--to-earliest"),
        ([*reset, "--to-latest", "--to-offset", 1], "cannot be used with"),
        ([*reset, "--to-offset", -1], "-1 is not in"),
        ([*reset, "--to-time", -1], "from 1970 on"),
        ([*reset, "--to-time", "2026-01-31T09:00:00"], "with its zone"),
        ([*reset, "--to-latest", "--topic", topic, "--topic", absent], f"there is no topic {absent}"),
        ([*reset, "--to-latest", "--topic", f"{topic}:0,2"], "has no partition 2"),
        ([*reset, "--to-latest", "--topic", f"{topic}:"], "after the colon"),
    ]
    for arguments, cause in cases:
        assert cause in command.refusal(*arguments)
    assert command.offsets(group) == {(topic, 0): 1, (topic, 1): 1}


def test_a_name_with_control_characters_stays_on_its_line(command, topic):
    plain = fresh_name()
    group, shown = f"{plain}\n\x1b[2J\u202e", plain + r"\n\u{1b}[2J\u{202e}"
    command.place(group, topic, 1)
    assert command.listed()[group]["state"] == "Empty"
    assert [shown, "Empty", "-"] in [row[:3] for row in command.rows("list")]
    assert command.text("describe", group).startswith(f"group {shown}: Empty")
    assert command.text("delete", group) == f'deleted group "{shown}" and its 2 offset(s)\n'


def test_a_member_whose_assignment_is_unreadable_is_still_described(brokers):
    broker = brokers(settings={"group.initial.rebalance.delay.ms": 0, **FEW_PARTITIONS}).start()
    command = GroupCommand(broker.binary, broker.address)
    command.refusal("describe", "g")  # Returns once the coordinator serves.
    with broker.client() as client:
        protocols = [{"name": "range", "metadata": b""}]
        request = {"group_id": "g", "session_timeout_ms": 60_000, "protocol_type": "consumer"}
        joined = client.call("JoinGroup", {**request, "protocols": protocols}, 0)
        me = {"group_id": "g", "member_id": joined.member_id, "generation_id": joined.generation_id}
        share = {"member_id": joined.member_id, "assignment": struct.pack(">hi", 0, 2**31 - 1)}
        assert client.call("SyncGroup", {**me, "assignments": [share]}, 0).error_code == Error.NONE
    assert [member["assignment"] for member in command.json("describe", "g")["members"]] == [None]


def test_groups_on_three_nodes_are_all_listed_and_outlive_their_coordinator(cluster):
    cluster.form(settings=FEW_PARTITIONS)
    command = GroupCommand(cluster.binary, cluster[1].address)
    topic, fragile = cluster.topic([1, 2, 3], [2, 3, 1], [3, 1, 2]), cluster.topic([1], [3])
    for partition in range(3):
        cluster.append(topic, [b"x"] * 3, partition)
    groups = [f"group-{number}" for number in range(6)]
    for group in groups:
        command.place(group, topic, 1)
    listed = command.listed()
    assert list(listed) == groups
    assert {each["coordinator"] for each in listed.values()} == {1, 2, 3}
    nodes = [line.split()[:4] for line in cluster.run("status").stdout.splitlines()[2:5]]
    assert nodes == [[str(node.id), node.address, "-", "up"] for node in cluster.running()]
    orphan = next(group for group in groups if listed[group]["coordinator"] == 3)
    cluster.await_in_sync("__consumer_offsets")

    command.place("fragile", fragile, 0)
    cluster[3].kill()
    moved = command.json("reset", orphan, "--to-offset", 2, "--execute")["partitions"]
    assert [(each["committed"], each["new"]) for each in moved] == [(1, 2)] * 3
    report = command.json("describe", orphan)
    assert (report["lag"], report["coordinator"] in (1, 2)) == (3, True)
    command.json("delete", orphan)
    remaining = {"fragile", *groups} - {orphan}
    until(lambda: set(command.listed()) == remaining, "the other groups to be listed")

    done = command.run("describe", "fragile", "--json")
    assert (done.returncode, f"{fragile}-1" in done.stderr) == (1, True)
    assert [each["lag"] for each in json.loads(done.stdout)["partitions"]] == [0, None]
    assert moves(command.place("fragile", f"{fragile}:0", 0)) == [(0, None)]
