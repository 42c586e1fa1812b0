"""What the clients asked and were told, as a JSON object a line.

A request is written before it is made and a response after it has come, so the order of the lines is an order
in real time. Every event has its `kind`, and `at` in seconds of the clock that the brokers use too.

topic     topic, partitions, and retention_s if records expire, or tombstone_s if it is compacted
group     group, the topic that it reads, and whether it copies each record
send      id, client, topic, partition, key, tombstone, digest, unit (its transaction), source (of a copy)
ack       id, offset (null if the client was not told)
offsets   unit, group, offsets: the positions that a transaction or a plain commit would store
commit    unit: the client is about to ask for the commit
outcome   unit, committed: what it was told
assign    reader, group: a member has new partitions. Each assignment counts as a reader of its own.
read      reader, topic, partition, offset, id, digest; always at read_committed
finish    reader: it has read every partition from the start to the end
lookup    client, group: it is about to ask for the committed offsets
position  client, group, offsets: the response
replica   node, topic, partition, digest of its files' bytes (null if it is cleaned), open transactions
frozen    retention has been turned off
stall     client, topic, partition, and librdkafka's statistics: its view of the partition, and of the brokers
reopened  every node was stopped and has started again
fault, healed, sample, notice: the faults, the nodes' resources, and errors that clients got over
"""

import json
import time
import zlib
from threading import Lock


def digest(key, value):
    return zlib.crc32(repr((key, value)).encode())


class History:
    def __init__(self, path):
        self._file, self._lock = path.open("w", buffering=1), Lock()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._lock:
            self._file.close()

    def add(self, kind, **fields):
        with self._lock:
            event = {"kind": kind, "at": time.time(), **fields}
            self._file.write(json.dumps(event, separators=(",", ":")) + "\n")


def events(path):
    with path.open() as lines:
        yield from map(json.loads, lines)
