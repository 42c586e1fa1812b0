"""The commands that answer everyday questions: the last records, lag, sizes, quotas and settings."""

import json
import subprocess
from datetime import datetime

import pytest

from harness import fresh_name, now_ms, until
from harness.commands import Command, Commands, lines
from harness.groups import Group
from harness.records import Record, batch
from harness.transactions import Producer

HOUR_MS = 3_600_000


@pytest.fixture
def commands(binary, address):
    return Commands(binary, address)


@pytest.fixture
def command(binary, address):
    return lambda noun: Command(binary, noun, address)


def test_tail_counts_records_and_not_offsets(commands, client):
    topic, producer = client.topic(3), Producer(client).start()
    client.append(topic, batch([b"%d" % it for it in range(500)], "zstd"))
    client.append(topic, batch([b"only"]), 1)
    for value, commits in [(b"kept", True), (b"aborted", False), (b"aborted", False)]:
        producer.send(topic, [value]).finish(commits)
    assert sorted(commands.output("consume", topic, "--tail", 3).split()) == [
        b"498",
        b"499",
        b"kept",
        b"only",
    ]
    assert (
        commands.output("consume", topic, "--tail", 200, "--partition", 0)
        == lines(range(301, 500)) + b"kept\n"
    )
    assert commands.output("consume", topic, "--tail", 0) == b""
    assert commands.consume(topic, "--tail", 1, "--partition", 0, "--read-uncommitted") == b"aborted\n"
    with commands.running(
        "consume", topic, "--tail", 1, "--partition", 1, "-f", stdout=subprocess.PIPE
    ) as tail:
        assert tail.stdout.readline() == b"only\n"
        client.append(topic, batch([b"later"]), 1)
        assert tail.stdout.readline() == b"later\n"


def test_tail_finds_a_key_behind_records_that_are_much_larger_than_the_last(commands, client):
    topic = client.topic()
    client.append(topic, batch([Record(b"old", b"k"), Record(b"wanted", b"k")]))
    for _ in range(40):
        client.append(topic, batch([bytes(900_000)], "zstd"))
    client.append(topic, batch([b"small"] * 5000))
    assert commands.output("consume", topic, "--tail", 1, "--key", "k") == b"wanted\n"


def test_records_are_chosen_by_age_key_and_search(commands, client):
    topic, now = client.topic(), now_ms()
    old = Record(b'{"state":"paid"}', b"a", now - 3 * HOUR_MS)
    failed = Record(b'{"state":"failed","user":{"id":7}}', b"ab", now, [(b"source", b"web")])
    client.append(topic, batch([old, failed, Record(b"not json", None, now)]))

    def offsets(*options):
        return [it["offset"] for it in commands.records(topic, *options)]

    assert offsets("--from", "1h") == [1, 2]
    assert offsets("--key", "a") == [0]
    assert offsets("--search", "value.user.id=7 header.source=web") == [1]
    assert offsets("--search", "!state") == [2]
    assert offsets("--search", "!paid", "--count", 1) == [1]
    assert "not closed" in commands.refusal("consume", topic, "--search", '"open')
    time, *rest = commands.consume(topic, "--verbose", "--key", "a").decode().split("\t")
    assert round(datetime.fromisoformat(time.replace("Z", "+00:00")).timestamp() * 1000) == old.time
    assert rest == ["0", "0", '{"state":"paid"}\n']


def test_a_counted_search_saves_the_position_after_its_last_match(commands, client, tmp_path):
    topic = client.topic()
    client.append(topic, batch([b"%d" % it for it in range(3000)]))
    options = ["--from", "earliest", "--count", 1, "--offset-dir", tmp_path]
    done = commands.run("consume", topic, *options, "--search", "value=2500", "--stats")
    assert (done.stdout, json.loads(done.stderr)["commits"] < 20) == (b"2500\n", True)
    assert commands.output("consume", topic, *options) == b"2501\n"


def test_a_group_shows_its_lag_in_records_and_seconds_and_shifts(command, client):
    topic, group = client.topic(2), Group(client).ready()
    client.append(topic, batch([Record(b"v", time=now_ms() - hours * HOUR_MS) for hours in (5, 2, 1)]))
    group.commit(topic, 1)
    group.commit(topic, 0, 1)
    assert {it["group"]: it["lag"] for it in command("group").json("list")["groups"]}[group.name] == 2
    behind, current = command("group").json("describe", group.name)["partitions"]
    assert (behind["lag_seconds"] // 3600, current["lag_seconds"]) == (2, 0)
    assert command("group").rows("describe", group.name)[-1][-2:] == ["-", "0.0"]
    for count, offset in [(1, 2), (-1, 1), (-9, 0), (9, 3)]:
        command("group").text("reset", group.name, "--shift-by", count, "--execute")
        assert group.offsets() == {(topic, 0): offset, (topic, 1): 0}
    assert "no offset" in command("group").refusal("reset", fresh_name(), "--topic", topic, "--shift-by", 1)
    for slip in (now_ms() // 1000, now_ms() * 1000):
        assert "looks like seconds" in command("group").refusal("reset", group.name, "--to-time", slip)


def test_a_topic_takes_units_and_says_what_has_no_effect(command, client):
    topic, name = command("topic"), fresh_name()
    done = topic.run("create", name, "--config", "retention.ms=30d", "--config", "retention.bytes=10GiB")
    assert (done.returncode, done.stderr) == (0, "")
    assert client.own_configs(name) == {"retention.ms": "2592000000", "retention.bytes": "10737418240"}
    done = topic.run("alter", name, "--config", "cleanup.policy=compact", "--config", "compression.type=zstd")
    assert (done.returncode, done.stderr.count("has no effect")) == (0, 3)
    assert "such as 30d" in topic.refusal("alter", name, "--config", "retention.ms=1M")
    assert "cleanup.policy" in topic.refusal("trim", name, "--all")


def test_trim_previews_and_then_deletes_and_sizes_are_shown(command, client):
    topic, name = command("topic"), client.topic(2)
    records = batch([Record(b"v", time=now_ms() - hours * HOUR_MS) for hours in (50, 30, 1, 0)])
    for partition in range(2):
        client.append(name, records, partition)
    assert {it["topic"]: it["size_bytes"] for it in topic.json("list")["topics"]}[name] == 2 * len(records)
    assert [it["size_bytes"] for it in topic.json("describe", name)["partitions"]] == [len(records)] * 2
    for options, starts in [
        (["--all"], [0, 0]),
        (["--before-offset", 1, "--partition", 1, "--execute"], [0, 1]),
        (["--before-time", "1d", "--execute"], [2, 2]),
        (["--before-offset", 0, "--execute"], [2, 2]),
        (["--all", "--execute"], [4, 4]),
    ]:
        topic.text("trim", name, *options)
        assert [client.start_offset(name, partition) for partition in range(2)] == starts


def test_quotas_are_set_listed_and_deleted(command):
    quota = command("quota")
    quota.text(
        "set", "--user", "ada", "--default-client-id", "producer_byte_rate=1MiB", "request_percentage=20"
    )
    quota.text("set", "--ip", "192.0.2.7", "connection_creation_rate=10")
    assert ["ada", "<default>", "-", "producer_byte_rate", "1048576"] in quota.rows("list")
    quota.text("delete", "--user", "ada", "--default-client-id", "request_percentage")
    quota.text("delete", "--ip", "192.0.2.7")
    entity = {"user": "ada", "client-id": None}
    assert quota.json("list")["quotas"] == [{"entity": entity, "values": {"producer_byte_rate": 1048576}}]
    assert "no such quota" in quota.refusal("delete", "--user", "bob")
    assert "speed" in quota.refusal("set", "--user", "ada", "speed=1")


def test_the_clusters_settings_change_and_every_topic_gets_its_preferred_leader(trio):
    trio.operate("config", "--config", "log.retention.ms=30d")
    trio.operate("config", "--node", 2, "--config", "num.partitions=4")

    def shown(node):
        configs = trio.operate("config", "--node", node)["configs"]
        return [configs.get(key, {}).get("from") for key in ("log.retention.ms", "num.partitions")]

    until(lambda: (shown(2), shown(3)) == (["cluster", "node"], ["cluster", None]), "the settings")
    assert "restart" in trio.run("config", "--config", "shards=2").stderr

    topics = [trio.topic([3, 1, 2]) for _ in range(2)]
    trio[3].stop()
    trio.start(trio[3])
    for topic in topics:
        trio.await_in_sync(topic)
    assert sorted(trio.operate("elect")["elected"]) == sorted(f"{topic}-0" for topic in topics)
    assert [trio.leader(topic).id for topic in topics] == [3, 3]
