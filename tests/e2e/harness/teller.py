"""teller.py BOOTSTRAP NAME ORDERS LEDGER: moves money between accounts with confluent-kafka, until killed.

An order is [number, payer, payee, amount]. It makes an entry [step, number, account, balance] for each of its
accounts. Balances live only in those entries, so a lost, repeated or torn transaction spoils all that follow.
NAME is the group, the static member and the transactional id.
"""

import json
import sys
from contextlib import closing
from itertools import count

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

PARTITIONS = 3
OPENING_BALANCES = [1000] * 9
ORDERS_PER_TRANSACTION = 20
# One transaction in so many is first written in full and aborted.
REHEARSE_EVERY = 5
TIMEOUT_SECONDS = 10
NETWORK = {
    # If the group's coordinator leaves the metadata while librdkafka 2.16 waits for it, sending offsets hangs
    # until some connection changes its state. Closing idle ones sees to that.
    "connections.max.idle.ms": 3000,
    "reconnect.backoff.max.ms": 200,
    "retry.backoff.max.ms": 200,
    "topic.metadata.refresh.interval.ms": 500,
    "metadata.max.age.ms": 600_000,
    "log_level": 0,
}
READING = {
    "enable.auto.commit": False,
    "auto.offset.reset": "earliest",
    "isolation.level": "read_committed",
    "heartbeat.interval.ms": 100,
    "fetch.wait.max.ms": 100,
    "fetch.error.backoff.ms": 100,
}


def persist(call, *arguments):
    while True:
        try:
            return call(*arguments, TIMEOUT_SECONDS)
        except KafkaException as error:
            if not error.args[0].retriable():
                raise


def recover(settings, ledger):
    """Reads the last step and the balances back from the ledger. No transaction may be open."""
    entries = []
    with closing(Consumer(settings | {"enable.partition.eof": True})) as consumer:
        partitions = [TopicPartition(ledger, index, 0) for index in range(PARTITIONS)]
        ends = {
            each.partition: consumer.get_watermark_offsets(each, TIMEOUT_SECONDS)[1] for each in partitions
        }
        consumer.assign(partitions)
        while ends:
            message = consumer.poll()
            if not message.error():
                entries.append(json.loads(message.value()))
            elif message.partition() in ends and (message.offset() or 0) >= ends[message.partition()]:
                del ends[message.partition()]
    step, balances = 0, list(OPENING_BALANCES)
    for entry in sorted(entries):
        step, _, account, balances[account] = entry
    return step, balances


def work(bootstrap, name, orders, ledger):
    """Processes orders, and returns when a rebalance may have invalidated its positions."""
    network = {"bootstrap.servers": bootstrap, **NETWORK}
    reading, producer = network | READING | {"group.id": name}, Producer(network | {"transactional.id": name})
    producer.list_topics(ledger, TIMEOUT_SECONDS)
    persist(producer.init_transactions)
    (step, balances), revoked = recover(reading, ledger), []

    def send(entries, offsets):
        producer.begin_transaction()
        for entry in entries:
            producer.produce(ledger, json.dumps(entry), partition=entry[2] % PARTITIONS)
        persist(producer.send_offsets_to_transaction, offsets, consumer.consumer_group_metadata())

    with closing(Consumer(reading | {"group.instance.id": name})) as consumer:
        consumer.subscribe([orders], on_revoke=lambda _, partitions: revoked.extend(partitions))
        transactions = count()
        while True:
            messages = [each for each in consumer.consume(ORDERS_PER_TRANSACTION, 0.02) if not each.error()]
            if revoked:
                return
            if not messages:
                continue
            entries = []
            for number, payer, payee, amount in (json.loads(each.value()) for each in messages):
                step += 1
                for account, change in [(payer, -amount), (payee, amount)]:
                    balances[account] += change
                    entries.append([step, number, account, balances[account]])
            positions = {each.partition(): each.offset() + 1 for each in messages}
            offsets = [TopicPartition(orders, *each) for each in positions.items()]
            if next(transactions) % REHEARSE_EVERY == 0:
                send(entries, offsets)
                producer.flush(TIMEOUT_SECONDS)
                persist(producer.abort_transaction)
            send(entries, offsets)
            persist(producer.commit_transaction)


if __name__ == "__main__":
    while True:
        try:
            work(*sys.argv[1:])
        except KafkaException as error:
            # A new producer aborts whatever this one left undecided. Only a broker's fault is fatal.
            if error.args[0].fatal():
                raise
            print("starting again after", error, file=sys.stderr)
