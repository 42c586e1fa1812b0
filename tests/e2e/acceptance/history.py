"""What the clients asked and were told, as a JSON object a line.

A request is written before it is made and a response after it has come, so the order of the lines is an order
in real time. Every event has its `kind`, and `at` in seconds of the clock that the brokers use too.

topic     topic, partitions, and retention_s if records expire, or tombstone_s if it is compacted
group     group, the topic that it reads, and whether it copies each record
queue     group, topic, delivery_limit: the share group
send      id, client, topic, partition, key, tombstone, digest, unit (its transaction), source (of a copy),
          and due_at if it is a scheduled job
ack       id, offset (null if the client was not told)
offsets   unit, group, offsets: the positions that a transaction or a plain commit would store
commit    unit: the client is about to ask for the commit
outcome   unit, committed: what it was told
assign    reader, group: a member has new partitions. Each assignment counts as a reader of its own.
read      reader, topic, partition, offset, id, digest; always at read_committed
finish    reader: it has read every partition from the start to the end
lookup    client, group: it is about to ask for the committed offsets
position  client, group, offsets: the response
deliver   client, id, topic, partition, offset, digest, count, and when the poll began and ended: polled_at,
          received_at
settle    request, id, count, outcome: a worker is about to accept, release or reject that delivery
settled   request, confirmed: it was told that this was stored, or that it no longer holds the job
abandon   id, count: the worker died with that delivery
letter    reader, the id and digest of a dead letter, and the job's topic, partition, offset and count
replica   node, topic, partition, digest of its files' bytes (null if it is cleaned), open transactions, and
          how many batches came from segments that it had `evicted`, or were `borrowed` from the served log
on_disk   topic, partition, offset: no node's disk has an earlier record
restored  reader, backup_at, ends, positions: the reader's node was restored from a point after backup_at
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
