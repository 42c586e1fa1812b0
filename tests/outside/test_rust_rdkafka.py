"""rust-rdkafka's tests, on the librdkafka that was built for its own."""

import re

import pytest
from stage import KAFKA_VERSION

pytestmark = pytest.mark.slow
OUTCOMES = {"ok": "passed", "failed": "failed", "ignored": "skipped"}


def pytest_generate_tests(metafunc):
    files = (metafunc.config.getoption("--suites") / "rust-rdkafka/tests").glob("*.rs")
    metafunc.parametrize("part", sorted(file.stem for file in files))


def test_rust_rdkafka(part, suites, stage, judge):
    directory = suites / "rust-rdkafka"
    (program,) = (it for it in directory.glob(f"target/debug/deps/{part}-*") if not it.suffix)
    variables = {
        # The defaults of the image that they are written for.
        "BROKERS": stage.start({"num.partitions": 1}),
        "KAFKA_VERSION": KAFKA_VERSION,
        "LD_LIBRARY_PATH": suites / "librdkafka/src",
    }
    results = stage.directory / "results"
    stage.run([program, "--test-threads=4", f"--logfile={results}"], directory, variables)
    found = re.findall(r"^(ok|failed|ignored)\S* .*?(\S+)$", results.read_text(), re.MULTILINE)
    judge("rust-rdkafka", {f"{part}::{name}": OUTCOMES[word] for word, name in found})
