"""The checker finds jobs that were lost, given up, repeated, or delivered too often or too early."""

import pytest

from acceptance.findings import Kind
from acceptance.jobs import ACCEPT, REJECT, RELEASE
from acceptance.story import Story, kinds

LIMIT = 3
JOB = {"id": "a", "topic": "t", "partition": 0, "offset": 0, "digest": 0}


class Job(Story):
    """The story of one acknowledged job."""

    def __init__(self, **fields):
        super().__init__()
        self.add("queue", group="q", topic="t", delivery_limit=LIMIT).send("a", 0, **fields)

    def deliver(self, count, polled_s_ago=0, **fields):
        at = self.now + 1
        return self.add("deliver", count=count, polled_at=at - polled_s_ago, received_at=at, **JOB | fields)

    def settle(self, count, outcome, confirmed=True):
        """`confirmed` is None if no response comes."""
        request = len(self.events)
        self.add("settle", request=request, id="a", count=count, outcome=outcome)
        return self if confirmed is None else self.add("settled", request=request, confirmed=confirmed)

    def work(self, count, outcome, confirmed=True):
        return self.deliver(count).settle(count, outcome, confirmed)

    def letter(self, count, **fields):
        return self.add("letter", reader="r", count=count, **JOB | fields)

    def found(self):
        return kinds(self.read_all("a0"))


@pytest.mark.parametrize(
    ("outcome", "confirmed", "found"),
    [
        (ACCEPT, True, set()),
        (ACCEPT, None, set()),
        (ACCEPT, False, {Kind.JOB_LOST}),
        (RELEASE, True, {Kind.JOB_LOST}),
        (REJECT, True, {Kind.JOB_LOST}),
        (REJECT, None, {Kind.JOB_LOST}),
    ],
)
def test_a_job_without_a_dead_letter_must_have_been_accepted(outcome, confirmed, found):
    assert Job().work(1, outcome, confirmed).found() == found


def test_a_job_that_no_worker_got_is_lost_unless_it_was_never_stored():
    assert Job().found() == {Kind.JOB_LOST}
    assert Job().work(1, ACCEPT).send("b").found() == set()


def test_an_unanswered_accept_does_not_count_once_the_job_has_come_again():
    assert Job().work(1, ACCEPT, None).work(2, ACCEPT).found() == set()
    assert Job().work(1, ACCEPT, None).work(2, RELEASE).found() == {Kind.JOB_LOST}


def test_a_dead_letter_has_its_jobs_value_reaches_every_reader_and_may_repeat():
    assert Job().work(1, REJECT).letter(1).letter(1).found() == set()
    assert Job().work(1, REJECT).letter(1, digest=1).found() == {Kind.NEVER_WRITTEN, Kind.JOB_LOST}
    assert Job().work(1, REJECT).letter(1).read_all("a0", "other").found() == {Kind.JOB_LOST}


def test_only_a_job_that_was_rejected_or_is_out_of_tries_becomes_a_dead_letter():
    assert Job().work(1, REJECT, None).letter(1).found() == set()
    assert Job().work(1, RELEASE).letter(LIMIT).found() == set()
    assert Job().work(1, RELEASE).letter(1).found() == {Kind.JOB_GIVEN_UP}
    assert Job().work(1, REJECT, False).letter(1).found() == {Kind.JOB_GIVEN_UP}


@pytest.mark.parametrize("outcome", [ACCEPT, REJECT])
def test_no_job_is_delivered_after_a_confirmed_accept_or_reject(outcome):
    def again(confirmed, polled_s_ago=0):
        return Job().work(1, outcome, confirmed).deliver(2, polled_s_ago).letter(LIMIT).found()

    assert again(True) == {Kind.JOB_REPEATED}
    assert again(None) == again(False) == again(True, polled_s_ago=2) == set()


def test_a_delivery_that_its_worker_notes_late_is_not_a_repetition():
    assert Job().work(2, ACCEPT).deliver(1).found() == set()


def test_each_delivery_has_a_count_of_its_own_within_the_limit():
    assert Job().work(1, RELEASE).work(LIMIT, ACCEPT).found() == set()
    assert Job().work(1, RELEASE).work(1, ACCEPT).found() == {Kind.JOB_REPEATED}
    assert Job().work(LIMIT + 1, ACCEPT).found() == {Kind.JOB_BEYOND_LIMIT}


def test_no_job_comes_before_its_time():
    assert Job(due_at=100).wait(100).work(1, ACCEPT).found() == set()
    assert Job(due_at=100).wait(90).work(1, ACCEPT).found() == {Kind.JOB_EARLY}


def test_a_worker_gets_the_value_that_was_sent():
    assert Job().deliver(1, digest=1).settle(1, ACCEPT).found() == {Kind.NEVER_WRITTEN}
