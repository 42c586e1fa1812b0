"""One of three nodes has a disk that is full, hangs, or only stalls."""

import time
from contextlib import ExitStack

import pytest
from confluent_kafka import Producer

from harness import TIMEOUT_SECONDS, fresh_name, until
from harness.admin import Admin
from harness.client import MIB
from harness.cluster import Cluster
from harness.errors import Error
from harness.loop_disk import loop_disk
from harness.stock import PROMPTLY_S, SteadyProducer

# What the log and the readiness probe must say.
CAUSES = {"full": "disk is full", "hung": "disk has not finished a write"}
# A node that cannot store metadata names itself as leader for a second after its followers' last fetch.
STEP_DOWN_S = 5


@pytest.fixture
def trio(binary, tmp_path):
    """Each node has a disk of its own and an admin port, since any may become the controller."""
    with ExitStack() as disks, Cluster(binary, tmp_path) as cluster:

        def prepare(node):
            node.disk = disks.enter_context(loop_disk(node.directory / "disk", 128 * MIB))
            node.wrapper, node.data_dir = node.disk.wrapper, node.disk.mount_point / "data"
            node.admin = Admin(node)

        cluster.form(prepare=prepare)
        cluster.await_level()
        yield cluster


def led_by_each(trio):
    return trio.topic([1, 2, 3], [2, 3, 1], [3, 1, 2], configs={"min.insync.replicas": 2})


def check_newcomers_are_served(trio, victim):
    """Checks that a topic can be created, and that clients that bootstrap from the failing node find that
    topic and the first coordinators.
    """
    topic, client = fresh_name(), trio.others(victim)[0].client()
    until(lambda: client.create(topic, replicas=2).error_code == Error.NONE, "a new topic", PROMPTLY_S)
    for settings in ({"enable.idempotence": True}, {"transactional.id": fresh_name()}):
        producer, reports = Producer({"bootstrap.servers": victim.address} | settings), []
        if "transactional.id" in settings:
            producer.init_transactions(TIMEOUT_SECONDS)
            producer.begin_transaction()
        producer.produce(topic, b"new", on_delivery=lambda error, _, reports=reports: reports.append(error))
        assert (producer.flush(TIMEOUT_SECONDS), reports) == (0, [None])


@pytest.mark.parametrize("role", ["broker", "controller"])
@pytest.mark.parametrize("fault", CAUSES)
def test_a_node_with_a_failing_disk_hands_over_says_why_and_comes_back(trio, fault, role):
    busy, idle, victim = led_by_each(trio), led_by_each(trio), trio.pick(role)
    healthy = trio.others(victim)

    def has_left():
        partitions = trio.partitions(busy, healthy[0]) + trio.partitions(idle, healthy[0])
        ids = {node.id for node in healthy}
        return all(each.leader_id in ids and set(each.isr_nodes) == ids for each in partitions)

    def has_stepped_down():
        partitions = trio.partitions(busy, victim) + trio.partitions(idle, victim)
        return all(each.leader_id != victim.id for each in partitions)

    # The values are large, so that the space which a segment has set aside is soon used up.
    with SteadyProducer(trio.bootstrap, busy, partitions=3, per_second=20, value_bytes=20_000) as producer:
        producer.await_progress()
        assert victim.admin.status_of("/readyz") == 200
        logged_before = len(victim.log)
        with getattr(victim.disk, fault)():
            until(has_left, "the node to leave every ISR", PROMPTLY_S)
            producer.await_progress()
            probe = victim.admin.get("/readyz")
            assert (probe.status, CAUSES[fault] in probe.text) == (503, True), probe.text
            assert CAUSES[fault] in victim.log[logged_before:]
            assert has_left()
            check_newcomers_are_served(trio, victim)
            until(has_stepped_down, "the node to stop naming itself as a leader", STEP_DOWN_S)
            nodes = trio.operate("status", via=victim)["nodes"]
            assert [it["id"] for it in nodes if it["leaders"] > 0] == sorted(node.id for node in healthy)
        trio.await_in_sync(busy)
        trio.await_in_sync(idle)
        until(lambda: victim.admin.status_of("/readyz") == 200, "the node to be ready")
        producer.await_progress()
    producer.verify(trio)


@pytest.mark.parametrize("role", ["broker", "controller"])
def test_a_disk_that_stalls_for_two_seconds_moves_no_partition(trio, role):
    def placement():
        return [(each.leader_id, each.leader_epoch, each.isr_nodes) for each in trio.partitions(topic)]

    topic, victim = led_by_each(trio), trio.pick(role)
    before = placement()
    with SteadyProducer(trio.bootstrap, topic, partitions=3) as producer:
        producer.await_progress()
        with victim.disk.hung():
            first_held = producer.sent + 1
            time.sleep(2)
            assert not any(first_held in each for each in producer.acknowledged)
            assert placement() == before
        producer.await_progress(records=producer.per_second)
    assert placement() == before
    producer.verify(trio)
