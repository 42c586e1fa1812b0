"""kafka-python's integration tests."""

import sys
from xml.etree import ElementTree

import pytest
from stage import KAFKA_VERSION

# The release that the client takes ringlane for, by the versions that it serves.
RINGLANE_VERSION = "4.1.0"
OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped"}


# Its SSL tests start a Kafka of their own, whatever they are given.
@pytest.mark.parametrize(
    "part", ["admin", pytest.param("consumer", marks=pytest.mark.slow), "producer", "sasl"]
)
def test_kafka_python(part, suites, stage, judge):
    # Without the wait, a group's leader may assign before it has its topic's metadata.
    address = stage.start({"node.id": 0, "group.initial.rebalance.delay.ms": 3000})
    report = stage.directory / "report.xml"
    command = [sys.executable, "-m", "pytest", f"test/integration/test_{part}_integration.py"]
    command += ["-c", "/dev/null", "--rootdir=.", "-p", "no:cacheprovider", f"--junitxml={report}"]
    version = KAFKA_VERSION if stage.kafka_launcher else RINGLANE_VERSION
    variables = {"KAFKA_URI": f"kafka://{address}", "KAFKA_VERSION": version, "KAFKA_ROOT": "."}
    stage.run([*command, "--timeout=300"], suites / "kafka-python", variables)

    def outcome(case):
        return next((OUTCOMES[it.tag] for it in case if it.tag in OUTCOMES), "passed")

    cases = ElementTree.parse(report).iter("testcase")
    judge("kafka-python", {f"{part}::{case.get('name')}": outcome(case) for case in cases})
