"""Consumers read while retention and compaction work under them and the broker is killed."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import confluent_kafka
import kafka

from harness import until
from harness.broker import PROMPT_MAINTENANCE
from harness.client import MIB, Client
from harness.errors import Error
from harness.load import Load
from harness.records import batches


def read_raw(address, topic, seen, done):
    at = 0
    while not done.wait(0.01):
        with suppress(ConnectionError), Client(address) as client:
            while not done.is_set():
                response = client.fetch(topic, at, max_wait_ms=50, partition_max_bytes=100_000)
                if response.error_code == Error.OFFSET_OUT_OF_RANGE:
                    start = client.start_offset(topic)
                    assert start > at, "the log lost records that had been read"
                    at = start
                    continue
                assert response.error_code == Error.NONE
                for each in batches(response.records):
                    seen += [(one.offset, one.key, one.value) for one in each.records if one.offset >= at]
                    at = each.last + 1


def read_confluent(address, topic, seen, done):
    settings = {
        "bootstrap.servers": address,
        "group.id": "unused",
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "check.crcs": True,
        "reconnect.backoff.max.ms": 100,
        "log_level": 0,
    }
    with closing(confluent_kafka.Consumer(settings)) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(topic, 0, confluent_kafka.OFFSET_BEGINNING)])
        while not done.is_set():
            for message in consumer.consume(500, 0.05):
                assert not message.error()
                seen.append((message.offset(), message.key(), message.value()))


def read_kafka_python(address, topic, seen, done):
    settings = {"auto_offset_reset": "earliest", "reconnect_backoff_max_ms": 100}
    with closing(kafka.KafkaConsumer(bootstrap_servers=address, **settings)) as consumer:
        consumer.assign([kafka.TopicPartition(topic, 0)])
        while not done.is_set():
            for messages in consumer.poll(50).values():
                seen += [(message.offset, message.key, message.value) for message in messages]


@contextmanager
def consumers(load):
    """Yields a function that waits until each has read the log's last record, and returns what each saw."""
    readers, done = [read_raw, read_confluent, read_kafka_python], threading.Event()
    sights = [[] for _ in readers]
    with ThreadPoolExecutor(len(readers)) as pool:
        runs = [
            pool.submit(reader, load.broker.address, load.topic, seen, done)
            for reader, seen in zip(readers, sights, strict=True)
        ]

        def catch_up():
            last = load.broker.client().end_offset(load.topic) - 1

            def have_all():
                for run in runs:
                    assert not run.done(), f"a consumer stopped: {run.exception()!r}"
                return all(seen and seen[-1][0] == last for seen in sights)

            until(have_all, "the consumers")
            return sights

        try:
            yield catch_up
        finally:
            done.set()


def finish(load):
    """Every acknowledged record, as (offset, key, value) in order."""
    for producer in load.producers:
        producer.finish(load.broker.client())
    written = sorted(
        (sent.offset + record.offset, record.key, record.value)
        for producer in load.producers
        for sent in producer.acknowledged
        for record in batches(sent.raw)[0].records
    )
    assert [offset for offset, _, _ in written] == list(range(load.broker.client().end_offset(load.topic)))
    return written


def run_with_kills(configs, brokers, has_worked):
    """Returns the load, all that it wrote, and what each of six consumers saw: three came afterwards."""
    broker = brokers(settings=PROMPT_MAINTENANCE).start()
    load = Load(broker, partitions=1, producers=2, configs={"segment.bytes": MIB, **configs}, keys=200)
    with consumers(load) as catch_up:
        for shards in (1, 3, 2):
            with load.running(batches_each=60):
                until(lambda: has_worked(load), "the cleaning")
                broker.kill()
            broker.shards = shards
            broker.start()
        written = finish(load)
        sights = catch_up()
    with consumers(load) as catch_up:
        sights += catch_up()
    for seen in sights:
        offsets = [offset for offset, _, _ in seen]
        assert offsets == sorted(set(offsets)), "records were repeated or reordered"
        assert [record[0] for record in seen if record != written[record[0]]] == []
    return load, written, sights


def test_consumers_read_through_retention(brokers):
    load, written, sights = run_with_kills(
        {"retention.bytes": 2 * MIB}, brokers, lambda load: int(load.broker.segments(load.topic)[0].stem) > 0
    )
    until(lambda: len(load.broker.segments(load.topic)) <= 4, "old segments to go")
    start = load.broker.client().start_offset(load.topic)
    assert sum(len(value) for _, _, value in written[start:]) > MIB
    for seen in sights:
        assert [offset for offset, _, _ in seen if offset >= start] == list(range(start, len(written)))


def test_consumers_read_through_compaction_and_end_with_each_keys_last_value(brokers):
    configs = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0.01}
    _, written, sights = run_with_kills(configs, brokers, lambda load: "compacted" in load.broker.log)
    for seen in sights:
        assert {key: offset for offset, key, _ in seen} == {key: offset for offset, key, _ in written}
    assert len(sights[-1]) < len(written)
