"""Beyond Kafka: a pause before a released record comes back, and delivery no earlier than a timestamp."""

import pytest

from harness import fresh_name, now_ms, until
from harness.client import FOR_EVER_MS, MIB
from harness.errors import Error
from harness.groups import coordinator
from harness.records import Record, batch
from harness.share import (
    ACCEPT,
    BACKOFF_MS,
    HOUR_MS,
    PROMPT_SHARES,
    RELEASE,
    SCHEDULED,
    Queue,
    ShareGroup,
    tries,
)

pytestmark = pytest.mark.ringlane_only


def pause_after_release(worker):
    released_ms = now_ms()
    worker.settle({0: RELEASE})
    # Only the broker's own timer can end this fetch.
    (job,) = worker.fetch(max_wait_ms=FOR_EVER_MS)
    return job.received_ms - released_ms


def test_the_pause_before_a_retry_doubles_with_each_delivery(queues):
    worker = queues({BACKOFF_MS: 100}).put(1).worker()
    worker.take(1)
    for least_ms in (100, 200, 400):
        assert pause_after_release(worker) >= least_ms


def test_the_pause_is_cut_to_its_maximum(queues):
    worker = queues({BACKOFF_MS: HOUR_MS, "share.retry.backoff.max.ms": 100}).put(1).worker()
    worker.take(1)
    assert pause_after_release(worker) >= 100


def test_a_record_in_its_pause_holds_up_nothing_behind_it(queues):
    queue = queues({BACKOFF_MS: HOUR_MS}).put(1)
    worker = queue.worker()
    worker.take(1)
    worker.settle({0: RELEASE})
    queue.put(1)
    assert tries(worker.take(1)) == [(1, 1)]
    queue.await_backlog(lag=2, in_flight=1, waiting=1)


@pytest.mark.parametrize("codec", ["none", "lz4"])
def test_no_record_of_a_batch_comes_before_its_own_timestamp(queues, codec):
    queue = queues(SCHEDULED)
    worker, now = queue.worker(), now_ms()
    due = [now + HOUR_MS, now + 400, now - HOUR_MS, now + 200, now]
    queue.put([Record(b"job", time=time) for time in due], codec=codec)
    jobs = []
    while len(jobs) < 4:
        jobs += worker.fetch(max_wait_ms=FOR_EVER_MS)
    assert tries(jobs) == [(1, 1), (2, 1), (3, 1), (4, 1)]
    assert [job for job in jobs if job.received_ms < due[job.offset]] == []


def test_more_scheduled_records_than_a_partition_has_locks_hold_up_nothing_behind_them(queues):
    later = now_ms() + HOUR_MS
    queue = queues(SCHEDULED).put([Record(b"later", time=later + at) for at in range(3000)]).put([b"now"])
    worker = queue.worker()
    assert [job.value for job in worker.take(1)] == [b"now"]
    worker.settle({3000: ACCEPT})
    queue.await_backlog(lag=3000, in_flight=0, waiting=3000)


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_records_that_fall_due_among_many_that_wait_come_whole_and_not_early(queues, codec):
    first_ms, due = now_ms() + 2000, range(7, 3000, 300)
    records = [Record(b"later", time=first_ms + HOUR_MS // 2 + at) for at in range(3000)]
    for at in due:
        records[at] = Record(
            b"job %d" % at, key=b"key", headers=[(b"n", b"%d" % at)], time=first_ms - at // 30
        )
    worker = queues(SCHEDULED).put(records, codec=codec).worker()
    jobs = sorted(worker.take(len(due)), key=lambda job: job.offset)
    assert [(job.offset, job.value) for job in jobs] == [(at, b"job %d" % at) for at in due]
    assert [job.headers for job in jobs] == [[(b"n", b"%d" % at)] for at in due]
    assert [job for job in jobs if job.received_ms < records[job.offset].time] == []


def test_a_timestamp_means_nothing_to_a_group_that_does_not_schedule(queues):
    worker = queues().put([Record(b"job", time=now_ms() + HOUR_MS)]).worker()
    assert tries(worker.take(1)) == [(0, 1)]


def test_schedules_and_pauses_survive_a_kill(brokers):
    broker = brokers(settings=PROMPT_SHARES).start()
    queue = Queue(broker.client, SCHEDULED | {BACKOFF_MS: HOUR_MS})
    worker, soon = queue.worker(), now_ms() + 1500
    queue.put([Record(b"paused"), Record(b"far", time=soon + HOUR_MS), Record(b"soon", time=soon)])
    worker.take_only(1)
    worker.settle({0: RELEASE})
    worker = queue.restart(broker).worker()
    (job,) = worker.take(1)
    assert (job.value, job.deliveries) == (b"soon", 1)
    assert job.received_ms >= soon
    assert worker.fetch() == []
    queue.await_backlog(lag=3, in_flight=1, waiting=2)


def await_retention_pass(client):
    """Waits until retention has emptied other logs twice, so that a whole pass began after the call."""
    witness = client.topic(4, {"retention.ms": 1})
    for end in (1, 2):
        for index in range(4):
            client.append(witness, batch([b"old"]), index)
        until(lambda end=end: all(client.start_offset(witness, at) == end for at in range(4)), "retention")


def test_retention_keeps_a_scheduled_record_that_no_worker_has_seen_yet(queues, client):
    queue = queues(SCHEDULED, topic_configs={"segment.bytes": MIB})
    queue.worker()
    for time in (now_ms(), now_ms() + HOUR_MS, now_ms(), now_ms()):
        queue.put([Record(bytes(600_000), time=time)])
    client.configure(queue.topic, {"retention.bytes": 1})
    until(lambda: client.start_offset(queue.topic) > 0, "the segment before it to go")
    await_retention_pass(client)
    assert client.start_offset(queue.topic) == 1


def test_retention_keeps_a_record_that_has_waited_until_it_is_finished(queues, client):
    queue = queues(SCHEDULED)
    worker, due = queue.worker(), now_ms() + 300
    queue.put([Record(b"scheduled", time=due), Record(b"now")])
    worker.take_only(1)
    client.configure(queue.topic, {"retention.ms": 1})
    until(lambda: now_ms() > due + 1, "the record to be due, and older than the retention")
    await_retention_pass(client)
    assert client.start_offset(queue.topic) == 0
    worker.take(1)
    worker.settle({0: ACCEPT, 1: ACCEPT})
    until(lambda: client.start_offset(queue.topic) == 2, "retention to go on")


def test_retention_waits_for_a_coordinator_that_may_have_new_holds(cluster):
    name, pause = fresh_name(), "retention waits for the leader of"
    settings = {"offsets.topic.replication.factor": 1, "log.retention.check.interval.ms": 50}
    cluster.form(settings=PROMPT_SHARES | settings).await_level()
    home = coordinator(cluster, name)
    leader = cluster.others(home)[0]
    group, topic = ShareGroup(home.client(), name).ready(), cluster.topic([leader])
    group.configure(SCHEDULED)
    witness = cluster.topic([leader], configs={"retention.ms": 1})
    cluster.append(witness, [b"old"])
    until(lambda: leader.client().start_offset(witness) == 1, "a pass that has asked the coordinator")
    cluster.append(topic, [b"job"])
    pauses = leader.log.count(pause)
    # The group takes its position, and its coordinator goes, between two passes of the leader.
    with cluster.pausing(leader):
        assert group.alter(topic, {0: 0}).error_code == Error.NONE
        home.kill()
    cluster.controller()
    client = cluster.leader(topic).client()
    client.configure(topic, {"retention.ms": 1})
    until(lambda: leader.log.count(pause) > pauses or client.start_offset(topic) > 0, "a pass")
    assert client.start_offset(topic) == 0

    cluster.append(witness, [b"old"])
    home.start()
    until(lambda: client.start_offset(witness) == 2, "retention to go on")
    assert client.start_offset(topic) == 0
