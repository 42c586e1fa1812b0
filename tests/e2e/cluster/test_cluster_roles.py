"""Nodes that are only controllers, beside the brokers that hold the records."""

import subprocess
import time

from harness import TIMEOUT_SECONDS, fresh_name, until
from harness.admin import Admin
from harness.client import MIB
from harness.cluster import Cluster
from harness.errors import Error
from harness.loop_disk import loop_disk
from harness.records import batch

# Several times what a node with a full disk takes to hand its partitions over.
HANDOVER_S = 2


def start_controllers(cluster, count):
    voters = []
    for node_id in range(1, count + 1):
        voters.append(cluster.add(node_id, voters, shards=1, settings={"process.roles": "controller"}))
    cluster.start(*voters)
    return voters


def add_broker(cluster, voters):
    return cluster.add(len(cluster.nodes) + 1, voters, shards=1, settings={"process.roles": "broker"})


def test_a_topic_gets_a_replica_for_each_broker_up_to_three_and_none_for_a_controller(cluster):
    voters, brokers = start_controllers(cluster, 3), []
    for replicas in (1, 2, 3, 3):
        brokers.append(add_broker(cluster, voters).start())
        client, topic = brokers[-1].client(), fresh_name()
        until(lambda client=client: len(client.call("Metadata").brokers) == len(brokers), "the new broker")
        assert client.create(topic, replicas=-1).replication_factor == replicas
        (partition,) = until(lambda topic=topic: cluster.partitions(topic, brokers[-1]), "the topic")
        assert len(partition.replica_nodes) == replicas
        assert set(partition.replica_nodes) <= {node.id for node in brokers}


def test_the_only_broker_stays_in_service_with_a_full_disk(binary, tmp_path):
    """A controller cannot take its partitions over, and deleting records is the way to free space."""
    with loop_disk(tmp_path / "disk", 128 * MIB) as disk, Cluster(binary, tmp_path) as cluster:
        broker = add_broker(cluster, start_controllers(cluster, 1))
        broker.wrapper, broker.data_dir, admin = disk.wrapper, disk.mount_point / "data", Admin(broker)
        client, values = broker.start().client(), []
        topic = client.topic()

        def write():
            value = b"%06d" % len(values) * 100_000
            code = client.produce(topic, batch([value])).error_code
            assert code in (Error.NONE, Error.KAFKA_STORAGE_ERROR)
            values.extend([value] if code == Error.NONE else [])
            return code == Error.NONE

        assert write()
        with disk.full():
            until(lambda: not write(), "a refusal")
            until(lambda: "disk is full" in broker.log, "the node to notice")
            deadline = time.monotonic() + HANDOVER_S
            while time.monotonic() < deadline:
                assert admin.status_of("/readyz") == 200
                assert [each.leader_id for each in cluster.partitions(topic, broker)] == [broker.id]
            assert client.read_values(topic) == values
        until(write, "writes to resume")


def test_a_cluster_is_not_recovered_from_a_controller(cluster):
    controller, *_ = voters = start_controllers(cluster, 3)
    broker = add_broker(cluster, voters).start()
    topic = broker.client().topic()
    broker.client().append(topic, batch([b"kept"]))
    for node in (broker, *voters):
        node.kill()

    def stored():
        return {path: path.read_bytes() for path in controller.data_dir.rglob("*") if path.is_file()}

    before, command = (
        stored(),
        [cluster.binary, "cluster", "recover", "--yes", "--data-dir", controller.data_dir],
    )
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert (done.returncode, "only a controller" in done.stderr) == (2, True), done.stderr
    assert stored() == before
    cluster.start(*voters, broker)
    broker.client().await_leader(topic, 0)
    assert broker.client().read_values(topic) == [b"kept"]
