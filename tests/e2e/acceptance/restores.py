"""The checker's rules for restored nodes.

`restored_logs` says which records such a node must have. Its reader is then held to those like any other.
"""

from .findings import Finding, Kind
from .positions import NO_OFFSET


def _kept_transactions(facts, reader):
    """Those of which the node has a record or a later one of the same client, or that preceded the backup."""
    read = {it.record for reads in facts.reads[reader].values() for it in reads if it.record.unit}
    latest = {}
    for record in read:
        latest[record.client] = max(record.number, latest.get(record.client, -1))
    backup_at = facts.restores[reader]["backup_at"]
    return {
        unit
        for unit in facts.units.values()
        if unit.records
        and unit.fate()
        and (unit.told_at < backup_at or unit.records[0].number <= latest.get(unit.records[0].client, -1))
    }


def restored_logs(facts, reader):
    """Each log up to the node's end or the backup, whichever is later, and with only whole transactions."""
    restore, kept = facts.restores[reader], _kept_transactions(facts, reader)
    ends = {(topic, partition): end for topic, partition, end in restore["ends"]}

    def belongs(record):
        if record.unit:
            return record.unit in kept
        return record.offsets[0] < ends[record.place] or record.acknowledged_at < restore["backup_at"]

    return {place: [record for record in facts.logs[place] if belongs(record)] for place in facts.places()}


def check_restored_positions(facts):
    for reader, restore in facts.restores.items():
        ends = {(topic, partition): end for topic, partition, end in restore["ends"]}
        kept = _kept_transactions(facts, reader)
        for group, topic, partition, offset in restore["positions"]:
            where = f"{reader} has {group} at {offset} in {topic}-{partition}"
            if offset > ends[topic, partition]:
                yield Finding(Kind.POSITION_PAST_END, f"{where}, which ends at {ends[topic, partition]}")
            if group not in facts.groups:
                continue
            floor, possible = _commits(facts, group, partition, kept, restore["backup_at"])
            if offset < floor:
                yield Finding(Kind.POSITION_WENT_BACK, f"{where}, below {floor}")
            elif offset not in possible:
                yield Finding(Kind.POSITION_NEVER_COMMITTED, where)


def _commits(facts, group, partition, kept, backup_at):
    """The least position that the node may have, and all that it may. A transaction's go with its records."""
    floor, possible = NO_OFFSET, {NO_OFFSET}
    for unit in facts.units.values():
        offset = dict(unit.offsets).get(partition) if unit.group == group else None
        if offset is None or not (unit in kept if unit.records else unit.fate() is not False):
            continue
        possible.add(offset)
        if unit in kept or unit.told_at < backup_at:
            floor = max(floor, offset)
    return floor, possible
