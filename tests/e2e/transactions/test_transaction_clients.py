"""Stock clients commit, abort and send offsets, and read back only what was committed."""

import asyncio
from contextlib import closing

import aiokafka
import confluent_kafka
import kafka
import pytest

from groups import test_group_clients as consumers
from harness import TIMEOUT_SECONDS, fresh_name
from harness.groups import Group
from harness.paths import E2E
from harness.transactions import Producer

# Each transaction's value, the offset that it sends, and whether it commits.
SCRIPT = [(b"first", 1, True), (b"undone", 2, False), (b"last", None, True)]


def with_confluent_kafka(address, name, topic, group):
    producer = confluent_kafka.Producer({"bootstrap.servers": address, "transactional.id": name})
    producer.list_topics(topic, TIMEOUT_SECONDS)
    producer.init_transactions(TIMEOUT_SECONDS)
    with closing(consumers.confluent(address, group)) as consumer:
        for value, offset, commit in SCRIPT:
            producer.begin_transaction()
            producer.produce(topic, value)
            assert producer.flush(TIMEOUT_SECONDS) == 0
            if offset:
                offsets = [confluent_kafka.TopicPartition(topic, 0, offset)]
                producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
            (producer.commit_transaction if commit else producer.abort_transaction)(TIMEOUT_SECONDS)
    return consumers.with_confluent_kafka(address, fresh_name(), topic, 2)


def with_kafka_python(address, name, topic, group):
    partition = kafka.TopicPartition(topic, 0)
    with closing(kafka.KafkaProducer(bootstrap_servers=address, transactional_id=name)) as producer:
        producer.init_transactions()
        for value, offset, commit in SCRIPT:
            producer.begin_transaction()
            producer.send(topic, value).get(TIMEOUT_SECONDS)
            if offset:
                producer.send_offsets_to_transaction(
                    {partition: kafka.OffsetAndMetadata(offset, "", -1)}, group
                )
            (producer.commit_transaction if commit else producer.abort_transaction)()
    options = {"isolation_level": "read_committed", "consumer_timeout_ms": TIMEOUT_SECONDS * 1000}
    with closing(
        kafka.KafkaConsumer(topic, bootstrap_servers=address, **options, **consumers.PYTHON)
    ) as consumer:
        return [next(consumer).value for _ in range(2)]


def with_aiokafka(address, name, topic, group):
    async def run():
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=address, transactional_id=name) as producer:
            for value, offset, commit in SCRIPT:
                await producer.begin_transaction()
                await producer.send_and_wait(topic, value)
                if offset:
                    await producer.send_offsets_to_transaction(
                        {aiokafka.TopicPartition(topic, 0): offset}, group
                    )
                await (producer.commit_transaction if commit else producer.abort_transaction)()
        options = {"bootstrap_servers": address, "isolation_level": "read_committed", **consumers.PYTHON}
        async with aiokafka.AIOKafkaConsumer(topic, **options) as consumer:
            return [(await consumer.getone()).value for _ in range(2)]

    return asyncio.run(asyncio.wait_for(run(), TIMEOUT_SECONDS))


def with_kafkajs(address, name, topic, group):
    consumers.lines_of("node", E2E / "kafkajs/transact.js", address, name, topic, group)
    return consumers.with_kafkajs(address, fresh_name(), topic, 2)


@pytest.mark.parametrize("transact", [with_confluent_kafka, with_kafka_python, with_aiokafka, with_kafkajs])
def test_a_client_commits_aborts_and_sends_offsets(client, address, transact):
    topic, group, producer = client.topic(), Group(client).ready(), Producer(client)
    assert transact(address, producer.name, topic, group.name) == [b"first", b"last"]
    producer.await_state("CompleteCommit")
    assert client.read_values(topic)[::2] == [value for value, *_ in SCRIPT]
    assert group.offsets() == {(topic, 0): 1}
