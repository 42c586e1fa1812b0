"""Which outside tests are expected not to pass, and why."""

import os
from fnmatch import fnmatchcase
from pathlib import Path

LIST = Path(__file__).with_name("expected-failures.txt")
LIKE_KAFKA = "kafka"
GROUP_PROTOCOL = os.environ.get("TEST_CONSUMER_GROUP_PROTOCOL", "classic")


def entries():
    """Each is a suite, a pattern of test names, and `kafka` or the name of an absent feature."""
    lines = (line.partition("#")[0].strip() for line in LIST.read_text().splitlines())
    return [tuple(line.split(maxsplit=2)) for line in lines if line]


def surprises(suite, outcomes, is_kafka=False):
    """The tests that failed or were skipped without being listed, and the listed ones that passed.

    Of Kafka's own outcomes, only a pass that the list denies is a surprise.
    """

    def is_surprise(name, has_passed):
        suites = {suite, f"{suite}/{GROUP_PROTOCOL}"}
        reasons = {why for its, pattern, why in entries() if its in suites and fnmatchcase(name, pattern)}
        if is_kafka:
            return has_passed and LIKE_KAFKA in reasons
        return has_passed == bool(reasons)

    return {name: outcome for name, outcome in outcomes.items() if is_surprise(name, outcome == "passed")}
