"""Counts what a history shows to have happened. A run in which any count is zero has proved too little."""

from collections import Counter

from .faults import KINDS
from .jobs import ACCEPT, REJECT, RELEASE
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
        **_counts_of_jobs(facts),
        **_counts_of_bucket(facts),
    }


def _counts_of_jobs(facts):
    settlements = [each for of_job in facts.settlements.values() for each in of_job]
    confirmed = Counter(each.outcome for each in settlements if each.confirmed)
    delivered = {job: [each.count for each in of_job] for job, of_job in facts.deliveries.items() if of_job}
    dead = {job for job, _ in facts.dead_letters}
    rejected = {job for job in dead if any(each.outcome == REJECT for each in facts.settlements[job])}
    abandoned = [(facts.records.get(event["id"]), event["count"]) for event in facts.others["abandon"]]
    return {
        "jobs": len(delivered),
        "scheduled jobs": sum(job.due_at is not None for job in delivered),
        **{f"confirmed: {outcome}": confirmed[outcome] for outcome in (ACCEPT, RELEASE, REJECT)},
        "jobs that came back from a dead worker": sum(
            max(delivered.get(job, [0])) > count for job, count in abandoned
        ),
        "dead letters of rejected jobs": len(rejected),
        "dead letters of jobs that ran out of tries": len(dead - rejected),
    }


def _counts_of_bucket(facts):
    firsts = {(event["topic"], event["partition"]): event["offset"] for event in facts.others["on_disk"]}
    fresh = facts.reads["fresh-reader"]
    return {
        "records read that only the bucket had": sum(
            read.offset < first for place, first in firsts.items() for read in fresh.get(place, [])
        ),
        "evicted batches of replicas compared": sum(it.get("evicted", 0) for it in facts.others["replica"]),
        **{f"records of {name}": sum(map(len, facts.reads[name].values())) for name in facts.restores},
    }


def counts_of_chance(facts):
    """What a run may well lack."""
    settlements = Counter(each.confirmed for of_job in facts.settlements.values() for each in of_job)
    return {
        "commits left in doubt": sum(unit.has_unknown_outcome for unit in facts.units.values()),
        "acknowledgements of jobs left in doubt": settlements[None],
        "acknowledgements of jobs that came too late": settlements[False],
        "batches of replicas that were not seen before they left the disk": sum(
            event.get("borrowed", 0) for event in facts.others["replica"]
        ),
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
