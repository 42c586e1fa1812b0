"""Which records a worker gets, and what each acknowledgement does with them."""

import time

import pytest

from harness import now_ms, until
from harness.client import FOR_EVER_MS, fetched
from harness.errors import Error
from harness.records import CODECS, Record
from harness.share import ACCEPT, DELIVERY_LIMIT, HOUR_MS, LOCK_MS, REJECT, RELEASE, RENEW, tries
from harness.transactions import Producer


def test_only_a_released_record_comes_back(queues):
    queue = queues().put([b"accepted", b"released", b"rejected", b"held"])
    first, second = queue.worker(), queue.worker()
    assert tries(first.take(4)) == [(0, 1), (1, 1), (2, 1), (3, 1)]
    assert second.fetch() == []
    first.settle({0: ACCEPT, 1: RELEASE, 2: REJECT})
    assert [(job.value, job.deliveries) for job in second.take(1)] == [(b"released", 2)]
    queue.await_start(1)
    # A fetch can carry acknowledgements too.
    assert second.fetch({1: ACCEPT}) == first.fetch({3: ACCEPT}) == []
    queue.await_start(4)


def test_a_waiting_fetch_gets_a_new_record_and_a_released_one(queues):
    queue = queues().put(1)
    first, second = queue.worker(), queue.worker()
    first.take(1)
    for cause, expected in [(lambda: queue.put(1), (1, 1)), (lambda: first.settle({0: RELEASE}), (0, 2))]:
        second.send_fetch(max_wait_ms=FOR_EVER_MS)
        assert first.heartbeat().error_code == Error.NONE
        assert not second.client.has_response()
        cause()
        assert tries(second.jobs_in(second.receive())) == [expected]


def test_acknowledgements_with_one_that_is_wrong_change_nothing(queues):
    queue = queues().put(3)
    first, second = queue.worker(), queue.worker()
    first.take_only(2)
    second.take(1)
    assert first.acknowledge({0: RELEASE, 2: RELEASE}) == Error.INVALID_RECORD_STATE
    assert first.acknowledge({0: RELEASE, 9: ACCEPT}) == Error.INVALID_REQUEST
    assert first.acknowledge({0: RELEASE, 1: 9}) == Error.INVALID_REQUEST
    assert first.acknowledge({0: RELEASE, 1: RENEW}, is_renew_ack=False) == Error.INVALID_REQUEST
    assert second.fetch() == []
    first.settle({0: ACCEPT, 1: ACCEPT})
    queue.await_start(2)


def test_a_record_whose_lock_times_out_goes_to_another_worker(queues):
    queue = queues({LOCK_MS: 1000}).put(1)
    slow, other, began_ms = queue.worker(), queue.worker(), now_ms()
    slow.take(1)
    (job,) = other.take(1)
    assert job.deliveries == 2
    assert job.received_ms >= began_ms + 1000
    assert slow.acknowledge({0: ACCEPT}) == slow.acknowledge({0: RENEW}) == Error.INVALID_RECORD_STATE


def test_a_renewal_starts_the_lock_anew_and_is_no_delivery(queues):
    queue = queues({LOCK_MS: 1000, DELIVERY_LIMIT: 10}).put(1)
    worker = queue.worker()

    def renew():
        began_ms, (job,) = now_ms(), worker.take(1)
        time.sleep(0.3)
        renewed_ms, code = now_ms(), worker.acknowledge({0: RENEW})
        # On a busy machine the lock may have ended first.
        assert code == Error.NONE or now_ms() >= began_ms + 1000
        return code == Error.NONE and (job, renewed_ms)

    held, renewed_ms = until(renew, "a renewal in time")
    (again,) = queue.worker().take(1)
    assert again.received_ms >= renewed_ms + 1000
    assert again.deliveries == held.deliveries + 1


def test_a_fetch_that_renews_asks_for_no_records(queues):
    queue = queues().put(2)
    worker = queue.worker()
    worker.take_only(1)
    assert worker.ask({0: RENEW}).error_code == Error.INVALID_REQUEST
    assert worker.fetch({0: RENEW}, max_wait_ms=0, min_bytes=0, max_bytes=0, max_records=0) == []
    assert tries(queue.worker().take(1)) == [(1, 1)]
    worker.settle({0: ACCEPT})


@pytest.mark.parametrize(("configs", "limit"), [({}, 5), ({DELIVERY_LIMIT: 2}, 2)], ids=["default", "own"])
def test_a_record_is_given_up_at_the_delivery_limit(queues, configs, limit):
    queue = queues(configs).put(1)
    worker = queue.worker()
    for count in range(1, limit + 1):
        assert tries(worker.take(1)) == [(0, count)]
        worker.settle({0: RELEASE})
    queue.put(1).await_start(1)
    assert tries(worker.take(1)) == [(1, 1)]


@pytest.mark.ringlane_only
def test_a_record_on_its_last_try_travels_alone(queues):
    worker = queues({DELIVERY_LIMIT: 2}).put(3).worker()
    worker.settle({job.offset: RELEASE for job in worker.take(3)})
    assert [tries(worker.take(1)) for _ in range(3)] == [[(0, 2)], [(1, 2)], [(2, 2)]]


def test_only_a_strict_limit_stops_short_of_the_end_of_a_batch(queues):
    worker = queues().put(4).put(4).worker()
    assert [job.offset for job in worker.take(4, max_records=3)] == [0, 1, 2, 3]
    assert [job.offset for job in worker.take_only(3)] == [4, 5, 6]
    assert [job.offset for job in worker.take(1)] == [7]


def test_a_strict_limit_counts_all_partitions_together(queues):
    worker = queues(partitions=3).put(2, 0).put(2, 1).put(2, 2).worker()
    jobs = []

    def has_all():
        got = worker.fetch(max_records=3, share_acquire_mode=1)
        assert len(got) <= 3
        jobs.extend((job.partition, job.offset) for job in got)
        return len(jobs) >= 6

    until(has_all, "every record")
    assert sorted(jobs) == [(partition, offset) for partition in range(3) for offset in range(2)]


def test_a_full_partition_does_not_starve_another(queues):
    worker, served = queues(partitions=2).put(100, 0).put(100, 1).worker(), []
    # Acknowledgements use up epochs too, which must not decide whose turn it is.
    while len(set(served)) < 2:
        assert len(served) < 100
        (job,) = worker.take_only(1)
        worker.settle({job.offset: ACCEPT}, job.partition)
        served.append(job.partition)


def test_a_fetch_for_no_bytes_acquires_nothing_and_one_for_too_few_gets_a_batch(queues):
    worker = queues().put(1).put(1).put(1).worker()
    assert tries(worker.take(1, max_bytes=1)) == [(0, 1)]
    assert worker.fetch(max_bytes=0) == []
    assert tries(worker.take(2)) == [(1, 1), (2, 1)]


def test_workers_hold_no_more_of_a_partition_than_it_has_locks(queues):
    queue = queues().put(2010)
    first, second = queue.worker(), queue.worker()
    first.take(2000)
    assert second.fetch() == []
    # Offset 0 is still held, and does not keep the window from moving on.
    first.settle({5: ACCEPT, 6: ACCEPT})
    assert tries(second.take(2)) == [(2000, 1), (2001, 1)]


def test_a_compressed_batch_is_shared_among_workers_record_by_record(queues):
    queue = queues()
    first, second = queue.worker(), queue.worker()
    for codec in CODECS:
        values = [f"{codec} {at}".encode() for at in range(5)]
        queue.put(values, codec=codec)
        head, tail = first.take_only(2), second.take(3)
        assert [job.value for job in head + tail] == values
        first.settle({job.offset: ACCEPT for job in head})
        second.settle({tail[0].offset: ACCEPT, tail[1].offset: RELEASE, tail[2].offset: ACCEPT})
        (again,) = first.take(1)
        assert (again.value, again.deliveries) == (values[3], 2)
        first.settle({again.offset: ACCEPT})
    queue.await_start(5 * len(CODECS))


def test_more_workers_than_partitions_all_get_work_and_no_record_twice(queues):
    queue = queues(partitions=2).put(6, 0).put(6, 1)
    workers = [queue.worker() for _ in range(6)]
    assert [worker.heartbeat().error_code for worker in workers] == [Error.NONE] * 6
    assert sorted(worker.partitions for worker in workers) == [[0]] * 3 + [[1]] * 3
    jobs = [(job.partition, job.offset) for worker in workers for job in worker.take_only(2)]
    assert sorted(jobs) == [(partition, offset) for partition in range(2) for offset in range(6)]


@pytest.mark.parametrize(
    ("level", "while_open", "afterwards"),
    [
        ("read_uncommitted", [b"aborted", b"committed", b"open", b"plain"], []),
        ("read_committed", [b"committed"], [b"open", b"plain"]),
    ],
)
def test_the_isolation_level_decides_which_transactions_are_delivered(
    queues, client, level, while_open, afterwards
):
    queue, producer = queues({"share.isolation.level": level}), Producer(client).start()
    producer.send(queue.topic, [b"aborted"]).finish(commit=False)
    producer.send(queue.topic, [b"committed"]).finish(commit=True)
    producer.send(queue.topic, [b"open"])
    worker = queue.put([b"plain"]).worker()
    jobs = worker.take(len(while_open))
    assert worker.fetch() == []
    producer.finish(commit=True)
    queue.put([b"last"])
    jobs += worker.take(len(afterwards) + 1)
    assert [job.value for job in jobs] == [*while_open, *afterwards, b"last"]
    worker.settle({job.offset: ACCEPT for job in jobs})
    # Markers and aborted records are finished without an acknowledgement.
    queue.await_start(8)


@pytest.mark.parametrize(("reset", "start"), [("earliest", 0), ("by_duration:PT1H", 1), ("latest", 2)])
def test_a_new_group_starts_where_its_setting_says(queues, reset, start):
    queue = queues({"share.auto.offset.reset": reset})
    worker = queue.put([Record(b"old", time=now_ms() - 2 * HOUR_MS)]).put([b"recent"]).worker()
    jobs = []
    until(lambda: jobs.extend(worker.fetch()) or queue.starts(), "the group to start")
    queue.put([b"new"])
    jobs += worker.take(3 - start - len(jobs))
    assert [job.value for job in jobs] == [b"old", b"recent", b"new"][start:]


def test_each_group_gets_every_record(queues):
    first, second = queues().put(1), queues()
    second.topic = first.topic
    for queue in (first, second):
        worker = queue.worker()
        assert tries(worker.take(1)) == [(0, 1)]
        worker.settle({0: ACCEPT})


def test_a_fetch_from_a_deleted_topic_is_refused(queues, client):
    queue = queues().put(1)
    worker = queue.worker()
    worker.take(1)
    assert client.delete(queue.topic).error_code == Error.NONE
    client.await_deletion(queue.topic)
    assert [it.error_code for it in fetched(worker.ask())] == [Error.UNKNOWN_TOPIC_ID]
    until(lambda: worker.heartbeat().assignment and not worker.partitions, "an empty assignment")
    assert queue.starts() == {}
