"""The checker's rules for groups' positions.

A partition's floor is the greatest offset that is known to be committed: a client was told so, or was given
it. Whoever asks after that must get no less, and a member that is assigned the partition must not start
below it. Members only ever commit forwards, so nothing excuses a step back.
"""

from collections import defaultdict

from .findings import Finding, Kind

NO_OFFSET = -1


def check_positions(facts):
    floors = defaultdict(lambda: defaultdict(lambda: NO_OFFSET))
    floors_when_asked, possible = {}, set()

    def lift(group, offsets):
        for partition, offset in offsets:
            floors[group][partition] = max(floors[group][partition], offset)

    for event in facts.timeline:
        match event["kind"]:
            case "commit" if (unit := facts.units[event["unit"]]).fate() is not False:
                possible.update((unit.group, *each) for each in unit.offsets)
            case "outcome" if event["committed"]:
                lift(facts.units[event["unit"]].group, facts.units[event["unit"]].offsets)
            case "reopened":
                # By now this holds for the transactions whose clients never learnt that they committed.
                for unit in facts.units.values():
                    if unit.fate():
                        lift(unit.group, unit.offsets)
            case "assign":
                floors_when_asked[event["reader"]] = floors[event["group"]].copy()
            case "lookup":
                floors_when_asked[event["client"]] = floors[event["group"]].copy()
            case "read" if event["offset"] < (
                floor := floors_when_asked[event["reader"]][event["partition"]]
            ):
                where = f"{event['topic']}-{event['partition']} at {event['offset']}"
                yield Finding(Kind.POSITION_WENT_BACK, f"{event['reader']} began {where}, below {floor}")
            case "position":
                yield from _judge_response(event, floors_when_asked[event["client"]], possible)
                lift(event["group"], event["offsets"])


def _judge_response(event, floors, possible):
    for partition, offset in event["offsets"]:
        told = f"{event['client']} was told {offset} for partition {partition} of {event['group']}"
        if offset < floors[partition]:
            yield Finding(Kind.POSITION_WENT_BACK, f"{told}, after {floors[partition]}")
        elif offset != NO_OFFSET and (event["group"], partition, offset) not in possible:
            yield Finding(Kind.POSITION_NEVER_COMMITTED, told)
