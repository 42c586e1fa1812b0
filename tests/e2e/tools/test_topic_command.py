"""`ringlane topic`, `ringlane completions`, and what every reporting command shares."""

import os
import socket
import subprocess

import pytest

from harness import TIMEOUT_SECONDS, fresh_name, until
from harness.commands import Command
from harness.groups import OFFSETS, Group
from harness.records import batch


@pytest.fixture
def program(pytestconfig):
    return pytestconfig.getoption("--binary").resolve()


@pytest.fixture
def command(program, address):
    return Command(program, "topic", address)


def listed(command, *flags):
    return {each.pop("topic"): each for each in command.json("list", *flags)["topics"]}


def test_a_created_topic_is_ready_and_as_asked(command, client):
    name = fresh_name()
    settings = ["--config", "retention.ms=60000", "--config", "cleanup.policy=compact,delete"]
    assert (
        command.text("create", name, "--partitions", 3, "--replicas", 1, *settings)
        == f"created topic {name}\n"
    )
    assert [client.end_offset(name, index) for index in range(3)] == [0, 0, 0]
    assert client.own_configs(name) == {"retention.ms": "60000", "cleanup.policy": "compact,delete"}
    assert "already exists" in command.refusal("create", name)
    assert command.json("create", name, "--if-not-exists") == {"topic": name, "created": False}
    assert len(client.describe(name).partitions) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--partitions", 0], "--partitions"),
        (["--replicas", 2], "InvalidReplicationFactor"),
        (["--config", "retention.ms"], "KEY=VALUE"),
        (["--config", "retention.ms=soon"], "retention.ms"),
        (["--config", "retension.ms=1"], "retension.ms"),
    ],
)
def test_a_refused_creation_names_its_cause(command, arguments, cause):
    name = fresh_name()
    assert cause in command.refusal("create", name, *arguments)
    assert name not in listed(command)


def test_the_list_is_sorted_and_has_internal_topics_only_on_request(command, client):
    Group(client).ready()
    name = client.topic(2)
    topics = listed(command)
    assert list(topics) == sorted(topics)
    assert topics[name] == {
        "partitions": 2,
        "replicas": 1,
        "under_replicated": 0,
        "offline": 0,
        "size_bytes": 0,
        "internal": False,
    }
    assert OFFSETS not in topics
    assert listed(command, "--internal")[OFFSETS]["internal"]
    headings, *rows = command.rows("list")
    assert headings == ["TOPIC", "PARTITIONS", "REPLICAS", "UNDER-REPLICATED", "OFFLINE", "SIZE"]
    assert [name, "2", "1", "0", "0"] in [row[:5] for row in rows]


def test_describe_shows_offsets_and_settings(command, client):
    name = client.topic(2, {"retention.ms": 600_000})
    records = batch([b"a", b"b", b"c"])
    client.append(name, records, 1)
    client.delete_records(name, 1, 1)
    node = client.describe(name).partitions[0].leader_id
    place = {"leader": node, "replicas": [node], "isr": [node]}
    assert command.json("describe", name) == {
        "topic": name,
        "partitions": [
            place | {"partition": 0, "start": 0, "end": 0, "size_bytes": 0},
            place | {"partition": 1, "start": 1, "end": 3, "size_bytes": len(records)},
        ],
        "configs": {"retention.ms": {"value": "600000", "own": True}},
    }
    rows = command.rows("describe", name, "--all-configs")
    assert ["1", *[str(node)] * 3, "1", "3"] in [row[:6] for row in rows]
    assert ["retention.ms", "600000", "topic"] in rows
    assert ["cleanup.policy", "delete", "broker"] in rows


def test_alter_changes_what_is_named_and_keeps_the_rest(command, client):
    name = client.topic(1, {"retention.ms": 600_000, "retention.bytes": 9})
    changes = ["--partitions", 3, "--config", "segment.ms=70000", "--delete-config", "retention.bytes"]
    assert command.json("alter", name, *changes) == {"topic": name, "altered": True}
    client.await_leaders(name, 3)
    until(
        lambda: client.own_configs(name) == {"retention.ms": "600000", "segment.ms": "70000"}, "the settings"
    )


def test_an_alteration_with_one_bad_part_changes_nothing(command, client):
    name = client.topic(2)
    assert "InvalidPartitions" in command.refusal(
        "alter", name, "--partitions", 1, "--config", "segment.ms=70000"
    )
    assert "segment.ms" in command.refusal("alter", name, "--partitions", 3, "--config", "segment.ms=x")
    assert "--partitions" in command.refusal("alter", name)
    assert (len(client.describe(name).partitions), client.own_configs(name)) == (2, {})


def test_a_deleted_topic_is_missing_for_every_command(command, client):
    name = client.topic()
    assert command.text("delete", name) == f"deleted topic {name}\n"
    client.await_deletion(name)
    for verb, *flags in [
        ["describe"],
        ["delete"],
        ["alter", "--partitions", 2],
        ["alter", "--config", "segment.ms=9"],
    ]:
        assert f"there is no topic {name}" in command.refusal(verb, name, *flags)
    assert command.json("delete", name, "--if-exists") == {"topic": name, "deleted": False}
    assert name not in listed(command)


def test_a_node_that_is_down_shows_in_the_list_and_the_description(binary, trio):
    command = Command(binary, "topic", trio[1].address)
    command.text("create", "copied", "--replicas", 3)
    command.text("create", "spread", "--partitions", 3, "--replicas", 1)
    trio[3].stop()
    until(
        lambda: listed(command)["copied"]["under_replicated"] == listed(command)["spread"]["offline"] == 1,
        "it",
    )
    done = command.run("describe", "spread")
    assert done.returncode == 1
    assert "warning: listing the offsets of spread-" in done.stderr
    assert [line.split()[-2:] for line in done.stdout.splitlines()].count(["-", "-"]) == 1


@pytest.mark.parametrize("words", ["topic list", "topic create t", "group list", "cluster status"])
def test_the_address_is_named_when_nothing_listens(program, words):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address, (noun, *rest) = f"127.0.0.1:{reserved.getsockname()[1]}", words.split()
        assert f'cannot connect to "{address}"' in Command(program, noun, address).refusal(*rest)


def test_every_report_ends_quietly_in_a_closed_pipe(binary, broker):
    def check(*words):
        reader, writer = os.pipe()
        os.close(reader)
        with os.fdopen(writer) as closed:
            done = subprocess.run(
                [binary, *words], stdout=closed, stderr=subprocess.PIPE, timeout=TIMEOUT_SECONDS
            )
        assert (done.returncode, done.stderr) == (0, b""), words

    Group(broker.client(), "g").ready().commit(broker.client().topic(name="kept"), 0)
    for words in [
        "topic create t", "topic list", "topic list --json", "topic describe t",
        "topic alter t --partitions 2", "topic delete t",
        "group list", "group describe g", "group reset g --to-latest", "group delete g", "cluster status",
    ]:  # fmt: skip
        check(*words.split(), "--bootstrap", broker.address)
    broker.stop()
    check("log", "verify", broker.data_dir)
    check("completions", "bash")
    check("--help")


def test_bash_completes_commands_and_options(program):
    script = """
        source <("$0" completions bash)
        COMP_WORDS=(ringlane "$@"); COMP_CWORD=$#
        _ringlane ringlane "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"
    """
    for words, expected in [(["top"], "topic"), (["topic", "create", "--rep"], "--replicas")]:
        assert subprocess.check_output(["bash", "-c", script, program, *words], text=True).strip() == expected


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_a_script(program, shell):
    assert b"if-not-exists" in subprocess.check_output([program, "completions", shell])
