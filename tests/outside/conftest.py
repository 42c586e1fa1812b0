"""Options, the brokers under test, and the counts at the end. `scripts/outside.sh` runs this."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from stage import Stage
from verdicts import surprises


def pytest_addoption(parser):
    parser.addoption("--suites", type=Path, required=True, help="where the suites are unpacked and built")
    parser.addoption("--binary", type=Path, required=True, help="the ringlane program")
    parser.addoption("--quick", action="store_true", help="only the tests that are short, and time nothing")
    parser.addoption("--kafka-home", type=Path, help="Apache Kafka's directory, for tests with a Java client")
    parser.addoption("--kafka", type=Path, metavar="LAUNCHER", help="test Apache Kafka, and not ringlane")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    # The long ones first, so that they end with the rest.
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.fixture
def suites(pytestconfig):
    return pytestconfig.getoption("--suites").resolve()


@pytest.fixture
def stage(pytestconfig, tmp_path):
    with ExitStack() as stack:
        yield Stage(stack, tmp_path, *map(pytestconfig.getoption, ["--binary", "--kafka"]))


@pytest.fixture
def judge(pytestconfig, record_property):
    """Returns a function that compares a suite's outcomes with expected-failures.txt."""

    def hold_to_the_list(suite, outcomes):
        assert outcomes, "the suite reported no test"
        for name, outcome in outcomes.items():
            record_property(suite, f"{outcome} {name}")
        assert not surprises(suite, outcomes, is_kafka=bool(pytestconfig.getoption("--kafka")))

    return hold_to_the_list


def pytest_terminal_summary(terminalreporter):
    reports = [it for kind in ("passed", "failed") for it in terminalreporter.getreports(kind)]
    results = sorted((suite, *text.split(" ", 1)) for it in reports for suite, text in it.user_properties)
    terminalreporter.section("outside suites")
    for suite, outcome, name in results:
        if outcome != "passed":
            terminalreporter.line(f"{suite}: {outcome} {name}")
    for (suite, outcome), count in Counter(result[:2] for result in results).items():
        terminalreporter.line(f"{suite}: {count} {outcome}")
