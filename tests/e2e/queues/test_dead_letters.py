"""Records that are rejected or out of tries go to a dead-letter topic (KIP-1191), or wait until they can."""

import pytest

from harness import fresh_name, until
from harness.commands import Command
from harness.records import Record
from harness.share import (
    ACCEPT,
    COPIES_RECORDS,
    DEAD_LETTER_TOPIC,
    DELIVERY_LIMIT,
    PROMPT_SHARES,
    REJECT,
    RELEASE,
    TAKES_DEAD_LETTERS,
    Queue,
    tries,
)

# Kafka 4.2 has no dead letters.
pytestmark = pytest.mark.ringlane_only
PREFIX = b"__dlq.errors."


def origin(letter):
    return {
        name.removeprefix(PREFIX).decode(): value.decode()
        for name, value in letter.headers
        if name.startswith(PREFIX)
    }


def test_a_dead_letter_says_where_its_record_is_and_why_it_failed(queues, client):
    graveyard = client.topic(configs=TAKES_DEAD_LETTERS)
    queue = queues({DEAD_LETTER_TOPIC: graveyard, DELIVERY_LIMIT: 2}, partitions=2)
    worker = queue.put([Record(b"value", b"key", headers=[(b"own", b"header")])] * 3, 1).worker()
    worker.take(3)
    worker.settle({0: ACCEPT, 1: REJECT, 2: RELEASE}, 1)
    assert tries(worker.take(1)) == [(2, 2)]
    worker.settle({2: RELEASE}, 1)
    until(lambda: queue.starts()[queue.topic, 1] == 3, "the records to be finished")

    # No wait: a record counts as finished only once its dead letter is there.
    letters = client.read(graveyard)
    assert [(it.key, it.value, len(it.headers)) for it in letters] == [(None, None, 6)] * 2
    common = {"topic": queue.topic, "partition": "1", "group": queue.name}
    assert [origin(it) for it in letters] == [
        common | {"offset": "1", "delivery.count": "1", "message": "A worker rejected the record."},
        common | {"offset": "2", "delivery.count": "2", "message": "The record reached the delivery limit."},
    ]


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_a_dead_letter_can_be_a_copy_of_its_record(queues, client, codec):
    graveyard = client.topic(configs=TAKES_DEAD_LETTERS)
    records = [
        Record(b"good"),
        Record(b"bad", b"key", headers=[(b"own", b"header")]),
        Record(None, b"tombstone"),
    ]
    queue = queues({DEAD_LETTER_TOPIC: graveyard} | COPIES_RECORDS).put(records, codec=codec)
    worker = queue.worker()
    worker.take(3)
    worker.settle({0: ACCEPT, 1: REJECT, 2: REJECT})
    queue.await_start(3)
    assert [(it.key, it.value, it.headers[:-6], origin(it)["offset"]) for it in client.read(graveyard)] == [
        (b"key", b"bad", [(b"own", b"header")], "1"),
        (b"tombstone", None, [], "2"),
    ]


def test_a_dead_letter_that_is_queued_again_and_fails_again_has_each_header_once(queues, client):
    graveyard = client.topic(configs=TAKES_DEAD_LETTERS)
    queue = queues({DEAD_LETTER_TOPIC: graveyard} | COPIES_RECORDS)
    worker, record = queue.worker(), Record(b"bad", headers=[(b"own", b"header")])
    for offset in range(2):
        queue.put([record])
        worker.take(1)
        worker.settle({offset: REJECT})
        queue.await_start(offset + 1)
        record = client.read(graveyard)[-1]
        assert (len(record.headers), record.headers[0], origin(record)["offset"]) == (
            7,
            (b"own", b"header"),
            str(offset),
        )


def test_a_dead_letter_waits_for_its_topic_through_a_kill_and_the_cause_is_shown(brokers):
    broker, graveyard = brokers(settings=PROMPT_SHARES).start(), fresh_name()
    queue = Queue(broker.client, {DEAD_LETTER_TOPIC: graveyard} | COPIES_RECORDS).put([b"bad"])
    command, worker = Command(broker.binary, "group", broker.address), queue.worker()
    worker.take(1)
    worker.settle({0: REJECT})

    def await_cause(cause):
        problem = f"dead letters are waiting, since the topic {graveyard} {cause}"
        queue.await_backlog(dead_letters=1, problem=problem)
        until(lambda: problem in broker.log, "the cause in the log")
        described = command.run("describe", queue.name)
        assert described.returncode == 1
        assert f"problem in {queue.topic}-0: {problem}" in described.stdout
        assert queue.starts() == {(queue.topic, 0): 0}

    await_cause("does not exist")
    # It holds up nothing behind it.
    assert tries(queue.put([b"good"]).worker().take(1)) == [(1, 1)]

    # No worker fetches from here on, so the broker has to resume by itself.
    queue.restart(broker).client.topic(name=graveyard)
    await_cause("lacks errors.deadletterqueue.group.enable=true")
    assert queue.client.read(graveyard) == []
    queue.client.configure(graveyard, TAKES_DEAD_LETTERS)
    queue.await_backlog(dead_letters=0, problem=None)
    assert queue.client.read_values(graveyard) == [b"bad"]
    assert command.json("describe", queue.name)["partitions"][0]["start"] == 1


@pytest.mark.parametrize("part", ["key", "value"])
def test_a_dead_letter_waits_while_its_topic_checks_schemas(queues, client, part):
    setting = f"confluent.{part}.schema.validation"
    graveyard = client.topic(configs=TAKES_DEAD_LETTERS | {setting: "true"})
    queue = queues({DEAD_LETTER_TOPIC: graveyard} | COPIES_RECORDS).put([Record(b"bad", b"key")])
    worker = queue.worker()
    worker.take(1)
    worker.settle({0: REJECT})
    cause = f"the topic {graveyard} checks schemas, which they need not have"
    queue.await_backlog(dead_letters=1, problem=f"dead letters are waiting, since {cause}")
    assert client.read(graveyard) == []
    client.configure(graveyard, TAKES_DEAD_LETTERS | {setting: "false"})
    queue.await_start(1)
    assert client.read_values(graveyard) == [b"bad"]
