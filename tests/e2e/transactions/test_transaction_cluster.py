"""Transactions stay whole while their producers, coordinators and leaders are killed."""

import json
import os
import random
import subprocess
import sys
from contextlib import ExitStack
from itertools import groupby

import confluent_kafka
import pytest

from harness import TIMEOUT_SECONDS, fresh_name, groups, teller, until
from harness.errors import Error
from harness.groups import OFFSETS, Group
from harness.traffic import SHORT_TIMEOUTS
from harness.transactions import (
    PROMPT_TRANSACTIONS,
    TRANSACTION_STATE,
    Producer,
    committed_values,
    coordinator,
    read_committed,
    stable_offset,
)

SEED = int(os.environ.get("TRANSFERS_SEED", "1"))
SPREAD = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]
VICTIMS = ["worker", "coordinator", "group coordinator", "leader and worker"]


def test_decided_transactions_end_as_decided_after_every_node_is_killed(cluster):
    trio = cluster.form(settings=PROMPT_TRANSACTIONS | {"transaction.state.log.num.partitions": 1})
    first = coordinator(trio, "any")
    trio.await_in_sync(TRANSACTION_STATE)
    absent = trio.others(first)[0]
    near, far = trio.topic([first]), trio.topic([absent])
    committing, aborting = Producer(first.client()).start(), Producer(first.client()).start()
    for producer, value in [(aborting, b"aborted"), (committing, b"committed")]:
        producer.send(near, [value]).send(far, [value], via=absent.client())
    # Its partition has no other replica, so neither transaction can complete.
    absent.kill()
    trio.await_isr(TRANSACTION_STATE, *trio.running())
    assert committing.end(commit=True) == aborting.end(commit=False) == Error.NONE
    assert [each.describe().transaction_state for each in (committing, aborting)] == [
        "PrepareCommit",
        "PrepareAbort",
    ]
    assert committing.add(near) == Error.CONCURRENT_TRANSACTIONS

    for node in trio.running():
        node.kill()
    for node in trio.nodes.values():
        node.shards = 1
    trio.start(*trio.nodes.values())
    for topic in (near, far):
        client = trio.leader(topic).client()
        until(lambda client=client, topic=topic: stable_offset(client, topic) >= 4, "the markers")
        assert committed_values(trio.bootstrap, topic) == [b"committed"]


class Bank:
    def __init__(self, stack, cluster):
        self.stack, self.cluster, self.name, self.random = stack, cluster, fresh_name(), random.Random(SEED)
        self.inbox, self.ledger = (
            cluster.topic(*SPREAD, configs={"min.insync.replicas": 2}) for _ in range(2)
        )
        coordinator(cluster, self.name)
        groups.coordinator(cluster, self.name)
        self.orders, self.seen, self.worker = [], [], None
        network = {"bootstrap.servers": cluster.bootstrap, **SHORT_TIMEOUTS}
        self.feeder = confluent_kafka.Producer(network | {"enable.idempotence": True})
        self.watcher = confluent_kafka.Consumer(network | teller.READING | {"group.id": "unused"})
        stack.callback(self.watcher.close)
        self.watcher.assign([confluent_kafka.TopicPartition(self.ledger, at, 0) for at in range(len(SPREAD))])

    def hire(self):
        arguments = [self.cluster.bootstrap, self.name, self.inbox, self.ledger]
        self.worker = self.stack.enter_context(
            subprocess.Popen([sys.executable, "-I", teller.__file__, *arguments])
        )
        self.stack.callback(self.worker.kill)

    def watch(self):
        """How many orders a `read_committed` consumer has seen carried out."""
        assert self.worker.poll() is None, "the worker failed"
        self.seen += [json.loads(each.value()) for each in self.watcher.consume(1000, 0) if not each.error()]
        return len(self.seen) // 2

    def await_progress(self):
        """Keeps the worker busy, until it has carried out orders that were placed from now on."""
        wanted = len(self.orders) + self.random.randrange(20, 200)

        def feed():
            done = self.watch()
            while len(self.orders) < done + 200:
                payer, payee = self.random.sample(range(len(teller.OPENING_BALANCES)), 2)
                order = [len(self.orders), payer, payee, self.random.randrange(1, 100)]
                self.feeder.produce(self.inbox, json.dumps(order), partition=order[0] % len(SPREAD))
                self.orders.append(order)
            return done >= wanted

        until(feed, "the worker to carry on")

    def node_of(self, victim):
        if victim == "coordinator":
            return coordinator(self.cluster, self.name)
        if victim == "group coordinator":
            return groups.coordinator(self.cluster, self.name)
        return victim.startswith("leader") and self.cluster.leader(
            self.ledger, self.random.randrange(len(SPREAD))
        )

    def check(self, entries, done=None):
        """The entries must carry out the orders with the numbers in `done`, which by default is all."""
        balances, numbers = list(teller.OPENING_BALANCES), []
        for step, entries_of_step in groupby(sorted(entries), key=lambda entry: entry[0]):
            pair = list(entries_of_step)
            number, payer, payee, amount = self.orders[pair[0][1]]
            due = [[payer, balances[payer] - amount], [payee, balances[payee] + amount]]
            assert pair == sorted([step, number, *each] for each in due), "an order is torn or repeated"
            for *_, account, balance in pair:
                balances[account] = balance
            assert sum(balances) == sum(teller.OPENING_BALANCES)
            numbers.append(number)
        assert sorted(numbers) == sorted(range(len(self.orders)) if done is None else done)


@pytest.fixture
def bank(cluster):
    with ExitStack() as stack:
        yield Bank(stack, cluster.form(settings=PROMPT_TRANSACTIONS | {"min.insync.replicas": 2}))


def test_every_transfer_counts_once_while_workers_coordinators_and_leaders_are_killed(bank):
    trio, victims = bank.cluster, random.Random(SEED).sample(VICTIMS, len(VICTIMS))
    print(f"TRANSFERS_SEED={SEED} kills {victims}")
    bank.hire()
    for victim in victims:
        for topic in (bank.inbox, bank.ledger, OFFSETS, TRANSACTION_STATE):
            trio.await_in_sync(topic)
        node = bank.node_of(victim)
        bank.await_progress()
        if node:
            node.kill()
        if victim.endswith("worker"):
            bank.worker.kill()
            bank.hire()
        bank.await_progress()
        if node:
            node.start()

    assert bank.feeder.flush(TIMEOUT_SECONDS) == 0
    until(lambda: bank.watch() >= len(bank.orders), "the last orders")
    group = Group(groups.coordinator(trio, bank.name).client(), bank.name)
    until(lambda: sum(group.offsets().values()) == len(bank.orders), "the last offsets")
    bank.check(bank.seen)
    bank.check(
        [json.loads(each.value()) for each in read_committed(trio.bootstrap, bank.ledger, len(SPREAD))]
    )
    assert trio.leader(bank.ledger).client().fetch(bank.ledger, 0, isolation_level=1).aborted_transactions


def test_a_replica_that_saw_only_a_producers_marker_takes_its_next_batch_at_its_retry(cluster):
    trio = cluster.form(settings=PROMPT_TRANSACTIONS)
    name = "late"
    first = coordinator(trio, name)
    late = trio.others(first)[0]
    topic = trio.topic([late, first])
    late.stop()
    trio.await_isr(topic, first)
    producer = Producer(first.client(), name).start().send(topic, [b"gone"])
    assert first.client().delete_records(topic, 1).error_code == Error.NONE
    producer.finish(commit=True)
    late.start()
    trio.await_in_sync(topic)
    assert first.client().elect(topic).error_code == Error.NONE
    until(lambda: trio.leader(topic) is late, "the new leader")
    until(lambda: producer.add(topic) == Error.NONE, "the last transaction")
    assert producer.write(topic, [b"next"], via=late.client()) == Error.NOT_ENOUGH_REPLICAS
    producer.send(topic, [b"next"], via=late.client())
    until(lambda: late.client().end_offset(topic) == 3, "the record to follow the marker")
