"""Reads a stopped node's segment files as a read_committed consumer would, into the history.

With a bucket, a replica's log is its files, preceded by the segments that it evicted. It may never have had
some of the batches before its files, since a replica that is behind skips what has left its leader's disk.
Only those are borrowed from the log that the cluster served.
"""

import hashlib
import struct
from collections import defaultdict

from harness.records import CONTROL, batches
from harness.transactions import TRANSACTIONAL

from .evicted import evicted_batches
from .history import digest
from .readers import note_letter
from .topics import CLICKS, FAILED_JOBS, PROFILES

COMMIT_KEY = struct.pack(">hh", 0, 1)


def read_files(history, nodes, ends, served):
    """`served` has the file with each partition's served log, if segments may have left the disks."""
    for place, end in ends.items():
        log = batches(served[place].read_bytes()) if place in served else []
        if place in served:
            _note_replica(history, "the served log", place, log, end, open=0)
        evicted = {node.id: evicted_batches(node, place) if log else [] for node in nodes}
        # A replica skips only what has left another's disk.
        lendable = log if any(evicted.values()) else []
        for node in nodes:
            stored = batches(node.stored(*place))
            first = min((int(path.stem) for path in node.segments(*place)), default=end)
            whole, counts = complete(stored, first, evicted[node.id], lendable)
            records, open_count = _committed(whole)
            for record in records:
                _note_record(history, _reader(node), place, record)
            _note_replica(history, node.id, place, whole, end, open=open_count, **counts)
    for node in nodes:
        history.add("finish", reader=_reader(node))


def complete(stored, first, evicted, served):
    """A replica's whole log, and where its batches came from. Its files begin at the offset `first`."""
    # Retention removes segments in the same way as eviction.
    start = served[0].base if served else first
    # A replica whose log was discarded may have copied and evicted a batch twice.
    own = {each.raw: each for each in evicted if each.base >= start}
    for each in stored:
        own.pop(each.raw, None)
    had = {each.base for each in (*own.values(), *stored)}
    borrowed = [each for each in served if each.last < first and each.base not in had]
    earlier = sorted([*own.values(), *borrowed], key=lambda each: each.base)
    return earlier + stored, {"evicted": len(own), "borrowed": len(borrowed)}


def _reader(node):
    return f"files-of-node-{node.id}"


def _note_record(history, reader, place, record):
    headers = [(name.decode(), value) for name, value in record.headers]
    if place[0] == FAILED_JOBS:
        note_letter(history, reader, headers, record.key, record.value)
        return
    history.add(
        "read",
        reader=reader,
        topic=place[0],
        partition=place[1],
        offset=record.offset,
        id=dict(headers).get("id", b"").decode(),
        digest=digest(record.key, record.value),
    )


def _note_replica(history, node, place, log, end, **counts):
    # A new coordinator may repeat a marker at any time, so bytes are compared only up to a known end.
    raw = b"".join(each.raw for each in log if each.base < end)
    # Each replica cleans at its own pace.
    whole = None if place[0] in (PROFILES, CLICKS) else hashlib.sha256(raw).hexdigest()
    history.add("replica", node=node, topic=place[0], partition=place[1], digest=whole, **counts)


def _committed(stored):
    """The records outside transactions and of committed ones, and how many transactions have no marker."""
    hidden, undecided = set(), defaultdict(list)
    for index, each in enumerate(stored):
        (flags,) = struct.unpack_from(">h", each.raw, 21)
        if flags & CONTROL:
            hidden.add(index)
            ended = undecided.pop(each.producer_id, [])
            if [record.key for record in each.records] != [COMMIT_KEY]:
                hidden.update(ended)
        elif flags & TRANSACTIONAL and each.records:
            undecided[each.producer_id].append(index)
    hidden.update(*undecided.values())
    records = [record for index, each in enumerate(stored) if index not in hidden for record in each.records]
    return records, len(undecided)
