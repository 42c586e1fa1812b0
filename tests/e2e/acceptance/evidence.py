"""Counts what a history shows to have happened. A run in which any count is zero has proved too little."""

from collections import Counter

from .faults import KINDS
from .short_lived import SHORT_LIVED
from .topics import BILLING, CLICKS, COPYING, PROFILES


def _removed(facts, topic):
    """The committed records that some replica's files no longer have."""
    places = [place for place in facts.places() if place[0] == topic]
    readers = [reader for reader in facts.finished_at if reader.startswith("files-")]
    kept = [{read.record for at in places for read in facts.reads[reader][at]} for reader in readers]
    return [record for at in places for record in facts.logs[at] if not all(record in each for each in kept)]


def _expired_tombstones(facts):
    """Counts the tombstones that were removed although no later record has their key."""
    last = {(at, record.key): record for at, log in facts.logs.items() for record in log}
    return sum(each.is_tombstone and last[each.place, each.key] is each for each in _removed(facts, PROFILES))


def counts(facts):
    faults = Counter(event["fault"] for event in facts.others["fault"])
    return {
        **{f"faults: {kind}": faults[kind] for kind in KINDS},
        "faults that hit the controller": sum(event["hits_controller"] for event in facts.others["fault"]),
        **counts_of_work(facts),
        "tombstones that expired": _expired_tombstones(facts),
    }


def counts_of_work(facts):
    due = [record for log in facts.logs.values() for record in log]
    transactions = [unit for unit in facts.units.values() if unit.records]
    aborted = [unit for unit in transactions if not unit.fate()]
    assignments = Counter(facts.group_of.values())
    return {
        "records of idempotent producers": sum(not record.unit for record in due),
        "records of committed transactions": sum(bool(record.unit) for record in due),
        "copies among them": sum(bool(record.source) for record in due),
        **{f"records of {name}": sum(record.client == name for record in due) for name in SHORT_LIVED},
        "committed transactions": len(transactions) - len(aborted),
        "aborted transactions": len(aborted),
        "aborted transactions with offsets": sum(bool(unit.offsets) for unit in aborted),
        "aborted records that were stored": sum(
            it.is_acknowledged for unit in aborted for it in unit.records
        ),
        "plain commits of offsets": sum(bool(unit.told) for unit in facts.units.values() if not unit.records),
        **{f"assignments in {group}": assignments[group] for group in (BILLING, COPYING)},
        "positions looked up": sum(event["kind"] == "position" for event in facts.timeline),
        "tombstones": sum(record.is_tombstone for record in due),
        "records that compaction removed": len(_removed(facts, PROFILES)),
        "records that retention removed": len(_removed(facts, CLICKS)),
        "reads": sum(len(reads) for places in facts.reads.values() for reads in places.values()),
    }
