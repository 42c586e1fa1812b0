"""ACLs and quotas on a worker that is already at work. test_acls.py has each request's permissions."""

import pytest

from harness.broker import Broker
from harness.client import FOR_EVER_MS, GROUP, SET, fetched
from harness.errors import Error
from harness.security import ACLS_ON, ROOT, acl, grant, listening, new_user, revoke_all, with_root
from harness.share import ACCEPT, DEAD_LETTER_TOPIC, PROMPT_SHARES, RELEASE, Queue, ShareGroup, Worker, tries
from security.test_quotas import FETCH, alter

# However large the debt. A longer pause would hold up acknowledgements until their locks time out.
MAX_PAUSE_MS = 250


@pytest.fixture(scope="module")
def guarded(binary, tmp_path_factory):
    settings = listening("SASL_PLAINTEXT") | ACLS_ON | PROMPT_SHARES
    with Broker(binary, tmp_path_factory.mktemp("access"), settings=settings) as broker:
        yield with_root(broker).start()


@pytest.fixture
def queue(guarded):
    return Queue(lambda: guarded.client().authenticate(*ROOT))


@pytest.fixture
def user(queue):
    """The credentials of a user who may work on the queue, and do nothing else."""
    name, _ = credentials = new_user(queue.client)
    grant(queue.client, acl(name, "Read", "group", queue.name), acl(name, "Read", "topic", queue.topic))
    return credentials


def worker_of(guarded, queue, user):
    return Worker(ShareGroup(guarded.client().authenticate(*user), queue.name), queue.topic).join()


def test_a_revoked_permission_reaches_an_open_session(guarded, queue, user):
    worker = worker_of(guarded, queue.put(2), user)
    worker.take_only(1)
    revoke_all(queue.client, user[0])
    assert worker.ask().error_code == worker.acknowledge({0: ACCEPT}) == Error.GROUP_AUTHORIZATION_FAILED
    grant(queue.client, acl(user[0], "Read", "group", queue.name))
    (denied,) = fetched(worker.ask({0: ACCEPT}))
    assert denied.error_code == denied.acknowledge_error_code == Error.TOPIC_AUTHORIZATION_FAILED
    assert (denied.records, denied.acquired_records) == (b"", [])

    # The refused requests have neither accepted the one record nor acquired the other.
    grant(queue.client, acl(user[0], "Read", "topic", queue.topic))
    worker.settle({0: RELEASE})
    assert tries(worker.take(2)) == [(0, 2), (1, 1)]


def test_a_description_reveals_only_the_topics_that_the_client_may_describe(guarded, queue):
    queue.put(1).worker().take(1)
    name, _ = credentials = new_user(queue.client)
    grant(queue.client, acl(name, "Describe", "group", queue.name))
    seen = ShareGroup(guarded.client().authenticate(*credentials), queue.name)
    assert (seen.describe_workers().error_code, seen.starts()) == (Error.TOPIC_AUTHORIZATION_FAILED, {})
    grant(queue.client, acl(name, "Describe", "topic", queue.topic))
    assert (seen.describe_workers().error_code, seen.starts()) == (Error.NONE, {(queue.topic, 0): 0})


def test_a_worker_over_its_fetch_quota_is_told_to_pause_and_acquires_nothing(guarded, queue, user):
    # At this rate, one of these records takes longer than any test may.
    assert alter(queue.client, {"user": user[0]}, FETCH, 100) == Error.NONE
    queue.put([bytes(100_000)]).put([bytes(100_000)])
    greedy, twin = worker_of(guarded, queue, user), worker_of(guarded, queue, user)
    response = greedy.ask(max_wait_ms=FOR_EVER_MS)
    assert (tries(greedy.jobs_in(response)), response.throttle_time_ms) == ([(0, 1)], MAX_PAUSE_MS)
    response = twin.ask()
    assert (twin.jobs_in(response), response.throttle_time_ms) == ([], MAX_PAUSE_MS)
    greedy.settle({0: ACCEPT})
    assert greedy.fetch() == []
    assert tries(queue.worker().take(1)) == [(1, 1)]


def test_naming_a_dead_letter_topic_needs_the_permission_to_write_to_it(guarded, queue, user):
    grant(queue.client, acl(user[0], "AlterConfigs", "group", queue.name))
    client, edit = guarded.client().authenticate(*user), [(SET, DEAD_LETTER_TOPIC, "graveyard")]
    assert client.edit_configs(queue.name, edit, GROUP).error_code == Error.TOPIC_AUTHORIZATION_FAILED
    assert queue.client.describe_configs(queue.name, [DEAD_LETTER_TOPIC], GROUP).configs[0].value == ""
    grant(queue.client, acl(user[0], "Write", "topic", "graveyard"))
    assert client.edit_configs(queue.name, edit, GROUP).error_code == Error.NONE
