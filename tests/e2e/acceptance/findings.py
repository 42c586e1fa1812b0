"""What the checker can find."""

from collections import Counter
from enum import Enum
from typing import NamedTuple

SHOWN_OF_EACH_KIND = 10


class Kind(Enum):
    LOST = "lost"
    REPEATED = "repeated"
    REORDERED = "reordered"
    ABORTED_YET_READ = "aborted yet read"
    NEVER_WRITTEN = "never written"
    POSITION_WENT_BACK = "position went back"
    POSITION_NEVER_COMMITTED = "position never committed"
    POSITION_PAST_END = "position past the end"
    JOB_LOST = "job lost"
    JOB_GIVEN_UP = "job given up"
    JOB_REPEATED = "job repeated"
    JOB_BEYOND_LIMIT = "job beyond the limit"
    JOB_EARLY = "job early"
    REPLICAS_DIFFER = "replicas differ"
    UNFINISHED = "unfinished"


class Finding(NamedTuple):
    kind: Kind
    detail: str


def describe(findings):
    lines = []
    for kind, count in Counter(finding.kind for finding in findings).items():
        details = [finding.detail for finding in findings if finding.kind == kind]
        lines += [f"{kind.value}: {count}", *(f"  {detail}" for detail in details[:SHOWN_OF_EACH_KIND])]
    return "\n".join(lines)
