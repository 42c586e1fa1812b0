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
    is_acknowledged: bool = False
    is_read: bool = False
    # More than one is a fault.
    offsets: tuple = ()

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
                self.records[event["id"]].is_acknowledged = True
                self.records[event["id"]].found_at(event["offset"])
            case "offsets":
                unit = self._unit(event["unit"])
                unit.group, unit.offsets = event["group"], event["offsets"]
            case "commit":
                self._unit(event["unit"]).is_asked = True
                self.timeline.append(event)
            case "outcome":
                self._unit(event["unit"]).told = event["committed"]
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
            case "replica" | "fault" | "healed" | "sample" | "notice":
                self.others[event["kind"]].append(event)
            case kind:
                raise ValueError(f"the history has an event of the unknown kind {kind!r}")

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
        )
        self.records[record.id] = record
        if unit:
            unit.records.append(record)

    def _read(self, event):
        record, place = self.records.get(event["id"]), (event["topic"], event["partition"])
        if not record or (record.place, record.digest) != (place, event["digest"]):
            self.unknown_reads.append(event)
            return
        record.is_read = True
        record.found_at(event["offset"])
        reads = self.reads[event["reader"]][place]
        if not reads and event["reader"] in self.group_of:
            self.timeline.append(event)
        reads.append(Read(event["offset"], record, event["at"]))
