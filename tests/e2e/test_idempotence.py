"""Producer sequences. Current clients turn idempotence on by default."""

from types import SimpleNamespace

import pytest

from harness.client import produce_request, produced
from harness.errors import Error
from harness.records import batch


@pytest.fixture
def topic(client):
    return client.topic(2)


@pytest.fixture
def write(client, topic):
    """Writes two records as one producer, and gives the error and the base offset."""
    producer_id = client.producer().producer_id

    def write(sequence, epoch=0, partition=0):
        producer = SimpleNamespace(producer_id=producer_id, producer_epoch=epoch)
        reply = client.produce(topic, batch([b"a", b"b"], producer=producer, sequence=sequence), partition)
        return reply.error_code, reply.base_offset

    return write


def test_retry_of_any_of_the_last_five_batches_returns_its_first_offset(client, topic, write):
    for sequence in range(0, 12, 2):
        assert write(sequence) == (Error.NONE, sequence)
    for sequence in range(2, 12, 2):
        assert write(sequence) == (Error.NONE, sequence)
    assert write(0) == (Error.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert client.end_offset(topic) == 12


def test_gap_and_overlap_are_refused_and_the_sequence_goes_on(write):
    assert write(0) == (Error.NONE, 0)
    assert write(3) == (Error.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert write(1) == (Error.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert write(2) == (Error.NONE, 2)


def test_new_epoch_starts_at_zero_and_fences_the_old_one(write):
    assert write(0) == (Error.NONE, 0)
    assert write(2, epoch=1) == (Error.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert write(0, epoch=1) == (Error.NONE, 2)
    assert write(2) == (Error.INVALID_PRODUCER_EPOCH, -1)


def test_each_partition_has_its_own_sequence(write):
    assert write(0) == (Error.NONE, 0)
    assert write(0, partition=1) == (Error.NONE, 0)
    assert write(2, partition=1) == (Error.NONE, 2)
    assert write(2) == (Error.NONE, 2)


@pytest.mark.parametrize(("first", "second"), [(2**31 - 2, 0), (2**31 - 1, 1)], ids=["between", "inside"])
def test_sequence_wraps_to_zero_between_and_inside_batches(write, first, second):
    assert write(first) == (Error.NONE, 0)
    assert write(second) == (Error.NONE, 2)
    assert write(first) == (Error.NONE, 0)


def test_retry_of_a_batch_still_being_written_waits_for_that_write(client, other, topic):
    producer = client.producer()
    for n in range(30):
        request = produce_request(topic, {0: batch([bytes(100_000)], producer=producer, sequence=n)})
        client.send("Produce", request)
        (retry,) = produced(other.call("Produce", request))
        assert other.end_offset(topic) == n + 1, "acknowledged before it was readable"
        (first,) = produced(client.receive())
        assert [(each.error_code, each.base_offset) for each in (first, retry)] == [(Error.NONE, n)] * 2
