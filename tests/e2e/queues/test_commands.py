"""`ringlane consume --share-group`, and `ringlane group` on share groups."""

import json
import time
from subprocess import PIPE

import pytest

from harness import TIMEOUT_SECONDS, fresh_name, now_ms, until
from harness.commands import Command, Commands, lines
from harness.errors import Error
from harness.groups import Group
from harness.records import Record
from harness.share import ACCEPT, HOUR_MS, LOCK_MS, SCHEDULED, tries


@pytest.fixture
def command(binary, address):
    return Command(binary, "group", address)


@pytest.fixture
def commands(binary, address):
    return Commands(binary, address)


def test_consume_accepts_what_it_prints_and_leaves_the_rest_untouched(commands, queues):
    queue = queues().put(10)
    as_worker = ["--share-group", queue.name]
    assert commands.output("consume", queue.topic, *as_worker, "--count", 3) == lines(range(3))
    assert queue.starts() == {(queue.topic, 0): 3}
    assert queue.describe_workers().group_state == "Empty"
    worker = queue.worker()
    assert tries(worker.take_only(1)) == [(3, 1)]
    worker.settle({3: ACCEPT})
    done = commands.run("consume", queue.topic, *as_worker, "--until-end", "--stats")
    assert (done.returncode, done.stdout, json.loads(done.stderr)["records"]) == (0, lines(range(4, 10)), 6)
    assert queue.starts() == {(queue.topic, 0): 10}


def test_consume_works_until_a_signal_and_then_leaves_its_group(commands, queues):
    queue = queues()
    with commands.running("consume", queue.topic, "--share-group", queue.name, stdout=PIPE) as consumer:
        for value in (b"first", b"second"):
            queue.put([value])
            assert consumer.stdout.readline() == value + b"\n"
        consumer.terminate()
        assert consumer.wait(TIMEOUT_SECONDS) == 0
    assert (queue.describe_workers().group_state, queue.starts()) == ("Empty", {(queue.topic, 0): 2})


def test_consume_does_not_accept_a_record_that_it_could_not_print(commands, queues):
    queue = queues().put(1)
    with (
        open("/dev/full", "wb") as full,
        commands.running(
            "consume", queue.topic, "--share-group", queue.name, "--count", 1, stdout=full, stderr=PIPE
        ) as consumer,
    ):
        assert consumer.wait(TIMEOUT_SECONDS) != 0
        assert b"No space left" in consumer.stderr.read()
    assert tries(queue.worker().take(1)) == [(0, 2)]


def test_consume_keeps_its_lock_while_its_output_is_blocked(commands, queues):
    def keeps_it():
        # More than a pipe holds.
        queue = queues({LOCK_MS: 1000}).put([bytes(500_000)])
        arguments = ["consume", queue.topic, "--share-group", queue.name, "--count", 1]
        with commands.running(*arguments, stdout=PIPE) as consumer:
            consumer.stdout.read(1)
            time.sleep(1.2)
            assert (len(consumer.stdout.read()), consumer.wait(TIMEOUT_SECONDS)) == (500_000, 0)
        return queue.starts() == {(queue.topic, 0): 1}

    # On a busy machine a renewal may come too late. Without renewals, no attempt can succeed.
    until(keeps_it, "the record to be accepted after its first lock")


def test_consume_refuses_options_that_a_share_group_has_no_use_for(commands):
    for option in (["--group", "g"], ["--partition", 0], ["--from", "latest"]):
        assert "cannot be used with" in commands.refusal("consume", "t", "--share-group", "g", *option)


def test_a_share_group_is_listed_and_described_with_its_counts(command, queues):
    queue = queues(SCHEDULED).put([b"done", b"held", *[Record(b"later", time=now_ms() + HOUR_MS)] * 2])
    worker = queue.worker()
    worker.take(2)
    worker.settle({0: ACCEPT})
    queue.put(3)
    (listed,) = [it for it in command.json("list")["groups"] if it["group"] == queue.name]
    assert (listed["state"], listed["group_protocol"]) == ("Stable", "share")

    report = command.json("describe", queue.name)
    counts = {"lag": 6, "backlog": 3, "in_flight": 1, "waiting": 2, "dead_letters": 0}
    assert report.items() >= counts.items()
    assert report["partitions"][0].pop("lag_seconds") >= 0
    assert report["partitions"] == [
        {"topic": queue.topic, "partition": 0, "start": 1, "problem": None, **counts}
    ]
    assert [member["id"] for member in report["members"]] == [worker.id]
    assert report["configs"] == SCHEDULED | {"share.auto.offset.reset": "earliest"}
    text = command.text("describe", queue.name)
    assert "1 member(s), backlog 3, in flight 1, waiting 2\n" in text
    assert [queue.topic, "0", "1", "3", "1", "2", "0"] in [line.split()[:7] for line in text.splitlines()]
    for arguments in (["reset", queue.name, "--to-latest", "--execute"], ["delete", queue.name]):
        assert "has 1 member(s)" in command.refusal(*arguments)


def test_a_group_is_given_settings_before_it_exists(command, client):
    name, topic = fresh_name(), client.topic()
    command.text(
        "alter", name, "--config", "share.retry.backoff.ms=5", "--config", "share.delivery.count.limit=3"
    )
    command.text("alter", name, "--delete-config", "share.retry.backoff.ms")
    assert "share.delivery.count.limit" in command.refusal(
        "alter", name, "--config", "share.delivery.count.limit=99"
    )
    command.text("reset", name, "--share", "--topic", topic, "--to-earliest", "--execute")
    assert command.json("describe", name)["configs"] == {"share.delivery.count.limit": "3"}


def test_a_share_group_is_created_by_a_reset_and_deleted_by_whole_topics(command, queues, client):
    queue, other = queues(partitions=2).put(5, 0).put(2, 1), client.topic()
    create = ["reset", queue.name, "--share", "--topic", queue.topic, "--topic", other, "--to-latest"]
    assert "add --execute" in command.text(*create)
    assert queue.describe_workers().error_code == Error.GROUP_ID_NOT_FOUND
    command.text(*create, "--execute")
    assert queue.starts() == {(queue.topic, 0): 5, (queue.topic, 1): 2, (other, 0): 0}
    # From here on the command knows the group's kind.
    command.text("reset", queue.name, "--topic", f"{queue.topic}:0", "--to-offset", 4, "--execute")
    worker = queue.worker()
    assert [(job.partition, job.offset) for job in worker.take(1)] == [(0, 4)]
    worker.close()

    assert "only for whole topics" in command.refusal("delete", queue.name, "--topic", f"{queue.topic}:0")
    command.text("delete", queue.name, "--topic", queue.topic)
    assert queue.starts() == {(other, 0): 0}
    assert command.json("delete", queue.name)["offsets_deleted"] == [{"topic": other, "partition": 0}]
    assert queue.describe_workers().error_code == Error.GROUP_ID_NOT_FOUND


def test_a_consumer_group_is_not_taken_for_a_share_group(command, commands, client):
    group, topic = Group(client).ready(), client.topic()
    assert group.commit(topic, 0) == Error.NONE
    assert "not a share group" in command.refusal("reset", group.name, "--share", "--to-latest", "--execute")
    assert "not a share group" in commands.refusal(
        "consume", topic, "--share-group", group.name, "--until-end"
    )
    assert group.offsets() == {(topic, 0): 0}
