"""group_consumer.py BOOTSTRAP GROUP TOPIC DIARY: a confluent-kafka consumer that runs until SIGTERM.

All consumers append to one diary, which puts their events in one order.
"""

import json
import os
import signal
import struct
import sys
from threading import Event

from confluent_kafka import Consumer, KafkaException

RECORDS_PER_COMMIT = 50
SETTINGS = {
    "enable.auto.commit": False,
    "auto.offset.reset": "earliest",
    "session.timeout.ms": 2000,
    "heartbeat.interval.ms": 100,
    "fetch.wait.max.ms": 100,
    "fetch.error.backoff.ms": 100,
    "reconnect.backoff.max.ms": 200,
    "retry.backoff.max.ms": 200,
    "topic.metadata.refresh.interval.ms": 500,
    "metadata.max.age.ms": 600_000,
    "log_level": 0,
}


def main(bootstrap, group, topic, diary_path):
    diary, stop = os.open(diary_path, os.O_WRONLY | os.O_APPEND), Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())

    def note(kind, detail):
        os.write(diary, json.dumps([os.getpid(), kind, detail]).encode() + b"\n")

    def on_assign(consumer, partitions):
        # librdkafka shows its generation only in what it hands to transactional producers.
        form, generation = struct.unpack_from("=7si", consumer.consumer_group_metadata())
        assert form == b"CGMDv2:"
        note("assigned", [(each.partition, generation) for each in partitions])

    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": group, **SETTINGS})
    consumer.subscribe([topic], on_assign=on_assign)
    while not stop.is_set():
        for _ in range(RECORDS_PER_COMMIT):
            message = consumer.poll(0.01)
            if message is None or message.error():
                break
            note("handled", [(message.partition(), message.offset())])
        try:
            committed = consumer.commit(asynchronous=False)
        except KafkaException:
            continue
        note("committed", [(each.partition, each.offset) for each in committed if not each.error])
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
