"""Records of a size that fills small segments quickly."""

from harness.client import PRESENT_WAIT_MS
from harness.records import Record, batch

VALUE_BYTES = 1000
PER_BATCH = 5


def value(number, size=VALUE_BYTES):
    return (b"%d" % number).ljust(size, b".")


def values(*numbers):
    return [value(number) for number in range(*numbers)]


def fetch(client, topic, offset, **fields):
    """Waits for the bucket."""
    return client.fetch(topic, offset, max_wait_ms=PRESENT_WAIT_MS, **fields)


def remaining(client, topic):
    """The values of a log whose offsets may have gaps."""
    return [record.value for record in client.read_remaining(topic)]


def fill(client, topic, count, partition=0, time=None):
    """Appends records whose values follow from their offsets. Returns the end offset."""
    start = client.end_offset(topic, partition)
    for first in range(start, start + count, PER_BATCH):
        records = [Record(it, time=time) for it in values(first, min(first + PER_BATCH, start + count))]
        assert client.append(topic, batch(records), partition) == first
    return start + count
