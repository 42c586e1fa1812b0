"""Stock clients, at their default settings, produce and read back by partition."""

import asyncio
import subprocess
from contextlib import closing

import aiokafka
import confluent_kafka
import confluent_kafka.admin
import kafka
import pytest

from harness import TIMEOUT_SECONDS, fresh_name, until

# Repetitive, since clients send a batch uncompressed if compression does not shrink it.
VALUES = [b"%04d " % n + b"ringlane " * 60 for n in range(300)]


class Kcat:
    @staticmethod
    def run(address, *arguments, data=b""):
        command = ["kcat", "-b", address, *map(str, arguments)]
        return subprocess.run(
            command, input=data, stdout=subprocess.PIPE, check=True, timeout=TIMEOUT_SECONDS
        ).stdout

    def produce(self, address, topic, partition, values, codec):
        options = ["-z", codec] if codec else []
        self.run(address, "-P", "-t", topic, "-p", partition, *options, data=b"\n".join(values) + b"\n")

    def consume(self, address, topic, partition, count):
        return self.run(
            address, "-C", "-t", topic, "-p", partition, "-o", "beginning", "-c", count
        ).splitlines()


class ConfluentKafka:
    def produce(self, address, topic, partition, values, codec):
        options = {"compression.type": codec} if codec else {}
        producer, errors = confluent_kafka.Producer({"bootstrap.servers": address, **options}), []
        # Without this, it may take a second to look up a topic that it first meets while connecting.
        producer.list_topics(topic, TIMEOUT_SECONDS)
        for value in values:
            producer.produce(
                topic, value, partition=partition, on_delivery=lambda error, _: errors.append(error)
            )
        producer.flush(TIMEOUT_SECONDS)
        assert errors == [None] * len(values)

    def consume(self, address, topic, partition, count):
        # It demands a group id even when it never joins the group.
        settings = {"bootstrap.servers": address, "group.id": "unused", "enable.auto.commit": False}
        with closing(confluent_kafka.Consumer(settings)) as consumer:
            consumer.assign(
                [confluent_kafka.TopicPartition(topic, partition, confluent_kafka.OFFSET_BEGINNING)]
            )
            messages = consumer.consume(count, TIMEOUT_SECONDS)
        assert not any(message.error() for message in messages)
        return [message.value() for message in messages]


class KafkaPython:
    def produce(self, address, topic, partition, values, codec):
        with closing(kafka.KafkaProducer(bootstrap_servers=address, compression_type=codec)) as producer:
            for sent in [producer.send(topic, value, partition=partition) for value in values]:
                sent.get(TIMEOUT_SECONDS)

    def consume(self, address, topic, partition, count):
        with closing(kafka.KafkaConsumer(bootstrap_servers=address)) as consumer:
            consumer.assign([kafka.TopicPartition(topic, partition)])
            consumer.seek_to_beginning()
            return [next(consumer).value for _ in range(count)]


class Aiokafka:
    def produce(self, address, topic, partition, values, codec):
        async def run():
            async with aiokafka.AIOKafkaProducer(
                bootstrap_servers=address, compression_type=codec
            ) as producer:
                await asyncio.gather(
                    *[await producer.send(topic, value, partition=partition) for value in values]
                )

        asyncio.run(asyncio.wait_for(run(), TIMEOUT_SECONDS))

    def consume(self, address, topic, partition, count):
        async def run():
            async with aiokafka.AIOKafkaConsumer(bootstrap_servers=address) as consumer:
                consumer.assign([aiokafka.TopicPartition(topic, partition)])
                await consumer.seek_to_beginning()
                return [(await consumer.getone()).value for _ in range(count)]

        return asyncio.run(asyncio.wait_for(run(), TIMEOUT_SECONDS))


@pytest.fixture(params=[Kcat, ConfluentKafka, KafkaPython, Aiokafka])
def stock(request):
    return request.param()


def test_each_partition_reads_back_what_was_produced_to_it(stock, client, address):
    topic = client.topic(2)
    halves = [VALUES[0::2], VALUES[1::2]]
    for partition, values in enumerate(halves):
        stock.produce(address, topic, partition, values, None)
    for partition, values in enumerate(halves):
        assert client.read_values(topic, partition) == values
        assert stock.consume(address, topic, partition, len(values)) == values


def test_producing_creates_the_topic(stock, client, address):
    topic = fresh_name()
    stock.produce(address, topic, 0, VALUES, None)
    assert client.read_values(topic) == VALUES


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_codec_is_stored_compressed_and_read_back(stock, client, address, codec):
    topic = client.topic()
    stock.produce(address, topic, 0, VALUES, codec)
    assert {each.codec for each in client.read_batches(topic)} == {codec}
    assert stock.consume(address, topic, 0, len(VALUES)) == VALUES


def test_librdkafka_produces_idempotently(client, address):
    topic = client.topic()
    Kcat.run(address, "-P", "-t", topic, "-X", "enable.idempotence=true", data=b"\n".join(VALUES) + b"\n")
    assert client.read_values(topic) == VALUES
    assert min(each.producer_id for each in client.read_batches(topic)) >= 0


def test_librdkafka_admin_creates_grows_and_deletes_a_topic(client, address):
    admin, topic = confluent_kafka.admin.AdminClient({"bootstrap.servers": address}), fresh_name()
    admin.create_topics([confluent_kafka.admin.NewTopic(topic, 2)])[topic].result(TIMEOUT_SECONDS)
    admin.create_partitions([confluent_kafka.admin.NewPartitions(topic, 3)])[topic].result(TIMEOUT_SECONDS)
    until(lambda: len(client.describe(topic).partitions) == 3, "the third partition")
    admin.delete_topics([topic])[topic].result(TIMEOUT_SECONDS)
    client.await_deletion(topic)
