"""Looking offsets up by time."""

import random

import pytest

from harness import now_ms
from harness.client import EARLIEST, EARLIEST_LOCAL, LATEST, MAX_TIMESTAMP, MIB
from harness.errors import Error
from harness.records import CODECS, Record, batch

START = now_ms() - 600_000


def look_up(client, topic, time):
    response = client.offset_at(topic, time)
    assert response.error_code == Error.NONE
    return response.offset, response.timestamp


def stamped(*steps):
    return [Record(b"v", time=START + step) for step in steps]


def write_segments(client):
    """A topic of several segments whose times mostly rise, and the time of each record."""
    topic, source = client.topic(configs={"segment.bytes": MIB}), random.Random(7)
    times = [START + 10 * n + source.randrange(-200, 200) for n in range(450)]
    times[300] = START + 10_000
    for at in range(0, len(times), 3):
        records = [Record(source.randbytes(8000), time=time) for time in times[at : at + 3]]
        client.append(topic, batch(records, source.choice(list(CODECS))))
    return topic, times


def assert_lookups_match_a_scan(client, topic, times):
    for wanted in [0, *times[::9], *(time + 1 for time in times[::11]), max(times), max(times) + 1]:
        expected = next(((offset, time) for offset, time in enumerate(times) if time >= wanted), (-1, -1))
        assert look_up(client, topic, wanted) == expected
    assert look_up(client, topic, MAX_TIMESTAMP) == (times.index(max(times)), max(times))
    assert look_up(client, topic, LATEST) == (len(times), -1)


def test_empty_partition_has_ends_but_no_times(client):
    topic = client.topic()
    assert [look_up(client, topic, end) for end in (EARLIEST, EARLIEST_LOCAL, LATEST)] == [(0, -1)] * 3
    assert [look_up(client, topic, time) for time in (0, MAX_TIMESTAMP)] == [(-1, -1)] * 2


@pytest.mark.parametrize("codec", CODECS)
def test_time_lookup_finds_the_record_not_the_batch(client, codec):
    topic = client.topic()
    client.append(topic, batch(stamped(0, 10, 20, 30), codec))
    assert look_up(client, topic, START + 15) == (2, START + 20)
    assert look_up(client, topic, START + 31) == (-1, -1)


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_max_timestamp_finds_the_first_record_with_the_highest_time(client, codec):
    topic = client.topic()
    for steps in [(0, 5), (10, 90, 90, 20), (90, 30)]:
        client.append(topic, batch(stamped(*steps), codec))
    assert look_up(client, topic, MAX_TIMESTAMP) == (3, START + 90)
    assert look_up(client, topic, EARLIEST_LOCAL) == (0, -1)


def test_time_lookups_cross_segments(client):
    assert_lookups_match_a_scan(client, *write_segments(client))


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_time_lookups_survive_a_restart(broker, how):
    topic, times = write_segments(broker.client())
    assert_lookups_match_a_scan(broker.restart(how), topic, times)
