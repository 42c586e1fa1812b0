"""Sends the same requests to ringlane's schema registry and to Karapace, and fails on an unknown difference.

A difference is known only if Confluent's registry sides with ringlane. Give it registries that hold
nothing of value: it leaves subjects behind and changes the global compatibility level.
"""

import argparse
import sys
import uuid
from random import Random

from registry_comparison.calls import Sequence
from registry_comparison.changes import LEVELS, compare_change
from registry_comparison.run import Registry, Run
from registry_comparison.schemas import FORMATS

CHANGES_PER_SEQUENCE = 5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ringlane", help="the URL of ringlane's registry")
    parser.add_argument("karapace", help="the URL of Karapace's registry")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=1000, help="the number of schema changes")
    options = parser.parse_args()
    run, prefix = Run(Registry(options.ringlane), Registry(options.karapace)), f"s{uuid.uuid4().hex[:8]}"
    for number in range(options.count):
        random, name = Random(f"{options.seed}/{number}"), f"{prefix}_{number}"
        kind, level = FORMATS[number % len(FORMATS)], LEVELS[number % len(LEVELS)]
        compare_change(run, random, name, kind, level)
        if number % CHANGES_PER_SEQUENCE == 0:
            Sequence(run, random, name, kind).compare()
    return 0 if run.report() else 1


if __name__ == "__main__":
    sys.exit(main())
