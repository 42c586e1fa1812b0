"""confluent-kafka's share consumer, unchanged, gets the whole job queue."""

import pytest
from confluent_kafka import AcknowledgeType, ShareConsumer

from harness import TIMEOUT_SECONDS, now_ms, until
from harness.records import Record
from harness.share import BACKOFF_MS, COPIES_RECORDS, DEAD_LETTER_TOPIC, SCHEDULED, TAKES_DEAD_LETTERS

OUTCOMES = {(b"flaky", 1): AcknowledgeType.RELEASE, (b"garbled", 1): AcknowledgeType.REJECT}


@pytest.mark.ringlane_only
def test_a_stock_share_consumer_gets_retries_scheduled_records_and_dead_letters(queues, address, client):
    graveyard = client.topic(configs=TAKES_DEAD_LETTERS)
    queue = queues(SCHEDULED | COPIES_RECORDS | {BACKOFF_MS: 200, DEAD_LETTER_TOPIC: graveyard})
    settings = {
        "bootstrap.servers": address,
        "group.id": queue.name,
        "share.acknowledgement.mode": "explicit",
    }
    handled = []

    def has_handled(count):
        if messages := consumer.poll(0.1):
            for message in messages:
                assert message.error() is None
                job = message.value(), message.delivery_count()
                handled.append((job, now_ms()))
                consumer.acknowledge(message, OUTCOMES.get(job, AcknowledgeType.ACCEPT))
            assert list(consumer.commit_sync(TIMEOUT_SECONDS).values()) == [None]
        return len(handled) >= count

    with ShareConsumer(settings) as consumer:
        consumer.subscribe([queue.topic])
        queue.put([b"welcome"])
        until(lambda: has_handled(1), "the first job")
        # Only now, or the time to join would hide an early delivery.
        due = now_ms() + 400
        queue.put([Record(b"reminder", time=due), b"flaky", b"garbled"], codec="lz4")
        until(lambda: has_handled(5), "every job")
    expected = [(b"flaky", 1), (b"flaky", 2), (b"garbled", 1), (b"reminder", 1), (b"welcome", 1)]
    assert sorted(job for job, _ in handled) == expected
    times = dict(handled)
    assert times[b"reminder", 1] >= due
    assert times[b"flaky", 2] >= times[b"flaky", 1] + 200
    queue.await_start(4)
    assert client.read_values(graveyard) == [b"garbled"]
    assert queue.describe_workers().group_state == "Empty"
