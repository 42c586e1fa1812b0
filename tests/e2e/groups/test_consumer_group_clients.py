"""confluent-kafka under the consumer protocol (KIP-848), alone and beside members of the classic protocol."""

from collections import defaultdict
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, Producer

from harness import TIMEOUT_SECONDS, until
from harness.commands import Command, Commands
from harness.groups import PROMPT_GROUPS, ConsumerMember, Group

PARTITIONS = range(6)
NEW = {"group.protocol": "consumer"}
PROMPT_CLIENT = {"fetch.wait.max.ms": 100, "reconnect.backoff.max.ms": 200, "log_level": 0}


class Team:
    """Consumers of one group under load. One thread polls them all, so their events have one order."""

    def __init__(self, stack, address, group, topic):
        self.stack, self.group, self.topic = stack, group, topic
        self.settings = {
            "bootstrap.servers": address,
            "group.id": group.name,
            "auto.offset.reset": "earliest",
        }
        self.producer = Producer({"bootstrap.servers": address, "enable.idempotence": True, "log_level": 0})
        self.consumers, self.owners, self.revoked, self.faults = [], {}, [], []
        self.sent, self.handled = 0, defaultdict(set)

    def _assigned(self, consumer, partitions):
        for each in partitions:
            if self.owners.setdefault(each.partition, consumer) is not consumer:
                self.faults.append(f"partition {each.partition} has two owners")

    def _revoked(self, _, partitions):
        for each in partitions:
            self.revoked.append(each.partition)
            self.owners.pop(each.partition, None)

    def add(self, settings, subscription=None):
        consumer = self.stack.enter_context(closing(Consumer(self.settings | PROMPT_CLIENT | settings)))
        consumer.subscribe([subscription or self.topic], on_assign=self._assigned, on_revoke=self._revoked)
        self.consumers.append(consumer)
        return consumer

    def remove(self, consumer):
        self.consumers.remove(consumer)
        consumer.close()

    def poll(self):
        for consumer in self.consumers:
            for message in consumer.consume(1000, 0.01):
                if not message.error():
                    assert self.owners.get(message.partition()) is consumer
                    self.handled[message.partition()].add(message.offset())
        assert self.faults == []

    def settle(self):
        """Keeps the load up until all have equal shares, and checks that every record gets handled."""

        def has_equal_shares():
            for partition in PARTITIONS:
                self.producer.produce(self.topic, b"v", partition=partition)
            self.sent += 1
            self.poll()
            shares = {list(self.owners.values()).count(consumer) for consumer in self.consumers}
            return shares == {len(PARTITIONS) // len(self.consumers)}

        until(has_equal_shares, "equal shares")
        assert self.producer.flush(TIMEOUT_SECONDS) == 0
        until(
            lambda: self.poll() or all(self.sent - 1 in self.handled[at] for at in PARTITIONS), "the records"
        )
        assert self.handled == {partition: set(range(self.sent)) for partition in PARTITIONS}


@pytest.fixture
def team(brokers):
    broker = brokers(settings=PROMPT_GROUPS).start()
    group = Group(broker.client()).ready()
    with ExitStack() as stack:
        team = Team(stack, broker.address, group, group.client.topic(len(PARTITIONS)))
        team.broker, team.command = broker, Command(broker.binary, "group", broker.address)
        yield team


def test_a_join_revokes_only_what_moves_and_a_static_restart_moves_nothing(team):
    team.add(NEW)
    team.settle()
    static = team.add(NEW | {"group.instance.id": "i"}, f"^{team.topic}.*")
    team.settle()
    moved = sorted(partition for partition, owner in team.owners.items() if owner is static)
    assert sorted(team.revoked) == moved
    team.remove(static)
    team.revoked.clear()
    team.add(NEW | {"group.instance.id": "i"}, f"^{team.topic}.*")
    team.settle()
    assert team.revoked == []


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
def test_a_group_is_converted_and_converted_back_under_load(team, strategy):
    def protocol():
        (listed,) = team.command.json("list")["groups"]
        described = team.command.json("describe", team.group.name)
        assert (described["group_protocol"], len(described["members"])) == (
            listed["group_protocol"],
            len(team.consumers),
        )
        return listed["group_protocol"]

    classic = {"partition.assignment.strategy": strategy, "heartbeat.interval.ms": 100}
    first, _ = team.add(classic), team.add(classic)
    team.settle()
    assert protocol() == "classic"
    new = team.add(NEW)
    team.settle()
    assert protocol() == "consumer"
    team.remove(first)
    team.broker.restart("kill")
    team.add(classic)
    team.settle()
    team.remove(new)
    team.settle()
    assert protocol() == "classic"
    assert f'group "{team.group.name}" now uses the classic protocol' in team.broker.log


def test_ringlane_consume_shares_a_group_under_the_consumer_protocol_through_a_restart(team, tmp_path):
    def write_and_await(value):
        for partition in PARTITIONS:
            team.producer.produce(team.topic, value, partition=partition)
        assert team.producer.flush(TIMEOUT_SECONDS) == 0
        until(
            lambda: team.poll() or printed.read_bytes().count(value) >= len(PARTITIONS) - len(team.owners),
            value,
        )

    commands, printed = Commands(team.broker.binary, team.broker.address), tmp_path / "printed"
    arguments = ["consume", team.topic, "--group", team.group.name, "--group-protocol", "consumer"]
    with printed.open("wb") as out, commands.running(*arguments, stdout=out) as native:
        write_and_await(b"a")
        assert team.command.json("describe", team.group.name)["group_protocol"] == "consumer"
        other = team.add(NEW)
        until(lambda: team.poll() or len(team.owners) == len(PARTITIONS) // 2, "the handover")
        team.broker.restart("kill")
        write_and_await(b"b")
        until(lambda: team.poll() or len(team.handled) == len(team.owners), "the other member's share")
        assert list(team.handled.values()) == [{1}] * len(team.owners)
        team.remove(other)
        write_and_await(b"c")
        native.terminate()
        assert native.wait(TIMEOUT_SECONDS) == 0
    assert sorted(printed.read_bytes().split()) == [b"a"] * 6 + [b"b"] * 3 + [b"c"] * 6
    assert team.command.json("describe", team.group.name)["members"] == []


def test_reading_to_the_end_waits_for_the_partitions_of_a_member_that_has_died(brokers):
    timeouts = {"group.consumer.session.timeout.ms": 2000, "group.consumer.min.session.timeout.ms": 2000}
    broker = brokers(settings=PROMPT_GROUPS | timeouts).start()
    group, commands = Group(broker.client()).ready(), Commands(broker.binary, broker.address)
    topic = group.client.topic()
    commands.produce(topic, b"v\n")
    ConsumerMember(group, topic).join().await_partitions(1)
    assert commands.consume(topic, "--group", group.name, "--group-protocol", "consumer") == b"v\n"
