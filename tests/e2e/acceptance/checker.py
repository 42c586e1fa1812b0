"""Judges a history. It reads nothing else, so a run that failed can be judged again from its file."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from itertools import pairwise

from .facts import Facts
from .findings import Finding, Kind
from .jobs import check_jobs
from .positions import check_positions
from .restores import check_restored_positions, restored_logs


def check(events):
    return judge(Facts(events))


def judge(facts):
    rules = [_records, _order_of_writes, _readers, _groups, _copies, check_positions, _replicas]
    rules += [check_jobs, check_restored_positions]
    return [finding for rule in rules for finding in rule(facts)]


def _name(record):
    topic, partition = record.place
    return f"{record.id} ({topic}-{partition} at {', '.join(map(str, record.offsets)) or 'no known offset'})"


def _records(facts):
    """Each record has one offset and each offset one record, and only what was committed is read."""
    for event in facts.unknown_reads:
        yield Finding(Kind.NEVER_WRITTEN, f"nobody sent {event}")
    holders = {}
    for record in facts.records.values():
        if len(record.offsets) > 1:
            yield Finding(Kind.REPEATED, f"{_name(record)} has several offsets")
        for offset in record.offsets:
            if (first := holders.setdefault((record.place, offset), record)) is not record:
                yield Finding(Kind.LOST, f"{_name(first)} gave way to {record.id}")
        if record.is_read and not record.is_due():
            yield Finding(Kind.ABORTED_YET_READ, f"{_name(record)} of {record.unit.name}")
        if not record.offsets and record.is_due():
            yield Finding(Kind.LOST, f"{_name(record)} was read by nobody")


def _order_of_writes(facts):
    for log in facts.logs.values():
        latest = {}
        for record in log:
            if (before := latest.get(record.client)) and before.number > record.number:
                yield Finding(Kind.REORDERED, f"{_name(record)} was sent before {_name(before)}")
            latest[record.client] = record


def _readers(facts):
    """Checks that each reader got every record that is due, once and in order, unless retention or compaction
    may have removed it.
    """
    if not facts.finished_at.keys() - facts.restores.keys():
        yield Finding(Kind.UNFINISHED, "no reader reached the end, so a loss could not show")
    restored = {reader: restored_logs(facts, reader) for reader in facts.restores}
    for place in facts.places():
        whole = facts.logs[place], _successors(facts.logs[place])
        for reader in sorted(facts.reads.keys() | facts.finished_at.keys()):
            log, successors = whole
            if reader in restored:
                log, successors = restored[reader][place], _successors(restored[reader][place])
            reads = facts.reads[reader].get(place, [])
            yield from _order_of_reads(reader, reads)
            cleaning = _Cleaning(facts, facts.topics[place[0]], successors)
            read_at = {read.record: read.at for read in reads}
            for record, passed_at in _walk(facts, reader, log, reads):
                if passed_at is None:
                    cleaning.note_read(record, read_at[record], reads[0].at)
                elif not cleaning.may_have_taken(record, passed_at):
                    yield Finding(Kind.LOST, f"{reader} never got {_name(record)}")


def _order_of_reads(reader, reads):
    seen, last = set(), -1
    for offset, record, _ in reads:
        if offset in seen:
            yield Finding(Kind.REPEATED, f"{reader} got {_name(record)} again")
        elif offset < last:
            yield Finding(Kind.REORDERED, f"{reader} got {_name(record)} after offset {last}")
        seen.add(offset)
        last = offset


def _walk(facts, reader, log, reads):
    """Yields each record in the range that a reader covered, with the time at which the reader skipped it, or
    None if it read it.
    """
    got, reads = {read.record for read in reads}, sorted(reads, key=lambda read: read.offset)
    if not reads and reader not in facts.finished_at:
        return
    start, end = 0, len(log)
    if reader in facts.group_of:
        start = bisect_left(log, reads[0].offset, key=lambda record: record.offsets[0])
    if reader not in facts.finished_at:
        end = bisect_right(log, reads[-1].offset, key=lambda record: record.offsets[0])
    for record in log[start:end]:
        if record in got:
            yield record, None
        else:
            later = bisect_left(reads, record.offsets[0], key=lambda read: read.offset)
            yield record, reads[later].at if later < len(reads) else facts.finished_at[reader]


def _successors(log):
    """Maps each record to the next record with the same key."""
    successors, latest = {}, {}
    for record in log:
        if record.key in latest:
            successors[latest[record.key]] = record
        latest[record.key] = record
    return successors


class _Cleaning:
    """Decides whether retention or compaction explains a record that a reader missed.

    It covers one reader of one partition, and takes the records in offset order.
    """

    def __init__(self, facts, topic, successors):
        self.frozen_at, self.successors = facts.frozen_at, successors
        self.retention_s, self.tombstone_s = topic.get("retention_s"), topic.get("tombstone_s")
        # When it read each key's last record, if that was a value.
        self.value_read_at, self.is_past_start = {}, False

    def note_read(self, record, at, first_read_at):
        self.value_read_at[record.key] = -math.inf if record.is_tombstone else at
        # Once retention is off, the start no longer moves, and so cannot overtake a reader.
        self.is_past_start = first_read_at > self.frozen_at

    def may_have_taken(self, record, at):
        if self.retention_s is not None:
            return not self.is_past_start and record.at + self.retention_s <= min(at, self.frozen_at)
        if self.tombstone_s is None:
            return False
        if (successor := self.successors.get(record)) and successor.at <= at:
            return True
        # A tombstone must outlast its key's value by that long, or the value would come back to life.
        since = max(record.at, self.value_read_at.get(record.key, -math.inf))
        return record.is_tombstone and since + self.tombstone_s <= at


def _due_in(facts, topic):
    return [record for place in facts.places() if place[0] == topic for record in facts.logs[place]]


def _groups(facts):
    """Checks that every record reached at least one member of each group."""
    got = defaultdict(set)
    for reader, group in facts.group_of.items():
        got[group].update(read.record for reads in facts.reads[reader].values() for read in reads)
    for name, group in facts.groups.items():
        for record in _due_in(facts, group["topic"]):
            if record not in got[name]:
                yield Finding(Kind.LOST, f"no member of {name} got {_name(record)}")


def _copies(facts):
    """The consume-transform-produce loop commits one copy of each record, in the order of the originals."""
    counts = Counter()
    for log in facts.logs.values():
        sources = [facts.records[record.source] for record in log if record.source]
        counts.update(sources)
        for before, after in pairwise(sources):
            if before.offsets > after.offsets:
                yield Finding(Kind.REORDERED, f"{_name(after)} was copied after {_name(before)}")
    for group in facts.groups.values():
        for record in _due_in(facts, group["topic"]) if group["copies"] else []:
            if counts[record] != 1:
                kind = Kind.REPEATED if counts[record] else Kind.LOST
                yield Finding(kind, f"{_name(record)} has {counts[record]} committed copies")


def _replicas(facts):
    """Checks the replicas' files, apart from their records, which are checked like those of any reader."""
    digests = defaultdict(dict)
    for event in facts.others["replica"]:
        name = f"{event['topic']}-{event['partition']}"
        digests[name][event["node"]] = event["digest"]
        if event["open"]:
            yield Finding(Kind.UNFINISHED, f"node {event['node']} has an open transaction in {name}")
    for name, by_node in digests.items():
        if len(set(by_node.values())) > 1:
            yield Finding(Kind.REPLICAS_DIFFER, f"{name} has the digests {by_node}")
