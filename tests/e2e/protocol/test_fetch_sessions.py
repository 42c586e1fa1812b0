"""Incremental fetch sessions: the broker remembers the partitions, and both sides send only changes."""

import pytest

from harness.client import FOR_EVER_MS, fetch_request, fetched
from harness.errors import Error
from harness.records import batch, values

OPEN, CLOSE = 0, -1


class Session:
    """A session on partitions 0 to 2 of a new topic that has four."""

    def __init__(self, client, version):
        self.client, self.version = client, version
        self.topic = client.topic(4)
        self.topic_id = client.describe(self.topic).topic_id
        self.id, self.epoch = 0, OPEN
        response = self.call([(0, 0), (1, 0), (2, 0)])
        assert response.error_code == Error.NONE
        assert [each.partition_index for each in fetched(response)] == [0, 1, 2]
        assert response.session_id != 0
        self.id = response.session_id

    def send(self, positions=(), forget=(), **fields):
        forgotten = [{"topic": self.topic, "topic_id": self.topic_id, "partitions": forget}] if forget else []
        fields = {
            "session_id": self.id,
            "session_epoch": self.epoch,
            "forgotten_topics_data": forgotten,
        } | fields
        topic_id = self.topic_id if self.version >= 13 else None
        self.client.send(
            "Fetch", fetch_request(self.topic, positions, topic_id=topic_id, **fields), self.version
        )

    def receive(self):
        response = self.client.receive()
        self.epoch += response.error_code == Error.NONE
        return response

    def call(self, *arguments, **fields):
        self.send(*arguments, **fields)
        return self.receive()

    def changes(self, *arguments, **fields):
        response = self.call(*arguments, **fields)
        assert (response.error_code, response.session_id) == (Error.NONE, self.id)
        return {each.partition_index: values(each.records) for each in fetched(response)}

    def append(self, partition, value):
        self.client.append(self.topic, batch([value]), partition)


@pytest.fixture(params=[7, 12, 13], ids=lambda version: f"v{version}")
def session(request, client):
    return Session(client, request.param)


def test_only_changed_partitions_are_returned(session):
    assert session.changes() == {}
    session.append(1, b"a")
    assert session.changes() == {1: [b"a"]}
    assert session.changes() == {1: [b"a"]}, "only the client moves its position"
    assert session.changes([(1, 1)]) == {}


def test_added_partition_is_returned_once_and_then_watched(session):
    assert session.changes([(3, 0)]) == {3: []}
    assert session.changes() == {}
    session.append(3, b"a")
    assert session.changes() == {3: [b"a"]}


def test_forgotten_partition_is_no_longer_returned(session):
    session.append(0, b"a")
    session.append(1, b"b")
    assert session.changes(forget=[0]) == {1: [b"b"]}
    assert session.changes([(1, 1)]) == {}


def test_error_is_returned_every_time(session):
    for positions in ([(2, 50)], []):
        errors = {each.partition_index: each.error_code for each in fetched(session.call(positions))}
        assert errors == {2: Error.OFFSET_OUT_OF_RANGE}


def test_waiting_fetch_is_woken_by_a_partition_that_it_did_not_name(session, other):
    session.send(max_wait_ms=FOR_EVER_MS)
    other.append(session.topic, batch([b"wake"]), 2)
    assert [(each.partition_index, values(each.records)) for each in fetched(session.receive())] == [
        (2, [b"wake"])
    ]


def test_wrong_epoch_is_refused_and_the_session_goes_on(session):
    session.changes()
    for epoch in (session.epoch - 1, session.epoch + 1):
        response = session.call(session_epoch=epoch)
        assert (response.error_code, response.responses) == (Error.INVALID_FETCH_SESSION_EPOCH, [])
    assert session.changes() == {}


def test_unknown_session_is_refused(session):
    response = session.call(session_id=session.id ^ 0x2AAA_AAAA)
    assert (response.error_code, response.responses) == (Error.FETCH_SESSION_ID_NOT_FOUND, [])


def test_closed_session_is_gone(session):
    response = session.call([(0, 0)], session_epoch=CLOSE)
    assert (response.error_code, response.session_id, len(fetched(response))) == (Error.NONE, 0, 1)
    assert session.call(session_epoch=1).error_code == Error.FETCH_SESSION_ID_NOT_FOUND


def test_partitions_take_turns_under_a_small_max_bytes(session):
    for partition in range(3):
        for _ in range(6):
            session.append(partition, b"x" * 1000)
    offsets, moved, turns = [0, 0, 0], [], []
    for _ in range(6):
        (served,) = [partition for partition, got in session.changes(moved, max_bytes=1500).items() if got]
        offsets[served] += 1
        moved = [(served, offsets[served])]
        turns.append(served)
    assert sorted(turns[:3]) == sorted(turns[3:]) == [0, 1, 2]
