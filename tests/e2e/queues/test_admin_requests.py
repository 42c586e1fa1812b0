"""Describing, resetting and deleting share groups and their offsets, and their settings."""

import pytest

from harness import fresh_name, until
from harness.client import GROUP, SET
from harness.errors import Error
from harness.share import ACCEPT, DEAD_LETTER_TOPIC, DELIVERY_LIMIT, LOCK_MS, RELEASE, tries


def worked_on(queue):
    """Gives the queue four records, of which the first and the third are done. Returns the worker."""
    worker = queue.put(4).worker()
    worker.take(4)
    worker.settle({0: ACCEPT, 1: RELEASE, 2: ACCEPT})
    return worker


def test_the_lag_counts_unfinished_records_and_not_the_distance_to_the_end(queues):
    queue = queues()
    worked_on(queue)
    (position,) = queue.put(3).positions().values()
    assert (position.start_offset, position.lag) == (1, 5)


def test_a_share_group_is_listed_with_its_type_and_state(queues, client):
    def listed(**filters):
        groups = client.call("ListGroups", filters).groups
        return [
            (it.group_type, it.protocol_type, it.group_state) for it in groups if it.group_id == queue.name
        ]

    queue = queues()
    worker = queue.worker()
    until(lambda: client.call("ListGroups").error_code == Error.NONE, "every coordinator to load")
    assert listed() == listed(types_filter=["Share"]) == [("share", "share", "Stable")]
    assert listed(types_filter=["classic", "consumer"]) == []
    worker.leave()
    assert listed() == [("share", "share", "Empty")]


def test_a_group_with_members_is_neither_reset_nor_deleted(queues):
    queue = queues()
    worked_on(queue)
    codes = [
        queue.alter(queue.topic, {0: 0}).error_code,
        queue.delete_offsets([queue.topic]).error_code,
        queue.delete(),
    ]
    assert codes == [Error.NON_EMPTY_GROUP] * 3
    assert queue.starts() == {(queue.topic, 0): 1}


@pytest.mark.parametrize(
    ("change", "start"),
    [
        pytest.param(lambda queue: queue.alter(queue.topic, {0: 0}).error_code, 0, id="reset-back"),
        pytest.param(lambda queue: queue.alter(queue.topic, {0: 3}).error_code, 3, id="reset-ahead"),
        pytest.param(lambda queue: queue.delete_offsets([queue.topic]).error_code, 0, id="offsets-deleted"),
        pytest.param(lambda queue: queue.delete(), 0, id="group-deleted"),
    ],
)
def test_a_reset_or_a_deletion_forgets_acknowledgements_and_delivery_counts(queues, change, start):
    queue = queues()
    worked_on(queue).close()
    assert change(queue) == Error.NONE
    assert tries(queue.worker().take(4 - start)) == [(offset, 1) for offset in range(start, 4)]


def test_deleted_records_move_the_start_and_are_not_delivered(queues, client):
    queue = queues()
    worker = worked_on(queue)
    queue.put(2)
    assert client.delete_records(queue.topic, 5).error_code == Error.NONE
    queue.await_start(5)
    assert tries(worker.take(1)) == [(5, 1)]


@pytest.mark.ringlane_only
def test_a_setting_out_of_its_range_is_refused(client):
    for key, value in [
        (LOCK_MS, "999"),
        (LOCK_MS, "60001"),
        (DELIVERY_LIMIT, "1"),
        ("share.auto.offset.reset", "by_duration:soon"),
        ("share.isolation.level", "serializable"),
        ("share.retry.backoff.ms", "-1"),
        (DEAD_LETTER_TOPIC, "__consumer_offsets"),
        (DEAD_LETTER_TOPIC, "no spaces"),
    ]:
        refused = client.edit_configs(fresh_name(), [(SET, key, value)], GROUP)
        assert (refused.error_code, key in refused.error_message) == (Error.INVALID_CONFIG, True)
