"""Compares the verdicts on one schema change.

Where they differ, each pair of a reader and a writer that the level covers is put to both registries alone.
Every reason that only one of them gives must then be a known one.
"""

from random import Random

from .known_verdicts import explain
from .run import AGREED, Run
from .schemas import edited, generate, request
from .tree import Node

LEVELS = ["NONE"] + [it + tail for it in ("BACKWARD", "FORWARD", "FULL") for tail in ("", "_TRANSITIVE")]
INCOMPATIBLE = 409


def compare_change(run: Run, random: Random, subject: str, kind: str, level: str) -> None:
    chain, is_transitive = [generate(random, kind)], level.endswith("TRANSITIVE")
    # The other levels get a history too, which they must ignore.
    length = random.randint(3, 4) if is_transitive else random.randint(2, 3)
    while len(chain) < length:
        schema = edited(random, kind, chain[-1])
        chain += [schema] * (schema not in chain)
    *history, new = chain
    path, body = f"/subjects/{subject}/versions", request(kind, new)
    steps = [("PUT", f"/config/{subject}", {"compatibility": "NONE"})]
    steps += [("POST", path, request(kind, it)) for it in history]
    for step in [*steps, ("PUT", f"/config/{subject}", {"compatibility": level})]:
        replies = run.both(*step)
        if any(it.status != 200 for it in replies):
            return run.differ(kind, set(), [str(step), *map(str, replies)])
    checks = run.both("POST", f"/compatibility{path}/latest", body)
    ours, theirs = replies = run.both("POST", path, body)
    evidence = [f"{subject} at {level}", *(str(request(kind, it)) for it in chain), *map(str, replies)]
    # At a transitive level the check covers only the version that it names, unlike the registration.
    is_consistent = is_transitive or all(
        check.status != 200 or check.body["is_compatible"] == (reply.status == 200)
        for check, reply in zip(checks, replies, strict=True)
    )
    if not is_consistent or checks[0].status != 200:
        return run.differ(kind, set(), [*evidence, *map(str, checks)])
    run.counts[kind]["accepted by ringlane" if ours.status == 200 else "refused by ringlane"] += 1
    if ours[:2] == theirs[:2] and ours.code in (200, INCOMPATIBLE):
        run.counts[kind][AGREED] += 1
        return
    covered = history if is_transitive else history[-1:]
    pairs = [(new, old) for old in covered if level.startswith(("BACKWARD", "FULL"))]
    pairs += [(old, new) for old in covered if level.startswith(("FORWARD", "FULL"))]
    rules: set[str] = set()
    refusals = [False, False]
    for index, (reader, writer) in enumerate(pairs):
        found = reasons(run, f"{subject}_pair{index}", kind, reader, writer)
        refusals = [before or bool(it) for before, it in zip(refusals, found, strict=True)]
        # If both refuse, only a failure to answer needs explaining.
        disputed = [it for it in found[0] + found[1] if not all(found) or it.startswith("status ")]
        for reason in disputed:
            rule = explain(kind, reason in found[0], reason, reader, writer)
            if rule is None:
                pair = [f"reader {request(kind, reader)}", f"writer {request(kind, writer)}"]
                return run.differ(kind, set(), [f"{subject} at {level}", *pair, *map(str, found)])
            rules.add(rule)
    follows_pairs = refusals == [it.status != 200 for it in replies] and ours.code in (200, INCOMPATIBLE)
    run.differ(kind, rules if follows_pairs else set(), evidence)


def reasons(run: Run, subject: str, kind: str, reader: Node, writer: Node) -> list[list[str]]:
    """Why each registry finds that the reader cannot read the writer."""
    run.both("PUT", f"/config/{subject}", {"compatibility": "BACKWARD"})
    run.both("POST", f"/subjects/{subject}/versions", request(kind, writer))
    replies = run.both(
        "POST", f"/compatibility/subjects/{subject}/versions/1?verbose=true", request(kind, reader)
    )
    return [it.body.get("messages") or [] if it.status == 200 else [f"status {it.status}"] for it in replies]
