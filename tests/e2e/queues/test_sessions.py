"""Share sessions and membership: their epochs, their ends and their limits."""

import pytest

from harness import until
from harness.client import fetched
from harness.errors import Error
from harness.groups import ConsumerMember, Group, Member
from harness.share import ACCEPT, CLOSING, OPENING, PROMPT_SHARES, Queue, ShareGroup, Worker, tries


def test_each_request_needs_the_next_epoch_of_an_open_session(queues):
    worker = queues().put(1).worker()
    assert worker.ask(share_session_epoch=1).error_code == Error.SHARE_SESSION_NOT_FOUND
    assert worker.acknowledge({0: ACCEPT}) == Error.INVALID_SHARE_SESSION_EPOCH
    assert worker.ask({0: ACCEPT}).error_code == Error.INVALID_REQUEST
    worker.take(1)
    assert worker.fetch() == []
    for wrong in (worker.session_epoch - 1, worker.session_epoch + 1):
        assert worker.ask(share_session_epoch=wrong).error_code == Error.INVALID_SHARE_SESSION_EPOCH
        assert worker.acknowledge({0: ACCEPT}, share_session_epoch=wrong) == Error.INVALID_SHARE_SESSION_EPOCH
    worker.settle({0: ACCEPT})
    assert worker.fetch(share_session_epoch=OPENING) == []
    assert worker.fetch(share_session_epoch=CLOSING) == []
    assert worker.ask(share_session_epoch=2).error_code == Error.SHARE_SESSION_NOT_FOUND


def test_a_session_remembers_its_partitions_until_they_are_forgotten(queues):
    queue = queues(partitions=2)
    worker = queue.worker()
    assert worker.fetch() == []
    queue.put(1, 0)
    assert [job.partition for job in worker.take(1, topics=[])] == [0]
    forgotten = [{"topic_id": worker.topic_id, "partitions": [0]}]
    assert worker.fetch(topics=[], forgotten_topics_data=forgotten) == []
    queue.put(1, 0).put(1, 1)
    assert [job.partition for job in worker.take(1, topics=[])] == [1]
    assert worker.fetch(topics=[]) == []
    assert [(job.partition, job.offset) for job in worker.take(1)] == [(0, 1)]


@pytest.mark.parametrize("end", ["closed", "disconnected"])
def test_the_end_of_a_session_releases_what_was_not_acknowledged(queues, end):
    # The locks outlast the wait for the records, so no time-out can pass for a release.
    queue = queues({"share.record.lock.duration.ms": 60_000}).put(2)
    leaving, staying = queue.worker(), queue.worker()
    leaving.take(2)
    if end == "closed":
        assert leaving.acknowledge({0: ACCEPT}, share_session_epoch=CLOSING) == Error.NONE
    else:
        leaving.settle({0: ACCEPT})
        leaving.client.socket.close()
    assert tries(staying.take(1)) == [(1, 2)]


def test_the_partitions_of_a_silent_member_go_to_the_others(queues):
    queue = queues(partitions=2)
    silent, staying = queue.worker(), queue.worker()
    assert len(staying.partitions) == 1
    queue.configure({"share.session.timeout.ms": 300})
    assert silent.heartbeat().error_code == Error.NONE
    # It joins each time, since on a busy machine its own session may have timed out too.
    until(lambda: staying.join().partitions == [0, 1], "the other partition")
    assert silent.heartbeat().error_code == Error.UNKNOWN_MEMBER_ID


def test_a_node_has_only_so_many_sessions_and_a_group_only_so_many_members(brokers):
    limits = {"group.share.max.share.sessions": 2, "group.share.max.size": 3}
    queue = Queue(brokers(settings=PROMPT_SHARES | limits).start().client)
    first, second, third = (queue.worker() for _ in range(3))
    assert Worker(queue, queue.topic).try_join().error_code == Error.GROUP_MAX_SIZE_REACHED
    assert first.fetch() == second.fetch() == []
    queue.put(1)
    refused = third.ask()
    assert (refused.error_code, fetched(refused)) == (Error.SHARE_SESSION_LIMIT_REACHED, [])
    assert "group.share.max.share.sessions" in refused.error_message

    first.close()
    assert tries(third.take(1)) == [(0, 1)]
    fourth = queue.worker()
    assert fourth.ask().error_code == Error.SHARE_SESSION_LIMIT_REACHED
    second.client.socket.close()
    until(lambda: fourth.ask().error_code == Error.NONE, "the session to end with its connection")


def test_an_id_belongs_to_one_kind_of_group(queues, client):
    queue, classic = queues(), Group(client).ready()
    queue.worker()
    Member(classic).join_and_sync()
    assert (
        Worker(ShareGroup(client, classic.name), queue.topic).try_join().error_code
        == Error.GROUP_ID_NOT_FOUND
    )
    assert ConsumerMember(queue, queue.topic).try_join().error_code == Error.GROUP_ID_NOT_FOUND
    assert Member(queue).join().error_code == Error.INCONSISTENT_GROUP_PROTOCOL
    assert queue.commit(queue.topic, 1) == Error.GROUP_ID_NOT_FOUND
    assert len(queue.describe_workers().members) == len(classic.describe().members) == 1
