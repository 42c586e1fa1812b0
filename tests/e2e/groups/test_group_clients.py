"""Stock consumers in groups. Only their timers differ from the defaults.

Each function subscribes, reads `count` values, from `rewind_to` if given, commits its position and leaves.
"""

import asyncio
import os
import subprocess
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

import aiokafka
import confluent_kafka
import kafka
import pytest

from harness import TIMEOUT_SECONDS, until
from harness.groups import PROMPT_GROUPS, Group
from harness.paths import E2E, TARGET
from harness.records import batch

# Where scripts/tools.sh installs KafkaJS.
NODE_PATH = TARGET / "kafkajs/node_modules"
VALUES = [b"%d" % n for n in range(40)]
LIBRDKAFKA = {"auto.offset.reset": "earliest", "heartbeat.interval.ms": 100, "fetch.wait.max.ms": 100}
PYTHON = {
    "auto_offset_reset": "earliest",
    "enable_auto_commit": False,
    "heartbeat_interval_ms": 100,
    "fetch_max_wait_ms": 100,
}


def lines_of(*command):
    environment = os.environ | {"NODE_PATH": str(NODE_PATH.resolve())}
    options = {"stdout": subprocess.PIPE, "check": True, "timeout": TIMEOUT_SECONDS, "env": environment}
    return subprocess.run([str(part) for part in command], **options).stdout.splitlines()


def with_kcat(address, group, topic, count, rewind_to=None):
    options = [part for key, value in LIBRDKAFKA.items() for part in ("-X", f"{key}={value}")]
    options += [] if rewind_to is None else ["-o", rewind_to]
    # -E keeps it running while the broker is down.
    return lines_of("kcat", "-b", address, "-E", "-c", count, *options, "-G", group, topic)


def with_kafkajs(address, group, topic, count, rewind_to=None):
    rewind = [] if rewind_to is None else [rewind_to]
    return lines_of("node", E2E / "kafkajs/consume.js", address, group, topic, count, *rewind)


def confluent(address, group, settings=None):
    own = {"bootstrap.servers": address, "group.id": group, "enable.auto.commit": False}
    return confluent_kafka.Consumer(LIBRDKAFKA | own | (settings or {}))


def with_confluent_kafka(address, group, topic, count, rewind_to=None):
    def on_assign(consumer, _):
        if rewind_to is not None:
            consumer.assign([confluent_kafka.TopicPartition(topic, 0, rewind_to)])

    with closing(confluent(address, group)) as consumer:
        consumer.subscribe([topic], on_assign=on_assign)
        values = [until(lambda: consumer.poll(0.1), "a record").value() for _ in range(count)]
        assert not any(each.error for each in consumer.commit(asynchronous=False))
    return values


def with_kafka_python(address, group, topic, count, rewind_to=None):
    options = {"group_id": group, "consumer_timeout_ms": TIMEOUT_SECONDS * 1000, **PYTHON}
    with closing(kafka.KafkaConsumer(topic, bootstrap_servers=address, **options)) as consumer:
        if rewind_to is not None:
            next(consumer)
            consumer.seek(kafka.TopicPartition(topic, 0), rewind_to)
        values = [next(consumer).value for _ in range(count)]
        consumer.commit()
    return values


def with_aiokafka(address, group, topic, count, rewind_to=None):
    async def run():
        options = {"bootstrap_servers": address, "group_id": group, **PYTHON}
        async with aiokafka.AIOKafkaConsumer(topic, **options) as consumer:
            if rewind_to is not None:
                consumer.seek(aiokafka.TopicPartition(topic, 0), rewind_to)
            values = [(await consumer.getone()).value for _ in range(count)]
            await consumer.commit()
            return values

    return asyncio.run(asyncio.wait_for(run(), TIMEOUT_SECONDS))


@pytest.mark.parametrize(
    "consume", [with_kcat, with_confluent_kafka, with_kafka_python, with_aiokafka, with_kafkajs]
)
def test_a_consumer_resumes_and_rewinds_through_restarts_of_its_own_and_the_brokers(brokers, consume):
    broker = brokers(settings=PROMPT_GROUPS).start()
    topic, group = broker.client().topic(), Group(broker.client())
    place = broker.address, group.name, topic
    group.client.append(topic, batch(VALUES[:30]))
    assert consume(*place, 10) == VALUES[:10]
    assert consume(*place, 10) == VALUES[10:20]
    assert consume(*place, 2, rewind_to=3) == VALUES[3:5]
    group.client = broker.restart("kill")
    assert consume(*place, 25) == VALUES[5:30]

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(consume, *place, 10)
        group.await_stable(1)
        group.client = broker.restart("kill")
        group.client.append(topic, batch(VALUES[30:]))
        assert running.result() == VALUES[30:]
    assert group.offsets() == {(topic, 0): 40}


@pytest.mark.parametrize(
    ("one", "another"), [(with_confluent_kafka, with_kafka_python), (with_aiokafka, with_kcat)]
)
def test_two_different_clients_share_a_group_and_one_takes_over(client, address, one, another):
    topic, group = client.topic(2), Group(client).ready()
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(consume, address, group.name, topic, 10) for consume in (one, another)]
        group.await_stable(2)
        client.append(topic, batch(VALUES[:10]))
        (left,), (stayed,) = wait(runs, return_when=FIRST_COMPLETED)
        assert left.result() == VALUES[:10]
        group.await_stable(1)
        client.append(topic, batch(VALUES[10:15]))
        client.append(topic, batch(VALUES[15:20]), 1)
        assert sorted(stayed.result()) == VALUES[10:20]
    assert group.offsets() == {(topic, 0): 15, (topic, 1): 5}


class Watched:
    """Consumers of one group, and the partitions that were taken from each."""

    def __init__(self, stack, address, group, topic):
        self.stack, self.place, self.topic, self.revoked = stack, (address, group.name), topic, {}

    def add(self, settings):
        consumer, revoked = self.stack.enter_context(closing(confluent(*self.place, settings))), []
        consumer.subscribe([self.topic], on_revoke=lambda _, partitions: revoked.extend(partitions))
        self.revoked[consumer] = revoked
        return consumer

    def await_shares(self, *sizes):
        def shares():
            for consumer in self.revoked:
                consumer.poll(0)
            owned = [{each.partition for each in consumer.assignment()} for consumer in self.revoked]
            return tuple(map(len, owned)) == sizes and len(set().union(*owned)) == sum(sizes) and owned

        return until(shares, f"shares of {sizes}")


@pytest.fixture
def watched(client, address):
    with ExitStack() as stack:
        yield Watched(stack, address, Group(client).ready(), client.topic(4))


def test_a_cooperative_rebalance_revokes_only_what_moves(watched):
    cooperative = {"partition.assignment.strategy": "cooperative-sticky"}
    first = watched.add(cooperative)
    watched.await_shares(4)
    watched.add(cooperative)
    _, moved = watched.await_shares(2, 2)
    assert sorted(each.partition for each in watched.revoked[first]) == sorted(moved)


def test_a_static_member_restarts_without_a_rebalance(watched):
    leader = watched.add({"group.instance.id": "a"})
    watched.await_shares(4)
    follower = watched.add({"group.instance.id": "b"})
    shares = watched.await_shares(2, 2)
    for instance, restarting in [("a", leader), ("b", follower)]:
        restarting.close()
        del watched.revoked[restarting]
        (witnessed,) = watched.revoked.values()
        witnessed.clear()
        watched.add({"group.instance.id": instance})
        shares.reverse()
        assert watched.await_shares(2, 2) == shares
        assert witnessed == []
