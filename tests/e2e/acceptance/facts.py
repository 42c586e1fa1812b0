"""Indexes a history's events by subject, and infers the outcomes that the clients could not know."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(slots=True, eq=False)
class Unit:
    """A transaction, or a plain commit of offsets."""

    name: str
    is_asked: bool = False
    told: bool | None = None
    told_at: float = math.inf
    records: list = field(default_factory=list)
    group: str | None = None
    offsets: list = field(default_factory=list)

    @property
    def has_unknown_outcome(self):
        return self.is_asked and self.told is None

    def fate(self):
        """Whether it committed.

        If the client never learned the outcome, it committed if any of its records was read. The result is
        then None if it has no records.
        """
        if self.has_unknown_outcome:
            return any(record.is_read for record in self.records) if self.records else None
        return bool(self.told)


@dataclass(slots=True, eq=False)
class Record:
    id: str
    number: int
    at: float
    client: str
    place: tuple
    key: str | None
    is_tombstone: bool
    digest: int
    unit: Unit | None
    source: str | None
    due_at: float | None = None
    acknowledged_at: float = math.inf
    is_read: bool = False
    # More than one is a fault.
    offsets: tuple = ()

    @property
    def is_acknowledged(self):
        return self.acknowledged_at < math.inf

    def is_due(self):
        """Whether readers must get it. A write that was never answered is due once anyone has read it."""
        return self.unit.fate() if self.unit else self.is_acknowledged or self.is_read

    def found_at(self, offset):
        if offset is not None and offset not in self.offsets:
            self.offsets += (offset,)


class Read(NamedTuple):
    offset: int
    record: Record
    at: float


class Delivery(NamedTuple):
    count: int
    polled_at: float
    at: float


@dataclass(slots=True)
class Settlement:
    """A worker's acknowledgement of one delivery. `confirmed` is None if it never learned the result."""

    count: int
    outcome: str
    confirmed: bool | None = None
    answered_at: float = math.inf

    @property
    def may_count(self):
        return self.confirmed is not False


class Facts:
    def __init__(self, events):
        self.topics, self.groups, self.records, self.units = {}, {}, {}, {}
        # By reader, and then by topic and partition.
        self.reads = defaultdict(lambda: defaultdict(list))
        self.group_of, self.finished_at, self.frozen_at = {}, {}, math.inf
        # Reads that match nothing that was sent there.
        self.unknown_reads = []
        # In order: the events that bear on groups' positions, with each member's first read of a partition.
        self.timeline = []
        self.queue, self._requests = None, {}
        # By job.
        self.deliveries, self.settlements = defaultdict(list), defaultdict(list)
        self.dead_letter_readers = defaultdict(set)
        # Each read of a dead letter, with its job.
        self.dead_letters = []
        # By reader.
        self.restores = {}
        self.others = defaultdict(list)
        for event in events:
            self._take(event)
        self.logs = defaultdict(list)
        for record in self.records.values():
            if record.offsets and record.is_due():
                self.logs[record.place].append(record)
        for log in self.logs.values():
            log.sort(key=lambda record: record.offsets[0])

    def places(self):
        return [(name, at) for name, topic in self.topics.items() for at in range(topic["partitions"])]

    def _unit(self, name):
        return self.units.setdefault(name, Unit(name))

    def _take(self, event):
        match event["kind"]:
            case "read":
                self._read(event)
            case "send":
                self._send(event)
            case "ack":
                self.records[event["id"]].acknowledged_at = event["at"]
                self.records[event["id"]].found_at(event["offset"])
            case "offsets":
                unit = self._unit(event["unit"])
                unit.group, unit.offsets = event["group"], event["offsets"]
            case "commit":
                self._unit(event["unit"]).is_asked = True
                self.timeline.append(event)
            case "outcome":
                self._unit(event["unit"]).told = event["committed"]
                self._unit(event["unit"]).told_at = event["at"]
                self.timeline.append(event)
            case "assign":
                self.group_of[event["reader"]] = event["group"]
                self.timeline.append(event)
            case "lookup" | "position" | "reopened":
                self.timeline.append(event)
            case "topic":
                self.topics[event["topic"]] = event
            case "group":
                self.groups[event["group"]] = event
            case "finish":
                self.finished_at[event["reader"]] = event["at"]
            case "frozen":
                self.frozen_at = event["at"]
            case "queue" | "deliver" | "settle" | "settled" | "letter":
                self._take_of_queue(event)
            case "restored":
                self.restores[event["reader"]] = event
            case "replica" | "on_disk" | "abandon" | "fault" | "healed" | "sample" | "notice":
                self.others[event["kind"]].append(event)
            case kind:
                raise ValueError(f"the history has an event of the unknown kind {kind!r}")

    def _take_of_queue(self, event):
        match event["kind"]:
            case "queue":
                self.queue = event
            case "deliver" if job := self._identify(event):
                self.deliveries[job].append(
                    Delivery(event["count"], event["polled_at"], event["received_at"])
                )
            case "settle" if job := self.records.get(event["id"]):
                self._requests[event["request"]] = Settlement(event["count"], event["outcome"])
                self.settlements[job].append(self._requests[event["request"]])
            case "settled" if settlement := self._requests.pop(event["request"], None):
                settlement.confirmed, settlement.answered_at = event["confirmed"], event["at"]
            case "letter" if job := self._identify(event):
                self.dead_letters.append((job, event))
                self.dead_letter_readers[job].add(event["reader"])

    def _send(self, event):
        unit = self._unit(event["unit"]) if event["unit"] else None
        record = Record(
            id=event["id"],
            number=len(self.records),
            at=event["at"],
            client=event["client"],
            place=(event["topic"], event["partition"]),
            key=event["key"],
            is_tombstone=event["tombstone"],
            digest=event["digest"],
            unit=unit,
            source=event["source"],
            due_at=event.get("due_at"),
        )
        self.records[record.id] = record
        if unit:
            unit.records.append(record)

    def _identify(self, event):
        """The record that a client got, or None if nobody sent it there."""
        record, place = self.records.get(event["id"]), (event["topic"], event["partition"])
        if not record or (record.place, record.digest) != (place, event["digest"]):
            self.unknown_reads.append(event)
            return None
        record.is_read = True
        record.found_at(event["offset"])
        return record

    def _read(self, event):
        if not (record := self._identify(event)):
            return
        reads = self.reads[event["reader"]][record.place]
        if not reads and event["reader"] in self.group_of:
            self.timeline.append(event)
        reads.append(Read(event["offset"], record, event["at"]))
