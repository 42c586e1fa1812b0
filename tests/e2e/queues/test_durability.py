"""Answered acknowledgements and delivery counts survive a kill and a failover."""

import shutil
from uuid import uuid4

import pytest

from harness import fresh_name
from harness.errors import Error
from harness.groups import OFFSETS, coordinator
from harness.host import need_permitted
from harness.share import (
    ACCEPT,
    DELIVERY_LIMIT,
    PROMPT_SHARES,
    REJECT,
    RELEASE,
    Queue,
    ShareGroup,
    Worker,
    tries,
)

# For the first five records. The fifth is still held.
OUTCOMES = {0: ACCEPT, 1: RELEASE, 2: REJECT, 3: ACCEPT}


@pytest.mark.parametrize(("how", "shards"), [("kill", 2), ("stop", 1)])
def test_a_restart_brings_back_only_unfinished_records_with_their_counts(brokers, how, shards):
    broker = brokers(settings=PROMPT_SHARES).start()
    queue = Queue(broker.client).put(6)
    worker = queue.worker()
    worker.take_only(5)
    worker.settle(OUTCOMES)
    queue.restart(broker, how, shards)
    assert worker.heartbeat().error_code == Error.NONE
    successor = queue.worker()
    assert tries(successor.take(3)) == [(1, 2), (4, 2), (5, 1)]

    assert successor.fetch({1: ACCEPT, 4: ACCEPT, 5: ACCEPT}, max_wait_ms=0) == []
    assert tries(queue.restart(broker, how).put(1).worker().take(1)) == [(6, 1)]


def test_a_record_that_is_never_acknowledged_reaches_the_limit_across_kills(brokers):
    broker = brokers(settings=PROMPT_SHARES).start()
    queue = Queue(broker.client, {DELIVERY_LIMIT: 2}).put(1)
    for count in (1, 2):
        assert tries(queue.worker().take(1)) == [(0, count)]
        queue.restart(broker)
    assert tries(queue.put(1).worker().take(1)) == [(1, 1)]
    queue.await_start(1)


def after_a_reboot(directory):
    """A wrapper that shows the broker another boot id, in a mount namespace of its own."""
    (directory / "boot_id").write_text(str(uuid4()))
    script = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'
    wrapper = ["unshare", "-rm", "sh", "-c", script, directory / "boot_id"]
    need_permitted(*wrapper, "true")
    return wrapper


def test_new_records_at_the_offsets_of_a_lost_tail_are_not_taken_for_finished(brokers, tmp_path):
    broker = brokers(settings=PROMPT_SHARES).start()
    queue = Queue(broker.client, topic_configs={"durability": "write"}).put([b"kept"])
    directory = broker.partition_dir(queue.topic)
    broker.stop()
    shutil.copytree(directory, tmp_path / "synced")
    worker = queue.reconnect(broker.start()).put([b"lost"] * 2).worker()
    worker.settle({job.offset: ACCEPT for job in worker.take(3)})
    # This empties the write-ahead log, which would bring the tail back.
    queue.restart(broker, "stop")
    broker.kill()
    # What a power cut can leave: the group's state is newer than the partition. A segment that was merely cut
    # short would contradict its checkpoint, and count as damaged.
    shutil.rmtree(directory)
    shutil.copytree(tmp_path / "synced", directory)
    broker.wrapper = after_a_reboot(tmp_path)
    jobs = queue.reconnect(broker.start()).put([b"new"] * 3).worker().take(3)
    assert [(job.offset, job.value) for job in jobs] == [(1, b"new"), (2, b"new"), (3, b"new")]


def test_a_reset_and_a_deletion_survive_a_kill(brokers):
    broker = brokers(settings=PROMPT_SHARES).start()
    reset, deleted = Queue(broker.client).put(3), Queue(broker.client).put(3)
    for queue in (reset, deleted):
        worker = queue.worker()
        worker.take(3)
        worker.settle({0: ACCEPT, 2: ACCEPT})
        worker.close()
    assert reset.alter(reset.topic, {0: 1}).error_code == deleted.delete() == Error.NONE
    assert tries(reset.restart(broker).worker().take(2)) == [(1, 1), (2, 1)]
    assert (
        ShareGroup(reset.client, deleted.name).ready().describe_workers().error_code
        == Error.GROUP_ID_NOT_FOUND
    )


@pytest.mark.parametrize("victim", ["leader", "coordinator", "both"])
def test_a_failover_brings_back_only_unfinished_records_with_their_counts(cluster, victim):
    name = fresh_name()
    cluster.form(settings=PROMPT_SHARES).await_level()
    home = coordinator(cluster, name)
    cluster.await_in_sync(OFFSETS)
    topic = cluster.topic(
        [home, *cluster.others(home)] if victim == "both" else [*cluster.others(home), home]
    )
    cluster.append(topic, [b"job"] * 6)
    group, leader = ShareGroup(home.client(), name).ready(), cluster.leader(topic)
    assert group.alter(topic, {0: 0}).error_code == Error.NONE
    worker = Worker(group, topic, leader.client()).join()
    worker.take_only(5)
    worker.settle(OUTCOMES)

    (home if victim == "coordinator" else leader).kill()
    group.client = coordinator(cluster, name).client()
    assert worker.heartbeat().error_code == Error.NONE
    worker.reconnect(cluster.leader(topic).client())
    assert tries(worker.take(3)) == [(1, 2), (4, 2), (5, 1)]
    worker.settle({1: ACCEPT, 4: ACCEPT, 5: ACCEPT})
    assert group.starts() == {(topic, 0): 6}
