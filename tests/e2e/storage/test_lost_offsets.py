"""After `ringlane log repair` has discarded records, no group skips a record that is written later."""

import shutil

import pytest

from groups.test_group_clients import (
    with_aiokafka,
    with_confluent_kafka,
    with_kafka_python,
    with_kafkajs,
    with_kcat,
)
from harness import until
from harness.formats import run
from harness.groups import PROMPT_GROUPS, Group
from harness.records import batch
from tools.test_log_tools import contents, flip, log

OLD = [b"old %d" % n for n in range(5)]
NEW = [b"new %d" % n for n in range(12)]


def with_ringlane(broker, group, count):
    arguments = ["consume", "t", "--group", group, "--count", count, "--bootstrap", broker.address]
    return run(broker.binary, *arguments).stdout.encode().splitlines()


def lose_directory(broker):
    broker.stop()
    shutil.rmtree(broker.partition_dir("t"))


def lose_written_ahead(broker):
    broker.kill()
    (broker.partition_dir("t") / "checkpoint").unlink()


def lose_tail(broker):
    """Kills the broker and empties the last segment of `t`. The checkpoint covers only the first record."""
    broker.kill()
    assert log(broker, "repair", broker.data_dir).returncode == 0
    broker.segments("t")[-1].write_bytes(b"")


def read_lose_and_repair(brokers, lose, consume):
    broker = brokers(settings=PROMPT_GROUPS).start()
    client = broker.client()
    client.append(client.topic(name="t"), batch(OLD[:1]))
    broker.stop()
    client = broker.start().client()
    Group(client).ready()
    client.append("t", batch(OLD[1:]))
    assert consume(broker, "g", len(OLD)) == OLD
    lose(broker)
    repaired = log(broker, "repair", broker.data_dir, "--yes")
    assert (repaired.returncode, "far past any" in repaired.stdout) == (0, True), repaired.stdout
    client = broker.start().client()
    for value in NEW:
        client.append("t", batch([value]))
    assert client.start_offset("t") == 0
    return broker


@pytest.mark.parametrize("lose", [lose_directory, lose_written_ahead, lose_tail])
def test_a_group_reads_every_record_that_follows_a_repair(brokers, lose):
    broker = read_lose_and_repair(brokers, lose, with_ringlane)
    assert with_ringlane(broker, "g", len(NEW)) == NEW
    broker.stop()
    assert log(broker, "verify", broker.data_dir).returncode == 0


@pytest.mark.parametrize(
    "stock", [with_kcat, with_confluent_kafka, with_kafka_python, with_aiokafka, with_kafkajs]
)
def test_a_stock_consumer_steps_over_the_skipped_offsets(brokers, stock):
    def consume(broker, group, count):
        return stock(broker.address, group, "t", count)

    broker = read_lose_and_repair(brokers, lose_directory, consume)
    assert consume(broker, "g", 8) + consume(broker, "g", len(NEW) - 8) == NEW


def test_a_coordinator_loads_a_state_partition_that_has_skipped_offsets(brokers):
    broker = brokers(settings=PROMPT_GROUPS).start()
    topic, group = broker.client().topic(), Group(broker.client()).ready()
    broker.stop()
    for directory in broker.data_dir.glob("__consumer_offsets-*"):
        shutil.rmtree(directory)
    assert log(broker, "repair", broker.data_dir, "--yes").returncode == 0
    group.client = broker.start().client()
    group.ready().commit(topic, 7)
    group.client = broker.restart("kill")
    assert group.ready().offsets() == {(topic, 0): 7}


def test_a_replica_is_left_to_be_rebuilt_while_another_has_its_records(trio):
    topic = trio.topic([1, 2])
    trio.append(topic, OLD)
    trio[1].stop()
    flip(trio[1].segments(topic)[0], 70)
    before = contents(trio[1].partition_dir(topic))
    left = log(trio[1], "repair", trio[1].data_dir, "--yes")
    assert (left.returncode, "has other replicas" in left.stdout) == (1, True)
    assert contents(trio[1].partition_dir(topic)) == before


def test_the_last_complete_replica_skips_in_its_own_epoch_and_the_others_follow(trio):
    topic, last, behind = trio.topic([1, 2], configs={"min.insync.replicas": 1}), trio[1], trio[2]
    trio.append(topic, OLD[:2])
    behind.stop()
    trio.await_isr(topic, last)
    trio.append(topic, OLD[2:])
    last.stop()
    shutil.rmtree(last.partition_dir(topic))
    trio.start(behind, last)
    trio.await_state(topic, lambda each: each.leader_id < 0 and not each.isr_nodes, "no leader")
    request = {"topics": [{"name": topic}], "response_partition_limit": 1}

    def eligible():
        return last.call("DescribeTopicPartitions", request).topics[0].partitions[0].eligible_leader_replicas

    until(lambda: not eligible(), "the node to report its loss")

    def is_repaired():
        last.stop()
        repaired = log(last, "repair", last.data_dir, "--yes")
        trio.start(last)
        return repaired.returncode == 0

    until(is_repaired, "the node to know that nobody else can lead")
    trio.append(topic, NEW)
    trio.await_same_bytes(topic)
    records = trio.leader(topic).client().read_remaining(topic)
    assert [record.value for record in records if record.offset >= len(OLD)] == NEW


def test_a_group_reads_every_record_after_the_only_copys_node_is_given_up(cluster):
    trio = cluster.form(settings=PROMPT_GROUPS)
    trio.topic([3], name="t")
    trio.append("t", OLD)
    assert with_confluent_kafka(trio.bootstrap, "g", "t", len(OLD)) == OLD
    trio[3].kill()
    trio.await_nodes(live=[1, 2], voters=[1, 2, 3])
    trio.operate("reassign", "--topic", "t", "--drain", 3, "--no-wait")
    trio.operate("elect", "--unclean", "--topic", "t")
    trio.append("t", NEW)
    assert with_confluent_kafka(trio[1].address, "g", "t", len(NEW)) == NEW
