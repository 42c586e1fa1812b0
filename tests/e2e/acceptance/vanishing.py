"""A worker's process that dies while it holds jobs. It reads its settings, and prints its deliveries."""

import json
import os
import sys
import time
from contextlib import suppress

from confluent_kafka import KafkaException, ShareConsumer

from .readers import delivery_of
from .topics import JOBS
from .worker import TICK_S

LIFE_S = 3


def main():
    consumer, messages = ShareConsumer(json.load(sys.stdin)), []
    consumer.subscribe([JOBS])
    deadline = time.monotonic() + LIFE_S
    while not messages and time.monotonic() < deadline:
        polled_at = time.time()
        with suppress(KafkaException):
            messages = [message for message in consumer.poll(TICK_S) if not message.error()]
    print(json.dumps([delivery_of(message, polled_at) for message in messages]), flush=True)
    # An ordinary exit would close the consumer, which releases the jobs and leaves the group.
    os._exit(0)


if __name__ == "__main__":
    main()
