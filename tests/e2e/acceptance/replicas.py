"""Reads a stopped node's segment files as a read_committed consumer would, into the history."""

import hashlib
import struct
from collections import defaultdict

from harness.records import CONTROL, batches
from harness.transactions import TRANSACTIONAL

from .history import digest
from .topics import CONFIGS, PLACES

COMMIT_KEY = struct.pack(">hh", 0, 1)


def read_files(history, node, ends):
    reader = f"files-of-node-{node.id}"
    for topic, partition in PLACES:
        stored = batches(node.stored(topic, partition))
        records, open_count = _committed(stored)
        for record in records:
            history.add(
                "read",
                reader=reader,
                topic=topic,
                partition=partition,
                offset=record.offset,
                id=dict(record.headers).get(b"id", b"").decode(),
                digest=digest(record.key, record.value),
            )
        # A new coordinator may repeat a marker at any time, so bytes are compared only up to a known end.
        raw = b"".join(each.raw for each in stored if each.base < ends[topic, partition])
        # Each replica cleans at its own pace.
        whole = None if CONFIGS[topic] else hashlib.sha256(raw).hexdigest()
        history.add("replica", node=node.id, topic=topic, partition=partition, digest=whole, open=open_count)
    history.add("finish", reader=reader)


def _committed(stored):
    """The records outside transactions and of committed ones, and how many transactions have no marker."""
    hidden, undecided = set(), defaultdict(list)
    for each in stored:
        (flags,) = struct.unpack_from(">h", each.raw, 21)
        if flags & CONTROL:
            hidden.add(each.position)
            ended = undecided.pop(each.producer_id, [])
            if [record.key for record in each.records] != [COMMIT_KEY]:
                hidden.update(ended)
        elif flags & TRANSACTIONAL and each.records:
            undecided[each.producer_id].append(each.position)
    hidden.update(*undecided.values())
    return [record for each in stored if each.position not in hidden for record in each.records], len(
        undecided
    )
